"""Sections on plain estimates: a fit, an evidence, a sweep."""

from functools import partial

import numpy as np
import pandas as pd

from priorscope.analyses.evidence import Evidence
from priorscope.analyses.fit import Fit
from priorscope.analyses.sweep import Sweep
from priorscope.analyses.text import MAX_ROWS, with_error
from priorscope.reports.content import MAX_PANELS, Figure, Section, Table, estimates, first_of, numbers, words
from priorscope.reports.sections.runs import fits_table


def describe_fit(fit: Fit, name: str) -> Section:
    summary = Table(
        f"{name}-summary",
        "The posterior under the baseline prior",
        fit.summary().reset_index(),
        [
            words("Quantity", "quantity"),
            estimates("Mean", "mean", "mcse_mean"),
            numbers("Posterior sd", "sd"),
            numbers("2.5%", "eti95_lb"),
            numbers("97.5%", "eti95_ub"),
            numbers("ESS", "ess_bulk"),
            numbers("R-hat", "r_hat"),
        ],
        "± is one Monte Carlo standard error. The sd and the interval are posterior uncertainty.",
    )
    caption = f"Histogram and trace of each chain.{first_of(MAX_ROWS, fit.data.sizes['quantity'], 'quantities')}"
    return Section(name, fit, "Posterior", tables=[summary], figures=[Figure(f"{name}-chains", caption, fit.plot)])


def describe_evidence(evidence: Evidence, name: str) -> Section:
    value, mcse = (evidence.data[key].item() for key in ("log_evidence", "mcse"))
    table = Table(
        f"{name}-value",
        "The log marginal likelihood under the baseline prior",
        pd.DataFrame({"log_evidence": [value], "mcse": [mcse]}),
        [estimates("Log evidence", "log_evidence", "mcse")],
        "± is one Monte Carlo standard error." if mcse else "From a closed form.",
    )
    return Section(name, evidence, "Evidence", f"The log evidence is {with_error(value, mcse)}.", tables=[table])


def describe_sweep(sweep: Sweep, name: str) -> Section:
    data, labels = sweep.data, sweep.data["statistic"].values.tolist()
    priors = pd.DataFrame(data["priors"].values)
    region = Table(
        f"{name}-region",
        "The priors that were tried",
        pd.DataFrame({"hyper": data["hyper"].values, "low": priors.min(), "high": priors.max()}),
        [words("Hyperparameter", "hyper"), numbers("Lowest", "low", 7), numbers("Highest", "high", 7)],
    )
    section = Section(
        name,
        sweep,
        "Sweep over priors",
        f"Estimates under {len(priors):,} priors.",
        tables=[region, _extremes(sweep, name)],
        attachments=[fits_table(data, name)],
    )
    if reweighted := int((data["method"] == "reweighted").sum()):
        section.notes.append(f"{reweighted:,} of {len(priors):,} priors reuse the baseline's draws by reweighting.")
    if data["ok"].any():
        cut = first_of(MAX_PANELS, len(labels), "statistics")
        section.figures = [
            Figure(
                f"{name}-estimates-{at}",
                f"{label} under each prior, with two Monte Carlo standard errors.{cut}",
                partial(sweep.plot, label),
            )
            for at, label in enumerate(labels[:MAX_PANELS], 1)
        ]
    return section


def _extremes(sweep: Sweep, name: str) -> Table:
    ok, value, mcse = (sweep.data[key].values for key in ("ok", "value", "mcse"))
    frame = pd.DataFrame({"statistic": sweep.data["statistic"].values})
    for end, sign in (("min", -1), ("max", 1)):
        where = np.where(ok[:, None], sign * value, -np.inf).argmax(0), frame.index
        frame[end], frame[f"{end}_mcse"] = (array[where] if ok.any() else np.nan for array in (value, mcse))
    return Table(
        f"{name}-ranges",
        "The lowest and highest estimates",
        frame,
        [
            words("Statistic", "statistic"),
            estimates("Lowest", "min", "min_mcse"),
            estimates("Highest", "max", "max_mcse"),
        ],
        "± is one Monte Carlo standard error." + ("" if ok.all() else " Priors whose fit is not ok are left out."),
    )
