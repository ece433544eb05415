"""A density whose group effects are integrated out. Each posterior draw carries one exact draw of them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from priorscope.core.density import Arrays, Evaluation
from priorscope.models._parts import Part, PartsDensity
from priorscope.numerics.seeding import key_of


class MarginalDensity(PartsDensity):
    """``log_likelihood`` takes ``(values, data)``, and ``latent`` a key before those.

    The values are the parameters and the hyperparameters, as an effect's prior is part of this likelihood.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        log_likelihood: Callable[[Arrays, Any], jax.Array],
        latent: Callable[[jax.Array, Arrays, Any], Arrays],
    ) -> None:
        super().__init__(parts, log_likelihood)
        self._latent = jax.jit(latent)

    def _log_likelihood(self, parameters: Arrays, hypers: Arrays, data: Any) -> jax.Array:
        return super()._log_likelihood(hypers | parameters, hypers, data)

    def _evaluate(self, z: jax.Array, hypers: Arrays, data: Any, seed: jax.Array | None = None) -> Evaluation:
        found = super()._evaluate(z, hypers, data)
        latent = self._latent(key_of(z if seed is None else seed), hypers | found.values, data)
        return found._replace(values=found.values | latent)

    def values(self, z: jax.Array, hypers: Arrays, data: Any, seed: jax.Array) -> Arrays:
        return self.evaluate(z, hypers, data, seed).values


def residuals(columns: Any, beta: jax.Array) -> jax.Array:
    """y − x'β, from [x, y] along the first axis."""
    return jnp.tensordot(jnp.append(-beta, 1.0), columns, 1)
