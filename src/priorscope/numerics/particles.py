"""The bootstrap particle filter, and particle marginal Metropolis-Hastings (Andrieu, Doucet and Holenstein, 2010)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.numerics.gibbs import Gibbs
from priorscope.numerics.proposals import StudentT, fit_proposal, propose, step_noise


class Dynamics(NamedTuple):
    """A state space model, as functions of a whole cloud of states. ``row`` is one period of the data."""

    initial: Callable[..., jax.Array]  # (key, parameters, count) -> the states before the first period
    transition: Callable[..., jax.Array]  # (key, states, parameters, row) -> this period's states
    log_observation: Callable[..., jax.Array]  # (states, parameters, row) -> a log density per particle


class Filtered(NamedTuple):
    """Per period, given the observations up to it."""

    log_likelihood: jax.Array  # the exponential of their sum is unbiased for the likelihood
    mean: jax.Array
    sd: jax.Array
    ess: jax.Array  # before resampling


def systematic(weights: jax.Array, uniform: jax.Array) -> jax.Array:
    """Ancestors by systematic resampling, in linear time. The weights need not sum to one."""
    count, totals = len(weights), jnp.cumsum(weights)
    ends = jnp.ceil(count * totals[:-1] / totals[-1] - uniform).astype(np.int32)
    return jnp.cumsum(jnp.zeros(count, np.int32).at[ends].add(1, mode="drop"))


def bootstrap_filter(
    dynamics: Dynamics, parameters: Any, rows: Any, key: jax.Array, count: int
) -> tuple[Filtered, jax.Array]:
    """Filter with ``count`` particles, and resample whenever fewer than half are effective.

    It also returns one draw of the last state. A particle whose density is NaN has left the model, and gets no weight.
    """
    periods = len(jax.tree.leaves(rows)[0])
    keys = jax.random.split(key, periods + 2)
    uniforms = jax.random.uniform(keys[-1], (periods + 1,))

    def period(cloud: tuple[jax.Array, jax.Array], inputs: Any) -> tuple[Any, Filtered]:
        row, key, uniform = inputs
        states = dynamics.transition(key, cloud[0], parameters, row)
        densities = dynamics.log_observation(states, parameters, row)
        densities = jnp.where(jnp.isnan(densities) | (cloud[1] == 0), -np.inf, densities)
        peak = densities.max()
        # After an impossible observation the estimate is zero, whatever follows.
        weights = cloud[1] * jnp.where(peak == -np.inf, 1.0, jnp.exp(densities - peak))
        total = weights.sum()
        weights /= total
        ess = 1 / jnp.sum(weights**2)
        alive = jnp.where((weights > 0).reshape(-1, *[1] * (states.ndim - 1)), states, 0.0)
        mean = jnp.tensordot(weights, alive, 1)
        found = Filtered(peak + jnp.log(total), mean, jnp.sqrt(jnp.tensordot(weights, (alive - mean) ** 2, 1)), ess)
        resamples = ess < count / 2
        ancestors = jnp.where(resamples, systematic(weights, uniform), np.arange(count))
        return (states[ancestors], jnp.where(resamples, 1 / count, weights)), found

    first = (dynamics.initial(keys[-2], parameters, count), jnp.full(count, 1 / count))
    (states, weights), filtered = jax.lax.scan(period, first, (rows, keys[:periods], uniforms[1:]))
    return filtered, states[jnp.sum(jnp.cumsum(weights[:-1]) <= uniforms[0])]


def pilot(
    log_target: Callable[[jax.Array, jax.Array], jax.Array], first: StudentT, key: jax.Array, rounds: int
) -> StudentT:
    """A proposal fitted to ``log_target(key, z)``. ``rounds`` is what one dimension would need."""
    size = len(first.mean)
    return fit_proposal(lambda key, z, _: (log_target(key, z), None), first, key, rounds + size, 32 + 8 * size)[0]


def pmmh(log_target: Callable[..., jax.Array], name: Callable[..., dict[str, jax.Array]], first: StudentT) -> Gibbs:
    """The sampler of a density with the unbiased estimate ``exp(log_target(key, z, hypers, data))``.

    ``name(z, hypers, data)`` gives the parameters. ``first`` is refitted to each prior before the chains start.
    """
    size = len(first.mean)

    def start(chain: jax.Array, hypers: Any, data: Any) -> tuple[jax.Array, jax.Array, StudentT]:
        wider = StudentT(jnp.asarray(first.mean), math.sqrt(2) * jnp.asarray(first.root))
        proposal = pilot(lambda key, z: log_target(key, z, hypers, data), wider, jax.random.key(0), 10)
        # With no estimate yet, the first candidate that has one is accepted. A short pilot underrates the tails.
        return proposal.mean, jnp.array(-np.inf), proposal._replace(root=1.15 * proposal.root)

    def noise(key: jax.Array, shape: tuple[int, ...], hypers: Any, data: Any) -> Any:
        step_key, filter_key = jax.random.split(key)
        return step_noise(step_key, shape, size), jax.random.split(filter_key, shape)

    def sweep(state: Any, noise: Any, hypers: Any, data: Any) -> tuple[Any, dict[str, jax.Array], jax.Array]:
        (z, height, proposal), (step, key) = state, noise
        candidate, threshold = propose(proposal, z, step)
        estimate = log_target(key, candidate, hypers, data)
        accepted = estimate - height > threshold
        z, height = jnp.where(accepted, candidate, z), jnp.where(accepted, estimate, height)
        # A chain that never finds a positive likelihood has failed, and must not pass for a constant.
        return (z, height, proposal), name(jnp.where(jnp.isfinite(height), z, np.nan), hypers, data), jnp.zeros(())

    return Gibbs(start, noise, sweep, smooth=False)
