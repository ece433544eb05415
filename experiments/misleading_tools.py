"""Where power-scaling and single-fit reweighting mislead, beside priorscope's answers and those of quadrature.

    python experiments/misleading_tools.py --out misleading

Power-scaling's derivative is the posterior covariance of a quantity with the log prior. Reweighting uses ArviZ's
Pareto-smoothed weights, and is usually trusted while their k is under 0.7.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from arviz_stats.base import array_stats
from scipy import optimize, special, stats
from script_tools import arguments, panels, write_table

import priorscope as ps

EFFECTS, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
PRIOR, BEDROOMS, LEVEL = ps.datasets.WINDSOR_PRIOR, 2, 0.95
MEANS = np.linspace(-10000, 5000, 61)
COLUMNS = ["value", "mcse", "ok", "exact"]


def slope(function, at):
    return (function(at + 1e-4) - function(at - 1e-4)) / 2e-4


def derivative(result, hyper, factor=1):
    entry = result.data.sel(hyper=hyper).squeeze()
    return factor * entry["jacobian"].item(), factor * entry["jacobian_mcse"].item(), result.converged


def covariance(fit, quantity, log_prior):
    """Power-scaling's derivative of a mean, from draws by chain."""
    products = (quantity - quantity.mean()) * (log_prior - log_prior.mean())
    return products.mean(), array_stats.mcse(products).item(), fit.converged


def binding_bound(axes):
    """theta ~ Uniform(0, b) at b = 1, and one observation of 3 with unit noise."""

    def model():
        numpyro.sample("y", dist.Normal(numpyro.sample("theta", dist.Uniform(0.0, 1.0)), 1.0), obs=3.0)

    def exact(bound):
        return stats.truncnorm.mean(-3, bound - 3, loc=3)

    bounded, bounds = ps.from_numpyro(model), np.linspace(0.5, 6, 56)
    swept = ps.sweep(bounded, {"theta.high": bounds[::5]}, "mean(theta)").data
    axes.plot(bounds, exact(bounds), "k", label="exact")
    axes.plot(bounds[::5], swept["value"], "o", label="priorscope")
    axes.axhline(exact(1), color="C3", linestyle="--", label="power-scaling: no effect")
    axes.set(title="A binding uniform prior", xlabel="upper bound", ylabel="posterior mean", ylim=(0, 3.2))
    axes.legend(frameon=False, loc="center right", bbox_to_anchor=(1, 0.35), fontsize=9)
    return {
        "power-scaling": (*derivative(ps.power_scaling(bounded, "mean(theta)"), "prior.power"), 0.0),
        "ps.sensitivity, in the bound": (
            *derivative(ps.sensitivity(bounded, "mean(theta)"), "theta.high"),
            slope(exact, 1),
        ),
    }


def schools():
    mu, tau = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfNormal(5.0))
    with numpyro.plate("schools", 8):
        numpyro.sample("y", dist.Normal(mu + tau * numpyro.sample("z", dist.Normal(0, 1)), ERRORS), obs=EFFECTS)


def exact_tau(scale=5.0, top=1.0, effects=1.0, centred=False):
    """The mean of tau, with the priors of mu and tau to the power ``top``, and the schools' to ``effects``."""
    tau = (np.arange(4000) + 0.5) / 100
    variances = ERRORS**2 + tau[:, None] ** 2 / effects
    precision, pull = top / 25 + np.sum(1 / variances, 1), np.sum(EFFECTS / variances, 1)
    misfit = np.sum(np.log(variances) + EFFECTS**2 / variances, 1) + np.log(precision) - pull**2 / precision
    # A centred school's density has a factor 1/tau, which is powered too.
    weights = special.softmax(-0.5 * (misfit + top * (tau / scale) ** 2)) * tau ** (8 * (1 - effects) * centred)
    return weights @ tau / weights.sum()


def eight_schools(axes, draws):
    """Both forms have one posterior, so the centred log prior is taken at draws that have no funnel to cross."""
    model = ps.from_numpyro(schools)
    fit = ps.fit(model, draws)
    mu, tau, z = (fit.draws["posterior"][name].values for name in ("mu", "tau", "z"))
    plain = stats.norm.logpdf(mu, 0, 5) + stats.halfnorm.logpdf(tau, 0, 5) + stats.norm.logpdf(z).sum(-1)
    rows = {
        "power-scaling every site, centred": (
            *covariance(fit, tau, plain - 8 * np.log(tau)),
            slope(lambda power: exact_tau(5, power, power, centred=True), 1),
        ),
        "power-scaling every site, non-centred": (
            *covariance(fit, tau, plain),
            slope(lambda power: exact_tau(5, power, power), 1),
        ),
        "ps.power_scaling": (
            *derivative(ps.power_scaling(fit, "mean(tau)"), "prior.power"),
            slope(lambda power: exact_tau(5, power), 1),
        ),
        "ps.sensitivity, in the log scale": (
            *derivative(ps.sensitivity(fit, "mean(tau)"), "tau.scale", 5),
            5 * slope(exact_tau, 5),
        ),
    }
    powers = np.linspace(0.9, 1.1, 21)
    axes.plot(powers, [exact_tau(5, each, each, True) for each in powers], "C3", label="every site, centred")
    axes.plot(powers, [exact_tau(5, each, each) for each in powers], "C3--", label="every site, non-centred")
    axes.plot(powers, [exact_tau(5, each) for each in powers], "C0", label="top-level sites, either form")
    axes.set(title="Eight schools", xlabel="power of the prior", ylabel="posterior mean of tau", xticks=powers[::5])
    axes.legend(frameon=False, fontsize=9)
    return rows


def exact_windsor():
    """P(beta[bedrooms] > 0) as a function of its prior mean. Given sigma2 the posterior is normal."""
    houses = ps.datasets.windsor()
    x = houses.assign(one=1)[["one", "lotsize", "bedrooms", "bathrooms", "stories"]].to_numpy(float)
    sigma2, scales = np.geomspace(2e8, 6e8, 400), np.array(PRIOR["beta.scale"], float)
    covariances = np.linalg.inv(x.T @ x / sigma2[:, None, None] + np.diag(scales**-2))
    heights = np.linalg.slogdet(covariances)[1] / 2 - (len(x) / 2 + PRIOR["sigma2.concentration"]) * np.log(sigma2)

    def probability(mean):
        gap = houses["price"].to_numpy() - x @ np.where(np.arange(5) == BEDROOMS, mean, PRIOR["beta.loc"])
        shifts = covariances @ (x.T @ gap) / sigma2[:, None]
        weights = special.softmax(heights - (PRIOR["sigma2.rate"] + (gap @ gap - shifts @ (x.T @ gap)) / 2) / sigma2)
        return weights @ special.ndtr((mean + shifts[:, BEDROOMS]) / np.sqrt(covariances[:, BEDROOMS, BEDROOMS]))

    return probability


def reweighted(draws, mean):
    """The probability at another prior mean, and the weights' Pareto k."""
    loc, scale = PRIOR["beta.loc"][BEDROOMS], PRIOR["beta.scale"][BEDROOMS]
    # ArviZ takes the weights' inverses, as in leave-one-out.
    logs, shape = array_stats.psislw(stats.norm.logpdf(draws, loc, scale) - stats.norm.logpdf(draws, mean, scale))
    return special.softmax(logs) @ (draws > 0), float(shape)


def windsor_flip(axes, runs):
    """The prior mean at which P(beta[bedrooms] > 0) falls to 0.95, from each of many fits of 4,000 draws."""
    model, exact = ps.models.linear(ps.datasets.WINDSOR_FORMULA, ps.datasets.windsor(), PRIOR), exact_windsor()
    claim, label, rows = f"P(beta[bedrooms] > 0) >= {LEVEL}", "beta.loc[bedrooms]", []
    for seed in range(runs):
        draws = ps.fit(model, seed=seed).draws["posterior"]["beta"].values[..., BEDROOMS].ravel()
        curve = np.array([reweighted(draws, mean)[0] for mean in MEANS[:-1]])
        axes.plot(MEANS[:-1], curve, "C3", linewidth=0.6, alpha=0.5, label=None if seed else "reweighting, by seed")
        flip = np.interp(LEVEL, curve, MEANS[:-1], left=np.nan)
        check = ps.check(model, claim, {label: (-10000, 10000)}, bayes_factors=False, seed=seed)
        shape = reweighted(draws, np.fmax(flip, MEANS[0]))[1]  # at the far end, if no flip was found
        rows.append((flip, shape, *check.flips[[label, "se"]].squeeze(), check.converged))
    table = pd.DataFrame(rows, pd.RangeIndex(runs, name="seed"), ["reweighted", "pareto_k", "check", "se", "ok"])
    axes.plot(MEANS, list(map(exact, MEANS)), "k", label="exact")
    axes.plot(table["check"], [LEVEL] * runs, "o", label="priorscope's flips")
    axes.axhline(LEVEL, color="grey", linewidth=0.7)
    axes.set(title="The Windsor flip", xlabel=label, ylabel="P(beta[bedrooms] > 0)", ylim=(0.7, 1.005))
    axes.set_xticks(MEANS[::20])
    axes.legend(frameon=False, loc="lower right", fontsize=9)
    return table.assign(exact=optimize.brentq(lambda mean: exact(mean) - LEVEL, *MEANS[[0, -1]]))


def main():
    options = arguments(__doc__, "fewer draws and seeds")
    figure, grid = panels(3)
    cases = {"uniform": binding_bound(grid[0]), "schools": eight_schools(grid[1], 4000 if options.quick else 25000)}
    tables = {case: pd.DataFrame(rows.values(), list(rows), COLUMNS) for case, rows in cases.items()}
    write_table(options.out, "derivatives", pd.concat(tables, names=["case", "method"]))
    write_table(options.out, "flips", windsor_flip(grid[2], 6 if options.quick else 20))
    figure.savefig(options.out / "misleading.png")


if __name__ == "__main__":
    main()
