"""Detect jumps in functions of the parameters, which automatic differentiation cannot see."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.numerics.batching import bounded_map

_DIAGONALS, _POINTS = 4, 256
_ZOOMS, _ZOOM_POINTS, _ORDER = 3, 48, 5
_SMALLEST_JUMP = 0.005  # in a log density; it could move a mean by 0.002 sd


def _diagonals(z: jax.Array, places: Any) -> jax.Array:
    """Points at ``places`` in [-1, 1] along diagonals of the box around draws ``z``."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_DIAGONALS, 1, z.shape[-1]))
    signs[0], signs[1, :, ::2], signs[1, :, 1::2] = 1.0, 1.0, -1.0
    low, high = z.min((0, 1)), z.max((0, 1))
    return (low + high) / 2 + (high - low) / 2 * signs * places[..., None]


def has_jump(log_density: Callable[[jax.Array], jax.Array], z: jax.Array, footprint: int) -> jax.Array:
    """Whether the density steps among the draws. Under a zoom on the roughest place, only a step stays rough."""

    def zoom(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, places, _, before = state
        heights = bounded_map(log_density, _diagonals(z, places), footprint)
        roughness = jnp.nan_to_num(jnp.abs(jnp.diff(heights, _ORDER)), nan=0.0, posinf=0.0)
        first = places[:, :1] + (spacing := places[:, 1:2] - places[:, :1]) * roughness.argmax(1)[:, None]
        return count + 1, first + spacing * np.linspace(0, _ORDER, _ZOOM_POINTS), before, roughness.max()

    first = jnp.tile(np.linspace(-1, 1, _ZOOM_POINTS), (_DIAGONALS, 1))
    start: tuple[Any, ...] = (0, first, np.inf, np.inf)
    *_, before, last = jax.lax.while_loop(lambda state: (state[0] < _ZOOMS) & (state[-1] > _SMALLEST_JUMP), zoom, start)
    # A fifth difference is at most six times the step.
    return (last > 6 * _SMALLEST_JUMP) & (last > before / 2)


def has_wall(log_density: Callable[[jax.Array], jax.Array], z: jax.Array, footprint: int) -> jax.Array:
    """Whether the density vanishes just outside the box around the draws, along an axis or a diagonal."""
    low, high = z.min((0, 1)), z.max((0, 1))
    axes = (np.arange(z.shape[-1]) % _POINTS == np.arange(min(z.shape[-1], _POINTS))[:, None]) * (high - low)
    sides = [z.mean((0, 1)) + sign * axes for sign in (-1, 1)]
    points = jnp.concatenate([*sides, _diagonals(z, np.array([-1.2, 1.2])).reshape(-1, z.shape[-1])])
    return ~jnp.isfinite(bounded_map(log_density, points, footprint)).all()


def evaluate_and_probe(
    fn: Callable[[jax.Array], jax.Array], z: jax.Array, footprint: int
) -> tuple[jax.Array, jax.Array]:
    """``fn`` at draws (batches, n, d), and whether each output is continuous along diagonals of their box.

    On a fine grid a jump leaves a third difference of twice its size; a kink or a smooth curve leaves little.
    """
    points = _diagonals(z, np.linspace(-1, 1, _POINTS))
    # One pass over both keeps a single copy of ``fn`` in the program.
    both = bounded_map(fn, jnp.concatenate([array.reshape(-1, z.shape[-1]) for array in (points, z)]), footprint)
    values = both[: _DIAGONALS * _POINTS].reshape(_DIAGONALS, _POINTS, -1)
    third = jnp.diff(values, n=3, axis=1)
    # A jump's three differences alternate in sign. Those of steep growth, as of a long path's exponential, do not.
    middle = third[:, 1:-1]
    roughness = (jnp.abs(middle) * ((middle * third[:, :-2] < 0) & (middle * third[:, 2:] < 0))).max(1)
    continuous = jnp.all(roughness <= 0.04 * jnp.ptp(values, axis=1) + 1e-10 * jnp.abs(values).max(1), axis=0)
    return both[_DIAGONALS * _POINTS :].reshape(*z.shape[:2], -1), continuous
