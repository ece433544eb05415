"""Curves, contours, surfaces and gradient fields of a manifold."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.ticker import MaxNLocator

from priorscope.plots.canvas import BLUE, GREY, INK, RED, Plot, hyper_axis, open_frame, panels, plain, round_ticks, warn


class Slice(NamedTuple):
    """One statistic on a grid over one or two axes, with the others held."""

    statistic: str
    labels: Sequence[str]
    grid: np.ndarray  # (axes, points)
    log: np.ndarray
    value: np.ndarray  # with two axes, the first runs along its columns
    se: np.ndarray
    resolved: np.ndarray
    baseline: np.ndarray  # NaN unless the baseline lies in the slice's plane
    fits: xr.Dataset | None  # if they all lie in it
    held: Mapping[str, float]
    posterior_sd: np.ndarray | None  # along a curve of a posterior mean
    levels: np.ndarray  # values to mark


def _frame(axes: Any, piece: Slice) -> None:
    for axis in zip("xy", piece.labels, piece.grid, piece.log, strict=False):
        hyper_axis(axes, *axis)


def _curve(axes: Any, piece: Slice) -> None:
    x = piece.grid[0]
    bands = [(piece.posterior_sd, GREY, 0.18, "± 1 posterior sd"), (2 * piece.se, BLUE, 0.35, "± 2 numerical se")]
    for width, colour, alpha, label in bands:
        if width is not None:
            axes.fill_between(x, piece.value - width, piece.value + width, color=colour, alpha=alpha, lw=0, label=label)
    for level in piece.levels:
        axes.axhline(level, color=RED, linewidth=0.9, linestyle="--", label=f"{level:g}")
    axes.plot(x, np.where(piece.resolved, piece.value, np.nan), color=BLUE, linewidth=1.1)
    if not piece.resolved.all():
        axes.fill_between(
            x,
            0,
            1,
            ~piece.resolved,
            transform=axes.get_xaxis_transform(),
            color=RED,
            alpha=0.12,
            linewidth=0,
            label="unresolved",
        )
    if piece.fits is not None:
        fits = piece.fits.isel(point=piece.fits["ok"].values)
        axes.errorbar(
            fits["priors"][:, 0],
            fits["value"],
            2 * fits["mcse"],
            fmt="o",
            color=INK,
            markersize=2.5,
            linewidth=0.7,
            label="fits",
        )
    if x[0] <= piece.baseline[0] <= x[-1]:
        axes.axvline(piece.baseline[0], color=GREY, linestyle=":", label="baseline")
    _frame(axes, piece)
    open_frame(axes)
    axes.legend(frameon=False, fontsize=8)


def _filled(axes: Any, piece: Slice, alpha: float) -> Any:
    low, high = np.nanpercentile(piece.value, [0, 100]) if np.isfinite(piece.value).any() else (0.0, 1.0)
    # A constant, such as a probability of 1 throughout, has no range to divide: it gets one band and one tick.
    # So does a range within the usual numerical error, whose contours would be those of noise.
    errors = piece.se[np.isfinite(piece.se)]
    flat = np.isclose(low, high, rtol=1e-12, atol=np.median(errors) if errors.size else 0)
    band = np.array([low, high]) + np.array([-1, 1]) * (abs(low) or 1.0)
    levels = band if flat else MaxNLocator(14, steps=[1, 2, 5, 10]).tick_values(low, high)
    filled = axes.contourf(*piece.grid, np.ma.masked_invalid(piece.value), levels, cmap="viridis", alpha=alpha)
    axes.figure.colorbar(filled, ax=axes, pad=0.02, ticks=[low] if flat else None).formatter.set_useOffset(False)
    if not piece.resolved.all():
        axes.contourf(*piece.grid, ~piece.resolved, [0.5, 1.5], colors="white", alpha=0.6, hatches=["xx"])
    # The gap for a level's label is cut on the page, so the axes need their scales first.
    _frame(axes, piece)
    if crossed := sorted(level for level in piece.levels if np.nanmin(piece.value) < level < np.nanmax(piece.value)):
        lines = axes.contour(*piece.grid, np.ma.masked_invalid(piece.value), crossed, colors=RED, linestyles="solid")
        axes.clabel(lines, fmt="%g", fontsize=8)
    if all(values[0] <= at <= values[-1] for values, at in zip(piece.grid, piece.baseline, strict=True)):
        axes.plot(*piece.baseline, "*", color="white", markeredgecolor=INK, markersize=13, clip_on=False, zorder=5)
    return filled


def _contour(axes: Any, piece: Slice) -> None:
    filled = _filled(axes, piece, 1.0)
    # The outermost levels would trace rounding errors, where a probability is all but 0 or 1.
    if len(inner := filled.levels[1:-1]):
        axes.contour(filled, levels=inner, colors="white", linewidths=0.4, linestyles="solid", alpha=0.5)
    if piece.fits is not None:
        axes.plot(
            *piece.fits["priors"].values.T,
            "o",
            color=INK,
            markeredgecolor="white",
            markeredgewidth=0.5,
            markersize=3.5,
            clip_on=False,
        )


def _field(axes: Any, piece: Slice) -> None:
    _filled(axes, piece, 0.55)
    # The grid is even on the page, so differences along it point up the steepest slope as drawn.
    up, right = np.gradient(piece.value)
    every = slice(2, None, 4)
    axes.quiver(
        piece.grid[0, every],
        piece.grid[1, every],
        right[every, every],
        up[every, every],
        color=INK,
        pivot="middle",
        scale=11 * np.nanmax(np.hypot(up, right)) or 1.0,
        width=0.005,
    )


def _surface(axes: Any, piece: Slice) -> None:
    # Three-dimensional axes have no log scale, so they get logs and their own tick labels.
    warped = [np.log(values) if log else values for values, log in zip(piece.grid, piece.log, strict=True)]
    axes.plot_surface(
        *np.meshgrid(*warped),
        np.where(piece.resolved, piece.value, np.nan),
        cmap="viridis",
        rcount=25,
        ccount=25,
        linewidth=0.2,
        edgecolor="#ffffff55",
    )
    for axis, label, values, log in zip((axes.xaxis, axes.yaxis), piece.labels, piece.grid, piece.log, strict=True):
        ticks = round_ticks(values, log)
        axis.set_ticks(np.log(ticks) if log else ticks, [f"{tick:g}" for tick in ticks])
        axis.set_label_text(plain(label), fontsize=9)
    # Look from the lowest corner, so that the surface does not hide itself.
    corners = {-125: (0, 0), -55: (0, -1), 55: (-1, -1), 125: (-1, 0)}
    axes.view_init(26, min(corners, key=lambda azimuth: piece.value[corners[azimuth]]))
    axes.tick_params(labelsize=8)
    axes.set_box_aspect(None, zoom=0.88)


KINDS = {"curve": _curve, "contour": _contour, "surface": _surface, "field": _field}


def plot_slices(pieces: Sequence[Slice], kind: str, converged: bool) -> Plot:
    """A panel per slice."""
    figure, grid = panels(len(pieces), 5.2, 4.2, **({"projection": "3d"} if kind == "surface" else {}))
    for axes, piece in zip(grid, pieces, strict=True):
        KINDS[kind](axes, piece)
        held = ", ".join(f"{label}={value:.5g}" for label, value in piece.held.items())
        notes = [f"at {held}" if len(piece.held) <= 4 else f"{len(piece.held)} other axes held"] if held else []
        if kind != "curve":
            notes.append(f"se up to {np.nanmax(piece.se, initial=0):.2g}")
        if kind == "contour":
            notes += ["star: baseline"] * bool(np.isfinite(piece.baseline).all()) + ["dots: fits"] * (
                piece.fits is not None
            )
        lines = textwrap.wrap("; ".join(notes), 60)
        axes.set_title(plain(piece.statistic), loc="left", fontsize=11, pad=8 + 9 * len(lines))
        axes.annotate(
            plain("\n".join(lines)), (0, 1), (0, 5), "axes fraction", "offset points", fontsize=7.5, color=GREY
        )
    if not converged:
        warn(figure, "Not converged: see the standard errors")
    return figure


def mark_flips(figure: Plot, flips: pd.DataFrame, converged: bool) -> None:
    """Mark each row of ``flips`` (a column per axis) on the panel of the statistic that is its index."""
    flips = flips.rename(index=plain, columns=plain)
    for axes in figure.axes:
        mine = flips[flips.index == axes.get_title("left")]
        if len(mine) and axes.get_ylabel():
            x, y = mine[axes.get_xlabel()], mine[axes.get_ylabel()]
            axes.plot(x, y, "D", color=RED, markeredgecolor="white", markersize=7, clip_on=False, zorder=6)
            axes.annotate(
                "nearest flip",
                (x.iloc[0], y.iloc[0]),
                (7, 7),
                textcoords="offset points",
                fontsize=8,
                bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1},
            )
        elif len(mine):
            for at, x in enumerate(mine[axes.get_xlabel()]):
                axes.axvline(x, color=RED, linewidth=0.9, label=None if at else "flip")
            axes.legend(frameon=False, fontsize=8)
    if not converged:
        warn(figure, "Part of the region is unresolved")
