"""The scripts under experiments/ run as a user would run them."""

import subprocess
import sys

import pandas as pd
import pytest
import zoo

import priorscope as ps


def test_mexico_food_demand(tmp_path):
    script, data = zoo.ROOT / "experiments" / "mexico_food_demand.py", zoo.shared_file("mexico_food_households.csv")
    run = subprocess.run([sys.executable, script, data, "--out", tmp_path], capture_output=True, text=True, check=True)
    assert "4,228 of 8,777" in run.stdout
    assert ps.load(tmp_path / "jacobian.nc").data.sizes["statistic"] == 42
    surface = ps.load(tmp_path / "manifold.nc")
    assert surface.converged
    assert surface.data.sizes["hyper"] == 5


@pytest.mark.slow
def test_the_harmonic_mean_fails(tmp_path):
    script = zoo.ROOT / "experiments" / "harmonic_mean.py"
    subprocess.run([sys.executable, script, "--quick", "--out", tmp_path], capture_output=True, check=True)
    table = pd.read_csv(tmp_path / "estimators.csv").set_index("method")
    assert (table.loc["harmonic mean", "error"] > 5).all()
    sound = table.drop("harmonic mean")
    zoo.assert_within(sound["error"], 0, sound["se"])


@pytest.mark.slow
def test_camera_conjoint(tmp_path):
    script, data = zoo.ROOT / "experiments" / "camera_conjoint.py", zoo.shared_file("camera_conjoint.csv")
    subprocess.run([sys.executable, script, data, "--quick", "--out", tmp_path], capture_output=True, check=True)
    table = pd.read_csv(tmp_path / "holdout.csv").set_index(["score", "errors"])
    assert table["ok"].all()
    # Guessing among five alternatives scores 0.2 and 0.8.
    assert (table.loc["hit_rate", "value"] > 0.4).all()
    assert (table.loc["brier_score", "value"] < 0.7).all()
