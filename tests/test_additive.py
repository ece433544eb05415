"""Additive models against dense algebra, SciPy's smoothing spline, and simulation."""

import numpy as np
import pytest
from flexible_models import additive, curved
from scipy import stats
from scipy.interpolate import CubicSpline, make_smoothing_spline
from zoo import assert_within

import priorscope as ps
from priorscope.plots.flexible import plot_curves

slow = pytest.mark.slow


def bend_covariance(values, knots):
    """From the spline's values at the knots and a penalty by quadrature, where the model uses second derivatives."""
    distinct = np.unique(values)
    nodes = distinct[np.linspace(0, len(distinct) - 1, min(knots, len(distinct))).round().astype(int)]
    spline = CubicSpline(nodes, np.eye(len(nodes)), bc_type="natural")
    places, weights = np.polynomial.legendre.leggauss(2)
    curvature = spline((nodes[:-1] + np.outer(places + 1, np.diff(nodes)) / 2).ravel(), 2)
    penalty = (curvature.T * np.outer(weights, np.diff(nodes) / 2).ravel()) @ curvature
    line = np.column_stack([np.ones(len(values)), values])
    basis = spline(values) - line @ np.linalg.lstsq(line, spline(values))[0]
    covariance = basis @ np.linalg.pinv(penalty, 1e-11, hermitian=True) @ basis.T
    return covariance / np.diag(covariance).mean()


def marginal(prior, frame=None):
    """The mean of y, and its covariance over σ², under ``additive()``'s structure."""
    frame = curved() if frame is None else frame
    x = np.column_stack([np.ones(len(frame)), frame[["x", "a", "b"]]])
    bends = sum(
        bend_covariance(frame[name].values, 10) / each**2 for name, each in zip("ab", prior["smoothness"], strict=True)
    )
    return x @ prior["beta.loc"], np.eye(len(x)) + (x * prior["beta.scale"] ** 2) @ x.T + bends


def dense_evidence(prior, kept=slice(None), law=None):
    (mean, covariance), shape = law or marginal(prior), prior["sigma2.concentration"]
    spread = covariance[kept][:, kept] * prior["sigma2.rate"] / shape
    return stats.multivariate_t(mean[kept], spread, 2 * shape).logpdf(curved()["y"].values[kept])


def nudged(prior, at, step):
    return prior | {"smoothness": prior["smoothness"] * np.exp(step * np.eye(2)[at])}


def test_the_evidence_and_its_slopes_match_dense_algebra():
    model = additive().with_prior({"smoothness": [0.7, 3.0]})
    found = ps.sensitivity(model, "log_evidence", hypers="smoothness").data
    assert found["method"] == "exact"
    assert found["value"].item() == pytest.approx(dense_evidence(model.prior), abs=1e-6)
    for at in range(2):
        up, down = (dense_evidence(nudged(model.prior, at, step)) for step in (1e-3, -1e-3))
        assert found["scaled"][0, at] == pytest.approx((up - down) / 2e-3, abs=1e-3)


def test_the_default_smoothness_maximises_the_evidence():
    prior = additive().prior
    others = [dense_evidence(nudged(prior, at, step)) for at in range(2) for step in (-3, -0.03, 0.03, 3)]
    assert dense_evidence(prior) > max(others)
    assert len(additive().definition.notes) == 1
    assert [label for label in additive().space.labels if "beta" not in label and "sigma2" not in label] == [
        "smoothness[a]",
        "smoothness[b]",
    ]


@slow
def test_cross_validation_minimises_the_errors_of_refits():
    def error(prior):
        (mean, covariance), y = marginal(prior), curved()["y"].values
        rests = [np.arange(len(y)) != row for row in range(len(y))]
        fits = [
            covariance[~rest][0, rest] @ np.linalg.solve(covariance[rest][:, rest], (y - mean)[rest]) for rest in rests
        ]
        return np.sum((y - mean - fits) ** 2)

    prior = ps.models.additive("y ~ x", curved(), ["a", "b"], knots=10, choose="cross_validation").prior
    assert error(prior) < min(error(nudged(prior, at, step)) for at in range(2) for step in (-0.05, 0.05))


def test_with_a_knot_at_every_value_the_curve_is_the_smoothing_spline():
    frame = curved(40).sort_values("a")
    a, y = frame["a"].values, frame["y"].values
    model = ps.models.additive("y ~ 1", frame, "a", {"smoothness": 0.5, "beta.scale": 1e5}, knots=40)
    found = ps.sensitivity(model, "mean(curve)", hypers="smoothness").data
    grid = np.array([float(label[len("mean(curve[a,") : -2]) for label in found["statistic"].values])

    # An integrated Wiener process has this penalty, so the variance of its bend sets the penalty's weight.
    least, most = np.minimum.outer(a - a[0], a - a[0]), np.maximum.outer(a - a[0], a - a[0])
    line = np.column_stack([np.ones(40), a])
    variance = np.trace((np.eye(40) - line @ np.linalg.pinv(line)) @ (least**2 * (3 * most - least) / 6)) / 40
    spline = make_smoothing_spline(a, y, lam=0.5**2 * variance)
    np.testing.assert_allclose(found["value"], spline(grid) - y.mean(), atol=1e-5)


@pytest.mark.parametrize("terms", ["x", pytest.param("x + a", marks=slow)])
def test_a_penalty_on_the_slope_is_a_random_walk_in_the_column(terms):
    frame = curved(40)
    a, y, x = frame["a"].values, frame["y"].values, np.column_stack([np.ones(40), frame[terms.split(" + ")]])
    model = ps.models.additive(f"y ~ {terms}", frame, "a", {"smoothness": 0.6}, penalty="slope", knots=40)
    found = ps.sensitivity(model, ["log_evidence", "mean(effect)"], hypers="smoothness").data["value"].values

    prior, centre = model.prior, np.eye(40) - 1 / 40
    walk = centre @ np.minimum.outer(a, a) @ centre
    walk, linear = walk / np.diag(walk).mean() / 0.6**2, prior["beta.scale"][:, None] ** 2 * x.T
    spread, mean = np.eye(40) + x @ linear + walk, x @ prior["beta.loc"]
    assert found[0] == pytest.approx(stats.multivariate_t(mean, spread * prior["sigma2.rate"] / 1.5, 3).logpdf(y))
    pull = np.linalg.solve(spread, y - mean)
    curve = walk @ pull + (a - a.mean()) * (linear @ pull)[2:].sum()
    expected = np.interp(np.percentile(a, [10, 25, 50, 75, 90]), np.sort(a), curve[a.argsort()])
    np.testing.assert_allclose(found[1:], expected, atol=1e-6)


@slow
def test_a_random_walk_in_the_date_is_the_local_level():
    """Under flat priors on log σ² and the start, the evidence peaks at Durbin and Koopman's ratio of variances."""
    prior = {"beta.scale": 1e4, "sigma2.concentration": 1e-9, "sigma2.rate": 1e-9}
    nile = ps.datasets.nile()
    model = ps.models.additive("volume ~ 1", nile, "year", prior, penalty="slope", knots=100)
    ratio = 6 * 100 / (100**2 - 1) / model.prior["smoothness"].item() ** 2
    # They have one degree of freedom less, which the flat start takes.
    assert ratio == pytest.approx(1469.1 / 15099, rel=0.1)

    new = {"year": [1871, 1899, 1970, 1990]}
    found = ps.sensitivity(model.with_prediction(new), "mean(prediction_mean)", hypers="smoothness").data
    level = ps.models.local_level(nile).smooth({"sigma": 1, "sigma_level": ratio**0.5})["smoothed_mean"]
    assert_within(found["value"], level.values[[0, 28, 99, 99], 0], found["mcse"], 1e-4)


def test_a_given_smoothness_is_kept_and_the_other_chosen():
    model = ps.models.additive("y ~ x", curved(), ["a", "b"], {"smoothness[b]": 123.456}, knots=10)
    assert model.prior["smoothness"][1] == 123.456
    assert dense_evidence(model.prior) > max(dense_evidence(nudged(model.prior, 0, step)) for step in (-0.03, 0.03))
    assert "smoothness[b]" not in model.definition.notes[0]


def test_a_best_value_on_an_edge_is_said_so():
    frame = curved()
    # Residuals with no part along any cubic leave the bend nothing to explain.
    powers = np.vander(frame["a"], 8)
    noise = frame["x"] - powers @ np.linalg.lstsq(powers, frame["x"])[0]
    straight = ps.models.additive("y ~ 1", frame.assign(y=2 * frame["a"] + noise), "a")
    assert "upper end" in straight.definition.notes[1]
    exact = ps.models.additive("y ~ 1", frame.assign(y=np.sin(9 * frame["b"]) + 1e-6 * noise), "b")
    assert "lower end" in exact.definition.notes[1]


def test_a_column_may_be_both_linear_and_smooth():
    both = ps.models.additive("y ~ x + a + b", curved(), ["a", "b"], knots=10)
    assert both.space.labels == additive().space.labels
    np.testing.assert_allclose(both.theta, additive().theta)


@slow
def test_predictions_follow_the_curve_and_go_on_straight():
    top = curved()["a"].max()
    new = {"a": [1.0, 2.0, top - 1e-5, top, top + 1, top + 5], "b": 4.0, "x": 0.0}
    statistics = ["mean(prediction_mean)", "mean(curve[a,1])", "mean(curve[a,2])"]
    found = ps.sensitivity(additive().with_prediction(new), statistics, hypers="smoothness").data["value"].values
    slopes = np.diff(found[2:6]) / np.diff(new["a"][2:])
    np.testing.assert_allclose(slopes, slopes[0], rtol=1e-4)
    assert found[1] - found[0] == pytest.approx(found[7] - found[6])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"a": 2.0}, {}, "'a' is constant"),
        ({"a": np.arange(120) % 2}, {}, "only two values"),
        ({"a": "text"}, {}, "must be numeric"),
        ({"a": np.nan}, {}, "missing"),
        ({}, {"smooth": "y"}, "is the response"),
        ({}, {"smooth": ["a", "a"]}, "distinct"),
        ({}, {"smooth": []}, "use linear"),
        ({}, {"smooth": 3}, "column's name"),
        ({}, {"smooth": "aa"}, "Unknown column"),
        ({}, {"choose": "cv"}, "cross_validation"),
        ({}, {"penalty": "slop"}, "Did you mean 'slope'"),
        ({}, {"knots": 2}, "knots"),
        ({}, {"prior": {"smoothness": 0}}, "above 0"),
    ],
)
def test_bad_input_is_refused(change, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ps.models.additive("y ~ x", curved().assign(**change), **{"smooth": "a"} | options)


@slow
@pytest.mark.parametrize(
    "frame",
    [curved(8), curved().assign(b=curved()["a"]), curved().assign(x=1.0)],
    ids=["few rows", "twins", "constant"],
)
def test_a_singular_design_has_a_sound_posterior(frame):
    model = ps.models.additive("y ~ x", frame, ["a", "b"], knots=10)
    (mean, covariance), prior = marginal(model.prior, frame), model.prior
    law = stats.multivariate_t(mean, covariance * prior["sigma2.rate"] / 1.5, 3)
    assert ps.evidence(model).data["log_evidence"] == pytest.approx(law.logpdf(frame["y"]), abs=1e-3)
    assert ps.sensitivity(model).converged


@slow
def test_loo_matches_refits():
    model = additive()
    found, law = ps.compare({"one": model, "other": model.with_prior({"smoothness": 5})}).data, marginal(model.prior)
    rests = [dense_evidence(model.prior, np.arange(120) != row, law) for row in range(120)]
    loo = found.sel(criterion="loo", model="one")
    assert loo["reliable"]
    assert_within(loo["elpd"], np.sum(dense_evidence(model.prior) - np.array(rests)), loo["elpd_mcse"])
    assert "aic" not in found["criterion"]


@slow
def test_a_manifold_over_the_smoothness_is_one_call():
    surface = ps.manifold(additive(), {"smoothness[a]": (0.01, 100)}, ["mean(effect[a,50%])", "log_evidence"])
    found = surface.predict({"smoothness[a]": [0.05, 7.0]})["value"].sel(statistic="log_evidence")
    prior = additive().prior
    truth = [dense_evidence(prior | {"smoothness": [each, prior["smoothness"][1]]}) for each in (0.05, 7.0)]
    assert surface.converged
    np.testing.assert_allclose(found, truth, atol=0.08)


@slow
def test_bands_cover_a_true_curve_on_average():
    """With the smoothness chosen anew for each data set (Nychka, 1988)."""
    covered = []
    for seed in range(60):
        frame = curved(300).assign(
            y=lambda rows, seed=seed: np.sin(3 * rows["a"]) + np.random.default_rng(100 + seed).normal(0, 0.3, 300)
        )
        found = ps.sensitivity(ps.models.additive("y ~ 1", frame, "a"), "mean(curve)", hypers="smoothness").data
        grid = np.array([float(label[len("mean(curve[a,") : -2]) for label in found["statistic"].values])
        truth = np.sin(3 * grid) - np.sin(3 * frame["a"]).mean()
        covered.append(np.mean(np.abs(found["value"] - truth) < 1.96 * found["unit"]))
    assert 0.92 < np.mean(covered) < 0.99


@slow
def test_the_plot_shows_each_curve_of_a_loaded_fit(tmp_path):
    fit = ps.load(ps.fit(additive()).save(tmp_path / "fit.nc"))
    first, second = plot_curves(fit).axes
    assert (first.get_xlabel(), second.get_xlabel()) == ("a", "b")
    b, height = second.lines[-1].get_data()
    np.testing.assert_allclose(height, (b - 4) ** 2 / 10 - np.mean((curved()["b"] - 4) ** 2 / 10), atol=0.25)


def test_a_transformed_response_cannot_be_smoothed_in_itself():
    with pytest.raises(ValueError, match="'a' is the response"):
        ps.models.additive("log(a) ~ x", curved(), "a")


@slow
def test_power_scaling_does_not_depend_on_the_number_of_knots():
    few, many = (
        ps.power_scaling(ps.models.additive("y ~ x", curved(), "a", knots=knots), "mean(sigma2)").data.sel(
            hyper="prior.power"
        )
        for knots in (10, 40)
    )
    assert_within(
        many["scaled"], few["scaled"].values, np.hypot(few["scaled_mcse"], many["scaled_mcse"]), rounding=0.02
    )
