"""The LKJ prior of a correlation matrix, whose entries above the diagonal are the parameter ``correlation``."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from priorscope.core.density import Arrays
from priorscope.core.hypers import POSITIVE
from priorscope.core.labels import Block
from priorscope.models._assemble import Default
from priorscope.models._parts import Part
from priorscope.numerics.small import cholesky
from priorscope.numerics.stacks import log_det


@dataclass(frozen=True)
class Correlations(Part):
    """Of two or more variables."""

    size: int
    law = "correlation ~ LKJ(concentration)"

    @property
    def _upper(self) -> tuple[np.ndarray, np.ndarray]:
        return np.triu_indices(self.size, 1)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"correlation": self._upper[0].shape}

    def block(self, names: tuple[str, ...]) -> Block:
        return Block("correlation", (tuple((names[i], names[j]) for i, j in np.transpose(self._upper)),))

    def defaults(self) -> list[Default]:
        return [(Block("correlation.concentration"), POSITIVE, 2.0)]

    def entries(self, matrix: jax.Array) -> jax.Array:
        return matrix[self._upper]

    def _above(self, entries: jax.Array) -> jax.Array:
        """A matrix with these entries above its diagonal, and zeros elsewhere."""
        slots = np.zeros((self.size, self.size), int)
        slots[self._upper] = 1 + np.arange(len(entries))
        return jnp.append(0.0, entries)[slots]

    def matrix(self, correlation: jax.Array) -> jax.Array:
        above = self._above(correlation)
        return above + above.T + np.eye(self.size)

    def _from_partial(self, partial: jax.Array, log_rest: jax.Array) -> jax.Array:
        """Correlations from the partial ones of a C-vine, and the logs of one less their squares."""
        left = jnp.exp(np.tri(self.size, k=-1) @ self._above(log_rest) / 2)
        factor = (self._above(partial) + np.eye(self.size)) * left
        return (factor.T @ factor)[self._upper]

    def _beta_shapes(self, concentration: Any) -> Any:
        """Under LKJ the partial correlations are independent, each a symmetric beta variable on (−1, 1)."""
        return concentration + (self.size - 2 - self._upper[0]) / 2

    def constrain(self, free: Arrays, earlier: Arrays, hypers: Arrays, data: Any) -> tuple[Arrays, Any]:
        log_rest = -2 * jnp.log(jnp.cosh(free["correlation"]))
        correlation = self._from_partial(jnp.tanh(free["correlation"]), log_rest)
        return {"correlation": correlation}, self._beta_shapes(1.0) @ log_rest

    def unconstrain(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        factor = cholesky(self.matrix(parameters["correlation"])).T
        below = np.tri(self.size, k=-1).T @ factor**2
        return {"correlation": jnp.arcsinh(factor[self._upper] / jnp.sqrt(below[self._upper]))}

    def log_prior(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        concentration = hypers["correlation.concentration"]
        shapes = self._beta_shapes(concentration)
        constant = jnp.sum(math.log(math.pi) / 2 + gammaln(shapes) - gammaln(shapes + 0.5))
        return {"correlation": (concentration - 1) * log_det(self.matrix(parameters["correlation"])) - constant}

    def draw(self, key: jax.Array, earlier: Arrays, hypers: Arrays, data: Any) -> Arrays:
        shapes = self._beta_shapes(hypers["correlation.concentration"])
        share = jax.random.beta(key, shapes, shapes).clip(1e-12, 1 - 1e-12)
        return {"correlation": self._from_partial(2 * share - 1, jnp.log(4 * share * (1 - share)))}
