"""Stavrakoudis's TVP-VAR: how much of the coefficient's drift is put there by the prior's k_Q?

    python experiments/tvp_drift.py --out tvp

The data are the text's own, and so are the three values of k_Q. It ran R's bvarsv, whose other defaults are matched.
"""

import numpy as np
import pandas as pd
from lecture_data import drifting_var
from script_tools import arguments, panels, write_surface, write_table

import priorscope as ps

MEASURES = ["path sd", "path correlation", "volatility correlation"]
PRINTED = {0.01: (0.0007, 0.764, 0.988), 0.05: (0.0145, 0.895, 0.989), 0.1: (0.0334, 0.888, 0.989)}
BVARSV = {"k_W": 0.005, "k_sigma": 0.25}  # its walk is in the log variance, and ours in the log sd
CHAINS = 8


def paths(fit):
    """Draws of the first equation's own lag, and each chain's mean of its variance."""
    posterior = fit.draws["posterior"]
    return posterior["beta"].values[:, :, 0, 0], np.mean(posterior["volatility"].values[:, :, 0] ** 2, axis=1)


def measures(own_lag, variance, truth):
    """The text's measures of the posterior mean paths, with errors from a jackknife over the chains."""
    means = own_lag.mean(1)

    def of(chains):
        path, height = means[chains].mean(0), np.log(variance[chains].mean(0))
        return (
            path.std(ddof=1),
            np.corrcoef(path, truth["own_lag"])[0, 1],
            np.corrcoef(height, truth["log_variance"])[0, 1],
        )

    mcse = np.sqrt(CHAINS - 1) * np.std([of(others) for others in ~np.eye(CHAINS, dtype=bool)], axis=0)
    return pd.DataFrame({"value": of(slice(None)), "mcse": mcse}, pd.Index(MEASURES, name="measure"))


def drift_curve(model, truth):
    """Over k_Q: all coefficients' drift, the own lag at its true peak and trough, and the volatility at the trough."""
    peak, trough = truth["own_lag"].idxmax(), truth["own_lag"].idxmin()
    quantities = ["drift", f"beta[y1,L1.y1,{peak}]", f"beta[y1,L1.y1,{trough}]", f"volatility[y1,{trough}]"]
    return ps.manifold(
        model, {"k_Q": (0.01, 0.3)}, [f"mean({name})" for name in quantities], 0.1, draws=2048, max_fits=24
    )


def main():
    options = arguments(__doc__, "fewer draws, two values of k_Q, and no curve")
    data = drifting_var()
    model = ps.models.tvp_var(data[["y1", "y2"]], lags=1, prior=BVARSV, horizon=1)
    drifts, tables = list(PRINTED)[:: 2 if options.quick else 1], {}
    figure, grid = panels(len(drifts))
    for axes, k_q in zip(grid, drifts, strict=True):
        fit = ps.fit(model.with_prior({"k_Q": k_q}), 256 if options.quick else 1024, CHAINS)
        own_lag, variance = paths(fit)
        truth = data[-own_lag.shape[-1] :]
        tables[k_q] = measures(own_lag, variance, truth).assign(ok=fit.converged, printed=PRINTED[k_q])
        axes.fill_between(truth.index, *np.quantile(own_lag, [0.05, 0.95], axis=(0, 1)), alpha=0.25, label="90% band")
        axes.plot(truth.index, own_lag.mean((0, 1)), label="posterior mean")
        axes.plot(truth["own_lag"], color="black", linewidth=1, label="truth")
        axes.set(title=f"k_Q = {k_q}", xlabel="period", ylim=(0.2, 1))
    grid[0].set_ylabel("own lag of y1")
    grid[0].legend(frameon=False, loc="lower left")
    figure.savefig(options.out / "paths.png")
    write_table(options.out, "paths", pd.concat(tables, names=["k_Q"]))
    if not options.quick:
        write_surface(options.out, "drift_curve", drift_curve(model, truth))


if __name__ == "__main__":
    main()
