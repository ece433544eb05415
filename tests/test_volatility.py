"""Stochastic volatility: the mixture, the sampler and the model."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import volatile
from scipy import stats
from zoo import assert_within

import priorscope as ps
from priorscope.numerics import log_variance, volatility
from priorscope.numerics.proposals import StudentT


def test_the_mixture_is_close_to_log_chi_squared():
    x = np.linspace(-12, 2.5, 300)
    mixture = stats.norm.pdf(x[:, None], log_variance.MEANS, np.sqrt(log_variance.VARIANCES)) @ log_variance.WEIGHTS
    assert log_variance.WEIGHTS.sum() == pytest.approx(1, abs=1e-12)
    np.testing.assert_allclose(mixture, stats.chi2.pdf(np.exp(x), 1) * np.exp(x), rtol=0.1)


@pytest.mark.parametrize("offset", [0.0, pytest.param(-2.5, marks=pytest.mark.slow)])
def test_the_sampler_leaves_the_joint_distribution_invariant(offset):
    """Geweke's test. An anchor that is too low makes outliers of many periods, where only the correction is right."""
    random, periods, chains = np.random.default_rng(0), 6, 4000
    gibbs = volatility.volatility_gibbs(lambda _: volatility.Prior(1.0, 0.7, 6.0, 2.0, 2.0, 4.0))
    laws = {"mu": stats.norm(1, 0.7), "phi": stats.beta(6, 2, -1, 2), "sigma2": stats.gamma(2, scale=1 / 4)}
    mu, phi, sigma2 = (law.rvs(chains, random) for law in laws.values())
    gaps = [np.sqrt(sigma2 / (1 - phi**2)) * random.standard_normal(chains)]
    for _ in range(periods - 1):
        gaps.append(phi * gaps[-1] + np.sqrt(sigma2) * random.standard_normal(chains))

    def step(state, key):
        data_key, sweep_key = jax.random.split(key)
        squares = jnp.exp(state.h) * jax.random.normal(data_key, (periods,)) ** 2
        return gibbs.sweep(state, gibbs.noise(sweep_key, (), None, squares), None, squares)[:2]

    def run(free, mu, h, keys):
        proposal = StudentT(jnp.array([1.0, -0.5]), jnp.array([[0.8, 0], [0.3, 0.9]]))
        state = volatility.State(free, mu, h, proposal, jnp.full(periods, 1 + offset))
        return jax.tree.map(lambda draws: draws[-1], jax.lax.scan(step, state, keys)[1])

    free, h = np.column_stack([2 * np.arctanh(phi), np.log(sigma2)]), (mu + np.array(gaps)).T
    with jax.enable_x64(True):
        last = jax.device_get(jax.jit(jax.vmap(run))(free, mu, h, jax.random.split(jax.random.key(0), (chains, 60))))
    assert np.mean(last["mu"] != mu) > 0.99
    for name, law in laws.items():
        assert stats.kstest(last[name], law.cdf).pvalue > 1e-4
    gaps = last["h"].T - last["mu"]
    for shock in (gaps[0] * np.sqrt(1 - last["phi"] ** 2), *(gaps[1:] - last["phi"] * gaps[:-1])):
        assert stats.kstest(shock / np.sqrt(last["sigma2"]), "norm").pvalue > 1e-4


def test_the_density_is_the_stated_one():
    model, y = volatile.volatility(), volatile.returns().to_numpy()
    h, prior = np.linspace(-1, 1, 40), model.prior
    expected = (
        stats.norm.logpdf(0.3, prior["mu.loc"], 1)
        + stats.beta.logpdf(0.8, 20, 3, -1, 2)
        + stats.gamma.logpdf(0.1, 3, scale=1 / 30)
        + stats.multivariate_normal.logpdf(h - 0.3, cov=0.1 / 0.36 * 0.8 ** np.abs(np.subtract.outer(*[range(40)] * 2)))
        + stats.norm.logpdf(y, 0, np.exp(h / 2)).sum()
    )
    with jax.enable_x64(True):
        found = jax.jit(model.log_density)({"mu": 0.3, "phi": 0.8, "sigma2": 0.1, "h": h})
    assert float(found) == pytest.approx(expected, rel=1e-12)


@pytest.mark.slow
def test_results_follow_the_units():
    plain, scaled = (ps.models.stochastic_volatility(volatile.returns() * factor) for factor in (1, 1e-4))
    first, second = (ps.fit(model).summary() for model in (plain, scaled))
    assert_within(
        second["mean"] - [2 * np.log(1e-4), 0, 0, 0], first["mean"], np.hypot(first["mcse_mean"], second["mcse_mean"])
    )


@pytest.mark.slow
def test_an_outlier_and_zeros_do_not_stall_the_chain():
    y = volatile.returns()
    y.iloc[[5, 6, 30]], y.iloc[20] = 0.0, 25.0
    tight = {"mu.loc": 0, "mu.scale": 1e-4, "phi.concentration1": 9e7, "phi.concentration0": 1e7}
    model = ps.models.stochastic_volatility(y, prior=tight | {"sigma2.concentration": 1e8, "sigma2.rate": 1e9})
    fit, grid = ps.fit(model), np.linspace(-6, 8, 400)
    # The derivative of the log likelihood in one y is the posterior mean of -y exp(-h).
    nudged = (volatile.grid_log_likelihood(y + step * (y == 25), 0, 0.8, 0.1**0.5, grid) for step in (1e-4, -1e-4))
    precision = np.exp(-fit.draws["posterior"]["h"].sel(h_dim_0="2020-01-29").values)
    batches = precision.reshape(40, -1).mean(1)
    assert fit.converged
    assert np.mean(np.diff(precision) != 0) > 0.8
    assert_within(batches.mean(), -np.subtract(*nudged) / 2e-4 / 25, stats.sem(batches))


def test_predictions_continue_the_last_volatility():
    model = volatile.volatility()
    own, later = model.outcomes(), model.outcomes(pd.DataFrame({"y": [np.nan] * 2}))
    parameters = {"mu": 1.0, "phi": 0.5, "sigma2": 0.2, "h": np.linspace(0, 3, 40)}
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(0), 20000)
        draws = np.array(jax.jit(jax.vmap(lambda key: later.law.simulate(key, parameters, None, later.data)))(keys))
        terms = own.law.log_terms(parameters, None, own.data)
    np.testing.assert_allclose(terms, stats.norm.logpdf(own.observed, 0, np.exp(parameters["h"] / 2)))
    assert later.blocks[0].axes == (("2020-02-26", "2020-02-27"),)
    assert_within((draws**2).mean(0), np.exp([2 + 0.1, 1.5 + 0.125]), stats.sem(draws**2))


@pytest.mark.slow
def test_the_euro_volatility_of_kastner():
    dollar = volatile.euro_returns()["USD"]
    model = ps.models.stochastic_volatility((dollar - dollar.mean())[:200], prior=volatile.KASTNER)
    statistics = [f"{kind}({name})" for kind in ("mean", "sd") for name in ("mu", "phi", "sigma")]
    found = ps.sweep(model, {"mu.loc": [-10.0]}, statistics, draws=32768).data.squeeze("prior")
    assert found["ok"]
    # Published with a simulation error of 0.006; and by a grid filter, with one of 0.003.
    published, computed = [-9.6176, 0.8404, 0.2144, 0.185, 0.103, 0.101], [-9.617, 0.837, 0.220, 0.179, 0.103, 0.103]
    assert_within(found["value"], published, np.hypot(found["mcse"], 0.006))
    assert_within(found["value"], computed, np.hypot(found["mcse"], 0.003))


@pytest.mark.slow
def test_values_derivatives_and_evidence_match_a_grid_filter():
    y, model = volatile.returns(), volatile.volatility()
    prior, places = model.prior, stats.qmc.Sobol(3, seed=0).random(4096)
    mu, phi = stats.norm.ppf(places[:, 0], prior["mu.loc"]), stats.beta.ppf(places[:, 1], 20, 3, -1, 2)
    sigma2, grid = stats.gamma.ppf(places[:, 2], 3, scale=1 / 30), np.linspace(-7, 7, 200)
    weights = np.exp([volatile.grid_log_likelihood(y, *at, grid) for at in zip(mu, phi, np.sqrt(sigma2), strict=True)])
    level, weights = np.log(weights.mean()), weights / weights.sum()
    values, scores = np.array([mu, phi, sigma2]), np.array([mu - prior["mu.loc"], 3 / 30 - sigma2])
    jacobian = np.vstack([((values - (values @ weights)[:, None]) * weights) @ scores.T, scores @ weights])
    statistics = ["mean(mu)", "mean(phi)", "mean(sigma2)", "log_evidence"]
    found = ps.sensitivity(model, statistics, hypers=["mu.loc", "sigma2.rate"], draws=8192).data
    # The quadrature's own error is about a thousandth of each unit.
    rounding = 0.002 * found["unit"].values
    assert_within(found["value"], [*values @ weights, level], found["mcse"], rounding)
    assert_within(found["jacobian"], jacobian, found["jacobian_mcse"], rounding[:, None] / found["hyper_unit"].values)


@pytest.mark.slow
def test_the_franc_mixes_through_its_peg():
    fit = ps.fit(ps.models.stochastic_volatility(volatile.euro_returns(), "CHF"))
    assert fit.converged
    assert fit.summary()["ess_bulk"].min() > 400


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        (lambda y: y[:5], {}, ValueError, "5 periods"),
        (lambda y: y * 0, {}, ValueError, "constant"),
        (lambda y: 100 + y, {}, ValueError, "log differences"),
        (lambda y: y.round(), {}, ValueError, "exact zeros"),
        (lambda y: y.mask(y > 1), {}, ValueError, "missing"),
        (lambda y: y[::-1], {}, ValueError, "out of order"),
        (lambda y: pd.DataFrame({"a": y, "b": y}), {}, ValueError, "series="),
        (lambda y: pd.Series(np.resize(y, 50_001)), {}, ValueError, "50,000"),
        (lambda y: y, {"series": ["y"]}, TypeError, "one column"),
        (lambda y: y, {"demean": "yes"}, TypeError, "True or False"),
        (lambda y: y, {"prior": {"sigma2.rate": -1}}, ValueError, "sigma2.rate"),
    ],
)
def test_bad_input_is_named(change, options, error, message):
    with pytest.raises(error, match=message):
        ps.models.stochastic_volatility(change(volatile.returns()), **options)
