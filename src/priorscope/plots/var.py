"""Figures of a VAR's fit: impulse responses, decompositions, shocks and forecasts. A loaded fit serves as well."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps

from priorscope.core.checks import whole_number
from priorscope.core.dates import read_series
from priorscope.core.labels import choose
from priorscope.plots.canvas import GREY, INK, Plot, panels, plain
from priorscope.plots.fans import SHOWN, Names, band_caption, fan, finish, frame, names_on, pooled, stacked

_MAX_PANELS = 144


def _pick(array: xr.DataArray, axis: int, wanted: Names, kind: str) -> xr.DataArray:
    places = choose(wanted, names_on(array, axis), kind)[: SHOWN if wanted is None else None]
    if not places:
        raise ValueError(f"Name at least one {kind}.")
    return array.isel({array.dims[axis]: places})


def _legend(figure: Plot, axes: Any) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False, fontsize=9)


def _colours(count: int) -> Any:
    return colormaps["tab10" if count <= 10 else "tab20"](np.arange(count) % 20)


def plot_responses(
    fit: Any,
    series: Names = None,
    shocks: Names = None,
    bands: Sequence[float] = (0.68, 0.9),
    *,
    date: str | None = None,
) -> Plot:
    """Impulse responses, with a row per series and a column per shock; by default the first six of each.

    Where they drift, ``date`` picks one of the model's dates, by default the last.
    """
    draws, when = _pick(_pick(pooled(fit, "irf"), 0, series, "series"), 1, shocks, "shock"), ""
    if draws.ndim == 5:
        at = choose(date, names_on(draws, 3), "date")[-1]
        draws, when = draws[:, :, :, at], f", from {names_on(draws, 3)[at]}"
    elif date is not None:
        raise ValueError("This model's responses are the same at every date. Leave date out.")
    rows, columns, horizons, _ = draws.shape
    if rows * columns > _MAX_PANELS:
        raise ValueError(f"That is {rows * columns} panels, and the limit is {_MAX_PANELS}. Name fewer.")
    figure = Plot(figsize=(max(2.8 * columns, 4.5), 0.4 + 1.9 * rows), dpi=130, layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, sharex=True, sharey="row")
    for (row, column), axes in np.ndenumerate(grid):
        axes.axhline(0, color=GREY, linewidth=0.7)
        fan(axes, np.arange(horizons), draws.values[row, column], bands)
        frame(axes, f"{names_on(draws, 0)[row]} after the {names_on(draws, 1)[column]} shock")
    return finish(figure, fit, f"Horizon{when}. {band_caption(bands)}")


def plot_variance_shares(fit: Any, series: Names = None) -> Plot:
    """Each shock's posterior mean share of the forecast error variance, by horizon."""
    shares = _pick(pooled(fit, "fevd"), 0, series, "series").mean("sample")
    figure, grid = panels(len(shares), 3.6, 2.8)
    labels = list(map(plain, names_on(shares, 1)))
    for axes, name, layers in zip(grid, names_on(shares, 0), shares.values, strict=True):
        axes.stackplot(np.arange(layers.shape[1]), layers, labels=labels, colors=_colours(len(labels)), alpha=0.85)
        axes.set_ylim(0, 1)
        frame(axes, name)
    _legend(figure, grid[0])
    return finish(figure, fit, "Horizon. Mean shares of the forecast error variance.")


def plot_history(fit: Any, series: Names = None) -> Plot:
    """Each series less its path without shocks, as the sum of the shocks' posterior mean contributions."""
    parts = _pick(pooled(fit, "history"), 0, series, "series").mean("sample")[:, :-1]
    figure, grid = stacked(len(parts))
    edges, labels = np.arange(parts.shape[2] + 1) - 0.5, list(map(plain, names_on(parts, 1)))
    for axes, name, layers in zip(grid, names_on(parts, 0), parts.values, strict=True):
        ends = np.where(layers > 0, layers.clip(min=0).cumsum(0), layers.clip(max=0).cumsum(0))
        for layer, end, label, colour in zip(layers, ends, labels, _colours(len(labels)), strict=True):
            axes.stairs(end, edges, baseline=end - layer, fill=True, color=colour, alpha=0.85, label=label)
        axes.plot(layers.sum(0), color=INK, linewidth=1, label="all shocks")
        axes.use_sticky_edges = False
        frame(axes, name, names_on(parts, 2))
    _legend(figure, grid[0])
    return finish(figure, fit, "Mean contributions to the departure from the path without shocks.")


def plot_shocks(fit: Any, shocks: Names = None, bands: Sequence[float] = (0.9,)) -> Plot:
    """The structural shocks over time, in standard deviations."""
    draws = _pick(pooled(fit, "shock"), 0, shocks, "shock")
    figure, grid = stacked(len(draws))
    for axes, name, paths in zip(grid, names_on(draws, 0), draws.values, strict=True):
        axes.axhline(0, color=GREY, linewidth=0.7)
        fan(axes, np.arange(len(paths)), paths, bands)
        frame(axes, f"{name} shock", names_on(draws, 1))
    return finish(figure, fit, band_caption(bands))


def _by_series(draws: xr.DataArray, data: Any, series: Names, date: Any) -> xr.DataArray:
    """A forecast shaped (series, step, sample). Only ``bvar``'s is not one vector, labelled by series and date."""
    if draws.ndim == 3:
        return draws
    names = list(dict.fromkeys(label.rpartition(",")[0] for label in names_on(draws, 0)))
    if names == [""]:
        names = (
            [series] if isinstance(series, str) else list(series or read_series(data, date=date, missing=True).names)
        )
        if len(names) != 1:
            raise ValueError(f"Name the series that was forecast with series=, one of {names}.")
    return xr.DataArray(
        draws.values.reshape(len(names), -1, draws.shape[-1]), {"series": names}, ("series", "step", "sample")
    )


def plot_forecast(
    fit: Any,
    data: pd.DataFrame,
    series: Names = None,
    bands: Sequence[float] = (0.5, 0.68, 0.9),
    *,
    past: int = 24,
    date: Any = None,
) -> Plot:
    """Fan charts that continue the last ``past`` rows of the model's ``data``; ``date`` is as for ``bvar``."""
    draws = _pick(_by_series(pooled(fit, "forecast"), data, series, date), 0, series, "series")
    columns = {str(name): name for name in getattr(data, "columns", ())}
    observed = read_series(data, [columns.get(name, name) for name in names_on(draws, 0)], date=date, missing=True)
    past, steps = min(whole_number(past, "past", 1, 10**6), len(observed.values)), draws.shape[1]
    dates = [*observed.frame.index[-past:].astype(str), *observed.ahead(steps).astype(str)]
    figure, grid = panels(len(draws), 4.2, 3.0)
    for axes, name, values, paths in zip(grid, observed.names, observed.values[-past:].T, draws.values, strict=True):
        axes.plot(values, color=INK, linewidth=1.3)
        fan(axes, past - 1 + np.arange(steps + 1), np.vstack([np.full_like(paths[0], values[-1]), paths]), bands)
        frame(axes, name, dates)
    return finish(figure, fit, band_caption(bands))
