"""Zeithammer and Lenk's comparison of three error structures, on the camera conjoint of Allenby et al. (2014).

    python experiments/camera_conjoint.py camera_conjoint.csv --out camera

The file is bayesm's ``camera`` with a row per profile: id, task, alt (the fifth is "none"), chosen, and the
attributes. Each respondent's last task is held out. The full run takes about two minutes for each structure.
"""

import argparse
from pathlib import Path

import pandas as pd

import priorscope as ps

BRANDS = ["canon", "sony", "nikon", "panasonic"]
FORMULA = f"chosen ~ {' + '.join(BRANDS)} + pixels + zoom + video + swivel + wifi + price"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("camera"))
    parser.add_argument("--quick", action="store_true", help="only the first 20 respondents")
    options = parser.parse_args()

    data = pd.read_csv(options.data)
    data["brand"] = data[BRANDS].idxmax(axis=1).where(data["alt"] < 5, "none")
    if options.quick:
        data = data[data["id"].isin(data["id"].unique()[:20])]
    last = data["task"] == data.groupby("id")["task"].transform("max")
    options.out.mkdir(parents=True, exist_ok=True)
    scores = {}
    for errors in ("brand", "independent", "order"):
        model = ps.models.multinomial_probit(
            FORMULA, data[~last], "task", "alt", unit="id", brand="brand", none=5, errors=errors
        )
        fit = ps.fit(model, draws=500)
        fit.summary().to_csv(options.out / f"{errors}.csv")
        scores[errors] = model.holdout(data[last], fit)
        print(f"Errors by {errors}:\n{scores[errors]}\n", flush=True)
    pd.concat(scores, names=["errors"]).to_csv(options.out / "holdout.csv")


if __name__ == "__main__":
    main()
