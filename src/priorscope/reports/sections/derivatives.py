"""Sections on derivatives: a Jacobian, and an exploration along it."""

import numpy as np
import pandas as pd

from priorscope.analyses.explore import Exploration
from priorscope.analyses.sensitivity import Sensitivity
from priorscope.reports.content import (
    REGION_COLUMNS,
    Column,
    Figure,
    Section,
    Table,
    estimates,
    numbers,
    with_decimals,
    words,
)
from priorscope.reports.sections.runs import fits_table

_SCALED = (
    "A scaled derivative is in posterior sds (probits for a probability) per prior sd of a location, or per log "
    "unit of a positive hyperparameter. ± is one Monte Carlo standard error."
)
_SCALED_COLUMN = Column("Scaled derivative", lambda row: with_decimals(row["scaled"], row["scaled_mcse"]))


def describe_sensitivity(jacobian: Sensitivity, name: str) -> Section:
    influential, data = jacobian.influential(), jacobian.data
    top = influential.iloc[0]
    section = Section(
        name,
        jacobian,
        data.attrs["title"],
        f"{top.name} matters most, with a scaled derivative of {with_decimals(top['scaled'], top['scaled_mcse'])} "
        f"for {top['statistic']}.",
        problems=_unknown(data["jacobian"].values),
        tables=[_influential(influential, name), _sensitive(jacobian, name)],
        figures=[Figure(f"{name}-jacobian", "Scaled derivatives: area shows size, and colour sign.", jacobian.plot)],
        attachments=[_entries(jacobian, name)],
    )
    if hidden := data.sizes["hyper"] - len(influential):
        section.notes.append(f"The rankings leave out {hidden:,} hyperparameters that are structure, not prior.")
    return section


def describe_exploration(exploration: Exploration, name: str) -> Section:
    data, aggregate = exploration.data, exploration.aggregate
    section = Section(
        name,
        exploration,
        "Exploration",
        f"The results move fastest with {', '.join(exploration.region)}."
        if exploration.region
        else "No hyperparameter moves the results.",
        problems=_unknown(data["jacobian"].values[data["ok"].values]),
        notes=[
            f"The prior moved from the baseline in steps of {data.attrs['step_size']:g} (in prior sds and log units), "
            f"{data.sizes['step'] // 2} each way, in the directions that lower and raise the results fastest. "
            "Derivatives are averages over the steps."
        ],
        tables=[_influential(aggregate.influential(), name), _steps(exploration, name)],
        figures=[Figure(f"{name}-paths", "The paths of steepest descent and ascent.", exploration.plot)],
        attachments=[fits_table(data, name), _entries(aggregate, name)],
    )
    if exploration.region:
        section.tables.insert(0, _region(exploration, name))
    return section


def _unknown(derivatives: np.ndarray) -> list[str]:
    count = int((~np.isfinite(derivatives)).sum())
    return [f"{count:,} of {derivatives.size:,} derivatives could not be estimated."] if count else []


def _region(exploration: Exploration, name: str) -> Table:
    baseline = exploration.data["priors"].sel(step=0).to_series()
    rows = [(label, *ends, baseline[label]) for label, ends in exploration.region.items()]
    frame = pd.DataFrame(rows, columns=["hyper", "low", "high", "baseline"])
    return Table(f"{name}-region", "The region of high sensitivity", frame, REGION_COLUMNS)


def _steps(exploration: Exploration, name: str) -> Table:
    data = exploration.data
    frame = pd.DataFrame({key: data[key].values for key in ("step", "max_norm", "status")})
    frame.insert(1, "max_change", np.abs(data["change"].where(data["ok"]).values).max(1))
    columns = [
        numbers("Step", "step"),
        numbers("Largest change", "max_change", 3, "unresolved"),
        numbers("Largest scaled derivative", "max_norm", 3, "unresolved"),
        words("Status", "status"),
    ]
    note = "Negative steps descend. A change is in posterior sds at the baseline (probits for a probability)."
    return Table(f"{name}-steps", "Along the way", frame, columns, note)


def _influential(ranking: pd.DataFrame, name: str) -> Table:
    return Table(
        f"{name}-hyperparameters",
        "Hyperparameters, ranked by their largest scaled derivative",
        ranking.reset_index(),
        [
            words("Hyperparameter", "hyper"),
            _SCALED_COLUMN,
            words("Moves most", "statistic"),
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
            _SCALED_COLUMN,
            words("Moved most by", "hyper"),
            estimates("At the baseline", "value", "mcse"),
        ],
        _SCALED,
    )


def _entries(jacobian: Sensitivity, name: str) -> Table:
    entries = jacobian.data[["jacobian", "jacobian_mcse", "scaled", "scaled_mcse", "structural"]]
    return Table(f"{name}-jacobian", "Every derivative", entries.to_dataframe(["statistic", "hyper"]).reset_index())
