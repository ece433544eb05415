"""The quick modes of the scripts that reproduce Jacobi et al., against exact or independent answers."""

import subprocess
import sys

import heteroskedastic_regression
import numpy as np
import pandas as pd
import pytest
import supermarket
import zoo
from scipy import stats
from zoo import assert_within

import priorscope as ps

pytestmark = pytest.mark.slow


def run(script, out, *arguments):
    command = [sys.executable, zoo.ROOT / "experiments" / f"{script}.py", *arguments, "--quick", "--out", out]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    assert list(out.glob("*.png"))
    return {path.stem: pd.read_csv(path) for path in out.glob("*.csv")}


def test_beta_binomial(tmp_path):
    tables = run("beta_binomial", tmp_path)
    variance = tables["variance"].set_index("var(p)")
    np.testing.assert_allclose(variance["exact"][:3], [0.005455, 0.053817, 0.04], atol=5e-7)
    assert_within(variance["value"], variance["exact"], variance["se"])
    example = tables["example_1"].set_index(["axis", "stage"])
    assert example.loc["linear", "mse"].is_monotonic_decreasing
    for name in ("mse", "band width"):
        stages = example[name].unstack()
        assert (stages["and derivatives"] < stages["and the least certain point"] / 2).all()
    assert (example["covered"] > 0.9).all()


def test_heteroskedastic_regression(tmp_path):
    tables = run("heteroskedastic_regression", tmp_path)
    surface, designs = tables["surfaces"].iloc[0], tables["designs"].set_index("design")
    assert surface["converged"]
    assert surface["rms error"] < 0.02
    assert surface["covered"] > 0.9
    corners = {"slope_mean": [-4, 4], "slope_variance": [0.1, 0.1]}
    exact = heteroskedastic_regression.exact(*heteroskedastic_regression.simulate(), 0.25, corners)[0]
    assert_within(surface[["min", "max"]], exact, surface[["min_se", "max_se"]])
    assert designs["fits ok"].all()
    assert designs["fits"].tolist() == [24, 24, 24, 63]
    assert designs.loc["active, with derivatives", "rms error"] < designs.loc["active", "rms error"] / 2


def test_emulator_tables(tmp_path):
    tables = run("emulator_tables", tmp_path)
    errors = tables["networks"].set_index(["design", "emulator"])["mse"]
    # The means vary by about 0.1 over the region, so a network that learned nothing would score 0.01.
    assert errors.max() < 1e-3
    assert errors["Halton", "GP with derivatives"] < errors["Halton", "GP"] < errors["Halton", "best network"]
    assert tables["dimensions"]["validated"].all()
    # The tolerance is 0.02 posterior sds, which are about 0.1.
    assert (tables["dimensions"]["mse"] < 0.002**2).all()
    assert tables["derivatives"]["fits"].tolist() == [100, 300, 100]
    assert tables["derivatives"]["mse"].is_monotonic_decreasing


def elasticities_by_gibbs(frame, prior, sweeps=600):
    """The supermarket's mean elasticities and their errors, by label, from a sampler in NumPy alone."""
    shares, prices = frame[supermarket.GOODS].to_numpy(), np.log(frame[supermarket.COLUMNS["prices"]].to_numpy())
    real = np.log(frame["spending"]) - np.sum(shares * prices, axis=1)
    x, y, w = np.column_stack([np.ones(len(frame)), prices[:, :4] - prices[:, 4:], real]), shares[:, :4], shares.mean(0)
    upper, pairs = np.triu_indices(4), np.zeros((4, 4), int)
    pairs[upper] = pairs.T[upper] = np.arange(4, 14)
    slots = np.vstack([np.arange(4), pairs, np.arange(14, 18)])
    spread = np.eye(18)[slots.ravel()]
    loc, scale = (
        np.hstack([prior[f"alpha.{name}"], prior[f"gamma.{name}"][upper], prior[f"beta.{name}"]])
        for name in ("loc", "scale")
    )
    random, free, means = np.random.default_rng(0), loc, []
    for _ in range(20 + sweeps):
        residuals = y - x @ free[slots]
        weight = stats.wishart.rvs(4 + len(y), np.linalg.inv(np.eye(4) + residuals.T @ residuals), random_state=random)
        covariance = np.linalg.inv(spread.T @ np.kron(x.T @ x, weight) @ spread + np.diag(scale**-2))
        mean = covariance @ (spread.T @ (x.T @ y @ weight).ravel() + loc / scale**2)
        free = mean + np.linalg.cholesky(covariance) @ random.standard_normal(18)
        price = (mean[pairs] - np.outer(mean[14:], w[:4])) / w[:4, None] - np.eye(4)
        means.append([*price.ravel(), *(1 + mean[14:] / w[:4])])
    goods = supermarket.GOODS[:4]
    labels = [f"mean(price_elasticity[{i},{j}])" for i in goods for j in goods]
    labels += [f"mean(expenditure_elasticity[{good}])" for good in goods]
    batches = pd.DataFrame(np.reshape(means[20:], (30, -1, 20)).mean(1), columns=labels)
    return pd.DataFrame({"value": batches.mean(), "se": batches.sem()})


def test_supermarket(tmp_path):
    tables, frame = run("supermarket", tmp_path), supermarket.simulate()
    model = ps.models.demand(frame, **supermarket.COLUMNS, prior=supermarket.EXPERT_PRIOR)

    def reference(changes):
        return elasticities_by_gibbs(frame, model.with_prior(changes).prior)

    assert all(ps.load(path).converged for path in tmp_path.glob("*.nc"))
    for confidence, ours in tables["elasticities"].set_index("statistic").groupby("confidence"):
        theirs = reference(supermarket.prior_at(confidence)).loc[ours.index]
        assert_within(ours["value"], theirs["value"], np.hypot(ours["se"], theirs["se"]))

    # The paper's three most influential variances.
    leading = tables["jacobian_by_hyper"].set_index("hyper")["paper's units"].filter(like=".scale").nlargest(3)
    assert set(leading.index) == {f"gamma.scale[{good},drinks]" for good in ("protein", "starch", "drinks")}

    label = supermarket.STATISTICS[0]
    (turn,) = tables["turning_points"].query("statistic == @label and kind == 'crossing'").itertuples()
    before, after = (reference(supermarket.prior_at(turn.confidence + shift)).loc[label] for shift in (-0.003, 0.003))
    assert before["value"] - 4 * before["se"] > 0 > after["value"] + 4 * after["se"]

    for name in ("manifold", "published_region"):
        ranges = ps.load(tmp_path / f"{name}.nc").range()
        for label in ranges["statistic"].values:
            for end in ("min", "max"):
                row = ranges.sel(statistic=label)
                theirs = reference(row[f"arg{end}"].to_series().to_dict()).loc[label]
                assert_within(row[end], theirs["value"], np.hypot(row[f"{end}_se"], theirs["se"]))


def test_mexico(tmp_path):
    tables = run("mexico_food_demand", tmp_path, zoo.shared_file("mexico_food_households.csv"))
    assert all(ps.load(path).converged for path in tmp_path.glob("*.nc"))
    assert ps.load(tmp_path / "manifold.nc").data.sizes["hyper"] == 5
    values = tables["elasticities"].pivot_table("value", "statistic", "confidence")
    goods = ["tortillas", "cereals", "meat", "dairy", "produce", "other"]
    # Homogeneity: a good's price and expenditure elasticities sum to zero at any prior.
    for good in goods:
        np.testing.assert_allclose(values.filter(like=f"[{good}", axis=0).sum(), 0, atol=1e-3)
    # More confidence pulls the income effects toward the expert's 1.
    gaps = np.linalg.norm(values.filter(like="expenditure", axis=0) - 1, axis=0)
    assert gaps[0] > gaps[1] > gaps[2]
    box = tables["region"]
    assert ((box["low"] <= box["expert"]) & (box["expert"] <= box["high"])).all()
