"""Bridge sampling of a normalising constant, after Meng and Wong (1996)."""

import math

import jax
import jax.numpy as jnp

from priorscope.numerics.batching import bounded_map
from priorscope.numerics.chains import Draws, LogDensity, in_batches
from priorscope.numerics.gaussian import Gaussian


def bridge_replicates(log_density: LogDensity, draws: Draws, key: jax.Array, footprint: int) -> jax.Array:
    """One linearised estimate of the log evidence per batch.

    Half of the draws fit a Gaussian proposal; the other half are bridged to as many draws from it.
    """
    z, heights, gradient = map(in_batches, (draws.z, draws.log_density, draws.gradient))
    batches, _, size = z.shape
    z, heights, gradient = z.reshape(2, -1, size), heights.reshape(2, -1), gradient.reshape(2, -1, size)
    moments = Gaussian.diagonal(z[0].mean(0), z[0].std(0))
    # Gradients do not feel a wall, so the proposal then matches the draws' spread alone.
    proposal = moments.refit(z[0], jnp.where(draws.hit_wall, -(z[0] - moments.mean) / z[0].var(0), gradient[0]), 1e-3)

    def log_ratio(height: jax.Array, u: jax.Array) -> jax.Array:
        ratio = height + 0.5 * jnp.sum(u**2, axis=-1) + proposal.log_det + 0.5 * size * math.log(2 * math.pi)
        return jnp.where(jnp.isnan(ratio), -jnp.inf, ratio)

    noise = jax.random.normal(key, z[1].shape)
    from_proposal = log_ratio(bounded_map(log_density, proposal.colour(noise), footprint), noise)
    from_posterior = log_ratio(heights[1], proposal.whiten(z[1]))

    def terms(level: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.nn.sigmoid(from_proposal - level), jax.nn.sigmoid(level - from_posterior)

    def refine(_: jax.Array, level: jax.Array) -> jax.Array:
        above, below = terms(level)
        return level + jnp.log(above.mean() / below.mean())

    level = jax.lax.fori_loop(0, 50, refine, from_posterior.mean())
    above, below = terms(level)
    influence = above / above.mean() - below / below.mean()
    length = influence.size // batches
    return level + influence[: batches * length].reshape(batches, length).mean(1)
