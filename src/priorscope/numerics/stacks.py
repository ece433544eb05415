"""Algebra on a small matrix per group, with the groups along the last axis so that every step is vectorised."""

import jax
import jax.numpy as jnp
import numpy as np


def times(matrices: jax.Array, vectors: jax.Array) -> jax.Array:
    return sum((matrices[:, at] * vectors[at] for at in range(1, len(vectors))), matrices[:, 0] * vectors[0])


def transposed_times(matrices: jax.Array, vectors: jax.Array) -> jax.Array:
    return sum((matrices[at] * vectors[at] for at in range(1, len(vectors))), matrices[0] * vectors[0])


def whiteners(matrices: jax.Array) -> jax.Array:
    """The inverses W of the Cholesky factors, so that each matrix's inverse is W'W."""
    size = len(matrices)
    if size == 1:
        return jax.lax.rsqrt(matrices)
    row, column = np.arange(size)[:, None, None], np.arange(size)[:, None]

    # Gaussian elimination, which keeps the inverse of its multipliers in the columns that it has cleared.
    def eliminate(at: jax.Array, packed: jax.Array) -> jax.Array:
        pivot_row = jax.lax.dynamic_index_in_dim(packed, at, 0, keepdims=False)
        multipliers = pivot_row / jax.lax.dynamic_index_in_dim(pivot_row, at)
        below = jnp.where(column == at, -multipliers[:, None], packed - multipliers[:, None] * pivot_row)
        return jnp.where(row > at, below, packed)

    packed = jax.lax.fori_loop(0, size - 1, eliminate, matrices)
    return jnp.where(row > column, packed, row == column) * jax.lax.rsqrt(diagonals(packed))[:, None]


def diagonals(matrices: jax.Array) -> jax.Array:
    return matrices.reshape(len(matrices) ** 2, -1)[:: len(matrices) + 1]


def log_det(matrix: jax.Array) -> jax.Array:
    """Of one positive definite matrix."""
    return -2 * jnp.sum(jnp.log(diagonals(whiteners(matrix[..., None]))))
