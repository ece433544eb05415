"""The scripts under experiments/ run as a user would run them."""

import subprocess
import sys

import lecture_data
import numpy as np
import pandas as pd
import pytest
import zoo
from references import Regression
from scipy import linalg, special, stats
from zoo import assert_within

import priorscope as ps

slow = pytest.mark.slow


def quick_run(name, out, data=None):
    """Run a script's quick mode. Gives a reader of its tables, which holds every row to have converged."""
    command = [sys.executable, zoo.ROOT / "experiments" / f"{name}.py", "--quick", "--out", out]
    run = subprocess.run(command + ([zoo.shared_file(data)] if data else []), capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert list(out.glob("*.png"))

    def read(table, levels=1):
        frame = pd.read_csv(out / f"{table}.csv", index_col=list(range(levels)))
        assert "ok" not in frame or frame["ok"].all()
        return frame

    return read


def assert_surface(path, exact):
    """A saved manifold's first statistic against ``exact(*prior)``, away from its fits."""
    surface = ps.load(path)
    region = dict(zip(surface.region.labels, zip(surface.region.low, surface.region.high, strict=True), strict=True))
    points = zoo.random_points(region, 8)
    found = surface.predict(points).isel(statistic=0)
    assert surface.converged
    assert_within(found["value"], list(map(exact, *points.values(), strict=True)), found["se"])


def test_the_lectures_data_are_those_that_r_made():
    np.testing.assert_allclose(lecture_data.r_normals(3, seed=1), [-0.6264538, 0.1836433, -0.8356286], atol=5e-8)
    # The least-squares line and the path's sd that the text prints.
    line = lecture_data.regression()
    np.testing.assert_allclose(np.polyfit(line["x"], line["y"], 1), [2.1417, 0.7866], atol=5e-5)
    assert lecture_data.drifting_var()["own_lag"][1:].std() == pytest.approx(0.0958, abs=5e-5)


@slow
def test_koop_windsor(tmp_path):
    read = quick_run("koop_windsor", tmp_path)
    table, odds, exact = read("posteriors", 2), read("odds", 2), zoo.exact_windsor()
    conjugate, independent = table.loc["3.1 conjugate"], table.loc["4.1 independent"]
    np.testing.assert_allclose(conjugate["value"], conjugate["printed"], atol=0.005)
    assert_within(independent["value"], np.append(exact.mean, exact.sd), independent["mcse"])
    assert_within(odds["value"], odds["printed"], odds["mcse"], rounding=0.005)

    def log_odds(loc, scale):
        (whole,) = zoo.exact_bedrooms({"loc": [loc], "scale": [scale]})
        return zoo.exact_small().log_evidence - whole.log_evidence

    assert_surface(tmp_path / "odds_surface.nc", log_odds)


@slow
def test_koop_ces(tmp_path):
    read = quick_run("koop_ces", tmp_path)
    one, other = (read("samplers", 2).loc[method] for method in ("independence", "metropolis"))
    for moment in ("mean", "sd"):
        assert_within(one[moment], other[moment], np.hypot(one[f"mcse_{moment}"], other[f"mcse_{moment}"]))
    assert_within(one["mean"], [1.02, 0.71, 0.99, 1.36], one["sd"], errors=3)
    # Replicated errors are plain normal samples.
    tests, errors = read("p_values"), np.random.default_rng(0).standard_normal((100_000, 123))
    errors /= np.sqrt(np.mean(errors**2, 1, keepdims=True))
    moments = np.column_stack([np.mean(errors**3, 1), np.mean(errors**4, 1) - 3])
    assert_within(tests["p_value"], np.mean(np.abs(moments) > tests["observed"].abs().to_numpy(), 0), tests["mcse"])
    odds = read("odds")
    assert_within(*odds["log_bayes_factor"], np.hypot(*odds["mcse"]))
    surface = ps.load(tmp_path / "odds_surface.nc").data
    assert_within(
        odds["log_bayes_factor"],
        surface["baseline_value"].item(),
        np.hypot(odds["mcse"], surface["baseline_mcse"].item()),
    )


@slow
def test_monetary_var(tmp_path):
    read = quick_run("monetary_var", tmp_path, "us_macro_fred_qd.csv")
    # The data's vintage differs. That moves each estimate, and both forecasts' scores alike.
    responses, scores = read("responses").filter(like="irf", axis=0), read("scores")
    np.testing.assert_allclose(responses["value"], responses["printed"], atol=0.02)
    gain = scores.loc[["random walk, one fit", "independent, one fit"], ["value", "printed"]].diff().iloc[1]
    assert gain["value"] == pytest.approx(gain["printed"], abs=0.25)
    (at_baseline,) = read("score_surface", 2).rename(lambda value: round(value, 9)).loc[0.2, 0.9]
    assert at_baseline == pytest.approx(scores.loc["conjugate, refitted", "value"], abs=1e-6)
    assert read("response_surface").loc["mean(irf[growth,rate,4])", "max"] < 0


@slow
def test_tvp_drift(tmp_path):
    table = quick_run("tvp_drift", tmp_path)("paths", 2).swaplevel()
    # The text's figures come from one chain of 3,000 sweeps, whose errors it does not give.
    np.testing.assert_allclose(table.loc["path sd", "value"], table.loc["path sd", "printed"], rtol=0.1, atol=5e-4)
    steady = table.loc["volatility correlation"]
    np.testing.assert_allclose(steady["value"], steady["printed"], atol=0.003)


@slow
def test_dsge_prior(tmp_path):
    table, y = quick_run("dsge_prior", tmp_path)("posterior"), lecture_data.noisy_autoregression()["y"].to_numpy()
    rho, sigma = np.linspace(0.3, 0.995, 140), np.linspace(0.6, 1.6, 101)

    def log_likelihoods(rho):
        values, vectors = np.linalg.eigh(linalg.toeplitz(rho ** np.arange(len(y))) / (1 - rho**2))
        return stats.norm.logpdf(y @ vectors, 0, np.sqrt(sigma[:, None] ** 2 * values + 0.25)).sum(1)

    heights = np.array(list(map(log_likelihoods, rho))) - sigma**2 / 2

    def means(mean, sd):
        count = mean * (1 - mean) / sd**2 - 1
        weights = special.softmax(heights + stats.beta.logpdf(rho, mean * count, (1 - mean) * count)[:, None])
        return weights.sum(1) @ rho, weights.sum(0) @ sigma

    found = table.loc[["mean(rho)", "mean(sigma)"]]
    assert_within(found["value"], means(5 / 7, stats.beta.std(5, 2)), found["mcse"])
    np.testing.assert_allclose(table["value"], table["printed"], atol=0.015)
    assert_surface(tmp_path / "surface.nc", lambda *prior: means(*prior)[0])


@slow
def test_new_keynesian(tmp_path):
    table = quick_run("new_keynesian", tmp_path, "us_nk_herbst_schorfheide.csv")("posteriors", 2)
    gaps = abs(table["value"] - table["printed"]) / table["unit"]
    assert gaps["stated", "mean(sigma_z)"] > 4
    assert gaps["exchanged"].max() < 1


@slow
def test_growth_inclusion(tmp_path):
    read = quick_run("growth_inclusion", tmp_path, "growth_fls.csv")
    table, flips = read("inclusion"), read("flips")
    np.testing.assert_allclose(table["value"], table["printed"], rtol=0, atol=0.5e-8)
    # Just those that flip between g = n and g = K² are on different sides of a half there.
    crossed = table.index[(table["value"] > 0.5) != (table["benchmark"] > 0.5)]
    assert len(crossed)
    assert set(crossed + " > 0.5") == set(flips.index[flips["g"].between(72, 225)])


@slow
def test_the_harmonic_mean_fails(tmp_path):
    table = quick_run("harmonic_mean", tmp_path)("estimators", 2)
    assert table.loc[10, "exact"].iloc[0] == pytest.approx(-237.946, abs=5e-4)
    assert (table.xs("harmonic mean", level="method")["error"] > 5).all()
    sound = table.drop("harmonic mean", level="method")
    assert_within(sound["error"], 0, sound["mcse"])
    data = lecture_data.regression()
    x, y = np.vander(data["x"], 3, increasing=True), data["y"].to_numpy()
    line = Regression(x[:, :2], y, 0, 10, 2, 1).log_evidence
    assert_surface(
        tmp_path / "odds_surface.nc",
        lambda loc, scale: line - Regression(x, y, [0, 0, loc], [10, 10, scale], 2, 1).log_evidence,
    )


@slow
def test_absent_dimensions(tmp_path):
    read = quick_run("absent_dimensions", tmp_path)
    table = read("simulations", 2)
    assert_within(table["mean"], table["truth"], table["sd"], errors=3)
    covariances = table.filter(like="Sigma", axis=0)
    np.testing.assert_allclose(covariances["sd"], covariances["printed_sd"], rtol=0.2)
    seen, unseen = (read(f"covariance_{name}").eval("max - min").item() for name in "AB")
    assert unseen > 20 * seen


@slow
def test_camera_conjoint(tmp_path):
    table = quick_run("camera_conjoint", tmp_path, "camera_conjoint.csv")("holdout", 2).swaplevel()
    # Guessing among five alternatives scores 0.2 and 0.8.
    assert (table.loc["hit_rate", "value"] > 0.4).all()
    assert (table.loc["brier_score", "value"] < 0.7).all()


@slow
def test_misleading_tools(tmp_path):
    read = quick_run("misleading_tools", tmp_path)
    slopes, flips = read("derivatives", 2).droplevel("case"), read("flips")
    assert_within(slopes["value"], slopes["exact"], slopes["mcse"])
    np.testing.assert_allclose(slopes["exact"].filter(like="ps.sensitivity"), [0.79679, 2.262], rtol=2e-4)
    centred, plain = slopes["value"].filter(like="every site")
    assert centred / plain > 10
    assert zoo.exact_bedrooms({"loc": flips["exact"]})[0].above(2, 0) == pytest.approx(0.95, abs=1e-8)
    assert_within(flips["check"], flips["exact"], flips["se"])
    assert flips["reweighted"].std() > 20 * flips["se"].mean()
    assert (flips["pareto_k"] < 0.7).all()
