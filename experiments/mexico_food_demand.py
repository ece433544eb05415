"""Prior sensitivity of food demand elasticities in Mexico: the Jacobian and a five-dimensional manifold.

    python experiments/mexico_food_demand.py mexico_food_households.csv --out mexico

The file is the sample of INEGI's ENIGH 2022 survey in the R package censoredAIDS (Noé J. Nava): shares s1 to s6,
log prices lnp1 to lnp6, and log food spending lnw. The expert is a stand-in of our own, who holds the neutral
view that every good has unit own-price and expenditure elasticities and no cross effects.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import priorscope as ps

GOODS = ["tortillas", "cereals", "meat", "dairy", "produce", "other"]
SHARES, LOG_PRICES = ([f"{prefix}{at + 1}" for at in range(len(GOODS))] for prefix in ("s", "lnp"))
REACH = 3.0  # of the region, in prior sds on either side of the expert's mean


def build(path):
    """The demand system of the households that buy every good, as in Jacobi et al."""
    survey = ps.read_table(path, [*SHARES, *LOG_PRICES, "lnw"], incomplete="refuse")
    buyers = survey[~(survey[SHARES] == 0).any(axis=1)]
    print(f"{len(buyers):,} of {len(survey):,} households buy all six goods.\n")
    prices = [f"price_{good}" for good in GOODS]
    levels = np.exp(buyers[[*LOG_PRICES, "lnw"]]).set_axis([*prices, "spending"], axis=1)
    frame = pd.concat([buyers[SHARES].set_axis(GOODS, axis=1), levels], axis=1)
    expert = {"price_elasticity": -np.eye(len(GOODS)), "expenditure_elasticity": np.ones(len(GOODS))}
    return ps.models.demand(frame, GOODS, prices, "spending", expert=expert, confidence=0.5)


def main(path, out):
    model = build(path)
    jacobian = ps.sensitivity(model, ["mean(price_elasticity)", "mean(expenditure_elasticity)"])
    print(jacobian, end="\n\n")

    # The five most influential prior means, and the five elasticities that they move most.
    means = [label for label in jacobian.influential().index if ".loc" in label][:5]
    chosen = jacobian.data.sel(hyper=means)
    statistics = abs(chosen["scaled"]).max("hyper").to_series().nlargest(5).index.tolist()
    centres, reaches = chosen["baseline"].sel(baseline_hyper=means).values, REACH * chosen["hyper_unit"].values
    surface = ps.manifold(
        model, dict(zip(means, zip(centres - reaches, centres + reaches, strict=True), strict=True)), statistics
    )
    print(surface)

    for name, result in (("jacobian", jacobian), ("manifold", surface)):
        result.save(out / f"{name}.nc")
        result.plot().savefig(out / f"{name}.png")
    jacobian.data["jacobian"].to_pandas().to_csv(out / "jacobian.csv")
    print(f"\nWrote the results and figures to {out}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, help="mexico_food_households.csv")
    parser.add_argument("--out", type=Path, default=Path("mexico-food-demand"), help="folder for the results")
    options = parser.parse_args()
    try:
        main(options.path, options.out)
    except (OSError, ValueError) as error:
        parser.exit(1, f"Error: {error}\n")
