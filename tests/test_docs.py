"""Every example in the manual runs, each page in order."""

import re

import manual
import pandas as pd
import pytest
import zoo

import priorscope as ps
from priorscope.study.builtin import built_in_models

# These are run where the numbers that they quote are checked: in test_tutorial.py and test_macro_tutorial.py.
QUOTING = {"tutorial.md", "macro-tutorial.md", "var.md"}
WITH_EXAMPLES = [page for page in manual.PAGES if manual.blocks(page) and page.name not in QUOTING]


@pytest.fixture
def _readers_files(tmp_path, monkeypatch):
    """The data that the pages take the reader to have."""
    monkeypatch.chdir(tmp_path)
    houses = ps.datasets.windsor()
    houses.to_csv("houses.csv", index=False)
    houses.to_excel("houses.xlsx", sheet_name="1987", index=False)
    ps.datasets.nile().to_csv("nile.csv")
    schools = {"effect": [28, 8, -3, 7, -1, 1, 18, 12], "sigma": [15, 10, 16, 11, 9, 11, 10, 18]}
    pd.DataFrame(schools).to_csv("schools.csv", index=False)


@pytest.mark.slow
@pytest.mark.usefixtures("_readers_files")
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page):
    manual.run_page(page)


@pytest.mark.parametrize(
    "line",
    [
        "make gone",
        "python benchmarks/gone.py",
        "pip install .[gone]",
        "priorscope run gone.toml",
        "priorscope run study.toml --slurm --gone",
    ],
)
def test_a_stale_command_is_noticed(line):
    with pytest.raises(Exception, match="gone"):
        manual.run_step(line.split())


def test_links_between_pages_resolve():
    for page in manual.PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_table_of_models_is_complete():
    first_cells = re.findall(r"^\| (`.*?`) \|", (zoo.ROOT / "docs/models.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert built_in_models().keys() <= set(re.findall(r"`(\w+)`", " ".join(first_cells)))
