"""The filter and smoothers against a dense Gaussian, and against statsmodels."""

import jax
import numpy as np
import pytest
from latent import dense
from numpy.testing import assert_allclose

from priorscope.core.runtime import once
from priorscope.numerics import kalman
from priorscope.numerics.kalman import Noise, System
from priorscope.numerics.state_moments import state_moments

PERIODS, SERIES, STATES = 9, 2, 3
slow = pytest.mark.slow


def example(seed=0):
    normal = np.random.default_rng(seed).standard_normal
    matrices = (normal((SERIES, STATES)), np.array([0.5, 0.8]), 0.4 * normal((STATES, STATES)), normal((STATES, 2)))
    system = System(*matrices, normal(STATES), normal((STATES, STATES)), normal(SERIES), normal(STATES))
    y = normal((PERIODS, SERIES))
    y[0, 1] = y[3] = y[-1, 0] = np.nan
    return system, y


SEEN = ~np.isnan(example()[1])


def without_noise(system, y):
    return system._replace(noise_sd=np.zeros(SERIES)), y


def redundant_state(system, y):
    """The last state is a copy of the first."""
    copied = {name: getattr(system, name)[[0, 1, 0]] for name in ("transition", "shocks", "start_mean", "start_root")}
    return without_noise(system._replace(**copied, drift=system.drift[[0, 1, 0]]), y)


def tiny_units(system, y):
    scaled = ("shocks", "start_mean", "start_root", "intercept", "drift")
    return without_noise(system._replace(**{name: 1e-4 * getattr(system, name) for name in scaled}), 1e-4 * y)


def diffuse_and_varying(system, y):
    random = np.random.default_rng(1)
    names = ("design", "noise_sd", "transition", "shocks", "intercept", "drift")
    moved = {name: (value := getattr(system, name)) * random.uniform(0.5, 2, (PERIODS, *value.shape)) for name in names}
    return system._replace(**moved, diffuse=np.eye(STATES)[:, :2]), y


def random_walks(system, y):
    """One direction is not seen until the fifth period."""
    design = np.tile(system.design, (PERIODS, 1, 1))
    design[4:, 0, 0] += 1
    return system._replace(design=design, transition=None, diffuse=np.eye(STATES)), y


@once
def _both(system, y):
    ours = jax.value_and_grad(lambda system: kalman.log_likelihood(system, y).sum())
    return ours(system), jax.value_and_grad(lambda system: dense(system, y, seen=SEEN).log_likelihood)(system)


@pytest.mark.parametrize(
    "case",
    [
        lambda *problem: problem,
        without_noise,
        redundant_state,
        tiny_units,
        diffuse_and_varying,
        pytest.param(random_walks, marks=slow),
    ],
    ids=["gaps", "no noise", "redundant", "tiny", "diffuse", "walks"],
)
def test_likelihood_and_gradient_equal_the_dense_gaussian(case):
    system, y = case(*example())
    (value, gradient), (truth, slopes) = _both(system, y)
    assert value == pytest.approx(truth, rel=1e-9)
    if case is random_walks:
        # Moving one period's design alone would reveal the hidden direction, and so leave this case.
        gradient, slopes = (found._replace(design=found.design.sum(0)) for found in (gradient, slopes))
    for ours, theirs in zip(jax.tree.leaves(gradient), jax.tree.leaves(slopes), strict=True):
        # A diffuse start's own mean has a slope of exactly zero.
        assert_allclose(ours, theirs, rtol=1e-6, atol=max(1e-8 * np.abs(theirs).max(), 1e-14))


@pytest.mark.parametrize(
    "case", [pytest.param(redundant_state, marks=slow), diffuse_and_varying, pytest.param(random_walks, marks=slow)]
)
def test_smoothers_have_the_dense_mean_and_covariance(case):
    """A draw is linear in its noise, so its law can be read off exactly."""
    system, y = case(*example())

    def draw(flat):
        later = flat[STATES:].reshape(PERIODS, -1)
        return kalman.simulation_smoother(system, y, Noise(flat[:STATES], later[:, :2], later[:, 2:])).ravel()

    basis = np.eye(STATES + PERIODS * (2 + SERIES) + 1)[:, 1:]
    draws, moments, truth = once(lambda: (jax.vmap(draw)(basis), state_moments(system, y), dense(system, y)))()
    root = draws[1:] - draws[0]
    assert_allclose(draws[0], truth.mean.ravel(), atol=1e-8)
    assert_allclose(root.T @ root, truth.covariance, atol=1e-8)
    assert_allclose(moments.smoothed_mean, truth.mean, atol=1e-8)
    assert_allclose(moments.smoothed_sd.ravel() ** 2, np.diag(truth.covariance), atol=1e-8)


@pytest.mark.parametrize("rank", [1, 2])
def test_correlated_noise_with_gaps(rank):
    system, y = example()
    root = np.array([[1.0, 0.0], [0.7, 0.4]])[:, :rank]
    ours, truth = _correlated(system, y, root @ root.T)
    assert ours == pytest.approx(truth, rel=1e-10)


@once
def _correlated(system, y, noise):
    ours = kalman.log_likelihood(*kalman.decorrelated(system, y, noise)).sum()
    return ours, dense(system, y, noise, SEEN).log_likelihood


def test_a_repeated_series_adds_nothing_and_a_contradiction_is_impossible():
    system, y = without_noise(*example())
    system = system._replace(design=system.design[[0, 0]], intercept=np.zeros(SERIES))
    total = once(lambda system, y: kalman.log_likelihood(system, y).sum())
    assert total(system, y[:, [0, 0]]) == pytest.approx(total(system, y * [1, np.nan]))
    assert total(system, y[:, [0, 0]] + [0, 1e-3]) == -np.inf
    for name in ("intercept", "noise_sd", "transition"):
        assert not total(system._replace(**{name: getattr(system, name) * np.nan}), y * [1, np.nan]) > -np.inf


@pytest.mark.parametrize("diffuse", [pytest.param(False, marks=slow), True])
def test_against_statsmodels(diffuse):
    smoother = pytest.importorskip("statsmodels.tsa.statespace.kalman_smoother").KalmanSmoother(SERIES, STATES, 2)
    system, y = example(2)
    smoother.bind(y.copy())
    smoother["design"], smoother["obs_intercept"] = system.design, system.intercept
    smoother["transition"], smoother["state_intercept"] = system.transition, system.drift
    smoother["obs_cov"], smoother["selection"], smoother["state_cov"] = (
        np.diag(system.noise_sd**2),
        system.shocks,
        np.eye(2),
    )
    if diffuse:
        system = system._replace(diffuse=np.eye(STATES))
        smoother.initialize_diffuse()
    else:
        smoother.initialize_known(system.start_mean, system.start_root @ system.start_root.T)
    theirs = smoother.smooth()
    terms, ours = once(lambda: (kalman.log_likelihood(system, y), state_moments(system, y)))()
    # statsmodels counts a normal constant for each diffuse state.
    assert terms.sum() == pytest.approx(theirs.llf_obs.sum() + diffuse * STATES * np.log(2 * np.pi) / 2, rel=1e-10)
    assert_allclose(ours.smoothed_mean, theirs.smoothed_state.T, atol=1e-8)
    assert_allclose(ours.smoothed_sd**2, np.diagonal(theirs.smoothed_state_cov), atol=1e-8)
    assert_allclose(ours.filtered_mean[1:], theirs.filtered_state.T[1:], atol=1e-8)
    assert_allclose(ours.filtered_sd[1:] ** 2, np.diagonal(theirs.filtered_state_cov)[1:], atol=1e-8)
    assert np.isinf(ours.filtered_sd[0]).all() == diffuse
