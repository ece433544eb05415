"""What every built-in model must do. Add a new model to ``MODELS``."""

import jax
import latent
import macro
import numpy as np
import pytest
import volatile
import zoo
from zoo import assert_within

import priorscope as ps
from priorscope.engine.drawwise import apply_law

MODELS = [zoo.windsor, zoo.windsor_conjugate, zoo.zellner, zoo.demand]
MODELS += macro.MODELS
MODELS += [
    pytest.param(make, marks=pytest.mark.slow) for make in (volatile.volatility, volatile.tvp_var, volatile.var_sv)
]
MODELS += latent.MODELS
pytestmark = pytest.mark.parametrize("make", MODELS)


def test_its_sampler_agrees_with_its_density(make):
    own, general = (ps.sensitivity(make(), method=method, draws=8192).data for method in ("auto", "hmc"))
    assert own["ok"]
    assert general["ok"]
    assert_within(own["value"], general["value"].values, np.hypot(own["mcse"], general["mcse"]), errors=4.5)
    error = np.hypot(own["jacobian_mcse"], general["jacobian_mcse"])
    assert_within(own["jacobian"], general["jacobian"].values, error, errors=4.5)


def test_its_observations_sum_to_its_likelihood(make):
    model = make()
    terms = next(apply_law(model, model.outcomes(), "log_terms", model.definition.start[None]))
    np.testing.assert_allclose(terms.sum(), model.density.log_parts(*model.origin)[1], rtol=1e-9)


def test_its_labels_round_trip(make):
    model = make()
    assert model.statistics([statistic.label for statistic in model.statistics()]) == model.statistics()
    assert [model.space.indices(label).item() for label in model.space.labels] == list(range(model.space.size))
    np.testing.assert_array_equal(model.with_prior(model.prior).theta, model.theta)


def test_its_density_takes_its_own_draws_under_jit_vmap_and_grad(make):
    model = make()
    posterior = ps.fit(model, draws=500).draws["posterior"]
    draws = {name: posterior[name].values[0, :3] for name in model.density.shapes}
    with jax.enable_x64(True):
        values, slopes = jax.jit(jax.vmap(jax.value_and_grad(model.log_density, 1), (0, None)))(draws, model.prior)
    assert all(np.isfinite(array).all() for array in jax.tree.leaves((values, slopes)))
    assert slopes.keys() == model.prior.keys()
