"""Fit a model over a chart of priors and learn emulators: the work behind manifold, spectrum and check."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import xarray as xr

from priorscope.analyses.learning import Learner, Sample, claim_leniency
from priorscope.analyses.region import Chart
from priorscope.analyses.result import diagnostics, record
from priorscope.analyses.scales import scale_of, to_emulated, to_natural, with_guides
from priorscope.core.checks import between, whole_number, within
from priorscope.core.labels import unknown
from priorscope.core.model import Model
from priorscope.core.model_set import Subject
from priorscope.core.statistics import Statistic
from priorscope.engine.question import Question
from priorscope.engine.rounds import Engine
from priorscope.engine.run import ROUND_DRAWS, rounds_for
from priorscope.engine.sets import SetEngine, engine_for, plan_for
from priorscope.engine.tally import OK, Estimates, Precision

MAX_STATISTICS, MAX_FITS = 1000, 2000
# Each fit's error covariance is square in the directions, so past this many a chart does without gradients.
_MAX_DIRECTIONS = 128
_MAX_ROUNDS = 1024
_MANY_ROWS, _FEW_PARAMETERS = 10_000, 64


@dataclass(frozen=True)
class Settings:
    """The options of ``manifold``."""

    tolerance: float = 0.02
    gradients: bool = True
    active: bool = True
    max_fits: int | None = None
    draws: int | None = None
    method: str = "auto"
    estimator: str = "auto"
    seed: int = 0
    progress: bool | None = None
    start: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, tolerance: float, options: Mapping[str, Any], *own: str) -> Settings:
        """``own`` names the calling verb's other keywords, to offer for a misspelt option."""
        names = [field.name for field in fields(cls)]
        for name in options.keys() - names:
            raise TypeError(str(unknown("option", name, [*names, *own])))
        return cls(tolerance, **options)

    def __post_init__(self) -> None:
        between(self.tolerance, "tolerance", 0)
        if self.max_fits is not None:
            whole_number(self.max_fits, "max_fits", 3, MAX_FITS)


class Survey:
    """A learner and the fits behind it. Make one with ``surveying``."""

    def __init__(
        self,
        chart: Chart,
        statistics: tuple[Statistic, ...],
        settings: Settings,
        running: Engine | SetEngine,
        bounds: Sequence[Sequence[float]] | None,
    ) -> None:
        self.model, self.chart, self.statistics, self.settings = running.plan.model, chart, statistics, settings
        self._running, self._lenient, self._series = running, bounds is not None, 0
        clearances = tuple(
            (at, float(to_natural("probit", -np.abs(levels)).min()))
            for at, levels in enumerate(bounds or ())
            if len(levels) and statistics[at].kind == "probability"
        )
        self._effort = effort = rounds_for(settings.draws, Precision(settings.tolerance, clearances=clearances))
        self._kept: list[Estimates] = []
        twice = replace(effort, min_rounds=max(effort.min_rounds, 2), max_rounds=max(effort.max_rounds, 2))
        self.baseline = running.evaluate(self.model.theta[None], twice)
        unit, scales = to_emulated(statistics, self.baseline)[2][0], list(map(scale_of, statistics))
        self.learner = Learner(self._observe, chart.region, scales, unit, settings.seed, bounds)

    def learn(self, budget: int, start: np.ndarray | None, *, gradients: bool) -> None:
        """Learn the emulators from ``start``, or else from a space-filling design and the baseline's fit."""
        region, known = self.chart.region, None
        if start is None and region.spans(self.chart.centre):
            self._kept.append(self.baseline)
            known = self._sample(region.to_cube(self.chart.centre)[None], self.baseline)
        first = self._observe(self.learner.opening(budget, gradients=gradients) if start is None else start)
        self.learner.absorb(Sample.join([known, first]) if known else first)
        self.learner.learn(self.settings.tolerance, budget, active=self.settings.active)

    @property
    def fits(self) -> Estimates:
        """The fits that the learner has, in the order of its sample."""
        return Estimates.join(self._kept)

    def _observe(self, x: np.ndarray) -> Sample:
        # A coarse emulator gains nothing from fine fits, and a probability far in its tail is dear to refine.
        slack = max(claim_leniency(x.shape[1]) / 2, 1.0) if self._lenient else 1.0
        effort = replace(self._effort, target=slack * self._effort.target)
        self._kept.append(estimates := self._running.evaluate(self.chart.priors(x), effort))
        return self._sample(x, estimates)

    def _sample(self, x: np.ndarray, estimates: Estimates) -> Sample:
        y, noise, unit = to_emulated(self.statistics, estimates)
        if y.shape[-1] > 1:
            chain = np.pad(self.chart.tangents(x), ((0, 0), (1, 0), (1, 0)))[:, None]
            chain[..., 0, 0] = 1.0
            # A derivative that is unknown spoils only the axes that move its direction.
            missing = (~np.isfinite(y) | ~np.isfinite(np.einsum("nscc->nsc", noise)))[..., None]
            y = np.where((chain != 0) @ missing, np.nan, chain @ np.where(missing, 0.0, y[..., None]))[..., 0]
            noise = chain @ np.where(np.isfinite(noise), noise, 0.0) @ chain.swapaxes(-1, -2)
        return Sample(x, y, noise, unit, estimates.status == OK)

    def fresh(self, x: np.ndarray, sharpness: float, *, keep: bool) -> tuple[Sample, Estimates]:
        """New, independent fits, ``sharpness`` times as precise as the others. If kept, the emulators learn them."""
        self._series += 1
        target, plan = self.settings.tolerance / sharpness, self._running.plan
        # As many rounds as independent draws would need, without any variance reduction.
        most = int(np.clip(target**-2 / (plan.chains * plan.draws), self._effort.max_rounds, _MAX_ROUNDS))
        least = max(self._effort.min_rounds, 2)
        effort = replace(self._effort, target=target, min_rounds=least, max_rounds=max(most, least))
        estimates = self._running.evaluate(self.chart.priors(x), effort, self._series)
        sample = self._sample(x, estimates)
        if keep:
            self._kept.append(estimates)
            self.learner.absorb(sample)
        return sample, estimates

    def dataset(self) -> xr.Dataset:
        """The data of a ``Manifold``."""
        fits, learner, region, count = self.fits, self.learner, self.chart.region, len(self.statistics)
        grid, history = ("point", "statistic"), np.array(learner.history, float).reshape(-1, 2)
        variables = {
            "low": ("hyper", region.low),
            "high": ("hyper", region.high),
            "log": ("hyper", region.log),
            "simplex": region.simplex,
            "centre": ("hyper", self.chart.centre),
            "priors": (("point", "hyper"), region.from_cube(learner.sample.x)),
            "value": (grid, fits.estimate[:, :count, 0]),
            "mcse": (grid, fits.mcse[:, :count, 0]),
            "sd": (grid, fits.sd[:, :count]),
            **diagnostics(fits, "point"),
            "baseline_value": ("statistic", self.baseline.estimate[0, :count, 0]),
            "baseline_mcse": ("statistic", self.baseline.mcse[0, :count, 0]),
            "baseline_unit": ("statistic", self.baseline.unit[0, :count]),
            "baseline_ok": self.baseline.status[0] == OK,
            "error": ("statistic", learner.error),
            "binding": ("statistic", learner.binding),
            "lenient": self._lenient,
            "test_fits": ("test", history[:, 0]),
            "test_error": ("test", history[:, 1]),
            "observed": ((*grid, "column"), learner.sample.y),
            "noise": ((*grid, "column", "column_again"), learner.sample.noise),
            "form": ("statistic", [statistic.kind for statistic in self.statistics]),
            "scale": ("statistic", list(map(scale_of, self.statistics))),
            "emulator": ("statistic", np.array([json.dumps(each.settings) for each in learner.emulators], object)),
        }
        coords = {"statistic": [statistic.label for statistic in self.statistics], "hyper": list(region.labels)}
        return record(self.model, self.settings.seed, variables, coords, tolerance=float(self.settings.tolerance))


def _read_start(chart: Chart, settings: Settings) -> np.ndarray | None:
    """The distinct rows of the unit cube that the user wants fitted first."""
    if settings.start is None:
        return None
    region, most = chart.region, settings.max_fits or MAX_FITS
    with within("start"):
        x = region.to_cube(region.points(settings.start, region.unmentioned(chart.centre))).clip(0, 1)
    # A repeated prior would repeat its random numbers too, and pass for an independent fit.
    x = x[np.sort(np.unique(x, axis=0, return_index=True)[1])]
    if not 2 <= len(x) <= most:
        limit = "max_fits" if settings.max_fits else "the limit"
        raise ValueError(f"start needs from 2 distinct priors up to {limit}, {most:,}; got {len(x):,}.")
    return x


@contextmanager
def surveying(
    model: Subject,
    chart: Chart,
    statistics: tuple[Statistic, ...],
    settings: Settings,
    title: str,
    bounds: Sequence[Sequence[float]] | None = None,
) -> Iterator[Survey]:
    """A survey that has met its tolerance or spent its budget, with its engine still open for more fits."""
    if len(statistics) > MAX_STATISTICS:
        raise ValueError(
            f"A {title} takes at most {MAX_STATISTICS:,} statistics; got {len(statistics):,}. Name the ones you need."
        )
    start = _read_start(chart, settings)
    gradients = settings.gradients and len(chart.directions) <= _MAX_DIRECTIONS
    question = Question(with_guides(statistics), chart.directions if gradients else (), covariance=True)
    # With many rows to a parameter, draws are dear, but the posterior is near normal and controls make few suffice.
    members = [model] if isinstance(model, Model) else model.models.values()
    dear = settings.draws is None and all(
        each.footprint.per_draw >= _MANY_ROWS and each.density.size <= _FEW_PARAMETERS for each in members
    )
    plan = plan_for(model, question, settings.method, settings.estimator, draws=ROUND_DRAWS // (1 + dear))
    axes = len(chart.region.labels)
    usual = max(int(np.clip(64 * axes, 160, 400)), 16 * axes)
    budget = settings.max_fits or min(usual + (0 if start is None else len(start)), MAX_FITS)
    with engine_for(plan, seed=settings.seed, progress=settings.progress, title=title) as running:
        survey = Survey(chart, statistics, settings, running, bounds)
        survey.learn(budget, start, gradients=gradients)
        yield survey
