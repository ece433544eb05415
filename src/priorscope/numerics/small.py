"""Dense algebra for matrices that are often tiny."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from numpyro.distributions import constraints
from numpyro.distributions.transforms import Transform


def cholesky(matrix: jax.Array) -> jax.Array:
    return jnp.sqrt(matrix) if matrix.shape == (1, 1) else jnp.linalg.cholesky(matrix)


def solve_lower(factor: jax.Array, right: jax.Array) -> jax.Array:
    return right / factor[0, 0] if factor.shape == (1, 1) else solve_triangular(factor, right, lower=True)


def solve_upper(factor: jax.Array, right: jax.Array) -> jax.Array:
    return right / factor[0, 0] if factor.shape == (1, 1) else solve_triangular(factor, right, lower=False)


class SymmetricTransform(Transform):
    """From the upper triangle, row by row, to a symmetric matrix."""

    domain = constraints.real_vector
    codomain = constraints.real_matrix

    def __init__(self, size: int) -> None:
        self.upper = np.triu_indices(size)
        self.slots = np.zeros((size, size), int)
        self.slots[self.upper] = self.slots.T[self.upper] = np.arange(len(self.upper[0]))

    def __call__(self, x: jax.Array) -> jax.Array:
        return x[self.slots]

    def _inverse(self, y: jax.Array) -> jax.Array:
        return y[self.upper]

    def log_abs_det_jacobian(self, x: jax.Array, y: jax.Array, intermediates: None = None) -> jax.Array:
        return jnp.zeros(())

    def tree_flatten(self) -> tuple[tuple[()], tuple[tuple[()], dict[str, object]]]:
        return (), ((), vars(self))
