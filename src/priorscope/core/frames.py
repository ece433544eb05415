"""From a data frame and a formula, or column names, to checked arrays."""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from priorscope.core.columns import cancelling_columns
from priorscope.core.formula_code import hide_names, show_names, with_fixed_summaries, with_hidden_names
from priorscope.core.labels import unknown
from priorscope.core.memory import gigabytes, require_memory

MAX_COEFFICIENTS = 2000
_COPIES = 4  # of a design, at the peak of building a model


class Equation(NamedTuple):
    response: str
    terms: list[str]
    y: np.ndarray
    x: np.ndarray
    formula: str
    specs: tuple[Any, Any]  # formulaic's encodings of the response and of the terms, under the names of hide_names
    groups: dict[str, list[int]]  # the places of each of the formula's terms, such as C(region)
    relative: frozenset[str] = frozenset()  # the encodings' columns that depend on other rows, as a rank does

    def at(self, frame: pd.DataFrame) -> tuple[np.ndarray | None, np.ndarray]:
        """The response, if ``frame`` has it, and the design at new rows, encoded as the first ones were."""
        response = [frame.get(name) for name in variables(self.specs[0])]
        known = all(column is not None and column.notna().any(axis=None) for column in response)
        y = self.encode(self.specs[0], frame, "Response")[:, 0] if known else None
        return y, self.encode(self.specs[1], frame)

    def encode(self, spec: Any, frame: pd.DataFrame, kind: str = "Term") -> np.ndarray:
        from formulaic.errors import DataMismatchWarning, FormulaicError

        for name in variables(spec):
            checked_column(frame, name)
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="error", category=DataMismatchWarning):
                matrix = spec.get_model_matrix(_for_formulaic(frame, self.formula), context={})
        except (FormulaicError, DataMismatchWarning) as error:
            cause = show_names(str(error).split(". ")[0])
            raise ValueError(f"The new data do not fit {self.formula!r}: {cause}.") from None
        values, relative = _as_floats(matrix, frame, kind), self.relative.intersection(spec.column_names)
        if relative and not np.array_equal(values, self.x if kind == "Term" else self.y[:, None]):
            raise ValueError(
                f"{kind} {show_names(min(relative))!r} depends on the other rows, so it would mean something else in "
                "new data. Make it a column of the data, and of the new data."
            )
        return values


def as_frame(data: Any) -> pd.DataFrame:
    """``data`` as a pandas frame with at least one row."""
    if isinstance(data, Mapping):
        data = pd.DataFrame(data)
    elif hasattr(data, "to_pandas") and not isinstance(data, pd.DataFrame):
        data = data.to_pandas()
    if not isinstance(data, pd.DataFrame):
        raise TypeError(f"data must be a data frame or a mapping of columns; got {type(data).__name__}.")
    if data.empty:
        raise ValueError("data has no rows.")
    return data


def refuse_rows(bad: np.ndarray, frame: pd.DataFrame, problem: str, remedy: str) -> None:
    """Raise an error that counts the ``bad`` rows and names the first, if there are any."""
    if bad.any():
        raise ValueError(f"{problem} in {bad.sum():,} row(s), first at index {frame.index[bad.argmax()]}. {remedy}")


def checked_column(frame: pd.DataFrame, name: Any) -> pd.Series:
    """The one column of this name, which must have no missing value."""
    if name not in frame.columns:
        raise unknown("column", name, map(str, frame.columns))
    column = frame[name]
    if isinstance(column, pd.DataFrame):
        raise ValueError(f"data has several columns named {name!r}. Rename or drop all but one.")
    refuse_rows(column.isna().to_numpy(), frame, f"Column {name!r} is missing (NaN)", "Drop or impute those rows.")
    return column


def _finite(values: np.ndarray, frame: pd.DataFrame, name: str) -> np.ndarray:
    refuse_rows(~np.isfinite(values), frame, f"{name} is NaN or infinite", "Drop or mend those rows.")
    return values


def numeric_columns(frame: pd.DataFrame, names: Sequence[Any], argument: str) -> np.ndarray:
    """The named columns as finite floats, shaped (rows, columns)."""
    if isinstance(names, str) or len(set(names)) != len(names):
        raise ValueError(f"{argument} must be a list of distinct column names; got {names!r}.")
    values = np.empty((len(frame), len(names)))
    for at, name in enumerate(names):
        column = checked_column(frame, name)
        if not pd.api.types.is_numeric_dtype(column):
            raise ValueError(f"Column {name!r} must be numeric, but holds {column.dtype}, such as {column.iloc[0]!r}.")
        values[:, at] = _finite(column.to_numpy(float), frame, f"Column {name!r}")
    return values


def parse_formula(formula: str, frame: pd.DataFrame) -> Any:
    """formulaic's reading of a formula, or of one side, on these columns."""
    from formulaic import Formula

    available = list(with_hidden_names(frame.iloc[:0]).columns)
    return Formula.from_spec(
        hide_names(formula, frame.columns), context={"__formulaic_variables_available__": available}
    )


def variables(parsed: Any) -> list[str]:
    """The names that a parsed formula or an encoding reads from the data."""
    return sorted(map(show_names, parsed.required_variables))


def read_formula(formula: str, frame: pd.DataFrame) -> Equation:
    """The response and design matrix of ``"y ~ x1 + x2"``. No row is ever dropped."""
    from formulaic import model_matrix
    from formulaic.errors import FormulaicError

    if not isinstance(formula, str) or formula.count("~") != 1:
        raise ValueError(f"A formula looks like 'y ~ x1 + x2'; got {formula!r}.")
    try:
        parsed = parse_formula(formula, frame)
        for name in variables(parsed):
            if name in frame.columns or not is_in_call(name, formula):
                _refuse_numbers_as_text(checked_column(frame, name), formula)
                _refuse_bare_dates(frame[name], formula)
        _refuse_large_design(parsed, frame, formula)
        ready = _for_formulaic(frame, formula)
        with np.errstate(all="ignore"):
            response, design = model_matrix(parsed, ready, na_action="ignore", context={})
    except (FormulaicError, SyntaxError, LookupError) as error:
        raise ValueError(f"Cannot read the formula {formula!r}: {show_names(error)}") from None
    if not (hasattr(response, "shape") and hasattr(design, "shape")):
        raise ValueError(f"The formula {formula!r} has several parts. Remove the |; write a group as C(group).")
    if response.shape[1] != 1:
        given = list(map(show_names, response.columns[:4]))
        raise ValueError(f"The response of {formula!r} must be one numeric column; it gives {given}.")
    if not 0 < design.shape[1] <= MAX_COEFFICIENTS:
        raise ValueError(f"{formula!r} gives {design.shape[1]:,} terms; there must be 1 to {MAX_COEFFICIENTS:,}.")
    x, y = _as_floats(design, frame, "Term"), _as_floats(response, frame, "Response")[:, 0]
    terms = list(map(show_names, design.columns))
    _refuse_cancellation(x, terms)
    with np.errstate(all="ignore"):
        specs = (with_fixed_summaries(response.model_spec, ready), with_fixed_summaries(design.model_spec, ready))
        relative = _relative_columns(specs[0], ready, y[:, None]) | _relative_columns(specs[1], ready, x)
    groups = {show_names(term): list(places) for term, places in design.model_spec.term_indices.items()}
    return Equation(show_names(response.columns[0]), terms, y, x, formula, specs, groups, relative)


def _refuse_cancellation(x: np.ndarray, terms: Sequence[str]) -> None:
    """Such terms would count as collinear, so the prior and not the data would decide between them."""
    if len(places := cancelling_columns(x)):
        raise ValueError(
            f"The terms {', '.join(terms[at] for at in places[:6])} cancel to over seven digits, as powers of a "
            "calendar year do, and what tells them apart would be lost in rounding. Subtract a base, as in "
            "I((year - 2000)**3); or write poly(year, 3); or drop one of them."
        )


def _relative_columns(spec: Any, ready: pd.DataFrame, values: np.ndarray) -> frozenset[str]:
    """The columns that come out differently when a few rows are encoded without the others."""
    from formulaic.errors import FormulaicError

    codes = [factor.expr for factor in spec.factors if factor.eval_method.value == "python"]
    if not any("." in code or "[" in code for code in codes):
        return frozenset()  # formulaic's own functions go row by row, or remember the first data
    rows = np.unique(np.linspace(0, len(ready) - 1, 5).astype(int))[::-1]
    try:
        alone = spec.get_model_matrix(ready.iloc[rows], context={}).to_numpy(float, na_value=np.nan)
    except FormulaicError, ValueError:
        return frozenset(spec.column_names)
    same = np.abs(alone - values[rows]) <= 1e-6 * np.abs(values).max(0)
    return frozenset(name for name, kept in zip(spec.column_names, same.all(0), strict=True) if not kept)


def read_terms(terms: Any, frame: pd.DataFrame, argument: str) -> Equation:
    """The design of a formula without a response, such as ``"x1 + x2"``."""
    if not isinstance(terms, str) or "~" in terms.strip().removeprefix("~"):
        raise ValueError(f"{argument} has no response, as in 'x1 + x2'; got {terms!r}.")
    return read_formula(f"1 ~ {terms.strip().removeprefix('~')}", frame)


def _refuse_large_design(parsed: Any, frame: pd.DataFrame, formula: str) -> None:
    """Count the dummies before they are made: a column of identifiers can ask for terabytes."""

    @cache
    def least_columns(factor: str) -> int:
        wrapped = re.match(r"C\(\s*`?(.+?)`?\s*[,)]", factor)
        column = frame.get(show_names(wrapped[1] if wrapped else factor))
        is_category = isinstance(column, pd.Series) and (wrapped or not pd.api.types.is_numeric_dtype(column))
        return max(column.nunique() - 1, 1) if is_category else 1

    sides = [side for side in (getattr(parsed, "lhs", ()), getattr(parsed, "rhs", ())) if not isinstance(side, tuple)]
    widths = [sum(math.prod(least_columns(factor.expr) for factor in term.factors) for term in side) for side in sides]
    terms, remedy = max(widths, default=0), "Merge a category's levels, or give it to ps.models.panel as the group."
    what, size = f"{formula!r}, with at least {terms:,} terms on {len(frame):,} rows,", 8 * len(frame) * terms
    if terms > MAX_COEFFICIENTS:
        raise ValueError(f"{what} would take {gigabytes(size)}; the limit is {MAX_COEFFICIENTS:,} terms. {remedy}")
    require_memory(_COPIES * size, what, remedy)


def _as_floats(matrix: pd.DataFrame, frame: pd.DataFrame, kind: str) -> np.ndarray:
    values = np.array(matrix.to_numpy(float, na_value=np.nan))
    for name, column in zip(matrix.columns, values.T, strict=True):
        _finite(column, frame, f"{kind} {show_names(name)!r}")
    return values


def row_names(index: pd.Index) -> Sequence[str] | range:
    """Rows go by their index where that tells them apart, and else by position."""
    if isinstance(index, pd.RangeIndex):
        return range(index.start, index.stop, index.step)
    names = index.to_flat_index().map(lambda name: "-".join(map(str, name)) if isinstance(name, tuple) else name)
    names = names.astype(str)
    return tuple(names) if names.is_unique else range(len(index))


def _for_formulaic(frame: pd.DataFrame, formula: str) -> pd.DataFrame:
    """Integer columns as floats, so that their products cannot wrap around; categories keep their names.

    Nullable text becomes plain text, which formulaic would otherwise take for numbers, and odd names are hidden.
    """
    texts = (name for name, kind in frame.dtypes.items() if str(name) in formula and pd.api.types.is_string_dtype(kind))
    frame = frame.astype(dict.fromkeys(texts, object))
    categories = " ".join(re.findall(r"\bC\((.*?)\)", formula))
    used = (name for name in frame.select_dtypes("integer") if str(name) in formula)
    numbers = (name for name in used if not re.search(rf"(?<!\w){re.escape(str(name))}(?!\w)", categories))
    return with_hidden_names(frame.astype(dict.fromkeys(numbers, float)))


def is_in_call(name: str, formula: str) -> bool:
    """Whether formulaic's "variable" may be a function or an expression, which it resolves by itself."""
    return f"{name}(" in formula or (not name.isidentifier() and f"`{name}`" not in formula)


def _refuse_bare_dates(column: pd.Series, formula: str) -> None:
    is_date = column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype)
    if is_date and re.search(rf"[~+*:]\s*`?{re.escape(str(column.name))}`?\s*($|[-+*:])", formula):
        raise ValueError(
            f"Column {column.name!r} holds dates. For a trend, add a column of numbers, such as the years; "
            f"for a dummy at each date, write C({column.name})."
        )


def _refuse_numbers_as_text(column: pd.Series, formula: str) -> None:
    """A numeric column that was read as text would silently become hundreds of dummies."""
    if pd.api.types.is_numeric_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype):
        return
    levels = pd.Series(column.unique()).astype(str)
    numeric = levels.str.fullmatch(r"\s*[-+$]?[\d.,\s]*\d[\d.,\s]*([eE][-+]?\d+)?%?\s*")
    if numeric.mean() > 0.5 and f"C({column.name}" not in formula and f"C(`{column.name}`" not in formula:
        odd = levels[pd.to_numeric(levels, errors="coerce").isna()]
        raise ValueError(
            f"Column {column.name!r} looks numeric but is text, such as {(odd if len(odd) else levels).iloc[0]!r}. "
            f"Convert it, or write C({column.name}) if it is a category."
        )
