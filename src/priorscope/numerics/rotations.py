"""Rotations that give impulse responses the required signs (Rubio-Ramírez, Waggoner and Zha, 2010)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

BATCH = 16  # candidates tried at once


def _orthonormal(vectors: jax.Array) -> jax.Array:
    """Gram-Schmidt over the first axis of (shocks, candidates, series); normal vectors become Haar columns."""
    done: list[jax.Array] = []
    for vector in vectors:
        for earlier in done:
            vector = vector - earlier * jnp.sum(earlier * vector, axis=-1, keepdims=True)
        done.append(vector / jnp.linalg.norm(vector, axis=-1, keepdims=True))
    return jnp.stack(done)


def draw_rotation(key: jax.Array, responses: jax.Array, signs: np.ndarray, tries: int) -> tuple[jax.Array, jax.Array]:
    """Orthonormal columns, uniform among those that meet the signs, and whether any of ``tries`` candidates did.

    ``responses`` are to orthogonal shocks, shaped (response, shock, horizon). ``signs`` is (response, new shock),
    with 0 where there is no restriction. If no candidate meets them, the one that misses by least is returned.
    """
    responses = jax.lax.stop_gradient(responses).swapaxes(1, 2)
    unit = responses / jnp.linalg.norm(responses, axis=-1, keepdims=True)  # so that a miss is free of units
    normals = [(unit[column != 0] * column[column != 0, None, None]).reshape(-1, len(signs)) for column in signs.T]

    def attempt(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, best, best_margin = state
        shape = (len(normals), BATCH, len(signs))
        columns = _orthonormal(jax.random.normal(jax.random.fold_in(key, count), shape))
        cosines = [column @ normal.T for column, normal in zip(columns, normals, strict=True)]
        # The negative of a column is as likely as the column, so it is a candidate too.
        kept, flipped = (jnp.stack([(sign * cosine).min(-1) for cosine in cosines]) for sign in (1, -1))
        columns *= jnp.where(kept >= flipped, 1.0, -1.0)[..., None]
        # All that meet the signs tie at zero, so the first of them is taken, and not the most central.
        margins = jnp.maximum(kept, flipped).min(0).clip(max=0.0)
        better = margins.max() > best_margin
        return count + 1, jnp.where(better, columns[:, margins.argmax()].T, best), jnp.fmax(margins.max(), best_margin)

    start = (0, jnp.full(signs.shape, np.nan), jnp.full((), -np.inf))
    _, rotation, margin = jax.lax.while_loop(lambda state: (state[0] * BATCH < tries) & (state[2] < 0), attempt, start)
    return rotation, margin == 0
