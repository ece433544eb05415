"""Model averaging by sampling: the samplers' laws, and the estimates and errors made from their draws."""

import averaging
import jax
import numpy as np
import pandas as pd
import pytest
import zoo
from averaging import FORMULA, BruteForce, rivals
from scipy import optimize, stats
from zoo import assert_within

import priorscope as ps
from priorscope.core.runtime import float64

slow = pytest.mark.slow
STATISTICS = [
    *(f"{kind}({name})" for kind in ("mean", "sd") for name in ("included", "beta", "sigma2", "size")),
    "P(beta[d] > 0)",
    "P(beta[b] <= 0)",
    "P(size > 2)",
]
TRUNCATED = {"g": 4.0, "model_size": 2.5, "concentration": 2.0}, {"always": ["d"], "max_size": 3}

# Inclusion probabilities of the 41 growth regressors at g = 1681, in the file's order, and their standard errors:
# the mean of 16 runs of BMS 0.3.5, of 100,000 steps each, made by ``sample_peer`` in benchmarks/bma.py.
BMS = """
0.0426 0.0564 0.0507 0.0379 0.0752 0.2100 0.7334 0.0398 0.0297 0.2109 0.9330 0.9987 0.4507 0.4658 0.5099 0.0813 0.1962
0.1318 0.9891 0.0590 0.1273 0.0337 0.6454 0.0974 0.4540 0.4955 0.0378 0.0414 0.0774 0.0445 0.0310 0.0301 0.0922 0.1310
0.0707 0.0659 0.0800 0.9242 0.4344 0.0482 0.1802
"""
BMS_ERRORS = """
0.0011 0.0016 0.0015 0.0017 0.0026 0.0050 0.0048 0.0014 0.0011 0.0045 0.0018 0.0003 0.0046 0.0054 0.0057 0.0016 0.0036
0.0031 0.0008 0.0021 0.0041 0.0008 0.0059 0.0023 0.0043 0.0047 0.0010 0.0013 0.0020 0.0020 0.0011 0.0012 0.0020 0.0026
0.0015 0.0015 0.0019 0.0025 0.0044 0.0015 0.0022
"""


@float64()
def sweeps(model, states, count):
    """The parameters that ``count`` sweeps from each state end on."""
    gibbs, (_, hypers, data) = model.density.gibbs, model.origin

    def run(states, hypers, data):
        step = jax.vmap(lambda state, noise: gibbs.sweep(state, noise, hypers, data)[:2])
        return jax.lax.scan(step, states, gibbs.noise(jax.random.key(0), (count + 1, len(states)), hypers, data))[1]

    return {name: np.asarray(array[-1]) for name, array in jax.jit(run)(states, hypers, data).items()}


def assert_law(draws, truth):
    """The models' frequencies, and the law of the parameters given each draw's model."""
    models = (draws["included"][:, None] == truth.included).all(-1)
    assert models.any(1).all()
    expected, rare = len(models) * truth.weights, len(models) * truth.weights < 10
    cells = [np.append(counts[~rare], counts[rare].sum()) for counts in (models.sum(0), expected)]
    assert stats.chisquare(*(cell[cells[1] > 0] for cell in cells)).pvalue > 1e-3
    at = models.argmax(1)
    ranks = [stats.invgamma.cdf(draws["sigma2"], truth.df / 2, scale=truth.rates[at])]
    for beta, loc, scale in zip(draws["beta"].T, truth.locs[at].T, truth.scales[at].T, strict=True):
        assert not beta[scale == 0].any()
        ranks.append(stats.t.cdf(beta[scale > 0], truth.df, loc[scale > 0], scale[scale > 0]))
    assert min(stats.kstest(each, "uniform").pvalue for each in ranks) > 1e-3 / len(ranks)


@pytest.mark.parametrize(
    ("prior", "options"), [({"g": 30.0, "model_size": 3.0}, {}), pytest.param(*TRUNCATED, marks=slow)]
)
def test_a_sweep_keeps_the_exact_posterior(prior, options):
    kind = "beta_binomial" if "concentration" in prior else "binomial"
    model = ps.models.bma(FORMULA, rivals(), prior, model_prior=kind, search="mc3", **options)
    truth = BruteForce(rivals(), **prior, **options)
    states = np.random.default_rng(0).choice(truth.included, 30_000, p=truth.weights) > 0
    assert_law(sweeps(model, states, 1), truth)


@slow
@pytest.mark.parametrize("g", [30.0, 1e-9])
def test_chains_reach_the_posterior_from_one_model_even_if_it_is_flat(g):
    draws = sweeps(averaging.sampled().with_prior({"g": g}), np.zeros((10_000, 6), bool), 8)
    assert_law(draws, BruteForce(rivals(), g, 3))


@slow
def test_draws_from_the_catalogue_have_the_exact_posterior():
    prior, options = TRUNCATED
    model = ps.models.bma(FORMULA, rivals(), prior, model_prior="beta_binomial", **options)
    draws = ps.fit(model, draws=5000).draws["posterior"]
    flat = {name: array.values.reshape(20_000, *array.shape[2:]) for name, array in draws.data_vars.items()}
    assert_law(flat, BruteForce(rivals(), **prior, **options))


def misses(model, exact, seeds, **options):
    """Of values and Jacobians, in their reported errors: (seeds, statistics, 1 + hyperparameters)."""
    truth, found = ps.sensitivity(exact, STATISTICS).data, []
    assert truth["method"] == "exact"
    for seed in seeds:
        data = ps.sensitivity(model, STATISTICS, seed=seed, **options).data
        assert data["ok"]
        gaps = (
            (data[key] - truth[key]) / data[error] for key, error in (("value", "mcse"), ("jacobian", "jacobian_mcse"))
        )
        found.append(np.column_stack(list(gaps)))
    assert data["scaled_mcse"].median() < 0.03
    return np.array(found)


@pytest.mark.parametrize("estimator", ["auto", pytest.param("plain", marks=slow)])
def test_sampled_jacobians_agree_with_enumeration(estimator):
    found = misses(averaging.sampled(), averaging.enumerated(), [0], draws=16_384, estimator=estimator)
    assert np.abs(found).max() < 4


def growth_model(**options):
    frame = pd.read_csv(zoo.shared_file("growth_fls.csv"))
    names = "GDP60 Confucian LifeExp EquipInv YrsOpen Muslim SubSahara Mining Protestants RuleofLaw NequipInv Buddha"
    frame = frame.rename(columns={"YrsOpen": "b", "Mining": "d"})
    terms = names.replace("YrsOpen", "b").replace("Mining", "d").split()
    return ps.models.bma(f"y ~ {' + '.join(terms)}", frame, **options)


@slow
@pytest.mark.parametrize("make", [lambda **options: ps.models.bma(FORMULA, rivals(), **options), growth_model])
def test_error_bars_cover(make):
    found = misses(make(search="mc3"), make(), range(100), draws=4096)
    covered = np.abs(found) < 1.96
    assert covered.mean((0, 1)).min() > 0.93
    assert covered.mean(0).min() >= 0.85
    # Nor are they padded.
    assert np.median(found.std(0)) > 0.7


@slow
def test_quantiles_beside_and_within_an_atom_cover():
    def quantile(level, g=30.0, size=3.0):
        truth = BruteForce(rivals(), g, size)
        return optimize.brentq(lambda cut: 1 - truth.above("e", cut) - level, -0.01, 0.01, xtol=1e-16)

    truth = BruteForce(rivals(), 30, 3)
    below, above = 1 - truth.above("e", -1e-300), 1 - truth.above("e", 0)
    levels = [0.7 * below, 0.98 * below, (below + above) / 2, above + 0.002, above + 0.05]
    slopes = [(quantile(level, size=3.001) - quantile(level, size=2.999)) / 0.002 for level in levels]
    requests = [f"quantile(beta[e], {level})" for level in levels]
    runs = [ps.sensitivity(averaging.sampled(), requests, draws=4096, seed=seed).data for seed in range(60)]
    values = np.array([abs(run["value"] - list(map(quantile, levels))) <= 1.96 * run["mcse"] for run in runs])
    runs = [run.sel(hyper="model_size") for run in runs]
    rates = np.array([abs(run["jacobian"] - slopes) <= 1.96 * run["jacobian_mcse"] for run in runs])
    assert values.mean(0).min() >= 0.85
    assert rates.mean(0).min() >= 0.85


@slow
def test_all_growth_regressors_agree_with_bms():
    frame = pd.read_csv(zoo.shared_file("growth_fls.csv")).drop(columns="country")
    found = ps.sensitivity(ps.models.bma("y ~ .", frame, g=1681), "mean(included)", draws=8192).data
    assert found["ok"]
    peer, error = (np.array(text.split(), float) for text in (BMS, BMS_ERRORS))
    assert_within(found["value"], peer, np.hypot(found["mcse"], error))


@slow
def test_saved_draws_serve_their_own_prior_and_no_other(tmp_path):
    saved = ps.load(ps.fit(averaging.sampled()).save(tmp_path / "fit.nc"))
    found, exact = ps.sensitivity(saved, model=averaging.sampled()).data, ps.sensitivity(averaging.enumerated()).data
    assert found["ok"]
    assert_within(found["jacobian"], exact["jacobian"].values, found["jacobian_mcse"])
    with pytest.raises(ValueError, match="not from this model's posterior"):
        ps.sensitivity(saved, model=averaging.sampled().with_prior({"g": 100}))


@slow
def test_the_best_visited_models_have_their_probabilities():
    exact, found = (growth_model(search=search).best_models() for search in ("enumerate", "mc3"))
    assert found["terms"].tolist() == exact["terms"].tolist()
    assert_within(found["probability"], exact["probability"].values, found["mcse"])
    assert (found["mcse"] < 0.02 * found["probability"]).all()


@slow
def test_chains_cross_between_twins_and_find_a_pair_that_only_works_together():
    x = np.random.default_rng(2).standard_normal((2000, 11))
    frame = pd.DataFrame(x[:, :10]).add_prefix("x")
    frame = frame.assign(x1=x[:, 0] + 1e-3 * x[:, 1], x3=x[:, 2] + 0.01 * x[:, 3], y=x[:, 0] + x[:, 3] + x[:, 10])
    exact, found = (
        ps.sensitivity(ps.models.bma("y ~ .", frame, search=search), draws=8192).data for search in ("enumerate", "mc3")
    )
    assert found["ok"]
    assert 0.1 < exact["value"].sel(statistic="mean(included[x0])") < 0.9
    assert_within(found["value"], exact["value"].values, found["mcse"])


@slow
def test_singular_models_among_more_regressors_than_rows_get_no_weight():
    x = np.random.default_rng(3).standard_normal((10, 12))
    frame = pd.DataFrame(x[:, :11]).add_prefix("x").assign(x2=x[:, 0] + x[:, 1], y=x[:, 0] - x[:, 1] + x[:, 11] / 3)
    models = [
        ps.models.bma("y ~ .", frame, {"model_size": 2}, max_size=4, search=each) for each in ("enumerate", "mc3")
    ]
    assert not any({"x0", "x1", "x2"} <= set(terms) for terms in models[0].best_models(1000)["terms"])
    exact, found = (ps.sensitivity(model, draws=8192).data for model in models)
    assert found["ok"]
    assert_within(found["value"], exact["value"].values, found["mcse"])
    assert_within(found["jacobian"], exact["jacobian"].values, found["jacobian_mcse"])
