"""A slice sampler for one coordinate that needs no tuning."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_MAX_SHRINKS = 100


def slice_step(
    key: jax.Array, log_density: Callable[[jax.Array], jax.Array], x: jax.Array, centre: Any, width: Any
) -> jax.Array:
    """The next value of a scalar, by shrinking a slice in the quantiles of a Cauchy law.

    Any ``centre`` and ``width`` that do not depend on ``x`` are valid. Poor ones cost a few more evaluations.
    """

    def height(x: jax.Array) -> jax.Array:
        return log_density(x) + jnp.log1p(((x - centre) / width) ** 2)

    uniforms, here = jax.random.uniform(key, (2,)), jnp.arctan((x - centre) / width)
    level = height(x) + jnp.log1p(-uniforms[0])

    def shrink(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, low, high, uniform, *_ = state
        angle = low + (high - low) * uniform
        trial = centre + width * jnp.tan(angle)
        low, high = jnp.where(angle < here, angle, low), jnp.where(angle < here, high, angle)
        return (
            count + 1,
            low,
            high,
            jax.random.uniform(jax.random.fold_in(key, count + 1)),
            trial,
            height(trial) > level,
        )

    first = (jnp.zeros((), int), jnp.array(-np.pi / 2), jnp.array(np.pi / 2), uniforms[1], x, jnp.zeros((), bool))
    *_, trial, found = jax.lax.while_loop(lambda state: ~state[-1] & (state[0] < _MAX_SHRINKS), shrink, first)
    return jnp.where(found, trial, x)
