"""Zeithammer and Lenk's comparison of three error structures, on the camera conjoint of Allenby et al. (2014).

    python experiments/camera_conjoint.py camera_conjoint.csv --out camera

The file is bayesm's ``camera`` with a row per profile: id, task, alt (the fifth is "none"), chosen, and the
attributes. Each respondent's last task is held out. The full run takes about two minutes for each structure.
"""

import pandas as pd
from script_tools import arguments, panels

import priorscope as ps

BRANDS = ["canon", "sony", "nikon", "panasonic"]
FORMULA = f"chosen ~ {' + '.join(BRANDS)} + pixels + zoom + video + swivel + wifi + price"
# The hit rates and Brier scores of their own study, of personal computers.
PRINTED = {"brand": (0.566, 0.377), "independent": (0.522, 0.479), "order": (0.488, 0.508)}


def plot_scores(table):
    figure, grid = panels(2)
    for axes, (score, rows) in zip(grid, table.groupby("score", sort=False), strict=True):
        axes.errorbar(list(PRINTED), rows["value"], 2 * rows["se"], fmt="o", label="cameras, ± 2 se")
        axes.plot(list(PRINTED), rows["printed"], "s", label="their computers")
        axes.set(xlabel="errors", ylabel=score.replace("_", " "), xlim=(-0.5, 2.5))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure


def main():
    options = arguments(__doc__, "only the first 20 respondents", data="camera_conjoint.csv")
    data = pd.read_csv(options.data)
    data["brand"] = data[BRANDS].idxmax(axis=1).where(data["alt"] < 5, "none")
    if options.quick:
        data = data[data["id"].isin(data["id"].unique()[:20])]
    last = data["task"] == data.groupby("id")["task"].transform("max")
    scores = {}
    for errors, printed in PRINTED.items():
        model = ps.models.multinomial_probit(
            FORMULA, data[~last], "task", "alt", unit="id", brand="brand", none=5, errors=errors
        )
        fit = ps.fit(model, draws=500)
        fit.summary().to_csv(options.out / f"{errors}.csv")
        scores[errors] = model.holdout(data[last], fit).assign(printed=printed)
        print(f"Errors by {errors}:\n{scores[errors]}\n", flush=True)
    table = pd.concat(scores, names=["errors"])
    table.to_csv(options.out / "holdout.csv")
    plot_scores(table).savefig(options.out / "holdout.png")


if __name__ == "__main__":
    main()
