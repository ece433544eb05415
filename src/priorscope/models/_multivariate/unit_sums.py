"""Each unit's cross-products of [x, y], weighted by the errors' precisions: a linear map of those precisions."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from scipy import sparse

from priorscope.core.labels import Block
from priorscope.models._long import Patterns
from priorscope.models._multivariate.pooled import members_of, require_precisions

MAX_SUMS = 2**26


class Summed(NamedTuple):
    """For few patterns: sums for each entry of each pattern's precision, so that the map is one matrix product."""

    entries: Any  # their flat places in the precisions
    values: Any  # (entries, distinct pairs of columns, units)

    @property
    def work(self) -> int:
        return self.values.size

    def grams(self, precisions: jax.Array, units: int) -> jax.Array:
        """(columns, columns, units)"""
        columns = range(math.isqrt(2 * self.values.shape[1]))
        distinct = jnp.tensordot(precisions.ravel()[self.entries], self.values, 1)
        return distinct[Block("", (columns, columns), "symmetric").slots]

    def residual_products(self, weights: jax.Array, precisions: jax.Array) -> jax.Array:
        """Each pattern's cross-products of the residuals, which are the columns times their unit's ``weights``."""
        transposed = jax.linear_transpose(lambda precisions: self.grams(precisions, weights.shape[1]), precisions)
        (products,) = transposed(weights[:, None] * weights)
        return (products + products.swapaxes(0, 1)) / 2


class Tiled(NamedTuple):
    """For many patterns: the cases themselves, in tiles of equal length that each belong to one unit."""

    codes: Any  # (tiles, cases): the patterns
    owners: Any  # of the tiles
    values: Any  # (tiles, cases, dimensions, columns)

    @property
    def work(self) -> int:
        return self.values.size * sum(self.values.shape[2:])

    def grams(self, precisions: jax.Array, units: int) -> jax.Array:
        tiles = _tile_grams(jnp.moveaxis(precisions, -1, 0), self.codes, self.values)
        return jnp.moveaxis(jax.ops.segment_sum(tiles, self.owners, units, indices_are_sorted=True), 0, -1)

    def residual_products(self, weights: jax.Array, precisions: jax.Array) -> jax.Array:
        residuals = jnp.einsum("tnda,at->tnd", self.values, weights[:, self.owners]).reshape(self.codes.size, -1)
        products = residuals[:, None] * residuals[..., None]
        return jnp.moveaxis(jax.ops.segment_sum(products, self.codes.ravel(), precisions.shape[-1]), 0, -1)


def _weighted(precisions: jax.Array, codes: Any, values: Any) -> jax.Array:
    return jnp.einsum("tnda,tndb->tab", values, precisions[codes] @ values)


# Several chains at once leave the cache, and take three times as long as in turn. That form has no transpose.
_tile_grams = jax.custom_jvp(sequential_vmap(_weighted))
_tile_grams.defjvps(lambda tangent, _, precisions, codes, values: _weighted(tangent, codes, values), None, None)


type UnitSums = Summed | Tiled


def sums_by(codes: np.ndarray, count: int, rows: np.ndarray) -> np.ndarray:
    """The sum of the rows that have each code."""
    return sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (count, len(codes))) @ rows


def unit_sums(columns: np.ndarray, owners: np.ndarray, patterns: Patterns) -> UnitSums:
    """``columns`` is (cases, dimensions, columns), and ``owners`` are the cases' units, in order."""
    (cases, size, width), units, present = columns.shape, owners[-1] + 1, patterns.present
    entries, (left, right) = np.argwhere(np.triu(present[:, :, None] & present[:, None])), np.triu_indices(width)
    if len(entries) * len(left) * units > min(MAX_SUMS, 2 * cases * size * width * (size + width)):
        require_precisions(cases, size)
        return _tiled(columns, owners, patterns.codes)
    members, values = members_of(patterns), np.empty((len(entries), len(left), units))
    for at, (pattern, first, second) in enumerate(entries):
        one, other = columns[members[pattern], first], columns[members[pattern], second]
        products = one[:, left] * other[:, right] + (first != second) * one[:, right] * other[:, left]
        values[at] = sums_by(owners[members[pattern]], units, products).T
    return Summed(np.ravel_multi_index(tuple(entries.T[[1, 2, 0]]), (size, size, len(present))), values)


def _tiled(columns: np.ndarray, owners: np.ndarray, codes: np.ndarray) -> Tiled:
    sizes = np.bincount(owners)
    # A tile costs about as much as a few more cases.
    length = min(np.unique(sizes), key=lambda length: np.ceil(sizes / length).sum() * (length + 3))
    counts = -(-sizes // length)
    places = np.arange(len(owners)) + (length * (counts.cumsum() - counts) - (sizes.cumsum() - sizes))[owners]

    def tiled(array: np.ndarray) -> np.ndarray:
        padded = np.zeros((counts.sum() * length, *array.shape[1:]), array.dtype)
        padded[places] = array
        return padded.reshape(-1, length, *array.shape[1:])

    return Tiled(tiled(codes), np.arange(len(sizes)).repeat(counts), tiled(columns))
