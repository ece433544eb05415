"""Posterior bands around a function, drawn from a fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from priorscope.core.checks import between
from priorscope.plots.canvas import BLUE, Plot, warn


def pooled_draws(fit: Any, name: str, remedy: str) -> xr.DataArray:
    """A quantity's draws, with the chains pooled along the last axis."""
    if not isinstance(getattr(fit, "draws", None), xr.DataTree):
        raise TypeError(f"fit must be the result of ps.fit; got {type(fit).__name__}.")
    if name not in fit.draws["posterior"]:
        raise ValueError(f"The fit has no {name}. {remedy}")
    return fit.draws["posterior"][name].stack(sample=("chain", "draw"))


def fan(axes: Any, x: Any, draws: np.ndarray, probabilities: Sequence[float]) -> None:
    """The median, inside pointwise equal-tailed bands."""
    for probability in probabilities:
        tail = (1 - between(probability, "A band's probability", 0, 1)) / 2
        axes.fill_between(x, *np.quantile(draws, [tail, 1 - tail], axis=-1), color=BLUE, alpha=0.18, linewidth=0)
    axes.plot(x, np.median(draws, axis=-1), color=BLUE, linewidth=1.3)


def finish(figure: Plot, fit: Any, caption: str) -> Plot:
    figure.supxlabel(caption, fontsize=9)
    if not fit.converged:
        warn(figure, "Unresolved: the chains did not converge")
    return figure


def band_caption(probabilities: Sequence[float]) -> str:
    return f"Medians, with {', '.join(f'{100 * probability:g}%' for probability in probabilities)} bands."
