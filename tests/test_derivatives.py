"""Jacobians against closed forms and quadrature, on the cases where other tools go wrong."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import zoo
from numpyro.distributions import constraints
from references import Scalar, central_jacobian
from scipy import stats
from zoo import assert_derivative, assert_within

import priorscope as ps


@pytest.mark.parametrize("method", ["auto", "nuts", "metropolis"])
def test_normal_mean_under_any_sampler(method):
    result = ps.sensitivity(zoo.normal_mean(), ["mean(theta)", "log_evidence"], method=method)
    assert_derivative(result, "mean(theta)", "m", 0.5)
    assert_derivative(result, "mean(theta)", "s", 1.0)
    assert_derivative(result, "log_evidence", "m", 1.0)
    assert_within(result.data["value"], [1, stats.norm.logpdf(2, 0, np.sqrt(2))], result.data["mcse"])
    assert_within(result.data["scaled"][0], np.array([0.5, 1]) / np.sqrt(0.5), result.data["scaled_mcse"][0])


def test_a_bound_that_binds():
    statistics = ["mean(theta)", "P(theta > 0.5)", "quantile(theta, 0.25)", "sd(theta)", "log_evidence"]
    result = ps.sensitivity(zoo.uniform_prior(), statistics)
    assert_derivative(result, "mean(theta)", "theta.high", 0.79679, rounding=5e-6)
    assert_derivative(result, "P(theta > 0.5)", "theta.high", 0.5729, rounding=5e-5)

    def exact(bounds):
        posterior = Scalar(lambda theta: stats.norm.logpdf(3, theta) - np.log(np.ptp(bounds)), *bounds)
        return [posterior.mean, posterior.above(0.5), posterior.quantile(0.25), posterior.sd, posterior.log_evidence]

    assert_within(result.data["value"], exact([0, 1]), result.data["mcse"])
    assert_within(result.data["jacobian"], central_jacobian(exact, [0, 1]), result.data["jacobian_mcse"])
    np.testing.assert_allclose(result.data["hyper_unit"], 1 / np.sqrt(12))
    swept = ps.sweep(zoo.uniform_prior(), {"theta.high": [1, 5]}, "mean(theta)").data
    assert_within(swept["value"][:, 0], [0.68418, 2.94922], swept["mcse"][:, 0], rounding=5e-6)


def test_a_moving_support_declared_in_pure_jax():
    model = ps.Model(
        lambda parameters, hypers: -jnp.log(hypers["b"]),
        lambda parameters, data: dist.Normal(parameters["theta"], 1.0).log_prob(3.0),
        {"theta": 0.5},
        {"b": 1.0},
        constraints={"theta": lambda hypers: constraints.interval(0, hypers["b"])},
    )
    assert_derivative(ps.sensitivity(model), "mean(theta)", "b", 0.79679, rounding=5e-6)


def test_a_moving_wall_that_is_not_declared_is_unresolved_not_zero():
    model = ps.Model(
        lambda parameters, hypers: jnp.where(
            parameters["theta"] < hypers["b"], -0.5 * (parameters["theta"] - hypers["m"]) ** 2, -jnp.inf
        ),
        lambda parameters, data: dist.Normal(parameters["theta"], 1.0).log_prob(1.0),
        {"theta": 0.0},
        {"b": 1.0, "m": 0.0},
    )
    result = ps.sensitivity(model)
    cut = stats.truncnorm(-np.inf, 0.5 / np.sqrt(0.5), 0.5, np.sqrt(0.5))
    assert_within(result.data["value"], cut.mean(), result.data["mcse"])
    assert_derivative(result, "mean(theta)", "m", cut.var())
    assert np.isnan(result.data["jacobian"].sel(hyper="b")).all()
    assert not result.converged
    assert "Declare a moving support" in str(result)


@pytest.mark.parametrize("step", [1.0, 0.05])
def test_a_jump_in_the_likelihood_switches_the_controls_off(step):
    def model():
        theta = numpyro.sample("theta", dist.Normal(0.0, 1.0))
        numpyro.factor("step", jnp.where(theta > 0.3, step, 0.0))

    def exact(prior):
        return [Scalar(lambda theta: stats.norm.logpdf(theta, *prior) + step * (theta > 0.3), -10, 10).mean]

    result = ps.sensitivity(ps.from_numpyro(model)).data
    assert_within(result["value"], exact([0, 1]), result["mcse"])
    assert_within(result["jacobian"], central_jacobian(exact, [0, 1]), result["jacobian_mcse"])


@pytest.mark.parametrize("y", [0.5, 3.2])
def test_a_laplace_prior_whose_score_jumps(y):
    def exact(prior):
        return [Scalar(lambda theta: stats.laplace.logpdf(theta, *prior) + stats.norm.logpdf(y, theta), -10, 12).mean]

    result = ps.sensitivity(zoo.one_observation(lambda: dist.Laplace(0.0, 1.0), y)).data
    assert_within(result["jacobian"], central_jacobian(exact, [0, 1], 1e-3), result["jacobian_mcse"])


def test_an_indicator_quantity_on_a_moving_support_is_unresolved():
    model = zoo.uniform_prior().with_quantities(high=lambda parameters: parameters["theta"] > 0.5)
    result = ps.sensitivity(model, ["mean(high)", "mean(theta)"]).data
    assert np.isnan(result["jacobian"][0]).all()
    assert np.isfinite(result["jacobian"][1]).all()


def test_truncation_constant_counts_in_the_evidence():
    model = zoo.one_observation(lambda: dist.TruncatedNormal(0.0, 1.0, low=0.0), 1.0)
    assert_derivative(ps.sensitivity(model, "log_evidence"), "log_evidence", "theta.loc", -0.008906, rounding=5e-7)


@pytest.mark.parametrize("centred", [True, False])
def test_centring_does_not_matter(centred):
    def model():
        mu = numpyro.sample("mu", dist.Normal(0.0, 1.0))
        if centred:
            theta = numpyro.sample("theta", dist.Normal(mu, 1.0))
        else:
            theta = numpyro.deterministic("theta", mu + numpyro.sample("z", dist.Normal(0.0, 1.0)))
        numpyro.sample("y", dist.Normal(theta, 1.0), obs=3.0)

    assert_derivative(ps.sensitivity(ps.from_numpyro(model)), "mean(theta)", "mu.loc", 1 / 3)


def test_gamma_poisson():
    def model(power):
        rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0))
        numpyro.factor("powered", (power - 1) * dist.Gamma(2.0, 1.0).log_prob(rate))
        numpyro.sample("y", dist.Poisson(rate), obs=3)

    result = ps.sensitivity(ps.from_numpyro(model, hypers={"power": 1.0}))
    for hyper, truth in {"rate.concentration": 0.5, "rate.rate": -1.25, "power": -0.75}.items():
        assert_derivative(result, "mean(rate)", hyper, truth)


def test_eight_schools():
    result = ps.sensitivity(zoo.eight_schools())
    assert_derivative(result, "mean(tau)", "tau.scale", 2.262 / 5, rounding=1e-4)
    assert not any(label.startswith("z.") for label in result.influential().index)
    assert "z.scale" in result.influential(structural=True).index
    assert "non-centred" in str(result)
    swept = ps.sweep(zoo.eight_schools(), {"tau.scale": [0.5, 5, 100]}, "mean(tau)").data
    assert swept["ok"].all()
    assert_within(swept["value"][:, 0], [0.398, 3.290, 6.398], swept["mcse"][:, 0], rounding=5e-4)


def test_a_prior_written_as_a_factor():
    def model(m):
        theta = numpyro.sample("theta", dist.ImproperUniform(constraints.real, (), ()))
        numpyro.factor("prior", dist.Normal(m, 1.0).log_prob(theta))
        numpyro.sample("y", dist.Normal(theta, 1.0), obs=2.0)

    assert_derivative(ps.sensitivity(ps.from_numpyro(model, hypers={"m": 0.0})), "mean(theta)", "m", 0.5)


def test_two_independent_copies():
    model = zoo.one_observation(lambda: dist.Normal(np.zeros(2), 1.0), np.array([2.0, 2.0]))
    result = ps.sensitivity(model, hypers="theta.loc").data
    assert_within(result["jacobian"], 0.5 * np.eye(2), result["jacobian_mcse"])


def test_a_symmetric_label_moves_both_entries():
    covariance, y = np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([1.0, -2.0])

    def exact(entries):
        prior = entries[[[0, 1], [1, 2]]]
        return prior @ np.linalg.solve(prior + np.eye(2), y)

    model = zoo.one_observation(lambda: dist.MultivariateNormal(0.0, covariance), y)
    result = ps.sensitivity(model, hypers="theta.covariance_matrix").data
    assert_within(result["jacobian"], central_jacobian(exact, [2, 0.5, 1]), result["jacobian_mcse"], rounding=1e-7)
    np.testing.assert_allclose(result["hyper_unit"], [2, np.sqrt(2), 1])


@pytest.mark.parametrize(
    ("model", "estimator"),
    [
        (zoo.windsor, "score"),
        (zoo.windsor, "pathwise"),
        pytest.param(zoo.windsor, "plain", marks=pytest.mark.slow),
        (zoo.windsor_numpyro, "score"),
    ],
)
def test_every_kind_of_statistic_against_quadrature(model, estimator):
    value, jacobian = zoo.exact_every_kind()
    result = ps.sensitivity(model(), zoo.EVERY_KIND, estimator=estimator, draws=16384).data
    assert_within(result["value"], value, result["mcse"])
    # 108 entries, so the bound is wider than for one.
    assert_within(result["jacobian"], jacobian, result["jacobian_mcse"], 1e-6 * np.abs(jacobian), errors=4.5)
    assert result["scaled_mcse"].median() < 0.02


@pytest.mark.slow
def test_the_two_estimators_agree_on_the_demand_system():
    statistics = ["mean(price_elasticity)", "sd(expenditure_elasticity)", "mean(Sigma)"]
    score, pathwise = (
        ps.sensitivity(zoo.demand(), statistics, estimator=estimator, seed=seed, draws=8192).data
        for seed, estimator in enumerate(["score", "pathwise"])
    )
    error = np.hypot(score["jacobian_mcse"], pathwise["jacobian_mcse"])
    assert_within(score["jacobian"], pathwise["jacobian"].values, error, errors=4.5)
    assert np.abs(score["scaled"]).max() > 0.3


def test_a_fit_gives_the_jacobian_without_sampling_again():
    fit = ps.fit(zoo.windsor(), draws=500)
    result = ps.sensitivity(fit, zoo.EVERY_KIND[:2]).data
    assert_within(result["jacobian"], zoo.exact_every_kind()[1][:2], result["jacobian_mcse"])
    assert result["jacobian"].equals(ps.sensitivity(fit, zoo.EVERY_KIND[:2], seed=5).data["jacobian"])


def test_an_event_that_no_draw_reaches_still_has_an_error_bar():
    result = ps.sensitivity(zoo.beta_binomial(), ["P(p > 0.9995)"], draws=2048).data
    assert_within(result["value"], stats.beta(3, 2).sf(0.9995), result["mcse"], errors=2)


def test_a_constant_quantity_has_zero_derivatives():
    model = zoo.normal_mean().with_quantities(one=lambda parameters: 1.0)
    result = ps.sensitivity(model, ["mean(one)", "sd(one)", "median(one)", "P(one >= 1)", "P(one > 1)"]).data
    np.testing.assert_array_equal(result["value"], [1, 0, 1, 1, 0])
    np.testing.assert_array_equal(result["scaled"], 0)


def test_many_parameters_use_a_block_of_controls():
    y = np.random.default_rng(0).standard_normal(400)
    model = zoo.one_observation(lambda: dist.Normal(0.0, 1.0).expand([400]), y)
    result = ps.sensitivity(model, ["mean(theta[0])", "mean(theta[399])"], draws=2048).data
    assert result["method"] == "nuts"
    assert_within(result["jacobian"], np.column_stack([[0.5, 0.5], y[[0, 399]] / 2]), result["jacobian_mcse"])
