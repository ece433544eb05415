"""State space models that several test files share, and a dense Gaussian to check them against."""

from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.linalg import block_diag

import priorscope as ps

NILE = ps.datasets.nile()


class Dense(NamedTuple):
    log_likelihood: float
    mean: np.ndarray  # (periods, states)
    covariance: np.ndarray  # of the flattened states


def dense(system, y, noise=None, seen=None):
    """Condition one joint normal of all states and observations; a diffuse start by generalised least squares."""
    (periods, series), states = y.shape, len(system.start_mean)

    def each(value, default):
        value = default if value is None else value
        return jnp.broadcast_to(value, (periods, *np.shape(value)[-np.ndim(default) :]))

    transition, drift = each(system.transition, np.eye(states)), each(system.drift, np.zeros(states))
    shocks, design = each(system.shocks, np.eye(1)), block_diag(*each(system.design, np.eye(1)))
    steps = jnp.pad(block_diag(*transition[:-1]), ((states, 0), (0, states)))
    cumulate = jnp.linalg.inv(np.eye(periods * states) - steps)
    mean, root = (
        cumulate @ jnp.append(system.start_mean, drift[:-1]),
        cumulate @ block_diag(system.start_root, *shocks[:-1]),
    )
    flat = cumulate[:, :states] @ (np.zeros((states, 0)) if system.diffuse is None else system.diffuse)
    noise = (
        jnp.diag(each(system.noise_sd, np.zeros(series)).ravel() ** 2)
        if noise is None
        else block_diag(*[noise] * periods)
    )

    seen = np.ravel(~np.isnan(y) if seen is None else seen)
    design, prior = design[seen], root @ root.T
    error = y.ravel()[seen] - design @ mean - each(system.intercept, np.zeros(series)).ravel()[seen]
    variance, loadings = design @ prior @ design.T + noise[seen][:, seen], design @ flat
    precision = jnp.linalg.inv(variance)
    information = loadings.T @ precision @ loadings
    start = jnp.linalg.solve(information, loadings.T @ precision @ error)
    error, gain = error - loadings @ start, prior @ design.T @ precision
    log_dets = jnp.linalg.slogdet(variance)[1] + jnp.linalg.slogdet(information)[1]
    unresolved = flat - gain @ loadings
    return Dense(
        -0.5 * ((seen.sum() - len(start)) * np.log(2 * np.pi) + log_dets + error @ precision @ error),
        (mean + flat @ start + gain @ error).reshape(periods, states),
        prior - gain @ design @ prior + unresolved @ jnp.linalg.solve(information, unresolved.T),
    )


@cache
def nile():
    return ps.models.local_level(NILE)


@cache
def nile_trend():
    return ps.models.local_linear_trend(NILE)


def drifting_data(periods=60):
    random = np.random.default_rng(0)
    x, slope = random.normal(3, 2, periods), 1 + 0.1 * random.standard_normal(periods).cumsum()
    frame = pd.DataFrame({"x": x, "y": 2 + slope * x + 0.5 * random.standard_normal(periods)})
    frame.loc[[1, 20, 21], "y"] = np.nan
    return frame.set_axis(pd.period_range("2000Q1", periods=periods, freq="Q"))


@cache
def drifting():
    return ps.models.tvp_regression("y ~ x", drifting_data(), varying=["x"])


@cache
def drifting_together():
    return ps.models.tvp_regression("y ~ x", drifting_data(), {"Q.concentration": 7}, correlated=True)


def noisy_ar_system(p):
    return {"design": 1.0, "transition": p.rho, "state_covariance": p.sigma**2, "noise_covariance": 0.25}


def ar_data(periods=80):
    random, state = np.random.default_rng(1), [0.0]
    for shock in random.standard_normal(periods):
        state.append(0.7 * state[-1] + shock)
    return pd.DataFrame({"y": state[1:] + 0.5 * random.standard_normal(periods)})


AR_PRIORS = {"rho": ("beta", 0.6, 0.15), "sigma": ("inverse_gamma", 1.0, 0.5)}


@cache
def noisy_ar():
    return ps.models.state_space(noisy_ar_system, ar_data(), ["a"], AR_PRIORS)


def asset_equations(p, past, now, ahead, e):
    return [
        now.price - p.discount * ahead.price - now.dividend,
        now.dividend - p.rho * past.dividend - p.sigma * e.news,
    ]


def asset(equations=asset_equations, observe=lambda p, past, now: {"y": now.price}, **changes):
    """A present value: price = dividend / (1 - discount * rho)."""
    arguments = {
        "data": ar_data(),
        "variables": ["price", "dividend"],
        "shocks": ["news"],
        "parameters": AR_PRIORS | {"discount": ("normal", 0.5, 0.05)},
        "noise": {"y": 0.5},
    }
    return ps.models.dsge(equations, observe, **arguments | changes)


@cache
def present_value():
    return asset()


@cache
def new_keynesian():
    """On few quarters, and with persistences that stay clear of one, so that a random walk can check it."""
    us = ps.datasets.us_macro()
    frame = us[["infl", "tbilrate"]].assign(growth=100 * np.log(us["realgdp"] / us["pop"]).diff())["1993Q1":"1996Q4"]
    firm = dict.fromkeys(["rho_R", "rho_g", "rho_z"], ("beta", 0.7, 0.1))
    firm |= {"kappa": ("gamma", 0.3, 0.1), "psi1": ("gamma", 2, 0.15), "r_A": ("gamma", 0.5, 0.2)}
    return ps.models.new_keynesian(frame, "growth", "infl", "tbilrate", parameters=firm, horizon=1)


MODELS = [
    nile,
    *(
        pytest.param(make, marks=pytest.mark.slow)
        for make in (nile_trend, drifting, drifting_together, noisy_ar, present_value, new_keynesian)
    ),
]
