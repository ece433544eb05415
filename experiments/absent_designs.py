"""The simulation designs of Zeithammer and Lenk (2006), as long data frames with their true parameters.

Their slides give the parameters and the sizes, but not the regressors' laws, which are standard normal here.
"""

import numpy as np
import pandas as pd

BETA = np.array([1.0, -1.0])
SIGMA = np.array([[1.0, 0.6, -0.5], [0.6, 1.4, 0.0], [-0.5, 0.0, 0.8]])
FORMULA = "y ~ 0 + x1 + x2"
# The dimensions that may be absent, of which each unit lacks one. B never has 1 and 3 together.
ABSENT = {"A": (0, 1, 2), "B": (0, 2), "complete": (-1,)}

UNIT_SIGMA = np.array([[1.0, 0.1, 0, 1], [0.1, 4, 0, 4.1], [0, 0, 9, 0], [1, 4.1, 0, 21]])
THETA = np.array([[-15.0, -5, 5, 20, -5, 3], [2, 1, 0, -2, 1, -0.2], [-1, -0.5, 0, 1, -0.2, 0.5]]).T
LAMBDA = np.array(
    [
        [0.25, -0.5, 0.75, 0, 0.125, -0.15],
        [-0.5, 2, -1, 0, -0.75, -0.7],
        [0.75, -1, 4.75, 0, 1.625, -0.875],
        [0, 0, 0, 4, 0, 0],
        [0.125, -0.75, 1.625, 0, 7.563, 2.975],
        [-0.15, -0.7, -0.875, 0, 2.975, 11.093],
    ]
)
HIERARCHY = {
    "formula": "y ~ 0 + C(dimension) + x1 + x2",
    "unit": "unit",
    "occasion": "occasion",
    "dimension": "dimension",
    "unit_formula": "z1 + z2",
    "centre": False,
}


def as_rows(present, y, x, **per_case):
    case, dimension = np.nonzero(present)
    regressors = {f"x{at + 1}": column for at, column in enumerate(x[present].T)}
    keys = {name: values[case] for name, values in per_case.items()}
    return pd.DataFrame(keys | {"dimension": dimension + 1, "y": y[present]} | regressors)


def simulation(name, units=500, seed=0, beta=BETA):
    """Simulation ``"A"`` or ``"B"``, or the ``"complete"`` data behind both. Their study of mixing has four slopes."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((units, 3, len(beta)))
    y = x @ beta + random.standard_normal((units, 3)) @ np.linalg.cholesky(SIGMA).T
    return as_rows(np.arange(3) != random.choice(ABSENT[name], (units, 1)), y, x, unit=np.arange(units))


def hierarchy(units=500, seed=0, *, complete=False):
    """The rows, and the units' true coefficients. Each of a unit's 11 to 20 occasions lacks one or two dimensions."""
    random = np.random.default_rng(seed)
    z = np.column_stack([np.ones(units), random.standard_normal((units, 2))])
    beta = z @ THETA.T + random.standard_normal((units, 6)) @ np.linalg.cholesky(LAMBDA).T
    unit = np.arange(units).repeat(random.integers(11, 21, units))
    x, noise = random.standard_normal((len(unit), 4, 2)), random.standard_normal((len(unit), 4))
    y = beta[unit, :4] + np.einsum("ndk,nk->nd", x, beta[unit, 4:]) + noise @ np.linalg.cholesky(UNIT_SIGMA).T
    present = random.random(y.shape).argsort(1) >= (0 if complete else random.integers(1, 3, (len(unit), 1)))
    occasion = np.arange(len(unit)) - np.searchsorted(unit, unit)
    return as_rows(present, y, x, unit=unit, occasion=occasion, z1=z[unit, 1], z2=z[unit, 2]), beta
