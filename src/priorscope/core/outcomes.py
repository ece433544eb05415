"""A model's outcomes one by one, at its own data or at new data: what predictions and LOO need."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.density import Arrays
from priorscope.core.labels import Block


class Law(NamedTuple):
    """Pure functions that end in ``(parameters, hypers, data)`` and return vectors. Text says why one is missing.

    ``parameters`` holds the model's quantities too.
    """

    log_terms: Callable[..., jax.Array] | str  # the log likelihood of each observation
    simulate: Callable[..., jax.Array] | str  # takes a key first; a draw of every entry of the blocks
    expect: Callable[..., jax.Array] | str  # the mean of that draw

    def require(self, name: str) -> Callable[..., jax.Array]:
        if isinstance(function := getattr(self, name), str):
            raise ValueError(function)
        return function


class Outcomes(NamedTuple):
    """A law, with the rows that it is applied to."""

    law: Law
    data: Any  # a pytree of NumPy arrays
    blocks: tuple[Block, ...]  # one per outcome variable, in the order of the vectors
    observed: np.ndarray | None  # None if the rows hold no outcomes, or the model does not say which they are
    dependent: bool = False  # whether each log term is given all the others, so that they do not sum to the likelihood
    # A predictive check's default tests of (replicates, entries), where the outcomes' moments would say nothing.
    tests: Callable[[np.ndarray], dict[str, np.ndarray]] | None = None

    def split(self, vectors: np.ndarray) -> dict[str, np.ndarray]:
        """Each outcome variable's array, from vectors along the last axis."""
        parts = np.split(vectors, np.cumsum([math.prod(block.shape) for block in self.blocks])[:-1], axis=-1)
        return {
            block.name: part.reshape(part.shape[:-1] + block.shape)
            for block, part in zip(self.blocks, parts, strict=True)
        }

    def as_block(self, name: str) -> Block:
        """All entries as one quantity. With several outcome variables, the first coordinate names the variable."""
        if len(self.blocks) == 1:
            return Block(name, self.blocks[0].axes)
        entries = (
            (block.name, *(str(axis[at]) for axis, at in zip(block.axes, index, strict=True)))
            for block in self.blocks
            for index in np.ndindex(block.shape)
        )
        return Block(name, (tuple(entry if len(entry) > 1 else entry[0] for entry in entries),))  # type: ignore[arg-type]


NO_OUTCOMES = "The new data hold no outcomes, so they cannot be scored. Add the observed values."


def as_vector(arrays: Iterable[Any]) -> jax.Array:
    return jnp.concatenate([jnp.ravel(array).astype(float) for array in arrays])


def function_outcomes(
    log_likelihood: Callable[[Arrays, Any], Any],
    simulate: Callable[..., Any] | None,
    parameters: Mapping[str, np.ndarray],
    arrays: list[np.ndarray],
    rebuild: Callable[[list[Any]], Any],
) -> Outcomes:
    """The outcomes of a user's ``Model`` at the data ``rebuild(arrays)``."""

    def log_terms(parameters: Arrays, hypers: Arrays, arrays: Any) -> jax.Array:
        return jnp.ravel(log_likelihood(dict(parameters), rebuild(arrays)))

    def named(key: jax.Array, parameters: Arrays, arrays: Any) -> Mapping[str, Any]:
        assert simulate is not None
        drawn = simulate(key, dict(parameters), rebuild(arrays))
        return drawn if isinstance(drawn, Mapping) else {"y": drawn}

    def draw(key: jax.Array, parameters: Arrays, hypers: Arrays, arrays: Any) -> jax.Array:
        drawn = named(key, parameters, arrays)
        return as_vector(drawn[name] for name in sorted(drawn))

    data = rebuild(arrays)
    law = Law(log_terms, "This model cannot simulate data. Give ps.Model a simulate= function.", "It states no mean.")
    try:
        if not jax.eval_shape(lambda values, arrays: log_likelihood(values, rebuild(arrays)), parameters, arrays).shape:
            law = law._replace(log_terms="The log likelihood is summed. Return one term per observation.")
    except KeyError as error:
        law = law._replace(log_terms=f"The new data have no {error}, which the log likelihood reads.")
    if simulate is None:
        return Outcomes(law, arrays, (), None)
    shapes = jax.eval_shape(named, jax.random.key(0), dict(parameters), arrays)
    given = data if isinstance(data, Mapping) else {"y": data}
    known = all(getattr(given.get(name), "shape", None) == shape.shape for name, shape in shapes.items())
    return Outcomes(
        law._replace(simulate=draw),
        arrays,
        tuple(Block.of_shape(name, shapes[name].shape) for name in sorted(shapes)),
        np.concatenate([np.ravel(given[name]) for name in sorted(shapes)]).astype(float) if known else None,
    )
