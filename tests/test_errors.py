"""Wrong input is refused with its cause."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import zoo
from numpyro.distributions import constraints

import priorscope as ps


def houses(**changes):
    frame = ps.datasets.windsor().astype({"price": float, "lotsize": float})
    for column, value in changes.items():
        frame.loc[7, column] = value
    return frame


def linear(formula="price ~ lotsize + aircon", frame=None, **options):
    return ps.models.linear(formula, houses() if frame is None else frame, **options)


def demand(column=None, value=None, **options):
    frame = zoo.households()
    if column:
        frame.loc[3, column] = value
    return ps.models.demand(frame, **(zoo.DEMAND_COLUMNS | options))


def pure(**changes):
    arguments = {
        "log_prior": lambda parameters, hypers: -hypers["rate"] * parameters["x"],
        "log_likelihood": lambda parameters, data: data * jnp.log(parameters["x"]),
        "init": {"x": 1.0},
        "prior": {"rate": 1.0},
        "data": np.ones(3),
    }
    return ps.Model(**(arguments | changes))


def counts(y):
    numpyro.sample("y", dist.Poisson(numpyro.sample("rate", dist.Gamma(2.0, 1.0))), obs=y)


def flat():
    theta = numpyro.sample("theta", dist.ImproperUniform(constraints.real, (), ()))
    numpyro.sample("y", dist.Normal(theta, numpyro.sample("sigma", dist.HalfNormal(1.0))), obs=np.ones(2))


def surface(region, statistics="mean(sigma2)", **options):
    return ps.manifold(zoo.windsor(), region, statistics, **options)


CASES = {
    r"Unknown quantity 'beta\[bedroom\]'. Did you mean 'beta\[bedrooms\]'": lambda: ps.sensitivity(
        zoo.windsor(), "mean(beta[bedroom])"
    ),
    r"Did you mean 'beta.scale'": lambda: zoo.windsor().with_prior({"beta.scal": 1}),
    r"Did you mean 'beta.loc\[stories\]'": lambda: ps.sweep(zoo.windsor(), {"beta.loc[story]": [1]}),
    r"Unknown statistic 'meen'. Did you mean 'mean'": lambda: ps.sensitivity(zoo.windsor(), "meen(sigma2)"),
    r"Cannot read the statistic": lambda: ps.sensitivity(zoo.windsor(), "sigma2"),
    r"not a finite number": lambda: ps.sensitivity(zoo.windsor(), "P(sigma2 > __import__('os'))"),
    r"level between 0 and 1": lambda: ps.sensitivity(zoo.windsor(), "quantile(sigma2, 5)"),
    r"'sigma2.rate' is reversed": lambda: surface({"sigma2.rate": (2, 1)}),
    r"'sigma2.rate' is empty": lambda: surface({"sigma2.rate": (1, 1)}),
    r"two finite numbers": lambda: surface({"sigma2.rate": (1, np.inf)}),
    r"invalid priors: sigma2.rate is 0, but must be finite and above 0": lambda: surface({"sigma2.rate": (0, 1)}),
    r"both vary beta.loc\[stories\]": lambda: surface({"beta.loc": (0, 1), "beta.loc[stories]": (0, 1)}),
    r"tolerance must be above 0": lambda: surface(zoo.BEDROOMS, tolerance=0),
    r"invalid priors.*theta.high = -1": lambda: ps.manifold(zoo.uniform_prior(), {"theta.high": (-1, 2)}),
    r"must be positive definite": lambda: ps.manifold(
        zoo.zellner(), {"Sigma.scale_matrix[invest_ge,invest_we]": (0, 1e6)}
    ),
    r"must be a symmetric matrix": lambda: zoo.zellner().with_prior({"Sigma.scale_matrix": [[1, 0.5], [0, 1]]}),
    r"Sigma.concentration is 0.5": lambda: zoo.zellner().with_prior({"Sigma.concentration": 0.5}),
    r"takes one number or shape \(5,\)": lambda: zoo.windsor().with_prior({"beta.loc": [1, 2]}),
    r"arrays of one non-zero length": lambda: ps.sweep(zoo.normal_mean(), {"m": [1, 2], "s": [1]}),
    r"'lotsize' is missing \(NaN\) in 1 row\(s\), first at index 7": lambda: linear(frame=houses(lotsize=np.nan)),
    r"'aircon' is missing": lambda: linear(frame=houses(aircon=None)),
    r"'price' is NaN or infinite": lambda: linear(frame=houses(price=np.inf)),
    r"'log\(lotsize\)' is NaN or infinite": lambda: linear("price ~ log(lotsize)", houses(lotsize=0)),
    r"Unknown column 'lotsiz'. Did you mean 'lotsize'": lambda: linear("price ~ lotsiz"),
    r"'lotsize' looks numeric but is text": lambda: linear(frame=houses().astype({"lotsize": str})),
    r"must be one numeric column": lambda: linear("aircon ~ price"),
    r"A formula looks like": lambda: linear("price"),
    r"'invest_ge' is missing": lambda: ps.models.sur(zoo.ZELLNER, zoo.two_firms().assign(invest_ge=np.nan)),
    r"response of its own": lambda: ps.models.sur([zoo.ZELLNER[0]] * 2, zoo.two_firms()),
    r"shares do not sum to 1.*first at index 3": lambda: demand("a", 0.9),
    r"'pb' is not positive.*levels": lambda: demand("pb", 0.0),
    r"'x' is NaN or infinite": lambda: demand("x", np.inf),
    r"a price for each": lambda: demand(prices=["pa"]),
    r"confidence must be above 0 and below 1": lambda: demand(expert={"beta": [0.1, 0.1]}, confidence=50),
    r"no spread to the expert's zero": lambda: demand(expert={"beta": [0.0, 0.1]}, spread="cv"),
    r"starting density is not finite: the log likelihood is nan": lambda: pure(init={"x": -1.0}),
    r"data are not finite: data has 1 NaN": lambda: pure(data=np.array([1, np.nan])),
    r"not strictly inside its constraint": lambda: pure(init={"x": 0.0}, constraints={"x": constraints.positive}),
    r"Unknown name in constraints": lambda: pure(constraints={"y": constraints.positive}),
    r"data are not finite: kwargs\['y'\] has 1 NaN": lambda: ps.from_numpyro(
        counts, kwargs={"y": np.array([1, np.nan])}
    ),
    r"starting density is not finite.*site 'y'": lambda: ps.from_numpyro(counts, (np.array([1, -2]),)),
    r"Latent site 'y' is discrete \(Poisson\)": lambda: ps.from_numpyro(counts, (None,)),
    r"cannot be called with.*'tightness'": lambda: ps.from_numpyro(counts, (1,), hypers={"tightness": 1}),
    r"Unknown site in exclude": lambda: ps.from_numpyro(counts, (1,), exclude=["rat"]),
    r"prior of 'theta' is improper": lambda: ps.evidence(ps.from_numpyro(flat)),
    r"Pathwise derivatives are wrong through an accept/reject": lambda: ps.sensitivity(
        zoo.normal_mean(), method="metropolis", estimator="pathwise"
    ),
    r"Method 'gibbs' is not available": lambda: ps.fit(zoo.normal_mean(), method="gibbs"),
    r"harmonic mean has infinite variance": lambda: ps.evidence(zoo.windsor(), "harmonic"),
    r"'nuts' is a sampler": lambda: ps.evidence(zoo.windsor(), "nuts"),
    r"takes a restriction": lambda: ps.evidence(zoo.windsor(), "savage-dickey"),
    r"compares models. Pass them by name": lambda: ps.sensitivity(zoo.windsor(), "model_probability(a)"),
    r"Did you mean 'small'": lambda: ps.sensitivity(zoo.rivals(), "model_probability(smal)"),
    r"Did you mean 'full:sigma2.rate'": lambda: ps.manifold(zoo.rivals(), {"ful:sigma2.rate": (1, 2)}),
    r"statistic of several models": lambda: ps.sensitivity(zoo.rivals(), "mean(sigma2)"),
    r"needs 2 to 256 models by name": lambda: ps.compare([zoo.windsor()] * 2),
    r"explain different outcomes \(with other values": lambda: ps.compare(
        {"levels": linear(), "logs": linear("np.log(price) ~ lotsize")}
    ),
    r"hold no outcomes, so they cannot be scored": lambda: ps.compare(zoo.rivals(), houses().drop(columns="price")),
    r"Give ps.Model a simulate= function": lambda: ps.predict(zoo.normal_mean()),
    r"must lie in \(0, inf\), but its prior covers": lambda: ps.with_hyperprior(
        zoo.windsor(), {"beta.scale": dist.Normal()}
    ),
    r"needs float64": lambda: ps.posterior_function(zoo.normal_mean(), "mean(theta)"),
    r"needs a priorscope model": lambda: ps.fit(counts),
    r"draws must be a whole number": lambda: ps.fit(zoo.windsor(), draws=10.5),
    r"the limit is 2 GB": lambda: ps.fit(zoo.windsor(), draws=10**8),
    r"already has a quantity": lambda: zoo.windsor().with_quantities(beta=lambda parameters: 0),
    r"Did you mean 'sigma2'": lambda: zoo.windsor().with_quantities(sd=lambda parameters: parameters["sigma"]),
}


@pytest.mark.parametrize("message", CASES)
def test_refusal(message):
    with pytest.raises((ValueError, TypeError), match=message):
        CASES[message]()
