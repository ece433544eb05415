"""Coordinates without a funnel, for parameters whose normal prior has an uncertain location or scale.

Those parameters are standardised by the posterior that they would have if the likelihood were normal. That is the
non-centred form where the prior is tight, and the centred one where the data are.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.numerics.chains import LogDensity
from priorscope.numerics.small import cholesky, solve_lower, solve_upper


def derivatives(log_prior: LogDensity, z: jax.Array, entries: np.ndarray) -> tuple[jax.Array, jax.Array]:
    """The gradient and the negative Hessian in some entries of z."""
    slope: Callable[..., jax.Array] = jax.grad(lambda shift: log_prior(jnp.asarray(z).at[entries].add(shift)))
    bend, gradient = jax.jacfwd(lambda shift: (slope(shift),) * 2, has_aux=True)(jnp.zeros(len(entries)))
    return gradient, -bend


class Recentring(NamedTuple):
    """The normal stand-in for the likelihood of ``entries`` at ``mode``, and the others' regression on them."""

    entries: np.ndarray
    mode: np.ndarray
    slope: np.ndarray
    precision: np.ndarray
    regression: np.ndarray  # (d, entries), with zeros in their own rows

    @classmethod
    def of(
        cls, entries: np.ndarray, mode: np.ndarray, covariance: np.ndarray, gradient: np.ndarray, bend: np.ndarray
    ) -> Recentring:
        """From a Laplace approximation, and the ``derivatives`` of the prior that it was made under."""
        root = np.linalg.cholesky(covariance[np.ix_(entries, entries)])
        inverse = np.linalg.inv(root)
        shares, vectors = np.linalg.eigh(np.eye(len(entries)) - root.T @ bend @ root)
        regression = covariance[:, entries] @ inverse.T @ inverse
        regression[entries] = 0.0
        return cls(
            entries, mode, -gradient, inverse.T @ (vectors * shares.clip(1e-9)) @ vectors.T @ inverse, regression
        )

    def _conditional(self, log_prior: LogDensity) -> tuple[jax.Array, jax.Array]:
        gradient, bend = derivatives(log_prior, jnp.asarray(self.mode), self.entries)
        factor = cholesky(self.precision + bend)
        return factor, solve_lower(factor, gradient + self.slope)

    def forward(self, u: jax.Array, log_prior: LogDensity) -> tuple[jax.Array, jax.Array]:
        """z, and the log Jacobian of the map to it."""
        factor, pull = self._conditional(log_prior)
        shift = solve_upper(factor.T, u[self.entries] + pull)
        z = (u + self.regression @ shift).at[self.entries].set(self.mode[self.entries] + shift)
        return z, -jnp.sum(jnp.log(jnp.diag(factor)))

    def inverse(self, z: jax.Array, log_prior: LogDensity) -> jax.Array:
        (factor, pull), shift = self._conditional(log_prior), (z - self.mode)[self.entries]
        return (z - self.regression @ shift).at[self.entries].set(factor.T @ shift - pull)
