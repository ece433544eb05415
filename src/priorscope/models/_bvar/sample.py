"""A VAR's data as a regression of each period on those before it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from priorscope.core.dates import Series, following, read_series
from priorscope.core.frames import as_frame, numeric_columns
from priorscope.core.outcomes import Outcomes
from priorscope.models._bvar.density import unpack
from priorscope.models._bvar.layout import Sizes
from priorscope.models._rows import system_outcomes
from priorscope.models._written import distinct_names
from priorscope.numerics.var import lag_matrix, lag_names

MAX_SERIES, MAX_LAGS, MAX_REGRESSORS, MAX_COEFFICIENTS, MAX_ENTRIES = 100, 60, 1000, 20_000, 2**26


class Sample(NamedTuple):
    sizes: Sizes
    source: Series
    columns: tuple[list[Any], list[Any]]  # of the series and the exogenous regressors, as the frame names them
    y: np.ndarray
    x: np.ndarray
    initial_mean: np.ndarray  # of the series and the exogenous regressors, over the rows that only supply lags

    @property
    def names(self) -> tuple[str, ...]:
        return self.source.names

    @property
    def exogenous(self) -> tuple[str, ...]:
        return tuple(map(str, self.columns[1]))

    @property
    def dates(self) -> pd.Index:
        return self.source.frame.index[self.sizes.lags :]

    @property
    def terms(self) -> tuple[str, ...]:
        return (*lag_names(self.names, self.sizes.lags), *["Intercept"] * self.sizes.intercept, *self.exogenous)


def _unlagged(sizes: Sizes, frame: pd.DataFrame, exogenous: list[Any]) -> np.ndarray:
    return np.hstack([np.ones((len(frame), int(sizes.intercept))), numeric_columns(frame, exogenous, "exogenous")])


def read_sample(data: Any, series: Any, exogenous: Any, date: Any, lags: int, intercept: bool) -> Sample:
    exogenous = list(distinct_names(exogenous, "exogenous", text=False))
    series = None if series is None else list(distinct_names(series, "series", text=False))
    if both := [name for name in series or () if name in exogenous]:
        raise ValueError(f"{both[0]!r} is both a series and an exogenous regressor. Remove it from one list.")
    source = read_series(data, series, date=date, exclude=exogenous)
    series = series or [name for name in source.frame.columns if name not in exogenous]
    sizes, periods = Sizes(len(series), lags, intercept, len(exogenous)), len(source.values)
    for count, what, limit in (
        (sizes.series, "series", MAX_SERIES),
        (sizes.regressors, "regressors", MAX_REGRESSORS),
        (sizes.series * sizes.regressors, "coefficients", MAX_COEFFICIENTS),
        (periods * sizes.regressors, "periods times regressors", MAX_ENTRIES),
    ):
        if count > limit:
            raise ValueError(f"The VAR has {count:,} {what}, and the limit is {limit:,}. Use fewer series or lags.")
    if periods < lags + 3:
        raise ValueError(f"A VAR with {lags} lag(s) needs at least {lags + 3} rows; got {periods}. Use fewer lags.")
    if (constant := np.ptp(source.values, axis=0) == 0).any():
        raise ValueError(f"Column {source.names[constant.argmax()]!r} is constant, so it has no shocks. Leave it out.")
    if (counter := np.ptp(np.diff(source.values, axis=0), axis=0) == 0).any():
        name = source.names[counter.argmax()]
        raise ValueError(f"Column {name!r} only counts the periods. Name it in date=, or in exogenous= for a trend.")
    unlagged = _unlagged(sizes, source.frame, exogenous)
    initial = np.hstack([source.values, unlagged[:, int(intercept) :]])[:lags].mean(0)
    x = np.hstack([lag_matrix(source.values, lags), unlagged[lags:]])
    sample = Sample(sizes, source, (series, exogenous), source.values[lags:], x, initial)
    distinct_names([*sample.names, *sample.terms], "The series and regressors")
    return sample


def future_regressors(sample: Sample, future: Any, steps: int) -> tuple[pd.Index, np.ndarray]:
    """The dates of a forecast, and the intercept and the exogenous regressors at each."""
    needed = bool(steps and sample.exogenous)
    if future is not None and not needed:
        raise ValueError("future holds exogenous regressors over a forecast, so it needs exogenous= and forecast=.")
    if needed and (future is None or len(as_frame(future)) != steps):
        raise ValueError(f"To forecast, give future= with {steps} row(s) of {', '.join(sample.exogenous)}.")
    if not needed:
        return sample.source.ahead(steps), np.ones((steps, sample.sizes.regressors - sample.sizes.lagged))
    frame = following(future, sample.source)
    return frame.index, _unlagged(sample.sizes, frame, sample.columns[1])


def outcomes(sample: Sample, date: Any) -> Callable[[Any], Outcomes]:
    """Each period given those before it.

    New rows that continue the sample take their first lags from it. Any others must bring their own.
    """
    sizes = sample.sizes
    of_regression = system_outcomes(
        unpack,
        sample.names,
        np.eye(sizes.regressors),
        sample.dates,
        (sample.y, sample.x),
        lambda frame: (frame.to_numpy()[:, : sizes.series], frame.to_numpy()[:, sizes.series :]),
    )

    def at(data: Any) -> Outcomes:
        if data is None:
            return of_regression(None)
        new = read_series(data, sample.columns[0], date=date)
        frame, values, due = new.frame, new.values, sample.source.ahead(1).astype(str)[0]
        if frame.index[:1].astype(str)[0] == due:
            values = np.vstack([sample.source.values[-sizes.lags :], values])
        elif (frame := frame.iloc[sizes.lags :]).empty:
            raise ValueError(f"New data must begin at {due}, or have more than {sizes.lags} rows for the lags.")
        columns = (values[sizes.lags :], lag_matrix(values, sizes.lags), _unlagged(sizes, frame, sample.columns[1]))
        return of_regression(pd.DataFrame(np.hstack(columns), frame.index))

    return at
