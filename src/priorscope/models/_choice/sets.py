"""Choice sets as arrays, and the probabilities of their alternatives.

Each task's alternatives fill its first slots. The chosen one, where that is known, has slot 0 and the others are
its rivals: it wins if each rival's error exceeds its own by less than a bound, its lead in mean utility. An absent
alternative has no slot, so nothing is imputed for it. Tasks run along the last axis.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.numerics import orthants

# Along each axis, by the number of rivals: a log probability is typically good to 1e-5. Past four, points in all.
_NODES = {2: 16, 3: 12, 4: 8}
_POINTS = 256


class Sets(NamedTuple):
    contrasts: Any  # (terms, rivals, tasks): slot 0's terms less each rival's
    patterns: Any  # (slots, patterns): each slot's dimension, or -1 if it is empty
    pattern: Any  # of each task
    owners: Any  # each task's unit; None if pooled
    z: Any  # (units, covariates); None if pooled

    @property
    def present(self) -> Any:
        """(slots, tasks)."""
        return (self.patterns >= 0)[:, self.pattern]


def leads(beta: jax.Array, sets: Sets) -> jax.Array:
    """Slot 0's mean utility less each rival's. ``beta`` is one vector, or a row for each unit."""
    if beta.ndim == 1:
        return jnp.tensordot(beta, sets.contrasts, 1)
    # Term by term, which XLA runs several times faster than a reduction.
    return sum(map(jnp.multiply, beta.T[:, sets.owners], sets.contrasts, strict=True), jnp.zeros(()))


def covariances(variances: jax.Array, sets: Sets) -> jax.Array:
    """By pattern, the covariance of the rivals' errors less slot 0's, from the errors' ``variances``."""
    first, rivals = sets.patterns[0], sets.patterns[1:]
    against, between = variances[first, rivals], variances[rivals[:, None], rivals]
    return (against[:, None] + against - between * (1 - np.eye(len(rivals)))[..., None]) / 2


def free_covariances(variances: jax.Array, sets: Sets) -> jax.Array:
    """The same, with each empty slot independent of all others."""
    covariance = covariances(variances, sets)
    return orthants.masked(covariance[0], covariance, sets.patterns[1:] >= 0)[1]


def factors(variances: jax.Array, sets: Sets) -> list[jax.Array]:
    """The Cholesky columns of each task."""
    return [column[:, sets.pattern] for column in orthants.columns(free_covariances(variances, sets))]


def bounds(beta: jax.Array, sets: Sets) -> jax.Array:
    return jnp.where(sets.present[1:], leads(beta, sets), orthants.SLACK)


def log_choices(lead: jax.Array, covariance: jax.Array, present: Any) -> jax.Array:
    """The log probability of slot 0 in each task."""
    found = orthants.log_probability(lead, covariance, present[1:], nodes=_NODES.get(len(lead), _POINTS))
    return jnp.where(present[1], found, 0.0)


def probabilities(lead: jax.Array, covariance: jax.Array, present: Any, key: Any = None, points: int = 1) -> jax.Array:
    """The probability of every slot, as (slots, tasks).

    With a ``key``, it is an unbiased and smooth estimate from that many evenly spread ``points``, shifted at random.
    """
    size = len(lead)
    utilities, whole = jnp.pad(-lead, ((1, 0), (0, 0))), jnp.pad(covariance, ((1, 0), (1, 0), (0, 0)))

    def of_slot(slot: jax.Array) -> jax.Array:
        rivals = np.arange(size) + (np.arange(size) >= slot)
        shared = whole[slot, rivals]
        relative = whole[rivals[:, None], rivals] - shared[:, None] - shared + whole[slot, slot]
        lead, relative = orthants.masked(utilities[slot] - utilities[rivals], relative, present[rivals] & present[slot])
        if key is None or size == 1:
            return jnp.exp(orthants.log_probability(lead, relative))
        factor, shifts = orthants.columns(relative), jax.random.uniform(key, lead[1:].shape)

        def add(total: jax.Array, point: Any) -> tuple[jax.Array, None]:
            # Folding the cube makes the weight periodic, as a shifted rule needs.
            uniforms = jnp.abs(2 * ((point[:, None] + shifts) % 1) - 1)
            return total + jnp.exp(orthants.log_weight(lead, factor, uniforms)) / points, None

        return jax.lax.scan(add, jnp.zeros_like(lead[0]), orthants.lattice(size - 1, points).T)[0]

    present = jnp.asarray(present)
    return jax.lax.map(of_slot, jnp.arange(size + 1)) * present
