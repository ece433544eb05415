"""Zeithammer and Lenk's simulations with absent dimensions, and the prior behind a covariance that is never seen.

    python experiments/absent_dimensions.py --out absent

The parameters and sizes are theirs, but the draws and the priors are ours. So compare the posterior sds with theirs,
and the means with the truth.
"""

import absent_designs as designs
import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from script_tools import arguments, panels, write_surface, write_table

import priorscope as ps

UPPER = np.triu_indices(3)
PRINTED = {  # means and sds of beta, and of the upper triangle of Sigma
    "A": (
        [1.057, -0.958, 0.990, 0.622, -0.445, 1.358, 0.132, 0.809],
        [0.036, 0.033, 0.074, 0.078, 0.059, 0.105, 0.080, 0.062],
    ),
    "B": (
        [1.062, -0.953, 0.900, 0.586, 0.072, 1.517, 0.100, 0.724],
        [0.042, 0.040, 0.082, 0.076, 0.451, 0.096, 0.064, 0.065],
    ),
}
PRINTED_UNITS = {
    "printed_correlation": [0.972, 0.732, 0.692, 0.864, 0.998, 0.969],
    "printed_rmse": [1.824, 1.970, 2.140, 2.319, 0.364, 0.662],
}


def regression(name, formula=designs.FORMULA, **options):
    return ps.models.multivariate_regression(formula, designs.simulation(name, **options), "unit", "dimension")


def recovery(fit, truth):
    return fit.summary()[["mean", "mcse_mean", "sd"]].assign(truth=truth, ok=fit.converged)


def simulations(out):
    truth, tables = np.append(designs.BETA, designs.SIGMA[UPPER]), {}
    figure, grid = panels(2)
    for axes, (name, (means, sds)) in zip(grid, PRINTED.items(), strict=True):
        fit = ps.fit(regression(name), 4000)
        tables[name] = recovery(fit, truth).assign(printed_mean=means, printed_sd=sds)
        axes.hist(fit.draws["posterior"]["Sigma"].values[..., 0, 2].ravel(), np.linspace(-1, 1, 81), density=True)
        axes.axvline(designs.SIGMA[0, 2], color="black")
        axes.set(title=f"Simulation {name}", xlabel="Sigma[1,3] (line: the truth)", ylabel="posterior density")
    write_table(out, "simulations", pd.concat(tables, names=["simulation"]))
    figure.savefig(out / "simulations.png")


def mixing(out):
    """Mean autocorrelations with four slopes, in complete data and with a third of the dimensions deleted."""
    columns, (figure, grid) = {}, panels(2)
    for name, label in (("complete", "complete"), ("A", "a third absent")):
        model = regression(name, "y ~ 0 + x1 + x2 + x3 + x4", beta=np.tile(designs.BETA, 2))
        posterior = ps.fit(model, 4000, method="gibbs").draws["posterior"]
        chains = {"beta": posterior["beta"].values, "Sigma": posterior["Sigma"].values[..., *UPPER]}
        for axes, (quantity, draws) in zip(grid, chains.items(), strict=True):
            columns[f"{quantity}, {label}"] = column = array_stats.autocorr(draws.swapaxes(1, 2)).mean((0, 1))[1:11]
            axes.plot(range(1, 11), column, "o-", label=label)
            axes.set(title=quantity, xlabel="lag", ylabel="autocorrelation of the kept draws", ylim=(-0.02, 0.2))
    grid[0].legend(frameon=False)
    write_table(out, "mixing", pd.DataFrame(columns, pd.RangeIndex(1, 11, name="lag")))
    figure.savefig(out / "mixing.png")


def hierarchy(out):
    rows, truth = designs.hierarchy()
    fit = ps.fit(ps.models.hierarchical_regression(data=rows, **designs.HIERARCHY))
    matrices = (matrix[np.triu_indices(len(matrix))] for matrix in (designs.LAMBDA, designs.UNIT_SIGMA))
    write_table(out, "hierarchy", recovery(fit, np.concatenate([designs.THETA.ravel(), *matrices])))
    means = fit.draws["posterior"]["beta_mean"].mean(["chain", "draw"]).to_pandas().set_axis(range(len(truth)))
    found = {"correlation": means.corrwith(pd.DataFrame(truth, columns=means.columns))}
    found["rmse"] = ((means - truth) ** 2).mean() ** 0.5
    write_table(out, "units", pd.DataFrame(found).rename_axis("term").assign(**PRINTED_UNITS))


def main():
    options = arguments(__doc__, "simulations A and B alone, with coarser curves")
    simulations(options.out)
    if not options.quick:
        mixing(options.out)
        hierarchy(options.out)
    region = {"Sigma.scale_matrix[1,3]": (-0.6, 0.6)}
    for name in PRINTED:
        surface = ps.manifold(regression(name), region, "mean(Sigma[1,3])", 0.1 if options.quick else 0.02)
        write_surface(options.out, f"covariance_{name}", surface)


if __name__ == "__main__":
    main()
