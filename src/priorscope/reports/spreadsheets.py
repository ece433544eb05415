"""Tables as CSV files."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Every row, with numbers that read back to the same bits."""
    guarded = frame.rename(columns=_as_text)
    for at, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            guarded.isetitem(at, frame.iloc[:, at].map(_as_text))
    guarded.to_csv(path, index=False, encoding="utf-8", lineterminator="\r\n")


def _as_text(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a label as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
