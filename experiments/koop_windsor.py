"""Koop's tables on the Windsor house prices, and how his odds against a bedroom effect depend on its prior.

    python experiments/koop_windsor.py --out windsor

The table numbers and printed values are those of Daniel Němec's translation of "Bayesian Econometrics".
"""

import numpy as np
import pandas as pd
from script_tools import arguments, estimates, write_surface, write_table

import priorscope as ps

HOUSES, TERMS = ps.datasets.windsor(), ["lotsize", "bedrooms", "bathrooms", "stories"]
INDEPENDENT = ps.datasets.WINDSOR_PRIOR
CONJUGATE = INDEPENDENT | {"beta.scale": np.sqrt([2.4, 6e-7, 0.15, 0.6, 0.6])}
PRINTED = {
    "3.1 conjugate": {
        "mean(beta)": [-4035.05, 5.43, 2886.81, 16965.24, 7641.23],
        "sd(beta)": [3530.16, 0.37, 1184.93, 1708.02, 997.02],
        "P(beta > 0)": [0.13, 1, 0.99, 1, 1],
    },
    "3.1 flat": {
        "mean(beta)": [-4009.55, 5.43, 2824.61, 17105.18, 7634.90],
        "sd(beta)": [3590.11, 0.37, 1210.43, 1728.18, 1004.34],
    },
    "3.3 intervals": {
        "quantile(beta, 0.025)": [-10969.27, 4.71, 559.29, 13610.20, 5682.82],
        "quantile(beta, 0.975)": [2899.17, 6.15, 5214.34, 20320.27, 9599.65],
    },
    "4.1 independent": {
        "mean(beta)": [-4119.01, 5.45, 3228.83, 16136.64, 7685.55],
        "sd(beta)": [3251.44, 0.36, 1080.46, 1605.11, 987.20],
    },
    "4.2 restricted": {
        "mean(beta)": [-5658.15, 5.50, 3571.50, 16638.59, 7454.92],
        "sd(beta)": [3011.44, 0.30, 777.15, 1671.19, 925.41],
    },
    "6.1 heteroskedastic": {
        "mean(beta)": [-5406.98, 6.1438, 3107.33, 14417.35, 7866.99],
        "sd(beta)": [2981.53, 0.4223, 1018.74, 1669.22, 929.76],
        "mean(alpha)": [0.0006, 0.6401, 0.7057, -0.3678],
        "sd(alpha)": [0.0001, 0.2907, 0.3786, 0.3087],
    },
}
PRINTED_ODDS = {"3.3 conjugate": [4.14, 0, 0.39, 0, 0], "4.1 independent": [1.39, 0, 0.18, 0, 0]}


def regression(prior, without=None, **options):
    """The model, with one term and its part of the prior dropped if ``without`` names it."""
    kept = np.array(["Intercept", *TERMS]) != without
    formula = " + ".join(["1" if kept[0] else "0", *np.array(TERMS)[kept[1:]]])
    prior = prior | {name: np.array(prior[name])[kept] for name in ("beta.loc", "beta.scale")}
    return ps.models.linear(f"price ~ {formula}", HOUSES, prior, **options)


def models(quick):
    conjugate = regression(CONJUGATE, conjugate=True)
    yield "3.1 conjugate", conjugate
    yield "3.1 flat", conjugate.with_prior({"beta.scale": 1e4, "sigma2.concentration": 1e-6, "sigma2.rate": 1e-6})
    yield "3.3 intervals", conjugate
    yield "4.1 independent", regression(INDEPENDENT)
    if not quick:
        bounds = ["lotsize > 5", "bedrooms > 2500", "bathrooms > 5000", "stories > 5000"]
        yield "4.2 restricted", regression(CONJUGATE, conjugate=True, restrictions=bounds)
        # His prior on alpha is flat; these sds are thousands of times the posterior's.
        wide = INDEPENDENT | {"alpha.scale": [1, 1e3, 1e3, 1e3]}
        yield "6.1 heteroskedastic", regression(wide, variance_formula=" + ".join(TERMS), variance_form="linear")


def posterior_table(model, printed):
    result = ps.sensitivity(model, list(printed), hypers="beta.loc[bedrooms]", draws=16384)
    return estimates(result).assign(printed=np.concatenate(list(printed.values())), unit=result.data["unit"].values)


def odds_tables(terms):
    """The odds that a coefficient is zero: from two closed forms, and by the Savage-Dickey ratio."""
    conjugate, independent, rows = regression(CONJUGATE, conjugate=True), regression(INDEPENDENT), {}
    whole = ps.evidence(conjugate).data["log_evidence"].item()
    for at, term in enumerate(["Intercept", *TERMS]):
        if term in terms:
            less = ps.evidence(regression(CONJUGATE, term, conjugate=True)).data
            ratio = ps.evidence(independent, at={f"beta[{term}]": 0}).data
            found = [
                (less["log_evidence"].item() - whole, less["mcse"].item(), less["ok"].item()),
                tuple(ratio[name].item() for name in ("log_bayes_factor", "log_bayes_factor_mcse", "ok")),
            ]
            for (table, printed), (log, error, ok) in zip(PRINTED_ODDS.items(), found, strict=True):
                rows[table, term] = np.exp(log), np.exp(log) * error, ok, printed[at]
    index = pd.MultiIndex.from_tuples(rows, names=["table", "term"])
    return pd.DataFrame(rows.values(), index, ["value", "mcse", "ok", "printed"]).sort_index()


def main():
    options = arguments(__doc__, "no restricted or heteroskedastic model, and the odds for bedrooms alone")
    tables = {name: posterior_table(model, PRINTED[name]) for name, model in models(options.quick)}
    write_table(options.out, "posteriors", pd.concat(tables, names=["table"]))
    write_table(options.out, "odds", odds_tables(["bedrooms"] if options.quick else ["Intercept", *TERMS]))

    rivals = {"without": regression(INDEPENDENT, "bedrooms"), "with": regression(INDEPENDENT)}
    region = {"beta.loc[bedrooms]": (0, 10000), "beta.scale[bedrooms]": (1000, 50000)}
    statistic = "log_bayes_factor(without,with)"
    surface = ps.manifold(rivals, region, statistic, 0.1 if options.quick else 0.02)
    write_surface(options.out, "odds_surface", surface, levels={statistic: [0]})


if __name__ == "__main__":
    main()
