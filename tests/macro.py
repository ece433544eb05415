"""VARs that several test files share, and a conjugate VAR written from the textbook."""

from functools import cache, partial

import numpy as np
import pytest
from scipy import stats

import priorscope as ps

SHRINKAGES = ["conjugate", "independent", "hierarchical", "ssvs", "horseshoe"]
DUMMIES = {"sum_of_coefficients": True, "initial_observation": True}


def quarters():
    return ps.datasets.us_macro().loc["1959Q2":"2007Q4", ["unemp", "infl", "tbilrate"]].copy()


@cache
def bvar(shrinkage="conjugate", **options):
    return ps.models.bvar(quarters()[["infl", "tbilrate"]], 1, shrinkage=shrinkage, horizon=1, **options)


def horseshoe():
    return bvar("horseshoe")


def _slow(name, **options):
    return pytest.param(partial(bvar, name, **options), id=f"bvar-{name}", marks=pytest.mark.slow)


MODELS = [
    bvar,
    _slow("conjugate", forecast=2, **DUMMIES),
    _slow("hierarchical", **DUMMIES),
    *map(_slow, ["independent", "ssvs"]),
    pytest.param(horseshoe, marks=pytest.mark.slow),
]


def regression(values, lags, exogenous=None):
    rows = range(lags, len(values))
    x = np.array([[*values[t - lags : t][::-1].ravel(), 1.0] for t in rows])
    return values[lags:], x if exogenous is None else np.column_stack([x, exogenous[lags:]])


class Conjugate:
    """The normal-inverse Wishart law, updated a row at a time."""

    def __init__(self, prior, lags):
        variances, count = prior["residual_variance"], len(prior["persistence"])
        scales = [
            prior["tightness"] / lag ** prior["lag_decay"] / sd for lag in range(1, lags + 1) for sd in variances**0.5
        ]
        scales += [prior["intercept_scale"], *prior.get("exogenous_scale", [])]
        self.mean, self.omega = np.eye(len(scales), count) * prior["persistence"], np.diag(scales) ** 2
        self.scale, self.df = np.diag(variances), prior["Sigma.concentration"]
        if "initial_mean" in prior:
            level, exogenous = np.split(prior["initial_mean"], [count])
            for row in np.diag(level) / prior["sum_tightness"]:
                self.observe(row, np.r_[np.tile(row, lags), 0, 0 * exogenous])
            tightness = prior["initial_tightness"]
            self.observe(level / tightness, np.r_[np.tile(level, lags), 1, exogenous] / tightness)

    def observe(self, y, x):
        """Update, and return the row's predictive log density."""
        error, inflation, df = y - x @ self.mean, 1 + x @ self.omega @ x, self.df - len(y) + 1
        score = stats.multivariate_t(0 * y, self.scale * inflation / df, df).logpdf(error)
        gain = self.omega @ x / inflation
        self.mean, self.omega = self.mean + np.outer(gain, error), self.omega - inflation * np.outer(gain, gain)
        self.scale, self.df = self.scale + np.outer(error, error) / inflation, self.df + 1
        return score

    def log_density(self, beta, sigma):
        normal = stats.matrix_normal(self.mean, self.omega, sigma).logpdf(beta.T)
        return normal + stats.invwishart(self.df, self.scale).logpdf(sigma)
