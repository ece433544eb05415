"""The scales on which statistics are emulated: probit for probabilities, log for spreads, else their own.

The mean p of a 0/1 quantity takes the angle 2 arcsin √p, on which its unit, the sd √(p(1 − p)), is 1 everywhere.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from priorscope.core.statistics import PROBABILITY_FLOOR, Kind, Statistic
from priorscope.engine.sets import transform
from priorscope.engine.tally import NO_DRAW, OK, Estimates

JUDGED_PROBIT = -special.ndtri(PROBABILITY_FLOOR)


def scale_of(statistic: Statistic) -> str:
    if statistic.binary and statistic.kind == "mean":
        return "angle"
    return {"probability": "probit", "model_probability": "probit", "sd": "log", "var": "log"}.get(
        statistic.kind, "linear"
    )


def to_natural(scale: str, emulated: np.ndarray) -> np.ndarray:
    if scale == "angle":
        return np.sin(np.clip(emulated, 0, math.pi) / 2) ** 2
    return special.ndtr(emulated) if scale == "probit" else np.exp(emulated) if scale == "log" else emulated


@np.errstate(divide="ignore", invalid="ignore")
def from_natural(scale: str, value: Any) -> np.ndarray:
    if scale == "angle":
        return 2 * np.arcsin(np.sqrt(value))
    return special.ndtri(value) if scale == "probit" else np.log(value) if scale == "log" else np.asarray(value)


def natural_error(scale: str, emulated: np.ndarray, se: np.ndarray) -> np.ndarray:
    """A standard error in natural units, such that two of them cover the emulator's own interval of two."""
    if scale == "linear":
        return se
    middle = to_natural(scale, emulated)
    with np.errstate(over="ignore"):
        error = (
            np.maximum(to_natural(scale, emulated + 2 * se) - middle, middle - to_natural(scale, emulated - 2 * se)) / 2
        )
    # Past the judged range a probability is only known to be past it.
    return np.hypot(error, PROBABILITY_FLOOR / 10 * (np.abs(emulated) > JUDGED_PROBIT)) if scale == "probit" else error


def judged(scale: str, emulated: np.ndarray) -> np.ndarray:
    """Values as they count toward the tolerance."""
    return emulated.clip(-JUDGED_PROBIT, JUDGED_PROBIT) if scale == "probit" else emulated


def with_guides(statistics: tuple[Statistic, ...]) -> tuple[Statistic, ...]:
    """``statistics``, then guides for where a probability is too near 0 or 1: a mean and an sd, or a model's odds."""
    kinds: dict[str, tuple[Kind, ...]] = {"probability": ("mean", "sd"), "model_probability": ("log_odds",)}
    guides = (
        replace(statistic, kind=kind, level=0.0, comparison="")
        for statistic in statistics
        for kind in kinds.get(statistic.kind, ())
    )
    return (*statistics, *guides)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def to_emulated(statistics: tuple[Statistic, ...], estimates: Estimates) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values with gradients, their error covariances, and the size of one unit, on the emulated scales.

    ``estimates`` answer ``with_guides(statistics)``. A fit that did not converge says only that the value
    is within about a unit of its own.
    """
    assert estimates.covariance is not None
    count = len(statistics)
    y, noise, unit = (array[:, :count].copy() for array in (estimates.estimate, estimates.covariance, estimates.unit))
    guides = iter(range(count, estimates.estimate.shape[1]))
    for at, statistic in enumerate(statistics):
        scale, value = scale_of(statistic), y[:, at, 0].clip(1e-300)
        if scale == "linear":
            continue
        unit[:, at] = 2.0 if statistic.kind == "var" else 1.0
        if statistic.kind == "model_probability":
            odds = next(guides)
            y[:, at], noise[:, at] = _probit_of_odds(estimates.estimate[:, odds], estimates.covariance[:, odds])
            continue
        if scale == "angle":
            y[:, at], noise[:, at] = _angle(y[:, at], noise[:, at])
            continue
        emulated = from_natural(scale, value)
        rate = 1 / value if scale == "log" else math.sqrt(2 * math.pi) * np.exp(emulated**2 / 2)
        bend = rate**2 * (-1.0 if scale == "log" else emulated)
        y[:, at], noise[:, at] = transform(y[:, at], noise[:, at], emulated, rate, bend)
        if scale == "probit":
            first, _ = next(guides), next(guides)
            tail = np.minimum(value, 1 - value)
            unseen = (tail < NO_DRAW) | ((tail < PROBABILITY_FLOOR) & (estimates.mcse[:, at, 0] > 0.3 * tail))
            y[unseen, at], noise[unseen, at] = _beyond_the_draws(
                statistic, value[unseen], estimates.estimate[unseen, first : first + 2]
            )
    doubtful = estimates.status != OK
    y[doubtful, :, 1:] = np.nan
    noise[doubtful, :, 0, 0] += unit[doubtful] ** 2
    return y, noise, unit


def _angle(y: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The angle's slope is infinite at 0 and 1, so it is taken no nearer to them than the value's own error."""
    share = y[:, 0].clip(0, 1)
    rate = np.maximum(share * (1 - share), np.sqrt(noise[:, 0, 0]) + 1e-12) ** -0.5
    return transform(y, noise, from_natural("angle", share), rate, rate**3 * (share - 0.5))


def _probit_of_odds(y: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In logs throughout, as the odds may be far beyond what a probability can hold."""
    odds = y[:, 0]
    probit = -np.sign(odds) * special.ndtri_exp(special.log_expit(-np.abs(odds)))
    rate = math.sqrt(2 * math.pi) * np.exp(special.log_expit(odds) + special.log_expit(-odds) + probit**2 / 2)
    return transform(y, noise, probit, rate, rate * (probit * rate - np.tanh(odds / 2)))


def _beyond_the_draws(statistic: Statistic, value: np.ndarray, guides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A loose pseudo-observation of a probit too large to measure, from the normal approximation."""
    (mean, sd), side = guides.swapaxes(0, 1), np.where(value > 0.5, 1.0, -1.0)
    sign = 1.0 if ">" in statistic.comparison else -1.0
    normal = sign * (mean[:, 0] - statistic.level) / sd[:, 0]
    gradient = (sign * mean[:, 1:] - normal[:, None] * sd[:, 1:]) / sd[:, :1]
    plausible = np.isfinite(normal) & (side * normal > JUDGED_PROBIT)
    y = np.column_stack(
        [np.where(plausible, normal, side * (JUDGED_PROBIT + 1.5)), np.where(plausible[:, None], gradient, np.nan)]
    )
    spread = np.column_stack([0.2 * (np.abs(y[:, 0]) - JUDGED_PROBIT + 1), 0.5 * np.abs(y[:, 1:])])
    return y, np.where(np.eye(y.shape[1], dtype=bool), spread[..., None] ** 2, 0.0)
