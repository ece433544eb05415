"""Stavrakoudis's monetary VAR: responses to a funds-rate shock and forecast scores, over the Minnesota prior.

    python experiments/monetary_var.py us_macro_fred_qd.csv --out var

The file is FRED-QD as in the R package BVAR, untransformed, with the columns quarter, GDPC1, GDPCTPI and FEDFUNDS.
The text has a later vintage, and the GDP deflator where this has the chained price index.
"""

import numpy as np
import pandas as pd
from scipy import stats
from script_tools import arguments, estimates, panels, write_surface, write_table

import priorscope as ps

LAGS, HELD_OUT = 4, 20
PRINTED = {
    "mean(beta[growth,L1.growth])": 0.313,
    "mean(beta[inflation,L1.inflation])": 0.638,
    "mean(beta[rate,L1.rate])": 1.008,
    "median(irf[rate,rate,0])": 0.76,
    **{
        f"quantile(irf[{series},rate,{horizon}], {level})": value
        for (series, horizon), values in {
            ("growth", 4): (-0.35, -0.17, -0.04),
            ("inflation", 4): (0.0, 0.10, 0.20),
            ("rate", 4): (0.42, 0.55, 0.71),
            ("growth", 12): (-0.08, -0.01, 0.07),
            ("inflation", 12): (-0.10, 0.03, 0.16),
            ("rate", 12): (0.10, 0.28, 0.50),
        }.items()
        for level, value in zip((0.05, 0.5, 0.95), values, strict=True)
    },
}
REGION = {"tightness": (0.04, 1), "persistence[growth]": (0, 1)}


def read(path):
    levels = pd.read_csv(path, index_col="quarter")
    changes = 400 * np.log(levels[["GDPC1", "GDPCTPI"]]).diff().set_axis(["growth", "inflation"], axis=1)
    return changes.assign(rate=levels["FEDFUNDS"]).loc["1959Q2":"2019Q4"]


def minnesota(macro, training, shrinkage="independent"):
    """The text's prior, whose scales are the residual variances of each series' AR(1) over ``training``."""
    variances = [np.polyfit(y[:-1], y[1:], 1, full=True)[1].item() / (len(y) - 3) for y in training.to_numpy().T]
    prior = {"persistence": 0.9, "residual_variance": variances, "intercept_scale": 10}
    prior |= {"cross_tightness": 1} if shrinkage == "independent" else {}
    return ps.models.bvar(macro, LAGS, prior, shrinkage=shrinkage, shocks=["rate"])


def score_table(macro, training):
    """The held-out quarters' log score: from one fit, as in the text, and with a refit before each quarter."""
    forms = {shrinkage: minnesota(training, training, shrinkage) for shrinkage in ("independent", "conjugate")}
    once = ps.compare(forms, heldout=macro[-HELD_OUT:]).data.sel(criterion="heldout")
    rows = {}
    for shrinkage, printed in zip(forms, (-85.95, np.nan), strict=True):
        found = once.sel(model=shrinkage)
        ok = bool(found["ok"] & found["reliable"])
        rows[f"{shrinkage}, one fit"] = found["elpd"].item(), found["elpd_mcse"].item(), ok, printed
        rolling = minnesota(macro, training, shrinkage).scores(HELD_OUT)
        error = np.linalg.norm(rolling["mcse"])
        rows[f"{shrinkage}, refitted"] = rolling["log_score"].sum(), error, rolling["ok"].all(), np.nan
    walk = stats.multivariate_normal(cov=training.diff().cov()).logpdf(macro.diff()[-HELD_OUT:]).sum()
    rows["random walk, one fit"] = walk, 0.0, True, -96.33
    return pd.DataFrame(rows.values(), pd.Index(rows, name="forecast"), ["value", "mcse", "ok", "printed"])


def score_surface(macro, training, points):
    """Refitted scores sum to the evidence of all quarters less that of the early ones, which is exact if conjugate."""
    axes = np.geomspace(*REGION["tightness"], points), np.linspace(*REGION["persistence[growth]"], points)
    grid = pd.MultiIndex.from_product(axes, names=REGION)
    whole, early = (
        ps.sweep(minnesota(rows, training, "conjugate"), grid.to_frame(), "log_evidence").data["value"].values[:, 0]
        for rows in (macro, training)
    )
    scores = pd.Series(whole - early, grid, name="log_score")
    figure, (panel,) = panels(1, 5.4)
    figure.colorbar(panel.contourf(*axes, scores.unstack().T, 14))
    panel.plot(0.2, 0.9, "*", color="white", markeredgecolor="black", markersize=13)
    panel.set(
        xscale="log", xlabel="tightness", ylabel="persistence[growth]", title="Log score (star: the text's prior)"
    )
    panel.set_xticks(ticks := [0.05, 0.1, 0.2, 0.5, 1], map(str, ticks))
    return scores, figure


def main():
    options = arguments(__doc__, "coarser surfaces", data="us_macro_fred_qd.csv")
    macro = read(options.data)
    training = macro[:-HELD_OUT]
    model = minnesota(macro, macro)
    found = ps.sensitivity(model, list(PRINTED), hypers="tightness", draws=16384)
    write_table(options.out, "responses", estimates(found).assign(printed=PRINTED.values()))
    write_table(options.out, "scores", score_table(macro, training))

    scores, figure = score_surface(macro, training, 11 if options.quick else 41)
    scores.to_csv(options.out / "score_surface.csv")
    figure.savefig(options.out / "score_surface.png")
    print(f"The score runs from {scores.min():.2f} to {scores.max():.2f}, at {np.round(scores.idxmax(), 2)}.\n")

    statistics = ["mean(irf[growth,rate,4])", "mean(irf[inflation,rate,4])", "P(irf[inflation,rate,4] > 0)"]
    surface = ps.manifold(model, REGION, statistics, 0.1 if options.quick else 0.03)
    write_surface(options.out, "response_surface", surface, levels={statistics[-1]: [0.9, 0.95]})


if __name__ == "__main__":
    main()
