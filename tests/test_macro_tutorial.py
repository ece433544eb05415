"""The VAR pages run, and give the numbers that their text quotes; a study file builds the library's VAR."""

from pathlib import Path

import manual
import numpy as np
import pytest
import zoo
from macro import quarters

import priorscope as ps
from priorscope.study.prepare import build_subject
from priorscope.study.schema import read_study


def run_page(name):
    return manual.run_page(zoo.ROOT / "docs" / name)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_the_reference_page():
    assert run_page("var.md")["scores"]["ok"].all()


@pytest.mark.slow
def test_the_tutorial():
    names = run_page("macro-tutorial.md")
    puzzle = names["puzzle"]
    assert puzzle.verdict == "flips"
    zoo.assert_within(puzzle.flips["tightness"], 0.042, puzzle.flips["se"], rounding=0.0005)
    zoo.assert_within(puzzle.data["value"], 0.119, puzzle.data["mcse"], rounding=0.0005)
    assert puzzle.data["log_bayes_factor"].item() == pytest.approx(-60, abs=1)
    assert names["best"].prior["tightness"] == pytest.approx(0.45, abs=0.005)
    averaged = names["averaged"].data.isel(statistic=1)
    zoo.assert_within(averaged["value"], 0.93, averaged["mcse"], rounding=0.005)
    saved = {type(result): result for result in map(ps.load, Path("appendix", "results").iterdir())}
    assert str(saved[type(puzzle)]) == str(puzzle)


def test_a_study_gives_the_librarys_model():
    frame = quarters().assign(oil=np.sin(np.arange(195)))
    frame.to_csv("macro.csv")
    Path("study.toml").write_text(
        '[data]\nfile = "macro.csv"\n[model]\nname = "bvar"\nlags = 2\nexogenous = ["oil"]\nhistory = true\n'
        'forecast = 2\nfuture = { oil = [0, 1] }\nshocks = ["infl"]\n[prior]\n"persistence[infl]" = 0.5\n'
    )
    options = {"exogenous": ["oil"], "history": True, "forecast": 2, "future": {"oil": [0, 1]}, "shocks": ["infl"]}
    found, expected = (
        build_subject(read_study(Path("study.toml"))).model,
        ps.models.bvar(frame, 2, {"persistence[infl]": 0.5}, **options),
    )
    assert found.quantities == expected.quantities
    np.testing.assert_allclose(found.theta, expected.theta)
