"""Additive models and mixtures that several test files share."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from zoo import ROOT

import priorscope as ps


def curved(rows=120, seed=0):
    """``a`` is unevenly spaced, and ``b`` has many ties."""
    random = np.random.default_rng(seed)
    x, a, b = random.standard_normal(rows), 3 * random.beta(1, 2, rows), random.integers(0, 9, rows) * 1.0
    y = 1 + 0.5 * x + np.sin(3 * a) + (b - 4) ** 2 / 10 + 0.3 * random.standard_normal(rows)
    return pd.DataFrame({"y": y, "x": x, "a": a, "b": b})


def two_lines(rows=150, seed=0):
    """With probability 0.3, y = -3 + 2 x + w + 0.5 e; and else y = 4 - x + w + e."""
    random = np.random.default_rng(seed)
    (x, w, noise), first = random.standard_normal((3, rows)), random.random(rows) < 0.3
    return pd.DataFrame({"y": w + np.where(first, -3 + 2 * x + 0.5 * noise, 4 - x + noise), "x": x, "w": w})


def bundled(name):
    return pd.read_csv(ROOT / "data" / f"{name}.csv")


@cache
def additive():
    return ps.models.additive("y ~ x", curved(), ["a", "b"], knots=10)


@cache
def geyser():
    return ps.models.mixture("waiting ~ 1", bundled("faithful"))


@cache
def switching():
    return ps.models.mixture("y ~ x + w", two_lines(), switching=["Intercept", "x"], scale_prior="half_normal")


MODELS = [additive, *(pytest.param(make, marks=pytest.mark.slow) for make in (geyser, switching))]
IN_UNITS = {
    "additive": lambda unit: ps.models.additive("y ~ x", curved() * [unit, 1 / unit, unit, 1 / unit], ["a", "b"]),
    "mixture": lambda unit: ps.models.mixture("y ~ x + w", two_lines() * [unit, 1 / unit, unit], switching="all"),
}
