"""A user's data: which parts become arguments of compiled programs, which are not finite, and their hash."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

Rebuild = Callable[[list[Any]], Any]

_NEEDS_VALUES = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | jax.Array) and np.ndim(leaf) > 0 and leaf.dtype.kind in "biuf"


def _own_copy(leaf: Any) -> Any:
    if isinstance(leaf, np.ma.MaskedArray):
        return np.ma.filled(leaf.astype(np.float64), np.nan)
    if isinstance(leaf, np.ndarray | jax.Array) and leaf.dtype.kind in "biuf":
        return np.array(leaf, dtype=np.float64 if leaf.dtype.kind == "f" else None)
    return leaf.copy() if hasattr(leaf, "iloc") else leaf


def with_traced_data[T](tree: Any, build: Callable[[list[np.ndarray], Rebuild], T]) -> T:
    """Call ``build(arrays, rebuild)``, where ``rebuild(arrays)`` gives a private copy of ``tree`` back.

    Arrays become arguments of compiled programs. If the model needs their values while it is traced
    (for NumPy calls, shapes or branches), they are left in place as constants instead.
    """
    leaves, structure = jax.tree.flatten(jax.tree.map(_own_copy, tree))
    places = [at for at, leaf in enumerate(leaves) if _is_array(leaf)]

    def rebuild(arrays: list[Any]) -> Any:
        replaced = dict(zip(places, arrays, strict=False))
        return jax.tree.unflatten(structure, [replaced.get(at, leaf) for at, leaf in enumerate(leaves)])

    try:
        return build([leaves[at] for at in places], rebuild)
    except _NEEDS_VALUES:
        return build([], rebuild)


@contextmanager
def blaming_pandas(**trees: Any) -> Iterator[None]:
    """If JAX cannot trace the block, name the pandas objects in ``trees``, as its own message does not."""
    try:
        yield
    except TypeError as error:
        names = [
            f"{root}{jax.tree_util.keystr(path)}"
            for root, tree in trees.items()
            for path, leaf in jax.tree.leaves_with_path(tree)
            if hasattr(leaf, "iloc")
        ]
        if not names or not (isinstance(error, jax.errors.TracerArrayConversionError) or "pandas" in str(error)):
            raise
        raise TypeError(
            f"JAX cannot trace the model, perhaps because it computes with a pandas object: {', '.join(names)}. "
            "Pass arrays, as from .to_numpy()."
        ) from error


def fingerprint(tree: Any) -> str:
    """The SHA-256 of the shapes and float64 values of the numbers in ``tree``, and of its text."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        columns = [column for _, column in leaf.items()] if hasattr(leaf, "columns") else [leaf]
        for column in columns:
            if isinstance(column, str | int | float | np.generic | np.ndarray | jax.Array) or hasattr(column, "iloc"):
                values = np.asarray(column)
                digest.update(repr(values.shape).encode())
                numeric = values.dtype.kind in "biuf"
                digest.update(values.astype("<f8").tobytes() if numeric else repr(values.tolist()).encode())
    return digest.hexdigest()


def non_finite(tree: Any, root: str = "") -> str | None:
    """Describe the first NaN or infinite number in ``tree``, if there is one."""
    for path, leaf in jax.tree.leaves_with_path(tree):
        if hasattr(leaf, "select_dtypes"):
            leaf = leaf.select_dtypes("number")
        if not isinstance(leaf, float | np.generic | np.ndarray | jax.Array) and not hasattr(leaf, "iloc"):
            continue
        values = np.asarray(_own_copy(leaf))
        if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
            first = tuple(map(int, np.argwhere(~finite)[0]))
            where = f", first at index {', '.join(map(str, first))}" if first else ""
            return f"{root}{jax.tree_util.keystr(path)} has {(~finite).sum()} NaN or infinite value(s){where}"
    return None
