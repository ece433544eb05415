"""Find the table among the rows of a text file or a sheet."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from priorscope.tables.names import fold
from priorscope.tables.options import ReadOptions, check_size
from priorscope.tables.values import as_text, is_number

Row = tuple[int, list[Any]]  # the number that an editor or spreadsheet shows, and the cells

_SAMPLE_ROWS = 500
_SUMMARY = re.compile(r"(grand )?totals?:?|sum|mean|average")


def arrange(rows: Iterable[Row], options: ReadOptions, names: Sequence[str], notes: list[str]) -> pd.DataFrame:
    """The cells below the header, under their column names and indexed by row number."""
    skipped, filled, empty = set(options.skip_rows), [], []
    for row in rows:
        if row[0] in skipped:
            continue
        if any(map(_is_filled, row[1])):
            filled.append(row)
        else:
            empty.append(row[0])
    if not filled:
        raise ValueError("It is empty.")

    at = _named_header(filled, options.header_row) if options.header_row else _find_header(filled, names)
    (header_row, header), body = filled[at], filled[at + 1 :]
    if not body:
        raise ValueError(f"It has no data below the column names in row {header_row}.")
    if at and not options.header_row:
        notes.append(f"The column names are in row {header_row}; what is above them was skipped.")
    if gaps := [number for number in empty if header_row < number < body[-1][0]]:
        notes.append(f"Skipped {len(gaps):,} empty row(s), first row {gaps[0]}.")
    _note_summary_row(body, notes)
    return _frame(header, body)


def _is_filled(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _filled_places(cells: list[Any]) -> set[int]:
    return {at for at, cell in enumerate(cells) if _is_filled(cell)}


def _named_header(rows: list[Row], header_row: int) -> int:
    for at, (number, _) in enumerate(rows):
        if number == header_row:
            return at
    raise ValueError(f"header_row is {header_row}, but that row is empty or skipped. Rows are counted from 1.")


def _find_header(rows: list[Row], names: Sequence[str]) -> int:
    """The row above the numbers with the most of ``names``, and of those the first that spans the table."""
    sample = [cells for _, cells in rows[:_SAMPLE_ROWS]]
    counts = Counter(at for cells in sample for at in _filled_places(cells))
    # R and pandas leave the first column, of row labels, without a name.
    usual = {at for at, count in counts.items() if 2 * count > len(sample)} - {0}
    wanted, scores = set(map(fold, names)), []
    for cells in sample:
        spans = usual <= _filled_places(cells)
        scores.append((len(wanted.intersection(fold(as_text(cell)) for cell in cells)), spans))
        if spans and any(map(is_number, cells)):
            break
    at = scores.index(max(scores))
    numbers = [cell for cell in sample[at] if is_number(cell)]
    if numbers and scores[at][0] < 2:
        raise ValueError(
            f"Cannot tell which row names the columns: row {rows[at][0]} is the first full one, and it has the number "
            f"{as_text(numbers[0])}. Add a row of names, or point to it, as in header_row = {rows[0][0]}."
        )
    return at


def _note_summary_row(body: list[Row], notes: list[str]) -> None:
    number, cells = body[-1]
    earlier = {cell for _, row in body[-4:-1] for cell in row}
    for cell in cells:
        if cell not in earlier and _SUMMARY.fullmatch(fold(as_text(cell))):
            notes.append(f"The last row, {cell!r}, is read as data. To leave it out, set skip_rows = [{number}].")


def _frame(header: list[Any], body: list[Row]) -> pd.DataFrame:
    names = [unicodedata.normalize("NFC", " ".join(as_text(cell).split())) for cell in header]
    named = max(_filled_places(header)) + 1
    for number, cells in body:
        if len(cells) < named or any(map(_is_filled, cells[len(names) :])):
            raise ValueError(
                f"Row {number} has {len(cells)} field(s), but the header has {named}. Mend the row, or leave it out "
                f'with skip_rows = [{number}]. If all rows are split wrongly, set the separator, as in separator = ";".'
            )
    check_size(cells=len(body) * len(names))
    frame = pd.DataFrame([cells[: len(names)] for _, cells in body], [number for number, _ in body], dtype=object)
    kept = [at for at in frame.columns if names[at] or any(map(_is_filled, frame[at].dropna()))]
    return frame[kept].set_axis([names[at] or f"column_{at + 1}" for at in kept], axis=1)
