"""Jacobi et al.'s application, on the food demand of Mexican households.

    python experiments/mexico_food_demand.py mexico_food_households.csv --out mexico

The file is the sample of INEGI's ENIGH 2022 survey in the R package censoredAIDS (Noé J. Nava): shares s1 to s6,
log prices lnp1 to lnp6, and log food spending lnw. The expert is a stand-in of our own, who holds the neutral
view that every good has unit own-price and expenditure elasticities and no cross effects.
"""

import numpy as np
import pandas as pd
from demand_application import QUICK, Application
from script_tools import arguments

import priorscope as ps

GOODS = ["tortillas", "cereals", "meat", "dairy", "produce", "other"]
SHARES, LOG_PRICES = ([f"{prefix}{at + 1}" for at in range(len(GOODS))] for prefix in ("s", "lnp"))
EXPERT = {"price_elasticity": -np.eye(len(GOODS)), "expenditure_elasticity": np.ones(len(GOODS))}


def build(path):
    """The demand system of the households that buy every good, as in Jacobi et al."""
    survey = ps.read_table(path, [*SHARES, *LOG_PRICES, "lnw"], incomplete="refuse")
    buyers = survey[~(survey[SHARES] == 0).any(axis=1)]
    print(f"{len(buyers):,} of {len(survey):,} households buy all six goods.\n")
    prices = [f"price_{good}" for good in GOODS]
    levels = np.exp(buyers[[*LOG_PRICES, "lnw"]]).set_axis([*prices, "spending"], axis=1)
    frame = pd.concat([buyers[SHARES].set_axis(GOODS, axis=1), levels], axis=1)
    return ps.models.demand(frame, GOODS, prices, "spending", expert=EXPERT, confidence=0.5)


def main():
    options = arguments(__doc__, QUICK, data="mexico_food_households.csv")
    try:
        model = build(options.data)
    except ValueError as error:
        raise SystemExit(f"Error: {error}") from None
    Application(model, lambda confidence: model.expert_prior(EXPERT, confidence), GOODS, options).run()


if __name__ == "__main__":
    main()
