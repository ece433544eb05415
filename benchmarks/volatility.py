"""B5 and B7 for stochastic volatility and the VARs built on it.

The peer is R's stochvol: put an ``Rscript`` that has it on the PATH. Without one, its rows are left out.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from harness import in_process, run, show, timed

PARAMETERS = ("mu", "phi", "sigma")
PRIOR = {"mu.loc": 0.0, "mu.scale": 3.0, "phi.concentration1": 20.0, "phi.concentration0": 1.5, "sigma2.rate": 0.5}
# Only the last log variance is kept, which is the peer's fastest setting.
PEER = """
arguments <- commandArgs(TRUE)
y <- scan(arguments[1], quiet = TRUE)
set.seed(1)
time <- system.time(fit <- stochvol::svsample(
  y, draws = as.integer(arguments[2]), burnin = 1000, priormu = c(0, 3), priorphi = c(20, 1.5), priorsigma = 1,
  keeptime = "last", quiet = TRUE))
write.table(as.matrix(fit$para[[1]])[, c("mu", "phi", "sigma")], arguments[3], row.names = FALSE, col.names = FALSE)
cat(time[["elapsed"]])
"""


def returns(periods):
    from scipy.signal import lfilter

    random = np.random.default_rng(0)
    h = lfilter([0.2], [1, -0.96], random.standard_normal(periods + 200))[200:]
    return np.exp(h / 2) * random.standard_normal(periods)


def economy(periods, series):
    """A VAR(1) whose log sds are random walks."""
    from scipy.signal import lfilter

    random = np.random.default_rng(0)
    log_sds = 1.2 / np.sqrt(periods) * random.standard_normal((periods, series)).cumsum(0)
    shocks = (np.exp(log_sds) * random.standard_normal((periods, series))) @ (np.eye(series) + np.tri(series).T / 3)
    return {f"y{at}": column for at, column in enumerate(lfilter([1], [1, -0.7], shocks, axis=0).T)}


def one_core():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def measured(draws):
    """The smallest effective sample size of (chains, draws) arrays, and their means with errors."""
    from arviz_stats.base import array_stats

    return {
        "ess": min(float(array_stats.ess(array, method="bulk")) for array in draws),
        "means": [float(array.mean()) for array in draws],
        "errors": [float(array_stats.mcse(array, method="mean")) for array in draws],
    }


def ours(periods):
    one_core()
    import priorscope as ps

    model = ps.models.stochastic_volatility({"y": returns(periods)}, prior=PRIOR)
    ps.fit(model)
    yield {}
    warm, fit = timed(lambda: ps.fit(model, seed=1))
    yield {"warm": warm, **measured([fit.draws["posterior"][name].values for name in PARAMETERS])}


def peer(periods, draws):
    with tempfile.TemporaryDirectory() as folder:
        data, output = Path(folder, "y.txt"), Path(folder, "draws.txt")
        np.savetxt(data, returns(periods))
        seconds, peak = run(["Rscript", "-e", PEER, str(data), str(draws), str(output)])
        return {"warm": float(seconds), "peak": peak, **measured(np.loadtxt(output).T[:, None])}


def sweeps(name, periods, series):
    """The warm time of a fixed number of sweeps, so that mixing does not enter the growth."""
    one_core()
    import jax

    import priorscope as ps
    from priorscope.core.runtime import compiler_options, float64, one_blas_thread
    from priorscope.numerics.gibbs import sample_gibbs

    if name == "stochastic_volatility":
        model = ps.models.stochastic_volatility({"y": returns(periods)})
    else:
        model = getattr(ps.models, name)(economy(periods + 42, series), 2, training=40)

    def sample(key, hypers, data):
        return sample_gibbs(model.density.gibbs, hypers, data, key, 4, 32, 1)

    with float64(), one_blas_thread():
        arguments = (jax.random.key(0), *model.origin[1:])
        program = jax.jit(sample).lower(*arguments).compile(compiler_options(hot=True))
        yield {"warm": timed(lambda: jax.block_until_ready(program(*arguments)))[0]}


def against_stochvol():
    probe = ["Rscript", "-e", "library(stochvol)"]
    has_peer = shutil.which("Rscript") and subprocess.run(probe, capture_output=True).returncode == 0
    rows = []
    for periods, draws in ((200, 100_000), (3000, 20_000)):
        sides = {"priorscope": in_process("volatility", "ours", periods)}
        if has_peer:
            sides["stochvol"] = peer(periods, draws)
        rates = [found["ess"] / found["warm"] for found in sides.values()]
        for (method, found), rate in zip(sides.items(), rates, strict=True):
            row = {"Periods": periods, "Method": method, "Effective draws a second": rate, "Warm, s": found["warm"]}
            rows.append(row | {"Whole process, s": found.get("whole", ""), "Peak MB": found["peak"]})
        if has_peer:
            means, errors = (np.array([found[key] for found in sides.values()]) for key in ("means", "errors"))
            gap = float(np.max(np.abs(means[0] - means[1]) / np.hypot(*errors)))
            row = {"Periods": periods, "Method": "ratio", "Effective draws a second": rates[0] / rates[1]}
            rows.append(row | {"Largest gap in means, standard errors": gap})
    show("B5, stochastic volatility, one core", rows)


def growth():
    rows = []
    for name, series, periods in (("stochastic_volatility", 1, 2000), ("var_sv", 3, 150), ("tvp_var", 3, 150)):
        small, large = (in_process("volatility", "sweeps", name, size, series) for size in (periods, 10 * periods))
        row = {"Model": name, "Periods": periods, "96 sweeps of 4 chains, s": small["warm"]}
        rows.append(row | {"Ten times the periods, s": large["warm"], "Ratio": large["warm"] / small["warm"]})
    show("B7, periods, one core", rows)


def main():
    against_stochvol()
    growth()
