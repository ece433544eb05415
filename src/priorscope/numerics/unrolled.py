"""Factorisations of tiny matrices in plain arithmetic, with the arguments of the JAX primitives that they replace."""

import jax
import jax.numpy as jnp
import numpy as np

MAX_ORDER = 8


def cholesky(matrix: jax.Array) -> jax.Array:
    """The lower factors of a stack of matrices; NaN for one that is not positive definite."""
    rows, columns = np.arange(matrix.shape[-1]), []
    for at in rows:
        column = jnp.where(rows >= at, matrix[..., at], 0.0) / jnp.sqrt(matrix[..., at, at, None])
        matrix = matrix - column[..., None] * column[..., None, :]
        columns.append(column)
    factor = jnp.stack(columns, -1)
    return jnp.where(jnp.isfinite(factor).all((-2, -1), keepdims=True), factor, jnp.nan)


def triangular_solve(
    factor: jax.Array,
    right: jax.Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> jax.Array:
    """Substitution, for real matrices. It reads only the factor's own triangle."""
    if transpose_a == left_side:
        factor, lower = factor.mT, not lower
    right, solved = right if left_side else right.mT, dict[int, jax.Array]()
    for at in range(factor.shape[-1])[:: 1 if lower else -1]:
        rest = right[..., at, :] - sum(factor[..., at, other, None] * row for other, row in solved.items())
        solved[at] = rest if unit_diagonal else rest / factor[..., at, at, None]
    solution = jnp.stack([solved[at] for at in sorted(solved)], -2)
    return solution if left_side else solution.mT
