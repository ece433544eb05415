"""blackjax random-walk Metropolis, with steps shaped by the Laplace approximation."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from blackjax.mcmc import random_walk

from priorscope.numerics.chains import Draws, Effort, LogDensity, with_gradients
from priorscope.numerics.laplace import Start

_WARMUP = 64


def sample_metropolis(
    log_density: LogDensity, start: Start, key: jax.Array, draws: int, effort: Effort, footprint: int
) -> Draws:
    """Keep one draw per relaxation time of an optimally scaled walk, times the effort's thinning."""
    chains, size = start.positions.shape
    walk = random_walk.normal_random_walk(log_density, 2.38 / math.sqrt(size) * start.approximation.root)
    thin = 2 * size * effort.thin

    def transition(count: jax.Array, carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        states, info = jax.vmap(walk.step)(jax.random.split(jax.random.fold_in(key, count), chains), carry[0])
        return states, carry[1] | jnp.any(info.acceptance_rate == 0)

    def draw(carry: tuple[Any, jax.Array], at: jax.Array) -> tuple[Any, jax.Array]:
        carry = jax.lax.fori_loop(at * thin, (at + 1) * thin, transition, carry)
        return carry, carry[0].position

    first = (jax.vmap(walk.init)(start.positions), jnp.zeros((), bool))
    (_, hit_wall), z = jax.lax.scan(draw, first, jnp.arange(_WARMUP + draws))
    return with_gradients(log_density, z[_WARMUP:].swapaxes(0, 1), hit_wall, footprint)
