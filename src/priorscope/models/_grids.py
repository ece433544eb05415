"""Grids of round numbers, so that a function's values have labels that can be typed."""

import math
from typing import Any

import numpy as np

from priorscope.core.checks import whole_number

MAX_POINTS = 5000


def read_points(points: Any) -> int:
    return whole_number(points, "points", 2, MAX_POINTS)


def round_grid(low: float, high: float, points: int) -> tuple[np.ndarray, list[str]]:
    """From ``points`` to about twice as many evenly spaced values within the limits, and their labels."""
    widest = max((high - low) / points, 1e-13 * max(abs(low), abs(high)))
    power = 10.0 ** math.floor(math.log10(widest))
    step = power * max((size for size in (2, 2.5, 5) if size * power <= widest), default=1)
    labels = [f"{at * step:.15g}" for at in range(math.ceil(low / step), math.floor(high / step) + 1)] or [repr(low)]
    return np.array(labels, float), labels
