"""Normal residuals with absent dimensions: their precisions by pattern, and the imputation of the absent ones.

Patterns and rows run along the last axis, so that one vectorised step serves them all.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.models._long import Patterns
from priorscope.numerics.small import cholesky
from priorscope.numerics.stacks import times
from priorscope.numerics.variates import gamma


class Absence(NamedTuple):
    """A pattern's cases are rotated into rows with the same cross-products. The rest of them are then zero where
    present, so their absent residuals are Wishart, and a few spare rows hold Bartlett's factor of that."""

    present: Any  # (dimensions, patterns)
    counts: Any  # of cases
    codes: Any  # the pattern of each row, and then of each spare row
    leads: Any  # each spare row's place on the factor's diagonal
    freedoms: Any  # and the degrees of freedom there

    @classmethod
    def of(cls, patterns: Patterns, codes: np.ndarray) -> Absence:
        """``codes`` are the patterns of the rows."""
        left = (patterns.counts - np.bincount(codes, minlength=len(patterns.counts))) * ~patterns.present.all(1)
        owners, leads = np.nonzero(np.arange(patterns.present.shape[1]) < left[:, None])
        freedoms = (left[owners] - leads).astype(float)
        return cls(patterns.present.T.copy(), patterns.counts.astype(float), np.append(codes, owners), leads, freedoms)

    @property
    def row_codes(self) -> Any:
        return self.codes[: len(self.codes) - len(self.leads)]

    def noise(self, key: jax.Array, sweeps: tuple[int, ...]) -> jax.Array:
        """For ``impute``."""
        (first, second), size, rows = jax.random.split(key), len(self.present), len(self.row_codes)
        normal = jax.random.normal(first, (*sweeps, size, len(self.codes)))
        if not len(self.leads):
            return normal
        chi = jnp.sqrt(2 * gamma(second, self.freedoms / 2, (*sweeps, 1, len(self.leads))))
        place = np.arange(size)[:, None]
        spare = jnp.where(place == self.leads, chi, normal[..., rows:] * (place > self.leads))
        return jnp.concatenate([normal[..., :rows], spare], axis=-1)

    def impute(self, residuals: jax.Array, covariance: jax.Array, precisions: jax.Array, noise: jax.Array) -> jax.Array:
        """Complete residuals, spare rows included: a free draw, moved until it agrees with what is present."""
        free = cholesky(covariance) @ noise
        gaps = jnp.pad(residuals, ((0, 0), (0, len(self.leads)))) - free
        return free + covariance @ weigh(precisions, self.codes, gaps)


def weigh(precisions: jax.Array, codes: Any, residuals: jax.Array) -> jax.Array:
    """Each row's residuals times its pattern's precision."""
    if precisions.shape[-1] == 1:
        return precisions[..., 0] @ residuals
    return times(precisions[..., codes], residuals)


def _eliminate(matrices: jax.Array, step: Callable[..., Any], *more: Any) -> Any:
    def with_pivot(at: jax.Array, state: tuple[Any, ...]) -> Any:
        row = jax.lax.dynamic_index_in_dim(state[0], at, keepdims=False)
        return step(at, row, jax.lax.dynamic_index_in_dim(row, at, keepdims=False), *state)

    return jax.lax.fori_loop(0, len(matrices), with_pivot, (matrices, *more))


@jax.custom_jvp
def pattern_precisions(covariance: jax.Array, present: Any) -> tuple[jax.Array, jax.Array]:
    """For each pattern, the inverse of its part of the covariance, padded with zeros, and its log determinant."""
    both, place = present[:, None] & present, np.arange(len(covariance))[:, None]

    def sweep(at: jax.Array, row: jax.Array, pivot: jax.Array, swept: jax.Array, log_dets: jax.Array) -> Any:
        own = place == at
        row = jnp.where(own, -1.0, row)
        return jnp.where(own[:, None] | own, 0.0, swept) - row[:, None] * (row / pivot), log_dets + jnp.log(pivot)

    padded = jnp.where(both, covariance[..., None], np.eye(len(covariance))[..., None])
    swept, log_dets = _eliminate(padded, sweep, jnp.zeros(present.shape[1]))
    return jnp.where(both, -swept, 0.0), log_dets


@pattern_precisions.defjvp
def _precisions_tangent(primals: tuple[Any, Any], tangents: tuple[Any, Any]) -> tuple[Any, Any]:
    precisions, log_dets = pattern_precisions(*primals)
    half = jnp.tensordot(tangents[0], precisions, 1)
    moved = jnp.sum(precisions[:, :, None] * half, axis=1)
    return (precisions, log_dets), (-moved, jnp.tensordot(tangents[0], precisions, 2))


def log_normaliser(absence: Absence, log_dets: jax.Array) -> jax.Array:
    """The log likelihood of residuals that are all zero."""
    return -absence.counts @ (log_dets + math.log(2 * math.pi) * absence.present.sum(0)) / 2


@jax.custom_jvp
def log_likelihood(residuals: jax.Array, covariance: jax.Array, absence: Absence) -> jax.Array:
    """Of the present residuals alone."""
    return weighed_likelihood(residuals, *pattern_precisions(covariance, absence.present), absence)[0]


def weighed_likelihood(residuals: jax.Array, precisions: jax.Array, log_dets: jax.Array, absence: Absence) -> Any:
    """The same, with the residuals times their precisions."""
    weighed = weigh(precisions, absence.row_codes, residuals)
    return log_normaliser(absence, log_dets) - jnp.sum(weighed * residuals) / 2, weighed


@log_likelihood.defjvp
def _likelihood_tangent(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[jax.Array, jax.Array]:
    residuals, covariance, absence = primals
    precisions, log_dets = pattern_precisions(covariance, absence.present)
    value, weighed = weighed_likelihood(residuals, precisions, log_dets, absence)
    slope = (weighed @ weighed.T - precisions @ absence.counts) / 2
    return value, jnp.sum(slope * tangents[1]) - jnp.sum(weighed * tangents[0])


def root_codes(patterns: Patterns) -> tuple[np.ndarray, ...]:
    """The pattern and the pivot of each row that ``roots`` needs: as many as the pattern's rank."""
    return np.nonzero(patterns.present & (patterns.present.cumsum(1) <= patterns.counts[:, None]))


def roots(cross_products: jax.Array, codes: Any, pivots: Any) -> jax.Array:
    """Rows that have each pattern's cross-products, as (dimensions, rows): those of their Cholesky factors."""
    place = np.arange(len(cross_products))[:, None]
    least = 1e-13 * jnp.diagonal(cross_products).T

    def clear(at: jax.Array, row: jax.Array, pivot: jax.Array, packed: jax.Array) -> Any:
        row = jnp.where((pivot > least[at]) & (place >= at), row * jax.lax.rsqrt(pivot), 0.0)
        return (jnp.where(place[:, None] == at, row, packed - row[:, None] * row),)

    return _eliminate(cross_products, clear)[0][pivots, :, codes].T
