"""Dense algebra for matrices that are often tiny."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular


def cholesky(matrix: jax.Array) -> jax.Array:
    return jnp.sqrt(matrix) if matrix.shape == (1, 1) else jnp.linalg.cholesky(matrix)


def solve_lower(factor: jax.Array, right: jax.Array) -> jax.Array:
    return right / factor[0, 0] if factor.shape == (1, 1) else solve_triangular(factor, right, lower=True)


def solve_upper(factor: jax.Array, right: jax.Array) -> jax.Array:
    return right / factor[0, 0] if factor.shape == (1, 1) else solve_triangular(factor, right, lower=False)


def draw_by_precision(factor: jax.Array, pull: jax.Array, normal: jax.Array) -> jax.Array:
    """A draw from the log density ``pull @ x - x @ P @ x / 2``, where ``factor`` is P's Cholesky factor."""
    return solve_upper(factor.T, solve_lower(factor, pull) + normal)
