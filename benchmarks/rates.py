"""B5: the smallest effective sample size a second on one core, for a fit of ours, for R, and for NumPyro's NUTS.

Each side gives a dict of ``warm`` seconds, ``ess``, and the parameters' ``means`` with their ``errors``.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from harness import run, timed


def one_core():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def measured(draws):
    """The figures of a list of (chains, draws, ...) arrays."""
    from arviz_stats.base import array_stats

    series = np.concatenate([np.reshape(array, (*np.shape(array)[:2], -1)) for array in draws], axis=-1)
    axes = {"chain_axis": 0, "draw_axis": 1}
    return {
        "ess": float(np.min(array_stats.ess(series, method="bulk", **axes))),
        "means": series.mean((0, 1)).tolist(),
        "errors": array_stats.mcse(series, method="mean", **axes).tolist(),
    }


def our_rate(make, names, **options):
    """A generator for ``in_process``: a fit of ``make()``, judged on the named quantities."""
    one_core()
    import priorscope as ps

    model = make()
    first, _ = timed(lambda: ps.fit(model, **options))
    yield {}
    warm, fit = timed(lambda: ps.fit(model, seed=1, **options), repeats=3 if first < 10 else 1)
    assert fit.converged
    yield {"warm": warm, **measured([fit.draws["posterior"][name].values for name in names])}


def nuts_rate(model, arguments, names, *, draws=4000, warmup=500, dense_mass=True, **options):
    """The same for one chain of NUTS under one ``jax.jit``, warm-up included. ``model`` is a NumPyro function."""
    one_core()
    import jax
    from numpyro.infer import MCMC, NUTS

    jax.config.update("jax_enable_x64", True)

    @jax.jit
    def sample(key, arguments):
        kernel = NUTS(model, dense_mass=dense_mass, **options)
        chain = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
        chain.run(key, *arguments)
        return chain.get_samples(group_by_chain=True)

    program = sample.lower(jax.random.key(0), arguments).compile()
    warm, found = timed(lambda: jax.device_get(program(jax.random.key(0), arguments)))
    yield {"warm": warm, **measured([found[name] for name in names])}


def has_r(package):
    probe = ["Rscript", "-e", f"library({package})"]
    return bool(shutil.which("Rscript")) and subprocess.run(probe, capture_output=True).returncode == 0


def r_rate(package, frame, call, draws, setup=""):
    """The same for R. ``call`` sees the frame as ``d``; ``draws`` makes a matrix of its result, ``fit``."""
    with tempfile.TemporaryDirectory() as folder:
        data, output = Path(folder, "data.csv"), Path(folder, "draws.txt")
        frame.to_csv(data, index=False)
        script = (
            f"suppressMessages(library({package})); files <- commandArgs(TRUE); d <- read.csv(files[1]); set.seed(1)\n"
            f"{setup}\nsink(nullfile()); time <- system.time(fit <- {call}); sink()\n"
            f'write.table({draws}, files[2], row.names = FALSE, col.names = FALSE); cat(time[["elapsed"]])'
        )
        Path(folder, "peer.R").write_text(script)
        pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
        seconds, peak = run([*pinned, "Rscript", str(Path(folder, "peer.R")), str(data), str(output)])
        return {"warm": float(seconds), "peak": peak, **measured([np.loadtxt(output)[None]])}


def rate_row(case, ours, name, peer):
    """One row of a table, with the largest gap between the two sides' means."""
    rates = [found["ess"] / found["warm"] for found in (ours, peer)]
    means, errors = (np.array([found[key] for found in (ours, peer)]) for key in ("means", "errors"))
    return {
        "Model": case,
        "priorscope": rates[0],
        "Baseline": name,
        "Its rate": rates[1],
        "Ratio": rates[0] / rates[1],
        "Largest gap, standard errors": float(np.max(np.abs(means[0] - means[1]) / np.hypot(*errors))),
        "Whole, s": ours["whole"],
        "Peak MB": ours["peak"],
    }
