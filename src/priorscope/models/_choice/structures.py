"""Choose the errors' structure, and say what the choice sets leave to the prior."""

from typing import NamedTuple

import numpy as np

from priorscope.core.labels import Block
from priorscope.models import _long
from priorscope.models._choice.errors import Correlated, Errors, Independent, WithOwn
from priorscope.models._choice.reading import Reader, Tasks

STRUCTURES = {
    "brand": "errors by brand",
    "independent": "independent errors",
    "order": "errors by order",
    "identical": "identical errors",
}
MAX_CORRELATED = 40


class Structure(NamedTuple):
    errors: Errors
    title: str
    blocks: list[Block]
    minor: list[str]
    notes: list[str]


def read_structure(name: str, tasks: Tasks, reader: Reader) -> Structure:
    names, size, repeats = reader.dimensions, len(reader.dimensions), reader.repeats
    counts = np.sum(tasks.dimensions[..., None] == np.arange(size), axis=1)
    together = (counts > 0).T.astype(float) @ (counts > 0) > 0
    chosen = np.bincount(tasks.dimensions[tasks.chosen], minlength=size)
    pairs = tuple((first, second) for first, second in np.argwhere(np.triu(together, 1)).tolist())
    head = tuple((1 + 31 * chosen // chosen.max()).tolist()), pairs
    errors, minor, notes = Errors(*head), [], []
    if never := [names[at] for at in np.flatnonzero(chosen == 0)]:
        notes.append(f"Never chosen: {', '.join(never)}. The data only bound such an alternative's constant.")

    if name == "independent" and pairs:
        # Sums of two variances tell them apart only around a cycle of odd length, such as a brand met twice.
        sums = [np.eye(size)[list(pair)].sum(0) for pair in pairs] + list(np.eye(size)[counts.max(0) > 1])
        identified = np.linalg.matrix_rank(np.array(sums)) == size
        if identified or size > 2:
            errors, minor = Independent(*head), ["difference_variance" if identified else "sigma2"]
            if not identified:
                notes.append("These sets identify only sums of two variances, so sigma2 is left out.")
                notes += _long.unseen_pairs_notes(counts > 0, names)
    elif name in ("brand", "order") and pairs:
        if size > MAX_CORRELATED:
            raise ValueError(
                f"{reader.dimension!r} has {size} values, and correlated errors take at most {MAX_CORRELATED}. Name "
                'the brands with brand=, or use errors="order", "independent" or "identical".'
            )
        errors, minor = Correlated(*head) if size > 2 else errors, ["Sigma"]
        notes += _long.unseen_pairs_notes(counts > 0, names)
        errors = WithOwn(*head, errors) if repeats else errors
        if repeats and counts.max() == 1:
            minor.append("own_share")
            notes.append("No task has a brand twice, so where a new set does, the prior of own_share decides.")
    labels = tuple((names[first], names[second]) for first, second in np.transpose(np.triu_indices(size, 1)))
    blocks = errors.blocks(names) + [Block("difference_variance", (labels,))] * bool(errors.shapes)
    return Structure(errors, STRUCTURES[name], blocks, minor + ["difference_variance"] * (size == 2), notes)
