"""Sections on plain estimates: a fit, an evidence, a sweep."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from priorscope.analyses.evidence import Evidence
from priorscope.analyses.fit import Fit
from priorscope.analyses.result import describe_run
from priorscope.analyses.sweep import Sweep
from priorscope.analyses.text import MAX_ROWS, number, with_error
from priorscope.plots.flexible import plot_curves, plot_density
from priorscope.reports.content import MAX_PANELS, Column, Figure, Section, Table, estimates, first_of, numbers, words
from priorscope.reports.sections.runs import fits_table

_OWN_FIGURES: dict[str, tuple[str, Callable[[Fit], Any]]] = {
    "curve": ("Each smooth column's curve under the baseline prior, with pointwise posterior bands.", plot_curves),
    "density": ("The response's density at the terms' means, with pointwise posterior bands.", plot_density),
}


def describe_fit(fit: Fit, name: str) -> Section:
    summary = Table(
        f"{name}-summary",
        "The posterior under the baseline prior",
        fit.summary().reset_index(),
        [
            words("Quantity", "quantity"),
            estimates("Mean", "mean", "mcse_mean"),
            numbers("Posterior sd", "sd"),
            Column("95% HDI", lambda row: f"{number(row['hdi95_lb'])} to {number(row['hdi95_ub'])}"),
            numbers("ESS", "ess_bulk"),
            numbers("R-hat", "r_hat"),
            numbers("Geweke z", "geweke", 2),
        ],
        "± is one Monte Carlo standard error. The sd and the interval are posterior uncertainty.",
    )
    caption = f"Histogram and trace of each chain.{first_of(MAX_ROWS, fit.data.sizes['quantity'], 'quantities')}"
    figures = [Figure(f"{name}-chains", caption, fit.plot)]
    if (quantity := fit.data.attrs.get("figure", "")) in fit.draws["posterior"].data_vars:
        caption, draw = _OWN_FIGURES[quantity]
        figures.insert(0, Figure(f"{name}-{quantity}", caption, partial(draw, fit)))
    if "prior" in fit.draws.children:
        figures.append(Figure(f"{name}-prior", "Each prior against its posterior.", partial(fit.plot, "prior")))
    notes = [describe_run(fit.data)] if "approximation_error" in fit.data else []
    return Section(name, fit, "Posterior", notes=notes, tables=[summary], figures=figures)


def describe_evidence(evidence: Evidence, name: str) -> Section:
    value, mcse = (evidence.data[key].item() for key in ("log_evidence", "mcse"))
    restriction = evidence.data.attrs.get("restriction", "")
    table = Table(
        f"{name}-value",
        f"The log marginal likelihood under the baseline prior{restriction}",
        pd.DataFrame({"log_evidence": [value], "mcse": [mcse]}),
        [estimates("Log evidence", "log_evidence", "mcse")],
        f"By {evidence.estimator}. ± is one standard error." if mcse else "From a closed form.",
    )
    if restriction:
        for key in ("log_bayes_factor", "log_bayes_factor_mcse"):
            table.frame[key] = evidence.data[key].item()
        table.columns = [
            *table.columns,
            estimates("Log Bayes factor for it", "log_bayes_factor", "log_bayes_factor_mcse"),
        ]
    finding = f"The log evidence is {with_error(value, mcse)}{restriction}."
    return Section(name, evidence, "Evidence", finding, tables=[table])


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
