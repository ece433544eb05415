"""Bijections under which a density that stays positive at a bound gets a normal tail.

The log and the logit give it an exponential one, where trajectories tuned to the posterior's bulk stick.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from numpyro.distributions import constraints
from numpyro.distributions.transforms import Transform

from priorscope.numerics.truncated import cdf


class ProbitTransform(Transform):
    """Onto an interval, by the normal distribution function."""

    domain = constraints.real

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = low, high

    @property
    def codomain(self) -> Any:
        return constraints.interval(self.low, self.high)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.low + (self.high - self.low) * cdf(x).clip(1e-300, 1 - 1e-15)

    def _inverse(self, y: jax.Array) -> jax.Array:
        return ndtri((y - self.low) / (self.high - self.low))

    def log_abs_det_jacobian(self, x: jax.Array, y: jax.Array, intermediates: None = None) -> jax.Array:
        return jnp.log((self.high - self.low) / math.sqrt(2 * math.pi)) - x**2 / 2

    def tree_flatten(self) -> tuple[Any, ...]:
        return (self.low, self.high), (("low", "high"), {})


class BentExpTransform(Transform):
    """Onto the positive numbers, as ``knee * exp(x)`` above the knee and ``knee * exp(-x² / 2)`` far below it."""

    domain = constraints.real
    codomain = constraints.positive

    def __init__(self, knee: Any) -> None:
        self.knee = knee

    @staticmethod
    def _depth(x: jax.Array) -> jax.Array:
        """The positive ``t`` with ``x = 1 / t - t``."""
        return (jnp.sqrt(x**2 + 4) - x) / 2

    def __call__(self, x: jax.Array) -> jax.Array:
        depth = self._depth(x)
        return self.knee * jnp.exp(x + depth - depth**2 / 2)

    def _inverse(self, y: jax.Array) -> jax.Array:
        level = jnp.log(y / self.knee)

        def newton(_: jax.Array, depth: jax.Array) -> jax.Array:
            return (depth**3 + 1) / (1.5 * depth**2 + level)

        depth = jax.lax.fori_loop(0, 12, newton, jnp.sqrt(2 * jnp.abs(level)) + 2)
        return 1 / depth - depth

    def log_abs_det_jacobian(self, x: jax.Array, y: jax.Array, intermediates: None = None) -> jax.Array:
        depth = self._depth(x)
        return x + depth - depth**2 / 2 + jnp.log(self.knee * (1 + depth**3) / (1 + depth**2))

    def tree_flatten(self) -> tuple[Any, ...]:
        return (self.knee,), (("knee",), {})
