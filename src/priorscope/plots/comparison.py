"""Plots of a comparison of models, and of the evidence around its maximum."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from scipy.interpolate import CubicHermiteSpline

from priorscope.plots.canvas import BLUE, GREY, RED, Plot, hyper_axis, open_frame, panels, plain, warn

_MAX_MODELS, _MAX_AXES = 30, 9
_DEPTH = 25.0  # of log evidence below the maximum that is shown


def plot_comparison(data: xr.Dataset, titles: Mapping[str, str], converged: bool) -> Plot:
    """A row per model. Criteria have two standard errors over the observations; an unreliable one is crossed."""
    weighed, criteria = bool(np.isfinite(data["probability"]).all()), data["criterion"].values
    merit = data["probability"] if weighed or not len(criteria) else data["elpd"][0]
    data = data.isel(model=np.argsort(-merit.values, kind="stable")[:_MAX_MODELS])
    rows, count = np.arange(data.sizes["model"]), max(weighed + len(criteria), 1)
    figure = Plot(figsize=(1.5 + 2.3 * count, 1.4 + 0.35 * len(rows)), dpi=130, layout="constrained")
    grid = figure.subplots(1, count, sharey=True, squeeze=False)[0]
    if weighed:
        bars = grid[0].barh(rows, data["probability"], 0.6, color=BLUE)
        grid[0].bar_label(bars, fmt="%.2g", padding=3, fontsize=8)
        grid[0].set(xlim=(0, 1.2), xticks=[0, 0.5, 1], xlabel="posterior probability")
        grid[0].set_title("Evidence", loc="left", fontsize=10)
    for axes, name in zip(grid[int(weighed) :], criteria, strict=False):
        gap, se, sound = (data[key].sel(criterion=name).values for key in ("difference", "difference_se", "reliable"))
        axes.axvline(0, color=GREY, linewidth=0.8)
        for shown, style, colour in ((sound, "o", BLUE), (~sound, "x", RED)):
            axes.errorbar(gap[shown], rows[shown], xerr=2 * se[shown], fmt=style, color=colour, markersize=4)
        axes.set_title(titles[name], loc="left", fontsize=10)
        axes.set_xlabel("elpd from the best")
    grid[0].set(yticks=rows, yticklabels=list(map(plain, data["model"].values)), ylim=(len(rows) - 0.5, -0.5))
    for axes in grid:
        open_frame(axes)
    if not converged:
        warn(figure, "Unresolved: a fit or a criterion is not reliable")
    return figure


def plot_optimum(data: xr.Dataset, converged: bool) -> Plot:
    """The log evidence along each axis, relative to its maximum."""
    figure, grid = panels(min(data.sizes["hyper"], _MAX_AXES), 4.2, 3.2)
    for at, axes in enumerate(grid):
        row = data.isel(hyper=at)
        x, y = row["slice_prior"].values, (row["slice_log_evidence"] - row["log_evidence"]).values
        log = bool(row["log"])
        knots = np.column_stack([np.log(x) if log else x, y, row["slice_slope"].values * (x if log else 1.0)])
        if len(knots := knots[np.isfinite(knots).all(1)]) > 2:
            line = np.linspace(knots[0, 0], knots[-1, 0], 300)
            axes.plot(np.exp(line) if log else line, CubicHermiteSpline(*knots.T)(line), color=BLUE)
        axes.errorbar(x, y, 2 * row["slice_mcse"], fmt=".", color=BLUE)
        axes.plot(
            row["optimum"],
            0,
            "o",
            color=RED,
            label="optimum, on a bound" if row["bound"] else "optimum",
            zorder=3,
            clip_on=False,
        )
        if row["low"] <= row["centre"] <= row["high"]:
            axes.axvline(row["centre"], color=GREY, linestyle=":", label="baseline")
        hyper_axis(axes, "x", row["hyper"].item(), x, bool(row["log"]))
        axes.set_ylabel("log evidence, from its maximum")
        if np.any(y < -_DEPTH):
            axes.set_ylim(-_DEPTH, 0.05 * _DEPTH)
        axes.legend(frameon=False, fontsize=8)
        open_frame(axes)
    if not converged:
        warn(figure, "Unresolved: the search did not converge")
    return figure
