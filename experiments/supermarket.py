"""Jacobi et al.'s application, on data of their supermarket study's size, with their expert prior and region.

    python experiments/supermarket.py --out supermarket

Their data are not public, so the design is our own: the mean shares are theirs, the true coefficients follow
their classical elasticities, and the noise gives standard errors of about the size of their prior's sds.
"""

import numpy as np
import pandas as pd
from demand_application import COEFFICIENTS, QUICK, Application
from script_tools import arguments

import priorscope as ps

GOODS = ["produce", "protein", "starch", "drinks", "other"]
COLUMNS = {"shares": GOODS, "prices": [f"price_{good}" for good in GOODS], "expenditure": "spending"}
MEAN_SHARES = np.array([0.23, 0.33, 0.11, 0.08, 0.25])
_PRICE_ELASTICITY = np.array(
    [[-0.99, 0.05, -0.03, -0.02], [0.19, -0.81, 0.02, -0.18], [-0.02, 0.06, -0.9, -0.12], [-0.04, -0.24, -0.19, -0.59]]
)
_EXPENDITURE_ELASTICITY = np.array([0.84, 0.96, 1.12, 1.01])


def _symmetric(upper):
    matrix = np.zeros((4, 4))
    matrix[np.triu_indices(4)] = upper
    return matrix + np.triu(matrix, 1).T


EXPERT_PRIOR = {
    "alpha.loc": np.full(4, 0.25),
    "alpha.scale": np.sqrt([2.65, 2.78, 25.37, 2.44]) / 100,
    "gamma.loc": _symmetric([-0.02, -0.03, 0.03, 0.04, 0.07, -0.11, 0.12, -0.07, 0.12, -0.34]),
    "gamma.scale": np.sqrt(_symmetric([16.15, 0.13, 0.86, 0.54, 0.88, 14.77, 0.51, 1.23, 1.12, 1.14])) / 100,
    "beta.loc": np.array([0.02, 0.02, -0.02, -0.02]),
    "beta.scale": np.sqrt([0.06, 0.60, 0.07, 11.65]) / 100,
    "Sigma.concentration": 4.0,
    "Sigma.scale_matrix": np.eye(4),
}
REGION = {
    "gamma.loc[produce,protein]": (-0.099, 0.035),
    "gamma.loc[protein,protein]": (0.0, 0.142),
    "gamma.loc[protein,drinks]": (0.083, 0.165),
    "beta.loc[produce]": (-0.005, 0.039),
    "beta.loc[starch]": (-0.288, 0.246),
}
STATISTICS = [
    "mean(price_elasticity[produce,protein])",
    "mean(price_elasticity[produce,drinks])",
    "mean(price_elasticity[starch,drinks])",
    "mean(expenditure_elasticity[produce])",
    "mean(expenditure_elasticity[starch])",
]


def simulate(rows=4258, seed=0):
    """Shops whose shares are Dirichlet around the demand system's means."""
    random, shares = np.random.default_rng(seed), MEAN_SHARES[:4]
    beta = (_EXPENDITURE_ELASTICITY - 1) * shares
    gamma = shares[:, None] * (_PRICE_ELASTICITY + np.eye(4)) + np.outer(beta, shares)
    extend = np.vstack([np.eye(4), -np.ones(4)])
    log_prices, log_real = 0.15 * random.standard_normal((rows, 5)), 0.4 * random.standard_normal(rows)
    means = MEAN_SHARES + log_prices @ extend @ (gamma + gamma.T) / 2 @ extend.T + np.outer(log_real, extend @ beta)
    weights = random.gamma(25 * means)
    weights /= weights.sum(1, keepdims=True)
    spending = np.exp(log_real + np.sum(weights * log_prices, axis=1))
    return pd.DataFrame(
        np.column_stack([weights, np.exp(log_prices), spending]), columns=[*GOODS, *COLUMNS["prices"], "spending"]
    )


def prior_at(confidence):
    """The published variances are those at confidence 0.5, and 81 times larger at 0.1."""
    return {f"{name}.scale": (1 / confidence - 1) * EXPERT_PRIOR[f"{name}.scale"] for name in COEFFICIENTS}


def main():
    options = arguments(__doc__, QUICK)
    model = ps.models.demand(simulate(), **COLUMNS, prior=EXPERT_PRIOR)
    application = Application(model, prior_at, GOODS[:4], options)
    application.run()
    application.ranges("published_region", REGION, STATISTICS)
    if options.quick:
        return
    scales = application.loosened("gamma.scale[starch,drinks]", "gamma.scale[drinks,drinks]")
    application.surface("published_surface_1", STATISTICS[2], scales)
    for at, statistic, mean in (
        (2, STATISTICS[1], "gamma.loc[produce,protein]"),
        (3, STATISTICS[4], "beta.loc[starch]"),
    ):
        region = {mean: REGION[mean]} | application.loosened(mean.replace(".loc", ".scale"))
        application.surface(f"published_surface_{at}", statistic, region)


if __name__ == "__main__":
    main()
