"""Gaussian approximations, used to precondition samplers and as bridge proposals."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular


class Gaussian(NamedTuple):
    """The law of ``mean + root @ u`` for standard normal ``u``."""

    mean: jax.Array
    root: jax.Array
    inverse: jax.Array  # of the root
    log_det: jax.Array  # of the root

    @classmethod
    def diagonal(cls, mean: jax.Array, sd: jax.Array) -> Gaussian:
        return cls(mean, jnp.diag(sd), jnp.diag(1 / sd), jnp.sum(jnp.log(sd)))

    def colour(self, u: jax.Array) -> jax.Array:
        return self.mean + u @ self.root.T

    def whiten(self, z: jax.Array) -> jax.Array:
        return (z - self.mean) @ self.inverse.T

    def draw(self, key: jax.Array) -> jax.Array:
        return self.colour(jax.random.normal(key, self.mean.shape))

    def log_density(self, z: jax.Array) -> jax.Array:
        return -0.5 * jnp.sum(self.whiten(z) ** 2 + math.log(2 * math.pi), axis=-1) - self.log_det

    def toward(self, z: jax.Array, weights: jax.Array) -> Gaussian:
        """The Gaussian with the moments of weighted draws, as far as their effective number can be trusted."""
        u, weights, size = self.whiten(z), weights / (weights.sum() + 1e-300), len(self.mean)
        trust = (weights.sum() > 0) / (1 + (size + 2) * (weights @ weights))
        shift = trust * weights @ u
        scatter = trust * (weights * (u - shift).T) @ (u - shift) + (1 - trust) * jnp.eye(size)
        factor = jnp.linalg.cholesky(scatter)
        inverse = solve_triangular(factor, self.inverse, lower=True)
        return Gaussian(
            self.colour(shift), self.root @ factor, inverse, self.log_det + jnp.sum(jnp.log(jnp.diag(factor)))
        )

    def refit(self, z: jax.Array, gradient: jax.Array, shrinkage: float) -> Gaussian:
        """The Gaussian that best matches draws ``z`` (n, d) and their log-density gradients.

        Its covariance is the geometric mean of the draws' covariance and the inverse of the gradients',
        which is exact for a Gaussian target with any d + 1 draws. ``shrinkage`` counts pseudo-draws from
        ``self``.
        """
        u, slope = self.whiten(z), gradient @ self.root

        def scatter(rows: jax.Array) -> jax.Array:
            centred = rows - rows.mean(0)
            return centred.T @ centred + shrinkage * jnp.eye(rows.shape[1])

        factor = jnp.linalg.cholesky(scatter(slope))
        eigenvalues, vectors = jnp.linalg.eigh(factor.T @ scatter(u) @ factor)
        stretch = eigenvalues**0.25
        root = solve_triangular(factor.T, vectors * stretch, lower=False)
        log_det = jnp.sum(jnp.log(stretch / jnp.diag(factor)))
        # A Newton step removes the noise of the draws' mean; near a hard edge it would overshoot.
        shift = root @ jnp.clip(root.T @ slope.mean(0), -0.5, 0.5)
        fitted = Gaussian(
            self.colour(u.mean(0) + shift),
            self.root @ root,
            (factor @ vectors / stretch).T @ self.inverse,
            self.log_det + log_det,
        )
        return jax.tree.map(lambda new, old: jnp.where(jnp.isfinite(log_det), new, old), fitted, self)
