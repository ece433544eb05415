"""Spectra, level sets and Sobol indices, against exact surfaces."""

from functools import cache

import numpy as np
import pytest
import zoo
from scipy import optimize
from zoo import KOOP, assert_within

import priorscope as ps

STATISTICS = ["mean(beta[bedrooms])", "mean(beta[bathrooms])"]
KEEN = {"beta.loc[bedrooms]": 9000}


def exact_mix(priors, weights):
    return zoo.exact_windsor(weights @ np.array([zoo.windsor().with_prior(prior).theta for prior in priors]))


def exact_pair(weight):
    return exact_mix([{}, zoo.SCEPTIC], np.array([1 - weight, weight])).mean[2:4]


@cache
def pair():
    return ps.spectrum(zoo.windsor(), [{}, zoo.SCEPTIC], STATISTICS)


def test_the_mix_of_two_priors():
    weights = np.linspace(0, 1, 21)
    predicted = pair().predict({"weight": weights})
    assert pair().converged
    assert_within(predicted["value"], list(map(exact_pair, weights)), predicted["se"])
    assert predicted["se"].max() < 20
    assert pair().data["centre"] == 0


def test_a_crossing_is_a_turning_point():
    (point,) = pair().turning_points({STATISTICS[1]: 0}).query("kind == 'crossing'").to_dict("records")
    assert point["statistic"] == STATISTICS[0]
    assert_within(point["weight"], optimize.brentq(lambda weight: exact_pair(weight)[0], 0, 1), point["se"])
    assert point["se"] < 0.002


def test_the_mix_of_three_priors():
    priors = {"koop": {}, "sceptic": zoo.SCEPTIC, "keen": KEEN}
    result = ps.spectrum(zoo.windsor(), priors, STATISTICS)
    weights = np.random.default_rng(0).dirichlet(np.ones(3), 40)
    predicted = result.predict({"weight[sceptic]": weights[:, 1], "weight[keen]": weights[:, 2]})
    assert_within(predicted["value"], [exact_mix(priors.values(), row).mean[2:4] for row in weights], predicted["se"])
    assert np.all(result.data["priors"].sum("hyper") <= 1 + 1e-9)
    np.testing.assert_allclose(result.range(STATISTICS[0])["argmin"], [[1, 0]], atol=1e-3)
    with pytest.raises(ValueError, match="sum to more than 1"):
        result.predict({"weight[sceptic]": [0.6], "weight[keen]": [0.6]})
    with pytest.raises(ValueError, match="independently"):
        result.sobol()


@pytest.mark.slow
def test_a_mix_of_matrices_agrees_with_direct_fits():
    model, statistics = zoo.zellner(), "mean(Sigma[invest_ge,invest_we])"
    ends = np.array([[[4000, 1500], [1500, 900]], [[3000, -1000], [-1000, 500]]])
    result = ps.spectrum(model, [{"Sigma.scale_matrix": end} for end in ends], statistics)
    predicted = result.predict({"weight": [0.3]})
    direct = ps.sweep(model, {"Sigma.scale_matrix": [0.7 * ends[0] + 0.3 * ends[1]]}, statistics, seed=1).data
    assert result.converged
    assert_within(predicted["value"], direct["value"].values, np.hypot(predicted["se"].values, direct["mcse"].values))


def test_a_path_with_a_peak():
    # In M the posterior mean is (m + 2s²)/(1 + s²), which on this path is 1 + sin(t)/2.
    def path(t):
        return {"m": np.sin(t)}

    result = ps.spectrum(zoo.normal_mean(), path, "mean(theta)", limits=(0, 6), name="t")
    points = result.turning_points(1.25)
    assert points["kind"].tolist() == ["crossing", "peak", "crossing", "trough"]
    assert_within(points["t"], np.pi * np.array([1 / 6, 1 / 2, 5 / 6, 3 / 2]), points["se"])
    assert points["se"].max() < 0.05


def test_confidence_in_the_expert():
    model, expert = zoo.demand(), {"beta": [0.04, 0.02]}
    result = ps.spectrum(model, lambda c: model.expert_prior(expert, c), "mean(beta[a])", limits=(0.1, 0.9))
    ends = result.predict({"position": [0.1, 0.9]})["value"][:, 0]
    assert result.converged
    np.testing.assert_allclose(ends, [model.classical()["estimate"]["beta"][0], 0.04], atol=0.003)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ([{}], "2 to 16 priors"),
        ([{}, {}], "all the same"),
        ([{}, {"beta.scale": -1}], "Prior 1: The prior is not valid"),
        (lambda t: {"sigma2.rate": 0.5 - t}, "At position = 0.5: "),
    ],
)
def test_bad_spectra_are_named(priors, message):
    with pytest.raises(ValueError, match=message):
        ps.spectrum(zoo.windsor(), priors)


def mean_of_m(m, s):
    return (m + 2 * s**2) / (1 + s**2)


@cache
def surface_of_m():
    return ps.manifold(zoo.normal_mean(), {"m": (-2, 2), "s": (0.2, 5)}, "mean(theta)")


def test_a_level_set_lies_at_its_level():
    points = surface_of_m().level_set(1.0)
    assert len(points) > 50
    assert set(points["piece"]) == {0}
    np.testing.assert_allclose(mean_of_m(points["m"], points["s"]), 1.0, atol=0.01)
    assert surface_of_m().level_set(3.0).empty


def test_sobol_indices_match_quadrature():
    middles = (np.arange(1000) + 0.5) / 1000
    grid = mean_of_m(4 * middles[:, None] - 2, 0.2 * 25**middles)
    first = np.array([grid.mean(1).var(), grid.mean(0).var()]) / grid.var()
    indices = surface_of_m().sobol().squeeze("statistic")
    assert_within(indices["first"], first, indices["first_se"])
    assert_within(indices["total"], 1 - first[::-1], indices["total_se"])
    assert_within(indices["interaction"][0, 1], 1 - first.sum(), indices["interaction_se"][0, 1])
    assert indices["first_se"].max() < 0.02


def test_the_band_of_a_curve_is_the_posterior_sd():
    band = pair().plot(statistics=STATISTICS[0]).axes[0].collections[0]
    at_baseline = [y for x, y in band.get_paths()[0].vertices if x == 0]
    assert band.get_label() == "± 1 posterior sd"
    assert np.ptp(at_baseline) / 2 == pytest.approx(zoo.exact_windsor(KOOP).sd[2], rel=0.03)
