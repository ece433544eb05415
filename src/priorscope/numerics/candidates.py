"""Update one coordinate by choosing between its value and fresh candidates, with no loop and no tuning."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_CANDIDATES = 15


def candidate_noise(key: jax.Array, shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """Standard Cauchy candidates, and the uniform that chooses."""
    uniforms = jax.random.uniform(key, (*shape, _CANDIDATES + 1))
    return jnp.tan(np.pi * (uniforms[..., 1:] - 0.5)), uniforms[..., 0]


def choose_candidate(
    log_density: Callable[[jax.Array], jax.Array], x: Any, centre: Any, width: Any, noise: tuple[jax.Array, jax.Array]
) -> jax.Array:
    """The next value of a scalar, by importance resampling that includes the present one.

    ``log_density`` takes a vector. Any ``centre`` and ``width`` that do not depend on ``x`` are valid.
    """
    points = jnp.append(x, centre + width * noise[0])
    return choose_point(points, log_density(points) + jnp.log1p(((points - centre) / width) ** 2), noise[1])


def choose_point(points: jax.Array, heights: jax.Array, uniform: jax.Array) -> jax.Array:
    """One of the points, by their log weights."""
    heights = jnp.where(jnp.isfinite(heights), heights, -np.inf)
    totals = np.tri(len(points)) @ jnp.exp(heights - heights.max())
    return points[jnp.sum(totals < uniform * totals[-1])]
