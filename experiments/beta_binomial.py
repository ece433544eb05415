"""Jacobi et al.'s Beta-Binomial surface with its vector field, and their Example 1, against the closed forms.

    python experiments/beta_binomial.py --out beta-binomial

Example 1 follows the posterior mean as both prior counts grow together. It starts from four fits, adds the one where
the emulator is least sure, and then adds derivatives. The paper does not print its sample: 7 successes in 11 trials
give its two quoted means.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from matplotlib.figure import Figure
from scipy import optimize, stats
from script_tools import arguments, write_table

import priorscope as ps

A, B = "p.concentration1", "p.concentration0"
LIMITS = (0.1, 30.0)  # of Example 1


def bernoulli(y):
    numpyro.sample("y", dist.Bernoulli(numpyro.sample("p", dist.Beta(1.0, 1.0))), obs=y)


def symmetric(y, count=1.0):
    numpyro.sample("y", dist.Bernoulli(numpyro.sample("p", dist.Beta(count, count))), obs=y)


def exact_variance(a, b):
    return stats.beta(a + 2, b + 1).var()


def variance_surface(out, tolerance):
    """The paper's Figure 1: the posterior variance after the outcomes 1, 0, 1."""
    model, region = ps.from_numpyro(bernoulli, (np.array([1, 0, 1]),)), dict.fromkeys((A, B), (0.1, 10))
    surface = ps.manifold(model, region, "var(p)", tolerance)
    print(surface, end="\n\n")
    ends, rows = surface.range().squeeze(), []
    for end, sign in (("min", 1), ("max", -1)):
        found = optimize.minimize(lambda x, sign=sign: sign * exact_variance(*x), (1, 1), bounds=region.values())
        rows.append((end, ends[end].item(), ends[f"{end}_se"].item(), sign * found.fun))
    for a, b in ((1, 1), (5, 5), (1, 0.1), (5, 0.1)):
        local = ps.sensitivity(model.with_prior({A: a, B: b}), "var(p)", precision=tolerance / 2).data.squeeze()
        rows.append((f"value at ({a}, {b})", local["value"].item(), local["mcse"].item(), exact_variance(a, b)))
        slopes = optimize.approx_fprime(np.array([a, b], float), lambda x: exact_variance(*x))
        for name, label, slope in zip("ab", (A, B), slopes, strict=True):
            entry = local.sel(hyper=label)
            rows.append(
                (f"slope in {name} at ({a}, {b})", entry["jacobian"].item(), entry["jacobian_mcse"].item(), slope)
            )

    ascent = ps.explore(model.with_prior({A: 10, B: 5}), "var(p)", steps=10).data["priors"].to_pandas().loc[0:]
    field = surface.plot("field")
    field.axes[0].plot(ascent[A], ascent[B], "o-", color="crimson", markersize=4)
    field.savefig(out / "field.png")
    surface.plot("surface").savefig(out / "surface.png")
    return pd.DataFrame(rows, columns=["var(p)", "value", "se", "exact"])


def example_1(figure, axis):
    """The paper's Figure 2, on its linear axis or on the log axis that a positive hyperparameter gets by default."""
    model = ps.from_numpyro(symmetric, (np.repeat([1, 0], [7, 4]),), hypers={"count": 1.0})
    space = {"linear": np.linspace, "log": np.geomspace}[axis]
    first, counts = space(*LIMITS, 4), space(*LIMITS, 300)
    exact = (7 + counts) / (11 + 2 * counts)

    def emulate(fits, gradients):
        design = {"start": {"count": fits}, "max_fits": len(fits), "gradients": gradients}
        if axis == "log":
            curve = ps.manifold(model, {"count": LIMITS}, "mean(p)", **design)
        else:
            curve = ps.spectrum(model, lambda count: {"count": count}, "mean(p)", limits=LIMITS, name="count", **design)
        return curve.data, curve.predict({"count": counts}).squeeze("statistic")

    stages = {"four fits": emulate(first, False)}
    chosen = counts[stages["four fits"][1]["se"].values.argmax()]
    stages["and the least certain point"] = emulate([*first, chosen], False)
    stages["and derivatives"] = emulate([*first, chosen], True)

    rows = []
    for axes, (stage, (fits, curve)) in zip(figure.subplots(1, 3, sharey=True), stages.items(), strict=True):
        value, band = curve["value"].values, 1.96 * curve["se"].values
        axes.fill_between(counts, value - band, value + band, alpha=0.25, linewidth=0, label="95% band")
        axes.plot(counts, value, label="emulator")
        axes.plot(counts, exact, "k--", linewidth=1, label="exact")
        axes.plot(fits["priors"], fits["value"], "ko", markersize=4, label="fits")
        axes.axvline(chosen, color="crimson", linewidth=0.8, label="least certain after four fits")
        axes.set(title=stage.capitalize(), xlabel="both prior counts", xscale=axis)
        covered = np.mean(np.abs(value - exact) < band)
        rows.append((axis, stage, np.mean((value - exact) ** 2), 2 * band.mean(), covered))
    figure.axes[0].set_ylabel("mean(p)")
    return pd.DataFrame(rows, columns=["axis", "stage", "mse", "band width", "covered"])


def main():
    options = arguments(__doc__, "a looser tolerance")
    figure = Figure(figsize=(12, 7.4), dpi=130, layout="constrained")
    tables = {
        "variance": variance_surface(options.out, 0.02 if options.quick else 0.005),
        "example_1": pd.concat(map(example_1, figure.subfigures(2), ("linear", "log"), strict=True)),
    }
    figure.axes[2].legend(frameon=False, fontsize=9)
    figure.savefig(options.out / "example_1.png")
    for name, table in tables.items():
        write_table(options.out, name, table, index=False)


if __name__ == "__main__":
    main()
