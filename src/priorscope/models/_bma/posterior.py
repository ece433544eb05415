"""Zellner's g-prior: the weight of a model, and the law of its parameters (Fernández, Ley and Steel, 2001)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, logsumexp
from scipy import special

from priorscope.core.density import Arrays
from priorscope.models._bma.fits import SINGULAR, Summary, fit_model, rows_of
from priorscope.numerics.marginals import InverseGamma, Moments
from priorscope.numerics.variates import gamma


def log_model_prior(hypers: Arrays, summary: Summary) -> jax.Array:
    """The log prior probability of one model of each size, from 0 to all the free columns."""
    count, expected = len(summary.free), hypers["model_size"]
    sizes = np.arange(count + 1.0)
    if (concentration := hypers.get("concentration")) is None:
        kernel = sizes * jnp.log(expected / (count - expected))
    else:
        kernel = gammaln(concentration + sizes) + gammaln(concentration * (count / expected - 1) + (count - sizes))
    kernel = jnp.where(sizes <= summary.max_size, kernel, -np.inf)
    return kernel - logsumexp(kernel - special.betaln(sizes + 1, count - sizes + 1) - np.log(count + 1))


class Weigher(NamedTuple):
    """The posterior at one prior, as functions of a model's size and of the share that it leaves unexplained."""

    g: jax.Array
    rows: jax.Array
    by_size: jax.Array

    @classmethod
    def of(cls, hypers: Arrays, summary: Summary) -> Weigher:
        columns = summary.forced + np.arange(len(summary.free) + 1)
        by_size = log_model_prior(hypers, summary) - columns / 2 * jnp.log1p(hypers["g"])
        return cls(hypers["g"], summary.rows, by_size)

    @property
    def shrinkage(self) -> jax.Array:
        return self.g / (1 + self.g)

    def _residual(self, unexplained: jax.Array) -> jax.Array:
        return (1 + self.g * jnp.maximum(unexplained, 0)) / (1 + self.g)

    def log_weight(self, size: jax.Array, unexplained: jax.Array) -> jax.Array:
        """The log of the prior probability times the Bayes factor against the intercept alone."""
        return self.by_size[size] - (self.rows - 1) / 2 * jnp.log(self._residual(unexplained))

    def variance(self, unexplained: jax.Array) -> InverseGamma:
        """The law of σ², over the response's sum of squares."""
        return InverseGamma((self.rows - 1) / 2, self._residual(unexplained) / 2)

    def spread(self, variances: jax.Array, is_intercept: Any) -> jax.Array:
        """The posterior variances of coefficients per unit of σ², from those of least squares."""
        return self.shrinkage * variances + is_intercept / self.rows


def offsets(summary: Summary) -> jax.Array:
    """What each coefficient is when every column is left out."""
    return jnp.zeros(len(summary.units)).at[0].set(summary.mean)


class Noise(NamedTuple):
    """What one draw of the parameters needs, given the model."""

    normal: jax.Array
    gamma: jax.Array

    @classmethod
    def draw(cls, key: jax.Array, shape: tuple[int, ...], summary: Summary) -> Noise:
        normal_key, gamma_key = jax.random.split(key)
        normal = jax.random.normal(normal_key, (*shape, len(summary.units)))
        return cls(normal, gamma(gamma_key, (summary.rows - 1) / 2, shape))


def draw_parameters(included: jax.Array, noise: Noise, weigher: Weigher, summary: Summary) -> tuple[Arrays, Any]:
    """An exact draw of the parameters given the model, and the model's fit."""
    fit, deviations = fit_model(included, summary, noise.normal)
    sigma2 = weigher.variance(fit.table[-1, -1]).rate / noise.gamma
    deviations = (jnp.sqrt(weigher.shrinkage) * deviations).at[0].add(noise.normal[0] / jnp.sqrt(summary.rows))
    beta = jnp.where(fit.inside[:-1], weigher.shrinkage * fit.table[-1, :-1] + jnp.sqrt(sigma2) * deviations, 0.0)
    return {
        "included": fit.inside[summary.free].astype(float),
        "beta": offsets(summary) + summary.units * beta,
        "sigma2": sigma2 * summary.units[0] ** 2,
    }, fit


def collapse(included: jax.Array, hypers: Arrays, summary: Summary) -> tuple[jax.Array, dict[str, Moments]]:
    """A model's log weight; and the moments of each indicator and coefficient, given all the other indicators."""
    (table, inside), weigher = fit_model(included, summary)[0], Weigher.of(hypers, summary)
    size, unexplained = inside[summary.free].sum(), table[-1, -1]
    log_weight = jnp.where(
        jnp.all(inside == rows_of(included, summary)), weigher.log_weight(size, unexplained), -np.inf
    )

    # Each row's neighbour is the model with that column switched.
    inside, cross, pivots = inside[:-1], table[-1, :-1], jnp.diag(table)[:-1]
    is_free = jnp.zeros(len(inside), bool).at[summary.free].set(True)
    exists = is_free & (inside | ((pivots > SINGULAR) & (size < summary.max_size)))
    divisors = jnp.where(exists, pivots, 1.0)
    switched = unexplained - exists * cross**2 / divisors
    gain = weigher.log_weight(size + exists * (1 - 2 * inside), switched) - log_weight
    log_odds = jnp.where(inside, -gain, gain)
    chance = jnp.where(exists, jax.nn.sigmoid(log_odds), inside)
    against = jnp.where(exists, jax.nn.sigmoid(-log_odds), ~inside)

    mean = weigher.shrinkage * jnp.where(inside, cross, cross / divisors)
    variance = weigher.spread(jnp.where(inside, -pivots, 1 / divisors), np.arange(len(inside)) == 0)
    variance *= weigher.variance(jnp.where(inside, unexplained, switched)).mean()
    sigma2, unit = weigher.variance(unexplained), summary.units[0] ** 2
    return log_weight, {
        "included": Moments(chance[summary.free], (chance * against)[summary.free]),
        "beta": Moments(
            offsets(summary) + summary.units * chance * mean, summary.units**2 * chance * (variance + against * mean**2)
        ),
        "sigma2": Moments(sigma2.mean() * unit, sigma2.variance() * unit**2),
        "size": Moments(size.astype(float), jnp.zeros(())),
    }
