"""One reader per file format. Each gives a frame of raw cells, indexed by the file's own row numbers."""

import csv
import io
import struct
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from priorscope.core.labels import unknown
from priorscope.tables.decode import decode
from priorscope.tables.layout import Row, arrange
from priorscope.tables.names import fold
from priorscope.tables.options import ReadOptions, check_size
from priorscope.tables.values import as_text, is_number

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 60, 100_000


def read_cells(path: Path, options: ReadOptions, names: Sequence[str], notes: list[str]) -> pd.DataFrame:
    """The table in ``path``. ``names`` help to find its header; ``notes`` collects what the user should know.

    ``attrs["decimal"]`` is the decimal mark that the format makes likely, if there is one.
    """
    suffix = path.suffix.lower()
    if suffix not in _FORMATS:
        raise ValueError(f"Its extension must name its format: one of {', '.join(_FORMATS)}.")
    reader, applicable = _FORMATS[suffix]
    for option in sorted({*_TEXT_OPTIONS, *_EXCEL_OPTIONS} - set(applicable)):
        if getattr(options, option):
            raise ValueError(f"The option {option} does not apply to a {suffix} file. Remove it.")
    check_size(size=path.stat().st_size)
    return reader(path, options, names, notes)


def _read_text(path: Path, options: ReadOptions, names: Sequence[str], notes: list[str]) -> pd.DataFrame:
    from clevercsv import Detector

    try:
        text, encoding = decode(path.read_bytes(), options.encoding)
    except (UnicodeError, LookupError) as error:
        raise ValueError(f'Cannot read it as text: {error}. Name its encoding, as in encoding = "cp1250".') from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"Row {line} has a NUL character. Remove it, or name the file's encoding with encoding.")
    if not (options.encoding or text.isascii() or encoding.lower().startswith("utf")):
        notes.append('Read as Windows-1252. If accents look wrong, name the encoding, as in encoding = "cp1250".')

    sample = "\n".join(text[:_SAMPLE_CHARACTERS].split("\n")[:_SAMPLE_LINES])
    separator = options.separator or getattr(Detector().detect(sample, delimiters=",;\t|"), "delimiter", "") or ","
    check_size(cells=text.count(separator) + text.count("\n"))
    cells = arrange(_split(text, separator), options, names, notes)
    # Semicolons and tabs are also what spreadsheets write where 1.234 is over a thousand.
    cells.attrs["decimal"] = "." if separator == "," else None
    return cells


def _split(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"Cannot split row {number}: {error}. Look for an unmatched quotation mark.") from None


def _read_excel(path: Path, options: ReadOptions, names: Sequence[str], notes: list[str]) -> pd.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_size(size=sum(member.file_size for member in archive.infolist()))
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet = _open_sheet(book, options.sheet) if options.sheet else _choose_sheet(book, names, notes)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot read it as a workbook: {error}. Save it again, or export it as CSV.") from None
    rows = enumerate(sheet.to_python(preserve_errors=True), (sheet.start or (0, 0))[0] + 1)
    return arrange(((number, list(map(_excel_cell, cells))) for number, cells in rows), options, names, notes)


def _choose_sheet(book: Any, names: Sequence[str], notes: list[str]) -> Any:
    """Of the visible sheets that hold numbers, the one with the most of ``names``."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [
        sheet
        for about in book.sheets_metadata
        if about.visible == SheetVisibleEnum.Visible and about.typ == SheetTypeEnum.WorkSheet
        if (sheet := _open_sheet(book, about.name)).height
    ]
    if not sheets:
        raise ValueError("It is empty.")
    wanted, scores = set(map(fold, names)), []
    for sheet in sheets:
        cells = [_excel_cell(cell) for row in sheet.to_python(nrows=_SAMPLE_LINES) for cell in row]
        scores.append((any(map(is_number, cells)), len(wanted.intersection(fold(as_text(cell)) for cell in cells))))
    best, *rivals = (sheet for sheet, score in zip(sheets, scores, strict=True) if score == max(scores))
    if rivals:
        listed = ", ".join(repr(sheet.name) for sheet in sheets)
        raise ValueError(f'It has several sheets: {listed}. Choose one, as in sheet = "{best.name}".')
    if len(sheets) > 1:
        notes.append(f"Read the sheet {best.name!r}, one of {len(sheets)}.")
    return best


def _open_sheet(book: Any, name: str) -> Any:
    if name not in book.sheet_names:
        raise unknown("sheet", name, book.sheet_names)
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    check_size(cells=sheet.height * sheet.width)
    return sheet


def _excel_cell(cell: Any) -> str | float:
    """A stored number stays one, so that no decimal mark is ever in doubt. All else is read like typed text."""
    return float(cell) if type(cell) in (int, float) else str(getattr(cell, "value", cell))


def _read_stata(path: Path, options: ReadOptions, names: Sequence[str], notes: list[str]) -> pd.DataFrame:
    try:
        with pd.read_stata(path, iterator=True, convert_categoricals=False) as reader:
            frame, labels = reader.read(), reader.value_labels()
    except (ValueError, struct.error, StopIteration, KeyError, IndexError) as error:
        raise ValueError(f"Cannot read it as a Stata file: {error}. Save it again, or export it as CSV.") from None
    check_size(cells=frame.size)
    if labels:
        notes.append(
            f"Columns with value labels ({', '.join(labels)}) hold their numeric codes. "
            "In a formula, write C(name) for a category."
        )
    return _numbered(frame, options)


def _read_parquet(path: Path, options: ReadOptions, names: Sequence[str], notes: list[str]) -> pd.DataFrame:
    from pyarrow import ArrowException, parquet

    try:
        with path.open("rb") as file:
            stored = parquet.ParquetFile(file)
            about = stored.metadata
            size = sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups))
            check_size(size=size, cells=about.num_rows * about.num_columns)
            frame = stored.read().to_pandas()
    except ArrowException as error:
        raise ValueError(f"Cannot read it as a Parquet file: {error}") from None
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return _numbered(frame.reset_index(named) if named else frame, options)


def _numbered(frame: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    frame = frame.set_axis(range(1, len(frame) + 1)).set_axis([str(name).strip() for name in frame.columns], axis=1)
    return frame[~frame.index.isin(options.skip_rows)]


_TEXT_OPTIONS = ("separator", "encoding", "header_row")
_EXCEL_OPTIONS = ("sheet", "header_row")
_FORMATS: dict[str, tuple[Callable[..., pd.DataFrame], tuple[str, ...]]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat"), (_read_text, _TEXT_OPTIONS)),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), (_read_excel, _EXCEL_OPTIONS)),
    ".dta": (_read_stata, ()),
    **dict.fromkeys((".parquet", ".pq"), (_read_parquet, ())),
}
