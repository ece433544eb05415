"""A panel row by row. A known group brings what the data say of its effects, and a new one draws them afresh."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy.stats import norm

from priorscope.core.density import Arrays
from priorscope.core.frames import Equation, as_frame, row_names
from priorscope.core.labels import Block
from priorscope.core.outcomes import NO_OUTCOMES, Law, Outcomes
from priorscope.models._panel.groups import Groups
from priorscope.numerics.small import cholesky
from priorscope.numerics.stacks import times


class Rows(NamedTuple):
    y: Any  # or None
    x: Any
    codes: Any
    new: Any  # a zero for each new group
    extra: Any  # what else the law needs


def row_outcomes(
    equation: Equation,
    read: Callable[[pd.DataFrame], tuple[np.ndarray | None, np.ndarray]],
    index: pd.Index,
    groups: Groups | None,
    laws: tuple[Law, Law],
    extra: Callable[[np.ndarray], Any],
    no_new_groups: str = "",
) -> Callable[[Any], Outcomes]:
    """``laws`` are for the model's own rows and for new ones, whose ``y`` and ``x`` come from ``read``.

    ``extra`` is a function of ``x``. Without ``groups``, every row is a new group.
    """

    def outcomes(new: Any) -> Outcomes:
        frame = None if new is None else as_frame(new)
        y, x = (equation.y, equation.x) if frame is None else read(frame)
        if groups is None:
            codes, fresh = np.arange(len(x)), len(x)
        else:
            codes, names = (groups.codes, []) if frame is None else groups.at(frame)
            if (fresh := len(names)) and no_new_groups:
                raise ValueError(f"The new data hold {fresh:,} new group(s), such as {names[0]!r}. {no_new_groups}")
        law, rows = laws[frame is not None], Rows(y, x, codes, np.zeros(fresh), extra(x))
        block = Block(equation.response, (row_names(index if frame is None else frame.index),))
        dependent = frame is None and groups is not None
        return Outcomes(law._replace(log_terms=NO_OUTCOMES) if y is None else law, rows, (block,), y, dependent)

    return outcomes


def by_row(known: jax.Array, new: Any, rows: Rows) -> jax.Array:
    """Each row's entry of an array whose last axis runs over the groups."""
    return jnp.concatenate([known, jnp.broadcast_to(new, known.shape[:-1] + rows.new.shape)], axis=-1)[..., rows.codes]


def _index(values: Arrays, effects: jax.Array, rows: Rows) -> jax.Array:
    return rows.x @ values["beta"] + jnp.sum(rows.extra.T * effects, axis=0)


def _expect(values: Arrays, hypers: Arrays, rows: Rows) -> jax.Array:
    return _index(values, by_row(values["_means"], 0.0, rows), rows)


def _simulate(key: jax.Array, values: Arrays, hypers: Arrays, rows: Rows) -> jax.Array:
    (first, second), factor = jax.random.split(key), cholesky(values["_covariance"])
    effects = by_row(values["_drawn"], factor @ jax.random.normal(first, (len(factor), len(rows.new))), rows)
    return _index(values, effects, rows) + jnp.sqrt(values["sigma2"]) * jax.random.normal(second, rows.codes.shape)


def _doubt(values: Arrays, rows: Rows) -> jax.Array:
    """The variance of each row's effect."""
    spread = by_row(values["_spread"], cholesky(values["_covariance"]).T[..., None], rows)
    return jnp.sum(times(spread, rows.extra.T) ** 2, axis=0)


def _held_out(values: Arrays, hypers: Arrays, rows: Rows) -> jax.Array:
    return norm.logpdf(rows.y, _expect(values, hypers, rows), jnp.sqrt(values["sigma2"] + _doubt(values, rows)))


def _left_out(values: Arrays, hypers: Arrays, rows: Rows) -> jax.Array:
    """Each of the model's own rows given all the others, by its leverage."""
    rest = (1 - _doubt(values, rows) / values["sigma2"]).clip(1e-15)
    return norm.logpdf((rows.y - _expect(values, hypers, rows)) / rest, 0.0, jnp.sqrt(values["sigma2"] / rest))


# Their ``extra`` is the design of the effects.
GAUSSIAN_LAWS = Law(_left_out, _simulate, _expect), Law(_held_out, _simulate, _expect)
