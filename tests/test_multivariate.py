"""Systems with absent dimensions: their densities and outcomes against dense references, and their input checks."""

import jax
import numpy as np
import pandas as pd
import pytest
import systems
from panels import at, law, log_likelihood
from scipy import special, stats
from systems import FORMULAS, KEYS, long_data, wide
from zoo import assert_within

import priorscope as ps
from priorscope.core.runtime import once
from priorscope.models._multivariate import unit_sums

slow = pytest.mark.slow
SIGMA = np.array([[1.0, 0.5, -0.3, 0.2], [0.5, 2, 0.4, -0.6], [-0.3, 0.4, 1.5, 0.1], [0.2, -0.6, 0.1, 3]])
HIERARCHY = {"Theta": np.array([[0.2, 0.9], [1.1, -0.1]]), "Lambda": np.array([[0.8, 0.2], [0.2, 0.3]]), "Sigma": SIGMA}


def error_covariance(rows):
    brands, cases = rows["brand"].map("abcd".index).to_numpy(), rows["occasion"].to_numpy()
    return SIGMA[np.ix_(brands, brands)] * (cases[:, None] == cases)


def assert_gradient(model, z):
    def height(z):
        return model.density.log_parts(z, *model.origin[1:])[1]

    slope = once(jax.grad(lambda *point: model.density.prior_and_likelihood(*point)[1]))(z, *model.origin[1:])
    differences = [(height(z + step) - height(z - step)) / 2e-5 for step in 1e-5 * np.eye(len(z))]
    np.testing.assert_allclose(slope, differences, rtol=1e-6, atol=1e-6)


def test_the_likelihood_is_that_of_the_present_cells():
    rows, values = long_data(), {"beta": [0.4, 1.2], "Sigma": SIGMA}
    exact = stats.multivariate_normal(0.4 + 1.2 * rows["x"], error_covariance(rows)).logpdf(rows["y"])
    long = ps.models.multivariate_regression("y ~ x", rows, ["unit", "occasion"], "brand")
    shared = {"Intercept": "Intercept", "x": ["xa", "xb", "xc", "yd,xd"]}
    system = ps.models.sur(FORMULAS, wide(rows), missing="absent", shared=shared)
    assert log_likelihood(long, values) == pytest.approx(exact, rel=1e-12)
    assert log_likelihood(system, values) == pytest.approx(exact, rel=1e-12)
    assert law(system, "log_terms", at(system, values)).sum() == pytest.approx(exact, rel=1e-12)
    assert system.quantities["beta"].labels() == long.quantities["beta"].labels() == ["beta[Intercept]", "beta[x]"]
    assert "Never seen together: b and c." in repr(long)
    assert_gradient(long, at(long, values))


@slow
def test_predictions_follow_the_new_rows():
    rows, values = long_data(), {"beta": [0.4, 1.2], "Sigma": SIGMA}
    long, new = ps.models.multivariate_regression("y ~ x", rows, "occasion", "brand"), rows[rows["brand"] > "a"][:9]
    z = at(long, values)
    np.testing.assert_allclose(law(long, "expect", z, new.drop(columns="y"))[0], 0.4 + 1.2 * new["x"])
    exact = stats.multivariate_normal(0.4 + 1.2 * new["x"], error_covariance(new)).logpdf(new["y"])
    assert law(long, "log_terms", z, new).sum() == pytest.approx(exact)
    drawn = law(long, "simulate", np.tile(z, (20_000, 1)))
    assert_within(np.cov(drawn.T), error_covariance(rows), 3 * np.sqrt(2 / len(drawn)), errors=4.5)

    frame = wide(rows)
    system = ps.models.sur(FORMULAS, frame, missing="absent")
    blocks = system.outcomes(frame.filter(like="x").assign(xd=1.0)).blocks
    assert [block.shape[0] for block in blocks] == [*frame[["ya", "yb", "yc"]].count(), len(frame)]


def test_with_nothing_absent_the_models_are_sur():
    rows = long_data({"abcd": 20})
    plain, absent = (ps.models.sur(FORMULAS, wide(rows), missing=missing) for missing in ("raise", "absent"))
    long = ps.models.multivariate_regression("y ~ 0 + C(brand) + C(brand):x", rows, "occasion", "brand")
    assert absent.density is plain.density is long.density
    np.testing.assert_equal((absent.theta, absent.data), (plain.theta, plain.data))
    beta = np.arange(8.0)
    values = {"beta": beta.reshape(4, 2).T.ravel(), "Sigma": SIGMA}
    assert log_likelihood(long, values) == pytest.approx(log_likelihood(plain, values | {"beta": beta}), rel=1e-12)


def joint_law(rows, centre):
    x, units = np.column_stack([np.ones(len(rows)), rows["x"]]), rows["unit"].to_numpy()
    mean = np.sum(x * (np.column_stack([np.ones(len(rows)), rows["size"]]) @ HIERARCHY["Theta"].T), axis=1)
    centred = x - [0, centre]
    covariance = error_covariance(rows) + centred @ HIERARCHY["Lambda"] @ centred.T * (units[:, None] == units)
    return mean, covariance


@pytest.mark.parametrize("form", [unit_sums.Summed, pytest.param(unit_sums.Tiled, marks=slow)])
def test_the_hierarchy_integrates_its_units_out(form, monkeypatch):
    if form is unit_sums.Tiled:
        monkeypatch.setattr(unit_sums, "MAX_SUMS", 0)
    rows, centre = long_data(), form is unit_sums.Summed
    model = ps.models.hierarchical_regression("y ~ x", rows, **KEYS, unit_formula="size", centre=centre)
    exact = stats.multivariate_normal(*joint_law(rows, rows["x"].mean() * centre)).logpdf(rows["y"])
    assert isinstance(model.data.sums, form)
    assert log_likelihood(model, HIERARCHY) == pytest.approx(exact, rel=1e-11)
    assert_gradient(model, at(model, HIERARCHY))


@slow
def test_the_hierarchys_outcomes_are_its_conditionals():
    rows = long_data().sort_values(["unit", "occasion"])
    held = (rows["unit"] == 0) | rows["occasion"].isin([7, 9])
    old, new = rows[~held], rows[held].sample(frac=1, random_state=0)
    model = ps.models.hierarchical_regression("y ~ x", old, **KEYS, unit_formula="size")
    z, (mean, covariance), y = at(model, HIERARCHY), joint_law(rows, old["x"].mean()), rows["y"].to_numpy()

    def given(wanted, known):
        slopes = np.linalg.solve(covariance[np.ix_(known, known)], covariance[np.ix_(known, wanted)]).T
        rest = covariance[np.ix_(wanted, wanted)] - slopes @ covariance[np.ix_(known, wanted)]
        return stats.multivariate_normal(mean[wanted] + slopes @ (y - mean)[known], rest)

    def terms(part):
        cases = (rows["occasion"] == case for case in rows[part]["occasion"].unique())
        return [given(case, ~held & ~case).logpdf(y[case]) for case in cases]

    np.testing.assert_allclose(law(model, "log_terms", z)[0], terms(~held))
    np.testing.assert_allclose(law(model, "log_terms", z, new)[0], terms(held))
    exact, order = given(held, ~held), rows[held].index.get_indexer(new.index)
    np.testing.assert_allclose(law(model, "expect", z, new)[0], exact.mean[order])
    drawn = law(model, "simulate", z + 1e-9 * np.random.default_rng(0).standard_normal((20_000, len(z))), new)
    variances = np.diag(exact.cov)[order]
    assert_within(drawn.mean(0), exact.mean[order], np.sqrt(variances / len(drawn)))
    assert_within(np.cov(drawn.T), exact.cov[np.ix_(order, order)], np.sqrt(2 * np.outer(variances, variances) / 2e4))


@pytest.mark.parametrize("size", [2, pytest.param(3, marks=slow), pytest.param(4, marks=slow)])
def test_the_probits_likelihood_is_a_factor_models(size):
    """With one common factor, each row's probability is an integral in one dimension."""
    formulas, frame = systems.binary_data(1000, size)
    frame.loc[:99, "y0"] = frame.loc[90:199, "y1"] = np.nan
    model, loadings = ps.models.multivariate_probit(formulas, frame, missing="absent"), np.array([0.9, 0.8, -0.5, 0.7])
    beta, (nodes, weights), loadings = [0.2, 0.6, -0.3], special.roots_hermitenorm(200), loadings[:size]
    index = beta[0] + beta[1] * frame.filter(like="x").to_numpy() + beta[2] * frame[["w"]].to_numpy()
    given = (index + nodes[:, None, None] * loadings) / np.sqrt(1 - loadings**2)
    chances = np.nanprod(special.ndtr((2 * frame.filter(like="y").to_numpy() - 1) * given), axis=-1)
    exact = np.log(weights @ chances / weights.sum())
    values = {"beta": beta * size, "correlation": np.outer(loadings, loadings)[np.triu_indices(size, 1)]}
    errors = law(model, "log_terms", at(model, values))[0] - exact
    assert np.abs(errors).max() < 1e-4
    assert abs(log_likelihood(model, values) - exact.sum()) < 0.01


def test_a_probit_takes_words_and_many_outcomes():
    formulas, frame = systems.binary_data(30, 5)
    model = ps.models.multivariate_probit(formulas, frame.assign(y0=frame["y0"].map({0: "no", 1: "yes"})))
    assert "y0 = yes" in repr(model)
    np.testing.assert_array_equal(model.outcomes().observed[:30], frame["y0"])
    with pytest.raises(ValueError, match="no evidence"):
        ps.evidence(model)


def test_a_noisy_dimension_does_not_widen_a_quiet_ones_prior():
    random = np.random.default_rng(0)
    x, noise = random.standard_normal((2, 2, 60))
    frame = pd.DataFrame({"xa": x[0], "xb": x[1], "ya": x[0] + 1e4 * noise[0], "yb": x[1] + noise[1]})
    model = ps.models.sur(FORMULAS[:2], frame, shared={"x": ["xa", "xb"]})
    np.testing.assert_allclose(np.diag(model.prior["Sigma.scale_matrix"]), noise.var(1) * [1e8, 1], rtol=0.15)


def test_a_dimension_with_one_row_borrows_the_others_variance():
    rows = long_data({"ab": 30, "abc": 1})
    for make in (regression, hierarchy):
        near, far = (make(rows.assign(y=rows["y"] + level)).prior["Sigma.scale_matrix"] for level in (0, 1e4))
        np.testing.assert_allclose(far, near, rtol=1e-6)
        assert "Seen only once or twice: 'c'." in repr(make(rows))


ROWS = long_data()
WIDE = wide(ROWS)


def regression(rows):
    return ps.models.multivariate_regression("y ~ x", rows, "occasion", "brand")


def hierarchy(rows=ROWS, formula="y ~ x", **options):
    return ps.models.hierarchical_regression(formula, rows, **(KEYS | options))


def predict(new):
    return ps.models.sur(FORMULAS, WIDE, missing="absent").outcomes(new)


FAULTS = {
    'with missing="absent"': lambda: ps.models.sur(FORMULAS, WIDE),
    "but none at all in 2 row": lambda: predict(pd.concat([WIDE, WIDE.filter(like="x")[:2]])),
    "no column 'xb'": lambda: predict(WIDE[["xa", "xc", "xd"]]),
    "No equation has all its regressors in 1 row": lambda: predict(WIDE.filter(like="x").reindex([0, 1, -1])),
    "Duplicate rows: brand '.' appears again for occasion": lambda: regression(pd.concat([ROWS, ROWS[:1]])),
    "Duplicate rows: brand '.' appears again for unit-occasion": lambda: hierarchy(pd.concat([ROWS, ROWS[:1]])),
    "'d' is never observed": lambda: regression(ROWS.assign(y=ROWS["y"].where(ROWS["brand"] != "d"))),
    "'yb' is never observed": lambda: ps.models.sur(FORMULAS, WIDE.assign(yb=np.nan), missing="absent"),
    "an absent dimension has no row": lambda: regression(ROWS.assign(y=ROWS["y"].where(ROWS["occasion"] != 3))),
    "'xa' is missing": lambda: ps.models.sur(FORMULAS, WIDE.assign(xa=np.nan), missing="absent"),
    "Unknown column 'yq'": lambda: ps.models.sur(["yq ~ xa"], WIDE, missing="absent"),
    "Did you mean 'absent'": lambda: ps.models.sur(FORMULAS, WIDE, missing="absents"),
    "Unknown shared term 'xe'": lambda: ps.models.sur(FORMULAS, WIDE, missing="absent", shared={"x": ["xa", "xe"]}),
    "ties nothing": lambda: ps.models.sur(FORMULAS, WIDE, missing="absent", shared=["xa"]),
    "has one occasion": lambda: hierarchy(unit="occasion", occasion="unit"),
    "a single group": lambda: hierarchy(ROWS.assign(unit=0)),
    "'x' of unit_formula varies": lambda: hierarchy(unit_formula="x"),
    "zero in every row": lambda: hierarchy(ROWS.assign(w=0.0), "y ~ x + w"),
    "must take two values": lambda: ps.models.multivariate_probit(FORMULAS, WIDE, missing="absent"),
    "For one, use probit": lambda: ps.models.multivariate_probit(["y0 ~ w"], systems.binary_data()[1]),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(message):
    with pytest.raises(ValueError, match=message):
        FAULTS[message]()
