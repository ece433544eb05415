"""Binary and ordered responses. y holds the categories' positions."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from numpyro.distributions import constraints

from priorscope.core.density import Arrays, Support
from priorscope.models._parts import Part
from priorscope.models._regression.response import Data, Response, Rows, Working
from priorscope.numerics.truncated import cdf, log_cdf, log_mass, positive_normal, truncated_normal
from priorscope.numerics.variates import polya_gamma


class Binary(Response):
    def simulate(self, key: jax.Array, parameters: Arrays, index: jax.Array, rows: Rows) -> jax.Array:
        return jax.random.bernoulli(key, self.expect(parameters, index, rows)).astype(float)


class Probit(Binary):
    """Its Gibbs sampler is Albert and Chib's (1993)."""

    def log_terms(self, parameters: Arrays, index: jax.Array, rows: Rows) -> jax.Array:
        return log_cdf((2 * rows.y - 1) * index)

    def expect(self, parameters: Arrays, index: jax.Array, rows: Rows) -> jax.Array:
        return cdf(index)

    def condition(self, parameters: Arrays, noise: Any, hypers: Arrays, data: Data) -> tuple[Arrays, Working]:
        index, sign = self.index(parameters, data.rows), 2 * data.rows.y - 1
        errors = sign * positive_normal(jax.random.uniform(noise, index.shape), sign * index) - index
        return {}, Working(data.gram, errors @ data.rows.x)


class Logit(Binary):
    """Its Gibbs sampler is Polson, Scott and Windle's (2013)."""

    def log_terms(self, parameters: Arrays, index: jax.Array, rows: Rows) -> jax.Array:
        return jax.nn.log_sigmoid((2 * rows.y - 1) * index)

    def expect(self, parameters: Arrays, index: jax.Array, rows: Rows) -> jax.Array:
        return jax.nn.sigmoid(index)

    def condition(self, parameters: Arrays, noise: Any, hypers: Arrays, data: Data) -> tuple[Arrays, Working]:
        x, index = data.rows.x, self.index(parameters, data.rows)
        weights = polya_gamma(noise, index)
        return {}, Working((x.T * weights) @ x, (data.rows.y - 0.5 - weights * index) @ x)


@dataclass(frozen=True)
class Cuts(Part):
    """The cut points for centred regressors: normal draws, put in order."""

    count: int

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"centred_cut": (self.count,)}

    @property
    def supports(self) -> dict[str, Support]:
        return {"centred_cut": constraints.ordered_vector}

    def log_prior(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        cuts = parameters["centred_cut"]
        normal = jnp.sum(norm.logpdf(cuts, hypers["centred_cut.loc"], hypers["centred_cut.scale"]))
        return {"centred_cut": jnp.where(jnp.all(jnp.diff(cuts) >= 0), normal + math.lgamma(self.count + 1), -np.inf)}

    def draw(self, key: jax.Array, earlier: Arrays, hypers: Arrays, data: Any) -> Arrays:
        standard = jnp.sort(jax.random.normal(key, (self.count,)))
        return {"centred_cut": hypers["centred_cut.loc"] + hypers["centred_cut.scale"] * standard}


@dataclass(frozen=True)
class Ordered(Response):
    """The ordered probit. Its rows are centred, at the constant ``centre``, and it predicts the ``levels``."""

    cuts: Cuts

    @property
    def sliced(self) -> tuple[Part, ...]:
        return (self.cuts,)

    def _interval(self, parameters: Arrays, index: jax.Array, rows: Rows) -> tuple[jax.Array, jax.Array]:
        # A product with indicators, as the derivative of a gather is a slow scatter.
        y, cuts = rows.y[:, None] - np.arange(self.cuts.count), parameters["centred_cut"]
        low, high = (y == 1) @ cuts - index, (y == 0) @ cuts - index
        return jnp.where(rows.y == 0, -np.inf, low), jnp.where(rows.y == self.cuts.count, np.inf, high)

    def _level(self, passed: jax.Array, rows: Rows) -> jax.Array:
        return rows.constants["levels"][0] + jnp.diff(rows.constants["levels"]) @ passed

    def log_terms(self, parameters: Arrays, index: jax.Array, rows: Rows) -> jax.Array:
        return log_mass(*self._interval(parameters, index, rows))

    def simulate(self, key: jax.Array, parameters: Arrays, index: jax.Array, rows: Rows) -> jax.Array:
        latent = index + jax.random.normal(key, index.shape)
        return self._level(latent > parameters["centred_cut"][:, None], rows)

    def expect(self, parameters: Arrays, index: jax.Array, rows: Rows) -> jax.Array:
        return self._level(cdf(index - parameters["centred_cut"][:, None]), rows)

    def target(self, parameters: Arrays, index: jax.Array, rows: Rows) -> jax.Array:
        return cdf(parameters["centred_cut"][:, None] - index)

    def reported(self, effects: jax.Array) -> jax.Array:
        return jnp.diff(effects, axis=0, prepend=0.0, append=0.0)

    def quantities(self, parameters: Arrays, data: Data) -> Arrays:
        return {"cut": parameters["centred_cut"] + data.rows.constants["centre"] @ parameters["beta"]}

    def condition(self, parameters: Arrays, noise: Any, hypers: Arrays, data: Data) -> tuple[Arrays, Working]:
        index = self.index(parameters, data.rows)
        errors = truncated_normal(jax.random.uniform(noise, index.shape), *self._interval(parameters, index, data.rows))
        return {}, Working(data.gram, errors @ data.rows.x)
