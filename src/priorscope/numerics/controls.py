"""Stein control variates: functions of the draws whose posterior mean is exactly zero.

For a vector field φ, ``div φ + φ·g`` has mean zero, where g is the gradient of the log posterior. Each
quantity gets the fields ``a ψ(x)``: ``a`` comes from regressing the quantity on g, x is its best linear
proxy in z, and ψ suits the statistic.

Draws are shaped (folds, n, ...), and each fold uses coefficients fitted on the next, so overfitting shows in
the error bars instead of hiding in them. Fits build on one another up to three deep. With four folds none
reaches back to the draws it is applied to, which would leave a bias that more rounds do not remove.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from jax.scipy.linalg import cho_solve

from priorscope.numerics.chains import FOLDS

_MAX_REGRESSORS = 400
_DRAWS_PER_REGRESSOR = 3


class Controls(NamedTuple):
    """Per quantity, on the last axis. Quantities are standardised."""

    direction: jax.Array  # a: (folds, d, quantities)
    score: jax.Array  # a·g: (folds, n, quantities)
    proxy: jax.Array  # x: (folds, n, quantities)
    slope: jax.Array  # a·∇x: (folds, 1, quantities)

    def take(self, columns: np.ndarray) -> Controls:
        return Controls(*(array[..., columns] for array in self))


class Controlled(NamedTuple):
    """An integrand plus its control, and the factor ψ of the control's field."""

    series: jax.Array
    field: jax.Array


class Basis(NamedTuple):
    """Controls that every series shares: all first-order ones and, if the draws allow, all second-order ones."""

    series: jax.Array  # (folds, n, controls)
    projector: jax.Array  # the same shape; its product with a fold's targets gives their slopes
    u: jax.Array  # (folds, n, d): standardised draws
    sd: jax.Array  # (d,)

    def weights(self, targets: jax.Array) -> jax.Array:
        """The weights (folds, controls, targets) that cancel most of ``targets``, each fold's from the next."""
        return -from_next_fold(self.projector.mT @ targets)

    @property
    def is_second_order(self) -> bool:
        return self.series.shape[-1] > len(self.sd)

    def along(self, weights: jax.Array, u: jax.Array, vectors: jax.Array) -> jax.Array:
        """φ·v for the fields of one fold's second-order ``weights``, at ``u`` (n, d), with v (n, d, p)."""
        size = len(self.sd)
        upper = jnp.zeros((size, size, weights.shape[-1])).at[np.triu_indices(size)].set(weights[size:])
        field = (weights[:size] + jnp.tensordot(u, upper + upper.swapaxes(0, 1), 1)) * self.sd[:, None]
        return field.mT @ vectors


def from_next_fold(fitted: jax.Array) -> jax.Array:
    return jnp.roll(fitted, -1, axis=0)


def _projector(regressors: jax.Array) -> jax.Array:
    centred = regressors - regressors.mean(1, keepdims=True)
    norms = jnp.sqrt(jnp.sum(centred**2, axis=1, keepdims=True))
    norms = jnp.where(norms > 0, norms, 1.0)
    design, identity = centred / norms, np.tile(np.eye(centred.shape[-1]), (FOLDS, 1, 1))
    factor = jnp.linalg.cholesky(design.mT @ design + 1e-11 * identity)
    return design @ (cho_solve((factor, True), identity) / norms)


def fit_controls(z: jax.Array, gradient: jax.Array, quantities: jax.Array) -> tuple[Controls, Basis]:
    """Controls for standardised ``quantities``, and the shared basis. A zero ``gradient`` gives none.

    If the draws are too few to regress on every coordinate, those most correlated with a quantity are used.
    Each fold takes its choice from the fold after next: one that it had a part in would bias its variances.
    """
    size, most = z.shape[-1], min(_MAX_REGRESSORS, z.shape[1] // _DRAWS_PER_REGRESSOR)
    sd = z.std((0, 1))
    u, slope = (z - z.mean((0, 1))) / sd, gradient * sd
    best = jax.lax.top_k(jnp.abs(u.mT @ quantities).max(-1), most)[1] if size > most else None

    def chosen(array: jax.Array, ahead: int) -> jax.Array:
        return array if best is None else jnp.take_along_axis(array, jnp.roll(best, -ahead, axis=0)[:, None], axis=-1)

    basis = Basis(chosen(slope, 2), _projector(chosen(slope, 1)), u, sd)
    direction = full = basis.weights(quantities)
    loading = from_next_fold(_projector(chosen(u, 1)).mT @ quantities)
    if best is not None:
        places = (np.arange(FOLDS)[:, None], jnp.roll(best, -2, axis=0))
        full = jnp.zeros((FOLDS, size, quantities.shape[-1])).at[places].set(direction)
    controls = Controls(
        full * sd[:, None],
        basis.series @ direction,
        chosen(u, 2) @ loading,
        jnp.sum(direction * loading, axis=1, keepdims=True),
    )
    if size * (size + 3) // 2 <= most:
        rows, columns = np.triu_indices(size)
        second = u[..., rows] * slope[..., columns] + u[..., columns] * slope[..., rows]
        series = jnp.concatenate([slope, second + 2.0 * (rows == columns) * jnp.any(gradient != 0)], axis=-1)
        basis = Basis(series, _projector(series), u, sd)
    return controls, basis


def identity_holds(z: jax.Array, gradient: jax.Array) -> jax.Array:
    """Test E[g] = 0 and E[(z − mean) g] = −1 on (batches, n, d) draws; a jump in the density breaks them."""
    means = jnp.concatenate([gradient.mean(1), 1 + ((z - z.mean((0, 1))) * gradient).mean(1)], axis=-1)
    return jnp.all(jnp.abs(means.mean(0)) < 6.0 * means.std(0) / math.sqrt(len(means) - 1))


def controlled_squares(quantities: jax.Array, controls: Controls) -> jax.Array:
    """A series whose mean is each quantity's variance, with the one control that matters most for it."""
    control = controls.slope + controls.proxy * controls.score
    centred = control - control.mean((0, 1))
    weight = jnp.sum(centred * quantities**2, (0, 1)) / (jnp.sum(centred**2, (0, 1)) + 1e-300)
    return quantities**2 - weight * control - (quantities + controls.score).mean((0, 1)) ** 2


def control_square(quantities: jax.Array, controls: Controls) -> Controlled:
    """Control the squares with polynomial fields."""
    x = controls.proxy
    return _combine(quantities**2, controls, x**2 - 1, 2 * x, jnp.zeros(x.shape[-1]), 1e-6)


def control_tail(events: jax.Array, quantities: jax.Array, thresholds: jax.Array, controls: Controls) -> Controlled:
    """Control indicators of ``quantities > thresholds`` with the solution of Stein's equation for them.

    Its derivative jumps where the indicator does, so for a Gaussian posterior nothing random is left.
    """
    nearness = jax.nn.softmax(-0.5 * ((quantities - thresholds) / 0.1) ** 2, axis=1)
    cut = (thresholds + from_next_fold(jnp.sum(nearness * (controls.proxy - quantities), 1, keepdims=True))).clip(-8, 8)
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
    integrand: jax.Array, controls: Controls, shape: jax.Array, derivative: jax.Array, guess: jax.Array, ridge: float
) -> Controlled:
    """Add the best mix of the fields ψ = 1, x and ``shape``; the last weight is shrunk toward ``guess``."""
    x, score, slope = controls.proxy, controls.score, controls.slope
    basis = jnp.stack([score, slope + x * score, slope * derivative + shape * score], axis=-1)
    centred = basis - basis.mean(1, keepdims=True)
    gram = jnp.einsum("fnki,fnkj->fkij", centred, centred) + np.diag([1e-6, 1e-6, ridge])
    target = -jnp.einsum("fnki,fnk->fki", centred, integrand + guess * basis[..., 2])
    weights = from_next_fold(jnp.linalg.solve(gram, target[..., None]))[:, None, ..., 0].at[..., 2].add(guess)
    return Controlled(
        integrand + jnp.sum(basis * weights, axis=-1), weights[..., 0] + weights[..., 1] * x + weights[..., 2] * shape
    )
