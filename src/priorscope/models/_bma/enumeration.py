"""The exact posterior, by weighing a catalogue of every model's fit. A new prior only changes the weights."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betainc, betaln, logsumexp

from priorscope.core.density import Arrays
from priorscope.models._bma.fits import Summary
from priorscope.models._bma.posterior import Noise, Weigher, draw_parameters, offsets
from priorscope.numerics.batching import over_rows
from priorscope.numerics.gibbs import Gibbs
from priorscope.numerics.marginals import ClosedForm, Moments

# Keeps the sd of a certain indicator differentiable.
_LEAST_VARIANCE = 1e-300


def log_weights(hypers: Arrays, summary: Summary) -> jax.Array:
    """Of every model in the catalogue."""
    assert summary.catalogue is not None
    return Weigher.of(hypers, summary).log_weight(summary.catalogue.sizes, summary.catalogue.unexplained)


class _Atoms(NamedTuple):
    """Quantities, along the first axis, that have one value in each model, along the last."""

    weights: jax.Array
    values: jax.Array

    def mean(self) -> jax.Array:
        return self.values @ self.weights

    def variance(self) -> jax.Array:
        return (self.values - jax.lax.stop_gradient(self.mean())[:, None]) ** 2 @ self.weights + _LEAST_VARIANCE

    def tail(self, threshold: jax.Array, upper: Any) -> jax.Array:
        return ((self.values > threshold[:, None]) == upper[:, None]) @ self.weights


class _Coefficients(NamedTuple):
    """Mixtures of Student's t and an atom at zero. The prior enters as factors, so no large array has a derivative."""

    estimates: _Atoms  # of least squares
    variances: jax.Array  # the same, per unit of σ²
    sigma2: jax.Array  # its mean in each model
    weigher: Weigher
    is_intercept: np.ndarray
    offset: jax.Array
    unit: jax.Array

    def mean(self) -> jax.Array:
        return self.offset + self.unit * self.weigher.shrinkage * self.estimates.mean()

    def variance(self) -> jax.Array:
        weights = self.estimates.weights * self.sigma2
        within = self.weigher.spread(self.variances @ weights, self.is_intercept * weights.sum())
        return self.unit**2 * (within + self.weigher.shrinkage**2 * self.estimates.variance())

    def tail(self, threshold: jax.Array, upper: Any) -> jax.Array:
        weigher, df = self.weigher, self.weigher.rows - 1

        def one(row: tuple[jax.Array, ...]) -> jax.Array:
            cut, upper, estimates, variances, is_intercept = row
            inside = (variances > 0) | is_intercept
            square = jnp.where(inside, weigher.spread(variances, is_intercept), 1.0) * self.sigma2 * (df - 2) / df
            above = _student_above((cut - weigher.shrinkage * estimates) * jax.lax.rsqrt(square), df)
            above = jnp.where(inside, above, cut < 0)
            return jnp.where(upper, above, 1 - above) @ self.estimates.weights

        cuts = (threshold - self.offset) / self.unit
        return jax.lax.map(one, (cuts, upper, self.estimates.values, self.variances, self.is_intercept))


@jax.custom_jvp
def _student_above(t: jax.Array, df: jax.Array) -> jax.Array:
    """Differentiable in t alone, which is all that a hyperparameter moves."""
    beyond = betainc(df / 2, 0.5, df / (df + t**2)) / 2
    return jnp.where(t > 0, beyond, 1 - beyond)


@_student_above.defjvp
def _student_slope(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    t, df = primals
    density = jnp.exp(-(df + 1) / 2 * jnp.log1p(t**2 / df) - betaln(df / 2, 0.5)) / jnp.sqrt(df)
    return _student_above(t, df), -density * tangents[0]


def _marginals(hypers: Arrays, summary: Summary) -> dict[str, Any]:
    assert summary.catalogue is not None
    sizes, unexplained, coefficients, variances = summary.catalogue
    weights, weigher = jax.nn.softmax(log_weights(hypers, summary)), Weigher.of(hypers, summary)
    law, squares = weigher.variance(unexplained), summary.units[0] ** 2
    sigma2 = _Atoms(weights, law.mean()[None])

    def beta(entries: np.ndarray) -> _Coefficients:
        estimates, scaling = _Atoms(weights, coefficients[entries]), (offsets(summary)[entries], summary.units[entries])
        return _Coefficients(estimates, variances[entries], law.mean(), weigher, entries == 0, *scaling)

    return {
        "included": lambda entries: _Atoms(weights, (variances[summary.free[entries]] > 0).astype(float)),
        "beta": beta,
        "sigma2": Moments(squares * sigma2.mean(), squares**2 * (sigma2.variance() + law.variance() @ weights)),
        "size": lambda entries: _Atoms(weights, jnp.tile(sizes.astype(float), (len(entries), 1))),
    }


CLOSED_FORM = ClosedForm(
    frozenset(),
    _marginals,
    lambda hypers, summary: logsumexp(log_weights(hypers, summary)),
    moments=frozenset({"sigma2"}),
    tails=frozenset({"included", "beta", "size"}),
)


def _draw(key: jax.Array, shape: tuple[int, ...], hypers: Arrays, summary: Summary) -> Arrays:
    """Independent draws: of a model, and then of its parameters."""
    assert summary.catalogue is not None
    (model_key, key), count, weigher = jax.random.split(key), math.prod(shape), Weigher.of(hypers, summary)
    sums = jnp.cumsum(jax.nn.softmax(log_weights(hypers, summary)))
    chosen = jnp.searchsorted(sums, jax.random.uniform(model_key, (count,)) * sums[-1], side="right")
    included = summary.catalogue.variances[summary.free, chosen[:, None]] > 0
    draw = partial(draw_parameters, weigher=weigher, summary=summary)
    draws = over_rows(lambda *row: draw(*row)[0], summary.table.size, included, Noise.draw(key, (count,), summary))
    return jax.tree.map(lambda array: array.reshape(shape + array.shape[1:]), draws)


DIRECT_DRAWS = replace(Gibbs.of_draws(_draw, None), smooth=False)
