"""The exact posterior, by weighing a catalogue of every model's fit. A new prior only changes the weights."""

import math
from collections.abc import Callable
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
from priorscope.numerics.marginals import ClosedForm

# Keeps the sd of a certain indicator differentiable.
_LEAST_VARIANCE = 1e-300


def log_weights(hypers: Arrays, summary: Summary) -> jax.Array:
    """Of every model in the catalogue."""
    assert summary.catalogue is not None
    return Weigher.of(hypers, summary).log_weight(summary.catalogue.sizes, summary.catalogue.unexplained)


class _Mixture(NamedTuple):
    """Laws, along the first axis, that are ``offset + unit * x``, with x mixed over the models, along the last.

    Each part of x has a mean and a variance. ``above(threshold, mean, variance)`` is the tail of one that is no atom.
    """

    weights: jax.Array
    means: jax.Array
    variances: jax.Array
    offset: Any = 0.0
    unit: Any = 1.0
    above: Callable[..., jax.Array] | None = None

    def mean(self) -> jax.Array:
        return self.offset + self.unit * (self.means @ self.weights)

    def variance(self) -> jax.Array:
        centre = jax.lax.stop_gradient(self.means @ self.weights)[:, None]
        return self.unit**2 * (((self.means - centre) ** 2 + self.variances) @ self.weights) + _LEAST_VARIANCE

    def tail(self, threshold: jax.Array, upper: Any) -> jax.Array:
        def one(row: tuple[jax.Array, ...]) -> jax.Array:
            cut, upper, means, variances = row
            above = (means > cut).astype(float)
            if self.above:
                above = jnp.where(variances > 0, self.above(cut, means, jnp.where(variances > 0, variances, 1)), above)
            return jnp.where(upper, above, 1 - above) @ self.weights

        cuts, variances = (threshold - self.offset) / self.unit, jnp.broadcast_to(self.variances, self.means.shape)
        return jax.lax.map(one, (cuts, jnp.asarray(upper), self.means, variances))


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


def _marginals(hypers: Arrays, summary: Summary) -> dict[str, Callable[[np.ndarray], _Mixture]]:
    assert summary.catalogue is not None
    sizes, unexplained, coefficients, variances = summary.catalogue
    weights, weigher = jax.nn.softmax(log_weights(hypers, summary)), Weigher.of(hypers, summary)
    sigma2, df, none = weigher.variance(unexplained), summary.rows - 1, jnp.zeros(())

    def student(cut: jax.Array, mean: jax.Array, variance: jax.Array) -> jax.Array:
        return _student_above((cut - mean) * jax.lax.rsqrt(variance * (df - 2) / df), df)

    def beta(entries: np.ndarray) -> _Mixture:
        spread = weigher.spread(variances[entries], (entries == 0)[:, None]) * sigma2.mean()
        means = weigher.shrinkage * coefficients[entries]
        return _Mixture(weights, means, spread, offsets(summary)[entries], summary.units[entries], student)

    def repeated(values: jax.Array, entries: np.ndarray) -> jax.Array:
        return jnp.broadcast_to(values.astype(float), (len(entries), len(values)))

    return {
        "included": lambda entries: _Mixture(weights, (variances[summary.free[entries]] > 0).astype(float), none),
        "beta": beta,
        "sigma2": lambda entries: _Mixture(
            weights, repeated(sigma2.mean(), entries), sigma2.variance(), unit=summary.units[0] ** 2
        ),
        "size": lambda entries: _Mixture(weights, repeated(sizes, entries), none),
    }


CLOSED_FORM = ClosedForm(
    frozenset(),
    _marginals,
    lambda hypers, summary: logsumexp(log_weights(hypers, summary)),
    moments=frozenset({"sigma2"}),
    tails=frozenset({"included", "beta", "size"}),
)


def _noise(key: jax.Array, shape: tuple[int, ...], hypers: Arrays, summary: Summary) -> Arrays:
    """The draws are independent, so they are all made as the noise of a sampler that has no state."""
    assert summary.catalogue is not None
    (model_key, key), count, weigher = jax.random.split(key), math.prod(shape), Weigher.of(hypers, summary)
    sums = jnp.cumsum(jax.nn.softmax(log_weights(hypers, summary)))
    chosen = jnp.searchsorted(sums, jax.random.uniform(model_key, (count,)) * sums[-1], side="right")
    included = summary.catalogue.variances[summary.free, chosen[:, None]] > 0
    noise = Noise.draw(key, (count,), summary)
    draws = over_rows(lambda *draw: draw_parameters(*draw, weigher, summary)[0], summary.table.size, included, noise)
    return jax.tree.map(lambda array: array.reshape(shape + array.shape[1:]), draws)


DIRECT_DRAWS = Gibbs(lambda *_: (), _noise, lambda state, draw, *_: (state, draw, jnp.zeros(())), smooth=False)
