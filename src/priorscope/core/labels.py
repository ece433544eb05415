"""Labelled arrays, and the grammar of labels such as ``beta[poly(x, 2)[1]]``."""

import difflib
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

Pattern = Literal["full", "symmetric", "lower"]
SIGNS = "<>≤≥"


def top_level(text: str) -> Iterator[tuple[int, str]]:
    """Yield the characters outside brackets and backticks, with the outermost brackets themselves."""
    depth, quoted = 0, False
    for position, character in enumerate(text):
        if character == "`":
            quoted = not quoted
        elif not quoted:
            depth -= character in ")]"
            if depth == 0:
                yield position, character
            depth += character in "(["


def split_commas(text: str) -> list[str]:
    """Split at the commas outside brackets and backticks."""
    cuts = [-1, *(position for position, character in top_level(text) if character == ","), len(text)]
    return [text[start + 1 : end].strip() for start, end in itertools.pairwise(cuts)]


def quote(name: str) -> str:
    """Put ``name`` in backticks if it would not survive parsing inside a label. Its own are then doubled."""
    if name.isalnum():
        return name
    exposed = "".join(name.split("`")[::2])
    depths = list(itertools.accumulate((character in "([") - (character in ")]") for character in exposed))
    balanced = min(depths, default=0) >= 0 and depths[-1:] in ([], [0]) and name.count("`") % 2 == 0
    outside = {character for _, character in top_level(name)}
    plain = balanced and name == name.strip() == _unquote(name) and outside.isdisjoint(f",{SIGNS}")
    return name if plain else f"`{name.replace('`', '``')}`"


def coordinate_label(coordinate: object) -> str:
    """A coordinate as it is written between a label's brackets."""
    return ",".join(map(quote, coordinate)) if isinstance(coordinate, tuple) else quote(str(coordinate))


def _unquote(text: str) -> str:
    return text[1:-1].replace("``", "`") if re.fullmatch(r"`(?:[^`]|``)*`", text) else text


def _tight(text: str) -> str:
    return "".join(text.split())


def unknown(kind: str, label: object, known: Iterable[str]) -> ValueError:
    """The error for an unknown name, with the nearest known ones."""
    candidates = list(itertools.islice(known, 5000))
    # A category's label goes on where its column's name ends, as in beta[law[T.yes]] for beta[law].
    levels = [name for name in candidates if str(name).startswith(f"{str(label).removesuffix(']')}[")]
    if nearest := levels[:3] or difflib.get_close_matches(str(label), candidates, n=3, cutoff=0.5):
        return ValueError(f"Unknown {kind} {label!r}. Did you mean {' or '.join(map(repr, nearest))}?")
    listed = ", ".join(map(repr, candidates[:12])) + (", ..." if len(candidates) > 12 else "")
    return ValueError(f"Unknown {kind} {label!r}. Choose from: {listed or '(there are none)'}.")


def choose(wanted: str | Iterable[str] | None, known: Sequence[str], kind: str) -> list[int]:
    """The places in ``known`` of the ``wanted`` labels, whatever their spacing; all places for None."""
    if wanted is None:
        return list(range(len(known)))
    places = {_tight(label): at for at, label in enumerate(known)} | {label: at for at, label in enumerate(known)}
    found = []
    for label in [wanted] if isinstance(wanted, str) else wanted:
        if (place := places.get(label, places.get(_tight(str(label))))) is None:
            raise unknown(kind, label, known)
        found.append(place)
    return found


@dataclass(frozen=True)
class Block:
    """A named array with coordinate names on each axis.

    ``pattern`` says which entries of the last two axes are distinct: all of them, one per symmetric
    pair, or the lower triangle. A ragged array is a vector whose coordinates are tuples of names. The entries of a
    ``binary`` array are 0 or 1.
    """

    name: str
    axes: tuple[Sequence[str] | Sequence[tuple[str, ...]] | range, ...] = ()
    pattern: Pattern = "full"
    binary: bool = False

    @classmethod
    def of_shape(
        cls,
        name: str,
        shape: tuple[int, ...],
        coords: Sequence[Sequence[object]] | None = None,
        pattern: Pattern = "full",
    ) -> Block:
        """A block labelled by ``coords``, one sequence per axis, or else by positions from 0."""
        if coords is None:
            return cls(name, tuple(map(range, shape)), pattern)
        axes = tuple(tuple(map(str, axis)) for axis in coords)
        if tuple(len(set(axis)) for axis in axes) != shape or tuple(map(len, axes)) != shape:
            raise ValueError(
                f"coords[{name!r}] needs one list of distinct names per axis of shape {shape}; got {coords!r}."
            )
        return cls(name, axes, pattern)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @cached_property
    def distinct(self) -> np.ndarray:
        """Flat indices of the entries that have a label of their own."""
        if self.pattern == "full":
            return np.arange(math.prod(self.shape))
        triangle = np.triu if self.pattern == "symmetric" else np.tril
        return np.flatnonzero(triangle(np.ones(self.shape, bool)))

    @cached_property
    def slots(self) -> np.ndarray:
        """For each entry, its place in ``distinct``; -1 above the diagonal of a lower triangle."""
        slots = np.full(self.shape, -1)
        slots.flat[self.distinct] = np.arange(len(self.distinct))
        return np.maximum(slots, slots.swapaxes(-1, -2)) if self.pattern == "symmetric" else slots

    def label(self, flat_index: int) -> str:
        """The label of one entry."""
        if not self.axes:
            return quote(self.name)
        index = np.unravel_index(flat_index, self.shape)
        names = (coordinate_label(axis[int(at)]) for axis, at in zip(self.axes, index, strict=True))
        return f"{quote(self.name)}[{','.join(names)}]"

    def labels(self) -> list[str]:
        """The label of every entry."""
        names = itertools.product(*(map(coordinate_label, axis) for axis in self.axes))
        return [f"{quote(self.name)}[{','.join(entry)}]" for entry in names] if self.axes else [quote(self.name)]

    def locate(self, coordinates: Sequence[str]) -> int | None:
        """The flat index of the entry with these coordinate names, if there is one."""
        names: Sequence[Any] = [tuple(coordinates)] if len(self.axes) == 1 < len(coordinates) else coordinates
        try:
            index = [
                axis.index(int(name) if isinstance(axis, range) and isinstance(name, str) else name)
                for axis, name in zip(self.axes, names, strict=True)
            ]
        except ValueError:
            return None
        flat_index = int(np.ravel_multi_index(index, self.shape))
        return None if self.pattern == "lower" and self.slots.flat[flat_index] < 0 else flat_index


def resolve(label: str, blocks: Mapping[str, Block], kind: str) -> tuple[Block, int | None]:
    """Find the block that ``label`` names, and the flat index of its entry (None for the whole array)."""
    if not isinstance(label, str):
        raise TypeError(f"A {kind} is named by a string, such as 'beta[x]'; got {label!r}.")
    text = label.strip()
    if _unquote(text) in blocks:
        return blocks[_unquote(text)], None
    opening = [position for position, character in top_level(text) if character == "["]
    if opening and text.endswith("]") and (block := blocks.get(_unquote(text[: opening[-1]].strip()))):
        flat_index = block.locate([_unquote(part) for part in split_commas(text[opening[-1] + 1 : -1])])
        if flat_index is not None:
            return block, flat_index
        # A formula's terms are respaced when it is read.
        for at in block.distinct:
            if _tight(block.label(at)) == _tight(text):
                return block, int(at)
        raise unknown(kind, label, map(block.label, block.distinct))
    entries = (block.label(at) for block in blocks.values() if block.axes for at in block.distinct[:200])
    raise unknown(kind, label, itertools.chain(blocks, entries))
