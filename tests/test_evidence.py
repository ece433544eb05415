"""The evidence estimators, Bayes factors as statistics, empirical Bayes and hyperpriors."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import zoo
from references import central_jacobian
from scipy import optimize, special, stats
from zoo import assert_within

import priorscope as ps

WINDSOR = {zoo.windsor: -6147.269210, zoo.windsor_conjugate: -6150.698403}
ODDS = {
    "Intercept": 1.39149,
    "lotsize": 3.92407e-40,
    "bedrooms": 0.177806,
    "bathrooms": 2.81449e-19,
    "stories": 3.66835e-12,
}
SCALE = "beta.scale[bedrooms]"
slow = pytest.mark.slow


def exact_factor(scale):
    return (
        zoo.exact_windsor(np.where(np.arange(12) == 7, scale, zoo.KOOP)).log_evidence - zoo.exact_small().log_evidence
    )


@pytest.mark.parametrize("make", [zoo.windsor, pytest.param(zoo.windsor_conjugate, marks=slow)])
@pytest.mark.parametrize(
    "method",
    [
        "auto",
        "bridge",
        "chib",
        "gelfand-dey",
        "laplace-metropolis",
        *(pytest.param(name, marks=slow) for name in ("importance", "smc")),
    ],
)
def test_windsor(make, method):
    found = ps.evidence(make(), method).data
    assert found["ok"]
    assert_within(found["log_evidence"], WINDSOR[make], found["mcse"], rounding=5e-7, errors=3)
    assert found["mcse"] < (0.05 if method == "laplace-metropolis" else 0.02 / 3)


@slow
@pytest.mark.parametrize("method", ["bridge", "chib", "gelfand-dey", "importance", "smc"])
@pytest.mark.parametrize("make", [zoo.uniform_prior, zoo.windsor_numpyro])
def test_errors_cover(make, method):
    truth = np.log(stats.norm.cdf(-2) - stats.norm.cdf(-3)) if make is zoo.uniform_prior else WINDSOR[zoo.windsor]
    runs = [ps.evidence(make(), method, draws=2048, seed=seed).data for seed in range(60)]
    assert np.mean([abs(run["log_evidence"] - truth) < 2 * run["mcse"] for run in runs]) >= 0.88


@pytest.mark.slow
def test_savage_dickey_gives_koops_odds():
    for term, odds in ODDS.items():
        found = ps.evidence(zoo.windsor(), "savage-dickey", at={f"beta[{term}]": 0}).data
        assert found["ok"]
        assert_within(found["log_bayes_factor"], np.log(odds), found["log_bayes_factor_mcse"], errors=3)
        assert_within(found["log_evidence"], WINDSOR[zoo.windsor] + np.log(odds), found["mcse"], errors=3)


@slow
def test_savage_dickey_conditions_a_conjugate_prior_on_the_restriction():
    whole, small = zoo.windsor_conjugate(), zoo.without_bedrooms(zoo.windsor_conjugate())
    given = small.with_prior({"sigma2.concentration": 3.0, "sigma2.rate": 6.25e7 + 5000**2 / 0.15 / 2})
    found = ps.evidence(whole, at={"beta[bedrooms]": 0}).data
    assert_within(found["log_evidence"], ps.evidence(given).data["log_evidence"].item(), found["mcse"], errors=3)


@pytest.mark.slow
def test_savage_dickey_on_the_only_parameter():
    found = ps.evidence(zoo.beta_binomial(), at={"p": 0.5}).data
    assert_within(found["log_bayes_factor"], stats.beta.logpdf(0.5, 3, 2), found["log_bayes_factor_mcse"])
    with pytest.raises(ValueError, match="edge of the support"):
        ps.evidence(zoo.beta_binomial(), at={"p": 0.0})


def test_koops_conjugate_odds_are_exact():
    models = {"full": zoo.windsor_conjugate(), "small": zoo.without_bedrooms(zoo.windsor_conjugate())}
    found = ps.sensitivity(models, "log_bayes_factor(small,full)", hypers=SCALE).data
    assert found["method"] == "exact"
    np.testing.assert_allclose(np.exp(found["value"]), 0.39418, atol=5e-6)


def test_derivatives_of_bayes_factors_and_probabilities():
    statistics = ["log_bayes_factor(full,small)", "model_probability(small)"]
    result = ps.sensitivity(ps.ModelSet(zoo.rivals(), {"full": 1, "small": 3}), statistics)

    def exact(point):
        full = zoo.exact_windsor(np.hstack([zoo.KOOP[:7], point[0], zoo.KOOP[8:11], point[1]]))
        x, y = zoo.windsor_arrays()
        small = zoo.Regression(np.delete(x, 2, 1), y, *np.delete(zoo.KOOP[:10].reshape(2, 5), 2, 1), 2.5, point[2])
        factor = full.log_evidence - small.log_evidence
        return [factor, special.expit(np.log(3) - factor)]

    point = [2500, 6.25e7, 6.25e7]
    jacobian = central_jacobian(exact, point) @ np.array([[1, 0, 0], [0, 0, 1], [0, 1, 1]]).T
    found = result.data.sel(hyper=[SCALE, "small:sigma2.rate", "sigma2.rate"])
    assert_within(found["value"], exact(point), found["mcse"])
    assert_within(found["jacobian"], jacobian, found["jacobian_mcse"], rounding=1e-5 * np.abs(jacobian))
    # Each model's evidence depends far more on the prior of σ² than their ratio does.
    assert result.influential().index[0] == "beta.loc[bedrooms]"


def test_the_jeffreys_lindley_curve_and_where_the_preferred_model_changes():
    region, scales = {f"full:{SCALE}": (100, 1e6)}, np.geomspace(100, 1e6, 30)
    curve, exact = ps.manifold(zoo.rivals(), region), np.array(list(map(exact_factor, scales)))
    found = curve.predict({f"full:{SCALE}": scales})
    assert curve.converged
    assert_within(found["value"].T, [exact, special.expit(exact), special.expit(-exact)], found["se"].T)

    flips = ps.check(zoo.rivals(), "model_probability(full) > 0.5", region).flips
    assert_within(flips[f"full:{SCALE}"], optimize.brentq(exact_factor, 5000, 1e5), flips["se"])


def test_a_model_probability_beyond_floating_point_is_emulated():
    models = {"full": zoo.windsor_conjugate(), "other": zoo.windsor_conjugate()}
    checked = ps.check(models, "model_probability(full) > 0.5", {"other:beta.loc[lotsize]": (-500, 10.5)})
    assert checked.converged
    np.testing.assert_allclose(checked.flips["other:beta.loc[lotsize]"].iloc[-1], 10, atol=1e-4)
    assert checked.surface.data["value"].max() == 1


def test_a_shared_label_moves_every_model_and_an_own_one_refines_it():
    both = ps.ModelSet(zoo.rivals()).with_prior({"small:sigma2.rate": 2.0, "sigma2.rate": 1.0, SCALE: 3.0})
    assert [model.prior["sigma2.rate"] for model in both.models.values()] == [1.0, 2.0]
    assert both.models["full"].prior["beta.scale"][2] == 3.0
    np.testing.assert_array_equal(both.models["small"].prior["beta.scale"], zoo.rivals()["small"].prior["beta.scale"])


@pytest.mark.slow
def test_empirical_bayes_inside_and_on_a_bound():
    """The evidence of one observation y under Normal(m, s) peaks at s² = (y - m)² - 1, or at 0."""
    inside = ps.empirical_bayes(zoo.normal_mean(), "s")
    assert inside.converged
    assert not inside.on_bound
    assert_within(inside.data["optimum"], 3**0.5, inside.data["se"], rounding=1e-6)
    for region, model in (({"s": (0.1, 1.2)}, zoo.normal_mean()), ("s", zoo.normal_mean().with_prior({"m": 1.5}))):
        edge = ps.empirical_bayes(model, region)
        assert edge.converged
        assert edge.on_bound == ["s"]
        assert edge.prior["s"] == (0.001 if region == "s" else 1.2)
        assert "ON A BOUND" in str(edge)


def test_empirical_bayes_over_several_axes():
    found = ps.empirical_bayes(zoo.windsor(), {SCALE: (10, 1e5), "beta.loc[stories]": (0, 20000)})
    best = optimize.minimize(
        lambda x: (
            -zoo.exact_windsor(
                np.hstack([zoo.KOOP[:4], 1e3 * x[1], zoo.KOOP[5:7], 1e3 * x[0], zoo.KOOP[8:]])
            ).log_evidence
        ),
        [2, 7],
        method="Nelder-Mead",
        options={"xatol": 1e-5, "fatol": 1e-12},
    )
    assert found.converged
    assert_within(found.data["optimum"], 1e3 * best.x, found.data["se"], rounding=0.05)
    assert_within(found.data["log_evidence"], -best.fun, found.data["mcse"])


def test_a_prior_without_its_constant_is_refused():
    careless = ps.Model(
        lambda parameters, hypers: -0.5 * (parameters["theta"] / hypers["theta.scale"]) ** 2,
        lambda parameters, y: dist.Normal(parameters["theta"]).log_prob(y),
        {"theta": 0.0},
        {"theta.scale": 1.0},
        np.array([2.0]),
    )
    with pytest.raises(ValueError, match=r"mass changes with theta\.scale"):
        ps.empirical_bayes(careless, "theta.scale")
    with pytest.raises(ValueError, match=r"total mass is 0\.919"):
        ps.evidence(careless, at={"theta": 0})
    # At this scale the missing constant happens to be 0.
    models = {"careless": careless.with_prior({"theta.scale": (2 * np.pi) ** -0.5}), "careful": zoo.normal_mean()}
    with pytest.raises(ValueError, match=r"careless: .*mass changes with theta\.scale"):
        ps.sweep(models, {"theta.scale": [100.0]})


@pytest.mark.slow
def test_a_hyperprior_turns_a_fixed_scale_into_the_eight_schools():
    def centred():
        theta = numpyro.sample("theta", dist.Normal(numpyro.sample("mu", dist.Normal(0, 5)), 3.0).expand([8]))
        numpyro.sample("y", dist.Normal(theta, zoo.SCHOOL_ERRORS), obs=zoo.SCHOOL_EFFECTS)

    model = ps.with_hyperprior(ps.from_numpyro(centred), {"theta.scale": dist.HalfNormal(5.0)})
    result = ps.sensitivity(model, "mean(theta.scale)")
    assert result.converged
    assert_within(result.data["value"], 3.290, result.data["mcse"], rounding=5e-4)
    zoo.assert_derivative(result, "mean(theta.scale)", "theta.scale.scale", 2.262 / 5, rounding=1e-4)


@slow
def test_a_hyperprior_on_one_entry_integrates_the_evidence():
    model = ps.with_hyperprior(zoo.windsor(), {SCALE: dist.LogNormal(8.0, 1.5)})
    assert SCALE not in model.space.labels
    assert model.with_prior({"beta.scale[stories]": 1.0}).prior["beta.scale"].tolist() == [10000, 5, 5000, 1]
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    exact = special.logsumexp([exact_factor(np.exp(8 + 1.5 * node)) for node in nodes], b=weights / weights.sum())
    for method in ("auto", "smc"):
        found = ps.evidence(model, method).data
        assert_within(found["log_evidence"], exact + zoo.exact_small().log_evidence, found["mcse"])
    assert ps.compare({"hierarchy": model, "fixed": zoo.windsor()}).converged


@slow
def test_an_evidence_in_many_skewed_dimensions_is_right_or_marked():
    def model():
        numpyro.sample("x", dist.Gamma(0.5, 1.0).expand([250]))

    found = ps.evidence(ps.from_numpyro(model), sampler="nuts").data
    assert not found["ok"] or abs(found["log_evidence"]) < 4 * found["mcse"]
