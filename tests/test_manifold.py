"""Manifolds against exact surfaces."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zoo
from references import Regression
from scipy import optimize, special, stats
from zoo import assert_within

import priorscope as ps


def root_mean_square(values):
    return np.sqrt(np.mean(np.square(values), axis=0))


@cache
def bedrooms():
    return ps.manifold(zoo.windsor(), zoo.BEDROOMS, ["mean(beta[bedrooms])", "sd(beta[bedrooms])"])


def test_windsor_surface_meets_its_tolerance():
    points = zoo.random_points(zoo.BEDROOMS, 200)
    exact = np.array([[posterior.mean[2], posterior.sd[2]] for posterior in zoo.exact_bedrooms(points)])
    predicted = bedrooms().predict(points)
    assert bedrooms().converged
    assert np.all(root_mean_square((predicted["value"] - exact) / exact[:, 1:]) < 0.02)
    assert np.mean(np.abs(predicted["value"] - exact) < 3 * predicted["se"]) > 0.9


def test_range_and_where_it_is_reached():
    extremes = bedrooms().range().sel(statistic="mean(beta[bedrooms])")
    corners = zoo.exact_bedrooms({"beta.loc[bedrooms]": [-5000, 10000], "beta.scale[bedrooms]": [250, 250]})
    for end, corner, loc in zip(("min", "max"), corners, (-5000, 10000), strict=True):
        assert_within(extremes[end], corner.mean[2], extremes[f"{end}_se"])
        np.testing.assert_allclose(extremes[f"arg{end}"], [loc, 250])


def test_predict_holds_missing_axes_at_the_baseline_and_refuses_to_extrapolate():
    predicted = bedrooms().predict(pd.DataFrame({"beta.loc[bedrooms]": [5000]}))
    assert_within(predicted["value"][0, 0], zoo.exact_windsor().mean[2], predicted["se"][0, 0])
    with pytest.raises(ValueError, match="outside the region"):
        bedrooms().predict({"beta.scale[bedrooms]": [100]})


def test_beta_binomial_variance():
    region = {"p.concentration1": (0.1, 10), "p.concentration0": (0.1, 10)}
    surface = ps.manifold(zoo.beta_binomial(), region, "var(p)")
    points = zoo.random_points(region, 200)
    exact = stats.beta(points["p.concentration1"] + 2, points["p.concentration0"] + 1).var()
    assert surface.converged
    assert root_mean_square((surface.predict(points)["value"][:, 0] - exact) / (2 * exact)) < 0.02
    at_one, extremes = surface.predict(dict.fromkeys(region, 1.0)), surface.range()
    assert_within(at_one["value"], 0.04, at_one["se"])
    assert_within(extremes["min"], 0.005455, extremes["min_se"], rounding=5e-7)
    assert_within(extremes["max"], 0.053817, extremes["max_se"], rounding=5e-7)


@pytest.mark.parametrize("built_in", [True, False])
def test_slope_under_a_tightening_prior(built_in):
    scales, truth = [1, 0.5, 0.3, 0.2, 0.1, 0.05], [1.8444, 1.7281, 1.4903, 1.1208, 0.3702, 0.0927]
    surface = ps.manifold(zoo.conflict(2, built_in), {"beta.scale[x]": (0.05, 1)}, "mean(beta[x])")
    predicted = surface.predict({"beta.scale[x]": scales})
    assert surface.converged
    assert_within(predicted["value"][:, 0], truth, predicted["se"][:, 0], rounding=5e-5)
    assert predicted["se"].max() < 0.005


@pytest.mark.parametrize("built_in", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_near_jump_is_resolved_or_marked(built_in):
    surface = ps.manifold(zoo.conflict(12, built_in), {"beta.scale[x]": (0.05, 1)}, "mean(beta[x])", max_fits=60)
    scales = np.append(np.linspace(0.5, 0.58, 41), np.geomspace(0.05, 1, 40))
    predicted = surface.predict({"beta.scale[x]": scales}).squeeze("statistic")
    exact = np.array([posterior.mean[1] for posterior in zoo.exact_conflict(12, scales)])
    trusted = predicted["resolved"].values
    assert_within(predicted["value"][trusted], exact[trusted], predicted["se"][trusted])
    assert trusted[scales < 0.4].all()
    assert surface.converged == ("NOT CONVERGED" not in str(surface))


def test_a_probability_that_saturates():
    surface = ps.manifold(zoo.windsor(), zoo.BEDROOMS, "P(beta[bedrooms] > 0)")
    points = zoo.random_points(zoo.BEDROOMS, 300)
    exact = np.array([posterior.above(2, 0) for posterior in zoo.exact_bedrooms(points)])
    predicted = surface.predict(points).squeeze("statistic")
    probits = special.ndtri(np.clip([predicted["value"], exact], 0.001, 0.999))
    assert surface.converged
    assert root_mean_square(probits[0] - probits[1]) < 0.02
    assert np.mean(np.abs(predicted["value"] - exact) <= 3 * predicted["se"]) > 0.9


def test_log_evidence_curve():
    surface = ps.manifold(zoo.normal_mean(), {"s": (0.1, 100)}, "log_evidence")
    scales = np.geomspace(0.1, 100, 50)
    exact = stats.norm.logpdf(2, 0, np.hypot(1, scales))
    assert root_mean_square(surface.predict({"s": scales})["value"][:, 0] - exact) < 0.02
    np.testing.assert_allclose(surface.range()["argmax"], np.sqrt(3), rtol=0.05)


@pytest.mark.parametrize(("gradients", "active"), [(False, True), (True, False), (False, False)])
def test_gradients_and_active_learning_can_be_switched_off(gradients, active):
    statistics = ["mean(beta[bedrooms])", "sd(beta[bedrooms])"]
    surface = ps.manifold(zoo.windsor(), zoo.BEDROOMS, statistics, gradients=gradients, active=active)
    points = zoo.random_points(zoo.BEDROOMS, 100)
    exact = np.array([posterior.mean[2] for posterior in zoo.exact_bedrooms(points)])
    assert surface.converged
    assert root_mean_square(surface.predict(points)["value"][:, 0] - exact) < 0.02 * zoo.exact_windsor().sd[2]
    assert surface.data.sizes["column"] == (3 if gradients else 1)
    assert active == (surface.data["priors"] == xr.concat([surface.data["low"], surface.data["high"]], "end")).any()


def test_a_spent_budget_is_not_called_converged():
    surface = ps.manifold(zoo.windsor(), zoo.BEDROOMS, ["mean(beta[bedrooms])", "sd(beta[bedrooms])"], max_fits=5)
    assert surface.data.sizes["point"] == 5
    assert not surface.converged
    assert "NOT CONVERGED" in str(surface)


GRID = pd.MultiIndex.from_product([[-5000, 2500, 10000], [250, 1000, 5000]], names=zoo.BEDROOMS).to_frame(index=False)


def test_learning_goes_on_from_a_given_start():
    surface = ps.manifold(zoo.windsor(), zoo.BEDROOMS, ["mean(beta[bedrooms])", "sd(beta[bedrooms])"], start=GRID)
    points = zoo.random_points(zoo.BEDROOMS, 100)
    exact = np.array([posterior.mean[2] for posterior in zoo.exact_bedrooms(points)])
    assert surface.converged
    np.testing.assert_allclose(surface.data["priors"][:9], GRID)
    assert root_mean_square(surface.predict(points)["value"][:, 0] - exact) < 0.02 * zoo.exact_windsor().sd[2]


def test_a_start_that_fills_the_budget_stays_untested(tmp_path):
    statistics, repeated = ["mean(beta[bedrooms])", "sd(beta[bedrooms])"], pd.concat([GRID, GRID])
    surface = ps.manifold(zoo.windsor(), zoo.BEDROOMS, statistics, start=repeated, max_fits=9)
    np.testing.assert_allclose(surface.data["priors"], GRID)
    assert not surface.converged
    assert "not tested on fits beyond its first 9" in str(ps.load(surface.save(tmp_path / "grid.nc")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": GRID, "max_fits": 8}, "up to max_fits, 8; got 9"),
        ({"start": GRID[:1]}, "from 2 distinct priors"),
        ({"start": GRID * 2}, "start: .* outside the region"),
        ({"start": {"beta.loc[bedroom]": [0, 1]}}, "start: .*Did you mean"),
    ],
)
def test_a_wrong_start_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ps.manifold(zoo.windsor(), zoo.BEDROOMS, **options)


def test_eight_smooth_axes_need_few_fits():
    terms = list(zip(["Intercept", "lotsize", "bedrooms", "bathrooms"], zoo.KOOP, zoo.KOOP[5:], strict=False))
    region = {f"beta.loc[{term}]": (loc - sd, loc + sd) for term, loc, sd in terms}
    region |= {f"beta.scale[{term}]": (sd / 2, 2 * sd) for term, _, sd in terms}
    assert ps.manifold(zoo.windsor(), region, "mean(beta[bedrooms])", max_fits=80).converged


def test_a_whole_name_ties_its_entries():
    surface = ps.manifold(zoo.conflict(2), {"beta.scale": (0.1, 2)}, "mean(beta)")
    predicted = surface.predict({"beta.scale": [0.3]})
    assert_within(predicted["value"][0], Regression(*zoo.conflict_data(2), 0, 0.3, 2, 1).mean, predicted["se"][0])


@pytest.mark.parametrize("count", [5, pytest.param(20, marks=pytest.mark.slow)])
def test_many_dimensions(count):
    random = np.random.default_rng(0)
    x, names = random.standard_normal((100, count)), [f"x{at}" for at in range(count)]
    y = x @ np.full(count, 0.5) + random.standard_normal(100)
    prior = {"beta.loc": 0, "beta.scale": 0.5, "sigma2.concentration": 2, "sigma2.rate": 1}
    model = ps.models.linear(f"y ~ 0 + {' + '.join(names)}", dict(zip(names, x.T, strict=True)) | {"y": y}, prior)
    region = {f"beta.loc[{name}]": (-1, 1) for name in names} | {f"beta.scale[{name}]": (0.25, 1) for name in names}
    surface = ps.manifold(model, region, "mean(beta)", tolerance=0.03)
    points = zoo.random_points(region, 200)
    exact = [Regression(x, y, row[:count], row[count:], 2, 1, 300) for row in np.column_stack(list(points.values()))]
    predicted = surface.predict(points)
    miss = predicted["value"].values - [posterior.mean for posterior in exact]
    assert surface.converged
    assert np.all(root_mean_square(miss / [posterior.sd for posterior in exact]) < 0.03)
    assert np.mean(np.abs(miss) < 2 * predicted["se"]) > 0.9

    def lowest(row):
        return Regression(x, y, row[:count], row[count:], 2, 1, 200).mean[0]

    # In a far corner the prior clashes with the data, and the surface is unlike that of the bulk.
    ends = surface.range().isel(statistic=0)
    exact = optimize.minimize(lowest, ends["argmin"].values, bounds=list(region.values()), options={"maxfun": 1000})
    assert_within(ends["min"], exact.fun, ends["min_se"])
