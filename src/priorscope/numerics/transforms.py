"""Bijections that NumPyro lacks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints
from numpyro.distributions.transforms import Transform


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

    def tree_flatten(self) -> tuple[Any, ...]:
        return (), ((), vars(self))
