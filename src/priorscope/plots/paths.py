"""States, volatilities and drifting coefficients over their dates. A loaded fit serves as well."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from priorscope.core.labels import quote, split_commas, unknown
from priorscope.plots.canvas import GREY, Plot
from priorscope.plots.fans import SHOWN, Names, band_caption, fan, finish, frame, names_on, pooled, stacked

_USUAL = ("level", "slope", "volatility", "state", "beta", "shock")  # what is shown by default, in this order
_MAX_PANELS = 24


class _Path(NamedTuple):
    label: str
    dates: list[str]
    draws: np.ndarray  # (date, sample)


def _is_path(posterior: Any, name: str) -> bool:
    """Whether the quantity's last coordinate is a date or a number."""
    array = posterior[name]
    last = [label.rpartition(",")[2] for label in names_on(array, -1)] if array.ndim > 2 else []
    return len(last) > 1 and all(label.lstrip("-")[:1].isdigit() for label in last)


def _paths(fit: Any, label: str, known: list[str]) -> list[_Path]:
    """The paths that a quantity's name, with any leading coordinates in brackets, stands for."""
    name, _, inside = label.strip().partition("[")
    if name not in known:
        error = unknown("path", name, known)
        raise ValueError(f"{error} A fit leaves out a very large array; to keep it, ask for fewer draws.")
    draws = pooled(fit, name)
    axes = [names_on(draws, axis) for axis in range(draws.ndim - 1)]
    # A vector's labels may each hold several coordinates.
    entries = map(split_commas, axes[0]) if len(axes) == 1 else itertools.product(*axes)
    rows: dict[tuple[str, ...], dict[str, int]] = {}
    for at, (*leading, date) in enumerate(entries):
        rows.setdefault(tuple(map(quote, leading)), {})[date] = at
    labels = {leading: f"{name}[{','.join(leading)}]" if leading else name for leading in rows}
    wanted = tuple(split_commas(inside.removesuffix("]"))) if inside else ()
    if not (chosen := [leading for leading in rows if leading[: len(wanted)] == wanted]):
        raise unknown("path", label, labels.values())
    values = draws.values.reshape(-1, draws.shape[-1])
    shown = chosen[:SHOWN] if not wanted else chosen
    return [_Path(labels[leading], list(rows[leading]), values[list(rows[leading].values())]) for leading in shown]


def plot_paths(fit: Any, quantities: Names = None, bands: Sequence[float] = (0.68, 0.9)) -> Plot:
    """A panel for each path, with its median and pointwise bands.

    ``quantities`` are such as ``"level"``, ``"volatility[rate]"`` or ``"beta[infl,L1.infl]"``: labels without their
    date. A bare name gives its first six paths.
    """
    posterior = fit.draws["posterior"]
    known = [str(name) for name in posterior.data_vars if _is_path(posterior, name)]
    if not known:
        raise ValueError("This fit has no quantity that runs over dates. If it was too large, ask for fewer draws.")
    if quantities is None:
        usual = [name for name in _USUAL if name in known] or known
        quantities = usual[: 2 if "slope" in usual else 1]
    labels = [quantities] if isinstance(quantities, str) else quantities
    paths = [path for label in labels for path in _paths(fit, label, known)]
    if not 0 < len(paths) <= _MAX_PANELS:
        raise ValueError(f"That is {len(paths)} paths; name 1 to {_MAX_PANELS}.")
    figure, grid = stacked(len(paths), shared=all(path.dates == paths[0].dates for path in paths))
    for axes, (label, dates, draws) in zip(grid, paths, strict=True):
        fan(axes, np.arange(len(dates)), draws, bands)
        if axes.dataLim.y0 < 0 < axes.dataLim.y1:
            axes.axhline(0, color=GREY, linewidth=0.7, zorder=0)
        frame(axes, label, dates)
    return finish(figure, fit, band_caption(bands))
