"""Array jobs. The slow tests submit them only to the cluster of ``scripts/start-slurm.sh``."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zoo

import priorscope as ps

on_slurm = pytest.mark.skipif("PRIORSCOPE_TEST_SLURM" not in os.environ, reason="run it under scripts/start-slurm.sh")

STUDY = """
statistics = ["mean(beta[bedrooms])"]
[data]
file = "houses.csv"
[model]
name = "linear"
formula = "price ~ lotsize + bedrooms"
[regions.wide]
"beta.loc[bedrooms]" = [-10000, 10000]
[sweeps.scales]
"beta.scale[bedrooms]" = [250, 500, 1000, 2000, 4000]
"""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"comment": "x\ntouch y"}, "one line of text"),
        ({"a b": 1}, "not the name of one of sbatch's"),
        ({"folder": "a\nb"}, "cannot write logs"),
        ({"nodes": 2}, "set by priorscope"),
        ({"time": "1:00:00"}, "in minutes"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ps.slurm(**options)


def test_a_machine_without_slurm_says_so(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ValueError, match="login node"):
        ps.slurm()


def write_study(folder):
    ps.datasets.windsor().to_csv(folder / "houses.csv", index=False)
    (folder / "study.toml").write_text(STUDY)
    return folder / "study.toml"


def assert_same_results(one, other):
    names = sorted(path.name for path in (one / "results").iterdir())
    assert len(names) == 3
    for name in names:
        xr.testing.assert_identical(ps.load(one / "results" / name).data, ps.load(other / "results" / name).data)


@on_slurm
@pytest.mark.slow
def test_a_study_gives_the_same_results_as_array_jobs(tmp_path):
    study, out = write_study(tmp_path), tmp_path / "it's $(touch made) here"
    options = ["--jobs", "2", "--slurm-option", "cpus-per-task=1", "--slurm-option", "comment=$(touch made); it's"]
    subprocess.run([sys.executable, "-m", "priorscope", "run", study, "--out", out, *options], check=True, cwd=tmp_path)
    ps.run_study(study, tmp_path / "local")
    assert_same_results(out, tmp_path / "local")
    assert any("--array=0-1" in script.read_text() for script in (out / "slurm").glob("*.sh"))
    assert not [*tmp_path.rglob("made"), *tmp_path.rglob("*.pkl"), *tmp_path.rglob("*.npz")]


@on_slurm
@pytest.mark.slow
def test_a_preempted_task_goes_on_from_its_stored_fits(tmp_path):
    priors, requeued = {"beta.scale[bedrooms]": np.geomspace(250, 5000, 3000)}, []

    def preempt():
        while not any(tmp_path.glob("fits/*/*.npz")):
            time.sleep(0.05)
        running = subprocess.check_output(["squeue", "--noheader", "--format=%i", "--states=running"], text=True)
        requeued.append(subprocess.run(["scontrol", "requeue", running.split()[0]], check=False).returncode)

    threading.Thread(target=preempt, daemon=True).start()
    with ps.compute(executor=ps.slurm(tmp_path / "jobs"), jobs=2, checkpoint=tmp_path / "fits"):
        found = ps.sweep(zoo.windsor(), priors).data
    assert requeued == [0]
    assert max(log.read_text().count("Starting with") for log in tmp_path.glob("jobs/*.out")) == 2
    assert sum(len(np.load(path)["keys"]) for path in tmp_path.glob("fits/*/*.npz")) == 3000
    xr.testing.assert_identical(found, ps.sweep(zoo.windsor(), priors).data)


@on_slurm
@pytest.mark.slow
def test_the_batch_script_runs_a_study(tmp_path):
    study, script = write_study(tmp_path), Path(__file__).parents[1] / "scripts" / "gpu.sbatch"
    small = ["--wait", "--gres=none", "--cpus-per-task=1", "--mem=0", "--export=ALL,JAX_PLATFORMS=cpu"]
    subprocess.run(["sbatch", *small, script, study, tmp_path / "out"], check=True, cwd=tmp_path)
    ps.run_study(study, tmp_path / "local")
    assert_same_results(tmp_path / "out", tmp_path / "local")
