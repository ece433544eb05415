"""A response that is a category, and rows that stand for several observations."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from priorscope.core.frames import Equation, checked_column, numeric_columns, read_formula, refuse_rows

MAX_CATEGORIES = 50
MAX_COUNTED_ROWS = 20_000_000


class Categories(NamedTuple):
    """``column`` is None if the response is an expression, whose values are then the levels."""

    column: str | None
    levels: tuple[Any, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"{level:g}" if isinstance(level, float) else str(level) for level in self.levels)

    def positions(self, values: Any, frame: pd.DataFrame) -> np.ndarray:
        found = pd.Index(self.levels, dtype=object).get_indexer(pd.Index(np.asarray(values), dtype=object))
        if (found < 0).any():
            problem = f"The response is {np.asarray(values, object)[found.argmin()]!r} or another unknown category"
            refuse_rows(found < 0, frame, problem, f"The categories are {', '.join(self.names)}.")
        return found.astype(float)

    def at(self, equation: Equation, frame: pd.DataFrame) -> tuple[np.ndarray | None, np.ndarray]:
        """As ``equation.at``, with the response as its categories' positions."""
        if self.column is None:
            y, x = equation.at(frame)
            return None if y is None else self.positions(y, frame), x
        known = self.column in frame and frame[self.column].notna().any()
        y = self.positions(checked_column(frame, self.column), frame) if known else None
        return y, equation.encode(equation.specs[1], frame)


def read_categories(formula: str, frame: pd.DataFrame, given: Any, *, binary: bool) -> tuple[Equation, Categories]:
    """The equation, with y as positions among the categories."""
    name = formula.partition("~")[0].strip().strip("`") if isinstance(formula, str) else None
    if name in frame.columns:
        column = checked_column(frame, name)
        categories = Categories(name, _levels(column, given, binary))
        return read_formula(formula, frame.assign(**{str(name): categories.positions(column, frame)})), categories
    equation = read_formula(formula, frame)
    categories = Categories(None, _levels(pd.Series(equation.y, name=equation.response), given, binary))
    return equation._replace(y=categories.positions(equation.y, frame)), categories


def _levels(column: pd.Series, given: Any, binary: bool) -> tuple[Any, ...]:
    is_numeric, declared = pd.api.types.is_numeric_dtype(column), isinstance(column.dtype, pd.CategoricalDtype)
    seen = column.drop_duplicates().sort_values(key=None if is_numeric or declared else _spelling).tolist()
    if given is not None:
        if isinstance(given, str) or not isinstance(given, Sequence) or len(set(given)) < len(given):
            raise ValueError(f"categories must list the response's distinct values, lowest first; got {given!r}.")
        levels = list(given)
    elif binary and is_numeric and set(seen) <= {0, 1}:
        levels = [False, True] if pd.api.types.is_bool_dtype(column) else [0, 1]
    elif binary or is_numeric:
        levels = seen
    elif declared and column.cat.ordered:
        levels = column.cat.categories.tolist()
    else:
        raise ValueError(
            f"The order of the categories of {column.name!r} is not known. List them, lowest first, as in "
            f"categories={seen[:MAX_CATEGORIES]}."
        )
    if not 2 <= len(levels) <= (2 if binary else MAX_CATEGORIES):
        wanted, remedy = ("two values", "ordered_probit") if binary else (f"2 to {MAX_CATEGORIES} values", "tobit")
        remedy = f" Recode it, or use linear or {remedy}." if len(levels) > 2 else ""
        raise ValueError(
            f"The response {column.name!r} must take {wanted}; it has {len(levels):,}: {levels[:4]}.{remedy}"
        )
    if not binary and (empty := [level for level in levels if level not in seen]) and set(seen) <= set(levels):
        raise ValueError(f"No row of {column.name!r} is in the category {empty[0]!r}. Leave it out of the categories.")
    return tuple(levels)


def _spelling(column: pd.Series) -> pd.Series:
    return column.astype(str).str.casefold()


def repeat_new_rows(counts: str | None) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """New rows without the column of counts stand for one observation each."""
    return lambda frame: repeat_rows(frame, counts if counts in frame else None)


def repeat_rows(frame: pd.DataFrame, counts: str | None) -> pd.DataFrame:
    """Each row as many times as its count says."""
    if counts is None:
        return frame
    if not isinstance(counts, str):
        raise TypeError(f"counts must be the name of a column; got {type(counts).__name__}.")
    values = numeric_columns(frame, [counts], "counts")[:, 0]
    refuse_rows((values < 0) | (values % 1 != 0), frame, f"The count {counts!r} is no whole number of rows", "Mend it.")
    if not 0 < values.sum() <= MAX_COUNTED_ROWS:
        raise ValueError(f"The counts sum to {values.sum():,.0f}; they must sum to between 1 and {MAX_COUNTED_ROWS:,}.")
    return frame.iloc[np.repeat(np.arange(len(frame)), values.astype(int))]
