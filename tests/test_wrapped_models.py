"""A model keeps its refusals and its random quantities under a hyperprior or a power."""

import numpy as np
import numpyro.distributions as dist
import panels
import pytest
from zoo import assert_within

import priorscope as ps


def median_price():
    return ps.models.quantile_regression("price ~ bedrooms", ps.datasets.windsor().head(100), quantiles=0.5)


@pytest.mark.parametrize(
    ("make", "label", "cause"),
    [
        (median_price, "beta.scale[0.5,bedrooms]", "no density of the data"),
        (lambda: ps.models.local_level(ps.datasets.nile()), None, "diffuse start"),
    ],
)
def test_a_hyperprior_gives_no_evidence_where_there_is_none(make, label, cause):
    model = make()
    label = label or model.space.labels[-1]
    centre = np.log(model.theta[model.space.indices(label).item()])
    with pytest.raises(ValueError, match=cause):
        ps.evidence(ps.with_hyperprior(model, {label: dist.LogNormal(centre, 0.5)}))


@pytest.mark.slow
def test_a_sandwich_gives_a_flip_no_bayes_factor():
    model = median_price().with_prior({"beta.scale[0.5,bedrooms]": 2000})
    result = ps.check(model, "mean(beta[0.5,bedrooms]) > 0", {"beta.loc[0.5,bedrooms]": (-30000, 10000)})
    assert len(result.flips) == 1
    assert result.data["log_bayes_factor"].isnull().all()


@pytest.mark.slow
def test_drawn_effects_have_derivatives_under_a_hyperprior_and_a_power():
    model = panels.fixed_effects()
    asked, label = model.statistics("mean(alpha)")[0].label, "alpha.loc"
    plain = ps.sensitivity(model, asked, hypers=label).data
    scale = model.prior["sigma2.rate"]
    for wrapped in (
        model.with_powers(),
        ps.with_hyperprior(model, {"sigma2.rate": dist.LogNormal(np.log(scale), 1e-3)}),
    ):
        found = ps.sensitivity(wrapped, asked, hypers=label).data
        error = np.hypot(found["jacobian_mcse"], plain["jacobian_mcse"])
        assert_within(found["jacobian"], plain["jacobian"].values, error)
