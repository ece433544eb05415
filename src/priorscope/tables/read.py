"""``read_table``: a data file as a data frame, or a message that says what is in the way."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from priorscope.core.labels import unknown
from priorscope.tables.formats import read_cells
from priorscope.tables.names import match_columns
from priorscope.tables.options import ReadOptions
from priorscope.tables.values import Column

_log = logging.getLogger(__name__)

# Whole numbers stay floats from here on, as a product of two would overflow without a word.
_MAX_INTEGER = 2**31


class Table(NamedTuple):
    frame: pd.DataFrame
    notes: list[str]  # what was skipped, dropped or assumed


def read_table(
    path: str | os.PathLike[str],
    columns: Sequence[str] = (),
    *,
    text: Sequence[str] = (),
    missing: Sequence[str | float] = (),
    incomplete: str = "keep",
    decimal: str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header_row: int | None = None,
    skip_rows: Sequence[int] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Stata or Parquet file.

    The encoding, separator, header and decimal mark are found from the file. Where it is ambiguous, the error
    names the option that settles it. Whatever is skipped or assumed is logged as a warning.

    Parameters
    ----------
    columns
        The columns to read, if not all. They are matched whatever their case and spacing, and named as given here.
    text
        Columns to keep as text although they look numeric, such as postcodes.
    missing
        Marks of a missing value besides the usual ones, such as ``[-999]``.
    incomplete
        What to do with a row that has a missing value: ``"keep"``, ``"drop"`` or ``"refuse"``.
    decimal, separator, encoding, sheet
        Such as ``","``, ``";"``, ``"cp1250"`` and ``"Sheet2"``.
    header_row, skip_rows
        The row of column names, and rows to leave out, counted from 1 as an editor or spreadsheet shows them.
    """
    options = ReadOptions(
        columns, text, missing, incomplete, decimal, separator, encoding, sheet, header_row, skip_rows
    )
    return load_table(Path(path), options).frame


def load_table(path: Path, options: ReadOptions, mentioned: Sequence[str] = (), *, every: bool = False) -> Table:
    """Read a table for a model that mentions some names, not all of which need be columns.

    The columns that match take those names. Unless ``every`` column is used, the others are left as raw cells,
    so that their faults do no harm and their names can still be offered for a misspelt one.
    """
    notes: list[str] = []
    try:
        cells = read_cells(path, options, [*options.columns, *mentioned], notes)
        frame = _interpret(cells, options, mentioned, every, notes)
    except OSError as error:
        raise ValueError(f"Cannot read the data file {path}: {error.strerror or error}.") from None
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None
    notes = [f"{path.name}: {note}" for note in notes]
    for note in notes:
        _log.warning("Note: %s", note)
    return Table(frame, notes)


def _interpret(
    cells: pd.DataFrame, options: ReadOptions, mentioned: Sequence[str], every: bool, notes: list[str]
) -> pd.DataFrame:
    if cells.empty:
        raise ValueError("It has no data.")
    header = list(cells.columns)
    listed, as_text = _require_columns(options.columns, header), set(_require_columns(options.text, header).values())
    used = listed | match_columns(mentioned, header)
    others = {name: at for at, name in enumerate(header) if at not in used.values()}
    if not listed and (every or not used):
        used = dict(sorted((used | match_columns(others, header)).items(), key=lambda entry: entry[1]))

    columns = [Column(name, cells.iloc[:, at], options.missing) for at, name in enumerate(header)]
    values = {}
    for name, at in used.items():
        column = columns[at]
        if at not in as_text and options.decimal != "," and (numbers := column.bare_numbers()) is not None:
            values[name] = numbers
        elif at in as_text or (column.is_plain and not column.is_numeric):
            values[name] = column.text(notes)
        elif column.is_plain:
            values[name] = column.numbers(options.decimal or column.decimal_mark(columns, cells.attrs.get("decimal")))
        else:
            values[name] = cells.iloc[:, at]
    frame = _handle_incomplete(pd.DataFrame(values), options.incomplete, notes)
    frame = frame.astype({name: np.int64 for name in frame.columns if _is_whole(frame[name])})
    if not listed:
        unused = {name: at for name, at in others.items() if name not in used}
        frame = frame.join(cells.iloc[:, list(unused.values())])
    return frame.reset_index(drop=True)


def _require_columns(names: Sequence[str], header: Sequence[str]) -> dict[str, int]:
    places = match_columns(names, header)
    for name in names:
        if name not in places:
            raise unknown("column", name, header)
    return places


def _handle_incomplete(frame: pd.DataFrame, action: str, notes: list[str]) -> pd.DataFrame:
    gaps = frame.isna()
    incomplete = gaps.any(axis=1)
    if action == "keep" or not incomplete.any():
        return frame
    first = incomplete.idxmax()
    count = f"{incomplete.sum():,} of {len(frame):,} rows"
    example = f"first row {first}, in column {gaps.loc[first].idxmax()!r}"
    if incomplete.all():
        worst = gaps.sum().idxmax()
        raise ValueError(f"No row is complete: column {worst!r} has {len(frame) - gaps[worst].sum():,} values.")
    if action == "refuse":
        raise ValueError(
            f'A value is missing in {count}, {example}. Fill them in, or set incomplete = "drop" to leave those rows '
            'out, or incomplete = "keep" for a model that takes missing values.'
        )
    notes.append(f"Dropped {count} for a missing value, {example}.")
    return frame[~incomplete]


def _is_whole(column: pd.Series) -> bool:
    return column.dtype == np.float64 and bool(((column.abs() < _MAX_INTEGER) & (column == column.round())).all())
