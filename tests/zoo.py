"""Models that several test files share. They are cached, so that each compiles once per process."""

from functools import cache
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.distributions import constraints
from references import Regression, Scalar, central_jacobian

import priorscope as ps

ROOT = Path(__file__).parents[1]
SCHOOL_EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SCHOOL_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
KOOP = np.hstack(list(ps.datasets.WINDSOR_PRIOR.values()))
BEDROOMS = {"beta.loc[bedrooms]": (-5000, 10000), "beta.scale[bedrooms]": (250, 5000)}
BEDROOM_MEANS = {"beta.loc[bedrooms]": (-10000, 10000)}
SCEPTIC = {"beta.loc[bedrooms]": -2000, "beta.scale[bedrooms]": 300}
CLAIM = "P(beta[bedrooms] > 0) >= 0.95"
EVERY_KIND = [
    "mean(beta[bedrooms])",
    "sd(beta[bedrooms])",
    "var(beta[stories])",
    "quantile(beta[bedrooms], 0.05)",
    "median(beta[Intercept])",
    "P(beta[bedrooms] > 2000)",
    "P(beta[Intercept] < 0)",
    "mean(sigma2)",
    "log_evidence",
]


def shared_file(name):
    """A reference file that is kept beside the repository, or a skip."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the reference file {name} is not beside this checkout")
    return path


def assert_within(estimate, truth, error, rounding=0.0, errors=4.0):
    """Monte Carlo answers must hold within their own error. ``rounding`` is that of the reference."""
    miss, allowed = np.abs(np.asarray(estimate) - truth), errors * np.asarray(error) + rounding
    assert np.all(miss <= allowed), f"{np.asarray(estimate)} is not {truth} within {allowed}"


def assert_derivative(result, statistic, hyper, truth, rounding=0.0, at_most=0.02):
    entry = result.data.sel(statistic=statistic, hyper=hyper)
    assert_within(entry["jacobian"], truth, entry["jacobian_mcse"], rounding)
    assert entry["jacobian_mcse"] < at_most


def one_observation(prior, y):
    """θ ~ ``prior()``, and one observation with unit noise."""

    def model():
        numpyro.sample("y", dist.Normal(numpyro.sample("theta", prior()), 1.0), obs=y)

    return ps.from_numpyro(model)


@cache
def normal_mean():
    return ps.Model(
        lambda parameters, hypers: dist.Normal(hypers["m"], hypers["s"]).log_prob(parameters["theta"]),
        lambda parameters, y: dist.Normal(parameters["theta"], 1.0).log_prob(y),
        init={"theta": 0.0},
        prior={"m": 0.0, "s": 1.0},
        data=jnp.array([2.0]),
        constraints={"s": constraints.positive},
    )


@cache
def uniform_prior():
    return one_observation(lambda: dist.Uniform(0.0, 1.0), 3.0)


@cache
def beta_binomial():
    def model(y):
        numpyro.sample("y", dist.Bernoulli(numpyro.sample("p", dist.Beta(1.0, 1.0))), obs=y)

    return ps.from_numpyro(model, (np.array([1, 0, 1]),))


def schools_model(tau_prior=dist.HalfNormal):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", tau_prior(5.0))
    with numpyro.plate("schools", 8):
        theta = numpyro.deterministic("theta", mu + tau * numpyro.sample("z", dist.Normal(0, 1)))
        numpyro.sample("y", dist.Normal(theta, SCHOOL_ERRORS), obs=SCHOOL_EFFECTS)


@cache
def eight_schools():
    return ps.from_numpyro(schools_model)


def exact_schools(scales):
    """The posterior of tau at each scale of its prior."""

    def posterior(scale):
        def log_density(tau):
            variances = tau[:, None] ** 2 + SCHOOL_ERRORS**2
            precision, pulled = 1 / 25 + np.sum(1 / variances, 1), np.sum(SCHOOL_EFFECTS / variances, 1)
            misfit = (
                np.sum(np.log(variances) + SCHOOL_EFFECTS**2 / variances, 1) + np.log(precision) - pulled**2 / precision
            )
            return -0.5 * (misfit + (tau / scale) ** 2)

        return Scalar(log_density, 0, 8 * scale, 4000)

    return list(map(posterior, scales))


@cache
def windsor():
    return ps.models.linear(ps.datasets.WINDSOR_FORMULA, ps.datasets.windsor(), ps.datasets.WINDSOR_PRIOR)


@cache
def windsor_conjugate():
    prior = ps.datasets.WINDSOR_PRIOR | {"beta.scale": np.sqrt([2.4, 6e-7, 0.15, 0.6, 0.6])}
    return ps.models.linear(ps.datasets.WINDSOR_FORMULA, ps.datasets.windsor(), prior, conjugate=True)


@cache
def windsor_arrays():
    houses = ps.datasets.windsor()
    x = np.column_stack([np.ones(len(houses)), houses[["lotsize", "bedrooms", "bathrooms", "stories"]]])
    return x, houses["price"].to_numpy(float)


def regression_model(x, y, loc, scale, concentration, rate):
    beta = numpyro.sample("beta", dist.Normal(loc, scale))
    sigma2 = numpyro.sample("sigma2", dist.InverseGamma(concentration, rate))
    numpyro.sample("y", dist.Normal(x @ beta, jnp.sqrt(sigma2)), obs=y)


@cache
def windsor_numpyro():
    names = ["Intercept", "lotsize", "bedrooms", "bathrooms", "stories"]
    return ps.from_numpyro(
        regression_model, (*windsor_arrays(), KOOP[:5], KOOP[5:10], *KOOP[10:]), coords={"beta": names}
    )


def exact_windsor(theta=KOOP):
    return Regression(*windsor_arrays(), theta[:5], theta[5:10], *theta[10:])


def exact_bedrooms(points):
    """The exact posterior at each point of the bedrooms region."""
    thetas = np.tile(KOOP, (len(next(iter(points.values()))), 1))
    for label, column in points.items():
        thetas[:, 2 if "loc" in label else 7] = column
    return [exact_windsor(theta) for theta in thetas]


@cache
def exact_every_kind():
    """The values of ``EVERY_KIND`` and their Jacobian."""

    def statistics(theta):
        exact = exact_windsor(theta)
        return [
            *(exact.mean[2], exact.sd[2], exact.sd[4] ** 2, exact.quantile(2, 0.05), exact.quantile(0, 0.5)),
            *(exact.above(2, 2000), 1 - exact.above(0, 0), exact.weights @ exact.sigma2, exact.log_evidence),
        ]

    # The intercept's location is zero, where a relative step would be too small.
    shift = np.eye(12)[0] * 1e4
    return np.array(statistics(KOOP)), central_jacobian(lambda theta: statistics(theta - shift), KOOP + shift)


def conflict_data(slope):
    random = np.random.default_rng(0)
    x = random.standard_normal(120)
    return np.column_stack([np.ones(120), x]), 1 + slope * x + 1.5 * random.standard_normal(120)


@cache
def conflict(slope, built_in=True):
    """A regression whose tight prior on the slope can disagree with the data."""
    x, y = conflict_data(slope)
    if not built_in:
        return ps.from_numpyro(
            regression_model, (x, y, np.zeros(2), np.array([10.0, 1]), 2.0, 1.0), coords={"beta": ["Intercept", "x"]}
        )
    prior = {"beta.loc": 0, "beta.scale": [10, 1], "sigma2.concentration": 2, "sigma2.rate": 1}
    return ps.models.linear("y ~ x", {"x": x[:, 1], "y": y}, prior)


def exact_conflict(slope, scales):
    return [Regression(*conflict_data(slope), 0, [10, scale], 2, 1) for scale in scales]


def random_points(region, count, seed=1):
    """Points spread evenly over a region, on a log axis where it is positive."""
    random = np.random.default_rng(seed)
    return {
        label: np.exp(random.uniform(*np.log(ends), count)) if ends[0] > 0 else random.uniform(*ends, count)
        for label, ends in region.items()
    }


DEMAND_COLUMNS = {"shares": ["a", "b", "c"], "prices": ["pa", "pb", "pc"], "expenditure": "x"}
DEMAND_TRUTH = {
    "alpha": np.array([0.4, 0.25, 0.35]),
    "gamma": np.array([[0.08, -0.03, -0.05], [-0.03, 0.04, -0.01], [-0.05, -0.01, 0.06]]),
    "beta": np.array([-0.05, 0.02, 0.03]),
    "delta": np.array([0.01, -0.02, 0.01]),
}


def households(count=400, shift=0.0):
    """Budget shares simulated from ``DEMAND_TRUTH``."""
    random = np.random.default_rng(3)
    log_prices, real_spending, size = (
        0.3 * random.standard_normal((count, 3)),
        random.normal(1, 0.4, count),
        random.standard_normal(count),
    )
    noise = 0.03 * random.standard_normal((count, 3))
    shares = DEMAND_TRUTH["alpha"] + log_prices @ DEMAND_TRUTH["gamma"] + np.outer(real_spending, DEMAND_TRUTH["beta"])
    shares += shift * np.outer(size - size.mean(), DEMAND_TRUTH["delta"]) + noise - noise.mean(1, keepdims=True)
    spending = np.exp(real_spending + np.sum(shares * log_prices, axis=1))
    return pd.DataFrame(
        np.column_stack([shares, np.exp(log_prices), spending, size]),
        columns=["a", "b", "c", "pa", "pb", "pc", "x", "size"],
    )


@cache
def demand():
    expert = {"gamma": [[0.07, -0.02], [-0.02, 0.04]], "beta": [-0.04, 0.02]}
    return ps.models.demand(households(), **DEMAND_COLUMNS, expert=expert)


@cache
def two_firms():
    firms = pd.read_csv(ROOT / "data" / "grunfeld.csv").set_index(["firm", "year"])
    return pd.concat(
        [firms.loc["General Electric"].add_suffix("_ge"), firms.loc["Westinghouse"].add_suffix("_we")], axis=1
    )


ZELLNER = ["invest_ge ~ value_ge + capital_ge", "invest_we ~ value_we + capital_we"]


@cache
def zellner():
    return ps.models.sur(ZELLNER, two_firms())


def without_bedrooms(model):
    """The Windsor model with that regressor dropped, and the rest of the prior unchanged."""
    prior = model.prior | {name: np.delete(model.prior[name], 2) for name in ("beta.loc", "beta.scale")}
    formula = ps.datasets.WINDSOR_FORMULA.replace(" + bedrooms", "")
    return ps.models.linear(formula, ps.datasets.windsor(), prior, conjugate=bool(model.density.closed_form))


@cache
def rivals():
    return {"full": windsor(), "small": without_bedrooms(windsor())}


@cache
def exact_small():
    x, y = windsor_arrays()
    return Regression(np.delete(x, 2, 1), y, np.delete(KOOP[:5], 2), np.delete(KOOP[5:10], 2), *KOOP[10:])
