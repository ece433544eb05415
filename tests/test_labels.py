"""Properties of labels, statistics and the space of priors."""

import numpy as np
import pandas as pd
import pytest
import zoo
from hypothesis import given, settings
from hypothesis import strategies as st

from priorscope.analyses.region import Region
from priorscope.core.hypers import DEFINITE, HyperSpace
from priorscope.core.labels import Block, resolve
from priorscope.core.statistics import parse_statistics

seeded = settings(derandomize=True, deadline=None, database=None)
names = st.text("ab1 ,.()[]<>=$-", min_size=1, max_size=6)
axes = st.lists(st.lists(names, min_size=1, max_size=3, unique=True).map(tuple), max_size=2).map(tuple)


@seeded
@given(names.filter(lambda name: name == name.strip()), axes)
def test_every_label_resolves_to_its_own_entry(name, coordinates):
    block = Block(name, coordinates)
    for at in block.distinct:
        assert resolve(block.label(at), {name: block}, "quantity") == (block, at if coordinates else None)
        (statistic,) = parse_statistics(f"P({block.label(at)} <= -1.5)", {name: block})
        assert (statistic.index, statistic.comparison, statistic.level) == (at, "<=", -1.5)


def test_statistics_echo_their_spelling_and_expand_arrays():
    labels = [statistic.label for statistic in zoo.demand().statistics(["quantile( beta ,0.05)", "mean(gamma[b, a])"])]
    assert labels == [*(f"quantile( beta[{good}] ,0.05)" for good in "abc"), "mean(gamma[b, a])"]


@seeded
@given(st.integers(1, 5), st.integers(0, 100))
def test_a_symmetric_label_sets_both_entries(size, seed):
    space, (row, column) = (
        HyperSpace([(Block.of_shape("S", (size, size), pattern="symmetric"), DEFINITE)]),
        divmod(seed % size**2, size),
    )
    expected = np.eye(size)
    theta = space.assign(space.flatten({"S": expected}), {f"S[{row},{column}]": 0.5})
    expected[row, column] = expected[column, row] = 0.5
    np.testing.assert_array_equal(space.unflatten(theta)["S"], expected)


def test_with_prior_leaves_the_original_and_lines_up_labelled_values():
    model = zoo.conflict(2)
    changed = model.with_prior(
        {"beta.scale[x]": 7, "beta.scale": 3, "beta.loc": pd.Series({"x": 2.0, "Intercept": 1.0})}
    )
    assert (changed.prior["beta.scale"].tolist(), changed.prior["beta.loc"].tolist()) == ([3, 7], [1, 2])
    model.prior["beta.scale"][0] = -1
    assert model.prior["beta.scale"].tolist() == [10, 1]


@seeded
@given(st.floats(1e-6, 1e6), st.floats(1.01, 1e4), st.booleans(), st.floats(0.01, 0.99))
def test_the_cube_maps_onto_the_region(low, ratio, log, x):
    region = Region(("a",), np.array([low]), np.array([low * ratio]), np.array([log]))
    point, step = region.from_cube(np.array([x])), 1e-6
    assert region.to_cube(point) == pytest.approx(x)
    assert region.stretch(point) == pytest.approx((region.from_cube(np.array([x + step])) - point) / step, rel=1e-4)
