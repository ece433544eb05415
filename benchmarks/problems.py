"""The NumPyro models and data that the benchmarks share. Nothing here imports priorscope."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import special

KOOP_LOC = np.array([0.0, 10, 5000, 10000, 10000])
KOOP_SCALE = np.array([10000.0, 5, 2500, 5000, 5000])


def regression(x, y, loc, scale):
    beta = numpyro.sample("beta", dist.Normal(loc, scale))
    sigma2 = numpyro.sample("sigma2", dist.InverseGamma(2.5, 6.25e7))
    numpyro.sample("y", dist.Normal(x @ beta, jnp.sqrt(sigma2)), obs=y)


def windsor():
    path = Path(__file__).parents[1] / "src" / "priorscope" / "datasets" / "windsor.csv"
    houses = np.genfromtxt(path, delimiter=",", names=True)
    columns = [houses[name] for name in ("lotsize", "bedrooms", "bathrooms", "stories")]
    return np.column_stack([np.ones(len(houses)), *columns]), houses["price"], KOOP_LOC, KOOP_SCALE


def logit(x, y, loc, scale):
    beta = numpyro.sample("beta", dist.Normal(loc, scale))
    numpyro.sample("y", dist.Bernoulli(logits=x @ beta), obs=y)


def logit_data(rows, count):
    """The last regressor marks only 12 rows, so its coefficient is weakly identified."""
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, count))
    x[:, 0], x[:, -1] = 1.0, np.arange(rows) < 12
    y = random.random(rows) < special.expit(x @ random.normal(0, 0.3, count))
    return x, y.astype(float), np.zeros(count), np.ones(count)


def eight_schools():
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfNormal(5))
    with numpyro.plate("schools", 8):
        theta = numpyro.deterministic("theta", mu + tau * numpyro.sample("z", dist.Normal(0, 1)))
        errors, effects = np.array([15.0, 10, 16, 11, 9, 11, 10, 18]), np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
        numpyro.sample("y", dist.Normal(theta, errors), obs=effects)
