"""How a curve may bend: a natural cubic spline penalised by its squared curvature, or a linear one by its slope."""

from typing import Any, NamedTuple

import numpy as np

PENALTIES = {"slope": 1, "curvature": 2}  # the order of the derivative
_RESOLUTION = 9  # decimals of the range; values closer than this count as tied
_MAX_SAMPLE = 20_000  # order statistics that stand in for a longer column


class Basis(NamedTuple):
    """Functions that are nearly orthogonal over the data, to each other and to what the penalty leaves free.

    The sum of their squared coefficients is proportional to the integral of the squared derivative. Under
    standard normal coefficients, the bend's mean square over the data is 1.
    """

    low: float
    high: float
    spline: Any  # a B-spline on the range mapped to [0, 1]
    sizes: np.ndarray  # each function's root mean square, in descending order

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The functions at these values, shaped (values, functions). Outside the range they have no penalty."""
        place = (values - self.low) / (self.high - self.low)
        inside = place.clip(0, 1)
        found, outside = self.spline(inside), place != inside
        if self.spline.k > 1:
            found[outside] += (place - inside)[outside, None] * self.spline(inside[outside], 1)
        return found


def fit_basis(name: str, values: np.ndarray, knots: int, order: int) -> Basis:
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
    bends = _derivatives(nodes, order).antiderivative(order)

    if len(place) > _MAX_SAMPLE:
        place = np.append(place[np.linspace(0, len(place) - 1, _MAX_SAMPLE).round().astype(int)], nodes)
    line, heights = np.vander(place, order, increasing=True), bends(place)
    trend = np.linalg.lstsq(line, heights)[0]
    _, sizes, rotation = np.linalg.svd((heights - line @ trend) / np.sqrt(len(place)), full_matrices=False)
    # A straight line's B-spline coefficients are its values at the means of as many neighbouring knots as the degree.
    greville = np.convolve(bends.t[1:-1], np.ones(bends.k) / bends.k, "valid")
    coefficients = (bends.c[: len(greville)] - np.vander(greville, order, increasing=True) @ trend) @ rotation.T
    coefficients *= np.copysign(1 / np.linalg.norm(sizes), coefficients[-1])
    return Basis(low, high, BSpline(bends.t, coefficients, bends.k), sizes / np.linalg.norm(sizes))


def _derivatives(nodes: np.ndarray, order: int) -> Any:
    """Splines that span the penalised derivative, and are orthonormal over the range."""
    from scipy.interpolate import BSpline

    gaps = np.diff(nodes)
    if order == 1:
        return BSpline(nodes, np.diag(gaps**-0.5), 0)
    # The second derivative is linear between the knots and zero at the ends, so its squared integral is exact.
    penalty = np.diag(gaps[:-1] + gaps[1:]) / 3 + (np.diag(gaps[1:-1], 1) + np.diag(gaps[1:-1], -1)) / 6
    curvatures = np.pad(np.linalg.inv(np.linalg.cholesky(penalty)).T, ((1, 1), (0, 0)))
    return BSpline(np.pad(nodes, 1, "edge"), curvatures, 1)
