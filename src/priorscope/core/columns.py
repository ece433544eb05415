"""The scale and collinearity of a design's columns, and the default priors that follow from them."""

import math
from typing import Any

import numpy as np

_COLLINEAR = 3e-14  # a smaller share of the cross-products is too near their rounding error to be sampled
_SAMPLED_ROWS = 2000


def column_spread(columns: np.ndarray) -> np.ndarray:
    """Each column's sd; for a constant one its size, or 1 if it is zero."""
    size = np.abs(columns).max(0)
    return np.where(np.ptp(columns, axis=0) > 0, columns.std(0), np.where(size > 0, size, 1.0))


def default_coefficient_prior(y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Locations and scales that follow the data's units: one sd of a regressor may move y by ten of its own."""
    return coefficient_prior(x, y.mean(), column_spread(y), 10.0)


def is_constant(x: np.ndarray) -> np.ndarray:
    """Which columns act as an intercept."""
    return (np.ptp(x, axis=0) == 0) & (x[0] != 0)


def coefficient_prior(x: np.ndarray, centre: float, unit: Any, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """The same for an index around ``centre``, which one sd of a regressor may move by ``reach`` times ``unit``.

    Terms that nearly cancel, as a year and its square do, need larger coefficients for that, and get more room.
    """
    loc, scale = termwise_prior(x, centre, unit, reach)
    unit = unit if is_constant(x).any() else np.hypot(unit, centre)
    return loc, np.maximum(scale, reach / 4 * unit * _largest_coefficients(x))


def _largest_coefficients(x: np.ndarray) -> np.ndarray:
    """The largest that each can be in an index of mean square 1, leaving out directions that are lost in rounding."""
    if len(x) <= x.shape[1]:
        return np.zeros(x.shape[1])
    gram = x.T @ x / len(x)
    sizes = np.where(np.diag(gram) > 0, np.sqrt(np.diag(gram)), 1.0)
    inverse = np.linalg.pinv(gram / np.outer(sizes, sizes), rcond=_COLLINEAR, hermitian=True)
    return np.sqrt(np.diag(inverse).clip(0)) / sizes


def cancelling_columns(x: np.ndarray) -> np.ndarray:
    """Three or more columns that move as one, and differ in a way that is real but lost in their cross-products."""
    if len(x) > _SAMPLED_ROWS:
        x = x[np.random.default_rng(0).choice(len(x), _SAMPLED_ROWS, replace=False)]
    standard = (x - x.mean(0)) / column_spread(x)
    alike = np.abs(standard.T @ standard) > 0.999 * len(x)
    for group in np.unique(alike[alike.sum(1) > 2], axis=0):
        columns = np.column_stack([np.ones(len(x)), x[:, group]])
        shares = np.linalg.svd(columns / np.linalg.norm(columns, axis=0), compute_uv=False) ** 2 / columns.shape[1]
        # Below the square of that share, the columns themselves are collinear but for rounding.
        if np.any((shares < _COLLINEAR) & (shares > _COLLINEAR**2)):
            return np.flatnonzero(group)
    return np.zeros(0, int)


def termwise_prior(x: np.ndarray, centre: float, unit: Any, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """As ``coefficient_prior``, with each slope judged by its own regressor's sd alone."""
    constant, loc = is_constant(x), np.zeros(x.shape[1])
    if not constant.any():
        return loc, reach * np.hypot(unit, centre) / column_spread(x)
    scale = reach * unit / column_spread(x)
    # The intercept must absorb the slopes' uncertainty at the regressors' means.
    scale[constant] *= math.sqrt(1 + np.sum((x.mean(0) / column_spread(x))[~constant] ** 2))
    loc[constant.argmax()] = centre / x[0, constant.argmax()]
    return loc, scale
