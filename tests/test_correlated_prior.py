"""The normal prior with a full covariance, against dense algebra and quadrature."""

import numpy as np
import pytest
from references import Regression, central_jacobian
from regressions import CORRELATED, WINDSOR, sample
from scipy import spatial, stats
from zoo import assert_within

import priorscope as ps

DATA = sample(30).assign(weight=np.linspace(0.3, 3, 30))
X, Y = np.column_stack([np.ones(30), DATA[["x", "w"]]]), DATA["y"].to_numpy()
PRIOR = CORRELATED | {"sigma2.concentration": 2.0, "sigma2.rate": 1.5}
THETA = np.hstack(list(PRIOR.values()))


def parts(theta):
    loc, scale, correlation, (shape, rate) = np.split(theta, [3, 6, 9])
    return loc, (spatial.distance.squareform(correlation) + np.eye(3)) * np.outer(scale, scale), shape, rate


def test_the_conjugate_posterior_and_its_jacobian_are_exact():
    def exact(theta):
        loc, covariance, shape, rate = parts(theta)
        spread = X @ covariance @ X.T + np.diag(1 / DATA["weight"])
        pull = np.linalg.solve(spread, Y - X @ loc)
        sigma2 = (rate + (Y - X @ loc) @ pull / 2) / (shape + 14)
        variances = sigma2 * np.diag(covariance - covariance @ X.T @ np.linalg.solve(spread, X @ covariance))
        evidence = stats.multivariate_t(X @ loc, spread * rate / shape, 2 * shape).logpdf(Y)
        return np.hstack([loc + covariance @ X.T @ pull, variances, sigma2, evidence])

    model = ps.models.linear("y ~ x + w", DATA, PRIOR, True, weights="weight", coefficient_prior="correlated")
    found = ps.sensitivity(model, ["mean(beta)", "var(beta)", "mean(sigma2)", "log_evidence"]).data
    assert found["method"] == "exact"
    assert found["hyper"].values[6:9].tolist() == [
        f"beta.correlation[{pair}]" for pair in ("Intercept,x", "Intercept,w", "x,w")
    ]
    np.testing.assert_allclose(found["value"], exact(THETA), rtol=1e-9)
    np.testing.assert_allclose(found["jacobian"], central_jacobian(exact, THETA), rtol=1e-5, atol=1e-8)


@pytest.mark.slow
def test_zellners_prior_shrinks_least_squares_by_one_factor():
    x, y = ps.datasets.windsor()[["lotsize", "bedrooms", "bathrooms", "stories"]], ps.datasets.windsor()["price"]
    x = np.column_stack([np.ones(len(x)), x])
    covariance = 4 * np.linalg.inv(x.T @ x)
    sds = np.sqrt(np.diag(covariance))
    pairs = (covariance / np.outer(sds, sds))[np.triu_indices(5, 1)]
    prior = {"beta.loc": 0, "beta.scale": sds, "beta.correlation": pairs}
    model = ps.models.linear(WINDSOR, ps.datasets.windsor(), prior, True, coefficient_prior="correlated")
    np.testing.assert_allclose(ps.sensitivity(model, "mean(beta)").data["value"], 0.8 * np.linalg.lstsq(x, y)[0])
    # These correlations are nearly singular, so a chosen region has little room in them.
    assert ps.check(model, "mean(beta[lotsize]) > 0").converged


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gibbs", "hmc"])
def test_the_independent_posterior_and_its_jacobian_equal_quadrature(method):
    def exact(theta):
        loc, covariance, shape, rate = parts(theta)
        root = np.linalg.cholesky(covariance)
        standard = Regression(X @ root, Y - X @ loc, 0, 1, shape, rate)
        return np.hstack([loc + root @ standard.mean, standard.weights @ standard.sigma2, standard.log_evidence])

    model = ps.models.linear("y ~ x + w", DATA, PRIOR, coefficient_prior="correlated")
    found = ps.sensitivity(model, ["mean(beta)", "mean(sigma2)", "log_evidence"], method=method).data
    assert found["ok"]
    assert_within(found["value"], exact(THETA), found["mcse"])
    assert_within(found["jacobian"], central_jacobian(exact, THETA), found["jacobian_mcse"], 1e-6, errors=4.5)


@pytest.mark.slow
def test_each_quantile_has_its_own_correlations():
    prior = {"beta.loc": 0, "beta.scale": 1e-3, "beta.correlation[0.25,Intercept,x]": 0.8}
    model = ps.models.quantile_regression("y ~ x", sample(), [0.25, 0.5], prior, coefficient_prior="correlated")
    # So tight a prior is the posterior too.
    beta = ps.fit(model, method="gibbs").draws["posterior"]["beta"].values.reshape(-1, 2, 2)
    found = [np.corrcoef(beta[:, at].T)[0, 1] for at in range(2)]
    assert_within(found, [0.8, 0], np.array([1 - 0.8**2, 1]) / np.sqrt(len(beta)))


@pytest.mark.parametrize("terms", ["1", "C(group)"])
def test_too_few_or_too_many_terms_are_refused(terms):
    with pytest.raises(ValueError, match="takes 2 to 50 terms"):
        ps.models.linear(f"y ~ {terms}", sample().assign(group=np.arange(120) // 2), coefficient_prior="correlated")
