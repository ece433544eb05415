"""Metropolis proposals for a few parameters whose density is noisy or has no cheap gradient."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.numerics.small import cholesky, solve_lower

_FREEDOM = 4  # of the Student t, whose tails must outlast the posterior's
_POWERS = 2.0 ** -np.arange(0, 40, 0.5)


class StudentT(NamedTuple):
    """A proposal, scaled by the posterior's covariance ``root @ root.T``."""

    mean: Any
    root: Any

    def log_density(self, z: jax.Array) -> jax.Array:
        """Up to a constant."""
        distance = jnp.sum(solve_lower(self.root, z - self.mean) ** 2)
        return -(_FREEDOM + len(z)) / 2 * jnp.log1p(distance / _FREEDOM)


class Step(NamedTuple):
    """The noise of one Metropolis step."""

    normal: jax.Array
    stretch: jax.Array  # turns the normal into a Student t
    choice: jax.Array
    log_uniform: jax.Array


def step_noise(key: jax.Array, shape: tuple[int, ...], size: int) -> Step:
    """The noise of ``shape`` steps in ``size`` dimensions."""
    uniform = jax.random.uniform(key, (*shape, size + 2 + _FREEDOM // 2), minval=1e-300)
    chi_squared = -2 * jnp.log(uniform[..., size + 2 :]).sum(-1)
    normal = math.sqrt(2) * jax.lax.erf_inv(2 * uniform[..., :size] - 1)
    return Step(normal, jnp.sqrt(_FREEDOM / chi_squared), uniform[..., size], jnp.log(uniform[..., size + 1]))


def propose(proposal: StudentT, z: jax.Array, step: Step) -> tuple[jax.Array, jax.Array]:
    """A candidate, and the gain in log density above which it is accepted.

    Most are independent draws. The rest are random-walk steps, which free a chain from where the fit is too thin.
    """
    offset, walks = proposal.root @ step.normal, step.choice < min(0.1 * len(z), 0.5)
    new = jnp.where(walks, z + 2 / math.sqrt(len(z)) * offset, proposal.mean + step.stretch * offset)
    return new, step.log_uniform + jnp.where(walks, 0.0, proposal.log_density(new) - proposal.log_density(z))


def fit_proposal(
    evaluate: Callable[[jax.Array, jax.Array, Any], tuple[jax.Array, Any]],
    first: StudentT,
    key: jax.Array,
    rounds: int,
    population: int,
    extra: Any = None,
) -> tuple[StudentT, Any]:
    """Match a proposal to a density's moments, by rounds of tempered importance sampling.

    ``evaluate(key, z, extra)`` gives the log density and a new ``extra``, whose posterior mean the next round gets.
    """
    size = len(first.mean)

    def refine(carry: tuple[StudentT, Any, jax.Array], key: jax.Array) -> tuple[Any, None]:
        (proposal, extra, settled), keys = carry, jax.random.split(key, population + 1)
        step = step_noise(keys[0], (population // 2,), size)
        offsets = step.stretch[:, None] * step.normal @ proposal.root.T
        offsets = jnp.concatenate([offsets, -offsets])
        heights, extras = jax.vmap(evaluate, (0, 0, None))(keys[1:], proposal.mean + offsets, extra)
        ratios = heights - jax.vmap(proposal.log_density)(proposal.mean + offsets)
        valid = jnp.isfinite(ratios)
        tempered = jax.nn.softmax(_POWERS[:, None] * jnp.where(valid, ratios, -np.inf), axis=1)
        # The highest power that leaves a quarter of the draws effective.
        power = jnp.argmax(jnp.sum(tempered**2, axis=1) * valid.sum() < 4)
        weights = tempered[power]
        # Once the full density is within reach, rounds are averaged.
        settled = jnp.where(power == 0, settled + 1, settled / 2)
        rate = 1 / jnp.maximum(settled, 1.0)
        # Moments about the old mean stretch along the way travelled, so the fit cannot collapse before it arrives.
        covariance = (offsets.T * weights) @ offsets
        share = rate * (1 - size / population)
        covariance = share * covariance + (1 - share) * proposal.root @ proposal.root.T
        fitted = StudentT(proposal.mean + rate * weights @ offsets, cholesky(covariance))
        extras = jax.tree.map(lambda values: jnp.tensordot(weights, jnp.nan_to_num(values), 1), extras)
        unchanged = (proposal._replace(root=proposal.root / 3), extra, carry[2])
        return jax.tree.map(lambda *both: jnp.where(valid.any(), *both), (fitted, extras, settled), unchanged), None

    return jax.lax.scan(refine, (first, extra, jnp.zeros(())), jax.random.split(key, rounds))[0][:2]
