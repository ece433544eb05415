"""Detect jumps in functions of the parameters, which automatic differentiation cannot see."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.numerics.batching import bounded_map

_DIAGONALS, _POINTS = 4, 256


def evaluate_and_probe(
    fn: Callable[[jax.Array], jax.Array], z: jax.Array, footprint: int
) -> tuple[jax.Array, jax.Array]:
    """``fn`` at draws (batches, n, d), and whether each output is continuous along diagonals of their box.

    On a fine grid a jump leaves a third difference of twice its size; a kink or a smooth curve leaves little.
    """
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_DIAGONALS, 1, z.shape[-1]))
    signs[0], signs[1, :, ::2], signs[1, :, 1::2] = 1.0, 1.0, -1.0
    low, high = z.min((0, 1)), z.max((0, 1))
    points = (low + high) / 2 + (high - low) / 2 * signs * np.linspace(-1, 1, _POINTS)[:, None]
    # One pass over both keeps a single copy of ``fn`` in the program.
    both = bounded_map(
        fn, jnp.concatenate([array.reshape(-1, z.shape[-1]) for array in (points, z)]), footprint
    )
    values = both[: _DIAGONALS * _POINTS].reshape(_DIAGONALS, _POINTS, -1)
    roughness = jnp.abs(jnp.diff(values, n=3, axis=1)).max(1)
    continuous = jnp.all(roughness <= 0.04 * jnp.ptp(values, axis=1) + 1e-10 * jnp.abs(values).max(1), axis=0)
    return both[_DIAGONALS * _POINTS :].reshape(*z.shape[:2], -1), continuous
