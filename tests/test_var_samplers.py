"""Each VAR sampler turns data drawn from the prior predictive law back into the prior."""

import jax
import jax.numpy as jnp
import macro
import numpy as np
import pytest
from scipy import stats

from priorscope.core.runtime import once
from priorscope.models import _system
from priorscope.models._bvar import conjugate, hierarchical, independent, sparse
from priorscope.models._bvar.layout import Data, Sizes

pytestmark = pytest.mark.slow

SIZES, ROWS, COUNT = Sizes(series=2, lags=2, intercept=True, exogenous=0), 8, 6000
TIGHTNESSES = {"tightness": 0.7, "sum_tightness": 2.0, "initial_tightness": 1.5}
SHARED = {
    "persistence": [0.9, 0.2],
    "residual_variance": [0.5, 3.0],
    "intercept_scale": 0.8,
    "Sigma.concentration": 6.0,
}
MINNESOTA = {"lag_decay": 0.6, "initial_mean": [1.0, -2.0]}
HYPERPRIOR = {f"{name}.{part}": value for name in TIGHTNESSES for part, value in (("concentration", 2), ("rate", 2.5))}
MIXTURE = {"spike_scale": 0.15, "slab_scale": 1.0, "inclusion_probability": 0.3}


def kronecker():
    return independent.family(SIZES)._replace(gibbs=independent.kronecker_gibbs(SIZES))


def by_equation():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse, "MAX_JOINT_COEFFICIENTS", 0)
        return sparse.ssvs(SIZES)


CASES = {
    "conjugate": (lambda: conjugate.family(SIZES, False), TIGHTNESSES | MINNESOTA, 1),
    "hierarchical": (lambda: hierarchical.family(SIZES, tuple(TIGHTNESSES), 3), HYPERPRIOR | MINNESOTA, 16),
    "dense": (lambda: independent.family(SIZES), {"tightness": 0.7, "lag_decay": 0.6, "cross_tightness": 0.3}, 20),
    "kronecker": (kronecker, {"tightness": 0.7, "lag_decay": 0.6, "cross_tightness": 0.3}, 20),
    "kronecker, loose": (kronecker, {"tightness": 0.2, "lag_decay": 0.6, "cross_tightness": 3.0}, 20),
    "ssvs": (lambda: sparse.ssvs(SIZES), MIXTURE, 60),
    "ssvs by equation": (by_equation, MIXTURE, 60),
    "horseshoe": (lambda: sparse.horseshoe(SIZES), {"tightness.scale": 0.3}, 200),
}


def hypers_of(changes):
    return {name: np.array(value, float) for name, value in (SHARED | changes).items()}


@pytest.mark.parametrize("case", CASES)
def test_the_joint_distribution_is_recovered(case):
    """A posterior draw and the true parameters are exchangeable, in every function of them and the data."""
    make, changes, sweeps = CASES[case]
    family, x = make(), np.random.default_rng(0).standard_normal((ROWS, SIZES.regressors)) + 0.5

    def pair(chain, hypers):
        keys = jax.random.split(jax.random.key(chain), 3)
        truth = family.draw_prior(keys[0], hypers)
        y = x @ truth["beta"].T + jax.random.normal(keys[1], (ROWS, 2)) @ jnp.linalg.cholesky(truth["Sigma"]).T
        data = Data(_system.System(float(ROWS), y, x, jnp.zeros((2, 2))), None, None)
        state = family.gibbs.start(chain, hypers, data)
        if case == "horseshoe":
            # For about one data set in a hundred, a cold chain has not yet reached this prior's far tails.
            state = {name: truth[name] for name in state}
        _, path = jax.lax.scan(
            lambda state, noise: family.gibbs.sweep(state, noise, hypers, data)[:2],
            state,
            family.gibbs.noise(keys[2], (sweeps,), hypers, data),
        )

        def features(parameters):
            likelihood = _system.log_likelihood(data.system, parameters["beta"].T, parameters["Sigma"])
            heights = [likelihood, sum(map(jnp.sum, jax.tree.leaves(family.log_prior(parameters, hypers))))]
            return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves((parameters, heights))])

        return features(truth), features({name: draws[-1] for name, draws in path.items()})

    def pairs(chains, hypers):
        return jax.lax.map(lambda chain: pair(chain, hypers), chains)

    with jax.enable_x64(True):
        truths, draws = jax.device_get(jax.jit(pairs)(np.arange(COUNT), hypers_of(changes)))
    for truth, draw in zip(truths.T, draws.T, strict=True):
        assert stats.ks_2samp(truth, draw).pvalue > 1e-4
        assert stats.binomtest(int((draw > truth).sum()), COUNT).pvalue > 1e-4


@pytest.mark.parametrize("case", ["conjugate", "hierarchical", "dense", "ssvs", "horseshoe"])
def test_prior_draws_follow_a_normalised_density(case):
    """The score in every hyperparameter then has mean zero."""
    make, changes, _ = CASES[case]
    family, hypers = make(), hypers_of(changes)

    def score(seed):
        parameters = family.draw_prior(jax.random.key(seed), hypers)
        return jax.grad(lambda at: sum(map(jnp.sum, jax.tree.leaves(family.log_prior(parameters, at)))))(hypers)

    scores = once(lambda seeds: jax.lax.map(score, seeds))(np.arange(20_000))
    if case == "horseshoe":
        del scores["persistence"]  # the density has a pole there, so this score has no mean
    for name, values in scores.items():
        assert (np.abs(values.mean(0)) < 4 * stats.sem(values)).all(), name


def test_the_horseshoes_coordinates_carry_their_jacobian():
    model = macro.bvar("horseshoe")
    density, z = model.density, np.random.default_rng(0).standard_normal(model.density.size)

    def parts(z, hypers, data):
        def natural(z):
            values = density.evaluate(z, hypers, data).values
            values["Sigma"] = values["Sigma"][np.triu_indices(2)]
            return jnp.concatenate([values[name].ravel() for name in density.shapes])

        values = density.evaluate(z, hypers, data).values
        expected = density.log_density(values, hypers, data) + jnp.linalg.slogdet(jax.jacfwd(natural)(z))[1]
        return density.log_posterior(z, hypers, data), expected, density.unconstrain(values, hypers, data)

    found, expected, again = once(parts)(z, *model.origin[1:])
    assert found == pytest.approx(expected, rel=1e-12)
    np.testing.assert_allclose(again, z)
