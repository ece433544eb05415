"""Properties of the grammar of labels, statistics and claims, and of the study file."""

import tomllib
import traceback
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import priorscope as ps
from priorscope.analyses.claims import parse_claims
from priorscope.core.labels import Block, resolve
from priorscope.core.statistics import parse_statistics
from priorscope.study import starter
from priorscope.study.builtin import parameters_of
from priorscope.study.prepare import build_rivals, build_subject, check_questions, read_sweeps
from priorscope.study.schema import DATA_KEYS, TOP_KEYS, make_study, read_study

seeded = settings(derandomize=True, deadline=None, database=None)

# Pieces are drawn from short lists, as random characters would seldom get past a parser's first check.
ODD = [*"ab1 ,.:()[]<>≥=`'\"\\\n\té価", "T.", "P(", "mean("]
NUMBERS = ["0", "0.5", "1", "-1", "−2", "1e999", "nan", "1_0", "٣", "9" * 5000]
WORDS = ["mean", "sd", "quantile", "P", "log_evidence", "log_bayes_factor", "beta", "beta.loc", "sigma2", "lotsize"]


def texts(pieces, least=0, most=8):
    return st.lists(st.sampled_from(pieces), min_size=least, max_size=most).map("".join)


names = texts(ODD, 1, 5)
axis = st.lists(texts(ODD, 0, 4), min_size=1, max_size=2, unique=True).map(tuple)
ragged = st.lists(st.tuples(names, names), min_size=1, max_size=2, unique=True).map(lambda pairs: (tuple(pairs),))
blocks = st.builds(Block, names, st.lists(axis | st.just(range(2)), max_size=2).map(tuple) | ragged)
finite = st.floats(allow_nan=False, allow_infinity=False)
SIGNS = {"<": "<", "<=": "<=", ">": ">", ">=": ">=", "≤": "<=", "≥": ">="}


def subject(block):
    return SimpleNamespace(statistics=lambda requests: parse_statistics(requests, {block.name: block}))


@contextmanager
def at_worst_refused(*kinds):
    """Wrong input gets one of these errors, raised by priorscope itself and so in its own words."""
    try:
        yield
    except kinds as error:
        assert_own_words(error)


def assert_own_words(error):
    last = traceback.extract_tb(error.__traceback__)[-1]
    if last.name == "within":  # it only says where
        assert_own_words(error.__cause__)
    else:
        assert "priorscope" in last.filename, error
        assert last.line.startswith("raise"), error


@seeded
@given(blocks, st.sampled_from(["mean({})", "sd({})", "quantile({}, 0.25)", "P({} > -1)"]))
@example(Block("beta", (("O`Brien", "np.log(`1) age`)", "`a`", "a"),)), "P({} > -1)")
def test_the_labels_of_an_expanded_array_parse_back_to_their_entries(block, form):
    whole = parse_statistics(form.format(Block(block.name).label(0)), {block.name: block})
    assert [statistic.index for statistic in whole] == block.distinct.tolist()
    for statistic, label in zip(whole, block.labels(), strict=True):
        assert statistic.label == form.format(label)
        assert parse_statistics(statistic.label, {block.name: block}) == (statistic,)


@seeded
@given(
    blocks, st.sampled_from(list(SIGNS)), finite, st.sampled_from(list(SIGNS)), st.floats(1e-9, 1 - 1e-9), st.booleans()
)
def test_a_claim_gives_back_its_parts(block, inner, level, outer, bound, typeset):
    number = repr(level).replace("-", "−" if typeset else "-")
    text = f"P({block.label(last := block.distinct[-1])} {inner} {number}) {outer} {bound!r}"
    (claim,) = parse_claims(subject(block), text)
    assert (claim.label, claim.bound, claim.sign) == (text, bound, 1 if ">" in SIGNS[outer] else -1)
    assert (claim.statistic.index, claim.statistic.comparison, claim.statistic.level) == (last, SIGNS[inner], level)


@seeded
@given(
    st.sampled_from(
        [
            "mean ( irf [ C(x)[T.a] , 1 ] ) > 2",
            "quantile ( irf [ `a,b` , 0 ] , 0.05 ) <= -1e3",
            "P ( irf [ poly(x,2)[1] , 1 ] >= 0 ) < 0.5",
            "sd ( irf ) > 1",
            "log_evidence > -5",
        ]
    ),
    st.lists(texts([" ", "\t", "\n", "\xa0"], most=2), min_size=16, max_size=16),
)
def test_spacing_changes_nothing(text, gaps):
    model, words = subject(Block("irf", (("C(x)[T.a]", "a,b", "poly(x, 2)[1]"), range(2)))), ["", *text.split()]
    spaced, tight = (
        parse_claims(model, "".join(map(str.__add__, words, each, strict=False))) for each in (gaps, [""] * 16)
    )
    assert [claim[1:] for claim in spaced] == [claim[1:] for claim in tight]


@cache
def houses():
    return ps.models.linear("price ~ lotsize", ps.datasets.windsor()[:30])


@cache
def readers():
    model = houses()
    rivals = ps.ModelSet({"a": model, "b": model})
    return [
        model.statistics,
        rivals.statistics,
        lambda text: parse_claims(model, text),
        lambda text: resolve(text, model.quantities, "quantity"),
        model.space.indices,
        rivals.space.indices,
    ]


VALID = ["P(beta[lotsize] > 0) >= 0.95", "quantile(sigma2, 0.5) < 1", "a:beta.loc[lotsize]", "log_bayes_factor(a,b)"]
pieces = texts(ODD + NUMBERS + WORDS)
spliced = st.builds(
    lambda text, at, cut, piece: text[:at] + piece + text[at + cut :],
    st.sampled_from(VALID),
    st.integers(0, 28),
    st.integers(0, 9),
    texts(ODD + NUMBERS + WORDS, most=2),
)


@settings(seeded, max_examples=200)
@given(pieces | spliced | st.text(max_size=12))
def test_any_text_is_read_or_refused(text):
    for read in readers():
        with at_worst_refused(ValueError):
            read(text)


@pytest.mark.parametrize("form", ["{}", "mean({})", "mean(beta[{}])", "P(sigma2 > {}) > 0.5", "mean(sigma2) > {}"])
def test_no_text_is_run_as_code(form, tmp_path):
    marker = tmp_path / "ran"
    text = form.format(f"open({str(marker)!r}, 'w').write('1')")
    for read in readers():
        with pytest.raises(ValueError, match="open"):
            read(text)
    assert not marker.exists()


scalars = st.one_of(
    st.booleans(),
    st.sampled_from([-1, 0, 1, 3, 2**63, 10**400, 0.5, 1e308, np.inf, np.nan]),
    st.sampled_from(["", "~nobody-at-all/a.csv", ".", "\0", "price", "lotsize", "houses.csv", "mean(beta)", *VALID]),
    names,
)
labels = st.sampled_from(["beta.loc", "beta.scale[lotsize]", "sigma2.rate", "beta", "loc", "file", "seed", ""])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(labels, inner, max_size=2), max_leaves=4
)


@seeded
@given(st.dictionaries(st.text(max_size=5), st.text(max_size=5) | finite | st.lists(names, max_size=2), max_size=3))
def test_what_init_writes_is_read_back(table):
    assert tomllib.loads(starter._lines(table)) == table
    assert tomllib.loads(starter._commented(starter._lines(table))) == {}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    ps.datasets.windsor()[:30].to_csv(folder / "houses.csv", index=False)
    return folder / "study.toml"


@seeded
@given(
    texts([*"[]{}=.,\"'#\n\r \0é", "model", "prior", "seed", "1", "true", "1979-05-27", "[model]\n"], most=12).map(
        str.encode
    )
    | st.binary(max_size=12)
)
@example(b"a = " + b"[" * 5000)
@example(b"[model]\n[prior]\n" + b"a." * 2000 + b"a = 1")
@example(b"(\xd1")
@example(b"seed = " + b"9" * 5000)
def test_any_file_is_read_or_refused(path, content):
    path.write_bytes(content)
    with at_worst_refused(ValueError, TypeError):
        read_study(path)


PLACES = [
    *((key,) for key in TOP_KEYS),
    *(("data", key) for key in DATA_KEYS),
    *(("model", key) for key in ("name", "file", *parameters_of("linear"))),
    *(
        (*section, label)
        for label in ("beta.loc", "sigma2.rate")
        for section in (
            ("prior",),
            ("regions", "wide"),
            ("spectra", "views", "ours"),
            ("sweeps", "some"),
            ("empirical_bayes",),
            ("rivals", "other", "prior"),
        )
    ),
    ("sweeps", "some", "file"),
]


def prepare_with(path, place, value):
    """All that a study does before its first analysis, with one value replaced."""
    linear = {"name": "linear", "formula": "price ~ lotsize"}
    section = document = {"data": {"file": "houses.csv"}, "model": dict(linear)}
    if place[:2] == ("rivals", "other"):
        document["rivals"] = {"other": dict(linear)}
    for key in place[:-1]:
        section = section.setdefault(key, {})
    section[place[-1]] = value
    with at_worst_refused(ValueError, TypeError):
        study = make_study(path, document)
        model = build_subject(study).model
        check_questions(study, model)
        read_sweeps(study, model)
        build_rivals(study, model)


@settings(seeded, max_examples=50)
@given(st.sampled_from(PLACES), values)
@example(("tolerance",), 10**400)
@example(("prior", "beta.loc"), 10**400)
@example(("data", "file"), "~nobody-at-all/a.csv")
def test_any_value_in_a_study_is_used_or_refused(path, place, value):
    prepare_with(path, place, value)


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES, ids=".".join)
@settings(seeded, max_examples=40)
@given(values)
def test_many_values_at_each_place_in_a_study(path, place, value):
    prepare_with(path, place, value)
