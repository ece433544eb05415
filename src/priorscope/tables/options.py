"""What a user can say about a data file, and how large it may be."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from priorscope.core.checks import whole_number
from priorscope.core.labels import unknown

MAX_BYTES = 2**30  # on disk, and once unpacked
MAX_CELLS = 50_000_000


@dataclass(frozen=True)
class ReadOptions:
    """The keyword arguments of ``read_table``, checked."""

    columns: Sequence[str] = ()
    text: Sequence[str] = ()
    missing: Sequence[str | float] = ()
    incomplete: str = "keep"
    decimal: str | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    skip_rows: Sequence[int] = ()

    def __post_init__(self) -> None:
        _require_list(self.columns, "columns", str, '["price", "area"]')
        _require_list(self.text, "text", str, '["postcode"]')
        _require_list(self.missing, "missing", str | int | float, '["-999"]')
        _require_list(self.skip_rows, "skip_rows", int, "[2]")
        for name in ("decimal", "separator", "encoding", "sheet"):
            if not isinstance(value := getattr(self, name), str | None):
                raise TypeError(f"{name} must be a string; got {value!r}.")
        if self.incomplete not in ("keep", "drop", "refuse"):
            raise unknown("value of incomplete:", self.incomplete, ("keep", "drop", "refuse"))
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ","; got {self.decimal!r}.')
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(f'separator must be one character, such as ";" or "\\t"; got {self.separator!r}.')
        if self.header_row is not None:
            whole_number(self.header_row, "header_row", 1, MAX_CELLS)


def _require_list(value: Any, name: str, kind: Any, example: str) -> None:
    if not isinstance(value, list | tuple | range) or not all(isinstance(item, kind) for item in value):
        raise TypeError(f"{name} must be a list such as {example}; got {value!r}.")


def check_size(*, size: int = 0, cells: int = 0) -> None:
    """Refuse a table of too many bytes or cells."""
    for amount, limit, unit in ((size, MAX_BYTES, "bytes"), (cells, MAX_CELLS, "cells")):
        if amount > limit:
            raise ValueError(
                f"It has {amount:,} {unit}, and the limit is {limit:,}. Save only the rows and columns that you need."
            )
