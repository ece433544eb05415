"""Model averaging: enumeration against brute force and published tables, the verbs, and bad input."""

import averaging
import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import zoo
from averaging import FORMULA, BruteForce, rivals
from scipy import optimize, special, stats
from zoo import assert_within

import priorscope as ps
from priorscope.study.starter import write_starter

slow = pytest.mark.slow
MOMENTS = [f"{kind}({name})" for kind in ("mean", "sd") for name in ("included", "beta", "sigma2", "size")]
REGION = {"g": (3, 3000), "model_size": (0.5, 5.5)}

# Stavrakoudis, "Bayesian Computation in Econometrics": inclusion probability, mean and sd.
FIFTEEN = {
    "GDP60": (0.99996055, -0.01534174, 0.00284305),
    "Confucian": (0.99929076, 0.05510365, 0.01218327),
    "LifeExp": (0.98864171, 0.00091470, 0.00026445),
    "EquipInv": (0.98260670, 0.15976072, 0.05146591),
    "YrsOpen": (0.91360519, 0.01225901, 0.00569172),
    "Muslim": (0.89055569, 0.01137026, 0.00565503),
    "SubSahara": (0.77950946, -0.00893243, 0.00636829),
    "Mining": (0.77445031, 0.02949047, 0.02058258),
    "Protestants": (0.62593779, -0.00635266, 0.00604443),
    "RuleofLaw": (0.56940529, 0.00619722, 0.00660151),
    "NequipInv": (0.50203180, 0.02172256, 0.02631811),
    "PrScEnroll": (0.38798526, 0.00573133, 0.00891472),
    "Buddha": (0.29128525, 0.00265321, 0.00522810),
    "RFEXDist": (0.25956651, -0.00001200, 0.00002679),
    "LatAmerica": (0.21796824, -0.00072250, 0.00287265),
}
# Feldkircher and Zeugner, "Bayesian Model Averaging with BMS".
FOURTEEN = {
    "Confucian": 0.99950018,
    "Hindu": 0.94793751,
    "SubSahara": 0.84127891,
    "EthnoL": 0.70497895,
    "Protestants": 0.57157577,
    "Muslim": 0.53068726,
    "LatAmerica": 0.52063035,
    "Spanish": 0.21738032,
    "French": 0.17512267,
    "Buddha": 0.11583307,
    "Brit": 0.10056773,
    "Catholic": 0.09790780,
    "WarDummy": 0.07478332,
    "Jewish": 0.04114852,
}


def growth():
    return pd.read_csv(zoo.shared_file("growth_fls.csv")).drop(columns="country")


def values(model, statistics):
    found = ps.sweep(model, {"g": [model.prior["g"]]}, statistics).data
    assert found["method"].item() == "exact"
    return found["value"].values[0]


def test_fifteen_growth_regressors_give_the_published_table():
    model = ps.models.bma(f"y ~ {' + '.join(FIFTEEN)}", growth())
    found = values(model, ["mean(included)", "mean(beta)", "sd(beta)", "mean(size)"])
    table = np.column_stack([found[:15], found[16:31], found[32:47]])
    np.testing.assert_allclose(table, list(FIFTEEN.values()), rtol=0, atol=0.5e-8)
    np.testing.assert_allclose(
        [found[-1], model.best_models()["probability"][1]], [10.182801, 0.034210], rtol=0, atol=0.5e-6
    )


def test_fixed_growth_regressors_give_the_published_table():
    always = [name for name in growth().columns[1:] if name not in FOURTEEN]
    model = ps.models.bma("y ~ .", growth(), {"model_size": 1}, model_prior="beta_binomial", always=always)
    found = values(model, [f"mean(included[{name}])" for name in FOURTEEN])
    np.testing.assert_allclose(found, list(FOURTEEN.values()), rtol=0, atol=0.5e-8)


@pytest.mark.parametrize(
    ("prior", "options"),
    [
        ({"g": 30.0, "model_size": 3.0}, {}),
        ({"g": 4.0, "model_size": 1.5, "concentration": 2.0}, {"always": ["d"], "max_size": 3}),
    ],
)
def test_enumeration_and_its_jacobian_agree_with_brute_force(prior, options):
    kind = "beta_binomial" if "concentration" in prior else "uniform"
    model = ps.models.bma(FORMULA, rivals(), prior, model_prior=kind, **options)
    tails = ["P(beta[b] > 0)", "P(beta[b] >= 0)", "P(beta[Intercept] < 1)", "P(size >= 2)", "P(included[e] > 0)"]

    def reference(**changes):
        truth = BruteForce(rivals(), **prior | changes, **options)
        chances = truth.weights @ truth.included
        above, more = truth.above("b", 0), [truth.weights @ (truth.sizes >= 2), chances[-2]]
        return np.hstack([*truth.moments(), above, above + 1 - chances[1], 1 - truth.above("Intercept", 1), more])

    found = ps.sensitivity(model, MOMENTS + tails).data
    assert found["method"] == "exact"
    assert not found["jacobian_mcse"].any()
    np.testing.assert_allclose(found["value"], reference(), rtol=1e-8)
    for name, value in prior.items():
        slope = (reference(**{name: value + 1e-4}) - reference(**{name: value - 1e-4})) / 2e-4
        assert_within(found["jacobian"].sel(hyper=name), slope, 0, 1e-6 * found["unit"].values)


def test_the_best_models_are_those_of_brute_force():
    truth, best = BruteForce(rivals(), 30, 3), averaging.enumerated().best_models(5)
    order = np.argsort(-truth.weights)[:5]
    assert best["terms"].tolist() == [tuple(np.array(truth.names)[row > 0]) for row in truth.included[order]]
    np.testing.assert_allclose(best["probability"], truth.weights[order], rtol=1e-9)


def test_the_density_is_the_stated_one():
    beta, inside, sigma2, frame = np.array([1.0, 0.9, 0, 4.0, 0, 0, -0.2]), [0, 2, 5], 1.3, rivals()
    x = frame.iloc[:, :-1].to_numpy()
    own = (x - x.mean(0))[:, inside]
    slopes = stats.multivariate_normal(cov=30 * sigma2 * np.linalg.inv(own.T @ own)).logpdf(beta[1:][inside])
    rows = stats.norm.logpdf(frame["y"], beta[0] + x @ beta[1:], np.sqrt(sigma2)).sum()
    with jax.enable_x64(True):
        found = jax.jit(averaging.enumerated().log_density)({"included": beta[1:] != 0, "beta": beta, "sigma2": sigma2})
    np.testing.assert_allclose(found, slopes + rows - np.log(2**6 * sigma2), rtol=1e-10)


def test_the_options_set_the_prior_and_the_space():
    assert averaging.enumerated().prior == {"g": 30, "model_size": 3}
    assert ps.models.bma(FORMULA, rivals(), g="benchmark").prior["g"] == 36
    assert ps.models.bma(FORMULA, rivals(), g=7).prior["g"] == 7
    model = ps.models.bma("y ~ a + C(k) + b", rivals().assign(k=np.arange(30) % 3), always="C(k)")
    assert model.quantities["included"].axes == (("a", "b"),)


def assert_manifold_is_right(model):
    surface = ps.manifold(model, REGION, "mean(included)")
    assert surface.converged
    points = np.random.default_rng(0).random((2, 24))
    g, size = 3 * 1000 ** points[0], 0.5 + 5 * points[1]
    found = surface.predict({"g": g, "model_size": size})
    truth = np.array([BruteForce(rivals(), *prior).moments()[0][:6] for prior in zip(g, size, strict=True)])
    misses = (found["value"].values - truth) / np.sqrt((truth * (1 - truth)).clip(0.001))
    assert np.sqrt(np.mean(misses**2, axis=0)).max() < 0.02
    assert_within(found["value"], truth, found["se"], errors=4.5)
    assert surface.range()["min"].min() >= 0
    assert surface.range()["max"].max() <= 1


def test_inclusion_probabilities_make_a_manifold():
    assert_manifold_is_right(averaging.enumerated())


@slow
def test_sampled_inclusion_probabilities_make_a_manifold():
    assert_manifold_is_right(averaging.sampled())


@pytest.mark.parametrize("make", [averaging.enumerated, pytest.param(averaging.sampled, marks=slow)])
def test_a_claim_of_inclusion_flips_where_brute_force_does(make):
    result = ps.check(make(), ["mean(included[d]) > 0.5", "mean(included[a]) > 0.5"], {"model_size": (0.5, 5.5)})
    root = optimize.brentq(lambda size: BruteForce(rivals(), 30, size).moments()[0][3] - 0.5, 0.5, 5.5)
    assert list(result.verdicts.values()) == ["flips", "holds"]
    flip = result.data.isel(flip=0)
    assert_within(flip["flip_prior"], root, flip["se"], 1e-8)
    factor = BruteForce(rivals(), 30, flip["flip_prior"].item()).log_factor - BruteForce(rivals(), 30, 3).log_factor
    assert_within(flip["log_bayes_factor"], factor, flip["log_bayes_factor_se"], 1e-8)


@pytest.mark.parametrize("make", [averaging.enumerated, pytest.param(averaging.sampled, marks=slow)])
def test_empirical_bayes_finds_the_best_g(make):
    best = optimize.minimize_scalar(lambda g: -BruteForce(rivals(), g, 3).log_factor, bounds=(1, 1000))
    result = ps.empirical_bayes(make(), {"g": (1, 1000)})
    assert result.converged
    assert_within(result.data["optimum"], best.x, result.data["se"], 1e-3)
    assert_within(result.data["log_evidence"], -best.fun, result.data["mcse"], 1e-7)
    assert "against the intercept alone" in str(result)


@slow
@pytest.mark.parametrize("make", [averaging.enumerated, averaging.sampled])
def test_predictions_average_over_the_models(make):
    new = rivals().drop(columns="y").head(3) * 1.5
    found = ps.predict(make(), new).data
    beta = BruteForce(rivals(), 30, 3).moments()[0][6:13]
    assert_within(found["mean"], beta[0] + new.to_numpy() @ beta[1:], found["mcse"])


@slow
def test_it_is_compared_by_its_predictions_alone():
    result = ps.compare({"average": averaging.enumerated(), "full": ps.models.linear(FORMULA, rivals())})
    assert np.isnan(result.data["log_bayes_factor"]).all()
    assert np.isfinite(result.data["elpd"]).all()
    assert "improper" in str(result)


@slow
def test_a_starter_study_runs(tmp_path):
    rivals().to_csv(tmp_path / "rows.csv", index=False)
    write_starter(tmp_path / "study.toml", tmp_path / "rows.csv", {}, "bma", [FORMULA], {"always": ["d"]})
    run = ps.run_study(tmp_path / "study.toml", tmp_path / "out")
    assert run.converged
    assert "mean(included[a]) > 0.5: HOLDS" in str(run)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (ps.evidence, "improper"),
        (lambda model: ps.sensitivity(model, "log_evidence"), "improper"),
        (lambda model: ps.sensitivity({"one": model, "other": model}), "improper"),
        (lambda model: ps.predict(model, prior=True), "improper"),
        (lambda model: ps.fit(model, method="nuts"), "discrete"),
        (lambda model: ps.sensitivity(model, estimator="pathwise"), "discrete"),
        (ps.power_scaling, "discrete"),
        (lambda model: ps.with_hyperprior(model, {"g": dist.Exponential(0.1)}), "discrete"),
        (lambda model: ps.check(model, "mean(included[a]) > 1"), "between 0 and 1"),
        (lambda model: model.with_prior({"model_size": 6}), "below 6"),
    ],
)
def test_what_it_cannot_do_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(averaging.enumerated())


def wide(columns=12, rows=10):
    x = np.random.default_rng(1).standard_normal((rows, columns + 1))
    return pd.DataFrame(x[:, :-1]).add_prefix("x").assign(y=3 * x[:, 0] + x[:, -1])


@pytest.mark.parametrize(
    ("formula", "frame", "options", "message"),
    [
        ("y ~ a + b + d + I(a - 2 * b)", rivals(), {}, r"'I\(a - 2 \* b\)' is collinear .* 'a', 'b', so"),
        ("y ~ a + k", rivals().assign(k=0.1), {}, "'k' is constant"),
        ("y ~ a + k", rivals().assign(k=pd.Categorical(["u", "v"] * 15, list("uvw"))), {}, r"w\]' is constant"),
        ("y ~ a", rivals().assign(y=2.0), {}, "response 'y' is constant"),
        ("y ~ a", rivals().assign(y=["no", "yes"] * 15), {}, "one numeric column"),
        ("y ~ a + b - 1", rivals(), {}, "has the intercept"),
        ("y ~ a", rivals().head(5), {}, "5 rows"),
        ("y ~ a", rivals(), {"always": ["a"]}, "no regressor to choose"),
        (FORMULA, rivals(), {"always": ["aa"]}, "Did you mean 'a'"),
        (FORMULA, rivals(), {"g": "bench"}, "Did you mean 'benchmark'"),
        (FORMULA, rivals(), {"g": 0}, "above 0"),
        (FORMULA, rivals(), {"model_prior": "beta-binomial"}, "Did you mean 'beta_binomial'"),
        (FORMULA, rivals(), {"search": "mcmc"}, "Did you mean 'mc3'"),
        ("y ~ .", wide(), {}, "12 regressors and only 10 rows.*max_size of at most 8"),
        ("y ~ .", wide(), {"max_size": 9}, "between 1 and 8"),
        ("y ~ .", wide().assign(twin=wide()["x3"] * 2), {"max_size": 3}, "'twin' is collinear .* 'x3'"),
        ("y ~ .", wide(40, 50), {"search": "enumerate"}, r"1.1e\+12 models"),
    ],
)
def test_bad_input_names_its_cause(formula, frame, options, message):
    with pytest.raises(ValueError, match=message):
        ps.models.bma(formula, frame, **options)


@slow
def test_more_regressors_than_rows_have_a_posterior_among_small_models():
    model = ps.models.bma("y ~ .", wide(), {"model_size": 1}, max_size=3)
    np.testing.assert_allclose(values(model, MOMENTS), np.hstack(BruteForce(wide(), 10, 1, max_size=3).moments()))


def test_a_perfect_fit_has_a_posterior():
    frame = rivals().assign(y=1 + 2 * rivals()["a"] - rivals()["d"])
    truth = np.hstack(BruteForce(frame, 30, 3).moments())
    np.testing.assert_allclose(values(ps.models.bma(FORMULA, frame), MOMENTS), truth, rtol=1e-6, atol=1e-9)


@slow
@pytest.mark.parametrize("search", ["enumerate", "mc3"])
def test_certain_inclusion_is_resolved_on_a_million_rows(search):
    frame = wide(4, 10**6)
    found = ps.sensitivity(ps.models.bma("y ~ .", frame, search=search), [*MOMENTS, "P(beta[x0] > 3)"])
    assert found.converged
    data, x = found.data, np.column_stack([np.ones(10**6), frame["x0"]])
    slope, squares = np.linalg.lstsq(x, frame["y"])[:2]
    error = np.sqrt(squares.item() / 10**6 / 10**6) / frame["x0"].std()
    truths = {
        "mean(included[x0])": 1.0,
        "sd(beta[x0])": error,
        "P(beta[x0] > 3)": special.ndtr((slope[1] / (1 + 1e-6) - 3) / error),
    }
    for label, truth in truths.items():
        assert_within(data["value"].sel(statistic=label), truth, data["mcse"].sel(statistic=label), 1e-3 * truth)
    assert np.isfinite(data["scaled"]).all()
    assert abs(data["scaled"].sel(statistic="mean(included[x0])")).max() < 1e-9


def test_two_model_priors_answer_the_same_question_in_turn():
    x = np.random.default_rng(0).normal(size=(30, 3))
    frame = pd.DataFrame(x, columns=["y", "a", "b"])

    def sd_of_size(**options):
        model = ps.models.bma("y ~ a + b", frame, **options)
        return ps.sweep(model, {"g": [1e-12]}, "sd(size)").data["value"].item()

    # At g = 0 the data say nothing, so the size is binomial, or uniform on 0, 1 and 2.
    assert sd_of_size(model_prior="binomial") == pytest.approx(np.sqrt(1 / 2))
    assert sd_of_size(model_prior="beta_binomial") == pytest.approx(np.sqrt(2 / 3))
