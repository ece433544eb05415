"""Estimates of a normalising constant from posterior draws.

Each gives one linearised estimate of the log evidence per batch, so that their spread is its error. Where a
proposal is needed, the first half of the draws fits a Gaussian and its tails, and the second half is used with it.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp, ndtr
from scipy import special

from priorscope.numerics.batching import bounded_map
from priorscope.numerics.chains import Draws, LogDensity, in_batches
from priorscope.numerics.gaussian import Gaussian
from priorscope.numerics.mixture import log_student

_GELFAND_DEY_MASS = 0.99  # of the Gaussian that is kept
_HEAVY_SHARES = np.array([0.0, 0.02, 0.1, 0.3, 0.6, 1.0])


class _Sides(NamedTuple):
    """Row 0 is for draws of the posterior, and row 1 for as many from the proposal."""

    ratios: jax.Array  # log posterior kernel over proposal
    radii: jax.Array  # squared, in the Gaussian's metric
    fitted: jax.Array  # the ratios of the draws that fitted it
    batches: int


def _freedom(size: int) -> int:
    return 2 + size


def _log_proposal(radii: jax.Array, size: int, heavy: Any) -> jax.Array:
    """The log density, at these squared radii, of a standard normal mixed with a share ``heavy`` of a t."""
    normal = -0.5 * (radii + size * math.log(2 * math.pi))
    return jnp.logaddexp(jnp.log1p(-heavy) + normal, jnp.log(heavy) + log_student(radii, size, _freedom(size)))


def _sides(log_density: LogDensity, draws: Draws, key: jax.Array, footprint: int) -> _Sides:
    z, heights, gradient = map(in_batches, (draws.z, draws.log_density, draws.gradient))
    batches, _, size = z.shape
    z, heights, gradient = z.reshape(2, -1, size), heights.reshape(2, -1), gradient.reshape(2, -1, size)
    moments = Gaussian.diagonal(z[0].mean(0), z[0].std(0))
    # Gradients do not feel a wall, so the proposal then matches the draws' spread alone.
    proposal = moments.refit(z[0], jnp.where(draws.hit_wall, -(z[0] - moments.mean) / z[0].var(0), gradient[0]), 1e-3)
    radii = jnp.sum(proposal.whiten(z) ** 2, axis=-1)
    # Chains visit a heavy tail too seldom for their errors to show it, so the proposal must reach there itself.
    fits = _log_proposal(radii[0], size, _HEAVY_SHARES[:, None])
    heavy = jnp.asarray(_HEAVY_SHARES)[jnp.var(heights[0] - fits, axis=1).argmin()]
    noise = jax.random.normal(key, (len(z[1]), size + _freedom(size) + 1))
    stretch = jnp.where(ndtr(noise[:, -1]) < heavy, jax.lax.rsqrt(jnp.mean(noise[:, size:-1] ** 2, axis=1)), 1.0)
    u = noise[:, :size] * stretch[:, None]
    heights = jnp.vstack([heights, bounded_map(log_density, proposal.colour(u), footprint)])
    radii = jnp.vstack([radii, jnp.sum(u**2, axis=-1)])
    ratios = heights - _log_proposal(radii, size, heavy) + proposal.log_det
    ratios = jnp.where(jnp.isnan(ratios), -np.inf, ratios)
    return _Sides(ratios[1:], radii[1:], ratios[0], batches)


def log_mean(log_terms: jax.Array, batches: int) -> jax.Array:
    """The log of the mean of ``exp(log_terms)``, linearised per batch of consecutive terms."""
    log_terms = log_terms.reshape(-1)
    level = logsumexp(log_terms) - math.log(len(log_terms))
    length = len(log_terms) // batches
    return level + jnp.expm1(log_terms[: batches * length] - level).reshape(batches, length).mean(1)


def bridge(log_density: LogDensity, draws: Draws, key: jax.Array, footprint: int) -> jax.Array:
    """Meng and Wong's (1996) optimal bridge."""
    (posterior, proposal), _, _, batches = _sides(log_density, draws, key, footprint)
    return _bridge(posterior, proposal, batches)


def binary_bridge(log_mass: LogDensity, draws: jax.Array, key: jax.Array, batches: int, footprint: int) -> jax.Array:
    """The same for 0/1 vectors, shaped (folds, n, size), against independent coins with the next fold's shares."""
    shares = (jnp.roll(draws, -1, axis=0).sum(1, keepdims=True) + 0.5) / (draws.shape[1] + 1)
    both = jnp.stack([draws, jax.random.bernoulli(key, shares, draws.shape).astype(draws.dtype)])
    ratios = bounded_map(log_mass, both, footprint) - jnp.log(jnp.where(both > 0, shares, 1 - shares)).sum(-1)
    return _bridge(ratios[0].ravel(), ratios[1].ravel(), batches)


def _bridge(posterior: jax.Array, proposal: jax.Array, batches: int) -> jax.Array:
    """From the log of the kernel over the proposal, at draws of each."""

    def refine(_: jax.Array, level: jax.Array) -> jax.Array:
        return level + jnp.log(jax.nn.sigmoid(proposal - level).mean() / jax.nn.sigmoid(level - posterior).mean())

    level = jax.lax.fori_loop(0, 50, refine, posterior.mean())
    above, below = (log_mean(jax.nn.log_sigmoid(gap), batches) for gap in (proposal - level, level - posterior))
    return level + above - below


def gelfand_dey(log_density: LogDensity, draws: Draws, key: jax.Array, footprint: int) -> jax.Array:
    """Gelfand and Dey (1994), with Geweke's truncated Gaussian.

    It is also cut off where the posterior is thinner than at nearly all draws, beyond a wall or between modes, as
    the variance would be infinite there. The mass that is left is measured on its own draws.
    """
    ratios, radii, fitted, batches = _sides(log_density, draws, key, footprint)
    inside = (radii < special.chdtri(draws.z.shape[-1], 1 - _GELFAND_DEY_MASS)) & (ratios > fitted.min())
    return log_mean(jnp.log(inside[1] * 1.0), batches) - log_mean(jnp.where(inside[0], -ratios[0], -np.inf), batches)


def chib_jeliazkov(log_density: LogDensity, draws: Draws, key: jax.Array, footprint: int) -> jax.Array:
    """Chib and Jeliazkov (2001): the ordinate at a typical draw, from the acceptance rates of moves to and from it."""
    (posterior, proposal), _, fitted, batches = _sides(log_density, draws, key, footprint)
    level = jnp.median(fitted)
    away, toward = (log_mean(jnp.minimum(gap, 0.0), batches) for gap in (proposal - level, level - posterior))
    return level + away - toward


def laplace_metropolis(log_density: LogDensity, draws: Draws, key: jax.Array, footprint: int) -> jax.Array:
    """Lewis and Raftery (1997): Laplace's formula at the draws' mean and covariance. It is exact only for a normal."""
    z = in_batches(draws.z)
    mean, sd = z.mean((0, 1)), z.std((0, 1))
    x = (z - mean) / sd
    factor = jnp.linalg.cholesky(jnp.einsum("bni,bnj->ij", x, x) / math.prod(x.shape[:2]))
    radii = jnp.sum((x @ jnp.linalg.inv(factor).T) ** 2, axis=-1).mean(1)
    height, slope = jax.value_and_grad(log_density)(mean)
    level = height + jnp.sum(jnp.log(math.sqrt(2 * math.pi) * sd * jnp.diag(factor)))
    return level + (radii - len(mean)) / 2 + (z.mean(1) - mean) @ slope
