"""The built-in models against published values and their own definitions."""

import numpy as np
import pandas as pd
import pytest
import zoo
from references import central_jacobian
from scipy import stats
from zoo import assert_within

import priorscope as ps


def moments(model, name, **options):
    data = ps.sweep(model, {model.space.labels[0]: model.theta[:1]}, [f"mean({name})", f"sd({name})"], **options).data
    assert data["ok"].all()
    return data["value"].values.reshape(2, -1), data["mcse"].values.reshape(2, -1)


def test_koop_table_3_1_and_3_2():
    model = zoo.windsor_conjugate()
    (means, sds), mcse = moments(model, "beta")
    np.testing.assert_allclose(means, [-4035.052764, 5.43162354, 2886.812170, 16965.235373, 7641.234182], rtol=1e-8)
    np.testing.assert_allclose(sds, [3530.160948, 0.36624783, 1184.925006, 1708.022968, 997.016554], rtol=1e-7)
    assert not mcse.any()
    result = ps.sensitivity(model, ["P(beta > 0)", "quantile(beta[bedrooms], 0.025)", "log_evidence"]).data["value"]
    np.testing.assert_allclose(result[:5], [0.126332, 1, 0.992514, 1, 1], atol=5e-7)
    np.testing.assert_allclose(result[5], 563.52, atol=0.005)
    np.testing.assert_allclose(result[6], -6150.69840346, atol=1e-7)
    value, mcse = moments(model.with_quantities(h=lambda parameters: 1 / parameters["sigma2"]), "h")
    assert_within(value[:, 0], [3.04796102e-9, 1.83632103e-10], mcse[:, 0])


def test_the_closed_form_and_its_derivatives_against_scipy():
    x, y = zoo.windsor_arrays()

    def exact(theta):
        precision = np.diag(theta[5:10] ** -2) + x.T @ x
        mean = np.linalg.solve(precision, theta[:5] / theta[5:10] ** 2 + x.T @ y)
        squares = np.sum((y - x @ mean) ** 2) + np.sum(((mean - theta[:5]) / theta[5:10]) ** 2)
        shape, rate = theta[10] + len(y) / 2, theta[11] + squares / 2
        beta = stats.t(2 * shape, mean[2], np.sqrt(rate / shape * np.linalg.inv(precision)[2, 2]))
        sigma2 = stats.invgamma(shape, scale=rate)
        return [beta.sf(2000), beta.ppf(0.1), sigma2.var(), sigma2.median(), sigma2.cdf(3e8)]

    model = zoo.windsor_conjugate().with_prior({"beta.loc[Intercept]": 1000})
    statistics = [
        "P(beta[bedrooms] > 2000)",
        "quantile(beta[bedrooms], 0.1)",
        "var(sigma2)",
        "median(sigma2)",
        "P(sigma2 < 3e8)",
    ]
    result = ps.sensitivity(model, statistics).data
    assert result["method"] == "exact"
    np.testing.assert_allclose(result["value"], exact(model.theta), rtol=1e-8)
    in_units = result["hyper_unit"].values / result["unit"].values[:, None]
    np.testing.assert_allclose(result["scaled"], central_jacobian(exact, model.theta) * in_units, atol=1e-4)
    sampled = ps.sensitivity(model, statistics, method="gibbs").data
    assert_within(sampled["jacobian"], result["jacobian"].values, sampled["jacobian_mcse"])


def test_koop_table_4_1():
    value, mcse = moments(zoo.windsor(), "beta")
    exact = [
        [-4094.5258, 5.447163, 3221.7326, 16121.4647, 7692.6790],
        [3257.3880, 0.363739, 1064.2341, 1620.6991, 972.9814],
    ]
    assert_within(value, exact, mcse, rounding=2e-7 * np.abs(exact))
    assert_within(value[0], [-4119.01, 5.45, 3228.83, 16136.64, 7685.55], [34.3, 0.004, 11.4, 16.9, 10.4])
    evidence = ps.evidence(zoo.windsor()).data
    assert_within(evidence["log_evidence"], -6147.269210, evidence["mcse"])
    assert evidence["mcse"] < 0.005


def test_zellner_two_firms():
    published = np.array([-27.719317, 0.0383102, 0.1390363, -1.251988, 0.0576298, 0.0639781])
    frame = zoo.two_firms()
    residuals = [
        frame[f"invest_{firm}"]
        - (x := np.column_stack([np.ones(20), frame[[f"value_{firm}", f"capital_{firm}"]]]))
        @ np.linalg.lstsq(x, frame[f"invest_{firm}"])[0]
        for firm in ("ge", "we")
    ]
    # With Sigma pinned at Zellner's estimate and a flat prior, the posterior is his GLS step.
    pinned = {"beta.scale": 1e6, "Sigma.concentration": 1e8, "Sigma.scale_matrix": 1e8 * np.cov(residuals, bias=True)}
    value, mcse = moments(zoo.zellner().with_prior(pinned), "beta")
    assert_within(value[0], published, mcse[0], rounding=1e-5 * np.abs(published))
    assert_within(value[1, :3], [27.0328, 0.01329, 0.02304], mcse[1, :3], rounding=[5e-4, 5e-6, 5e-6])
    value, _ = moments(zoo.zellner(), "beta")
    assert np.all(np.abs(value[0] - published) < 0.25 * value[1])


def test_us_food_system():
    frame = pd.read_csv(zoo.shared_file("us_food_blanciforti.csv")).head(32)
    shares, prices = ([f"{kind}Food{at}" for at in range(1, 5)] for kind in "wp")
    model = ps.models.demand(frame, shares, prices, "xFood")
    # The published fit takes the rounded shares as they are. Put the rounding into the dropped share, and
    # offset that in the expenditure, so that renormalising changes nothing.
    rest = 1 - frame[shares].sum(axis=1)
    as_printed = frame.assign(wFood4=frame["wFood4"] + rest, xFood=frame["xFood"] * frame["pFood4"] ** rest)
    classical = ps.models.demand(as_printed, shares, prices, "xFood").classical()
    published = {
        "alpha": [-0.2472983, 0.1092491, 0.2682384, 0.8698108],
        "beta": [0.3239892, 0.0558632, -0.0786261, -0.3012262],
        "gamma": [
            [0.1041502, -0.1398802, -0.0115618, 0.0472918],
            [-0.1398802, 0.1569086, 0.0034727, -0.0205012],
            [-0.0115618, 0.0034727, 0.0124899, -0.0044007],
            [0.0472918, -0.0205012, -0.0044007, -0.0223898],
        ],
    }
    posterior = ps.fit(model).draws["posterior"]
    for name, values in published.items():
        free = np.asarray(values)[(slice(3),) * np.ndim(values)]
        np.testing.assert_allclose(classical["estimate"][name], free, atol=1e-7)
        draws = posterior[name].values
        assert np.all(np.abs(draws.mean((0, 1)) - values) < 0.5 * draws.std((0, 1)))
    # The published errors divide the residuals' cross-products by 27, ours by 32 - 12/3.
    np.testing.assert_allclose(classical["se"]["beta"] * np.sqrt(28 / 27), [0.0410414, 0.0335994, 0.0200257], atol=1e-7)


def test_demand_recovers_its_parameters_and_obeys_theory():
    frame = zoo.households(shift=1.0)
    posterior = ps.fit(ps.models.demand(frame, **zoo.DEMAND_COLUMNS, demographics=["size"])).draws["posterior"]
    for name, truth in zoo.DEMAND_TRUTH.items():
        draws = posterior[name].values.reshape(-1, *truth.shape)
        assert_within(draws.mean(0), truth, draws.std(0))
    shares = frame[["a", "b", "c"]].mean().to_numpy()
    price, spending = posterior["price_elasticity"].values, posterior["expenditure_elasticity"].values
    slutsky = shares[:, None] * (price + spending[..., None] * shares)
    np.testing.assert_allclose(spending @ shares, 1)
    np.testing.assert_allclose(price.sum(-1), -spending)
    np.testing.assert_allclose(shares @ price, np.broadcast_to(-shares, spending.shape))
    np.testing.assert_allclose(slutsky, slutsky.swapaxes(-1, -2))


def test_an_expert_may_speak_in_elasticities_or_coefficients():
    model, truth = zoo.demand(), zoo.DEMAND_TRUTH
    shares = zoo.households()[["a", "b", "c"]].mean().to_numpy()
    price = -np.eye(3) + (truth["gamma"] - np.outer(truth["beta"], shares)) / shares[:, None]
    spending = pd.Series(1 + truth["beta"] / shares, ["a", "b", "c"])
    prior = model.expert_prior({"price_elasticity": price, "expenditure_elasticity": spending[::-1]}, confidence=0.1)
    np.testing.assert_allclose(prior["gamma.loc"], truth["gamma"][:2, :2])
    np.testing.assert_allclose(prior["beta.loc"], truth["beta"][:2])
    even = model.expert_prior({"beta": truth["beta"]})
    np.testing.assert_allclose(even["beta.scale"], model.classical()["se"]["beta"])
    np.testing.assert_allclose((prior["beta.scale"] / even["beta.scale"]) ** 2, 81)
    matched = model.expert_prior({"beta": 2 * model.classical()["estimate"]["beta"]}, spread="cv")
    np.testing.assert_allclose(matched["beta.scale"], 2 * even["beta.scale"])


def test_even_confidence_puts_the_posterior_between_expert_and_data():
    model = ps.models.demand(zoo.households(), **zoo.DEMAND_COLUMNS)
    estimate, se = model.classical()["estimate"]["beta"], model.classical()["se"]["beta"]
    pulled = [
        moments(model.with_prior(model.expert_prior({"beta": estimate + 2 * se * [1, -1]}, c)), "beta")[0][0, 0]
        for c in (0.01, 0.5, 0.99)
    ]
    # Two normal opinions of the same sds, the data's with the correlation of three exchangeable errors.
    covariance = np.array([[1, -0.5], [-0.5, 1]])
    even = covariance @ np.linalg.solve(covariance + np.eye(2), [2, -2])
    np.testing.assert_allclose((np.array(pulled) - estimate[0]) / se[0], [0, even[0], 2], atol=0.05)


@pytest.mark.parametrize("conjugate", [False, True])
def test_default_priors_follow_the_units(conjugate):
    houses = ps.datasets.windsor()
    rescaled = houses.assign(price=houses["price"] / 1e6, lotsize=houses["lotsize"] * 1e3)
    first, second = (
        ps.sensitivity(
            ps.models.linear(ps.datasets.WINDSOR_FORMULA, frame, conjugate=conjugate), ["mean(beta)", "log_evidence"]
        ).data
        for frame in (houses, rescaled)
    )
    factor = np.array([1e6, 1e9, 1e6, 1e6, 1e6, 1])
    converted = second["value"] * factor - np.eye(6)[5] * 546 * np.log(1e6)
    assert_within(
        converted, first["value"].values, np.hypot(first["mcse"], second["mcse"] * factor), 1e-9 * np.abs(converted)
    )
    assert_within(second["scaled"], first["scaled"].values, np.hypot(first["scaled_mcse"], second["scaled_mcse"]), 1e-8)


def test_elasticities_do_not_depend_on_the_currency():
    frame = zoo.households()
    (first, error), (second, other) = (
        moments(ps.models.demand(frame.assign(x=frame["x"] * rate), **zoo.DEMAND_COLUMNS), "expenditure_elasticity")
        for rate in (1, 1e4)
    )
    assert_within(second, first, np.hypot(error, other))


def test_more_regressors_than_rows_and_collinear_columns():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.standard_normal((4, 5)), columns=list("yabcd")).assign(e=lambda frame: 2 * frame["a"])
    model = ps.models.linear(
        "y ~ a + b + c + d + e", frame, {"beta.loc": 0, "beta.scale": 1, "sigma2.concentration": 4, "sigma2.rate": 3}
    )
    x, logs = np.column_stack([np.ones(4), frame[list("abcde")]]), np.linspace(-6, 6, 600)
    covariances = [x @ x.T + np.exp(log) * np.eye(4) for log in logs]
    weights = [stats.multivariate_normal(cov=covariance).pdf(frame["y"]) for covariance in covariances]
    weights = weights * stats.invgamma(4, scale=3).pdf(np.exp(logs)) * np.exp(logs)
    exact = np.average([x.T @ np.linalg.solve(covariance, frame["y"]) for covariance in covariances], 0, weights)
    value, mcse = moments(model, "beta")
    assert_within(value[0], exact, mcse[0])


def test_formula_terms_are_labels():
    houses = ps.datasets.windsor().rename(columns={"lotsize": "lot size"})
    model = ps.models.linear("log(price) ~ poly(`lot size`, 2) + C(aircon) + I(bedrooms > 3)", houses)
    terms = model.quantities["beta"].axes[0]
    assert [statistic.index for statistic in model.statistics([f"P(beta[{term}] > 0)" for term in terms])] == list(
        range(5)
    )
    assert model.with_prior({"beta.loc[C(aircon)[T.yes]]": 3}).prior["beta.loc"][terms.index("C(aircon)[T.yes]")] == 3
    assert "beta.scale[invest_we,value_we]" in zoo.zellner().space.labels


def test_densities_against_scipy():
    frame, model = zoo.two_firms(), zoo.zellner()
    prior, beta, sigma = (
        model.prior,
        np.array([-20, 0.04, 0.14, -1, 0.05, 0.07]),
        np.array([[700.0, 150], [150, 100]]),
    )
    residuals = np.column_stack(
        [
            frame[f"invest_{firm}"] - part[0] - frame[[f"value_{firm}", f"capital_{firm}"]] @ part[1:]
            for firm, part in zip(("ge", "we"), beta.reshape(2, 3), strict=True)
        ]
    )
    expected = stats.multivariate_normal(cov=sigma).logpdf(residuals).sum()
    expected += stats.norm(prior["beta.loc"], prior["beta.scale"]).logpdf(beta).sum()
    expected += stats.invwishart(prior["Sigma.concentration"], prior["Sigma.scale_matrix"]).logpdf(sigma)
    np.testing.assert_allclose(model.log_density({"beta": beta, "Sigma": sigma}, prior), expected, rtol=1e-5)


def test_integer_columns_do_not_overflow_and_categories_keep_their_names():
    data = pd.DataFrame(
        {"y": np.arange(9.0), "x": np.arange(9) * 100_000, "g": np.arange(9) % 2, "k": np.arange(9, dtype="int8") * 14}
    )
    formula = "y ~ I(x**4) + I(k * k) + C(g)"
    model, exact = (ps.models.linear(formula, frame) for frame in (data, data.astype({"x": float, "k": float})))
    np.testing.assert_array_equal(model.theta, exact.theta)
    assert "beta.loc[C(g)[T.1]]" in model.space.labels


@pytest.mark.parametrize(("formula", "message"), [("y ~ I(x +* 2)", "Cannot read"), ("y ~ x | x", "several parts")])
def test_bad_formulas_are_named(formula, message):
    with pytest.raises(ValueError, match=message):
        ps.models.linear(formula, {"y": [1.0, 2, 4], "x": [1.0, 2, 3]})
