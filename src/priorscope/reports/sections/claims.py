"""The section on claims and their flips."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from priorscope.analyses.text import number
from priorscope.analyses.verdicts import Check
from priorscope.reports.content import Claim, Column, Figure, Section, Table, estimates, with_decimals, words
from priorscope.reports.sections.runs import fits_table
from priorscope.reports.sections.surfaces import CURVE_KEY, accuracy, grid_tables, region_table, surface_problems


def describe_check(check: Check, name: str) -> Section:
    surface, size = check.surface, len(check.surface.region.labels)
    complete = dict(zip(check.verdicts, check.data["complete"].values.tolist(), strict=True))
    claims = [
        Claim(f"{name}-claim-{at}", claim, verdict, complete[claim], check.paragraph(claim))
        for at, (claim, verdict) in enumerate(check.verdicts.items(), 1)
    ]
    caption = f"Red lines mark bounds and flips. {CURVE_KEY}" if size == 1 else "A red line joins the priors that flip."
    section = Section(
        name,
        check,
        "Claims",
        problems=surface_problems(surface),
        notes=[accuracy(surface)],
        claims=claims,
        tables=[_verdicts(check, claims, name), region_table(surface, name)],
        figures=[Figure(f"{name}-claims", f"The statistics behind the claims. {caption}", check.plot)],
        attachments=[fits_table(surface.data, name), *grid_tables(surface, name)],
    )
    if doubtful := [claim.text for claim in claims if not claim.complete]:
        which = doubtful[0] if len(doubtful) == 1 else f"{len(doubtful):,} of {len(claims):,} claims"
        section.problems.append(f"Part of the region is left in doubt for {which}.")
    if check.data.sizes["flip"]:
        section.tables.append(_flips(check, name))
    return section


def _verdicts(check: Check, claims: list[Claim], name: str) -> Table:
    frame = pd.DataFrame({key: check.data[key].values for key in ("claim", "verdict", "complete", "value", "mcse")})
    standing = {claim.text: claim.standing for claim in claims}
    columns = [
        words("Claim", "claim"),
        estimates("At the baseline", "value", "mcse"),
        Column("Over the region", lambda row: standing[row["claim"]], numeric=False),
    ]
    return Table(f"{name}-verdicts", "Verdicts", frame, columns, "± is one Monte Carlo standard error.")


def _flips(check: Check, name: str) -> Table:
    labels, frame = check.surface.region.labels, check.details()
    # A prefix keeps a hyperparameter that is called "distance" or "se" apart from the column of that name.
    frame.columns = ["claim", *(f"at:{label}" for label in labels), *frame.columns[1 + len(labels) :]]
    if len(labels) == 1:
        place = estimates(labels[0], f"at:{labels[0]}", "se")
    else:
        place = Column("Nearest flip", partial(_place, labels), numeric=False)
    columns = [
        words("Claim", "claim"),
        place,
        Column("Distance", lambda row: with_decimals(row["distance"], row["distance_se"])),
        Column("Log Bayes factor", _bayes_factor),
        Column("Confirmed", lambda row: "yes" if row["confirmed"] else "no", numeric=False),
    ]
    note = (
        "The distance from the baseline is in prior sds, or log units for a positive hyperparameter. The Bayes factor "
        "is for the flipping prior against the baseline. A flip is confirmed by a fresh fit there. ± is one numerical "
        "standard error."
    )
    return Table(f"{name}-flips", "Where the claims flip", frame, columns, note)


def _place(labels: tuple[str, ...], row: dict[str, Any]) -> str:
    return ", ".join(f"{label} = {number(row[f'at:{label}'])}" for label in labels)


def _bayes_factor(row: dict[str, Any]) -> str:
    factor = row["log_bayes_factor"]
    return "not available" if np.isnan(factor) else with_decimals(factor, row["log_bayes_factor_se"])
