"""A system of Gaussian regressions row by row, for predictions and for criteria that leave rows out."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from priorscope.core.density import Arrays
from priorscope.core.frames import as_frame, row_names
from priorscope.core.labels import Block
from priorscope.core.outcomes import NO_OUTCOMES, Law, Outcomes
from priorscope.models._system import Unpack
from priorscope.numerics.small import cholesky, solve_lower


class _Rows(NamedTuple):
    y: Any  # (equations, rows), or None
    x: Any
    loadings: Any


def system_outcomes(
    unpack: Unpack,
    responses: Sequence[str],
    loadings: np.ndarray,
    index: pd.Index,
    own: tuple[np.ndarray, np.ndarray],
    read: Callable[[pd.DataFrame], tuple[np.ndarray | None, np.ndarray]],
    *,
    shares: bool = False,
) -> Callable[[Any], Outcomes]:
    """``own`` holds the model's ``y`` and ``x``, as for ``compress``, and ``read`` makes them from a new frame.

    If the responses are ``shares``, the last of them has no equation, and takes what the others leave of 1.
    """

    def outcomes(new: Any) -> Outcomes:
        frame = None if new is None else as_frame(new)
        y, x = own if frame is None else read(frame)
        rows, law = row_names(index if frame is None else frame.index), _law(unpack, shares)
        blocks = tuple(Block(name, (rows,)) for name in responses)
        if y is None:
            return Outcomes(law._replace(log_terms=NO_OUTCOMES), _Rows(None, x, loadings), blocks, None)
        y = y.reshape(len(x), -1).T
        return Outcomes(law, _Rows(y, x, loadings), blocks, np.append(y, 1 - y.sum(0)) if shares else y.flatten())

    return outcomes


@lru_cache(maxsize=32)
def _law(unpack: Unpack, shares: bool) -> Law:
    def whole(values: jax.Array) -> jax.Array:
        return jnp.append(values, 1 - values.sum(0)) if shares else jnp.ravel(values)

    def moments(parameters: Arrays, rows: _Rows) -> tuple[jax.Array, jax.Array]:
        coefficients, covariance = unpack(parameters)
        return (rows.loadings @ coefficients).T @ rows.x.T, cholesky(covariance)

    def log_terms(parameters: Arrays, hypers: Arrays, rows: _Rows) -> jax.Array:
        mean, factor = moments(parameters, rows)
        standard = solve_lower(factor, jnp.eye(len(factor))) @ (rows.y - mean)
        return -0.5 * jnp.sum(standard**2, axis=0) - jnp.sum(jnp.log(math.sqrt(2 * math.pi) * jnp.diag(factor)))

    def simulate(key: jax.Array, parameters: Arrays, hypers: Arrays, rows: _Rows) -> jax.Array:
        mean, factor = moments(parameters, rows)
        return whole(mean + factor @ jax.random.normal(key, mean.shape))

    return Law(log_terms, simulate, lambda parameters, hypers, rows: whole(moments(parameters, rows)[0]))
