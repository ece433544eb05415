"""Vectorise within a memory budget."""

from collections.abc import Callable
from typing import Any

import jax

# Entries that one vectorised step may hold in its largest array: 32 MB in float64.
STEP_ENTRIES = 2**22
# On the CPU a step runs faster if its arrays stay in the cache, as long as it has enough items for matrix products.
_CACHED_ENTRIES, _ENOUGH_ITEMS = 2**16, 256


def largest_divisor(count: int, most: int) -> int:
    """The largest divisor of ``count`` that is at most ``most``, or 1."""
    return next(length for length in range(max(1, min(count, most)), 0, -1) if count % length == 0)


def in_steps(items: Any, footprint: int) -> Any:
    """Split the leading axis of every array into steps whose items, of ``footprint`` entries each, fit the budget."""
    count, footprint = len(jax.tree.leaves(items)[0]), max(footprint, 1)
    length = largest_divisor(count, STEP_ENTRIES // footprint)
    if jax.default_backend() == "cpu":
        cached = largest_divisor(count, min(length, max(_CACHED_ENTRIES // footprint, _ENOUGH_ITEMS)))
        length = cached if 2 * cached > _ENOUGH_ITEMS else length
    return jax.tree.map(lambda array: array.reshape(len(array) // length, length, *array.shape[1:]), items)


def over_rows(fn: Callable[..., Any], footprint: int, *arrays: Any) -> Any:
    """``vmap(fn)(*arrays)``, a step at a time."""
    results = jax.lax.map(lambda step: jax.vmap(fn)(*step), in_steps(arrays, footprint))
    return jax.tree.map(lambda array: array.reshape(len(arrays[0]), *array.shape[2:]), results)


def bounded_map(fn: Callable[[Any], Any], items: jax.Array, footprint: int) -> Any:
    """Apply ``fn`` to the vectors along the last axis of ``items``, a step at a time."""
    results = over_rows(fn, footprint, items.reshape(-1, items.shape[-1]))
    return jax.tree.map(lambda array: array.reshape(items.shape[:-1] + array.shape[1:]), results)
