"""A formula means the same on new rows as on the first ones, whatever its columns are called."""

import numpy as np
import pandas as pd
import pytest

import priorscope as ps
from priorscope.core.frames import read_formula
from priorscope.models._regression.effects import read_effects

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "y": RANDOM.normal(size=40),
        "x": RANDOM.normal(-3, 1, 40),
        "w": RANDOM.lognormal(size=40),
        "d": RANDOM.integers(2, size=40),
        "g": np.resize(list("abc"), 40),
    }
)
DOTTED = {"y": "y.1", "x": "Sepal.Length", "w": "Sepal.Length.2", "d": ".d", "g": "class"}


@pytest.mark.parametrize(
    "formula",
    [
        "{y} ~ {x} + np.log({w}) + {g}",
        "np.exp({y}) ~ {x} * C({d}) + I({w}**2 / 0.5)",
        "{y} ~ poly({x}, 2) + I({w} - {w}.mean()) + Q('{d}')",
        "`{y}` ~ np.log(`{w}`):{g}",
        "{y} ~ . - {w}",
    ],
)
def test_dots_and_keywords_in_names_change_nothing(formula):
    plain = {name: name for name in DOTTED}
    frame = ROWS.rename(columns=DOTTED)
    found, expected = read_formula(formula.format(**DOTTED), frame), read_formula(formula.format(**plain), ROWS)
    np.testing.assert_array_equal(found.x, expected.x)
    np.testing.assert_array_equal(np.column_stack(found.at(frame[:7])), np.column_stack(expected.at(ROWS[:7])))
    (labels, effects), (plain_labels, plain_effects) = read_effects(found, frame), read_effects(expected, ROWS)
    assert labels == tuple(DOTTED[label[0]] + label[1:] for label in plain_labels)
    np.testing.assert_array_equal(effects.slopes.values, plain_effects.slopes.values)
    assert "_column_" not in repr([found.response, found.terms, found.groups])


def test_labels_and_errors_keep_the_dots():
    frame = ROWS.rename(columns={"w": "a.b", "x": "No. of rooms", "y": "y.1"})
    equation = read_formula("log(y.1**2) ~ np.log(a.b) + `No. of rooms`", frame)
    assert (equation.response, equation.terms) == ("log(y.1 ** 2)", ["Intercept", "np.log(a.b)", "No. of rooms"])
    with pytest.raises(ValueError, match=r"Unknown column 'a\.b'"):
        equation.at(frame.drop(columns="a.b"))
    with pytest.raises(ValueError, match=r"Term 'np\.log\(-a\.b\)' is NaN"):
        read_formula("y.1 ~ np.log(-a.b)", frame)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I(x - x.mean())",
        "I(y / y.std()) ~ I((x - np.mean(x)) ** 2):g",
        "y ~ I(x * x.mean() ** 2) + I(w / w.iloc[0])",
        "y ~ C(x > x.median()) + I(d - d.mean())",
        "y ~ 0 + np.log(`w w` / `w w`.max()) + center(x)",
        "y ~ C(np.digitize(x, np.quantile(x, [0.3, 0.6])))",
        "y ~ I(x - x[g == 'a'].mean())",
    ],
)
def test_a_summary_keeps_its_value_on_new_rows(formula):
    frame = ROWS.assign(**{"w w": ROWS["w"]})
    equation = read_formula(formula, frame)
    for rows in ([5], [9, 3, 4]):
        y, x = equation.at(frame.iloc[rows])
        np.testing.assert_allclose(np.column_stack([y, x]), np.column_stack([equation.y, equation.x])[rows])


def test_a_centred_variable_has_its_marginal_effect():
    labels, (slopes, levels, _) = read_effects(read_formula("y ~ I((x - x.mean())**2) + I(d - d.mean())", ROWS), ROWS)
    assert labels == ("x", "d")
    np.testing.assert_allclose(slopes.values[:, 0], 2 * (ROWS["x"] - ROWS["x"].mean()), atol=1e-6)
    np.testing.assert_allclose(levels.values[:, -1], 1)


def test_a_marginal_effect_goes_through_a_method():
    labels, (slopes, _, _) = read_effects(read_formula("y ~ x + I((x / w).pow(2))", ROWS), ROWS)
    assert labels == ("x", "w")
    np.testing.assert_allclose(slopes.values[:, 1], 2 * ROWS["x"] / ROWS["w"] ** 2, rtol=1e-6)


@pytest.mark.parametrize("term", ["x.rank()", "np.cumsum(x)", "x.groupby(g).transform('mean')"])
def test_a_term_that_needs_the_other_rows_is_refused_on_new_ones(term):
    equation = read_formula(f"y ~ w + I({term})", ROWS)
    np.testing.assert_array_equal(equation.at(ROWS)[1], equation.x)
    assert read_effects(equation, ROWS)[0] == ("w",)
    with pytest.raises(ValueError, match="depends on the other rows"):
        equation.at(ROWS[3:9])


def test_powers_of_a_year_are_fitted_by_the_data_or_refused():
    frame = ROWS.assign(year=1980 + np.arange(40) // 2)
    with pytest.raises(ValueError, match=r"year, I\(year \*\* 2\), I\(year \*\* 3\) cancel.*Subtract a base"):
        ps.models.linear("y ~ x + year + I(year**2) + I(year**3)", frame)
    for terms in ("year + I(year**2)", "poly(year, 3)", "year + I((year - 2000)**2) + I((year - 2000)**3)"):
        read_formula(f"y ~ {terms}", frame)
    read_formula("y ~ year + I(2 * year) + I(year / 3 + 1)", frame)  # plainly collinear, which the prior may settle
