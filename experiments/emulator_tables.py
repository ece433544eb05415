"""Jacobi et al.'s Tables 3 to 5: a neural network as a rival, more dimensions, and derivatives against more fits.

    python experiments/emulator_tables.py --out emulators

The paper's design is not in its text, so this one is our own: a conjugate regression on p correlated regressors, with
each coefficient's prior scale as an axis. The first five posterior means are sampled and emulated, and their closed
form gives the errors.
"""

import itertools
import time
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from neural_network import predict_with_networks
from scipy.stats import qmc
from script_tools import arguments, write_table

import priorscope as ps

ROWS, STATISTICS, TESTS = 100, 5, 1000
SCALES = (0.1, 1.0)


class Problem:
    def __init__(self, size):
        random, names = np.random.default_rng(0), [f"x{at + 1}" for at in range(size)]
        x = random.standard_normal((ROWS, size)) + 0.5 * random.standard_normal((ROWS, 1))
        y = x @ np.full(size, 0.5) + random.standard_normal(ROWS)
        data, prior = dict(zip(names, x.T, strict=True), y=y), {"beta.loc": 0, "beta.scale": 0.3}
        self.model = ps.models.linear(f"y ~ 0 + {' + '.join(names)}", data, prior, conjugate=True)
        self.region = {f"beta.scale[{name}]": SCALES for name in names}
        self.statistics = [f"mean(beta[{name}])" for name in names[:STATISTICS]]
        self.tests = random.random((TESTS, size))
        precisions = x.T @ x + np.eye(size) / self.priors(self.tests).to_numpy()[:, None] ** 2
        self.exact = np.linalg.solve(precisions, x.T @ y)[:, :STATISTICS]

    def priors(self, cube):
        return pd.DataFrame(SCALES[0] * (SCALES[1] / SCALES[0]) ** cube, columns=list(self.region))

    def emulate(self, cube=None, **options):
        """On these rows of the unit cube alone, or else by active learning."""
        if cube is not None:
            options |= {"start": self.priors(cube), "max_fits": len(cube), "draws": 2048}
        return ps.manifold(self.model, self.region, self.statistics, method="gibbs", **options)

    def squared_errors(self, surface):
        return (surface.predict(self.priors(self.tests))["value"].values - self.exact) ** 2

    def measure(self, cube=None, **options):
        began = time.process_time()
        surface = self.emulate(cube, **options)
        seconds, squares = time.process_time() - began, self.squared_errors(surface).mean(1)
        return {
            "p": len(self.region),
            "fits": surface.data.sizes["point"],
            "mse": squares.mean(),
            "mse se": squares.std() / np.sqrt(TESTS),
            "cpu seconds": seconds,
            "validated": surface.converged,
            "fits ok": bool(surface.data["ok"].all()),
        }


def against_networks(widths, starts):
    """Table 3: mean squared errors by statistic, on a grid and on as many evenly spread points."""
    problem, grid, rows = Problem(5), np.array(list(itertools.product((0, 0.5, 1), repeat=5))), {}
    for design, cube in (("grid", grid), ("Halton", qmc.Halton(5, rng=0).random(len(grid)))):
        plain = problem.emulate(cube, gradients=False)
        rows[design, "GP"] = problem.squared_errors(plain).mean(0)
        rows[design, "GP with derivatives"] = problem.squared_errors(problem.emulate(cube)).mean(0)
        networks = np.array(
            [
                predict_with_networks(cube, values, problem.tests, widths, starts)
                for values in plain.data["value"].values.T
            ]
        )
        # As in the paper, the test points themselves choose the best network.
        rows[design, "best network"] = np.nanmin(np.mean((networks - problem.exact.T[:, None]) ** 2, axis=2), axis=1)
    table = pd.DataFrame(rows, problem.statistics).T.rename_axis(["design", "emulator"])
    return table.assign(mse=table.mean(axis=1)).reset_index()


def by_dimension(sizes):
    """Table 4, at the default tolerance. The times include compilation."""
    return pd.DataFrame(Problem(size).measure() for size in sizes)


def derivatives_or_fits(sizes, counts):
    """Table 5. The times leave out compilation, which the smallest designs would otherwise pay for."""
    rows = []
    for size in sizes:
        problem, design = Problem(size), qmc.Halton(size, rng=0).random(counts[-1])
        for gradients in (False, True):
            problem.emulate(design[:3], gradients=gradients)
            for count in counts[:1] if gradients else counts:
                rows.append({"derivatives": gradients, **problem.measure(design[:count], gradients=gradients)})
    return pd.DataFrame(rows).drop(columns="validated")


def draw_trade_off(table):
    figure = Figure(figsize=(10, 4), dpi=130, layout="constrained")
    for axes, cost in zip(figure.subplots(1, 2, sharey=True), ("fits", "cpu seconds"), strict=True):
        for size, rows in table.groupby("p"):
            (line,) = axes.loglog(cost, "mse", "o-", data=rows[~rows["derivatives"]], label=f"p = {size}")
            axes.loglog(
                cost, "mse", "*", data=rows[rows["derivatives"]], color=line.get_color(), markersize=13, label=""
            )
        axes.set_xlabel(cost)
    figure.axes[0].set_ylabel("mean squared error")
    figure.axes[1].legend(frameon=False, title="stars: with derivatives")
    return figure


def main():
    options = arguments(__doc__, "two networks, and ten dimensions at most")

    keep = partial(write_table, options.out, index=False)
    keep("networks", against_networks([6], 2) if options.quick else against_networks(range(2, 11), 10))
    keep("dimensions", by_dimension((5, 10) if options.quick else (5, 10, 20, 40)))
    sizes, counts = ((10,), (100, 300)) if options.quick else ((10, 20, 30), (100, 500, 1000, 2000))
    keep("derivatives", trade_off := derivatives_or_fits(sizes, counts))
    draw_trade_off(trade_off).savefig(options.out / "derivatives.png")


if __name__ == "__main__":
    main()
