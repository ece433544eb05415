"""Numbers and tables for printed summaries."""

import math
from collections.abc import Sequence

MAX_ROWS = 12


def number(value: float, digits: int = 4) -> str:
    """``value`` to a few significant digits, without an exponent where that reads better."""
    return f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e7 else f"{value:.{digits}g}"


def with_error(value: float, error: float) -> str:
    """``value ± error``, with the digits that the error supports."""
    if not (math.isfinite(value) and math.isfinite(error)):
        return "unresolved"
    if error == 0:
        return number(value, 7)
    error = float(f"{max(error, 1e-8 * abs(value)):.2g}")
    last = math.floor(math.log10(error)) - 1  # the power of ten of the last digit shown
    if last >= -12 and max(abs(value), error) < 1e12:
        comma = "," if max(abs(value), error) >= 1e4 else ""
        return " ± ".join(f"{round(part, -last) + 0.0:{comma}.{max(-last, 0)}f}" for part in (value, error))
    return f"{value:.{max(math.floor(math.log10(max(abs(value), error))) - last, 1)}e} ± {error:.1e}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]], align: str, total: int | None = None) -> str:
    """Columns aligned by ``align`` ('<' or '>' each). ``total`` counts the rows before any were cut."""
    lines = [header, *rows]
    widths = [max(len(line[at]) for line in lines) for at in range(len(header))]
    text = [
        "  "
        + "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(line, align, widths, strict=True)).rstrip()
        for line in lines
    ]
    if total is not None and total > len(rows):
        text.append(f"  ... and {total - len(rows):,} more")
    return "\n".join(text)
