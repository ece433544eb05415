"""Series with changing volatility, their models, and references that share no code with the samplers."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import zoo
from jax.scipy.stats import norm
from scipy import stats

import priorscope as ps

KASTNER = {"mu.loc": -10, "mu.scale": 1, "phi.concentration1": 20, "phi.concentration0": 1.1, "sigma2.rate": 5}
# Priors with light tails, under which a general sampler can check the model's own.
FIRM = {"k_Q": 0.1, "k_S": 0.2, "k_W": 0.1, "S.concentration": 12, "W.concentration": 12}


def euro_returns():
    rates = pd.read_csv(zoo.shared_file("euro_exchange_rates_daily.csv"), index_col="date", parse_dates=True)
    return np.log(rates).diff().dropna()


def returns(periods=40, seed=0):
    random, h = np.random.default_rng(seed), np.zeros(periods)
    for at in range(1, periods):
        h[at] = 0.9 * h[at - 1] + 0.3 * random.standard_normal()
    return pd.Series(np.exp(h / 2) * random.standard_normal(periods), pd.bdate_range("2020-01-01", periods=periods))


def economy(periods=45, series=2):
    """A VAR(1) whose shocks halve in size."""
    random, y = np.random.default_rng(1), np.zeros((periods, series))
    for at in range(1, periods):
        shocks = random.standard_normal(series).cumsum() * 2 ** (-at / periods)
        y[at] = 1 + 0.6 * y[at - 1] - 0.2 * y[at - 1, ::-1] + shocks
    return pd.DataFrame(y, pd.period_range("1990Q1", periods=periods, freq="Q"), ["p", "u", "r"][:series])


@cache
def volatility():
    prior = {"mu.scale": 1, "phi.concentration0": 3, "sigma2.concentration": 3, "sigma2.rate": 30}
    return ps.models.stochastic_volatility(returns(), prior=prior)


@cache
def tvp_var():
    return ps.models.tvp_var(economy(), 1, FIRM, training=32, horizon=2)


@cache
def var_sv():
    prior = {name: FIRM[name] for name in ("k_W", "W.concentration")}
    return ps.models.var_sv(economy(), 1, prior, training=20, horizon=2)


def grid_log_likelihood(y, mu, phi, sigma, grid):
    """Of the stochastic volatility model, by quadrature over an even grid of log variances."""
    step = grid[1] - grid[0]
    moves = step * stats.norm.pdf(grid[:, None], mu + phi * (grid - mu), sigma)
    mass, total = step * stats.norm.pdf(grid, mu, sigma / np.sqrt(1 - phi**2)), 0.0
    for density in stats.norm.pdf(np.asarray(y)[:, None], 0, np.exp(grid / 2)):
        total += np.log(mass @ density)
        mass = moves @ (mass * density) / (mass @ density)
    return total


def noisy_level(y, **options):
    """An AR(1) with coefficient 0.5 and mean ``level``, seen with unit noise."""

    def log_observation(states, parameters, row):
        return jnp.where(jnp.isnan(row), 0.0, norm.logpdf(jnp.nan_to_num(row), states + parameters["level"]))

    arguments = {
        "initial": lambda key, parameters, count: jax.random.normal(key, (count,)) / np.sqrt(0.75),
        "transition": lambda key, states, parameters, row: 0.5 * states + jax.random.normal(key, states.shape),
        "log_observation": log_observation,
        "observe": lambda key, states, parameters, row: (
            states + parameters["level"] + jax.random.normal(key, states.shape)
        ),
        "log_prior": lambda parameters, hypers: norm.logpdf(
            parameters["level"], hypers["level.loc"], hypers["level.scale"]
        ),
        "init": {"level": 0.0},
        "prior": {"level.loc": 0.0, "level.scale": 0.5},
    }
    return ps.models.nonlinear_state_space(data=y, **arguments | options)


LEVELS = np.array([1.2, 0.4, 1.1, 2.5, 1.9, -0.3, 0.8, 1.5])


@cache
def particle_level():
    return noisy_level(LEVELS, particles=32)


@cache
def exact_level():
    """``particle_level``, with the Kalman filter's likelihood in place of an estimate."""

    def system(p):
        return {"design": 1.0, "transition": 0.5, "state_covariance": 1, "noise_covariance": 1, "intercept": p.level}

    return ps.models.state_space(system, {"y": LEVELS}, ["a"], {"level": ("normal", 0, 0.5)})


def state_covariance(periods):
    """Of the states of ``noisy_level``."""
    return 0.5 ** np.abs(np.subtract.outer(*[np.arange(periods)] * 2)) / 0.75
