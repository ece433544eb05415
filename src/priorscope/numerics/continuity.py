"""Detect jumps in functions of the parameters, which automatic differentiation cannot see."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.numerics.batching import bounded_map

_DIAGONALS, _POINTS = 3, 256


def is_continuous(fn: Callable[[jax.Array], jax.Array], z: jax.Array, footprint: int) -> jax.Array:
    """Whether each output of ``fn`` is continuous along diagonals of the box that holds the draws (n, d).

    On a fine grid a jump leaves a third difference of twice its size; a kink or a smooth curve leaves little.
    """
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_DIAGONALS, 1, z.shape[-1]))
    signs[0], signs[1, :, ::2], signs[1, :, 1::2] = 1.0, 1.0, -1.0
    low, high = z.min(0), z.max(0)
    points = (low + high) / 2 + (high - low) / 2 * signs * np.linspace(-1, 1, _POINTS)[:, None]
    values = bounded_map(fn, points, footprint)
    roughness = jnp.abs(jnp.diff(values, n=3, axis=1)).max(1)
    return jnp.all(roughness <= 0.04 * jnp.ptp(values, axis=1) + 1e-10 * jnp.abs(values).max(1), axis=0)
