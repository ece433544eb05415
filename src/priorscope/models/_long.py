"""Long data: a row for each dimension that is present in a case, such as a brand in a store's week."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from priorscope.core.frames import refuse_rows
from priorscope.core.labels import unknown
from priorscope.models._panel.groups import Groups, read_groups, without_group

MAX_DIMENSIONS = 100
MAX_PADDED_ENTRIES = 2**27
_LISTED_PAIRS = 8


class Layout(NamedTuple):
    """Where each row goes. A case is a unit on one occasion; cases are sorted by unit, then by occasion."""

    units: Groups  # with a code for each row
    cases: Groups  # the same as ``units`` if there are no occasions
    dimensions: tuple[str, ...]
    dimension_codes: np.ndarray  # of each row
    rows: np.ndarray  # (cases, dimensions): each cell's row, or -1 where the dimension is absent

    @property
    def present(self) -> np.ndarray:
        return self.rows >= 0

    @property
    def owners(self) -> np.ndarray:
        """Each case's unit."""
        return self.units.codes[self.rows.max(1)]

    def padded(self, values: np.ndarray) -> np.ndarray:
        """The rows' values as (cases, dimensions, ...), with zeros where a dimension is absent."""
        require_room(len(self.rows), len(self.dimensions), math.prod(values.shape[1:]))
        padded = np.zeros(self.rows.shape + values.shape[1:], values.dtype)
        padded[self.cases.codes, self.dimension_codes] = values
        return padded


class Patterns(NamedTuple):
    """The distinct sets of present dimensions."""

    present: np.ndarray  # (patterns, dimensions)
    codes: np.ndarray  # each case's pattern
    counts: np.ndarray  # of cases


def require_room(cases: int, dimensions: int, columns: int) -> None:
    if cases * dimensions * columns > MAX_PADDED_ENTRIES:
        raise ValueError(
            f"{cases:,} cases with {dimensions:,} dimensions and {columns:,} column(s) are too many: the product of "
            f"the three may be at most {MAX_PADDED_ENTRIES:,}."
        )


def key_columns(key: Any, argument: str) -> list[Any]:
    """The columns of an argument that names one, or lists several."""
    columns = list(key) if isinstance(key, list | tuple) else [key]
    if not columns or any(isinstance(name, bool) or not isinstance(name, str | int) for name in columns):
        raise TypeError(f"{argument} must name a column, or list several; got {key!r}.")
    return columns


def read_key(frame: pd.DataFrame, columns: Sequence[Any]) -> Groups:
    """The combinations of some columns or index levels, in sorted order, named as in ``"store-week"``."""
    parts = [read_groups(frame, column) for column in columns]
    if len(parts) == 1:
        return parts[0]
    codes = parts[0].codes
    for part in parts[1:]:
        _, first, codes = np.unique(codes * len(part.names) + part.codes, return_index=True, return_inverse=True)
    spelled = (np.array(part.names, object)[part.codes[first]] for part in parts)
    names = pd.Index(list(map("-".join, zip(*spelled, strict=True))))
    if not names.is_unique:
        raise ValueError(
            f"Two combinations of {list(columns)} are both spelled {names[names.duplicated()][0]!r}. "
            "Take the hyphens out of their labels."
        )
    return Groups(list(columns), tuple(names), codes)


def read_layout(
    frame: pd.DataFrame, unit: Any, occasion: Any, dimension: Any, known: Sequence[str] | None = None
) -> Layout:
    """``unit`` and ``occasion`` name a column or list several, and ``occasion`` may be None.

    New data give the model's dimensions as ``known``, and need not have them all.
    """
    if isinstance(dimension, bool) or not isinstance(dimension, str | int):
        raise TypeError(f"dimension must name one column, such as that of the brands; got {dimension!r}.")
    owner = key_columns(unit, "unit")
    key = owner + ([] if occasion is None else key_columns(occasion, "occasion"))
    if len({*key, dimension}) <= len(key):
        raise ValueError(f"The columns that place a row must differ; got {[*key, dimension]}.")
    units, own = read_key(frame, owner), read_groups(frame, dimension)
    cases = units if occasion is None else read_key(frame, key)
    if known is None:
        _require_dimensions(frame, own)
        dimensions, codes = own.names, own.codes
    else:
        places = pd.Index(known).get_indexer(own.names)
        if (places < 0).any():
            raise unknown(f"value of {dimension!r}:", own.names[places.argmin()], known)
        dimensions, codes = tuple(known), places[own.codes]
    require_room(len(cases.names), len(dimensions), 1)
    repeated = pd.Index(cases.codes * len(dimensions) + codes).duplicated()
    case, name = cases.names[cases.codes[repeated.argmax()]], dimensions[codes[repeated.argmax()]]
    refuse_rows(
        repeated,
        frame,
        f"Duplicate rows: {dimension} {name!r} appears again for {'-'.join(map(str, key))} {case!r}. Such repeats are",
        "Drop or combine them, or also name the column that tells them apart.",
    )
    rows = np.full((len(cases.names), len(dimensions)), -1)
    rows[cases.codes, codes] = np.arange(len(frame))
    return Layout(units, cases, dimensions, codes, rows)


def _require_dimensions(frame: pd.DataFrame, dimensions: Groups) -> None:
    name = dimensions.column
    if len(dimensions.names) > MAX_DIMENSIONS:
        raise ValueError(
            f"Column {name!r} has {len(dimensions.names):,} values, and the limit is {MAX_DIMENSIONS} dimensions. "
            "Check that it names the brands or alternatives, and not the units."
        )
    if name in frame.columns and isinstance(frame[name].dtype, pd.CategoricalDtype):
        counts = frame[name].value_counts(sort=False)
        remedy = f"Drop it with data[{name!r}].cat.remove_unused_categories()."
        require_observed(counts.to_numpy()[None] > 0, list(map(str, counts.index)), remedy)


def require_observed(present: np.ndarray, dimensions: Sequence[str], remedy: str) -> None:
    """Refuse a dimension that no case has."""
    if not (seen := present.any(0)).all():
        raise ValueError(f"The dimension {dimensions[int(seen.argmin())]!r} is never observed. {remedy}")


def without_keys(frame: pd.DataFrame, formula: Any, *keys: Any) -> pd.DataFrame:
    """The frame for the formula, in which ``.`` must not turn the columns that place a row into terms."""
    for column in itertools.chain(*(key_columns(key, "A key") for key in keys if key is not None)):
        frame = without_group(frame, formula, column)
    return frame


def find_patterns(present: np.ndarray) -> Patterns:
    packed = np.ascontiguousarray(np.packbits(present, axis=1))
    keys = packed.view(f"V{packed.shape[1]}")[:, 0]
    _, first, codes, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    return Patterns(present[first], codes, counts)


def never_together(present: np.ndarray) -> np.ndarray:
    """The pairs of dimensions that no case has both of, as (pairs, 2)."""
    seen = present.astype(float)
    return np.argwhere(np.triu(seen.T @ seen == 0, 1))


def unseen_pairs_notes(present: np.ndarray, dimensions: Sequence[str]) -> list[str]:
    """A note for the model's summary, if some pairs are never seen together."""
    pairs = [f"{dimensions[first]} and {dimensions[second]}" for first, second in never_together(present)]
    more = f"; and {len(pairs) - _LISTED_PAIRS:,} more pairs" * (len(pairs) > _LISTED_PAIRS)
    return [
        f"Never seen together: {'; '.join(pairs[:_LISTED_PAIRS])}{more}. The data only bound how their errors "
        "covary, and the prior decides the rest."
    ] * bool(pairs)
