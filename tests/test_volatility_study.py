"""The volatility models go through a study file, and so through every analysis and the report."""

import pytest
import volatile

import priorscope as ps

STUDIES = {
    "stochastic_volatility": (
        'series = "p"\ndemean = true',
        "mean(sigma)",
        "mean(phi) > 0.8",
        "phi.concentration0",
        [1, 8],
    ),
    "var_sv": (
        'series = ["p", "u"]\nlags = 1\ntraining = 20\nhorizon = 2',
        "mean(W[p,p])",
        "mean(W[p,p]) < 0.005",
        "k_W",
        [0.01, 0.2],
    ),
    "tvp_var": (
        'lags = 1\ntraining = 32\nhorizon = 2\nat = ["2000Q1"]',
        "mean(irf[u,p,1,2000Q1])",
        "mean(drift) < 0.05",
        "k_Q",
        [0.01, 0.1],
    ),
}
