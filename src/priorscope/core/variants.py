"""Densities that differ from a model's in one way, whose normalising constants answer a question about it.

Each has a single hyperparameter that picks the variant, so that one compilation serves them all.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.checks import between
from priorscope.core.density import Arrays, Density, Evaluation
from priorscope.core.hypers import REAL, HyperSpace
from priorscope.core.labels import Block, resolve
from priorscope.core.model import Model
from priorscope.core.outcomes import Outcomes
from priorscope.core.runtime import once

Parts = Callable[[jax.Array, jax.Array, Any], tuple[jax.Array, jax.Array]]  # (z, variant, data) -> prior, likelihood


class _VectorDensity(Density):
    def __init__(self, size: int, parts: Parts) -> None:
        super().__init__({"z": (size,)})
        self._parts = parts

    def _evaluate(self, z: jax.Array, hypers: Arrays, data: Any) -> Evaluation:
        return Evaluation(*self._parts(z, hypers["variant"], data), {"z": z})

    def prior_terms(self, free: Arrays, hypers: Arrays, data: Any) -> Arrays:
        return {"z": self.evaluate(free["z"], hypers, data).log_prior}

    def _spreads(self, z: jax.Array, hypers: Arrays, data: Any) -> Arrays:
        return {}

    def log_density(self, parameters: Arrays, hypers: Arrays, data: Any) -> jax.Array:
        return self.log_posterior(parameters["z"], hypers, data)

    def unconstrain(self, parameters: Arrays, hypers: Arrays, data: Any) -> jax.Array:
        return parameters["z"]


def _variant(model: Model, key: Any, parts: Parts, start: np.ndarray, data: Any) -> Model:
    return Model.from_definition(
        replace(
            model.definition,
            density=model.density.programs.setdefault((key, len(start)), _VectorDensity(len(start), parts)),
            data=data,
            space=HyperSpace([(Block("variant"), REAL)]),
            theta=np.zeros(1),
            start=start,
            quantities={"z": Block.of_shape("z", start.shape)},
        )
    )


def leaving_out(model: Model, outcomes: Outcomes, start: np.ndarray) -> Model:
    """The posterior without the observation whose place is the variant; with all of them at -1."""
    density, log_terms, dependent = model.density, outcomes.law.require("log_terms"), outcomes.dependent

    def parts(z: jax.Array, variant: jax.Array, data: Any) -> tuple[jax.Array, jax.Array]:
        log_prior, log_likelihood, values = density.evaluate(z, *data[:2])
        terms = log_terms(values, data[0], data[2])
        if dependent:
            return log_prior, log_likelihood - jnp.where(jnp.arange(len(terms)) == variant, terms, 0.0).sum()
        return log_prior, jnp.where(jnp.arange(len(terms)) == variant, 0.0, terms).sum()

    return _variant(model, ("leaving out", log_terms), parts, start, (*model.origin[1:], outcomes.data))


def pin(model: Model, values: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """A point z with these parameters at these values, and the places of its other entries."""
    if not isinstance(values, Mapping) or not values:
        raise ValueError(
            f"at= must map parameters to their values under the null, as in {{'beta[x]': 0}}; got {values!r}."
        )
    density, (start, hypers, data) = model.density, model.origin
    parameters = {name: model.quantities[name] for name in density.shapes}
    natural = once(lambda z, hypers, data: density.evaluate(z, hypers, data).values)

    def pinned(z: np.ndarray) -> np.ndarray:
        arrays = jax.tree.map(np.array, natural(z, hypers, data))
        for label, value in values.items():
            block, at = resolve(label, parameters, "parameter")
            chosen = np.ones(block.shape, bool) if at is None else block.slots == block.slots.flat[at]
            arrays[block.name][chosen] = between(value, f"at[{label!r}]", -np.inf)
        return density.locate(arrays, hypers, data)

    # The pinned coordinates are those that end up the same from two different points.
    shifts = np.random.default_rng(0).uniform(0.05, 0.1, (2, len(start))) * np.abs(start).clip(1.0)
    one, other = map(pinned, start + shifts * [[1], [-1]])
    if not np.isfinite(np.stack([one, other])).all():
        raise ValueError(f"{dict(values)} is on or outside the edge of the support, where the ratio is undefined.")
    fixed = np.abs(one - other) < 1e-9 * shifts.min(0)
    if not fixed.any() or not np.allclose(one[~fixed], (start + shifts[0])[~fixed], rtol=1e-7):
        raise ValueError(
            f"{', '.join(values)} cannot be fixed alone, as a constraint ties it to other entries. "
            "Write the restricted model, and use ps.compare."
        )
    return np.where(fixed, one, start), np.flatnonzero(~fixed)


def prior_separates(model: Model, point: np.ndarray, free: np.ndarray) -> bool:
    """Whether the ``free`` entries of z are independent of the others under the prior."""
    is_free = np.isin(np.arange(len(point)), free)
    for shift in np.random.default_rng(0).uniform(-1, 1, (4, len(point))) * np.abs(point).clip(1.0):
        corners = (point, point + shift, point + shift * is_free, point + shift * ~is_free)
        heights = np.array([model.density.log_parts(z, *model.origin[1:])[0] for z in corners])
        if not np.isfinite(heights).all() or abs(heights @ [1, 1, -1, -1]) > 1e-13 * np.abs(heights).sum():
            return False
    return True


def pinned(model: Model, point: np.ndarray, free: np.ndarray) -> Model:
    """A slice through ``point``: of the posterior's kernel at variant 0, and of the prior at variant 1."""
    density = model.density

    def parts(z: jax.Array, variant: jax.Array, data: Any) -> tuple[jax.Array, jax.Array]:
        whole = (data[2].at[data[3]].set(z), *data[:2])
        log_likelihood = jax.lax.cond(variant == 0, lambda: density.evaluate(*whole).log_likelihood, lambda: 0.0)
        return density.evaluate(*whole).log_prior, log_likelihood

    return _variant(model, "pinned", parts, point[free], (*model.origin[1:], point, free))
