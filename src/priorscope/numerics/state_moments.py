"""Filtered and smoothed means and variances of the states, exact under a diffuse start."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.numerics.kalman import Belief, System, kalman_filter, over_series, smoothed_mean, update, varying


class Moments(NamedTuple):
    """Arrays shaped (periods, states). A state that is still diffuse has a mean of NaN and an infinite sd."""

    filtered_mean: jax.Array
    filtered_sd: jax.Array
    smoothed_mean: jax.Array
    smoothed_sd: jax.Array


def state_moments(system: System, y: jax.Array) -> Moments:
    """The states given ``y`` up to their own period, and given all of it."""
    beliefs, updates = kalman_filter(system, y)
    identity = jnp.eye(len(system.start_mean))

    def filtered(belief: Belief, y: jax.Array, fields: Any) -> tuple[jax.Array, jax.Array]:
        after = update(system._replace(**fields), belief, y)[0]
        flat = False if after.diffuse is None else jax.vmap(after.is_flat)(identity)
        return jnp.where(flat, np.nan, after.mean), jnp.where(flat, np.inf, _sd(after.covariance))

    # The information in later observations, as terms of order 0, 1 and 2 in 1 / (diffuse variance).
    def absorb(terms: jax.Array, inputs: Any) -> tuple[jax.Array, None]:
        row, seen = inputs
        keep, outer = identity - jnp.outer(seen.gain, row), jnp.outer(row, row)
        earlier = (keep.T @ terms @ keep).at[0].add(outer * seen.precision)
        if system.diffuse is None:
            return earlier, None
        lose = -jnp.outer(seen.diffuse_gain, row)
        cross, own = keep.T @ terms[:2] @ lose, outer * seen.diffuse_precision
        direct = jnp.stack([own, lose.T @ terms[0] @ lose - own * seen.variance * seen.diffuse_precision])
        return earlier.at[1:].add(direct + cross + cross.swapaxes(1, 2)), None

    def backward(terms: jax.Array, inputs: Any) -> tuple[jax.Array, jax.Array]:
        belief, seen, fields = inputs
        now, known = system._replace(**fields), belief.covariance
        if now.transition is not None:
            terms = now.transition.T @ terms @ now.transition
        terms = over_series(absorb, terms, (now.design, seen), reverse=True)[0]
        covariance = known - known @ terms[0] @ known
        if system.diffuse is not None:
            flat = belief.diffuse @ belief.diffuse.T
            covariance -= 2 * flat @ terms[1] @ known + flat @ terms[2] @ flat  # right on the diagonal
        return terms, _sd(covariance)

    last = jnp.zeros((1 if system.diffuse is None else 3, *identity.shape))
    sd = jax.lax.scan(backward, last, (beliefs, updates, varying(system)), reverse=True)[1]
    mean, spread = jax.vmap(filtered)(beliefs, y, varying(system))
    return Moments(mean, spread, smoothed_mean(system, y), sd)


def _sd(covariance: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.diagonal(covariance).clip(0.0))
