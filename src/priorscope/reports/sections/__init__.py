"""What the report says about each kind of result."""

from collections.abc import Callable
from typing import Any

from priorscope.analyses.result import Result
from priorscope.reports.content import Section
from priorscope.reports.sections import claims, derivatives, estimates, model_choice, surfaces
from priorscope.reports.sections.runs import failed_runs

_DESCRIBERS: dict[str, Callable[[Any, str], Section]] = {
    "fit": estimates.describe_fit,
    "evidence": estimates.describe_evidence,
    "sweep": estimates.describe_sweep,
    "sensitivity": derivatives.describe_sensitivity,
    "exploration": derivatives.describe_exploration,
    "manifold": surfaces.describe_manifold,
    "spectrum": surfaces.describe_spectrum,
    "check": claims.describe_check,
    "comparison": model_choice.describe_comparison,
    "empirical_bayes": model_choice.describe_empirical_bayes,
    "prediction": model_choice.describe_prediction,
    "predictive_check": model_choice.describe_predictive_check,
}
_WARNING = "Unresolved: this result did not pass its diagnostics."


def describe(result: Result, name: str) -> Section:
    """The section on ``result``. Tables and figures get used on their own, so each repeats any doubt."""
    if result.kind not in _DESCRIBERS:
        raise TypeError(f"A report cannot show a {result.kind} result. Pass results of: {', '.join(_DESCRIBERS)}.")
    section = _DESCRIBERS[result.kind](result, name)
    section.notes += result.data.attrs["notes"].splitlines()
    section.problems[:0] = failed_runs(result)
    if not (result.converged or section.problems):
        section.problems.append("This result did not converge.")
    for table in (*section.tables, *section.attachments):
        table.frame.insert(table.frame.shape[1], "converged", not section.problems, allow_duplicates=True)
        table.warning = _WARNING if section.problems else ""
    if section.problems:
        section.finding = ""  # the summary gives the problems instead
        section.figures = [figure._replace(caption=f"{_WARNING} {figure.caption}") for figure in section.figures]
    return section
