"""Stavrakoudis's evidence estimators side by side, with the harmonic mean failing beside them.

    python experiments/harmonic_mean.py --out harmonic

The data are the text's own, and its conjugate prior gives the exact answer. The harmonic mean hardly notices a wider
prior, since it sees the prior only through the posterior's draws. The text's Savage-Dickey ratio against a quadratic
term follows, over that term's prior.
"""

import numpy as np
import pandas as pd
from lecture_data import regression
from scipy import special
from script_tools import arguments, panels, write_surface, write_table

import priorscope as ps

PRIOR = {"beta.loc": 0, "beta.scale": 10, "sigma2.concentration": 2, "sigma2.rate": 1}
METHODS = ["bridge", "chib", "gelfand-dey", "laplace-metropolis", "importance", "smc"]
PRINTED_ERRORS = {"harmonic mean": 8.635, "chib": 0.0, "bridge": -0.001, "smc": -0.055}
SCALES = [1, 10, 100, 1000]


def harmonic_mean(model, runs):
    """Its mean over independent runs of 4,000 draws, and the standard error that their spread suggests."""
    estimates = []
    for seed in range(runs):
        terms = ps.fit(model, seed=seed).extended("log_likelihood").draws["log_likelihood"]["y"]
        log_likelihood = terms.values.sum(-1).ravel()
        estimates.append(np.log(len(log_likelihood)) - special.logsumexp(-log_likelihood))
    return np.mean(estimates), np.std(estimates, ddof=1) / np.sqrt(runs)


def estimators(model, methods, runs):
    exact, rows = ps.evidence(model).data["log_evidence"].item(), {"harmonic mean": (*harmonic_mean(model, runs), True)}
    for method in methods:
        data = ps.evidence(model, method).data
        rows[method] = data["log_evidence"].item(), data["mcse"].item(), data["ok"].item()
    table = pd.DataFrame(rows.values(), pd.Index(rows, name="method"), ["value", "mcse", "ok"])
    return table.assign(exact=exact, error=table["value"] - exact)


def plot_estimators(model, table):
    figure, (axes,) = panels(1, 5.4)
    scales = np.geomspace(0.3, 2000, 60)
    axes.semilogx(scales, ps.sweep(model, {"beta.scale": scales}, "log_evidence").data["value"], "k", label="exact")
    for method, marker in (("bridge", "o"), ("harmonic mean", "s")):
        rows = table.xs(method, level="method")
        axes.errorbar(rows.index, rows["value"], 2 * rows["mcse"], fmt=marker, label=f"{method}, ± 2 se")
    axes.set(xlabel="beta.scale", ylabel="log evidence")
    axes.legend(frameon=False)
    return figure


def main():
    options = arguments(__doc__, "fewer runs, two of the sound estimators, and a coarser surface")
    model = ps.models.linear("y ~ x", regression(), PRIOR, conjugate=True)
    effort = (METHODS[:2], 4) if options.quick else (METHODS, 20)
    tables = {scale: estimators(model.with_prior({"beta.scale": scale}), *effort) for scale in SCALES}
    tables[PRIOR["beta.scale"]]["printed_error"] = pd.Series(PRINTED_ERRORS)
    write_table(options.out, "estimators", table := pd.concat(tables, names=["beta.scale"]))
    plot_estimators(model, table).savefig(options.out / "estimators.png")

    data = regression().assign(square=lambda frame: frame["x"] ** 2)
    rivals = {
        name: ps.models.linear(f"y ~ {terms}", data, PRIOR) for name, terms in (("line", "x"), ("curve", "x + square"))
    }
    ratio = ps.evidence(rivals["curve"], at={"beta[square]": 0}).data
    odds = np.exp(ratio["log_bayes_factor"].item())
    row = {"value": odds, "mcse": odds * ratio["log_bayes_factor_mcse"].item(), "ok": ratio["ok"].item()}
    row |= {"printed": 63.87, "printed_python": 59.95}
    write_table(options.out, "odds", pd.DataFrame(row, pd.Index(["savage-dickey"], name="method")))
    statistic, region = (
        "log_bayes_factor(line,curve)",
        {"beta.loc[square]": (-0.3, 0.3), "beta.scale[square]": (0.05, 100)},
    )
    surface = ps.manifold(rivals, region, statistic, 0.1 if options.quick else 0.02)
    write_surface(options.out, "odds_surface", surface, levels={statistic: [0]})


if __name__ == "__main__":
    main()
