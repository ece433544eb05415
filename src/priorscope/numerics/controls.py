"""Stein control variates: functions of the draws whose posterior mean is exactly zero.

For a vector field φ, ``div φ + φ·g`` has mean zero, where g is the gradient of the log posterior. Each
quantity gets the fields ``a ψ(x)``: ``a`` comes from regressing the quantity on g, x is its best linear
proxy in z, and ψ suits the statistic. Draws are shaped (2, n, ...). Each fold uses coefficients fitted on the
other, so overfitting shows in the error bars instead of hiding in them.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from jax.scipy.linalg import cho_solve

_MAX_REGRESSORS = 400
_DRAWS_PER_REGRESSOR = 4


class Controls(NamedTuple):
    """Per quantity, on the last axis. Quantities are standardised."""

    direction: jax.Array  # a: (2, d, quantities)
    score: jax.Array  # a·g: (2, n, quantities)
    proxy: jax.Array  # x: (2, n, quantities)
    slope: jax.Array  # a·∇x: (2, 1, quantities)

    def take(self, columns: np.ndarray) -> "Controls":
        return Controls(*(array[..., columns] for array in self))


class Controlled(NamedTuple):
    """An integrand plus its control, and the factor ψ of the control's field."""

    series: jax.Array
    field: jax.Array


def cross_fit(regressors: jax.Array, targets: jax.Array) -> jax.Array:
    """Least-squares slopes (2, regressors, targets), each fold's from the other fold."""
    regressors = regressors - regressors.mean(1, keepdims=True)
    norms = jnp.sqrt(jnp.sum(regressors**2, axis=1, keepdims=True))
    norms = jnp.where(norms > 0, norms, 1.0)
    design = (regressors / norms).mT
    factor = jnp.linalg.cholesky(design @ design.mT + 1e-11 * jnp.eye(design.shape[1]))
    return (cho_solve((factor, True), design @ targets) / norms.mT)[::-1]


def _most_regressors(z: jax.Array) -> int:
    return min(_MAX_REGRESSORS, z.shape[1] // _DRAWS_PER_REGRESSOR)


def useful_coordinates(z: jax.Array, targets: jax.Array) -> jax.Array | slice:
    """All coordinates, or those most correlated with a target if the draws are too few to regress on all."""
    count = _most_regressors(z)
    if z.shape[-1] <= count:
        return slice(None)
    standard = (z - z.mean((0, 1))) / z.std((0, 1))
    return jax.lax.top_k(jnp.abs(jnp.einsum("fnd,fnq->dq", standard, targets)).max(1), count)[1]


def fit_controls(z: jax.Array, gradient: jax.Array, quantities: jax.Array) -> Controls:
    """Controls for standardised ``quantities``. A zero ``gradient`` gives none."""
    block = useful_coordinates(z, quantities)
    direction = -cross_fit(gradient[..., block], quantities)
    loading = cross_fit(z[..., block], quantities)
    centre = z.mean(1, keepdims=True)[::-1]
    proxy = (z - centre)[..., block] @ loading + quantities.mean(1, keepdims=True)[::-1]
    return Controls(
        jnp.zeros((2, z.shape[-1], quantities.shape[-1])).at[:, block].set(direction),
        gradient[..., block] @ direction,
        proxy,
        jnp.sum(direction * loading, axis=1, keepdims=True),
    )


class MeanControls(NamedTuple):
    """Controls for means, with fields that are affine in z: ``[1, z − centre] @ coefficients``."""

    coefficients: jax.Array  # (2, 1 or 1 + d, d, quantities)
    features: jax.Array  # (2, n, 1 or 1 + d)
    score: jax.Array  # (2, n, quantities)


def fit_mean_controls(
    z: jax.Array, gradient: jax.Array, quantities: jax.Array, linear: Controls
) -> MeanControls:
    """Add every second-order control to the ``linear`` ones, if the draws are enough to fit them all."""
    size, ones = z.shape[-1], jnp.ones((*z.shape[:2], 1))
    if size * (size + 3) // 2 > _most_regressors(z):
        return MeanControls(linear.direction[:, None], ones, linear.score)
    sd = z.std((0, 1))
    u, slope = (z - z.mean((0, 1))) / sd, gradient * sd
    rows, columns = np.triu_indices(size)
    second = u[..., rows] * slope[..., columns] + u[..., columns] * slope[..., rows]
    basis = jnp.concatenate([slope, second + 2.0 * (rows == columns) * jnp.any(gradient != 0)], axis=-1)
    weights = -cross_fit(basis, quantities)
    upper = jnp.zeros((2, size, size, quantities.shape[-1])).at[:, rows, columns].set(weights[:, size:])
    coefficients = (
        jnp.concatenate([weights[:, None, :size], upper + upper.swapaxes(1, 2)], axis=1) * sd[:, None]
    )
    return MeanControls(coefficients, jnp.concatenate([ones, u], axis=-1), basis @ weights)


def identity_holds(z: jax.Array, gradient: jax.Array) -> jax.Array:
    """Test E[g] = 0 and E[(z − mean) g] = −1 on (batches, n, d) draws; a jump in the density breaks them."""
    means = jnp.concatenate([gradient.mean(1), 1 + ((z - z.mean((0, 1))) * gradient).mean(1)], axis=-1)
    return jnp.all(jnp.abs(means.mean(0)) < 6.0 * means.std(0) / math.sqrt(len(means) - 1))


def controlled_variance(quantities: jax.Array, controls: Controls) -> jax.Array:
    """The variance of each quantity, with the one control that matters most for it."""
    control = controls.slope + controls.proxy * controls.score
    centred = control - control.mean((0, 1))
    weight = jnp.sum(centred * quantities**2, (0, 1)) / (jnp.sum(centred**2, (0, 1)) + 1e-300)
    second = (quantities**2 - weight * control).mean((0, 1))
    return (second - (quantities + controls.score).mean((0, 1)) ** 2).clip(0.25, 4.0)


def control_square(quantities: jax.Array, controls: Controls) -> Controlled:
    """Control the squares with polynomial fields."""
    x = controls.proxy
    return _combine(quantities**2, controls, x**2 - 1, 2 * x, jnp.zeros(x.shape[-1]), 1e-6)


def control_tail(
    events: jax.Array, quantities: jax.Array, thresholds: jax.Array, controls: Controls
) -> Controlled:
    """Control indicators of ``quantities > thresholds`` with the solution of Stein's equation for them.

    Its derivative jumps where the indicator does, so for a Gaussian posterior nothing random is left.
    """
    nearness = jax.nn.softmax(-0.5 * ((quantities - thresholds) / 0.1) ** 2, axis=1)
    cut = (thresholds + jnp.sum(nearness * (controls.proxy - quantities), 1, keepdims=True)[::-1]).clip(-8, 8)
    x = controls.proxy.clip(-30, 30)
    side = jnp.where(x <= cut, 1.0, -1.0)
    beyond = special.erfc(side * cut / math.sqrt(2)) / 2
    solution = math.sqrt(math.pi / 2) * jnp.exp(x**2 / 2) * special.erfc(-side * x / math.sqrt(2)) * beyond
    derivative = jnp.where(x == controls.proxy, x * solution + side * beyond, 0.0)
    # With few draws in the event the weight falls back on the one that cancels the jump, if the proxy is exact.
    slope = controls.slope.mean((0, 1))
    cancelling = jnp.where(is_linear(quantities, controls) & (slope > 0.5), 1 / slope, 0.0)
    return _combine(events, controls, solution, derivative, cancelling, 1.0)


def is_linear(quantities: jax.Array, controls: Controls) -> jax.Array:
    """Whether each quantity equals its proxy."""
    return jnp.mean((quantities - controls.proxy) ** 2, (0, 1)) < 1e-10


def _combine(
    integrand: jax.Array,
    controls: Controls,
    shape: jax.Array,
    derivative: jax.Array,
    guess: jax.Array,
    ridge: float,
) -> Controlled:
    """Add the best mix of the fields ψ = 1, x and ``shape``; the last weight is shrunk toward ``guess``."""
    x, score, slope = controls.proxy, controls.score, controls.slope
    basis = jnp.stack([score, slope + x * score, slope * derivative + shape * score], axis=-1)
    centred = basis - basis.mean(1, keepdims=True)
    gram = jnp.einsum("fnki,fnkj->fkij", centred, centred) + np.diag([1e-6, 1e-6, ridge])
    target = -jnp.einsum("fnki,fnk->fki", centred, integrand + guess * basis[..., 2])
    weights = jnp.linalg.solve(gram, target[..., None])[::-1, None, ..., 0].at[..., 2].add(guess)
    return Controlled(
        integrand + jnp.sum(basis * weights, axis=-1),
        weights[..., 0] + weights[..., 1] * x + weights[..., 2] * shape,
    )
