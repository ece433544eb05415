"""Finding the hyperparameters of unchanged NumPyro models."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import zoo
from numpyro.contrib.control_flow import scan
from numpyro.distributions import transforms
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import log_density
from references import Scalar
from scipy import stats
from zoo import assert_derivative

import priorscope as ps

MATRIX = np.array([[2.0, 0.5], [0.5, 1.0]])
# A distribution as a function of its arguments, their values as written, and a point of its support.
PRIORS = {
    "scalar with vector": (dist.Normal, {"loc": 0.5, "scale": np.ones(3)}, np.ones(3)),
    "matrix": (dist.Normal, {"loc": np.ones((2, 1)), "scale": np.ones(3)}, np.ones((2, 3))),
    "length one": (dist.Normal, {"loc": np.ones(1), "scale": np.ones(1)}, np.ones(1)),
    "expanded": (
        lambda **given: dist.Laplace(**given).expand([4]).to_event(1),
        {"loc": 1.0, "scale": 2.0},
        np.zeros(4),
    ),
    "student": (dist.StudentT, {"df": 4.0, "loc": np.ones(2), "scale": 2.0}, np.zeros(2)),
    "log normal": (dist.LogNormal, {"loc": 1.0, "scale": 2.0}, 1.0),
    "inverse gamma": (dist.InverseGamma, {"concentration": 3.0, "rate": 2.0}, 1.0),
    "exponential": (dist.Exponential, {"rate": 2.0}, 1.0),
    "chi square": (dist.Chi2, {"df": 3.0}, 1.0),
    "uniform": (dist.Uniform, {"low": 1.0, "high": 3.0}, 2.0),
    "truncated": (dist.TruncatedNormal, {"loc": 0.5, "scale": 2.0, "low": -1.0, "high": 4.0}, 2.0),
    "truncated cauchy": (dist.TruncatedCauchy, {"loc": 0.5, "scale": 2.0, "low": -1.0}, 2.0),
    "dirichlet": (dist.Dirichlet, {"concentration": np.array([1.0, 2, 3])}, np.array([0.2, 0.3, 0.5])),
    "covariance": (dist.MultivariateNormal, {"loc": 1.0, "covariance_matrix": MATRIX}, np.zeros(2)),
    "precision": (dist.MultivariateNormal, {"loc": np.ones(2), "precision_matrix": MATRIX}, np.zeros(2)),
    "cholesky": (dist.MultivariateNormal, {"loc": np.ones(2), "scale_tril": np.tril(MATRIX)}, np.zeros(2)),
    "wishart": (dist.InverseWishart, {"concentration": 5.0, "scale_matrix": MATRIX}, np.eye(2)),
    "lkj": (lambda **given: dist.LKJCholesky(2, **given), {"concentration": 2.0}, np.array([[1, 0], [0.6, 0.8]])),
    "exp of a normal": (
        lambda **given: dist.TransformedDistribution(dist.Normal(**given), transforms.ExpTransform()),
        {"loc": 1.0, "scale": 2.0},
        1.0,
    ),
    "stretched beta": (
        lambda affine_loc, affine_scale, **given: dist.TransformedDistribution(
            dist.Beta(**given), transforms.AffineTransform(affine_loc, affine_scale)
        ),
        {"concentration1": 2.0, "concentration0": 3.0, "affine_loc": -1.0, "affine_scale": 2.0},
        0.2,
    ),
    "mixture": (
        lambda probs, **given: dist.MixtureSameFamily(dist.Categorical(probs / probs.sum()), dist.Normal(**given)),
        {"probs": np.array([0.3, 0.7]), "loc": 0.5, "scale": np.array([0.1, 3.0])},
        0.2,
    ),
}


@pytest.mark.parametrize("case", PRIORS)
def test_arguments_are_found_as_written_and_can_be_changed(case):
    family, arguments, point = PRIORS[case]
    model = ps.from_numpyro(lambda: numpyro.sample("x", family(**arguments)))
    assert {name: np.shape(value) for name, value in model.prior.items()} == {
        f"x.{name}": np.shape(value) for name, value in arguments.items()
    }
    for name, value in arguments.items():
        np.testing.assert_allclose(model.prior[f"x.{name}"], value)
    changed = {name: 1.25 * np.asarray(value) for name, value in arguments.items()}
    ours = jax.jit(model.log_density)({"x": point}, {f"x.{name}": value for name, value in changed.items()})
    np.testing.assert_allclose(
        ours, jax.jit(lambda given: family(**given).log_prob(jnp.asarray(point)).sum())(changed), rtol=1e-5
    )
    assert np.all(model.hyper_units() > 0)


def test_units_are_the_priors_sd_or_else_its_scale():
    def model():
        numpyro.sample("a", dist.StudentT(4.0, 0.0, 2.0))
        numpyro.sample("b", dist.Cauchy(0.0, 3.0))
        numpyro.sample("c", dist.LogNormal(5.0, 0.5))

    converted = ps.from_numpyro(model)
    np.testing.assert_allclose(converted.hyper_units(), [4, np.sqrt(8), 2, 3, 3, 0.5, 0.5])


def test_plates_keywords_and_exclusions():
    def model(tightness=1.0, centre=0.0):
        mu = numpyro.sample("mu", dist.Normal(centre, 3.0))
        numpyro.sample("noise", dist.HalfNormal(1.0))
        with numpyro.plate("groups", 3):
            numpyro.sample("theta", dist.StudentT(4.0, mu, 2 * tightness))

    converted = ps.from_numpyro(model, hypers={"tightness": 0.2, "centre": 1.0}, exclude=["noise"])
    assert converted.prior == {"mu.scale": 3.0, "theta.df": 4.0, "tightness": 0.2, "centre": 1.0}
    np.testing.assert_allclose(converted.hyper_units(), [3, 4, 0.2, 3])
    with pytest.raises(ValueError, match=r"tightness is -1"):
        converted.with_prior({"tightness": -1})


def test_what_counts_as_a_non_centred_form():
    def model(x):
        log_tau = numpyro.sample("log_tau", dist.Normal(0, 1))
        raw = numpyro.sample("raw", dist.Normal(0, 1).expand([2]))
        slope, stretched = (numpyro.sample("slope", dist.Normal(0, 1)), numpyro.sample("stretched", dist.Normal(0, 1)))
        with numpyro.handlers.reparam(config={"level": LocScaleReparam(0)}):
            level = numpyro.sample("level", dist.Normal(slope, 2.0))
        mean = level + jnp.exp(log_tau) * raw[np.array([0, 1, 1])] + slope * x + 3 * stretched
        numpyro.sample("y", dist.Normal(mean, 1), obs=x)

    structural = ps.from_numpyro(model, (np.ones(3),)).definition.structural
    assert {name.split(".")[0] for name in structural} == {"raw", "level_decentered"}


def test_the_density_is_numpyros_own_with_masks_scales_and_numpy_calls():
    def model(group, y):
        with numpyro.plate("groups", len(np.unique(group))):
            effect = numpyro.sample("effect", dist.Normal(0.0, np.nanstd(y)))
        seen = ~np.isnan(y)
        with numpyro.handlers.mask(mask=seen), numpyro.handlers.scale(scale=0.5):
            numpyro.sample("y", dist.Normal(effect[group], 1.0), obs=np.where(seen, y, 0.0))

    args, point = ((np.array([0, 1, 1, 0]), np.array([1.0, np.nan, 3.0, 2.5])), {"effect": jnp.array([0.5, 1.0])})
    converted = ps.from_numpyro(model, args)
    np.testing.assert_allclose(
        converted.log_density(point, converted.prior), log_density(model, args, {}, point)[0], rtol=1e-6
    )


def test_latent_states_in_a_scan():
    def model(y):
        def step(previous, observed):
            state = numpyro.sample("state", dist.Normal(previous, 1.0))
            numpyro.sample("y", dist.Normal(state, 1.0), obs=observed)
            return state, None

        scan(step, numpyro.sample("first", dist.Normal(0.0, 1.0)), y)

    result = ps.sensitivity(ps.from_numpyro(model, (np.array([1.0, 2.0]),)))
    assert_derivative(result, "mean(first)", "first.loc", 5 / 8)
    assert "sampled inside a loop" in str(result)


def test_large_deterministic_sites_are_quantities_but_not_defaults():
    def model():
        theta = numpyro.sample("scope/theta", dist.Normal(0.0, 1.0))
        numpyro.deterministic("double", 2 * theta)
        numpyro.deterministic("fitted", theta * np.arange(500))

    converted = ps.from_numpyro(model)
    assert [statistic.label for statistic in converted.statistics()] == ["mean(scope/theta)", "mean(double)"]
    assert converted.statistics("sd(fitted[499])")[0].index == 499


def test_coords_label_parameters_and_their_hyperparameters():
    assert zoo.windsor_numpyro().space.labels == zoo.windsor().space.labels


def test_a_coefficient_with_a_standard_prior_is_not_structure():
    def model(x):
        amplitude, loading = (numpyro.sample(name, dist.Normal(0, 1)) for name in ("amplitude", "loading"))
        decay, level = numpyro.sample("decay", dist.LogNormal(0, 0.3)), numpyro.sample("level", dist.Normal(0, 2))
        raw = numpyro.sample("raw", dist.StudentT(5.0, 0, 1).expand([3]))
        numpyro.sample("y", dist.Normal(amplitude * jnp.exp(-decay * x) + loading * level + raw * decay, 1), obs=x)

    assert ps.from_numpyro(model, (np.arange(3.0),)).definition.structural == {"raw.loc", "raw.scale"}


def test_the_ranges_of_keyword_hyperparameters_are_inferred():
    def model(weight, penalty, shift, width):
        mixing = dist.Categorical(probs=jnp.stack([weight, 1 - weight]))
        theta = numpyro.sample("theta", dist.MixtureSameFamily(mixing, dist.Normal(jnp.zeros(2), jnp.array([0.5, 2]))))
        numpyro.factor("ridge", -penalty * theta**2)
        other = numpyro.sample("other", dist.Laplace(shift, 1.0))
        numpyro.factor("pull", -((other / width) ** 2))
        numpyro.sample("y", dist.Normal(theta + other, 1), obs=2.0)

    names = ["weight", "penalty", "shift", "width"]
    domains = ps.from_numpyro(model, hypers=dict.fromkeys(names, 0.5)).space.domains
    assert [(domains[name].low, domains[name].high) for name in names] == [
        (0, 1),
        (0, np.inf),
        (-np.inf, np.inf),
        (0, np.inf),
    ]


@pytest.mark.parametrize(
    "law",
    [lambda b, x: dist.Normal(b * x), lambda b, x: dist.Normal(b, x), lambda b, x: dist.Normal(b * jnp.log(x))],
    ids=["product", "scale", "function"],
)
def test_a_series_that_jax_cannot_compute_with_is_named(law):
    def model(x, y):
        numpyro.sample("y", law(numpyro.sample("b", dist.Normal(0, 1)), x), obs=y)

    with pytest.raises(TypeError, match=r"pandas object: args\[0\]\. Pass arrays"):
        ps.from_numpyro(model, (pd.Series([1.0, 2.0]), np.ones(2)))


def test_a_factor_is_prior_unless_it_reads_data():
    def model(y):
        theta = numpyro.sample("theta", dist.Normal(0, 1))
        numpyro.factor("sign", -jnp.logaddexp(0, -5 * theta))
        numpyro.factor("more data", -jnp.sum((np.array([1.0, 2.0]) - theta) ** 2))
        numpyro.sample("y", dist.Normal(theta, 1), obs=y)

    assert ps.from_numpyro(model, (2.0,)).with_powers().space.labels[-2:] == ["sign.power", "theta.power"]


def test_a_centred_hierarchy_does_not_start_in_its_funnel():
    random = np.random.default_rng(0)
    y = 1.6 + 0.2 * random.standard_normal(40) + 0.3 * random.standard_normal((8, 40))

    def model(y):
        mean, tau = numpyro.sample("mean", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfNormal(0.1))
        numpyro.sample("y", dist.Normal(numpyro.sample("u", dist.Normal(mean, tau).expand([40])), 0.3), obs=y)

    def log_density(tau):
        covariances = (tau[:, None, None] ** 2 + 0.3**2 / 8) * np.eye(40) + 25
        return [stats.multivariate_normal.logpdf(y.mean(0), cov=each) for each in covariances] - 50 * tau**2

    swept = ps.sweep(ps.from_numpyro(model, (y,)), {"tau.scale": [0.1]}, "mean(tau)", method="hmc").data
    assert swept["ok"]
    zoo.assert_within(swept["value"], Scalar(log_density, 0, 0.5, 200).mean, swept["mcse"])
