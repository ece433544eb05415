"""The particle filter and PMMH, against the dense normal law of a linear model."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import volatile
from jax.scipy.stats import norm
from numpyro.distributions import Beta, Gamma, constraints
from scipy import stats
from zoo import assert_within

import priorscope as ps
from priorscope.numerics import particles

Y = np.array([1.2, 0.4, np.nan, 2.5, 1.9, -0.3, 0.8, 1.5])
SEEN = ~np.isnan(Y)
STATES = volatile.state_covariance(len(Y) + 1)
COVARIANCE = STATES[:-1, :-1][SEEN][:, SEEN] + np.eye(SEEN.sum())


@cache
def model():
    # So few particles make the estimate noisy, and the sampler must be exact all the same.
    return volatile.noisy_level(Y, particles=8)


def test_systematic_resampling_is_unbiased_and_rounds_each_count():
    weights = np.array([0, 0.35, 0, 2.4, 1.25, 0, 3, 1, 0, 2.0])
    with jax.enable_x64(True):
        ancestors = jax.jit(jax.vmap(particles.systematic, (None, 0)))(weights, (np.arange(100) + 0.5) / 100)
    counts = np.array([np.bincount(row, minlength=10) for row in np.array(ancestors)])
    np.testing.assert_allclose(counts.mean(0), weights)
    assert np.all(np.abs(counts - weights) < 1)


def test_the_likelihood_is_unbiased():
    dynamics = model()._dynamics

    def estimate(key):
        return particles.bootstrap_filter(dynamics, {"level": 0.5}, Y, key, 10)[0]

    with jax.enable_x64(True):
        found = jax.device_get(jax.jit(jax.vmap(estimate))(jax.random.split(jax.random.key(0), 20000)))
    ratios = np.exp(found.log_likelihood.sum(1) - stats.multivariate_normal.logpdf(Y[SEEN] - 0.5, cov=COVARIANCE))
    assert 0.1 < np.mean(found.ess < 5) < 0.9
    assert_within(ratios.mean(), 1, stats.sem(ratios))


def test_the_filter_tracks_the_state():
    last = model().filter({"level": 0.5}, 50_000).isel(period=-1)
    cross = STATES[-2, :-1][SEEN]
    gain = np.linalg.solve(COVARIANCE, cross)
    sd = np.sqrt(STATES[0, 0] - gain @ cross)
    assert_within([last["mean"], last["sd"]], [gain @ (Y[SEEN] - 0.5), sd], sd / np.sqrt(last["ess"].item()))


def test_an_impossible_observation_gives_zero_likelihood():
    dynamics = model()._dynamics._replace(log_observation=lambda states, _, row: jnp.log(1 - row + 0 * states))
    found, _ = particles.bootstrap_filter(dynamics, {}, np.array([0.0, 2, 0]), jax.random.key(0), 4)
    np.testing.assert_array_equal(found.log_likelihood, [0, -np.inf, 0])


def test_pmmh_gives_the_exact_posterior_and_its_derivatives():
    weights = np.linalg.solve(COVARIANCE, np.ones(SEEN.sum()))
    variance = 1 / (weights.sum() + 4)
    mean, sd = variance * weights @ Y[SEEN], np.sqrt(variance)
    found = ps.sensitivity(model(), ["mean(level)", "sd(level)"], draws=16384).data
    assert found["ok"]
    assert_within(found["value"], [mean, sd], found["mcse"])
    assert_within(found["jacobian"], [[4 * variance, 16 * variance * mean], [0, 8 * sd**3]], found["jacobian_mcse"])


@pytest.mark.slow
def test_predictions_start_from_the_filtered_state():
    later = volatile.noisy_level(Y, particles=256).outcomes(np.zeros(1))
    with jax.enable_x64(True):
        draw = jax.vmap(lambda key: later.law.simulate(key, {"level": 0.5}, None, later.data))
        draws = np.array(jax.jit(draw)(jax.random.split(jax.random.key(0), 2000)))
    mean = 0.5 + STATES[-1, :-1][SEEN] @ np.linalg.solve(COVARIANCE, Y[SEEN] - 0.5)
    assert_within(draws.mean(), mean, stats.sem(draws))


def test_what_needs_an_exact_likelihood_is_refused():
    for call in (ps.evidence, lambda model: ps.fit(model, method="nuts"), lambda model: model.with_powers()):
        with pytest.raises(ValueError, match=r"estimated|not available"):
            call(model())


@pytest.mark.slow
def test_the_particle_count_follows_the_variance():
    y = np.random.default_rng(0).multivariate_normal(np.ones(150), volatile.state_covariance(150) + np.eye(150))
    chosen = volatile.noisy_level(y)

    def estimate(key):
        return particles.bootstrap_filter(chosen._dynamics, {"level": y.mean()}, y, key, chosen.particles)[0]

    variance = jax.jit(jax.vmap(estimate))(jax.random.split(jax.random.key(0), 200)).log_likelihood.sum(1).var()
    assert 0.25 < variance < 1


@pytest.mark.slow
def test_pmmh_reproduces_the_euro_volatility():
    dollar = volatile.euro_returns()["USD"]
    model = ps.models.nonlinear_state_space(
        lambda key, p, count: p["mu"] + jnp.sqrt(p["sigma2"] / (1 - p["phi"] ** 2)) * jax.random.normal(key, (count,)),
        lambda key, h, p, y: p["mu"] + p["phi"] * (h - p["mu"]) + p["sigma2"] ** 0.5 * jax.random.normal(key, h.shape),
        lambda h, p, y: norm.logpdf(y, 0, jnp.exp(h / 2)),
        (dollar - dollar.mean())[:200],
        log_prior=lambda p, hypers: (
            norm.logpdf(p["mu"], hypers["mu.loc"])
            + Beta(20, 1.1).log_prob((p["phi"] + 1) / 2)
            + Gamma(0.5, 5).log_prob(p["sigma2"])
        ),
        init={"mu": -8.0, "phi": 0.5, "sigma2": 0.1},
        prior={"mu.loc": -10},
        constraints={"phi": constraints.interval(-1, 1), "sigma2": constraints.positive},
    )
    fit = ps.fit(model.with_quantities(sigma=lambda p: jnp.sqrt(p["sigma2"])))
    found = fit.summary().loc[["mu", "phi", "sigma"]]
    assert fit.converged
    assert_within(found["mean"], [-9.617, 0.837, 0.220], np.hypot(found["mcse_mean"], 0.003))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"initial": 3}, TypeError, "initial must be a function"),
        ({"initial": lambda key, p, count: jnp.zeros(3)}, ValueError, "first axis"),
        ({"initial": lambda key, p, count: jnp.zeros((count, 10**5))}, ValueError, "limit"),
        ({"transition": lambda key, states, p, row: states[:, None]}, ValueError, "transition must"),
        ({"log_observation": lambda states, p, row: states.sum()}, ValueError, "per particle"),
        ({"particles": 10**9}, ValueError, "particles must be between"),
        ({"constraints": {"level": lambda hypers: constraints.real}}, ValueError, "moving support"),
        ({"data": {"a": [1, 2], "b": [1]}}, ValueError, "same periods"),
    ],
)
def test_bad_input_is_named(options, error, message):
    options = dict(options)
    with pytest.raises(error, match=message):
        volatile.noisy_level(options.pop("data", Y), **options)


@pytest.mark.slow
def test_pmmh_goes_through_a_manifold_a_check_and_the_report(tmp_path):
    weights = np.linalg.solve(COVARIANCE, np.ones(SEEN.sum()))
    variance, fitted = 1 / (weights.sum() + 4), volatile.noisy_level(Y)
    region, places = {"level.loc": (-1, 1)}, np.linspace(-1, 1, 5)
    surface, verdict = ps.manifold(fitted, region), ps.check(fitted, "mean(level) > 0", region)
    found = surface.predict({"level.loc": places})
    assert surface.converged
    assert verdict.converged
    assert_within(found["value"][:, 0], variance * (weights @ Y[SEEN] + 4 * places), found["se"][:, 0])
    assert_within(verdict.flips["level.loc"], -weights @ Y[SEEN] / 4, verdict.flips["se"])
    assert "level.loc" in ps.report(ps.fit(fitted), surface, verdict, out=tmp_path).read_text("utf-8")
