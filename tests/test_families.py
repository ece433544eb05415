"""Priors by family: their densities, moments and draws, and the coordinates that they are sampled in."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from priorscope.core.runtime import once
from priorscope.models._state_space.latent import read_setup
from priorscope.numerics.normal_tails import BentExpTransform, ProbitTransform

LAWS = {
    "a": (("normal", 1, 2), stats.norm(1, 2)),
    "b": (("half_normal", 3), stats.halfnorm(scale=3)),
    "c": (("uniform", -1, 2), stats.uniform(-1, 3)),
    "d": (("gamma", 2, 0.5), stats.gamma(16, scale=1 / 8)),
    "e": (("beta", 0.5, 0.1), stats.beta(12, 12)),
    "f": (("gamma", 0.5, 0.5), stats.expon(scale=0.5)),
}


def terms(parameters, values):
    setup = read_setup(parameters, None)
    return once(jax.vmap(setup.priors.log_terms, (0, None)))(values, setup.space.unflatten(setup.theta))


def test_densities():
    x = np.array([-1.5, 0.2, 0.7, 1.9])
    parameters = {name: written for name, (written, _) in LAWS.items()} | {"g": ("inverse_chi", 0.4, 4)}
    found = terms(parameters, dict.fromkeys(parameters, x))
    for name, (_, law) in LAWS.items():
        assert_allclose(found[name], law.logpdf(x), rtol=1e-12)
    assert_allclose(found["g"][1:], stats.invgamma(2, scale=0.32).logpdf(x[1:] ** 2) + np.log(2 * x[1:]))


def test_the_inverse_gamma_has_its_mean_and_sd():
    means, sds = np.array([1.0, 0.1, 5.0, 0.1]), np.array([0.5, 0.02, 0.01, 2.0])
    logs = np.linspace(-8, 16, 200_001)[:, None] + np.log(means)
    log_density = terms({"x": ("inverse_gamma", means, sds)}, {"x": np.exp(logs)})["x"]
    mass, first, second = (integrate.trapezoid(np.exp(log_density + k * logs), logs, axis=0) for k in (1, 2, 3))
    assert_allclose(mass, 1, rtol=1e-8)
    assert_allclose(first, means, rtol=1e-6)
    # The last has barely two degrees of freedom, and so a variance that lies beyond any grid.
    assert_allclose(np.sqrt(second - first**2)[:3], sds[:3], rtol=1e-3)


@pytest.mark.slow
def test_draws_follow_the_densities():
    setup = read_setup({name: written for name, (written, _) in LAWS.items()} | {"g": ("inverse_chi", 0.4, 4)}, None)
    hypers = setup.space.unflatten(setup.theta)
    draws = once(lambda: jax.vmap(setup.priors.draw, (0, None))(jax.random.split(jax.random.key(0), 4000), hypers))()
    for name, (_, law) in LAWS.items():
        assert stats.kstest(draws[name], law.cdf).pvalue > 1e-4
    assert stats.kstest(draws["g"] ** 2, stats.invgamma(2, scale=0.32).cdf).pvalue > 1e-4
    assert np.abs(np.corrcoef(list(draws.values())) - np.eye(len(draws))).max() < 4.5 / np.sqrt(4000)


@pytest.mark.slow
def test_the_inverse_wishart_has_its_density_draws_and_jacobian():
    units = np.array([1e-7, 1.0, 1e5])
    scale = np.array([[2.0, 0.5, -0.3], [0.5, 1.0, 0.2], [-0.3, 0.2, 1.5]])
    setup = read_setup({"Q": ("inverse_wishart", 6, scale * np.outer(units, units))}, None)
    priors, hypers = setup.priors, setup.space.unflatten(setup.theta)
    assert setup.space.labels[:3] == ["Q.concentration", "Q.scale_matrix[0,0]", "Q.scale_matrix[0,1]"]

    def run(key):
        draw, transform = priors.draw(key, hypers), priors.supports()["Q"](hypers)
        free = transform.inv(draw["Q"])
        slopes = jax.jacfwd(lambda free: (transform(free) / np.outer(units, units))[np.triu_indices(3)])(free)
        return transform(free), priors.log_terms(draw, hypers)["Q"], slopes, transform.log_abs_det_jacobian(free, None)

    draws, heights, slopes, log_slopes = once(lambda: jax.vmap(run)(jax.random.split(jax.random.key(0), 3000)))()
    draws, log_volume = draws / np.outer(units, units), 4 * np.log(units).sum()
    assert_allclose(heights, stats.invwishart(6, scale).logpdf(draws.T) - log_volume, atol=1e-8)
    assert_allclose(log_slopes, np.linalg.slogdet(slopes)[1] + log_volume, atol=1e-8)
    weights = np.array([1.0, -2.0, 0.5])
    law = stats.invgamma(2, scale=weights @ scale @ weights / 2)
    assert stats.kstest(draws @ weights @ weights, law.cdf).pvalue > 1e-4


@pytest.mark.parametrize(("transform", "reach"), [(BentExpTransform(0.25), 30), (ProbitTransform(-1.0, 3.0), 5)])
def test_transforms_invert_and_know_their_slopes(transform, reach):
    def run(x):
        y, slope = jax.value_and_grad(transform)(x)
        return transform.inv(y), slope, transform.log_abs_det_jacobian(x, y)

    x = np.linspace(-reach, reach, 41)
    back, slope, log_slope = once(jax.vmap(run))(x)
    assert_allclose(back, x, atol=1e-8)
    assert_allclose(np.log(slope), log_slope, atol=1e-9)


def test_priors_that_break_a_rule_are_marked_in_a_batch():
    space = read_setup({"rho": ("beta", 0.5, 0.2), "k": ("uniform", 0, 1)}, None).space
    thetas = np.array([[0.5, 0.2, 0, 1], [0.5, 0.6, 0, 1], [0.5, 0.2, 2, 1]])
    assert space.labels == ["rho.mean", "rho.sd", "k.low", "k.high"]
    assert space.valid(thetas).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "must map names to priors"),
        ({"a": 0.5}, "a family and its numbers"),
        ({"a": ("gama", 1, 1)}, "Did you mean 'gamma'"),
        ({"a": ("gamma", 1)}, "takes mean and sd"),
        ({"a": ("gamma", "1", 1)}, "a.mean must be a number"),
        ({"a": ("gamma", -1, 1)}, "a.mean is -1"),
        ({"a": ("inverse_gamma", 0.1, np.inf)}, "a.sd is inf"),
        ({"a": ("beta", 0.9, 0.4)}, "sd² must be below"),
        ({"a": ("uniform", 1, 0)}, "low must be below high"),
        ({"a": ("normal", [0, 0], [1, 1, 1])}, "shape"),
        ({"a": ("inverse_wishart", 3, [1, 1])}, "a number and a square matrix"),
        ({"a": ("inverse_wishart", [3, 3], np.eye(2))}, "takes one number"),
        ({"a": ("inverse_wishart", 1, np.eye(2))}, "must exceed the matrix's order"),
        ({"a": ("inverse_wishart", 3, [[1, 2], [2, 1]])}, "positive definite"),
        ({"a.b": ("normal", 0, 1)}, "plain word"),
    ],
)
def test_wrong_priors_are_named(parameters, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read_setup(parameters, None)
