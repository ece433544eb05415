"""Decide whether a column holds numbers or text, and read its cells."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# The first are missing anywhere. The others only among numbers: in text, NA may be Namibia.
_MISSING = ("", ".", "..", "n/a", "#n/a", "<na>", "nan", "null")
_MISSING_NUMBER = (*_MISSING, "na", "n.a.", "none", "missing", "-nan", "...", "-", "--", "–", "—", "?", ":")
_STATA_MISSING = r"\.[a-z]"
_LOOKALIKES = {"\u00a0": " ", "\u2009": " ", "\u202f": " ", "\u2212": "-"}
_STRING = "string[pyarrow]"


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '][0-9]{{3}})+)"
    return rf"[-+]?(?:(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)"


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_ANY_NUMBER = f"(?:{_NUMBER['.']}|{_NUMBER[',']})"
_BARE = r"^(?:-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)?$"  # as programs write them, or an empty cell
# A number with a currency, unit or footnote: meant as a number, but not safe to read as one.
_CURRENCY = r"(?:[a-z]{0,2}[$€£¥₹]|usd|eur|gbp|chf|cad|aud|nzd|jpy|cny|inr|mxn|sek|nok|dkk|rs\.?|kr\.?) ?"
_UNIT = r"[ %$€£¥)*][^0-9]*|[a-z]{2,3}|[kmg]| ?(?:[ck]?m|ft)[23²³]"
_DECORATED = rf"[-+(<>~]?(?:{_CURRENCY})?{_ANY_NUMBER}(?:{_UNIT})?|[^0-9]*[0-9]+[.,][0-9]+[^0-9]*"


def as_text(cell: Any) -> str:
    """A cell as a spreadsheet shows it."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def is_number(cell: Any) -> bool:
    """Whether a cell is a number, with either decimal mark. In a header, ``inf`` is inflation."""
    return not isinstance(cell, str) or bool(re.fullmatch(f"(?!inf){_ANY_NUMBER}", cell.strip()))


def _matches(cells: pd.Series, pattern: str) -> np.ndarray:
    return cells.str.fullmatch(f"(?:{pattern})").to_numpy(bool)


def _tidy(cells: pd.Series) -> pd.Series:
    cells = cells.astype(_STRING)
    for lookalike, plain in _LOOKALIKES.items():
        cells = cells.str.replace(lookalike, plain, regex=False)
    return cells.str.strip()


class Column:
    """The raw cells of one column, indexed by row number. ``marks`` are the user's own for a missing value."""

    def __init__(self, name: str, cells: pd.Series, marks: Sequence[str | float]) -> None:
        self.name, self._cells, self._marks = name, cells, [as_text(mark).strip().lower() for mark in marks]

    @cached_property
    def _kind(self) -> str:
        return pd.api.types.infer_dtype(self._cells)

    @cached_property
    def _is_written(self) -> np.ndarray:
        """Which cells are strings, as opposed to values that the file stores with a type."""
        if self._kind == "mixed":
            return np.array([isinstance(cell, str) for cell in self._cells])
        return self._cells.notna().to_numpy() & (self._kind == "string")

    @cached_property
    def _written(self) -> pd.Series:
        """The strings that are not marks of a missing number, in lower case."""
        cells = _tidy(self._cells[self._is_written]).str.lower()
        return cells[~(cells.isin([*_MISSING_NUMBER, *self._marks]).to_numpy() | _matches(cells, _STATA_MISSING))]

    @cached_property
    def _stored(self) -> pd.Series:
        return self._cells[~self._is_written].dropna()

    @cached_property
    def _fits(self) -> dict[str, np.ndarray]:
        return {decimal: _matches(self._written, pattern) for decimal, pattern in _NUMBER.items()}

    @property
    def is_plain(self) -> bool:
        """Whether the cells are numbers or strings, as opposed to dates, categories or the like."""
        plain = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")
        return self._kind in plain or bool(self._is_written.any())

    @cached_property
    def is_numeric(self) -> bool:
        """Whether at least half of the distinct values are meant as numbers. True and false count as 1 and 0."""
        if self._is_logical:
            return True
        distinct = self._written.drop_duplicates()
        numbers = _matches(distinct, _DECORATED).sum() + self._stored.nunique()
        return bool(2 * numbers >= len(distinct) + self._stored.nunique())

    @cached_property
    def _is_logical(self) -> bool:
        return bool(len(self._written) and self._written.isin(["true", "false"]).all())

    @cached_property
    def proofs(self) -> dict[str, int]:
        """For each decimal mark, the first row whose number can be read with that mark alone."""
        if not (self.is_plain and self.is_numeric):
            return {}
        alone = {".": self._fits["."] & ~self._fits[","], ",": self._fits[","] & ~self._fits["."]}
        return {decimal: self._written.index[rows.argmax()] for decimal, rows in alone.items() if rows.any()}

    def bare_numbers(self) -> pd.Series | None:
        """A short cut to ``numbers(".")``, if the cells need no tidying and any points are sure to mark decimals."""
        if self._marks or self._kind != "string":
            return None
        cells = pa.array(self._cells, pa.large_string())
        if not pc.all(pc.match_substring_regex(cells, _BARE)).as_py():
            return None
        pointed = self._cells.iloc[pc.indices_nonzero(pc.match_substring(cells, "."))[:100].to_numpy()]
        if len(pointed) and not Column(self.name, pointed, ()).proofs:
            return None
        numbers = pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.float64())
        return pd.Series(numbers.to_numpy(zero_copy_only=False), self._cells.index)

    def decimal_mark(self, neighbours: Iterable[Column], likely: str | None) -> str:
        """The mark that this column's numbers prove, or else that of the file's other columns."""
        if len(self.proofs) > 1:
            raise ValueError(
                f"Column {self.name!r} mixes decimal marks: {' and '.join(map(self._cite, self.proofs.values()))}. "
                "Write all its numbers in one way."
            )
        if self.proofs:
            return next(iter(self.proofs))
        doubtful = self._written[self._fits["."] & self._fits[","] & _matches(self._written, ".*[.,].*")]
        if doubtful.empty or (likely == "." and not _matches(doubtful, ".*,.*").any()):
            return "."
        if len(proved := {decimal for column in neighbours for decimal in column.proofs}) == 1:
            return proved.pop()
        raise ValueError(
            f"Column {self.name!r} is ambiguous: in {self._cite(doubtful.index[0])}, the mark may set off decimals or "
            'thousands. Name the decimal mark: decimal = "." or decimal = ",".'
        )

    def numbers(self, decimal: str) -> pd.Series:
        """The column as floats."""
        values = pd.Series(np.nan, self._cells.index)
        values[self._stored.index] = self._stored.to_numpy(float)
        if self._is_logical:
            values[self._written.index] = (self._written == "true").to_numpy(float)
            return values
        if len(odd := self._written.index[~self._fits[decimal]]):
            others = f" ({len(odd) - 1:,} more rows are like it)" if len(odd) > 1 else ""
            raise ValueError(
                f"Column {self.name!r} holds numbers, but {self._cite(odd[0])} is not a plain one with the decimal "
                f"mark {decimal!r}{others}. Mend it; or list it in missing = [...] if it marks a gap; or leave the row "
                f"out with skip_rows = [{odd[0]}]; or list the column in text = [...] if it is a category."
            )
        values[self._written.index] = _parse(self._written, decimal)
        marks = pd.Series(self._marks, dtype=_STRING)
        return values.mask(values.isin(_parse(marks[_matches(marks, _NUMBER["."])], ".")))

    def text(self, notes: list[str]) -> pd.Series:
        """The column as strings."""
        present = self._cells.dropna()
        cells = _tidy(present if self._kind == "string" else present.map(as_text)).str.normalize("NFC")
        cells = cells[~cells.str.lower().isin([*_MISSING, *self._marks])]
        if (cells == "NA").any() and not _matches(cells, "[A-Z]{2,5}").all():
            notes.append(f'NA in column {self.name!r} is read as text. If it marks a gap, set missing = ["NA"].')
        return pd.Series(cells.to_numpy(object), cells.index).reindex(self._cells.index)

    def _cite(self, row: int) -> str:
        return f"{self._cells[row][:40]!r} in row {row}"


def _parse(numbers: pd.Series, decimal: str) -> np.ndarray:
    for mark in {" ", "'", ".", ","} - {decimal}:
        numbers = numbers.str.replace(mark, "", regex=False)
    return numbers.str.replace(decimal, ".", regex=False).astype("float64[pyarrow]").to_numpy(float)
