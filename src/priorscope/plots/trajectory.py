"""The steepest paths of an exploration."""

import numpy as np
import xarray as xr
from matplotlib.ticker import MaxNLocator

from priorscope.plots.canvas import GREY, INK, Plot, open_frame, plain, warn

_LINES = 6


def plot_trajectory(data: xr.Dataset, converged: bool) -> Plot:
    """By step: the hyperparameters and the statistics that move most, and the max norm of the Jacobian."""
    figure = Plot(figsize=(11, 4.8), dpi=130, layout="constrained")
    grid, steps = figure.subplots(1, 3, width_ratios=(3, 3, 2)), data["step"].values
    titles = {"offset": "Hyperparameters, in prior sds or log units", "change": "Results, in baseline posterior sds"}
    for axes, (name, title) in zip(grid, titles.items(), strict=False):
        paths = data[name].where(data["ok"])
        labels = paths[paths.dims[1]].values
        order = np.argsort(-np.abs(paths.fillna(0).values).max(0), kind="stable")
        axes.plot(steps, paths.values[:, order[_LINES:200]], color=GREY, linewidth=0.4, alpha=0.5)
        lines = axes.plot(steps, paths.values[:, order[:_LINES]], marker="o", markersize=3)
        names = [plain(label) for label in labels[order[:_LINES]]]
        axes.legend(lines, names, frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(0, -0.18))
        axes.set_title(title, loc="left", fontsize=10)
    grid[2].plot(steps, data["max_norm"], color=INK, marker="o", markersize=3)
    grid[2].set_title("Largest scaled derivative", loc="left", fontsize=10)
    grid[2].set_ylim(bottom=0)
    for axes in grid:
        axes.axvline(0, color=GREY, linestyle=":")
        axes.set_xlabel("descent ← step → ascent")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        open_frame(axes)
    if not converged:
        warn(figure, "Unresolved: some steps did not converge")
    return figure
