"""The tutorial's code blocks run in order, and give the numbers that its text quotes."""

import os
import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import priorscope as ps
from priorscope.cli.main import app

PAGE = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text("utf-8")


def run_line(line):
    """In this process, so that the command and the library share their compiled programs."""
    program, *arguments = shlex.split(line)
    if program == "python":
        exec(arguments[1], {})
    else:
        assert program == "priorscope"
        run = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert run.exit_code == 0, run.output


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"})
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            Path("study.toml").write_text(code, "utf-8")
        else:
            for line in code.splitlines():
                run_line(line)

    listed = re.findall(r"`([\w.]+)/?`", " ".join(re.findall(r"^\| (`.*?) \|", PAGE, re.MULTILINE)))
    assert len(listed) == 7
    for folder in ("appendix", "appendix-from-python"):
        assert all(Path(folder, name).exists() for name in listed)

    saved = {type(result): result for result in map(ps.load, Path("appendix", "results").iterdir())}
    for name in ("jacobian", "surface", "claim"):
        assert str(saved[type(names[name])]) == str(names[name])
    extremes = names["surface"].range().sel(statistic="mean(beta[bedrooms])")
    quoted = [names["jacobian"].data["value"][0], extremes["min"], extremes["max"]]
    assert [float(value) for value in quoted] == pytest.approx([3220, 490, 4130], abs=10)
    assert names["claim"].flips["beta.loc[bedrooms]"].item() == pytest.approx(-3090, abs=50)
