"""Least squares on any subset of the columns, by sweeping a table of cross-products (Goodnight, 1979).

The table's rows are the intercept, the columns and the response. All but the first are centred and of unit length.
Once some columns are swept in, its last column holds their coefficients and, at its foot, the share of the response
that they leave unexplained; its diagonal holds minus their variances per unit of σ². The intercept is always in,
less the part that does not depend on the columns.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# A column is not let into a model that explains all but this share of it.
SINGULAR = 1e-10


class Catalogue(NamedTuple):
    """The fit of every model, along the last axis. A coefficient that is left out has no variance."""

    sizes: Any
    unexplained: Any
    coefficients: Any
    variances: Any


class Summary(NamedTuple):
    """All that the posterior needs of the data."""

    rows: Any
    table: Any
    units: Any  # of each coefficient
    mean: Any  # of the response, in whose units the intercept is
    free: Any  # the rows of the table that a model may leave out
    max_size: Any  # how many of them it may hold
    partners: Any  # (free, slots): places in ``free`` with which each may be swapped
    catalogue: Catalogue | None

    @property
    def forced(self) -> int:
        """The number of columns that are in every model, the intercept aside."""
        return len(self.units) - 1 - len(self.free)


class Fit(NamedTuple):
    """One model: its swept table, and which rows are in."""

    table: jax.Array
    inside: jax.Array


def cross_products(y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The table and the coefficients' units, for a design ``x`` whose first column is the intercept."""
    centred = np.empty((len(y), x.shape[1]), order="F")
    centred[:, :-1], centred[:, -1] = x[:, 1:], y
    means = centred.mean(0)
    centred -= means
    gram = centred.T @ centred
    lengths = np.sqrt(np.diag(gram))
    table = np.pad(gram / lengths / lengths[:, None], (1, 0))
    table[0, 1:-1] = table[1:-1, 0] = (means / lengths)[:-1]
    return table, lengths[-1] / np.append(1.0, lengths[:-1])


def sweep(table: jax.Array, at: jax.Array, active: Any = True) -> jax.Array:
    """Take a column into the model or out of it, if ``active``: one update of rank one."""
    column, here = table[at], (jnp.arange(len(table)) == at) & active
    edge = jnp.where(here, -1 / column[at], column / jnp.abs(column[at]))
    scaled = jnp.where(active, column * jax.lax.rsqrt(jnp.abs(column[at])), 0.0)
    # As a product of like factors, so that the table stays symmetric to the last bit.
    rest = table - jnp.sign(column[at]) * scaled * scaled[:, None]
    return jnp.where(here, edge[:, None], jnp.where(here[:, None], edge, rest))


def rows_of(included: jax.Array, summary: Summary) -> jax.Array:
    """Which rows of the table are in the model with these indicators."""
    return (jnp.arange(len(summary.table)) < len(summary.units)).at[summary.free].set(included > 0)


def fit_model(included: jax.Array, summary: Summary, normal: jax.Array | None = None) -> tuple[Fit, jax.Array]:
    """A fresh fit, without any column that would make it singular; and ``normal``, with its coefficients' covariance.

    Each sweep adds one term of rank one to that covariance, so the draw needs no factorisation.
    """
    places = jnp.arange(len(summary.table))

    def add(state: tuple[Fit, jax.Array, jax.Array]) -> tuple[Fit, jax.Array, jax.Array]:
        (table, inside), waiting, draw = state
        at = waiting.argmax()
        column, here = table[at], places == at
        admitted = column[at] > SINGULAR
        if normal is not None:
            draw += jnp.where(admitted, (column * inside - here) * normal[at] * jax.lax.rsqrt(column[at]), 0.0)
        return Fit(sweep(table, at, admitted), inside | (here & admitted)), waiting & ~here, draw

    first = Fit(summary.table, places == 0), rows_of(included, summary) & (places > 0), jnp.zeros(len(places))
    found, _, draw = jax.lax.while_loop(lambda state: state[1].any(), add, first)
    return found, draw[:-1]


def fit_every_model(table: np.ndarray, free: np.ndarray, max_size: int) -> Catalogue:
    """Decide the columns one by one, for all models at once. Models that agree so far share their work.

    Only the table's undecided columns are kept, so the cost is a few times the size of the result.
    """
    order = np.concatenate([np.setdiff1d(np.arange(1, len(table) - 1), free), free])
    # The models that can still grow: their columns of the table, their variances and their sizes.
    growing = [table[:, np.append(order, -1), None], np.zeros((len(table), 1)), np.zeros(1, np.int32)]
    inside, complete = np.arange(len(table)) == 0, []
    for at in order:
        columns, variances, sizes = growing
        without = [columns[:, 1:], variances, sizes]
        if not (admitted := columns[at, 0] > SINGULAR).all():
            columns, variances, sizes = (array[..., admitted] for array in growing)
        pivot, row = columns[:, 0], columns[at, 1:] / columns[at, 0]
        variances = variances + (inside[:, None] * pivot) ** 2 / pivot[at]
        grown = [columns[:, 1:] - pivot[:, None] * row, variances, sizes + int(at in free)]
        grown[0][at], grown[1][at], inside[at] = row, 1 / pivot[at], True
        without[0][at] = 0.0
        if (full := grown[2] == max_size).any():
            complete.append([array[..., full] for array in (grown[0][:, -1], *grown[1:])])
            grown = [array[..., ~full] for array in grown]
        growing = [np.concatenate(pair, -1) for pair in zip(without, grown, strict=True)] if at in free else grown
    complete.append([growing[0][:, -1], *growing[1:]])
    last, variances, sizes = (np.concatenate(arrays, -1) for arrays in zip(*complete, strict=True))
    # A model that filled up early still holds cross-products in the rows of the columns that it never reached.
    last[:-1] *= variances[:-1] > 0
    return Catalogue(sizes, last[-1].clip(0), last[:-1], variances[:-1])
