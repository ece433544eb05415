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
    return _read("windsor.csv")


def us_macro() -> pd.DataFrame:
    """Twelve quarterly US series from 1959Q1 to 2009Q3, indexed by quarter.

    ``realgdp``, ``realcons``, ``realinv``, ``realgovt`` and ``realdpi`` are in billions of 2005 dollars; ``cpi`` and
    ``m1`` are the consumer price index and the money stock; ``pop`` is in millions; and ``tbilrate``, ``unemp``,
    ``infl`` and ``realint`` are in percent. The last two have a placeholder of 0 in the first quarter.

    From the Federal Reserve Bank of St. Louis and the Bureau of Labor Statistics, as distributed in statsmodels
    (``macrodata``). Public domain.
    """
    frame = _read("us_macro.csv")
    return frame.set_index(pd.PeriodIndex(frame.pop("quarter"), freq="Q"))


def nile() -> pd.DataFrame:
    """The annual flow of the Nile at Aswan, 1871 to 1970.

    From Cobb, "The Problem of the Nile", as distributed in statsmodels. Public domain.
    """
    return _read("nile.csv")


def _read(name: str) -> pd.DataFrame:
    with files(__name__).joinpath(name).open("rb") as file:
        return pd.read_csv(file)
