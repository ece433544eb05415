"""From a fit that the user already has: the Jacobian, power-scaling and reweighting."""

from functools import cache

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import zoo
from arviz_base import from_dict
from numpyro.infer import MCMC, NUTS
from references import Scalar
from scipy import stats
from zoo import assert_derivative, assert_within

import priorscope as ps


def count_model(count):
    numpyro.sample("count", dist.Poisson(numpyro.sample("rate", dist.Gamma(2.0, 1.0))), obs=count)


@cache
def mcmc():
    """A user's own run, in float32, of a length that is no whole number of batches."""
    run = MCMC(NUTS(count_model), num_warmup=300, num_samples=3001, progress_bar=False)
    run.run(jax.random.key(0), np.array([3]))
    return run


def draws_of_m(mean=1.0):
    return from_dict({"posterior": {"theta": np.random.default_rng(0).normal(mean, 0.5**0.5, (4, 1000))}})


def test_the_jacobian_of_a_numpyro_run():
    result = ps.sensitivity(mcmc())
    assert result.converged
    assert result.data["method"] == "given draws"
    assert_derivative(result, "mean(rate)", "rate.concentration", 0.5)
    assert_derivative(result, "mean(rate)", "rate.rate", -1.25, at_most=0.03)


def test_the_jacobian_of_arviz_draws():
    result = ps.sensitivity(draws_of_m(), model=zoo.normal_mean())
    assert_derivative(result, "mean(theta)", "m", 0.5)
    assert_derivative(result, "mean(theta)", "s", 1.0)


@pytest.mark.slow
def test_a_loaded_fit_with_its_model(tmp_path):
    fit, statistic = ps.fit(zoo.demand(), draws=512), "mean(price_elasticity[a,b])"
    loaded, fresh = (
        ps.sensitivity(ps.load(fit.save(tmp_path / "fit.nc")), statistic, model=zoo.demand()),
        ps.sensitivity(fit, statistic),
    )
    np.testing.assert_allclose(loaded.data["scaled"], fresh.data["scaled"], atol=1e-6)


def test_draws_that_are_not_the_models_are_refused():
    with pytest.raises(ValueError, match="not from this model's posterior"):
        ps.sensitivity(draws_of_m(1.2), model=zoo.normal_mean())
    with pytest.raises(ValueError, match="as model="):
        ps.sensitivity(draws_of_m())
    with pytest.raises(ValueError, match="have no 'beta'"):
        ps.sensitivity(draws_of_m(), model=zoo.windsor())
    with pytest.raises(ValueError, match="too few"):
        ps.sensitivity(draws_of_m().isel(draw=slice(20)), model=zoo.normal_mean())


def test_chains_that_disagree_are_unresolved():
    draws = draws_of_m(np.array([[0.5], [1.0], [1.0], [1.5]]))
    assert not ps.sensitivity(draws, model=zoo.normal_mean()).converged


@pytest.mark.slow
def test_a_power_leaves_the_transform_alone():
    result = ps.power_scaling(mcmc(), "mean(rate)")
    # The posterior is Gamma(1 + a + 3b, a + b) under powers a and b.
    assert_derivative(result, "mean(rate)", "prior.power", -0.75)
    assert_derivative(result, "mean(rate)", "likelihood.power", 0.25)


def test_power_scaling_does_not_depend_on_centring():
    def centred():
        theta = numpyro.sample("theta", dist.Normal(numpyro.sample("mu", dist.Normal(0.0, 1.0)), 1.0))
        numpyro.sample("y", dist.Normal(theta, 1.0), obs=3.0)

    # With the prior of μ to the power a, E[μ] = 3/(1 + 2a).
    assert_derivative(ps.power_scaling(ps.from_numpyro(centred), "mean(mu)"), "mean(mu)", "prior.power", -2 / 3)
    assert zoo.eight_schools().with_powers().space.labels[-2:] == ["mu.power", "tau.power"]
    assert "z.power" in zoo.eight_schools().with_powers(["tau", "z"]).space.labels


@pytest.mark.slow
def test_a_power_of_the_likelihood_has_no_bayes_factor():
    (flip,) = (
        ps.check(zoo.normal_mean().with_powers(), "mean(theta) > 0.5", {"likelihood.power": (0.1, 2)})
        .details()
        .to_dict("records")
    )
    assert_within(flip["likelihood.power"], 1 / 3, flip["se"])
    assert np.isnan(flip["log_bayes_factor"])


def test_powers_far_from_one():
    powered = zoo.normal_mean().with_powers()
    swept = ps.sweep(powered, {"prior.power": [0.1, 1, 4], "likelihood.power": [1, 3, 1]}, "mean(theta)").data
    assert_within(swept["value"][:, 0], [2 / 1.1, 6 / 4, 2 / 5], swept["mcse"][:, 0])
    with pytest.raises(ValueError, match="not normalised"):
        ps.evidence(powered)


def test_reweighting_to_the_fitted_prior_gives_the_fitted_values():
    result = ps.reweight(mcmc(), {"rate.rate": [1.0]}).data
    assert result["method"] == "reweighted"
    np.testing.assert_allclose(result["value"], np.array(mcmc().get_samples()["rate"], float).mean(), rtol=1e-9)


def test_reweighting_refits_where_the_weights_fail():
    scales, truth = [1, 0.5, 0.3, 0.2, 0.1, 0.05], [1.8444, 1.7281, 1.4903, 1.1208, 0.3702, 0.0927]
    result = ps.reweight(ps.fit(zoo.conflict(2)), {"beta.scale[x]": [*scales, -1]}, "mean(beta[x])").data
    assert result["method"].values[:6].tolist() == ["reweighted"] * 2 + ["gibbs"] * 4
    assert result["status"][-1] == "invalid"
    assert_within(result["value"][:6, 0], truth, result["mcse"][:6, 0], rounding=5e-5)


def test_a_far_wider_prior_is_refitted():
    result = ps.reweight(ps.fit(zoo.normal_mean().with_prior({"s": 0.1})), {"s": [10]}).data
    assert result["method"] == "hmc"
    assert_within(result["value"], 200 / 101, result["mcse"])


def test_a_rare_event_is_refitted():
    result = ps.reweight(ps.fit(zoo.windsor()), {"beta.loc[bedrooms]": [3000]}, "P(beta[bedrooms] > 0)").data
    assert result["weight_share"] > 0.8
    assert result["method"] == "gibbs"


def test_a_mode_that_the_draws_never_saw_is_refitted():
    def either_sign():
        theta = numpyro.sample("theta", dist.Normal(-6.0, 2.0))
        numpyro.sample("y", dist.Normal(abs(theta), 0.4), obs=8.0)

    result = ps.reweight(ps.fit(ps.from_numpyro(either_sign)), {"theta.loc": [3.0]}).data
    exact = Scalar(lambda theta: stats.norm.logpdf(theta, 3, 2) + stats.norm.logpdf(8, abs(theta), 0.4), -12, 12)
    assert result["weight_share"] > 0.3
    assert_within(result["value"], exact.mean, result["mcse"], rounding=1e-3)  # the other mode's mass is 1e-5


def test_reweighting_follows_a_support_that_moves():
    result = ps.reweight(ps.fit(zoo.uniform_prior()), {"theta.high": [1.1]}).data
    assert result["method"] == "reweighted"
    assert_within(result["value"], stats.truncnorm(-3, -1.9, 3).mean(), result["mcse"])


def test_another_prior_family():
    student = zoo.one_observation(lambda: dist.StudentT(4.0, 0.0, 1.0), 2.0)
    result = ps.reweight(draws_of_m(), student, "mean(theta)", model=zoo.normal_mean()).data
    exact = Scalar(lambda theta: stats.t.logpdf(theta, 4) + stats.norm.logpdf(2, theta), -8, 10)
    assert_within(result["value"], exact.mean, result["mcse"])


def test_a_tail_that_the_draws_missed_is_refitted():
    # The data only bound the slope from below, so its upper tail is the prior's.
    x = np.array([-2, -1, -0.5, 0.5, 1, 2])

    def separated(prior):
        return ps.from_numpyro(
            lambda: numpyro.sample("y", dist.Bernoulli(logits=numpyro.sample("b", prior) * x), obs=x > 0)
        )

    normal, student = separated(dist.Normal(0.0, 2.5)), separated(dist.StudentT(7.0, 0.0, 2.5))
    exact = Scalar(lambda b: stats.t.logpdf(b, 7, 0, 2.5) - np.logaddexp(0, -b[:, None] * abs(x)).sum(1), -10, 300)
    results = [ps.reweight(ps.fit(normal, seed=seed), student, "mean(b)", seed=seed).data for seed in range(8)]
    assert any(result["weight_share"] > 0.3 and result["pareto_k"] < 0.5 for result in results)
    assert all(result["method"] != "reweighted" for result in results)
    assert_within(
        [result["value"].item() for result in results], exact.mean, [result["mcse"].item() for result in results]
    )


def test_reweighted_errors_cover():
    statistics = ["mean(theta)", "sd(theta)", "var(theta)", "quantile(theta, 0.2)", "P(theta > 1.5)"]
    priors = {"m": np.array([0.5, -0.8, 0.0]), "s": np.array([1.0, 1.0, 0.7])}
    variance = 1 / (1 + priors["s"] ** -2)
    exact = stats.norm(variance * (priors["m"] / priors["s"] ** 2 + 2), variance**0.5)
    truth = np.column_stack([exact.mean(), exact.std(), exact.var(), exact.ppf(0.2), exact.sf(1.5)])
    results = [ps.reweight(ps.fit(zoo.normal_mean(), seed=seed), priors, statistics).data for seed in range(60)]
    assert np.mean([result["method"] == "reweighted" for result in results]) > 0.9
    covered = np.mean([np.abs(result["value"] - truth) <= 2 * result["mcse"] for result in results], axis=(0, 1))
    assert covered.min() >= 0.9


def test_a_hyperprior_can_be_powered():
    def level():
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(0.0, 1.0)), 1.0), obs=0.5)

    model = ps.with_hyperprior(ps.from_numpyro(level), {"mu.loc": dist.Normal(0.0, 2.0)}).with_powers()
    point = {"mu": 0.3, "mu.loc": 1.0}
    gain = model.log_density(point, {"prior.power": 2.0}) - model.log_density(point)
    # Only the top level is powered.
    assert float(gain) == pytest.approx(float(dist.Normal(0.0, 2.0).log_prob(1.0)), abs=1e-5)
