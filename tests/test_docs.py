"""The manual's Python examples run, each page in order."""

import re

import pytest
import zoo

from priorscope.study.builtin import built_in_models

PAGES = [
    "README.md",
    "docs/analyses.md",
    "docs/claims.md",
    "docs/scale.md",
    "docs/existing-fits.md",
    "docs/models.md",
    "docs/regression.md",
    "docs/limited.md",
    "docs/choosing.md",
    "docs/comparing.md",
    "docs/predicting.md",
    "docs/state-space.md",
    "docs/choice.md",
    "docs/bma.md",
    "docs/dsge.md",
    "docs/volatility.md",
    "docs/tvp-var.md",
    "docs/panels.md",
    "docs/multivariate.md",
    "docs/flexible.md",
]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (zoo.ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    names = {}
    exec("\n".join(blocks), names)
    results = [value for value in names.values() if not isinstance(value, type) and hasattr(value, "converged")]
    assert "ps" in names
    assert all(result.converged for result in results)


def test_links_between_pages_resolve():
    for page in [zoo.ROOT / "README.md", *(zoo.ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_table_of_models_is_complete():
    first_cells = re.findall(r"^\| (`.*?`) \|", (zoo.ROOT / "docs/models.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert built_in_models().keys() <= set(re.findall(r"`(\w+)`", " ".join(first_cells)))
