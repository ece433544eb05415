"""B5 and B7 for model averaging, on the growth data of Fernández, Ley and Steel that come with the peer, R's BMS.

Without BMS, only B7 runs.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import compare, in_process, run, show, timed
from rates import has_r, one_core

FIFTEEN = (
    "GDP60 Confucian LifeExp EquipInv YrsOpen Muslim SubSahara Mining Protestants RuleofLaw NequipInv PrScEnroll "
    "Buddha RFEXDist LatAmerica"
)
COLUMNS = ["mean(included)", "mean(beta)", "sd(beta)"]
RUNS = 8
# No best models and no statistics of g are kept, which is the peer's fastest setting.
QUIET = 'mprior = "uniform", nmodel = 0, g.stats = FALSE, user.int = FALSE'


def in_r(code, output):
    """The seconds that ``code`` prints, those of its whole process, and the table that it leaves in ``found``."""
    script = (
        f"suppressMessages(library(BMS)); data(datafls); set.seed(1); {code}; "
        "write.table(found, commandArgs(TRUE)[1], row.names = FALSE, col.names = FALSE)"
    )
    start, core = time.time(), str(min(os.sched_getaffinity(0)))
    seconds, peak = run(["taskset", "-c", core, "Rscript", "-e", script, str(output)])
    return {"whole": time.time() - start, "warm": float(seconds), "peak": peak}, np.loadtxt(output)


def enumerate_ours(path):
    one_core()
    import pandas as pd

    import priorscope as ps

    def table(model):
        return ps.sweep(model, {"g": [72]}, COLUMNS).data["value"].values[0]

    def build():
        return ps.models.bma(f"y ~ {' + '.join(FIFTEEN.split())}", frame)

    frame = pd.read_csv(path)
    found = table(model := build())
    yield {"table": [found[:15].tolist(), found[16:31].tolist(), found[32:].tolist()]}
    priors = {"g": np.geomspace(10, 1e4, 200)}
    yield {
        "warm": timed(lambda: table(build()), 5)[0],
        "more": timed(lambda: ps.sweep(model, priors, COLUMNS))[0] / 200,
    }


def enumeration(path):
    ours = in_process("bma", "enumerate_ours", str(path))
    peer, table = in_r(
        f'd <- datafls[c("y", strsplit("{FIFTEEN}", " ")[[1]])]; '
        f'cat(system.time(fit <- bms(d, mcmc = "enumerate", g = "UIP", {QUIET}))[["elapsed"]]); '
        "found <- coef(fit, order.by.pip = FALSE)[, 1:3]",
        path.with_suffix(".txt"),
    )
    rows = compare("32,768 models", ours, peer, "BMS")
    rows[0] |= {
        "Each further prior, s": ours["more"],
        "Largest relative gap": np.abs(ours["table"] / table.T - 1).max(),
    }
    show("B5, model averaging by enumeration, one core", rows)


def sample_ours(path):
    one_core()
    import pandas as pd

    import priorscope as ps

    model = ps.models.bma("y ~ .", pd.read_csv(path), g="benchmark")

    def shares(seed):
        fit = ps.fit(model, seed=seed)
        assert fit.converged
        return fit.data["mean"].values[:41].tolist()

    shares(RUNS)
    yield {}
    warm, runs = timed(lambda: list(map(shares, range(RUNS))))
    yield {"warm": warm, "runs": runs}


def sample_peer(path, moves, steps=100_000):
    call = f'bms(datafls, burn = 2000, iter = {steps}, mcmc = "{moves}", g = "BRIC", {QUIET})'
    code = f'cat(system.time(found <- replicate({RUNS}, coef({call}, order.by.pip = FALSE)[, 1]))[["elapsed"]])'
    found, runs = in_r(code, path.with_suffix(".txt"))
    return found | {"runs": runs.T}


def sampling(path):
    """BMS keeps no draws, so each side's effective size comes from the scatter of its independent runs."""
    sides = {"priorscope": in_process("bma", "sample_ours", str(path))}
    sides |= {f"BMS, {moves}": sample_peer(path, moves) for moves in ("bd", "rev.jump")}
    ours, rows = np.array(sides["priorscope"]["runs"]), []
    variance = (ours.mean(0) * (1 - ours.mean(0))).clip(0.001)
    for name, found in sides.items():
        runs, seconds = np.array(found["runs"]), found["warm"] / RUNS
        noise = runs.var(0, ddof=1) / variance
        gap = np.abs(runs.mean(0) - ours.mean(0)) / np.sqrt((runs.var(0, ddof=1) + ours.var(0, ddof=1)) / RUNS)
        rows.append(
            {
                "Method": name,
                "A run, s": seconds,
                "Mean size": f"{runs.sum(1).mean():.3f} ± {runs.sum(1).std(ddof=1) / RUNS**0.5:.3f}",
                "Seconds to an error of 0.02 sd": seconds * noise.mean() / 0.02**2,
                "Smallest effective draws a second": 1 / (seconds * noise.max()),
                "Largest gap, standard errors": gap.max(),
                "Peak MB": found["peak"],
            }
        )
    rate = "Smallest effective draws a second"
    show(
        "B5, inclusion probabilities of 41 regressors, one core",
        [row | {"Ratio": rows[0][rate] / row[rate]} for row in rows],
    )


def by_rows(regressors):
    one_core()
    import pandas as pd

    import priorscope as ps

    def seconds(rows):
        x = np.random.default_rng(0).standard_normal((rows, regressors + 1))
        frame = pd.DataFrame(x[:, 1:]).add_prefix("x").assign(y=x[:, 0] + x[:, 1:6].sum(1) / 2)
        return timed(lambda: ps.fit(ps.models.bma("y ~ .", frame)))[0]

    seconds(1000)
    yield {"small": seconds(100_000), "large": seconds(1_000_000)}


def growth():
    rows = []
    for regressors in (15, 41):
        found = in_process("bma", "by_rows", regressors)
        row = {"Regressors": regressors, "100,000 rows, s": found["small"], "A million, s": found["large"]}
        rows.append(row | {"Ratio": found["large"] / found["small"], "Peak MB": found["peak"]})
    show("B7, building and fitting a model average, one core", rows)


def main():
    if has_r("BMS"):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "growth.csv")
            export = 'data(datafls, package = "BMS"); write.csv(datafls, commandArgs(TRUE)[1], row.names = FALSE)'
            run(["Rscript", "-e", export, str(path)])
            enumeration(path)
            sampling(path)
    growth()
