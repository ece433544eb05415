"""Jacobi et al.'s Example 2: a slope's posterior mean over its prior mean and variance, from 64 fits and from 187.

    python experiments/heteroskedastic_regression.py --out heteroskedastic

The paper's design is not in its text, so this one is our own. Each row's precision has a gamma factor of mean 1 and
variance rho. Integrating the factors out leaves Student errors, and quadrature then gives the exact surface.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from matplotlib.figure import Figure
from numpyro.distributions import constraints
from scipy import special, stats
from script_tools import arguments, write_table

import priorscope as ps

RHOS, STATISTIC = (0.125, 0.177, 0.25), "mean(slope)"
REGION = {"slope_mean": (-4.0, 4.0), "slope_variance": (0.1, 10.0)}
DESIGNS = {
    "space-filling": {"gradients": False, "active": False},
    "active": {"gradients": False},
    "active, with derivatives": {},
}


def regression(x, y, slope_mean=0.0, slope_variance=1.0, rho=RHOS[-1]):
    intercept = numpyro.sample("intercept", dist.Normal(0, 10))
    slope = numpyro.sample("slope", dist.Normal(slope_mean, jnp.sqrt(slope_variance)))
    sigma2 = numpyro.sample("sigma2", dist.InverseGamma(2.0, 2.0))
    numpyro.sample("y", dist.StudentT(2 / rho, intercept + slope * x, jnp.sqrt(sigma2)), obs=y)


def simulate(rows=30):
    random = np.random.default_rng(0)
    x, precision = random.standard_normal(rows), random.gamma(1 / RHOS[-1], RHOS[-1], rows)
    return x, 1 + x + 2 * random.standard_normal(rows) / np.sqrt(precision)


def exact(x, y, rho, points):
    """The slope's posterior mean and sd at each point, from a grid over all three parameters."""
    slopes, intercepts, variances = np.linspace(-7, 7, 141), np.linspace(-4, 6, 51)[:, None], np.geomspace(0.3, 90, 40)
    others = stats.norm.logpdf(intercepts, 0, 10) + stats.invgamma.logpdf(variances, 2, scale=2) + np.log(variances)

    def log_likelihood(slope):
        rows = stats.t.logpdf((y - slope * x)[:, None, None], 2 / rho, intercepts, np.sqrt(variances))
        return special.logsumexp(rows.sum(0) + others)

    mean, variance = (np.asarray(points[label])[:, None] for label in REGION)
    weights = special.softmax(list(map(log_likelihood, slopes)) - (slopes - mean) ** 2 / (2 * variance), axis=1)
    return weights @ slopes, np.sqrt(weights @ slopes**2 - (weights @ slopes) ** 2)


def grid(means, variances):
    axes = np.linspace(*REGION["slope_mean"], means), np.geomspace(*REGION["slope_variance"], variances)
    return pd.MultiIndex.from_product(axes, names=list(REGION)).to_frame(index=False)


def score(surface, points, truth):
    """Errors in posterior sds. ``uncertainty``, the largest standard error, is the paper's own measure."""
    predicted = surface.predict(points).squeeze("statistic")
    miss, se = np.abs(predicted["value"].values - truth[0]) / truth[1], predicted["se"].values / truth[1]
    return {
        "fits": surface.data.sizes["point"],
        "rms error": np.sqrt(np.mean(miss**2)),
        "largest error": miss.max(),
        "uncertainty": se.max(),
        "covered": np.mean(miss < 1.96 * se),
        "fits ok": bool(surface.data["ok"].all()),
    }


def draw_surfaces(surfaces):
    figure, points = Figure(figsize=(4.4 * len(surfaces), 4.2), dpi=130, layout="constrained"), grid(25, 25)
    mean, variance = points.to_numpy().T.reshape(2, 25, 25)
    for at, (rho, surface) in enumerate(surfaces.items()):
        axes = figure.add_subplot(1, len(surfaces), at + 1, projection="3d")
        value = surface.predict(points)["value"].values.reshape(25, 25)
        axes.plot_surface(mean, np.log10(variance), value, cmap="viridis")
        axes.set(title=f"{STATISTIC} at rho = {rho}", xlabel="prior mean", ylabel="prior variance")
        axes.set_xticks([-4, -2, 0, 2, 4])
        axes.set_yticks([-1, 0, 1], ["0.1", "1", "10"])
        axes.view_init(24, -130)
        axes.set_box_aspect(None, zoom=0.9)
    return figure


def draw_designs(shown, table):
    figure = Figure(figsize=(13, 4), dpi=130, layout="constrained")
    *panels, errors = figure.subplots(1, 3)
    for axes, (name, surface) in zip(panels, shown.items(), strict=True):
        axes.plot(*surface.data["priors"].values.T, "o", markersize=3.5)
        title = f"{name.capitalize()}: {surface.data.sizes['point']} fits"
        axes.set(title=title, xlabel="prior mean", ylabel="prior variance", yscale="log")
    for name, rows in table.groupby("design", sort=False):
        (line,) = errors.loglog(rows["fits"], rows["rms error"], "o-", label=name)
        errors.loglog(rows["fits"], rows["uncertainty"], "^:", color=line.get_color())
    ticks = table["fits"].unique()
    errors.set(title="RMS error (solid) and largest se (dotted)", xlabel="fits", ylabel="posterior sds")
    errors.set_xticks(ticks, ticks)
    errors.set_xticks([], minor=True)
    errors.legend(frameon=False, fontsize=8)
    return figure


def main():
    options = arguments(__doc__, "one value of rho, and a grid of 7 by 9 against 24 fits")
    x, y = simulate()
    hypers = {"slope_mean": 0.0, "slope_variance": 1.0, "rho": RHOS[-1]}
    positive = dict.fromkeys(("slope_variance", "rho"), constraints.positive)
    model = ps.from_numpyro(regression, (x, y), hypers=hypers, constraints=positive)
    uniform = np.random.default_rng(1).random((2, 1000))
    points = {"slope_mean": 8 * uniform[0] - 4, "slope_variance": 0.1 * 100 ** uniform[1]}

    truths = {rho: exact(x, y, rho, points) for rho in (RHOS[-1:] if options.quick else RHOS)}
    surfaces = {rho: ps.manifold(model.with_prior({"rho": rho}), REGION, STATISTIC) for rho in truths}
    by_rho = pd.DataFrame(
        {"rho": rho, "converged": surface.converged, **score(surface, points, truths[rho])}
        | surface.range()[["min", "min_se", "max", "max_se"]].to_pandas().iloc[0].to_dict()
        for rho, surface in surfaces.items()
    )

    def spend(fits, **design):
        # A tolerance out of reach spends the whole budget, and fixed draws make all fits cost the same.
        return ps.manifold(model, REGION, STATISTIC, 1e-9, max_fits=fits, draws=2048, **design)

    budgets, lattice = ((24,), grid(7, 9)) if options.quick else ((16, 24, 40, 64), grid(11, 17))
    rivals = {(name, fits): spend(fits, **design) for name, design in DESIGNS.items() for fits in budgets}
    rivals["grid", len(lattice)] = spend(len(lattice), start=lattice, gradients=False)
    designs = pd.DataFrame(
        {"design": name, **score(surface, points, truths[RHOS[-1]])} for (name, _), surface in rivals.items()
    )

    shown = {"grid": rivals["grid", len(lattice)], "active": rivals["active", budgets[-1]]}
    draw_surfaces(surfaces).savefig(options.out / "surfaces.png")
    draw_designs(shown, designs).savefig(options.out / "designs.png")
    for name, table in (("surfaces", by_rho), ("designs", designs)):
        write_table(options.out, name, table, index=False)


if __name__ == "__main__":
    main()
