"""A state space model's outcomes period by period: in its sample, or in the periods that follow it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from priorscope.core.dates import Series, following, read_series
from priorscope.core.density import Arrays
from priorscope.core.frames import row_names
from priorscope.core.labels import Block
from priorscope.core.outcomes import NO_OUTCOMES, Law, Outcomes
from priorscope.numerics import kalman


class Sample(NamedTuple):
    """A model's data."""

    y: Any  # (periods, series), NaN where missing
    x: Any = None  # (periods, columns), if the system reads any
    fixed: Any = None  # any other numbers


class Form(NamedTuple):
    """A system at some parameters. If its noise is correlated, ``noise_root`` replaces its ``noise_sd``."""

    system: kalman.System
    noise_root: Any = None

    def problem(self, y: jax.Array) -> tuple[kalman.System, jax.Array]:
        """The arguments of the filter."""
        if self.noise_root is None:
            return self.system, y
        return kalman.decorrelated(self.system, y, self.noise_root @ jnp.swapaxes(self.noise_root, -1, -2))

    def noise(self, key: jax.Array, y: jax.Array) -> kalman.Noise:
        return kalman.draw_noise(key, (), *y.shape, *self.system.shocks.shape[-2:])

    def draw_states(self, key: jax.Array, y: jax.Array) -> jax.Array:
        return kalman.simulation_smoother(*self.problem(y), self.noise(key, y))


Build = Callable[[Arrays, Sample], Form]
Read = Callable[[pd.DataFrame], tuple[np.ndarray, Any]]  # new rows' y and x


class _Rows(NamedTuple):
    sample: Sample
    known: Any  # the observations that a simulation starts from; None for those that a diffuse start uses up
    entries: Any  # the outcomes' places in the flattened (series, periods) array
    scored: Any  # the periods that have an observation


@lru_cache(maxsize=32)
def _law(build: Build) -> Law:
    def given(parameters: Arrays, rows: _Rows) -> tuple[Form, jax.Array]:
        form, y = build(parameters, rows.sample), rows.sample.y
        if rows.known is not None:
            return form, rows.known
        if form.system.diffuse is None:
            return form, jnp.full(y.shape, np.nan)
        return form, jnp.where(kalman.kalman_filter(*form.problem(y))[1].diffuse_precision > 0, y, np.nan)

    def picked(values: jax.Array, known: jax.Array, rows: _Rows) -> jax.Array:
        return jnp.where(jnp.isnan(known), values, known).T.ravel()[rows.entries]

    def log_terms(parameters: Arrays, hypers: Arrays, rows: _Rows) -> jax.Array:
        return kalman.log_likelihood(*build(parameters, rows.sample).problem(rows.sample.y))[rows.scored]

    def simulate(key: jax.Array, parameters: Arrays, hypers: Arrays, rows: _Rows) -> jax.Array:
        (form, known), keys = given(parameters, rows), jax.random.split(key)
        normal = jax.random.normal(keys[0], known.shape)
        noise = (
            form.system.noise_sd * normal if form.noise_root is None else (form.noise_root @ normal[..., None])[..., 0]
        )
        return picked(kalman.signal(form.system, form.draw_states(keys[1], known)) + noise, known, rows)

    def expect(parameters: Arrays, hypers: Arrays, rows: _Rows) -> jax.Array:
        form, known = given(parameters, rows)
        return picked(kalman.signal(form.system, kalman.smoothed_mean(*form.problem(known))), known, rows)

    return Law(log_terms, simulate, expect)


def period_outcomes(build: Build, series: Series, sample: Sample, read: Read) -> Callable[[Any], Outcomes]:
    """Each period is scored given those before it. New data are the next periods' rows, or just their number."""

    def own() -> Outcomes:
        seen, labels = ~np.isnan(sample.y), series.labels
        axes = [labels if column.all() else tuple(np.array(labels, str)[column].tolist()) for column in seen.T]
        blocks = tuple(Block(name, (axis,)) for name, axis in zip(series.names, axes, strict=True))
        rows = _Rows(sample, None, np.flatnonzero(seen.T), np.flatnonzero(seen.any(1)))
        return Outcomes(_law(build), rows, blocks, sample.y.T[seen.T])

    def outcomes(new: Any) -> Outcomes:
        if new is None:
            return own()
        frame = following(new, series)
        (y, x), past = read(frame), len(sample.y)
        longer = sample._replace(
            y=np.concatenate([sample.y, y]), x=None if x is None else np.concatenate([sample.x, x])
        )
        is_new = np.broadcast_to(np.arange(len(longer.y))[:, None] >= past, longer.y.shape)
        scored = past + np.flatnonzero(~np.isnan(y).all(1))
        rows = _Rows(longer, np.where(is_new, np.nan, longer.y), np.flatnonzero(is_new.T), scored)
        law = _law(build) if len(scored) else _law(build)._replace(log_terms=NO_OUTCOMES)
        blocks = tuple(Block(name, (row_names(frame.index),)) for name in series.names)
        return Outcomes(law, rows, blocks, None if np.isnan(y).any() else y.T.flatten())

    return outcomes


def values_or_gaps(frame: pd.DataFrame, names: tuple[str, ...]) -> np.ndarray:
    """The named series in new rows, NaN where they are not given."""
    frame = frame.rename(columns=str)
    y = np.full((len(frame), len(names)), np.nan)
    for at, name in enumerate(names):
        if name in frame and frame[name].notna().any():
            y[:, at] = read_series(frame[[name]].reset_index(drop=True), [name], missing=True).values[:, 0]
    return y
