"""Normal orthant probabilities, and the maps between uniforms and vectors below their bounds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from zoo import assert_within

from priorscope.core.runtime import once
from priorscope.numerics import orthants


def one_factor(size, count, centre=0.5):
    """Problems whose covariance is a diagonal plus rank one, which leaves an integral over a line."""
    random = np.random.default_rng(size)
    loadings = random.uniform(-0.6, 0.9, (size, count))
    bounds = np.sort(random.normal(centre, 1.2, (size, count)), axis=0)
    grid = np.linspace(-60, 60, 6001)[:, None, None]
    terms = special.log_ndtr((bounds - loadings * grid) / np.sqrt(1 - loadings**2)).sum(1)
    truth = special.logsumexp(terms + stats.norm.logpdf(grid[:, 0]), axis=0) + np.log(0.02)
    covariance = np.where(np.eye(size, dtype=bool)[..., None], 1.0, loadings[:, None] * loadings)
    return bounds, covariance, truth


@pytest.mark.parametrize(("size", "error"), [(1, 1e-12), (2, 1e-7), (3, 1e-5), (4, 3e-4), (7, 5e-3)])
def test_probabilities_match_a_one_factor_integral(size, error):
    bounds, covariance, truth = one_factor(size, 40)
    assert_within(once(orthants.log_probability)(bounds, covariance), truth, 0, error)


def test_probabilities_keep_their_relative_accuracy_in_the_far_tail():
    bounds, covariance, truth = one_factor(3, 20, centre=-12.0)
    assert truth.max() < -50
    np.testing.assert_allclose(once(orthants.log_probability)(bounds, covariance), truth, rtol=1e-3)


def test_a_mask_leaves_out_coordinates():
    (bounds, covariance, _), active = one_factor(3, 10), np.array([[True], [False], [True]])
    fewer = once(orthants.log_probability)(bounds[::2], covariance[::2, ::2])
    assert_within(once(orthants.log_probability)(bounds, covariance, active), fewer, 0, 1e-5)


def test_quantiles_and_their_slopes_hold_at_any_depth():
    bounds, uniforms = np.array([-300.0, -40, -25.1, -24.9, -3, 0, 4, 50]), np.linspace(0.05, 0.95, 8)
    draws, slopes = once(jax.vmap(jax.value_and_grad(orthants.quantile_below)))(bounds, uniforms)
    np.testing.assert_allclose(bounds - draws, bounds - stats.truncnorm.ppf(uniforms, -np.inf, bounds), rtol=5e-3)
    above, below = (once(orthants.quantile_below)(bounds + step, uniforms) for step in (1e-5, -1e-5))
    np.testing.assert_allclose(slopes, (above - below) / 2e-5, atol=1e-7)


def test_uniforms_and_latents_are_inverses():
    bounds, covariance, _ = one_factor(4, 50)
    bounds[0, :5], uniforms = -40.0, np.random.default_rng(0).random(bounds.shape)

    def there_and_back(bounds, covariance, uniforms):
        factor = orthants.columns(covariance)
        latents = orthants.to_latents(bounds, factor, uniforms)
        return latents, orthants.to_uniforms(bounds, factor, latents)

    latents, again = once(there_and_back)(bounds, covariance, uniforms)
    assert (latents < bounds).all()
    np.testing.assert_allclose(again, uniforms, atol=1e-8)


def test_a_gibbs_sweep_keeps_the_truncated_law():
    random, bounds = np.random.default_rng(0), np.array([0.3, np.inf, -0.2])
    covariance = np.array([[1.0, 0.6, -0.3], [0.6, 2.0, 0.4], [-0.3, 0.4, 0.7]])
    free = random.multivariate_normal(np.zeros(3), covariance, 100_000)
    start, reference = (half.T for half in np.array_split(free[(free < bounds).all(1)], 2))
    sweep = once(lambda *arrays: orthants.update_latents(*map(jnp.asarray, arrays)))
    moved = sweep(start, bounds, np.linalg.inv(covariance), random.random(start.shape))
    assert (moved != start).all()
    for contrast in [*np.eye(3), np.array([1, -1, 0]), np.array([1, 0, 1])]:
        assert stats.ks_2samp(contrast @ moved, contrast @ reference).pvalue > 1e-3
