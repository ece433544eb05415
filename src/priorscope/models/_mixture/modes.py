"""A mixture's modes by EM from many starts. They place the chains, scale the prior and give the peak likelihood."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from priorscope.models._mixture.parts import Layout

_STARTS = 16
_STEPS = (100, 1000, 5000)  # from each start, from each distinct result, and to the likelihood's peak
SEARCHED_ROWS = 4000
_MARGIN, _SAME = 12.0, 0.05  # in log likelihood: a mode that still matters, and one that is found again
_COLLAPSED = 1e-4  # of its variance with the guard, which a component keeps without
_LEAST_VARIANCE = 1e-12  # in units of the response's
_SURVEYED_COMPONENTS, _SURVEYED_ROWS, _SURVEYED_STARTS, _SURVEYED_STEPS = (1, 2, 3, 5, 8, 13, 20), 1000, 6, 20
_SURVEYED_ENTRIES = 300  # components times terms


class Problem(NamedTuple):
    """A regression in units where the coefficients' prior is standard normal, and the response's sd is 1."""

    layout: Layout
    y: np.ndarray
    x: np.ndarray  # (rows, terms)


class Mode(NamedTuple):
    vector: np.ndarray  # of coefficients
    variances: np.ndarray
    weights: np.ndarray
    log_likelihood: float
    settled: bool

    def shares(self, problem: Problem) -> tuple[np.ndarray, float]:
        """Membership probabilities, shaped (components, rows), and the log likelihood."""
        errors = problem.y - self.vector[problem.layout.places] @ problem.x.T
        peaks = np.log(self.weights) - np.log(2 * math.pi * self.variances) / 2
        logs = peaks[:, None] - errors**2 / (2 * self.variances[:, None])
        top = logs.max(0)
        shares = np.exp(logs - top)
        total = shares.sum(0)
        return shares / total, float(np.sum(top + np.log(total)))


def _climb(problem: Problem, shares: np.ndarray, variances: np.ndarray, guard: float, steps: int, rise: float) -> Mode:
    """EM until a step gains less than ``rise``.

    The ``guard`` is the weight of the coefficients' prior, and of one more row in every component, at the pooled
    variance. Without it the likelihood has no maximum.
    """
    (layout, y, x), before = problem, -np.inf
    places, size = layout.places, len(layout.terms)
    for _ in range(steps):
        gram, pull = guard * np.eye(size), np.zeros(size)
        for own, weighted in zip(places, shares / variances[:, None], strict=True):
            gram[np.ix_(own, own)] += (x.T * weighted) @ x
            pull[own] += (weighted * y) @ x
        # The nudge keeps collinear terms solvable where the prior is lost in rounding.
        vector = np.linalg.solve(gram + 1e-14 * np.diag(np.diag(gram)), pull)
        squares, counts = np.sum(shares * (y - vector[places] @ x.T) ** 2, axis=1), shares.sum(1) + guard
        pooled = max(squares.sum() / len(y), _LEAST_VARIANCE)
        variances = np.full(len(counts), pooled) if layout.common_variance else (squares + guard * pooled) / counts
        mode = Mode(vector, variances, counts / counts.sum(), before, False)
        shares, height = mode.shares(problem)
        if settled := abs(height - before) < rise:
            break
        before = height
    return mode._replace(log_likelihood=height, settled=settled)


def _partitions(problem: Problem, random: np.random.Generator) -> Iterator[np.ndarray]:
    """First guesses at each row's component: by the residual's rank, by its size, and by the nearest random line."""
    layout, y, x = problem
    residuals, count = y - x @ np.linalg.lstsq(x, y)[0], layout.components
    for values in (residuals, np.abs(residuals)):
        yield values.argsort(kind="stable").argsort() * count // len(y)
    own = x[:, layout.shared :]
    for start in range(2, _STARTS if count > 1 else 0):
        if not layout.switching:
            yield np.searchsorted(np.quantile(residuals**2, np.sort(random.random(count - 1))), residuals**2)
            continue
        distances = np.empty((0, len(y)))
        for _ in range(count):
            # Every other start favours the rows that are far from the lines so far, as k-means++ does.
            odds = distances.min(0) + _LEAST_VARIANCE if len(distances) and start % 2 else np.ones(len(y))
            rows = random.choice(len(y), layout.switching, p=odds / odds.sum())
            line = own @ np.linalg.lstsq(own[rows], residuals[rows])[0]
            distances = np.vstack([distances, (residuals - line) ** 2])
        yield distances.argmin(0)


def _first_climbs(problem: Problem, steps: int, rise: float) -> Iterator[Mode]:
    count = problem.layout.components
    for members in _partitions(problem, np.random.default_rng(0)):
        yield _climb(problem, np.eye(count)[:, members], np.full(count, 1 / len(problem.y)), 1.0, steps, rise)


def searched_rows(count: int, most: int = SEARCHED_ROWS) -> Any:
    """The rows that the search looks at."""
    return slice(None) if count <= most else np.random.default_rng(0).choice(count, most, False)


def find_modes(problem: Problem) -> list[Mode]:
    """The distinct modes that matter, best first."""
    rows = searched_rows(len(problem.y))
    problem = Problem(problem.layout, problem.y[rows], problem.x[rows])
    found = _first_climbs(problem, _STEPS[0], 1e-3)
    # Along a ridge EM is slow, and its stops would pass for separate modes.
    return _distinct(
        _climb(problem, mode.shares(problem)[0], mode.variances, 1.0, _STEPS[1], 1e-5) for mode in _distinct(found)
    )


def _distinct(found: Iterable[Mode]) -> list[Mode]:
    modes: list[Mode] = []
    for mode in sorted(found, key=lambda mode: -mode.log_likelihood):
        if not modes or modes[0].log_likelihood - _MARGIN < mode.log_likelihood < modes[-1].log_likelihood - _SAME:
            modes.append(mode)
    return modes


def typical_variance(problem: Problem, mode: Mode) -> float:
    """The components' weighted geometric mean; or the response's own, if they fit it exactly or rows are few."""
    layout, typical = problem.layout, float(np.exp(mode.weights @ np.log(mode.variances)))
    fitted = mode.variances.max() > _LEAST_VARIANCE and len(problem.y) >= 2 * (len(layout.terms) + layout.components)
    return typical if fitted else 1.0


def cluster_variance(problem: Problem) -> float:
    """The ``typical_variance`` of the rough fit that BIC prefers, whatever the number of components in the problem.

    It is no less than the square of the response's least step, so that rounding does not pass for clusters.
    """
    rows, fits = searched_rows(len(problem.y), _SURVEYED_ROWS), []
    y, x = problem.y[rows], problem.x[rows]
    for count in _SURVEYED_COMPONENTS:
        trial = Problem(replace(problem.layout, components=count, common_variance=False), y, x)
        parameters = len(trial.layout.terms) + 2 * count
        if (count > 1 and parameters > len(y) / 2) or (count > 2 and count * x.shape[1] > _SURVEYED_ENTRIES):
            break
        for mode in islice(_first_climbs(trial, _SURVEYED_STEPS, 0.1), _SURVEYED_STARTS):
            fits.append((parameters * math.log(len(y)) - 2 * mode.log_likelihood, typical_variance(trial, mode)))
    return max(min(fits)[1], np.diff(np.unique(problem.y)).min(initial=1.0) ** 2)


def likelihood_peak(problem: Problem, modes: list[Mode]) -> Mode:
    """The highest maximum near the modes at which no component collapses; or else the first mode, unsettled."""
    peaks = []
    for mode in modes:
        peak = _climb(problem, mode.shares(problem)[0], mode.variances, 1e-8, _STEPS[2], 1e-6)
        if peak.variances.min() > max(_COLLAPSED * mode.variances.min(), 2 * _LEAST_VARIANCE):
            peaks.append(peak)
    return max(peaks, key=lambda peak: peak.log_likelihood, default=modes[0]._replace(settled=False))


def in_natural_units(layout: Layout, mode: Mode, loc: Any, scale: Any, unit: float) -> Any:
    """The mode's parameters, strictly in order."""
    # Two empty components are equal, which no ordered coordinates can hold.
    nudge = 1 + 1e-7 * np.arange(layout.components)
    vector = mode.vector + 1e-10 * np.arange(len(mode.vector))
    parameters = layout.name(loc[layout.terms] + scale[layout.terms] * vector) | {
        "sigma2": unit**2 * (np.array(mode.variances[0]) if layout.common_variance else mode.variances * nudge),
        "weight": mode.weights * nudge / (mode.weights @ nudge),
    }
    return layout.sort(parameters)
