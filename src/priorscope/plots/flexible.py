"""Figures of an additive model's curves and of a mixture's density. A loaded fit serves as well."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from priorscope.core.labels import choose
from priorscope.plots.canvas import GREY, Plot, open_frame, panels, plain
from priorscope.plots.fans import band_caption, fan, finish, pooled


def plot_curves(fit: Any, smooth: str | Iterable[str] | None = None, bands: Sequence[float] = (0.68, 0.95)) -> Plot:
    """A panel for each named curve of an additive model, by default all, with pointwise bands."""
    draws = pooled(fit, "curve")
    owners, values = np.array([str(label).rsplit(",", 1) for label in draws[draws.dims[0]].values]).T
    names = list(dict.fromkeys(owners.tolist()))
    if not (shown := [names[at] for at in choose(smooth, names, "smooth column")]):
        raise ValueError("Name at least one smooth column.")
    figure, grid = panels(len(shown), 4.6, 3.3)
    for name, axes in zip(shown, grid, strict=True):
        axes.axhline(0, color=GREY, linewidth=0.7)
        fan(axes, values[owners == name].astype(float), draws.values[owners == name], bands)
        axes.set(xlabel=plain(name), ylabel="curve, less its mean", xmargin=0)
        axes.locator_params("x", nbins=5)  # long numbers would run into each other
        open_frame(axes)
    return finish(figure, fit, band_caption(bands))


def plot_density(fit: Any, observed: Any = None, bands: Sequence[float] = (0.68, 0.95)) -> Plot:
    """A mixture's density at its terms' means, with pointwise bands, over a histogram of any ``observed`` values."""
    draws = pooled(fit, "density")
    figure, (axes,) = panels(1, 6.0, 3.6)
    if observed is not None:
        values = np.ravel(observed).astype(float)
        axes.hist(values, _edges(values), density=True, color=GREY, alpha=0.3)
    fan(axes, draws[draws.dims[0]].values.astype(float), draws.values, bands)
    axes.set(xlabel=plain(getattr(observed, "name", "response")), ylabel="density", xmargin=0, ylim=(0, None))
    open_frame(axes)
    return finish(figure, fit, band_caption(bands))


def _edges(values: np.ndarray) -> np.ndarray:
    """Bins that hold a whole number of the data's least steps, as rounded data would otherwise show false peaks."""
    distinct = np.unique(values)
    step = np.diff(distinct).min() if len(distinct) > 1 else 1.0
    width = step * max(np.round(np.ptp(values) / np.clip(2 * np.sqrt(len(values)), 10, 100) / step), 1.0)
    return distinct[0] - step / 2 + width * np.arange((np.ptp(values) + step / 2) // width + 2)
