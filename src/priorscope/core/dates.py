"""From a data frame to series in time order, with gaps and disorder in their dates named."""

import re
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from priorscope.core.checks import whole_number
from priorscope.core.frames import as_frame, numeric_columns, row_names
from priorscope.core.labels import unknown

MAX_PERIODS, MAX_AHEAD = 1_000_000, 10_000
_YEAR_NAMES, _PART_NAMES = ("year", "yr"), ("quarter", "qtr", "month", "mth")
_DATE_NAMES = ("date", "dates", "time", "period", "obs", "observation_date", *_YEAR_NAMES, *_PART_NAMES)
_UNDATED = (
    " If these numbers are no dates, drop them or call reset_index(drop=True); if they are a spreadsheet's day counts, "
    "format them as dates."
)
_LONGEST_HOLIDAY = pd.Timedelta(days=7)  # a market is closed for no longer
_LAYOUTS = ("ISO8601", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%Y/%m/%d", "%b %Y", "%d%b%Y", "%d %b %Y", "%d-%b-%Y")
_CODE = re.compile(r"(\d{4})[-:. ]?([qm])(\d{1,2})", re.IGNORECASE)


class Series(NamedTuple):
    """Series at consecutive dates."""

    names: tuple[str, ...]
    values: np.ndarray  # (periods, series)
    frame: pd.DataFrame  # every other column too, row for row, indexed by the dates

    @property
    def labels(self) -> Sequence[str] | range:
        """Each period's coordinate name, such as ``1959Q1``."""
        return row_names(self.frame.index)

    def ahead(self, count: int) -> pd.Index:
        """The dates that follow the last one. Trading days are followed by weekdays."""
        dates = self.frame.index
        if _are_trading_days(dates):
            return pd.bdate_range(dates[-1] + pd.offsets.BDay(), periods=count)
        return _continued(dates[-1:], _step(dates), np.arange(1, count + 1))


def read_series(
    data: Any, columns: Sequence[Any] | None = None, *, date: Any = None, missing: bool = False, exclude: Any = ()
) -> Series:
    """Check that the rows are consecutive periods, and read ``columns``.

    Parameters
    ----------
    data
        A data frame, a mapping of columns or one pandas series.
    columns
        By default every column but the dates and those in ``exclude``.
    date
        The column of dates, or a year's and a quarter's or month's. By default a dated index, else a column that
        holds dates or has a date's name, else the index as it is.
    missing
        Whether values may be NaN. If so, a skipped date becomes a row of NaN.
    """
    if isinstance(data, pd.Series):
        data = data.to_frame("y" if data.name is None else data.name)
    frame = as_frame(data)
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise ValueError(f"data has several columns named {repeated!r}. Rename or drop all but one.")
    dated = _date_columns(frame, date, [*(() if columns is None else columns), *exclude])
    by_index = not dated or (date is None and _is_dated(frame.index))
    dates = _index_dates(frame.index) if by_index else _choose_dates(frame, dated)
    frame = _consecutive(frame.drop(columns=dated).set_axis(dates), missing)
    if columns is None:
        columns = [name for name in frame.columns if name not in exclude]
    if not len(columns):
        raise ValueError("data has no series: every column is a date or is used otherwise.")
    if not missing or isinstance(columns, str):
        return Series(tuple(map(str, columns)), numeric_columns(frame, columns, "series"), frame)
    filled = frame.fillna(dict.fromkeys(frame.select_dtypes("number"), 0))
    values = np.where(frame.reindex(columns=columns).isna(), np.nan, numeric_columns(filled, columns, "series"))
    if (empty := np.isnan(values).all(0)).any():
        raise ValueError(f"Column {columns[int(empty.argmax())]!r} has no values.")
    return Series(tuple(map(str, columns)), values, frame)


def read_one_series(data: Any, name: Any, *, date: Any = None, missing: bool = False) -> Series:
    """As ``read_series``, for the column ``name``, or else the only one."""
    if isinstance(name, Mapping | list | tuple):
        raise TypeError(f"series must be one column's name; got {name!r}. For several, use a VAR or state_space.")
    series = read_series(data, None if name is None else [name], date=date, missing=missing)
    if len(series.names) > 1:
        raise ValueError(f"data has the series {list(series.names)[:6]}. Choose one with series=.")
    return series


def following(new: Any, series: Series) -> pd.DataFrame:
    """New rows, or just their number, indexed by their dates. Dates of their own must continue the sample's."""
    if isinstance(new, Number):
        return pd.DataFrame(index=series.ahead(whole_number(new, "The number of periods ahead", 1, MAX_AHEAD)))
    frame = as_frame(new.to_frame(series.names[0]) if isinstance(new, pd.Series) else new)
    used = [name for name in frame if name in series.frame.columns and pd.api.types.is_numeric_dtype(frame[name])]
    frame = read_series(
        frame.assign(_row=0.0), ["_row", *(name for name in used if frame[name].notna().any())], missing=True
    ).frame
    dates, due = frame.index, series.ahead(whole_number(len(frame), "The number of new rows", 1, MAX_AHEAD))
    if isinstance(due, pd.PeriodIndex) and isinstance(dates, pd.DatetimeIndex):
        dates = dates.to_period(due.freq)
    if isinstance(dates, pd.DatetimeIndex) and isinstance(due, pd.DatetimeIndex):
        if pd.Timedelta(0) <= dates[0] - due[0] < pd.Timedelta(days=7) and due.freqstr == "B":
            return frame  # trading days skip holidays
    elif isinstance(dates, pd.RangeIndex) and dates.start in (0, len(series.values)):
        return frame.set_axis(due)
    if not dates.equals(due):
        at = int(np.argmax(dates.astype(str) != due.astype(str)))
        raise ValueError(f"New data must continue the sample: {due[at]} is due where they have {dates[at]}.")
    return frame.set_axis(due)


def _is_dated(values: pd.Index | pd.Series) -> bool:
    return isinstance(values.dtype, pd.PeriodDtype) or pd.api.types.is_datetime64_any_dtype(values.dtype)


def _date_columns(frame: pd.DataFrame, date: Any, taken: Sequence[Any]) -> list[Any]:
    if date is not None:
        names = list(date) if isinstance(date, list | tuple) else [date]
        for name in names:
            if name not in frame.columns:
                raise unknown("date column", name, map(str, frame.columns))
        return names
    return [
        name
        for name, column in frame.items()
        if name not in taken and (str(name).lower() in _DATE_NAMES or _looks_dated(column))
    ]


def _looks_dated(column: pd.Series) -> bool:
    if _is_dated(column) or pd.api.types.is_numeric_dtype(column):
        return _is_dated(column)
    first = pd.Index(column.dropna().iloc[:1].astype(str))
    return len(first) > 0 and pd.to_numeric(first, errors="coerce").hasnans and _parse(first) is not None


def _choose_dates(frame: pd.DataFrame, candidates: list[Any]) -> pd.Index:
    """A column of whole dates comes before a year's and a quarter's."""
    whole = [name for name in candidates if _looks_dated(frame[name])]
    return _as_dates(
        frame[whole if len(whole) == 1 else sorted(candidates, key=lambda name: str(name).lower() not in _YEAR_NAMES)]
    )


def _as_dates(columns: pd.DataFrame) -> pd.Index:
    names = [str(name) for name in columns]
    if (blank := columns.isna().any(axis=1).to_numpy()).any():
        raise ValueError(f"The date in {names[0]!r} is missing at index {columns.index[blank.argmax()]}. Fill it in.")
    texts = [column.astype(str).str.strip().str.removesuffix(".0") for _, column in columns.items()]
    if len(names) == 2 and names[1].lower() in _PART_NAMES and texts[1].str.fullmatch(r"[qQ]?\d\d?").all():
        dates = _parse(pd.Index(texts[0] + names[1][0] + texts[1].str.lstrip("qQ")))
    elif len(names) != 1:
        raise ValueError(f"The columns {names} could each hold the dates. Name one with date=, and list the series.")
    else:
        dates = _parse(pd.Index(columns.iloc[:, 0]))
    if dates is None:
        raise ValueError(
            f"Cannot read the dates in {' and '.join(map(repr, names))}, which begin with {texts[0].iloc[0]!r}. "
            "Write them all as 1959Q1, 1959M1, 1959-01, 1959-01-31 or whole numbers. Drop what holds no dates."
        )
    return dates


def _index_dates(index: pd.Index) -> pd.Index:
    """An index that holds no dates counts from 0."""
    if isinstance(index, pd.RangeIndex) and index.step > 0:
        return index
    if _is_dated(index) and index.hasnans:
        raise ValueError(f"The date is missing in row {index.isna().argmax()}. Fill it in.")
    if isinstance(index, pd.RangeIndex) or not index.to_flat_index().astype(str).str.contains(r"\d").all():
        return pd.RangeIndex(len(index))
    # What looks like dates must be read as such, or their order would go unchecked.
    return _as_dates(
        index.to_frame(
            index=False, name=[name or "index" for name in index.names] if index.nlevels > 1 else index.name or "index"
        )
    )


def _parse(values: pd.Index) -> pd.Index | None:
    """Periods where the dates are months, quarters or years; else times or whole numbers; None if they are no dates."""
    if isinstance(values.dtype, pd.PeriodDtype):
        return values
    if pd.api.types.is_numeric_dtype(values.dtype):
        return _from_numbers(values.to_numpy(float))
    if _is_dated(values):
        return _from_times(values)
    text = values.astype(str).str.strip()
    if text.str.fullmatch(r"\d+(\.\d+)?").all():
        return _from_numbers(text.astype(float).to_numpy())
    if all(codes := [_CODE.fullmatch(entry) for entry in text]):
        years, kinds, parts = (np.array([code[at].upper() for code in codes if code]) for at in (1, 2, 3))
        per_year, within = 4 if kinds[0] == "Q" else 12, parts.astype(int) - 1
        valid = (kinds == kinds[0]) & (within >= 0) & (within < per_year)
        return _periods(years.astype(int) * per_year + within, per_year) if valid.all() else None
    # Of the readings of 01/04/1959, the right one has the most even steps.
    readings = [pd.to_datetime(text, format=layout, errors="coerce") for layout in _LAYOUTS]
    readings = [times for times in readings if not times.hasnans]
    return _from_times(min(readings, key=lambda times: np.sum(np.diff(times.asi8, 2) ** 2.0))) if readings else None


def _periods(count: np.ndarray, per_year: int) -> pd.Index:
    """``count`` runs from the first period of year 0."""
    return pd.PeriodIndex.from_ordinals(count - 1970 * per_year, freq={1: "Y", 4: "Q", 12: "M"}[per_year])


def _from_numbers(numbers: np.ndarray) -> pd.Index | None:
    if not np.isfinite(numbers).all():
        return None
    if (numbers == np.round(numbers)).all():
        whole = pd.Index(numbers.astype(int))
        if whole.min() >= 15001 and whole.max() <= 25004 and set(whole % 10) == {1, 2, 3, 4}:  # 19592, a quarter
            return _periods(np.asarray(whole // 10 * 4 + whole % 10 - 1), 4)
        for layout, low, high in (("%Y%m", 150001, 250012), ("%Y%m%d", 15000101, 25001231)):
            if low <= whole.min() and whole.max() <= high:
                times = pd.to_datetime(whole.astype(str), format=layout, errors="coerce")
                return whole if times.hasnans else _from_times(times)
        return whole
    for per_year in (4, 12):  # 1959.25, as R writes the second quarter
        if np.abs(numbers * per_year - np.round(numbers * per_year)).max() < 0.07:
            return _periods(np.round(numbers * per_year).astype(int), per_year)
    return None


def _from_times(times: pd.DatetimeIndex) -> pd.Index:
    times = (
        times.tz_localize(None) if times.tz is None or (times == times.normalize()).all() else times.tz_convert(None)
    )
    distinct = times.unique().sort_values()
    if len(distinct) < 2 or (distinct[1:] - distinct[:-1]).min() < pd.Timedelta(days=25):
        return times
    if (months := distinct.to_period("M")).has_duplicates:
        return times
    step = int(np.gcd.reduce(np.diff(months.asi8)))
    return times.to_period("Y" if step % 12 == 0 else "Q" if step % 3 == 0 else "M")


def _are_trading_days(dates: pd.Index) -> bool:
    if not isinstance(dates, pd.DatetimeIndex) or len(dates) < 2 or (dates.day_of_week > 4).any():
        return False
    return bool((dates[1:] - dates[:-1]).min() == pd.Timedelta(days=1))


def _ticks(dates: pd.Index) -> np.ndarray:
    return np.asarray(dates.asi8 if _is_dated(dates) else dates, np.int64)


def _step(dates: pd.Index) -> int:
    """The commonest distance between neighbours."""
    steps, counts = np.unique(np.diff(_ticks(dates)), return_counts=True)
    return int(steps[counts.argmax()]) if len(steps) else 1


def _continued(start: pd.Index, step: int, counts: np.ndarray) -> pd.Index:
    ticks = _ticks(start)[0] + step * counts
    if isinstance(start, pd.PeriodIndex):
        return pd.PeriodIndex.from_ordinals(ticks, freq=start.freq)
    return pd.DatetimeIndex(ticks.view(start.dtype)) if isinstance(start, pd.DatetimeIndex) else pd.Index(ticks)


def _consecutive(frame: pd.DataFrame, missing: bool) -> pd.DataFrame:
    dates = frame.index
    if len(dates) > MAX_PERIODS:
        raise ValueError(f"data has {len(dates):,} periods, and the limit is {MAX_PERIODS:,}.")
    moves = np.diff(_ticks(dates))
    undated = "" if _is_dated(dates) else _UNDATED

    def pair(faulty: np.ndarray) -> str:
        before, after = dates[faulty.argmax() :][:2].astype(str)
        return f"{before} is followed by {after}"

    if dates.has_duplicates:
        repeated = dates[dates.duplicated()].astype(str)[0]
        raise ValueError(f"The date {repeated} occurs more than once. Keep one row for each period.{undated}")
    if (moves < 0).any():
        raise ValueError(f"The dates are out of order: {pair(moves < 0)}. Sort the rows, oldest first.{undated}")
    if _are_trading_days(dates):
        gaps = np.asarray(dates[1:] - dates[:-1] > _LONGEST_HOLIDAY)
        if gaps.any():
            raise ValueError(f"The trading days have a gap: {pair(gaps)}. Use the rows on one side of it.")
        return frame
    step = _step(dates)
    if (uneven := moves % step != 0).any():
        raise ValueError(f"The dates are unevenly spaced: {pair(uneven)}. Keep one row for each period.{undated}")
    if not (gaps := moves > step).any():
        return frame
    if gaps.sum() > 2 and np.ptp(moves[gaps]) == 0 and np.ptp(np.diff(np.flatnonzero(gaps))) == 0:
        raise ValueError(
            f"The dates have a gap at regular intervals: {pair(gaps)}. If they are quarters, write them as 1959Q1; "
            "if those periods are really absent, add their rows."
        )
    if not missing or moves.sum() // step >= MAX_PERIODS:
        raise ValueError(
            f"The dates have {gaps.sum():,} gap(s): {pair(gaps)}. Add the absent periods, or use the rows on one "
            f"side of the gap.{undated}"
        )
    return frame.reindex(_continued(dates[:1], step, np.arange(moves.sum() // step + 1)))
