"""The benchmark of every feature leaves none out, and hides no step that gave no answer."""

import importlib
import inspect
from pathlib import Path

import pytest

import priorscope as ps
from priorscope.study.builtin import built_in_models


@pytest.fixture
def features(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module("features")


def test_every_built_in_model_has_a_case(features):
    timed = {name.partition(",")[0] for name in features.CASES}
    assert timed == {*built_in_models(), "NumPyro", "JAX"}, "Add a line to CASES in benchmarks/feature_cases.py."


def test_every_verb_has_a_step(features):
    verbs = {name for name in ps.__all__ if inspect.isfunction(getattr(ps, name))}
    # A case is built by the first, the command calls the second, and the rest only say where fits run.
    assert verbs - {"from_numpyro", "run_study", "compute", "slurm"} == {*features.VERBS, *features.OTHER_VERBS} - {
        "build"
    }


@pytest.mark.slow
def test_a_step_that_passes_the_limit_is_shown_as_such_and_is_not_run_again(features, tmp_path, capsys):
    options = ["--cases", "linear", "--routes", "library", "--sizes", "small", "--steps", "fit", "--limit", "0.001"]
    for _ in range(2):
        features.main([*options, "--results", str(tmp_path / "results.jsonl")])
        assert "| linear | 400 | **>0.001** | – |" in capsys.readouterr().out
    assert len((tmp_path / "results.jsonl").read_text().splitlines()) == 1
