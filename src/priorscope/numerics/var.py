"""The algebra of a vector autoregression ``y_t = Σ_l A_l y_{t−l} + input_t``.

``lagged`` is ``[A_1 … A_p]``, shaped (series, lags × series), and time runs along the first axis, oldest first.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def lag_matrix(values: np.ndarray, lags: int) -> np.ndarray:
    """Row t is ``[y_{t−1}, …, y_{t−p}]`` for the periods ``values[lags:]``."""
    return np.hstack([values[lags - lag : len(values) - lag] for lag in range(1, lags + 1)])


def lag_names(names: Sequence[str], lags: int) -> list[str]:
    """The names of ``lag_matrix``'s columns."""
    return [f"L{lag}.{name}" for lag in range(1, lags + 1) for name in names]


def propagate(lagged: Any, history: Any, inputs: Any) -> jax.Array:
    """The path that ``inputs``, shaped (periods, series, ...), drive from ``history``, shaped (lags, series, ...)."""

    def step(state: jax.Array, pushed: jax.Array) -> tuple[jax.Array, jax.Array]:
        value = jnp.tensordot(lagged, state, axes=1) + pushed
        return jnp.concatenate([value, state[: -len(value)]]), value

    newest_first = jnp.asarray(history, float)[::-1]
    return jax.lax.scan(step, newest_first.reshape(-1, *newest_first.shape[2:]), jnp.asarray(inputs))[1]


def impulse_responses(lagged: Any, impact: Any, horizon: int) -> jax.Array:
    """Responses shaped (response, shock, horizon + 1); column j of ``impact`` is shock j's effect at horizon 0."""
    history = jnp.zeros((lagged.shape[1] // len(lagged), *impact.shape)).at[-1].set(impact)
    later = propagate(lagged, history, jnp.zeros((horizon, 1, 1)))
    return jnp.moveaxis(jnp.concatenate([impact[None], later]), 0, -1)


def variance_shares(responses: jax.Array, every: jax.Array | None = None) -> jax.Array:
    """Each shock's share of the forecast error variance, shaped like ``responses``; horizon 0 is the impact.

    If ``responses`` are to only some shocks, ``every`` holds those to a full set.
    """
    total = jnp.sum((responses if every is None else every) ** 2, axis=1, keepdims=True)
    return jnp.cumsum(responses**2, axis=-1) / jnp.cumsum(total, axis=-1)


def long_run_gap(lagged: Any) -> jax.Array:
    """``I − Σ_l A_l``, whose inverse takes an impact to the sum of its responses over all horizons."""
    series = len(lagged)
    return jnp.eye(series) - lagged.reshape(series, -1, series).sum(1)


def upper_factor(rows: Any, library: Any = jnp) -> Any:
    """The upper Cholesky factor of ``rows.T @ rows``, without squaring the condition number; by JAX or NumPy."""
    triangle = library.linalg.qr(rows, mode="r")
    return triangle * library.sign(library.diag(triangle))[:, None]


def long_run_impact(lagged: jax.Array, factor: jax.Array) -> jax.Array:
    """The root of ``factor @ factor.T`` whose summed responses are lower triangular (Blanchard and Quah, 1989)."""
    rotation, triangle = jnp.linalg.qr(jnp.linalg.solve(long_run_gap(lagged), factor).T)
    return factor @ rotation * jnp.sign(jnp.diag(triangle))
