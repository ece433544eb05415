"""Bundled data. Each set keeps its own terms and credit, stated in its function."""

from importlib.resources import files

import pandas as pd

# Koop's independent prior for ``price ~ lotsize + bedrooms + bathrooms + stories`` (Bayesian Econometrics, ch. 4).
WINDSOR_FORMULA = "price ~ lotsize + bedrooms + bathrooms + stories"
WINDSOR_PRIOR = {
    "beta.loc": (0, 10, 5000, 10000, 10000),
    "beta.scale": (10000, 5, 2500, 5000, 5000),
    "sigma2.concentration": 2.5,
    "sigma2.rate": 6.25e7,
}


def windsor() -> pd.DataFrame:
    """546 house sales in Windsor, Canada, in 1987.

    From Anglin and Gencay, "Semiparametric Estimation of a Hedonic Price Function", as distributed in the
    R package AER (``HousePrices``) under GPL-2 or GPL-3.
    """
    with files(__name__).joinpath("windsor.csv").open("rb") as file:
        return pd.read_csv(file)
