"""The local level, the trend, the drifting regression and a user's own system."""

import jax
import jax.numpy as jnp
import latent
import numpy as np
import pandas as pd
import pytest
from latent import AR_PRIORS, NILE, ar_data, dense, drifting_data, noisy_ar_system
from numpy.testing import assert_allclose
from scipy import linalg, optimize, signal, special, stats
from typer.testing import CliRunner
from zoo import assert_within

import priorscope as ps
from priorscope.cli.main import app
from priorscope.core.runtime import once
from priorscope.numerics.kalman import System
from priorscope.plots.var import plot_forecast

PUBLISHED = {"sigma": 15099**0.5, "sigma_level": 1469.1**0.5}
slow = pytest.mark.slow
STUDY = """
statistics = ["mean(sigma_level)", "mean(level_mean[1899])", "quantile(forecast[1972], 0.1)"]
claims = ["mean(sigma_level) > 30"]
[data]
file = "nile.csv"
incomplete = "keep"
[model]
name = "local_level"
series = "volume"
forecast = 2
[regions.smoothness]
"sigma_level.scale" = [5, 200]
"""


def total(model, parameters):
    return model.smooth(parameters)["log_likelihood"].sum().item()


def test_the_nile_has_its_published_likelihood_and_maximum():
    model = latent.nile()
    assert total(model, PUBLISHED) == pytest.approx(-632.545625, abs=1e-6)
    best = optimize.minimize(
        lambda logs: -total(model, dict(zip(PUBLISHED, np.exp(logs / 2), strict=True))),
        [9.5, 7.5],
        method="Nelder-Mead",
        options={"xatol": 1e-7, "fatol": 1e-12},
    )
    assert np.exp(best.x) == pytest.approx([15098.52, 1469.18], abs=0.01)


def test_a_diffuse_start_is_exact():
    here, far = (ps.models.local_level(NILE.assign(volume=NILE["volume"] + c)).smooth(PUBLISHED) for c in (0, 1e6))
    assert_allclose(far["smoothed_mean"] - 1e6, here["smoothed_mean"], atol=1e-7)
    assert_allclose(far["smoothed_sd"], here["smoothed_sd"])
    assert_allclose(far["log_likelihood"], here["log_likelihood"], atol=1e-9)


def test_an_absent_year_is_a_gap():
    blank = NILE.assign(volume=NILE["volume"].where(NILE["year"] != 1900))
    results = [ps.models.local_level(frame).smooth(PUBLISHED) for frame in (blank, blank.dropna())]
    assert results[0].equals(results[1])
    assert results[0]["log_likelihood"].sel(period="1900") == 0


def nile_on_a_grid(scales, start=None):
    """Weights over both sds, their log evidence, and the moments of the last level and the next observation."""
    sigma, step = (axis.ravel() for axis in np.meshgrid(np.arange(50.5, 220), np.arange(0.25, 160, 0.5)))
    y = NILE["volume"].to_numpy(float)
    mean, variance, y = (y[0], sigma**2 + step**2, y[1:]) if start is None else (start[0], start[1] ** 2, y)
    height = stats.halfnorm.logpdf(sigma, scale=scales[0]) + stats.halfnorm.logpdf(step, scale=scales[1])
    for value in y:
        spread = variance + sigma**2
        height -= (np.log(2 * np.pi * spread) + (value - mean) ** 2 / spread) / 2
        mean, variance = mean + variance / spread * (value - mean), variance * sigma**2 / spread + step**2
    weights = special.softmax(height)
    level, between = weights @ mean, weights @ (mean - weights @ mean) ** 2
    return {
        "mean(sigma)": weights @ sigma,
        "mean(sigma_level)": weights @ step,
        "mean(level[1970])": level,
        "mean(level_mean[1970])": level,
        "sd(level[1970])": np.sqrt(between + weights @ (variance - step**2)),
        "mean(forecast[1971])": level,
        "sd(forecast[1972])": np.sqrt(between + weights @ (variance + step**2 + sigma**2)),
        "log_evidence": special.logsumexp(height) + np.log(0.5),
    }


def test_the_nile_posterior_and_its_jacobian_equal_quadrature():
    scales = np.array([150.0, 30.0])
    model = ps.models.local_level(NILE, prior={"sigma.scale": 150, "sigma_level.scale": 30}, forecast=2)
    truth = pd.Series(nile_on_a_grid(scales)).drop("log_evidence")
    slopes = [
        (pd.Series(nile_on_a_grid(scales + h)) - pd.Series(nile_on_a_grid(scales - h))) / 0.02 for h in 0.01 * np.eye(2)
    ]
    result = ps.sensitivity(model, list(truth.index), draws=8192).data
    assert result["ok"]
    assert_within(result["value"], truth.values, result["mcse"])
    assert_within(result["jacobian"], np.transpose(slopes)[:-1], result["jacobian_mcse"])


def test_power_scaling_finds_every_prior():
    assert {"sigma.power", "sigma_level.power"} <= latent.nile().with_powers().prior.keys()


def test_a_diffuse_start_has_no_evidence():
    with pytest.raises(ValueError, match="diffuse=False"):
        ps.evidence(latent.nile())


@slow
@pytest.mark.parametrize("method", ["auto", "smc"])
def test_a_proper_start_has_the_evidence_of_quadrature(method):
    model = ps.models.local_level(NILE, diffuse=False, prior={"start.loc": 1000, "start.scale": 200})
    truth = nile_on_a_grid([model.prior["sigma.scale"], model.prior["sigma_level.scale"]], (1000, 200))
    result = ps.evidence(model, method=method).data
    assert_within(result["log_evidence"], truth["log_evidence"], result["mcse"])


@slow
def test_the_trend_equals_statsmodels():
    structural = pytest.importorskip("statsmodels.tsa.statespace.structural")
    y = NILE["volume"].where(~NILE.index.isin([1, 40, 41]))
    theirs = structural.UnobservedComponents(y.to_numpy(), "lltrend", use_exact_diffuse=True).smooth(
        [100.0**2, 30.0**2, 4.0]
    )
    ours = ps.models.local_linear_trend(y).smooth({"sigma": 100, "sigma_level": 30, "sigma_slope": 2})
    assert ours["log_likelihood"].sum() == pytest.approx(theirs.llf_obs.sum() + np.log(2 * np.pi))
    assert_allclose(ours["smoothed_mean"], theirs.smoothed_state.T)
    assert_allclose(ours["smoothed_sd"] ** 2, np.diagonal(theirs.smoothed_state_cov))


def test_a_regression_without_drift_is_least_squares():
    rows = drifting_data().dropna()
    x = np.c_[np.ones(len(rows)), rows["x"]]
    found = latent.drifting().smooth({"sigma": 0.5, "sigma_beta": 0}).sel(period="2005Q1")
    assert found["state"].values.tolist() == ["Intercept", "x"]
    assert_allclose(found["smoothed_mean"], np.linalg.lstsq(x, rows["y"])[0])
    assert_allclose(found["smoothed_sd"], 0.5 * np.sqrt(np.diag(np.linalg.inv(x.T @ x))))


@slow
def test_correlated_steps_have_the_posterior_of_dense_algebra():
    """The reference weighs SciPy's draws from the prior by the likelihood of one joint normal."""
    data, scale, count = drifting_data()[:14].dropna(), np.array([[0.8, -0.15], [-0.15, 0.1]]), 40_000
    prior = {"Q.concentration": 7, "Q.scale_matrix": scale, "sigma.scale": 0.7}
    model = ps.models.tvp_regression("y ~ x", data, prior, correlated=True)
    found = ps.sensitivity(model, hypers="Q.concentration", draws=16384).data

    random, x = np.random.default_rng(0), np.c_[np.ones(len(data)), data["x"]]
    sigma, q = 0.7 * np.abs(random.standard_normal(count)), stats.invwishart(7, scale).rvs(count, random)
    # A diffuse start leaves the likelihood of the contrasts that are free of it.
    times, contrasts = data.index.asi8 - data.index.asi8[0], linalg.null_space(x.T)
    covariance = np.minimum.outer(times, times) * (x @ q @ x.T) + sigma[:, None, None] ** 2 * np.eye(len(x))
    covariance, y = contrasts.T @ covariance @ contrasts, data["y"].to_numpy() @ contrasts
    weights = special.softmax(-(np.linalg.slogdet(covariance)[1] + np.linalg.inv(covariance) @ y @ y) / 2)
    values, score = np.c_[sigma, q.reshape(count, 4)[:, [0, 1, 3]]], -np.linalg.slogdet(q)[1] / 2
    products = (values - weights @ values) * (score - weights @ score)[:, None]
    for name, error, terms in (("value", "mcse", values), ("jacobian", "jacobian_mcse", products)):
        own = np.sqrt(weights**2 @ (terms - weights @ terms) ** 2)
        assert_within(found[name].values.ravel(), weights @ terms, np.hypot(found[error].values.ravel(), own))


@slow
def test_a_users_system_takes_a_covariance_matrix():
    def system(p, columns):
        design = jnp.stack([jnp.ones_like(columns.x), columns.x], -1)[:, None]
        return {"design": design, "transition": np.eye(2), "state_covariance": p.Q, "noise_covariance": p.sigma**2}

    priors = {"Q": ("inverse_wishart", 4, np.eye(2)), "sigma": ("half_normal", 1)}
    written = ps.models.state_space(system, drifting_data(), ["a", "b"], priors, exogenous=["x"], diffuse=True)
    at = {"sigma": 0.5, "Q": [[0.2, -0.03], [-0.03, 0.01]]}
    assert_allclose(written.smooth(at)["smoothed_mean"], latent.drifting_together().smooth(at)["smoothed_mean"])


def test_default_priors_and_states_follow_the_units():
    data, model = drifting_data(), latent.drifting()
    scaled = ps.models.tvp_regression("y ~ x", data * [1e7, 1e-4], varying=["x"])
    assert_allclose(scaled.theta, model.theta * [1e-4, 1e-11])
    here, there = (own.smooth({"sigma": own.theta[0], "sigma_beta": own.theta[1]}) for own in (model, scaled))
    assert_allclose(there["smoothed_mean"], here["smoothed_mean"] * [1e-4, 1e-11])
    for make in (ps.models.local_level, ps.models.local_linear_trend):
        assert_allclose(make(5 + 1e-4 * NILE["volume"]).theta, 1e-4 * make(NILE).theta)


def test_new_rows_are_scored_and_predicted_given_the_sample():
    data, values = drifting_data(), {"sigma": np.array(0.5), "sigma_beta": np.array([0.1])}
    early = ps.models.tvp_regression("y ~ x", data[:57], varying=["x"])
    outcomes = early.outcomes(data[57:])
    terms, mean = once(lambda *args: (outcomes.law.log_terms(*args), outcomes.law.expect(*args)))(
        values, {}, outcomes.data
    )
    whole = latent.drifting().smooth(values)
    assert outcomes.blocks[0].axes == (("2014Q2", "2014Q3", "2014Q4"),)
    assert_allclose(terms, whole["log_likelihood"][57:])
    assert_allclose(mean, np.c_[np.ones(3), data["x"][57:]] @ whole["filtered_mean"].values[56])
    assert isinstance(early.outcomes({"x": [1.0]}).law.log_terms, str)
    with pytest.raises(ValueError, match="2014Q2 is due where they have 2014Q3"):
        early.outcomes(data[58:])


@slow
@pytest.mark.parametrize("make", [latent.nile, latent.noisy_ar])
def test_replicated_data_have_the_models_law(make):
    model = make()
    values, outcomes = PUBLISHED if make is latent.nile else {"rho": 0.7, "sigma": 1.0}, model.outcomes()
    draw = jax.vmap(lambda key: outcomes.law.simulate(key, jax.tree.map(jnp.asarray, values), {}, outcomes.data))
    y = once(lambda: draw(jax.random.split(jax.random.key(0), 4000)))()
    law = (
        stats.norm(1120, np.sqrt(2 * 15099 + 50 * 1469.1))
        if make is latent.nile
        else stats.norm(0, np.sqrt(1 / 0.51 + 0.25))
    )
    assert stats.kstest(y[:, 50], law.cdf).pvalue > 1e-4


def test_a_users_system_equals_the_dense_gaussian():
    """A diffuse trend with a varying loading, a stationary cycle with a drift, and correlated noise."""
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.standard_normal((8, 3)), columns=["a", "b", "w"])
    data.loc[2, "a"] = np.nan
    noise, loadings = np.array([[1.0, 0.3], [0.3, 0.5]]), np.array([[0.0, 0.0], [1.0, 0.0]])

    def system(p, columns):
        return {
            "design": np.array([[1.0, 1.0], [0.0, -1.0]]) + columns.w[:, None, None] * loadings,
            "transition": [[1, 0], [0, p.rho]],
            "state_covariance": [0.04, p["sigma"] ** 2],
            "noise_covariance": noise,
            "drift": [0.1, 0.6],
        }

    model = ps.models.state_space(system, data, ["trend", "cycle"], AR_PRIORS, exogenous=["w"], diffuse=["trend"])
    design = np.array([[1.0, 1.0], [0.0, -1.0]]) + data["w"].to_numpy()[:, None, None] * loadings
    written = (design, None, np.diag([1, 0.6]), np.diag([0.2, 2.0]), np.array([0, 1.5]), np.diag([0, 2.5]))
    reference = System(*written, drift=np.array([0.1, 0.6]), diffuse=np.eye(2)[:, :1])
    truth = once(lambda: dense(reference, data[["a", "b"]].to_numpy(), noise))()
    found = model.smooth({"rho": 0.6, "sigma": 2.0})
    assert found["log_likelihood"].sum() == pytest.approx(truth.log_likelihood)
    assert_allclose(found["smoothed_mean"], truth.mean)


@slow
def test_the_jacobian_in_a_bound_that_binds_equals_quadrature():
    model = own(parameters=AR_PRIORS | {"rho": ("uniform", 0, 0.6)})
    nodes, weights = np.polynomial.legendre.leggauss(60)

    def means(high):
        rho, sigma = (axis.ravel() for axis in np.meshgrid(high * (nodes + 1) / 2, 1.1 + 0.9 * nodes))
        heights = once(jax.vmap(model.log_density, (0, None)))({"rho": rho, "sigma": sigma}, {"rho.high": high})
        return special.softmax(heights + np.log(np.outer(weights, weights)).ravel()) @ np.c_[rho, sigma]

    result = ps.sensitivity(model, hypers=["rho.high"]).data
    assert_within(result["value"], means(0.6), result["mcse"])
    assert_within(result["jacobian"][:, 0], (means(0.6001) - means(0.5999)) / 2e-4, result["jacobian_mcse"][:, 0])


@slow
def test_a_drawn_state_has_derivatives_in_a_bound():
    model = own(parameters=AR_PRIORS | {"rho": ("uniform", 0, 0.6)})
    statistics = ["mean(state[a,40])", "mean(state_mean[a,40])", "sd(state[a,40])"]
    result = ps.sensitivity(model, statistics, hypers=["rho.high"], draws=8192)
    slopes, errors = result.data["jacobian"].values[:, 0], result.data["jacobian_mcse"].values[:, 0]
    # The twin has the same mean, and so little noise that a short difference of refits can serve for both.
    swept = ps.sweep(model, {"rho.high": [0.59, 0.61]}, statistics[1], draws=8192).data
    slope, error = np.diff(swept["value"][:, 0]).item() / 0.02, np.hypot(*swept["mcse"].values[:, 0]) / 0.02
    assert result.converged
    assert_within(slopes[:2], slope, np.hypot(errors[:2], error))


def own(changes=None, **options):
    def system(p):
        return noisy_ar_system(p) | (changes or {})

    return ps.models.state_space(system, **{"data": ar_data(), "states": ["a"], "parameters": AR_PRIORS} | options)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ps.models.local_level(NILE.assign(other=1.5)), "Choose one with series="),
        (lambda: ps.models.local_level(NILE, "volum"), "Did you mean 'volume'"),
        (lambda: ps.models.local_level(NILE[:2]), "at least 3 observations"),
        (lambda: ps.models.local_level(NILE[::-1]), "out of order"),
        (lambda: ps.models.local_level(NILE.assign(volume=3.0)), "exactly by a constant"),
        (lambda: ps.models.local_linear_trend(NILE.assign(volume=0.1 * NILE["year"])), "exactly by a straight line"),
        (lambda: ps.models.local_level(NILE, diffuse="no"), "True or False"),
        (lambda: ps.models.local_level(NILE, forecast=-1), "forecast must be between"),
        (lambda: ps.models.local_level(NILE, parameters={"sigma_lvl": ("gamma", 1, 1)}), "Did you mean 'sigma_level'"),
        (lambda: ps.models.local_level(NILE, parameters={"sigma": ("normal", 1, 1)}), "sigma is an sd"),
        (lambda: latent.nile().smooth({"sigma": 1}), "needs a value for sigma_level"),
        (lambda: ps.models.tvp_regression("y ~ x + I(2 * x)", drifting_data()), "collinear"),
        (lambda: ps.models.tvp_regression("y ~ x", drifting_data(), varying=["z"]), "Unknown term"),
        (lambda: ps.models.local_level(NILE, parameters={"sigma": ("inverse_wishart", 3, [[1]])}), "no covariance"),
        (
            lambda: ps.models.tvp_regression(
                "y ~ x", drifting_data(), correlated=True, parameters={"Q": ("gamma", 1, 1)}
            ),
            "needs 'inverse_wishart'",
        ),
        (lambda: ps.models.tvp_regression("x ~ y", drifting_data()), "'y' is missing"),
        (lambda: ps.models.tvp_regression("y x", drifting_data()), "A formula looks like"),
        (lambda: ps.models.state_space("model.py", ar_data(), ["a"], AR_PRIORS), "must be a Python function"),
        (lambda: own({"desing": 1.0}), "Did you mean 'design'"),
        (lambda: own({"design": np.ones((2, 1))}), r"series by states, so its shape must be \(1, 1\)"),
        (lambda: own(parameters={"rh": ("beta", 0.5, 0.1)}), "Unknown parameter 'rho'"),
        (lambda: own(diffuse=["b"]), "Unknown state"),
        (lambda: own(states=[f"s{at}" for at in range(201)]), "201 states"),
        (lambda: own(states=[f"s{at}" for at in range(200)], data=ar_data(500)), "over the limit"),
        pytest.param(lambda: own({"transition": 1.0}), "no stationary distribution", marks=slow),
        pytest.param(lambda: own({"state_covariance": -1.0}), "state_covariance is not symmetric", marks=slow),
        pytest.param(lambda: own({"design": 0.0}, diffuse=True), "determine only 0 of the 1", marks=slow),
        pytest.param(lambda: own({"design": 0.0, "noise_covariance": 0.0}), "singular", marks=slow),
        pytest.param(lambda: own(init={"sigma": -1}), "not strictly inside", marks=slow),
    ],
)
def test_wrong_input_is_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


@slow
def test_a_study_with_gaps_runs_every_verb(tmp_path):
    NILE.assign(volume=NILE["volume"].where(NILE["year"] != 1900)).to_csv(tmp_path / "nile.csv", index=False)
    (tmp_path / "study.toml").write_text(STUDY)
    result = CliRunner().invoke(app, ["run", str(tmp_path / "study.toml"), "--out", str(tmp_path / "out")])
    assert result.exit_code == 0, result.output
    assert "level_mean[1899]" in (tmp_path / "out" / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_diffuse_models_are_compared_on_the_periods_that_both_score():
    def gap(unit):
        builders = {"level": ps.models.local_level, "trend": ps.models.local_linear_trend}
        found = ps.compare({name: build(latent.NILE * [1, unit]) for name, build in builders.items()}).data
        assert found["observation"].values.tolist() == list(range(2, 100))
        loo = found.sel(criterion="loo")
        return np.diff(loo["elpd"]).item(), np.linalg.norm(loo["elpd_mcse"])

    (one, error), (other, other_error) = gap(1.0), gap(1e-3)
    assert_within(one, other, np.hypot(error, other_error))


@pytest.mark.slow
def test_a_forecast_has_a_fan_chart():
    figure = plot_forecast(ps.fit(ps.models.local_level(latent.NILE, forecast=3)), latent.NILE)
    assert [axes.get_title("left") for axes in figure.axes] == ["volume"]


@pytest.mark.slow
def test_a_loaded_fit_plots_its_states_over_the_dates(tmp_path):
    fit = ps.load(ps.fit(latent.nile(), draws=500).save(tmp_path / "fit.nc"))
    (axes,) = fit.plot("path").axes
    assert_allclose(axes.lines[0].get_ydata(), fit.draws["posterior"]["level"].median(("chain", "draw")))
    assert axes.xaxis.get_major_formatter()(29, None) == "1900"
    with pytest.raises(ValueError, match="Unknown path 'sigma'"):
        fit.plot("path", "sigma")


@pytest.mark.slow
@pytest.mark.parametrize("level", [{}, {"mean": ("normal", 0, 5)}], ids=["three parameters", "four"])
def test_errors_cover_where_the_noise_may_be_nil(level):
    """Either shock can explain the data, so the posterior has a thin arm along which ``sigma`` goes to zero."""
    random = np.random.default_rng(3)
    y = signal.lfilter([0.7], [1, -0.6], random.standard_normal(150)) + 0.7 * random.standard_normal(150)

    def system(p):
        variances = {"state_covariance": p.step**2, "noise_covariance": p.sigma**2}
        return {"design": 1.0, "transition": p.rho, "intercept": p.mean if level else 0.0, **variances}

    priors = {"rho": ("beta", 0.7, 0.15), "step": ("half_normal", 2), "sigma": ("half_normal", 2)}
    model = ps.models.state_space(system, pd.DataFrame({"y": y}), ["state"], priors | level)

    # Quadrature, with the mean integrated out by filtering a series of ones too.
    middles = (np.arange(70) + 0.5) / 70
    rho, step, sigma = np.meshgrid(middles, 1.5 * middles, 1.4 * middles, indexing="ij")
    heights = stats.beta.logpdf(rho, 35 / 6, 2.5) - (step**2 + sigma**2) / 8
    means, variance, sums = np.zeros((2, *rho.shape)), step**2 / (1 - rho**2), np.zeros((3, *rho.shape))
    for value in y:
        total, errors = variance + sigma**2, np.reshape([value, 1.0], (2, 1, 1, 1)) - means
        heights, sums = heights - np.log(total) / 2, sums + errors[[0, 0, 1]] * errors[[0, 1, 1]] / total
        means, variance = rho * (means + variance / total * errors), rho**2 * variance * sigma**2 / total + step**2
    heights += -sums[0] / 2 + bool(level) * (sums[1] ** 2 / (sums[2] + 1 / 25) - np.log(sums[2] + 1 / 25)) / 2
    weights = special.softmax(heights)
    centre = np.sum(weights * sigma)
    exact = [centre, np.sqrt(np.sum(weights * (sigma - centre) ** 2)), weights[sigma < 0.2].sum()]

    statistics = ["mean(sigma)", "sd(sigma)", "P(sigma < 0.2)"]
    runs = [ps.sweep(model, {"sigma.scale": [2.0]}, statistics, seed=seed).data for seed in range(30)]
    assert all(run["ok"].all() for run in runs)
    scores = np.array([(run["value"][0] - exact) / run["mcse"][0] for run in runs])
    assert np.sqrt(np.mean(scores**2, axis=0)).max() < 1.5
    assert np.abs(scores).max() < 4.5
