"""The API reference follows the code."""

import runpy

import zoo

import priorscope as ps


def test_the_reference_is_current_and_names_everything():
    script = runpy.run_path(str(zoo.ROOT / "scripts" / "api_reference.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["reference"](), "Run python scripts/api_reference.py."
    names = {*ps.__all__, *(f"models.{name}" for name in ps.models.__all__)} - {"models", "datasets"}
    assert [name for name in names if f"### ps.{name}\n" not in page] == []


def test_the_citation_has_this_version():
    assert f"\nversion: {ps.__version__}\n" in (zoo.ROOT / "CITATION.cff").read_text(encoding="utf-8")
