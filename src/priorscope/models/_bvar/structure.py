"""From a draw of the reduced form to structural shocks, responses, decompositions and forecasts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.density import Arrays
from priorscope.core.labels import Block
from priorscope.models._bvar.layout import Data, Sizes
from priorscope.numerics import var
from priorscope.numerics.rotations import draw_rotation
from priorscope.numerics.seeding import key_of
from priorscope.numerics.small import cholesky, solve_lower

ROTATION_TRIES = 4096
BASELINE, OTHER_SHOCKS = "baseline", "other"  # the sources in a historical decomposition that are no named shock


class Structure(NamedTuple):
    """Which structural quantities a model has. It is static, and keys compiled programs."""

    identification: str
    kept: tuple[int, ...]  # the shocks to report, by position
    signs: tuple[tuple[int, ...], ...]  # (response, shock)
    sign_horizon: int
    cumulated: tuple[bool, ...]  # by series
    horizon: int
    steps: int  # of the forecast
    history: bool


def _responses(structure: Structure, lagged: jax.Array, impact: jax.Array, horizon: int) -> jax.Array:
    responses = var.impulse_responses(lagged, impact, horizon)
    if not any(structure.cumulated):
        return responses
    return jnp.where(np.array(structure.cumulated)[:, None, None], responses.cumsum(-1), responses)


def quantities(sizes: Sizes, structure: Structure, parameters: Arrays, data: Data) -> Arrays:
    beta, factor = parameters["beta"], cholesky(parameters["Sigma"])
    lagged, values = beta[:, : sizes.lagged], {}
    impact = var.long_run_impact(lagged, factor) if structure.identification == "long-run" else factor
    if structure.signs:
        early = _responses(structure, lagged, factor, structure.sign_horizon)
        rotation, found = draw_rotation(key_of(beta), early, np.array(structure.signs), ROTATION_TRIES)
        impact, values["admissible"] = factor @ rotation, found.astype(float)
    impact = impact[:, np.array(structure.kept)]
    values["irf"] = responses = _responses(structure, lagged, impact, structure.horizon)

    complete = impact.shape == factor.shape
    every = None if complete else _responses(structure, lagged, factor, structure.horizon)
    values["fevd"] = var.variance_shares(responses, every)
    if structure.steps:
        inputs = data.future @ beta[:, sizes.lagged :].T
        paths = jnp.stack([inputs + (factor @ parameters["future_shock"]).T, inputs], axis=-1)
        paths = var.propagate(lagged, jnp.stack([data.recent] * 2, axis=-1), paths)
        values["forecast"], values["forecast_mean"] = paths.T
    if data.rows is not None:
        y, x = data.rows
        residuals = y - x @ beta.T
        shocks = solve_lower(factor, residuals.T).T @ solve_lower(factor, impact)
        inputs = impact * shocks[:, None]
        if not complete:
            inputs = jnp.concatenate([inputs, (residuals - inputs.sum(-1))[..., None]], axis=-1)
        parts = var.propagate(lagged, jnp.zeros((sizes.lags, *inputs.shape[1:])), inputs)
        values["shock"] = shocks.T
        values["history"] = jnp.moveaxis(jnp.concatenate([parts, (y - parts.sum(-1))[..., None]], axis=-1), 0, -1)
    return values


def blocks(
    structure: Structure, series: tuple[str, ...], shocks: tuple[str, ...], dates: Any, ahead: Any
) -> list[Block]:
    """The labels of ``quantities``, given the dates of the sample and of the forecast."""
    found = [Block(name, (series, shocks, range(structure.horizon + 1))) for name in ("irf", "fevd")]
    if structure.signs:
        found.append(Block("admissible"))
    if structure.steps:
        found += [Block(name, (series, ahead)) for name in ("forecast", "forecast_mean", "future_shock")]
    if structure.history:
        sources = (*shocks, *[OTHER_SHOCKS] * (len(shocks) < len(series)), BASELINE)
        if len(set(sources)) < len(sources):
            raise ValueError(f"With history=True, no shock may be named {BASELINE!r} or {OTHER_SHOCKS!r}. Rename it.")
        found += [Block("shock", (shocks, dates)), Block("history", (series, sources, dates))]
    return found
