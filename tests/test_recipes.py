"""The recipes give the numbers that they promise. Each test runs its section of the page."""

import re

import numpy as np
import pytest
import zoo
from references import Regression
from scipy import special, stats
from zoo import assert_within

import priorscope as ps
from priorscope.engine.drawwise import mean_error

pytestmark = pytest.mark.slow
HOUSES = ps.datasets.windsor()
PRICE = HOUSES["price"].to_numpy()


def run(heading):
    opening, *sections = (zoo.ROOT / "docs/recipes.md").read_text(encoding="utf-8").split("\n## ")
    (section,) = (text for text in sections if text.startswith(heading))
    exec("\n".join(re.findall(r"```python\n(.*?)```", opening + section, re.DOTALL)), names := {})
    return names


def test_the_noninformative_prior_gives_least_squares():
    names = run("The noninformative prior")
    x, found = names["x"], names["least_squares"].data["value"]
    beta, (squares,), *_ = np.linalg.lstsq(x, PRICE)
    sds = np.sqrt(np.diag(np.linalg.inv(x.T @ x)) * squares / (len(x) - 2))
    np.testing.assert_allclose(found, np.append(beta, sds), rtol=1e-8)


def test_an_equality_has_the_odds_of_the_restricted_regression():
    names = run("An equality")
    prior, found = names["gap"].prior, names["equal"].data
    x = np.column_stack([np.ones(546), HOUSES[["lotsize", "bathrooms"]], HOUSES["bathrooms"] + HOUSES["stories"]])
    variance = prior["sigma2.concentration"], prior["sigma2.rate"]
    whole, tied = (
        Regression(x[:, kept], PRICE, prior["beta.loc"][kept], prior["beta.scale"][kept], *variance).log_evidence
        for kept in ([0, 1, 2, 3], [0, 1, 3])
    )
    assert_within(found["log_bayes_factor"], tied - whole, found["log_bayes_factor_mcse"])


def test_several_inequalities_agree_with_the_cut_prior():
    names = run("Several inequalities")
    restrictions = ["bathrooms > 2 * stories", "stories > 2 * bedrooms"]
    cut = ps.models.linear(ps.datasets.WINDSOR_FORMULA, HOUSES, ps.datasets.WINDSOR_PRIOR, restrictions=restrictions)
    exact = ps.sensitivity(cut, ["mean(beta)", "log_evidence"]).data
    inside, beta = names["draws"]["margin"].values.reshape(-1, 1) > 0, names["draws"]["beta"].values.reshape(-1, 5)
    error = mean_error(inside * (beta - names["cut_means"].values)) / inside.mean()
    assert_within(names["cut_means"], exact["value"].values[:5], np.hypot(error, exact["mcse"].values[:5]))

    # The chance is the Bayes factor for the restrictions times their prior probability.
    rows, prior = np.array([[0, 0, 0, 1, -2], [0, 0, -2, 0, 1]]), cut.prior
    before = stats.multivariate_normal(-rows @ prior["beta.loc"], (rows * prior["beta.scale"] ** 2) @ rows.T).cdf(
        [0, 0]
    )
    chance, found = before * np.exp(exact["value"][5] - zoo.exact_windsor().log_evidence), names["chance"].data
    assert_within(found["value"], chance.item(), np.hypot(found["mcse"], (chance * exact["mcse"][5]).item()))


def test_the_rows_weights_are_their_latent_precisions():
    names = run("Each row's weight")
    draws = names["robust"].draws["posterior"].isel(chain=0, draw=0)
    df, squares = draws["df"].item(), (PRICE - names["x"] @ draws["beta"].values) ** 2 / draws["sigma2"].item()
    grid = np.geomspace(1e-6, 50, 4000)[:, None]
    heights = stats.gamma.logpdf(grid, df / 2, scale=2 / df) + 1.5 * np.log(grid) - grid * squares / 2
    np.testing.assert_allclose(draws["precision"], (grid * special.softmax(heights, 0)).sum(0), rtol=1e-6)
    assert names["weights"].values.argmin() == squares.argmax()


def test_whitened_data_have_the_evidence_of_their_covariance():
    names = run("Errors with a known covariance")
    x, omega = names["x"][:, :2], names["omega"]
    law = stats.multivariate_t(np.zeros(546), (omega + (x * [100, 1e-6]) @ x.T) * 2.5e7, 5)
    found = ps.evidence(names["generalised"]).data["log_evidence"] - np.linalg.slogdet(omega)[1] / 2
    assert found == pytest.approx(law.logpdf(PRICE), abs=1e-6)


def test_a_probit_with_random_coefficients_finds_each_persons():
    names = run("A probit with random coefficients")
    posterior = names["shoppers"].draws["posterior"]
    assert names["shoppers"].converged
    theta = posterior["Theta"].values.reshape(-1, 2)
    assert_within(theta.mean(0), names["tastes"].mean(0), theta.std(0), errors=3)
    low, high = np.quantile(posterior["beta"], [0.05, 0.95], axis=(0, 1))
    assert np.mean((low < names["tastes"]) & (names["tastes"] < high)) > 0.8
