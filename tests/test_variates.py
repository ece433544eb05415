"""Random variates and normal tails, against their exact laws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from priorscope.core.runtime import once
from priorscope.numerics import variates
from priorscope.numerics.slices import slice_step
from priorscope.numerics.truncated import log_cdf, log_mass, truncated_normal

COUNT = 40_000
draw_truncated = once(truncated_normal)


def assert_follows(draws, law):
    assert stats.kstest(draws, law.cdf).pvalue > 1e-4


@pytest.mark.parametrize(("bound", "mean"), [(6, 6.1585), (9, 9.1085), (40, 40.0250)])
def test_truncated_draws_have_the_right_mean_far_into_the_tail(bound, mean):
    grid = (np.arange(COUNT) + 0.5) / COUNT
    assert draw_truncated(grid, float(bound), np.inf).mean() == pytest.approx(mean, abs=5e-5)
    assert draw_truncated(grid, -np.inf, -float(bound)).mean() == pytest.approx(-mean, abs=5e-5)


def test_truncated_draws_are_quantiles_on_any_interval():
    random = np.random.default_rng(0)
    low = random.normal(0, 25, COUNT)
    high, uniform = low + random.lognormal(0, 3, COUNT), random.uniform(size=COUNT)
    levels = stats.truncnorm.cdf(draw_truncated(uniform, low, high), low, high)
    np.testing.assert_allclose(levels, np.where(low + high > 0, uniform, 1 - uniform), atol=1e-7)


def test_log_probabilities_and_their_derivatives_hold_in_the_tails():
    x = np.array([-1e3, -40, -35.01, -34.99, -6, 0, 3, 40])
    value, slope = once(jax.vmap(jax.value_and_grad(log_cdf)))(x)
    np.testing.assert_allclose(value, special.log_ndtr(x), rtol=1e-14, atol=1e-16)
    np.testing.assert_allclose(slope, np.exp(stats.norm.logpdf(x) - special.log_ndtr(x)), rtol=1e-9)
    np.testing.assert_allclose(once(log_mass)(x, x + 1), stats.norm.logpdf(x) - stats.truncnorm.logpdf(x, x, x + 1))


@pytest.mark.parametrize(
    "ends", [(-1.0, 0.5), (2.0, 2.1), (-35.2, -34.9), (-34.9, -34.7), (300.0, 300.01), (-np.inf, -50), (1.0, np.inf)]
)
def test_an_intervals_mass_has_the_derivatives_of_its_moments(ends):
    """Under a shift of the normal's mean, they are the truncated law's mean, and its variance less 1."""
    slope = jax.grad(lambda mean: log_mass(ends[0] - mean, ends[1] - mean))
    nearest = np.clip(0, *ends)
    x = np.linspace(*np.clip(ends, *nearest + np.array([-40, 40]) / max(abs(nearest), 3)), 200_001)
    weights = np.exp((nearest**2 - x**2) / 2) * np.r_[0.5, np.ones(len(x) - 2), 0.5]
    mean = np.average(x, weights=weights)
    expected = mean, np.average((x - mean) ** 2, weights=weights) - 1
    np.testing.assert_allclose(once(jax.value_and_grad(slope))(0.0), expected, rtol=1e-7)


def test_gamma_draws_and_their_derivative():
    shapes = np.array([0.05, 0.7, 1.0, 2.5, 300.0])

    def draw(shapes):
        return jax.jvp(lambda at: variates.gamma(jax.random.key(0), at, (COUNT, 5)), (shapes,), (jnp.ones(5),))

    draws, slopes = once(draw)(shapes)
    for shape, column in zip(shapes, draws.T, strict=True):
        assert_follows(column, stats.gamma(shape))
    assert (np.abs(slopes.mean(0) - 1) < 4 * stats.sem(slopes)).all()


@pytest.mark.parametrize("distance", [0.0, 0.3, 20.0])
def test_the_mixing_variance_is_a_generalised_inverse_gaussian(distance):
    random = np.random.default_rng(0)
    draws = once(variates.mixing_variance)(random.normal(size=COUNT), random.uniform(size=COUNT), distance, 2.0)
    law = stats.recipinvgauss(1 / (2 * distance), scale=1 / 2) if distance else stats.gamma(0.5)
    assert_follows(draws, law)


def test_polya_gamma_draws_have_their_laplace_transform():
    tilts = np.array([0.0, 1.0, 3.1, -3.2, 8.0, 200.0])
    draws = once(lambda tilts: variates.polya_gamma(jax.random.key(0), jnp.tile(tilts, (4 * COUNT, 1))))(tilts)
    for rate in (1.0, 10.0, 60.0):
        found = np.exp(-rate * draws)
        exact = np.cosh(tilts / 2) / np.cosh(np.sqrt(tilts**2 / 4 + rate / 2))
        assert (np.abs(found.mean(0) - exact) < 4 * stats.sem(found)).all()


def test_a_slice_step_keeps_its_target_from_a_poor_guide():
    def step(seed, x):
        return slice_step(jax.random.key(seed), lambda x: jnp.where(x > 0, 2 * jnp.log(x) - x, -np.inf), x, -30.0, 0.01)

    before = np.random.default_rng(0).gamma(3, size=COUNT)
    after = once(jax.vmap(step))(np.arange(COUNT), before)
    assert_follows(after, stats.gamma(3))
    assert (after != before).all()
