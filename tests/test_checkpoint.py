"""Runs that are stopped and resumed."""

import errno
import os
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr
import zoo

import priorscope as ps
from priorscope.core.runtime import float64
from priorscope.engine import checkpoint
from priorscope.engine.question import Question
from priorscope.engine.run import make_plan
from priorscope.engine.signature import signature
from priorscope.reports import output

MEANS = {"m": [*np.linspace(-3, 3, 20), np.nan, 0.5, 0.5]}


def sweep(folder, priors=MEANS, model=None, **options):
    with ps.compute(checkpoint=folder) as run:
        return ps.sweep(model or zoo.normal_mean(), priors, "mean(theta)", **options).data, run


def files(folder):
    return sorted(folder.glob("*/*.npz"))


def test_stored_fits_are_reused_in_any_order_and_change_nothing(tmp_path):
    plain = ps.sweep(zoo.normal_mean(), MEANS, "mean(theta)").data
    _, first = sweep(tmp_path, {"m": MEANS["m"][::-3]})
    found, second = sweep(tmp_path)
    xr.testing.assert_identical(found, plain)
    assert (first.reused, first.made, second.reused, second.made) == (0, 8, 9, 14)
    again, third = sweep(tmp_path)
    xr.testing.assert_identical(again, plain)
    assert third.made == 0


def test_a_manifold_resumes_to_the_same_surface(tmp_path):
    def surface():
        return ps.manifold(zoo.normal_mean(), {"m": (-2, 2), "s": (0.3, 3)}, "mean(theta)").data

    with ps.compute(checkpoint=tmp_path):
        surface()
    for path in files(tmp_path)[::2]:
        path.unlink()
    with ps.compute(checkpoint=tmp_path) as run:
        resumed = surface()
    xr.testing.assert_identical(resumed, surface())
    assert run.reused > 0
    assert run.made > 0


@pytest.mark.parametrize(
    "change",
    [{"seed": 1}, {"precision": 0.03}, {"draws": 4096}, {"model": zoo.normal_mean().with_prior({"s": 2.0})}],
    ids=lambda change: next(iter(change)),
)
def test_fits_of_another_request_are_noticed_and_left_alone(tmp_path, change):
    sweep(tmp_path)
    before = files(tmp_path)
    with pytest.warns(UserWarning, match="another model, data, prior or request"):
        found, run = sweep(tmp_path, **change)
    assert run.reused == 0
    assert set(before) < set(files(tmp_path))
    assert not found["value"].equals(sweep(tmp_path)[0]["value"]) or "precision" in change


def toy(y=2.0, weights=(1.0, 2.0), power=2, nested=3.0, shift=0.0):
    weights, inner = np.array(weights), np.full(2000, nested)
    scaled = jax.jit(lambda theta: theta * inner)
    model = ps.Model(
        lambda parameters, hypers: -((parameters["theta"] - hypers["m"]) ** 2),
        lambda parameters, y: -jnp.sum(weights * (y - scaled(parameters["theta"])[1000]) ** power),
        {"theta": 0.0},
        {"m": 0.0},
        np.array([y, 1.0]),
    )
    return model.with_quantities(shifted=lambda parameters: parameters["theta"] + shift)


@float64()
def stamp(model, statistics=None):
    return signature(make_plan(model, Question(model.statistics(statistics))))


def test_the_signature_follows_the_code_and_every_number_in_it():
    assert stamp(toy()) == stamp(toy())
    changes = [{}, {"y": 2 + 1e-12}, {"weights": (1.0, 2.5)}, {"power": 4}, {"nested": 3.5}, {"shift": 1e-9}]
    assert len({stamp(toy(**change)) for change in changes}) == len(changes)


def pair(link=lambda x: x, names="ab", start=0.0, **options):
    return ps.Model(
        lambda parameters, hypers: -sum((value - hypers["m"]) ** 2 for value in parameters.values()) / 2,
        lambda parameters, _: link(parameters[names[0]]),
        dict.fromkeys(names, start),
        {"m": 0.5},
        **options,
    )


def test_the_signature_follows_the_start_the_domains_and_the_blocks():
    def law(scale):
        return ps.Conditional("b", lambda _, hypers: dist.Normal(hypers["m"], scale))

    blocks = [ps.Metropolis("a"), ps.Metropolis("a", "b"), ps.Hamiltonian("a", "b"), law(1.0), law(1 + 1e-12)]
    models = [pair(), pair(start=1.0), pair(constraints={"m": dist.constraints.positive})]
    models += map(models[0].with_blocks, blocks)
    assert len(set(map(stamp, models))) == len(models)
    assert stamp(models[-2]) == stamp(pair().with_blocks(law(1.0)))


def test_the_signature_follows_a_name_that_moves_to_another_parameter():
    assert stamp(pair(names="ab"), "mean(b)") != stamp(pair(names="bc"), "mean(b)")


def with_forward_rule(slope):
    link = jax.custom_jvp(lambda x: x)
    link.defjvps(lambda tangent, *_: slope * tangent)
    return link


def with_backward_rule(slope):
    link = jax.custom_vjp(lambda x: x)
    link.defvjp(lambda x: (x, None), lambda _, cotangent: (slope * cotangent,))
    return link


def with_callback(slope):
    return lambda x: jax.pure_callback(lambda x: np.float64(slope * x), jax.ShapeDtypeStruct((), float), x)


@pytest.mark.parametrize("link", [with_forward_rule, with_backward_rule, with_callback])
def test_the_signature_follows_python_that_the_program_only_names(link):
    assert stamp(pair(link(1.0))) == stamp(pair(link(1.0))) != stamp(pair(link(2.0)))


STAMPS = """
import zoo, test_checkpoint as this
for model in (zoo.windsor(), zoo.demand(), zoo.eight_schools().with_powers(), this.pair(this.with_backward_rule(1.0))):
    print(this.stamp(model))
"""


@pytest.mark.slow
def test_the_signature_is_the_same_in_another_process():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
    one, other = (
        subprocess.check_output([sys.executable, "-c", STAMPS], env=environment | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert one == other


@pytest.mark.parametrize(
    "damage", [lambda raw: b"", lambda raw: raw[:-40], lambda raw: raw[:900] + b"\xff" * 99 + raw[999:]]
)
def test_a_damaged_file_is_made_again(tmp_path, damage):
    whole, _ = sweep(tmp_path)
    (path := max(files(tmp_path), key=lambda path: path.stat().st_size)).write_bytes(damage(path.read_bytes()))
    with warnings.catch_warnings(action="ignore"):
        found, run = sweep(tmp_path)
    xr.testing.assert_identical(found, whole)
    assert run.made > 0


def test_a_stored_file_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").mkdir, ()

    whole, _ = sweep(tmp_path)
    np.savez(files(tmp_path)[0], keys=np.array([Trap()], object))
    with warnings.catch_warnings(action="ignore"):
        xr.testing.assert_identical(sweep(tmp_path)[0], whole)
    assert not (tmp_path / "ran").exists()


def test_a_full_disk_is_named_and_loses_no_stored_fit(tmp_path, monkeypatch):
    def fsync(descriptor):
        if files(tmp_path):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, ps.compute(batch_size=1):
        patch.setattr(checkpoint.os, "fsync", fsync)
        with pytest.raises(OSError, match=r"No space left on device\. The fits stored so far are kept"):
            sweep(tmp_path, many := {"m": np.linspace(-3, 3, 300)})
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == files(tmp_path)
    found, run = sweep(tmp_path, many)
    xr.testing.assert_identical(found, ps.sweep(zoo.normal_mean(), many, "mean(theta)").data)
    assert run.reused > 0


@pytest.mark.filterwarnings("ignore:The fits in")
def test_two_runs_share_a_folder(tmp_path):
    plain, found = ps.sweep(zoo.normal_mean(), MEANS, "mean(theta)").data, []
    runs = [threading.Thread(target=lambda: found.append(sweep(tmp_path)[0])) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        for run in runs:
            step(run)
    stored, last = sweep(tmp_path)
    assert (len(found), last.made) == (2, 0)
    for each in (*found, stored):
        xr.testing.assert_identical(each, plain)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"checkpoint": __file__}, "Cannot keep a checkpoint in"),
        ({"checkpoint": True}, "path of a folder"),
        ({"executor": "slurm"}, "submit method"),
        ({"jobs": 0}, "jobs"),
        ({"devices": "gpu"}, "a list from jax.devices"),
    ],
)
def test_wrong_settings_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message), ps.compute(**options):
        pass


KILLED = """
import sys, numpy as np, priorscope as ps
from priorscope.engine import relay
relay._SHORTEST = 0.05
model = ps.models.linear("price ~ lotsize + bedrooms", ps.datasets.windsor())
with ps.compute(checkpoint=sys.argv[2] or None):
    ps.sweep(model, {"beta.scale[bedrooms]": np.geomspace(100, 1e4, 4000)}).save(sys.argv[1])
"""


@pytest.mark.slow
def test_a_sweep_that_is_killed_ten_times_ends_with_the_same_result(tmp_path):
    folder, random, stored = tmp_path / "fits", np.random.default_rng(0), [0]
    command = [sys.executable, "-c", KILLED, tmp_path / "resumed.nc", folder]
    for _ in range(10):
        with subprocess.Popen(command) as process:
            while len(files(folder)) == stored[-1] and process.poll() is None:
                time.sleep(0.01)
            time.sleep(random.uniform(0, 0.3))
            process.kill()
        assert process.returncode == -9, "the sweep must still be running when it is killed"
        stored.append(len(files(folder)))
    subprocess.run(command, check=True)
    subprocess.run([*command[:3], tmp_path / "whole.nc", ""], check=True)
    xr.testing.assert_identical(ps.load(tmp_path / "resumed.nc").data, ps.load(tmp_path / "whole.nc").data)
    keys = np.concatenate([np.load(path)["keys"] for path in files(folder)])
    assert len(keys) == len(set(keys)) == 4000, "no stored fit is made twice"


@pytest.mark.parametrize("error", [NotImplementedError, TimeoutError])
def test_a_report_is_written_where_the_file_system_has_no_locks(tmp_path, monkeypatch, error):
    def acquire(*_):
        raise error

    monkeypatch.setattr(output.FileLock, "acquire", acquire)
    (tmp_path / "built").mkdir()
    (tmp_path / "built" / output.PAGE).write_text("page")
    output.publish(tmp_path / "built", tmp_path / "out")
    assert (tmp_path / "out" / output.PAGE).read_text() == "page"
