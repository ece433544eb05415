"""The three-equation New Keynesian model of Herbst and Schorfheide, *Bayesian Estimation of DSGE Models*."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from priorscope.core.dates import read_series
from priorscope.core.labels import Block
from priorscope.core.runtime import float64
from priorscope.models._families import overridden
from priorscope.models._state_space.dsge import DSGE, Economy, define_dsge
from priorscope.models._state_space.latent import read_setup

# Uniform on (0, 1). A persistence cannot leave that interval, so its prior's shape is what can vary, not its bounds.
_FLAT = ("beta", 0.5, 12**-0.5)
PRIORS = {
    "tau": ("gamma", 2.0, 0.5),
    "kappa": ("uniform", 0.0, 1.0),
    "psi1": ("gamma", 1.5, 0.25),
    "psi2": ("gamma", 0.5, 0.25),
    "r_A": ("gamma", 0.5, 0.5),
    "pi_A": ("gamma", 7.0, 2.0),
    "gamma_Q": ("normal", 0.4, 0.2),
    "rho_R": _FLAT,
    "rho_g": _FLAT,
    "rho_z": _FLAT,
    "sigma_R": ("inverse_chi", 0.4, 4.0),
    "sigma_g": ("inverse_chi", 1.0, 4.0),
    "sigma_z": ("inverse_chi", 0.5, 4.0),
}


def _equations(p: Any, past: Any, now: Any, ahead: Any, e: Any) -> list[Any]:
    gap, discount = now.y - now.g, 1 / (1 + p.r_A / 400)
    return [
        gap - (ahead.y - ahead.g) + (now.R - ahead.pi - ahead.z) / p.tau,
        now.pi - discount * ahead.pi - p.kappa * gap,
        now.R - p.rho_R * past.R - (1 - p.rho_R) * (p.psi1 * now.pi + p.psi2 * gap) - p.sigma_R * e.policy,
        now.g - p.rho_g * past.g - p.sigma_g * e.spending,
        now.z - p.rho_z * past.z - p.sigma_z * e.technology,
    ]


@lru_cache(maxsize=32)
def _economy(growth: str, inflation: str, rate: str) -> Economy:
    def observe(p: Any, past: Any, now: Any) -> dict[str, Any]:
        return {
            growth: p.gamma_Q + now.y - past.y + now.z,
            inflation: p.pi_A + 4 * now.pi,
            rate: p.pi_A + p.r_A + 4 * p.gamma_Q + 4 * now.R,
        }

    return Economy(_equations, observe, ("y", "pi", "R", "g", "z"), ("policy", "spending", "technology"), tuple(PRIORS))


@float64()
def new_keynesian(
    data: Any,
    growth: str,
    inflation: str,
    rate: str,
    prior: Mapping[str, Any] | None = None,
    *,
    noise: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    init: Mapping[str, Any] | None = None,
    horizon: int = 20,
    date: Any = None,
    forecast: int = 0,
) -> DSGE:
    """An Euler equation, a Phillips curve and a Taylor rule, with shocks to policy, spending and technology.

    The variables are output ``y``, inflation ``pi``, the interest rate ``R``, spending ``g`` and technology growth
    ``z``. The default prior is Herbst and Schorfheide's; it is about economic magnitudes, so the units are fixed.

    Parameters
    ----------
    data
        A quarterly data frame in time order. It may have gaps.
    growth, inflation, rate
        The columns of output growth in percent a quarter, and of inflation and the interest rate in percent a year.
    parameters
        Other families of prior, such as ``{"rho_g": ("beta", 0.8, 0.1)}``.
    prior, noise, init, horizon, date, forecast
        As for `dsge`.
    """
    series = read_series(data, [growth, inflation, rate], date=date, missing=True)
    if small := [
        name for name, values in zip(series.names, series.values.T, strict=True) if np.nanmax(np.abs(values)) < 0.25
    ]:
        raise ValueError(f"{small} look like fractions, as they never reach 0.25. Multiply them by 100, to percent.")
    if isinstance(dates := series.frame.index, pd.PeriodIndex | pd.DatetimeIndex) and not str(dates.freqstr).startswith(
        "Q"
    ):
        raise ValueError(f"The model is quarterly, but {dates[0]} is followed by {dates[1]}. Average to quarters.")
    families = overridden(PRIORS, parameters)
    setup = read_setup(families, prior, init, blocks=list(map(Block, PRIORS)))
    return define_dsge("New Keynesian model", _economy(*series.names), setup, series, noise, horizon, forecast)
