"""Maximise a noisy function with gradients over the unit cube, in batches of evaluations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from scipy.stats import qmc

_MAX_STEPS, _MAX_RESTARTS = 40, 4
_LENGTHS = np.array([1.0, 0.25, 4.0, 100.0])  # of a Newton step; the long ones follow a plateau to the bound
_SLICE, _SLICED_AXES = np.linspace(0, 1, 13), 6
_CLEAR, _NEGLIGIBLE = 3.0, 1e-8


class Points(NamedTuple):
    """Rows of the cube. Column 0 of ``y`` is the value, which is -inf where unresolved; the rest is its gradient."""

    x: np.ndarray
    y: np.ndarray
    se: np.ndarray

    def take(self, rows: Any) -> Points:
        return Points(*(field[rows] for field in self))

    def exceeds(self, other: Points) -> np.ndarray:
        return self.y[..., 0] > other.y[..., 0] + _CLEAR * np.hypot(self.se[..., 0], other.se[..., 0]) + _NEGLIGIBLE


class Summit(NamedTuple):
    top: Points  # one row
    se: np.ndarray  # of its place; 0 on a bound, and infinite along an axis where the function is flat
    width: np.ndarray  # the root of the inverse curvature
    bound: np.ndarray  # -1 on the low one, 1 on the high one, else 0
    converged: bool
    slices: Points  # through the top: (axes, places, ...)


Observe = Callable[[np.ndarray], Points]


def maximise(observe: Observe, known: Points, seed: int) -> Summit:
    """Scan the cube, climb from the best point, and climb again if a slice through the summit shows a higher one."""
    size = known.x.shape[1]
    scan = observe(qmc.Sobol(size, rng=seed).random_base2(int(np.ceil(np.log2(8 + 4 * size)))))
    scan = Points(*map(np.concatenate, zip(known, scan, strict=True)))
    top, places = scan.take(scan.y[:, 0].argmax()), _SLICE if size <= _SLICED_AXES else _SLICE[[0, -1]]
    for _ in range(_MAX_RESTARTS):
        top, curvature, converged = _climb(observe, top)
        x = np.where(np.eye(size, dtype=bool)[:, None], places[:, None], top.x)
        flat = observe(x.reshape(-1, size))
        slices = Points(*(field.reshape(size, len(places), -1) for field in flat))
        # An end that is as high as the top, and does not slope back toward it, is where a plateau leads.
        ends, own = slices.take(np.s_[:, [0, -1]]), np.arange(size)
        inward = ends.y[own, :, 1 + own] * [1, -1] > _CLEAR * ends.se[own, :, 1 + own]
        level = ~top.exceeds(ends) & np.isfinite(ends.y[..., 0])
        leads = level & ~inward & ~level.all(1, keepdims=True) & (top.x[:, None] != [0, 1])
        if flat.exceeds(top).any():
            top, converged = flat.take(flat.y[:, 0].argmax()), False
        elif leads.any():
            top, converged = observe(np.select(leads.T, [0.0, 1.0], top.x)[None]).take(0), False
        else:
            break
    bound = (top.x >= 1).astype(float) - (top.x <= 0)
    indifferent = level.all(1) & ~inward.any(1)
    free = (bound == 0) & ~indifferent
    inverse = np.linalg.inv(curvature[np.ix_(free, free)])
    se, width = np.where(indifferent, np.inf, 0.0), np.full(size, np.nan)
    se[free], width[free] = (
        np.sqrt(inverse**2 @ top.se[1:][free] ** 2 + (inverse @ top.y[1:][free]) ** 2),
        np.sqrt(np.diag(inverse)),
    )
    return Summit(
        top,
        se,
        width,
        np.where(indifferent, 0.0, bound),
        converged and bool(np.isfinite(slices.y[..., 0]).all()),
        slices,
    )


def _climb(observe: Observe, here: Points) -> tuple[Points, np.ndarray, bool]:
    """Newton's method in a trust region, with the curvature from gradients on either side."""
    size = len(here.x)
    spacing, radius, curvature = np.full(size, 0.02), 0.25, np.eye(size)
    for _ in range(_MAX_STEPS):
        sides = (here.x + np.vstack([np.diag(spacing), -np.diag(spacing)])).clip(0, 1)
        above, below = np.split(observe(sides).y[:, 1:], 2)
        bend = (below - above) / np.diag(sides[:size] - sides[size:])[:, None]
        if not np.isfinite(np.vstack([bend, here.y[1:]])).all():
            break
        # An axis that is held at its bound must not bend the steps along the others.
        held = np.where(here.y[1:] > 0, here.x >= 1, here.x <= 0)
        values, vectors = np.linalg.eigh((bend + bend.T) / 2 * (np.outer(~held, ~held) | np.eye(size, dtype=bool)))
        curvature = (vectors * np.abs(values).clip(1e-9)) @ vectors.T
        spacing = (0.2 / np.sqrt(np.diag(curvature))).clip(1e-5, 0.02)
        factor = np.linalg.cholesky(curvature)
        limits = np.maximum(-here.x, -radius), np.minimum(1 - here.x, radius)
        step = optimize.lsq_linear(factor.T, np.linalg.solve(factor, here.y[1:]), limits, "bvls").x
        if np.all(held | (np.abs(here.y[1:]) <= here.se[1:])) or here.y[1:] @ step < _NEGLIGIBLE**1.5:
            return here, curvature, True
        tried = observe((here.x + _LENGTHS[:, None] * step).clip(0, 1).round(14))
        best = tried.take(tried.y[:, 0].argmax())
        chosen = best if best.exceeds(tried.take(0)) else tried.take(0)
        if here.exceeds(chosen) or not np.isfinite(chosen.y).all():
            radius = np.abs(step).max() / 8 + 1e-12
            continue
        # A step that noise alone could have asked for is the last.
        settled, here = np.all(held | (np.abs(here.y[1:]) <= _CLEAR * here.se[1:])), chosen
        if settled:
            return here, curvature, True
    return here, curvature, False
