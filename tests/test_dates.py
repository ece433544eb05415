"""Dates are read in their usual forms, and every fault in them is named."""

import numpy as np
import pandas as pd
import pytest

from priorscope.core.dates import following, read_series

QUARTERS = ["1999Q3", "1999Q4", "2000Q1", "2000Q2", "2000Q3"]
VALUES = {"y": [1.0, 3, 2, 5, 4]}
TIMES = pd.PeriodIndex(QUARTERS, freq="Q").to_timestamp()


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(VALUES, pd.PeriodIndex(QUARTERS, freq="Q")),
        pd.DataFrame(VALUES, TIMES),
        pd.DataFrame(VALUES, (TIMES + pd.offsets.QuarterEnd()).tz_localize("Asia/Tokyo")),
        pd.DataFrame(VALUES, QUARTERS),
        pd.DataFrame(VALUES | {"when": TIMES}),
        pd.DataFrame(VALUES | {"when": [time.date() for time in TIMES]}),
        pd.DataFrame(VALUES | {"obs": [quarter.replace("Q", ":q") for quarter in QUARTERS]}),
        pd.DataFrame(VALUES | {"DATE": TIMES.strftime("%d/%m/%Y")}),
        pd.DataFrame(VALUES | {"date": TIMES.strftime("%m/%d/%Y")}),
        pd.DataFrame(VALUES | {"date": TIMES.strftime("%Y%m").astype(int)}),
        pd.DataFrame(VALUES | {"obs": 10 * TIMES.year + TIMES.quarter}),
        pd.DataFrame(VALUES | {"yr": TIMES.year, "qtr": TIMES.quarter}),
        pd.DataFrame(VALUES | {"date": TIMES.strftime("%d %b %Y")}),
        pd.DataFrame(VALUES | {"time": 1999.5 + np.arange(5) / 4}),
        pd.DataFrame(VALUES | {"quarter": TIMES.quarter * 1.0, "year": TIMES.year * 1.0}),
        pd.DataFrame(VALUES | {"year": TIMES.year, "quarter": TIMES.quarter, "date": TIMES}),
    ],
)
def test_quarters_are_read_in_any_form(frame):
    series = read_series(frame)
    assert (series.names, list(series.labels)) == (("y",), QUARTERS)
    assert list(series.ahead(2).astype(str)) == ["2000Q4", "2001Q1"]


@pytest.mark.parametrize(
    ("index", "due"),
    [
        (pd.RangeIndex(3, 8), "8"),
        (pd.RangeIndex(4, -1, -1), "5"),
        (pd.Index(list("abcde")), "5"),
        (pd.Index([1990, 1995, 2000, 2005, 2010]), "2015"),
        (pd.date_range("2020-01-31", periods=5, freq="ME"), "2020-06"),
        (pd.date_range("2020-01-05", periods=5, freq="W"), "2020-02-09"),
        (pd.to_datetime(["2020-12-23", "2020-12-24", "2020-12-28", "2020-12-29", "2021-01-01"]), "2021-01-04"),
    ],
)
def test_other_calendars_continue(index, due):
    assert read_series(pd.DataFrame(VALUES, index)).ahead(1).astype(str)[0] == due


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (["1999Q1", *QUARTERS[:4]], "1 gap.*1999Q1 is followed by 1999Q3"),
        (QUARTERS[::-1], "out of order: 2000Q3 is followed by 2000Q2"),
        ([*QUARTERS[:4], "2000Q2"], "2000Q2 occurs more than once"),
        ([*QUARTERS[:4], None], "missing at index 4"),
        ([*QUARTERS[:4], "2000Q5"], "Cannot read the dates in 'date'"),
        ([0, 2, 4, 6, 9], "unevenly spaced: 6 is followed by 9"),
        (["2020-01-06", "2020-01-07", "2020-01-08", "2020-02-03", "2020-02-04"], "gap: 2020-01-08 is followed by"),
    ],
)
def test_faults_are_named(dates, message):
    with pytest.raises(ValueError, match=message):
        read_series(VALUES | {"date": dates})


def test_numbers_in_an_unused_text_column_are_no_dates():
    frame = pd.DataFrame(VALUES | {"quarter": QUARTERS, "raw": ["1707.4", "1733.7", "1751.8", "1753.7", "1770.5"]})
    assert list(read_series(frame, ["y"]).labels) == QUARTERS


def test_missing_values_and_dates_are_allowed_on_request():
    frame = pd.DataFrame({"y": [1, np.nan, 2, 5, 4]}, QUARTERS)
    with pytest.raises(ValueError, match=r"'y' is missing.*1999Q4"):
        read_series(frame)
    series = read_series(frame.drop("2000Q2"), missing=True)
    np.testing.assert_array_equal(series.values[:, 0], [1, np.nan, 2, np.nan, 4])
    assert list(series.labels) == QUARTERS


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ([2000.3, 2000.2, 2000.1, 1999.4, 1999.3], "Cannot read the dates"),
        ([f"{quarter[4:]} {quarter[:4]}" for quarter in QUARTERS], "Cannot read the dates"),
        (pd.MultiIndex.from_arrays([TIMES.year[::-1], TIMES.quarter[::-1]], names=["year", "qtr"]), "out of order"),
    ],
)
def test_an_index_that_looks_like_dates_is_checked(index, message):
    with pytest.raises(ValueError, match=message):
        read_series(pd.DataFrame(VALUES, index))


def test_no_gaps_are_invented_or_closed():
    quarters = np.add.outer(100 * np.arange(1990, 1995), [1, 2, 3, 4]).ravel()
    with pytest.raises(ValueError, match="gap at regular intervals"):
        read_series({"y": np.arange(20.0), "date": quarters}, missing=True)
    days = pd.bdate_range("2020-01-06", periods=40).delete(slice(3, 38))
    with pytest.raises(ValueError, match="trading days have a gap"):
        read_series(pd.DataFrame(VALUES, days), missing=True)


def test_new_rows_must_continue_the_sample():
    series = read_series(pd.DataFrame(VALUES, QUARTERS))
    assert following(2, series).index.astype(str).tolist() == ["2000Q4", "2001Q1"]
    with pytest.raises(ValueError, match="2000Q4 is due where they have 2005Q1"):
        following(pd.DataFrame({"y": [1.0]}, ["2005Q1"]), series)
