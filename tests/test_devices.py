"""Sharding, batch sizes and memory. The CPU stands in for a GPU by taking its branches."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
import zoo

import priorscope as ps
from priorscope.core import memory
from priorscope.core.runtime import float64
from priorscope.engine import dispatch
from priorscope.engine.programs import Pipeline
from priorscope.numerics import unrolled

HIGHS = {"theta.high": [5.0, -1.0, 1.0, 2.0, 3.0, 4.0, 6.0]}

ELSEWHERE = """
import sys, jax, priorscope as ps, test_devices
jax.default_backend = lambda: sys.argv[2]
with ps.compute(**eval(sys.argv[3])):
    for at, result in enumerate(test_devices.analyses(sys.argv[4])):
        result.save(f"{sys.argv[1]}/{at}.nc")
"""


def analyses(which):
    yield ps.sweep(zoo.zellner(), {"Sigma.concentration": [4.0, 0.5, 6.0, 9.0, 20.0]}, "mean(Sigma)")
    if which == "all":
        yield ps.sweep(zoo.uniform_prior(), HIGHS)
        yield ps.sensitivity(zoo.eight_schools(), "mean(tau)")
        yield ps.sweep(zoo.windsor_conjugate(), {"beta.loc[bedrooms]": [0.0, 1.0, 2.0]})
        yield ps.sweep(zoo.conflict(12.0, False), {"beta.scale[x]": [0.53, 0.55]}, "mean(beta[x])")


@pytest.mark.parametrize(
    ("backend", "settings", "which"),
    [
        ("cpu", "{'devices': 3}", "one"),
        pytest.param("gpu", "{}", "one", marks=pytest.mark.slow),
        pytest.param("gpu", "{'batch_size': 2}", "all", marks=pytest.mark.slow),
        pytest.param("cpu", "{'devices': 3}", "all", marks=pytest.mark.slow),
    ],
)
def test_three_devices_give_one_devices_results(tmp_path, backend, settings, which):
    environment = os.environ | {
        "JAX_NUM_CPU_DEVICES": "3",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
    }
    subprocess.run(
        [sys.executable, "-c", ELSEWHERE, tmp_path, backend, settings, which], check=True, env=environment, timeout=900
    )
    for at, here in enumerate(result.data for result in analyses(which)):
        there = ps.load(tmp_path / f"{at}.nc").data
        xr.testing.assert_equal(there["status"], here["status"])
        if set(np.ravel(here["method"])) <= {"gibbs", "exact"}:
            np.testing.assert_allclose(there["value"], here["value"], rtol=1e-8)
        else:
            # An accept/reject step can turn rounding into another chain.
            assert not np.any(np.abs(there["value"] - here["value"]) > 4 * np.hypot(there["mcse"], here["mcse"]) + 1e-9)


def test_more_devices_than_there_are_is_refused():
    with ps.compute(devices=len(jax.devices()) + 1), pytest.raises(ValueError, match="JAX has only"):
        ps.sweep(zoo.normal_mean(), {"m": [0.0]})


def failing_above(monkeypatch, lanes):
    run, tried = Pipeline.run, []

    def limited(pipeline, jobs, keep):
        tried.append(pipeline.lanes)
        if pipeline.lanes > lanes:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes.")
        return run(pipeline, jobs, keep)

    monkeypatch.setattr(Pipeline, "run", limited)
    return tried


def test_a_batch_that_runs_out_of_memory_is_halved(monkeypatch):
    priors = {"beta.loc[bedrooms]": np.arange(7.0)}
    expected, tried = ps.sweep(zoo.windsor_conjugate(), priors).data, failing_above(monkeypatch, 2)
    with ps.compute(batch_size=4):
        found = ps.sweep(zoo.windsor_conjugate(), priors).data
    np.testing.assert_allclose(found["value"], expected["value"], rtol=1e-9)
    assert set(tried) == {4, 2}


def test_one_fit_that_runs_out_of_memory_says_so(monkeypatch):
    failing_above(monkeypatch, 0)
    with pytest.raises(MemoryError, match="One fit alone"):
        ps.sweep(zoo.normal_mean(), {"m": [0.0, 1.0]})


STARVED = """
import psutil, pytest, zoo, priorscope as ps
from priorscope.core import memory
from priorscope.engine import dispatch, run
model, process = zoo.windsor(), psutil.Process()
ps.fit(model)
memory.free_bytes = dispatch.free_bytes = lambda device=None: 2**50
process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2**29,) * 2)
pytest.raises(MemoryError, ps.fit, model, 10**7).match("One fit alone")
plan = run.make_plan(model, run.Question(model.statistics()), draws=2**22)
with run.engine(plan, seed=0, progress=False, title="") as running:
    pytest.raises(MemoryError, running.evaluate, model.theta[None], run.Precision(1.0)).match("One fit alone")
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="psutil sets the limit only on Linux")
def test_an_allocation_that_really_fails_is_an_error_and_no_hang():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
    subprocess.run([sys.executable, "-c", STARVED], check=True, env=environment, timeout=120)


def test_what_is_too_large_for_the_machine_is_refused_with_its_size(monkeypatch):
    for module in (memory, dispatch):
        monkeypatch.setattr(module, "free_bytes", lambda device=None: 20_000)
    with pytest.raises(ValueError, match=r"A sweep of 1,000,000 priors .* would need 0\.469 GB"):
        ps.sweep(zoo.normal_mean(), {"m": np.zeros(10**6)}, "mean(theta)")
    with pytest.raises(ValueError, match=r"One fit would need .* GB of memory"):
        ps.sweep(zoo.normal_mean(), {"m": [0.0]}, "mean(theta)")
    with pytest.raises(ValueError, match=r"These draws would need .* GB of memory"):
        ps.fit(zoo.normal_mean())


def test_a_control_groups_limit_counts(tmp_path, monkeypatch):
    if not Path("/proc/self/cgroup").exists():
        pytest.skip("control groups are Linux's")
    (tmp_path / "limit").write_text(f"{2**20}\n")
    assert memory.free_bytes() > 2**20
    monkeypatch.setattr(memory, "_LIMIT_FILES", dict.fromkeys(("", "memory"), str(tmp_path / "limit")))
    assert memory.free_bytes() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="psutil reads the limit only on Linux")
def test_a_limit_on_the_address_space_counts(monkeypatch):
    monkeypatch.setattr(memory.psutil.Process, "rlimit", lambda process, _: (process.memory_info().vms + 2**20, -1))
    assert memory.free_bytes() < 2**24


def test_many_priors_are_checked_at_once_as_they_are_singly():
    definition = zoo.uniform_prior().definition
    thetas = np.random.default_rng(0).normal(size=(1100, definition.space.size))
    singly = [definition.fault(theta) is None for theta in thetas]
    assert 300 < sum(singly) < 800
    assert definition.valid(thetas).tolist() == singly


@float64()
def test_unrolled_algebra_equals_the_librarys():
    random, names = np.random.default_rng(0), ("left_side", "lower", "transpose_a", "unit_diagonal")
    square, right = random.normal(size=(2, 2, 3, 3))
    for flags in itertools.product((False, True), repeat=4):
        options = dict(zip(names, flags, strict=True), conjugate_a=False)
        expected = jax.lax.linalg.triangular_solve(square, right, **options)
        np.testing.assert_allclose(unrolled.triangular_solve(square, right, **options), expected, rtol=1e-9)
    matrices = np.stack([square[0] @ square[0].T, np.diag([1.0, 1.0, -1.0]), np.diag([1.0, 1.0, 0.0])])
    np.testing.assert_allclose(jnp.tril(unrolled.cholesky(matrices)), jnp.linalg.cholesky(matrices), rtol=1e-9)
