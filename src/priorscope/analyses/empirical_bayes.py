"""``empirical_bayes``: the prior under which the data are most likely."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from priorscope.analyses.ascent import Points, maximise
from priorscope.analyses.region import read_region
from priorscope.analyses.result import Result, diagnostics, record
from priorscope.analyses.ruler import Ruler
from priorscope.analyses.sensitivity import select_hypers
from priorscope.analyses.text import number, table, with_error
from priorscope.core.checks import between
from priorscope.core.model import Model, require_model
from priorscope.core.runtime import float64
from priorscope.core.statistics import LOG_EVIDENCE
from priorscope.engine.constants import levels, require_constant_mass
from priorscope.engine.question import Question
from priorscope.engine.run import engine, make_plan
from priorscope.engine.tally import Estimates, Precision

_REACH, _LOG_REACH = 10.0, math.log(1000)


class EmpiricalBayes(Result):
    """The hyperparameters that maximise the evidence.

    ``data`` holds, by hyper, ``optimum``, its numerical error ``se``, its statistical error ``width``, from the
    curvature, ``bound`` (-1 on the low one, 1 on the high one, else 0) and the region; ``log_evidence`` there and
    ``baseline_log_evidence``, with their errors; slices through the optimum; and the diagnostics of every fit.
    """

    kind = "empirical_bayes"

    @property
    def converged(self) -> bool:
        """Whether the search ended at a maximum, and every fit passed its diagnostics."""
        return bool(self.data["settled"]) and super().converged

    @property
    def prior(self) -> dict[str, float]:
        """The optimum, for ``model.with_prior``."""
        return dict(self.data["optimum"].to_series().items())

    @property
    def on_bound(self) -> list[str]:
        """The hyperparameters whose optimum is at an end of their range."""
        return list(self.data["hyper"].values[self.data["bound"].values != 0].tolist())

    def summary(self) -> pd.DataFrame:
        """A row per hyperparameter."""
        frame = self.data[["centre", "low", "high", "optimum", "se", "width"]].to_pandas()
        remarks = {-1: "on the low bound", 1: "on the high bound"}
        flat = np.where(np.isinf(frame["se"]), "the evidence is flat", "")
        remark = [remarks.get(int(bound), other) for bound, other in zip(self.data["bound"].values, flat, strict=True)]
        return frame.rename(columns={"centre": "baseline"}).assign(remark=remark)

    def cautions(self) -> list[str]:
        """What the reader must know before using the optimum."""
        lines = [] if self.converged else ["UNRESOLVED: the search did not settle, or some fits did not converge."]
        if self.on_bound:
            lines.append(
                f"The optimum is ON A BOUND of {', '.join(self.on_bound)}: the evidence does not fall before the end "
                "of that range, so the range chose the value. Widen it, or give it a prior with ps.with_hyperprior."
            )
        return lines

    def plot(self) -> Any:
        """The log evidence along each axis through the optimum, as a matplotlib figure."""
        from priorscope.plots.comparison import plot_optimum

        return plot_optimum(self.data, self.converged)

    def __str__(self) -> str:
        data = self.data
        rows = [
            [
                label,
                *map(number, ends),
                with_error(optimum, se) if np.isfinite(se) else number(optimum),
                "" if np.isnan(width) else number(width, 2),
                remark,
            ]
            for label, *ends, optimum, se, width, remark in self.summary().itertuples()
        ]
        best, before = (
            with_error(data[f"{key}log_evidence"].item(), data[f"{key}mcse"].item()) for key in ("", "baseline_")
        )
        return "\n".join(
            [
                f"Empirical Bayes for {data.attrs['model']}",
                f"Log evidence: {best} at the optimum, and {before} at the baseline ({data.sizes['point']} fits).",
                *self.cautions(),
                "",
                table(["hyperparameter", "baseline", "low", "high", "optimum", "width", ""], rows, "<>>>>><"),
                "",
                "± is numerical error. width: the estimate's statistical error, from the evidence's curvature.",
                *(f"Note: {note}" for note in data.attrs["notes"].splitlines()),
            ]
        )


@float64()
def empirical_bayes(
    model: Model,
    hypers: Mapping[str, tuple[float, float]] | str | Iterable[str],
    *,
    precision: float = 0.01,
    method: str = "auto",
    seed: int = 0,
    progress: bool | None = None,
) -> EmpiricalBayes:
    """Maximise the evidence over some hyperparameters, by Newton steps on its gradient.

    Parameters
    ----------
    hypers
        A region, as for ``manifold``, in which an array's name gives all its entries one value. Or just labels:
        then each entry moves alone, by up to 10 prior sds or a factor of 1,000.
    precision
        The Monte Carlo error to aim for in each log evidence.
    """
    require_model(model, "empirical_bayes").require_bayes_factors()
    effort = Precision(between(precision, "precision", 0))
    if not isinstance(hypers, Mapping):
        entries, ruler = select_hypers(model, hypers)[0], Ruler(model)
        reach = np.array([_LOG_REACH if ruler.is_log(at) else _REACH for at in entries])
        hypers = ruler.box(entries, -reach, reach)
    chart = read_region(model, hypers)
    plan, region = make_plan(model, Question((LOG_EVIDENCE,), chart.directions), method), chart.region
    require_constant_mass(model, [at for direction in chart.directions for at in direction])
    fits: list[Estimates] = []

    def as_points(x: np.ndarray, found: Estimates) -> Points:
        rates = np.column_stack([np.ones(len(x)), region.stretch(region.from_cube(x))])
        y = found.estimate[:, 0] * rates
        y[:, 0] = np.nan_to_num(levels(found)[0], nan=-np.inf, neginf=-np.inf)
        return Points(x, y, np.nan_to_num(found.mcse[:, 0] * rates))

    with engine(plan, seed=seed, progress=progress, title="empirical Bayes") as running:

        def observe(x: np.ndarray) -> Points:
            distinct, places = np.unique(x, axis=0, return_inverse=True)
            fits.append(running.evaluate(chart.priors(distinct), effort, len(fits)))
            return as_points(x, fits[-1].take(places.ravel()))

        fits.append(home := running.evaluate(model.theta[None], effort))
        inside = region.spans(chart.centre)
        known = as_points(region.to_cube(chart.centre if inside else region.low)[None], home).take(np.array([inside]))
        summit = maximise(observe, known, seed)
        # A fresh fit, as the one that won the search was partly lucky.
        top = observe(summit.top.x[None]).take(0)
    optimum, along, own = region.from_cube(top.x), region.from_cube(summit.slices.x), np.arange(len(top.x))
    grid = ("hyper", "place")
    variables = {
        "optimum": ("hyper", optimum),
        "se": ("hyper", summit.se * region.stretch(optimum)),
        "width": ("hyper", summit.width * region.stretch(optimum)),
        "bound": ("hyper", summit.bound),
        **{name: ("hyper", getattr(region, name)) for name in ("low", "high", "log")},
        "centre": ("hyper", chart.centre),
        "log_evidence": top.y[0],
        "mcse": top.se[0],
        "baseline_log_evidence": levels(home)[0, 0],
        "baseline_mcse": levels(home)[1, 0],
        "slice_prior": (grid, along[own, :, own]),
        "slice_slope": (grid, (summit.slices.y[..., 1:] / region.stretch(along))[own, :, own]),
        "slice_log_evidence": (grid, summit.slices.y[..., 0]),
        "slice_mcse": (grid, summit.slices.se[..., 0]),
        "settled": summit.converged,
        **diagnostics(Estimates.join(fits), "point"),
    }
    return EmpiricalBayes(record(model, seed, variables, {"hyper": list(region.labels)}))
