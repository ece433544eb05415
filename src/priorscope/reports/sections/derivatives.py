"""Sections on derivatives: a Jacobian, and an exploration along it."""

import numpy as np
import pandas as pd

from priorscope.analyses.sensitivity import Sensitivity
from priorscope.analyses.text import with_error
from priorscope.reports.content import Column, Figure, Section, Table, estimates, words

_SCALED = (
    "A scaled derivative is in posterior sds (probits for a probability) per prior sd of a location, or per log "
    "unit of a positive hyperparameter. ± is one Monte Carlo standard error."
)
_SCALED_COLUMN = Column("Scaled derivative", lambda row: _scaled(row["scaled"], row["scaled_mcse"]))


def describe_sensitivity(jacobian: Sensitivity, name: str) -> Section:
    influential, data = jacobian.influential(), jacobian.data
    top = influential.iloc[0]
    section = Section(
        name,
        jacobian,
        data.attrs["title"],
        f"{top.name} matters most: its largest scaled derivative is {_scaled(top['scaled'], top['scaled_mcse'])}, "
        f"for {top['statistic']}.",
        tables=[_influential(influential, name), _sensitive(jacobian, name)],
        figures=[Figure(f"{name}-jacobian", "Scaled derivatives: area shows size, and colour sign.", jacobian.plot)],
        attachments=[_entries(jacobian, name)],
    )
    if unknown := int((~np.isfinite(data["jacobian"])).sum()):
        section.problems.append(f"{unknown:,} of {data['jacobian'].size:,} derivatives could not be estimated.")
    if hidden := data.sizes["hyper"] - len(influential):
        section.notes.append(f"The rankings leave out {hidden:,} hyperparameters that are structure, not prior.")
    return section


def _scaled(value: float, error: float) -> str:
    """A scaled derivative has no unit, so a fixed number of decimals lets the eye compare them."""
    if not (abs(value) < 1e4 and np.isfinite(error)):
        return with_error(value, error)
    return f"{value:+.3f} ± {max(error, 0.001):.3f}" if error else f"{value:+.3f}"  # no estimate may look exact


def _influential(ranking: pd.DataFrame, name: str) -> Table:
    return Table(
        f"{name}-hyperparameters",
        "Hyperparameters, ranked by their largest scaled derivative",
        ranking.reset_index(),
        [
            words("Hyperparameter", "hyper"),
            words("Moves most", "statistic"),
            _SCALED_COLUMN,
            estimates("Per natural unit", "jacobian", "jacobian_mcse"),
        ],
        _SCALED,
    )


def _sensitive(jacobian: Sensitivity, name: str) -> Table:
    values = jacobian.data[["value", "mcse", "unit"]].to_dataframe()
    return Table(
        f"{name}-statistics",
        "Results, ranked by their largest scaled derivative",
        jacobian.sensitive().join(values).reset_index(),
        [
            words("Statistic", "statistic"),
            estimates("At the baseline", "value", "mcse"),
            words("Moved most by", "hyper"),
            _SCALED_COLUMN,
        ],
        _SCALED,
    )


def _entries(jacobian: Sensitivity, name: str) -> Table:
    entries = jacobian.data[["jacobian", "jacobian_mcse", "scaled", "scaled_mcse", "structural"]]
    return Table(f"{name}-jacobian", "Every derivative", entries.to_dataframe(["statistic", "hyper"]).reset_index())
