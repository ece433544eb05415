"""Fits that an executor makes."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr
import zoo

import priorscope as ps
from priorscope.engine import shipping

SCALES = {"beta.scale[bedrooms]": [*np.geomspace(250, 5000, 9), -1.0]}
REGION = {"beta.loc[bedrooms]": (-10000, 10000)}


def analyses():
    return [
        ps.sweep(zoo.windsor(), SCALES).data,
        ps.manifold(zoo.windsor(), REGION, "mean(beta[bedrooms])").data,
        ps.sweep(zoo.rivals(), SCALES).data,
    ]


def assert_same_with(executor, **settings):
    with ps.compute(executor=executor, jobs=2, **settings) as run:
        found = analyses()
    assert run.made > 20
    for remote, local in zip(found, analyses(), strict=True):
        xr.testing.assert_identical(remote, local)


class Unreliable:
    """Runs tasks at once. ``fate(number of the task)`` may say that one is lost ``"before"`` or ``"after"`` it ran."""

    def __init__(self, fate):
        self.fate, self.count = fate, 0

    def submit(self, fn, *args):
        future, fate = Future(), self.fate(self.count)
        self.count += 1
        result = None if fate == "before" else fn(*args)
        future.set_exception(OSError("the node went down")) if fate else future.set_result(result)
        return future


def test_lost_tasks_are_sent_again_unless_their_fits_were_stored(tmp_path):
    executor = Unreliable({0: "before", 1: "after"}.get)
    with ps.compute(executor=executor, jobs=3, checkpoint=tmp_path) as run:
        found = ps.sweep(zoo.windsor(), SCALES).data
    xr.testing.assert_identical(found, ps.sweep(zoo.windsor(), SCALES).data)
    assert (executor.count, run.made) == (6, 10)
    assert sum(len(np.load(path)["keys"]) for path in tmp_path.glob("*/*.npz")) == 10


def test_tasks_that_keep_failing_end_the_run_with_their_error():
    with ps.compute(executor=Unreliable(lambda _: "before")), pytest.raises(RuntimeError, match="the node went down"):
        ps.sweep(zoo.windsor(), SCALES)


def test_the_workers_devices_are_not_asked_of_this_process():
    with ps.compute(executor=Unreliable(print), devices=64):
        assert ps.fit(zoo.windsor()).converged


def test_a_model_that_cannot_travel_or_arrives_changed_is_refused():
    lock = threading.Lock()
    model = zoo.normal_mean().with_quantities(held=lambda parameters: parameters["theta"] + lock.locked())
    with ps.compute(executor=Unreliable(print)), pytest.raises(TypeError, match="cannot be sent to the executor"):
        ps.sweep(model, {"m": [0.0]})
    parcel = shipping.pack(zoo.normal_mean())
    with pytest.raises(RuntimeError, match="not the same in this worker"):
        shipping.unpack(parcel._replace(heights=tuple(height + 0.001 for height in parcel.heights)))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not fork")
def test_forked_workers_are_refused_instead_of_hanging():
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        ps.compute(executor=pool),
        pytest.raises(RuntimeError, match=r"get_context\('spawn'\)"),
    ):
        ps.sweep(zoo.normal_mean(), {"m": [0.0]})


@pytest.mark.slow
def test_processes_give_the_local_result(tmp_path):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert_same_with(pool, checkpoint=tmp_path)


@pytest.mark.slow
def test_dask_gives_the_local_result():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        assert_same_with(client.get_executor())
        assert_same_with(client)


@pytest.mark.slow
def test_priors_that_need_smc_stay_together(tmp_path):
    model, priors = zoo.conflict(12.0, False), {"beta.scale[x]": [0.05, 0.53, 0.54, 0.55, 5.0]}
    local = ps.sweep(model, priors, "mean(beta[x])").data
    assert "smc" in local["method"].values
    assert "hmc" in local["method"].values
    with ThreadPoolExecutor(1) as pool, ps.compute(executor=pool, checkpoint=tmp_path) as run:
        for _ in range(2):
            xr.testing.assert_identical(ps.sweep(model, priors, "mean(beta[x])").data, local)
    assert (run.made, run.reused) == (5, 5)


STUDY = """
[model]
file = "mine.py"
name = "mine"
[sweeps.means]
"theta.loc" = [-1, 0, 1]
"""
MINE = """
import numpyro, numpyro.distributions as dist
import neighbour
def mine():
    numpyro.sample("y", neighbour.noise(numpyro.sample("theta", dist.Normal(0.0, 1.0))), obs=2.0)
"""
DRIVER = """
import multiprocessing, sys, priorscope as ps
from concurrent.futures import ProcessPoolExecutor
with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
    pool.submit(print).result()
    with ps.compute(executor=pool):
        ps.run_study(sys.argv[1], sys.argv[2])
"""


def write_study(folder):
    neighbour = "import numpyro.distributions as dist\ndef noise(mean):\n    return dist.Normal(mean, 1.0)\n"
    for name, text in {"study.toml": STUDY, "mine.py": MINE, "neighbour.py": neighbour}.items():
        (folder / name).write_text(text)
    return folder / "study.toml"


@pytest.mark.slow
def test_a_study_of_a_users_files_runs_in_other_processes(tmp_path):
    subprocess.run([sys.executable, "-c", DRIVER, write_study(tmp_path), tmp_path / "out"], check=True)
    (path,) = (tmp_path / "out" / "results").glob("*sweep*.nc")
    swept = ps.load(path).data
    zoo.assert_within(swept["value"][:, 0], [0.5, 1.0, 1.5], swept["mcse"][:, 0], rounding=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model.with_powers(),
        lambda model: model.with_prediction(ps.datasets.windsor().head(2)),
        lambda model: model.with_blocks(ps.Metropolis("beta")),
        lambda model: ps.with_hyperprior(model, {"beta.scale[bedrooms]": dist.LogNormal(8.0, 1.0)}),
    ],
    ids=["powers", "prediction", "blocks", "hyperprior"],
)
def test_a_model_made_from_another_travels(wrap):
    model = wrap(zoo.windsor())
    assert shipping.unpack(shipping.pack(model)).quantities.keys() == model.quantities.keys()
