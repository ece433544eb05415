"""How a curve may bend away from a straight line: a natural cubic spline, penalised by its squared curvature."""

from typing import Any, NamedTuple

import numpy as np

_RESOLUTION = 9  # decimals of the range; values closer than this count as tied
_MAX_SAMPLE = 20_000  # order statistics that stand in for a longer column


class Basis(NamedTuple):
    """Functions that are nearly orthogonal over the data, to each other and to straight lines.

    The sum of their squared coefficients is proportional to the integral of the squared second derivative. Under
    standard normal coefficients, the bend's mean square over the data is 1.
    """

    low: float
    high: float
    spline: Any  # a B-spline on the range mapped to [0, 1]
    sizes: np.ndarray  # each function's root mean square, in descending order

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The functions at these values, shaped (values, functions). Outside the range they go on straight."""
        place = (values - self.low) / (self.high - self.low)
        inside = place.clip(0, 1)
        found, outside = self.spline(inside), place != inside
        found[outside] += (place - inside)[outside, None] * self.spline(inside[outside], 1)
        return found


def fit_basis(name: str, values: np.ndarray, knots: int) -> Basis:
    """At most ``knots`` knots, at quantiles of the distinct values, so that ties never make two coincide."""
    from scipy.interpolate import BSpline

    low, high = float(values.min()), float(values.max())
    if low == high:
        raise ValueError(f"The smooth column {name!r} is constant, so it has no curve. Leave it out.")
    place = np.sort(values - low) / (high - low)
    distinct = np.unique(place.round(_RESOLUTION))
    if len(distinct) == 2:
        raise ValueError(
            f"The smooth column {name!r} takes only two values, which a straight line fits. Move it to the formula."
        )
    nodes = distinct[np.linspace(0, len(distinct) - 1, min(knots, len(distinct))).round().astype(int)]

    # The second derivative is linear between the knots and zero at the ends, so its squared integral is exact.
    gaps = np.diff(nodes)
    penalty = np.diag(gaps[:-1] + gaps[1:]) / 3 + (np.diag(gaps[1:-1], 1) + np.diag(gaps[1:-1], -1)) / 6
    curvatures = np.pad(np.linalg.inv(np.linalg.cholesky(penalty)).T, ((1, 1), (0, 0)))
    bends = BSpline(np.pad(nodes, 1, "edge"), curvatures, 1).antiderivative(2)

    if len(place) > _MAX_SAMPLE:
        place = np.append(place[np.linspace(0, len(place) - 1, _MAX_SAMPLE).round().astype(int)], nodes)
    line, heights = np.column_stack([np.ones(len(place)), place]), bends(place)
    trend = np.linalg.lstsq(line, heights)[0]
    _, sizes, rotation = np.linalg.svd((heights - line @ trend) / np.sqrt(len(place)), full_matrices=False)
    # A straight line's B-spline coefficients are its values at the means of three neighbouring knots.
    greville = np.convolve(bends.t[1:-1], np.ones(3) / 3, "valid")
    coefficients = (bends.c[: len(greville)] - trend[0] - np.outer(greville, trend[1])) @ rotation.T
    coefficients *= np.copysign(1 / np.linalg.norm(sizes), coefficients[-1])
    return Basis(low, high, BSpline(bends.t, coefficients, 3), sizes / np.linalg.norm(sizes))
