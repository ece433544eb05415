"""Functions of each draw, computed on the device and handed over in chunks, so that memory stays flat."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from priorscope.core.model import Model
from priorscope.core.outcomes import Outcomes
from priorscope.core.runtime import float64
from priorscope.engine.programs import kept_program
from priorscope.engine.rounds import stream_key
from priorscope.numerics.batching import STEP_ENTRIES, bounded_map, over_rows
from priorscope.numerics.chains import BATCHES
from priorscope.numerics.seeding import as_key


@float64()
def quantities(model: Model, names: tuple[str, ...], z: Any) -> dict[str, np.ndarray]:
    """The named quantities of every draw."""

    def constrain(z: jax.Array, theta: jax.Array, data: Any) -> dict[str, jax.Array]:
        values = bounded_map(lambda z: model.values(z, model.space.unflatten(theta), data), z, model.footprint.per_draw)
        return {name: values[name] for name in names}

    program = kept_program(model, ("values", names, model.derived), constrain)
    values = jax.block_until_ready(program(z, model.theta, model.data))
    return {name: np.array(values[name]) for name in names}


def _keys(seed: int, model: Model, purpose: int, count: int) -> np.ndarray:
    return stream_key(seed, model.theta, -1, purpose) + np.outer(np.arange(count), [0, 1]).astype(np.uint32)


@float64()
def draw_prior(model: Model, count: int, seed: int) -> np.ndarray:
    """Independent draws of z from a prior that can be drawn from."""

    def draw(keys: jax.Array, theta: jax.Array, data: Any) -> jax.Array:
        hypers = model.space.unflatten(theta)
        return over_rows(
            lambda key: model.density.draw_prior(as_key(key), hypers, data), model.footprint.per_draw, keys
        )

    return np.asarray(kept_program(model, "draw prior", draw)(_keys(seed, model, 0, count), model.theta, model.data))


def apply_law(model: Model, outcomes: Outcomes, name: str, z: np.ndarray, seed: int = 0) -> Iterator[np.ndarray]:
    """One of the law's functions at the rows of ``z``, in chunks shaped (draws, entries)."""
    function, keys = outcomes.law.require(name), _keys(seed, model, 1, len(z))
    width = max(model.footprint.per_draw, *(len(leaf) for leaf in jax.tree.leaves(outcomes.data) if np.ndim(leaf)), 1)
    length = int(np.clip(STEP_ENTRIES // width, 1, 256))

    def apply(keys: jax.Array, z: jax.Array, theta: jax.Array, data: Any, rows: Any) -> jax.Array:
        hypers = model.space.unflatten(theta)

        def one(key: jax.Array, z: jax.Array) -> jax.Array:
            noise = [as_key(key)] if name == "simulate" else []
            return function(*noise, model.density.evaluate(z, hypers, data).values, hypers, rows)

        return jax.vmap(one)(keys, z)

    with float64():
        program, inputs = kept_program(model, function, apply), jax.device_put((model.theta, model.data, outcomes.data))
    for first in range(0, len(z), length):
        rows = np.arange(first, first + length).clip(max=len(z) - 1)
        with float64():
            chunk = np.asarray(program(keys[rows], z[rows], *inputs))
        yield chunk[: len(z) - first]


def mean_error(series: np.ndarray) -> np.ndarray:
    """The batch-means error of a mean along the first axis."""
    means = np.array([batch.mean(0) for batch in np.array_split(series, min(BATCHES, len(series)))])
    return means.std(0, ddof=1) / np.sqrt(len(means))
