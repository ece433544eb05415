"""Panels and frontiers that several test files share."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import priorscope as ps
from priorscope.engine.drawwise import apply_law, quantities

SIZES = (1, 2, 7, 4, 4, 9, 1, 5, 3, 6, 8, 5)


def data(sizes=SIZES, tau=1.0, seed=0):
    """Shuffled rows. ``w`` is constant within the group g02, whose own design thus loses a rank."""
    random = np.random.default_rng(seed)
    codes = random.permutation(np.arange(len(sizes)).repeat(sizes))
    x, w = random.normal(2.0, 1.0, len(codes)), np.where(codes == 2, 0.7, random.standard_normal(len(codes)))
    effects = tau * random.standard_normal((len(sizes), 2))[codes]
    y = 1 + effects[:, 0] + (0.5 + 0.3 * effects[:, 1]) * x - w + 0.5 * random.standard_normal(len(codes))
    return pd.DataFrame({"y": y, "x": x, "w": w, "g": [f"g{code:02}" for code in codes]})


def farms(sizes=SIZES, sign=1, seed=0):
    random = np.random.default_rng(seed)
    codes = random.permutation(np.arange(len(sizes)).repeat(sizes))
    x, shortfall = random.normal(2.0, 1.0, len(codes)), random.exponential(0.4, len(sizes))[codes]
    y = 1 + 0.5 * x + 0.2 * random.standard_normal(len(codes)) - sign * shortfall
    return pd.DataFrame({"y": y, "x": x, "g": codes})


def at(model, parameters):
    """The point z of these parameters."""
    return model.density.locate({name: np.array(value, float) for name, value in parameters.items()}, *model.origin[1:])


def log_likelihood(model, parameters):
    return model.density.log_parts(at(model, parameters), *model.origin[1:])[1]


def law(model, name, z, new=None):
    return np.vstack(list(apply_law(model, model.outcomes(new), name, np.atleast_2d(z))))


def around(z, count):
    """Points that differ only in their last bits, which seed the latent draws."""
    return z + 1e-9 * np.random.default_rng(0).standard_normal((count, len(z)))


def latent(model, names, z):
    return quantities(model, tuple(names), np.atleast_2d(z)).values()


def ranks(fit, truths):
    """The share of the draws below each true value."""
    posterior = fit.draws["posterior"]
    return np.hstack([np.mean(posterior[name].values < truth, (0, 1)).ravel() for name, truth in truths.items()])


def assert_uniform(shares):
    """Of ranks over data sets from the prior predictive law. Their spread shows a posterior of the wrong width."""
    for column in np.transpose(shares):
        assert stats.kstest(column, "uniform").pvalue > 1e-4
        assert stats.kstest(np.abs(2 * column - 1), "uniform").pvalue > 1e-4


@cache
def fixed_effects():
    return ps.models.panel("y ~ x + w", data(), "g", "fixed")


@cache
def random_effects():
    return ps.models.panel("y ~ x + w", data(), "g")


@cache
def random_coefficients():
    return ps.models.panel("y ~ x + w", data(), "g", "coefficients", varying=["Intercept", "x"])


@cache
def firm_frontier():
    return ps.models.frontier("y ~ x", farms(), "g")


@cache
def row_frontier():
    return ps.models.frontier("y ~ x", farms([1] * 80, -1), inefficiency="half_normal", cost=True)


MODELS = [
    fixed_effects,
    *(
        pytest.param(make, marks=pytest.mark.slow)
        for make in (random_effects, random_coefficients, firm_frontier, row_frontier)
    ),
]


def panel_in_units(unit):
    frame = data().eval("y = y * @unit").eval("x = x / @unit")
    return ps.models.panel("y ~ x + w", frame, "g", "coefficients", varying=["Intercept", "x"])


def frontier_in_units(unit):
    return ps.models.frontier("log(y) ~ x", farms().eval("y = exp(y) * @unit").eval("x = x / @unit"), "g")
