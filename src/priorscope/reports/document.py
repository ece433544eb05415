"""Results sorted into studies, each with its baseline prior and what it takes to repeat it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from priorscope.analyses.result import Result
from priorscope.reports.content import MAX_SHOWN, Column, Document, Section, Study, Table, numbers, words
from priorscope.reports.sections import describe
from priorscope.reports.sections.runs import runs_of


def assemble(results: Sequence[Result], title: str) -> Document:
    """Results keep their order within a study, and studies the order of their first result."""
    groups: dict[Hashable, list[Section]] = defaultdict(list)
    seen: Counter[str] = Counter()
    for result in results:
        seen[result.kind] += 1
        groups[_identity(result)].append(describe(result, f"{result.kind}-{seen[result.kind]}"))
    studies = [_study(f"model-{at}", sections) for at, sections in enumerate(groups.values(), 1)]
    return Document(title, studies, _software([section for study in studies for section in study.sections]))


def _identity(result: Result) -> Hashable:
    data = result.data
    return (
        *(data.attrs[name] for name in ("model", "data_hash", "parameterisation")),
        *(tuple(data[name].values.tolist()) for name in ("baseline_hyper", "baseline")),
    )


def _study(name: str, sections: list[Section]) -> Study:
    data = sections[0].result.data
    # Every result repeats its model's notes; those that all share are said once.
    notes = [note for note in sections[0].notes if all(note in section.notes for section in sections)]
    for section in sections:
        section.notes = [note for note in section.notes if note not in notes]
    return Study(
        name,
        data.attrs["model"],
        data.attrs["data_hash"],
        data.attrs["parameterisation"].splitlines(),
        notes,
        _prior(name, data["baseline_hyper"].values, data["baseline"].values),
        sections,
        _diagnostics(name, sections),
    )


def _prior(name: str, labels: np.ndarray, values: np.ndarray) -> Table:
    frame = pd.DataFrame({"hyper": labels, "baseline": values})
    # A long table keeps the first entries of every array, rather than all of the first array.
    place_in_array = frame.groupby([label.partition("[")[0] for label in labels]).cumcount().to_numpy()
    return Table(
        f"{name}-prior",
        "Hyperparameters of the baseline prior",
        frame,
        [words("Hyperparameter", "hyper"), numbers("Baseline", "baseline", 7)],
        chosen=sorted(np.argsort(place_in_array, kind="stable")[:MAX_SHOWN].tolist()),
    )


def _diagnostics(name: str, sections: list[Section]) -> Table:
    return Table(
        f"{name}-diagnostics",
        "How each result was computed",
        pd.DataFrame(map(_effort, sections)),
        [
            words("Result", "result"),
            Column("Status", lambda row: "converged" if row["converged"] else "unresolved", numeric=False),
            words("Method", "method"),
            Column("Seed", lambda row: row["seed"]),
            numbers("Fits", "fits"),
            numbers("Not ok", "fits_not_ok"),
            numbers("Draws", "draws"),
            numbers("ESS", "min_ess"),
            Column("R-hat", lambda row: "n/a" if pd.isna(row["max_rhat"]) else f"{row['max_rhat']:.3f}"),
            numbers("Divergences", "divergences"),
        ],
        "Draws and divergences are totals over the fits. The effective sample size (ESS) and R-hat are the worst "
        "of any fit; a closed form has neither.",
    )


def _effort(section: Section) -> dict[str, Any]:
    runs = runs_of(section.result)
    sampled = runs[runs["method"] != "exact"]
    return {
        "result": section.name,
        "converged": not section.problems,
        "method": ", ".join(method for method in runs["method"].unique() if method),
        "seed": section.result.data.attrs["seed"],
        "fits": len(runs),
        "fits_not_ok": int((~runs["ok"]).sum()),
        "draws": sampled["draws"].sum(),
        "min_ess": sampled["ess"].min(),
        "max_rhat": sampled["rhat"].max(),
        "divergences": sampled["divergences"].sum(),
        "data_hash": section.result.data.attrs["data_hash"],
    }


def _software(sections: list[Section]) -> Table:
    users: dict[tuple[str, str], list[str]] = defaultdict(list)
    for section in sections:
        attrs = section.result.data.attrs
        for line in dict.fromkeys([f"priorscope {attrs['priorscope_version']}", *attrs["versions"].splitlines()]):
            package, _, version = line.partition(" ")
            users[package, version].append(section.name)
    rows = [(*key, "all" if len(names) == len(sections) else ", ".join(names)) for key, names in users.items()]
    return Table(
        "software",
        "Software that computed the results",
        pd.DataFrame(rows, columns=["package", "version", "results"]),
        [words("Package", "package"), words("Version", "version"), words("Results", "results")],
    )
