"""The tutorial's code blocks run in order, and give the numbers that its text quotes."""

import re
from pathlib import Path

import manual
import pytest
import zoo

import priorscope as ps

PAGE = zoo.ROOT / "docs" / "tutorial.md"


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = manual.run_page(PAGE)

    listed = re.findall(r"`([\w.]+)/?`", " ".join(re.findall(r"^\| (`.*?) \|", PAGE.read_text("utf-8"), re.MULTILINE)))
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
