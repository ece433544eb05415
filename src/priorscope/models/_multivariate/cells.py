"""From wide or long data to cells: a response and its regressors for each case and dimension."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from priorscope.core.frames import (
    MAX_COEFFICIENTS,
    Equation,
    is_in_call,
    parse_formula,
    read_formula,
    refuse_rows,
    row_names,
    variables,
)
from priorscope.core.labels import Block, choose, coordinate_label, unknown
from priorscope.models._long import (
    MAX_DIMENSIONS,
    Layout,
    read_layout,
    require_observed,
    require_room,
    unseen_pairs_notes,
    without_keys,
)

MISSING = ("raise", "absent")
_SCARCE = 3  # a dimension with fewer cases may be a slip of the pen


class Cells(NamedTuple):
    """A dimension keeps only its own regressors, in slots, and everything is zero where it is absent."""

    y: Any  # (dimensions, cases), or None
    x: np.ndarray  # (dimensions, slots, cases)
    loadings: np.ndarray  # (dimensions, slots, coefficients): 1 at each slot's coefficient
    present: np.ndarray  # (dimensions, cases)
    order: np.ndarray  # each outcome's place in ``y.ravel()``
    blocks: tuple[Block, ...]  # the outcomes' labels


class Design(NamedTuple):
    """A model's data, their names, and the reader of new ones."""

    cells: Cells
    dimensions: tuple[str, ...]
    coefficients: tuple[Any, ...]
    equations: list[Equation]
    places: list[np.ndarray]  # of each equation's terms among the coefficients
    read: Callable[[pd.DataFrame], Cells]

    def coefficient_prior(self, of: Callable[[Equation], tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, ...]:
        """Locations and scales from each equation's own. A shared coefficient's prior spans those of its terms."""
        places, (loc, scale) = np.hstack(self.places), np.hstack([of(equation) for equation in self.equations])
        middle, reach = np.bincount(places, loc) / np.bincount(places), np.zeros(len(self.coefficients))
        np.maximum.at(reach, places, scale + np.abs(loc - middle[places]))
        return middle, reach


def _numeric(formula: str, frame: pd.DataFrame) -> tuple[Equation, Any]:
    equation = read_formula(formula, frame)
    return equation, equation.at


def read_wide(formulas: Any, frame: pd.DataFrame, missing: str, shared: Any, reader: Any = _numeric) -> Design:
    """A row is a case, and each formula a dimension. ``reader`` gives an equation, and its reader of new rows."""
    if missing not in MISSING:
        raise unknown("value of missing:", missing, MISSING)
    if isinstance(formulas, str) or not isinstance(formulas, Sequence) or not formulas:
        raise ValueError(f"This model needs a list of formulas, one per equation; got {formulas!r}.")
    present = np.ones((len(formulas), len(frame)), bool)
    if missing == "absent":
        if len(formulas) > MAX_DIMENSIONS:
            raise ValueError(f"There are {len(formulas):,} equations; with absent ones the limit is {MAX_DIMENSIONS}.")
        present = np.array([_filled(frame, _response_columns(formula, frame)) for formula in formulas])
        require_observed(present.T, [str(each).partition("~")[0].strip() for each in formulas], "Drop its formula.")
    else:
        _refuse_empty_responses(formulas, frame)
    found = [reader(formula, _subset(frame, rows)) for formula, rows in zip(formulas, present, strict=True)]
    equations = [equation for equation, _ in found]
    responses = tuple(equation.response for equation in equations)
    if len(set(responses)) < len(responses):
        raise ValueError(f"Each equation needs a response of its own; got {list(responses)}.")
    coefficients, places = _tie(equations, shared)
    loadings = _loadings(places, len(coefficients))

    def gather(index: pd.Index, present: np.ndarray, parts: Sequence[tuple[Any, np.ndarray]]) -> Cells:
        y, x = np.zeros(present.shape), np.zeros((*loadings.shape[:2], len(index)))
        for at, (response, design) in enumerate(parts):
            y[at, present[at]], x[at][: design.shape[1], present[at]] = 0 if response is None else response, design.T
        names = row_names(index)
        blocks = tuple(
            Block(name, (names if rows.all() else tuple(str(names[at]) for at in np.flatnonzero(rows).tolist()),))
            for name, rows in zip(responses, present, strict=True)
            if rows.any()
        )
        known = all(response is not None for response, _ in parts)
        return Cells(y if known else None, x, loadings, present, np.flatnonzero(present), blocks)

    def read(new: pd.DataFrame) -> Cells:
        present = _present_in(new, equations) if missing == "absent" else np.ones((len(equations), len(new)), bool)
        parts = [
            at(_subset(new, rows)) if rows.any() else (np.zeros(0), np.zeros((0, 0)))
            for (_, at), rows in zip(found, present, strict=True)
        ]
        return gather(new.index, present, parts)

    cells = gather(frame.index, present, [(equation.y, equation.x) for equation in equations])
    return Design(cells, responses, coefficients, equations, places, read)


def _refuse_empty_responses(formulas: Sequence[str], frame: pd.DataFrame) -> None:
    for formula in formulas:
        for name in _response_columns(formula, frame):
            remedy = 'Drop those rows, or keep their other equations with missing="absent".'
            refuse_rows(~_filled(frame, [name]), frame, f"Column {name!r} is missing (NaN)", remedy)


def _subset(frame: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    return frame if rows.all() else frame[rows]


def _response_columns(formula: Any, frame: pd.DataFrame) -> list[str]:
    """Reading the formula names any other fault."""
    from formulaic.errors import FormulaicError

    if not isinstance(formula, str) or formula.count("~") != 1:
        return []
    try:
        names = variables(parse_formula(formula.partition("~")[0], frame))
    except FormulaicError, SyntaxError:
        return []
    for name in names:
        if name not in frame.columns and not is_in_call(name, formula):
            raise unknown("column", name, map(str, frame.columns))
    return [name for name in names if name in frame.columns]


def _filled(frame: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    if not all(name in frame.columns for name in columns):
        return np.zeros(len(frame), bool)
    return frame[list(columns)].notna().to_numpy().all(1)


def _present_in(new: pd.DataFrame, equations: Sequence[Equation]) -> np.ndarray:
    """The cells with a response; or, if there is none at all, those with all their regressors."""
    responses, regressors = ([variables(each.specs[side]) for each in equations] for side in (0, 1))
    scored, possible = (np.array([_filled(new, names) for names in side]) for side in (responses, regressors))
    if scored.any():
        refuse_rows(
            np.asarray(possible.any(0) & ~scored.any(0)),
            new,
            "The new data have responses, but none at all",
            "To predict those rows, drop the responses' columns; to score the others, drop those rows.",
        )
        return scored
    for name in itertools.chain(*regressors):
        if name not in new.columns:
            raise ValueError(f"The new data have no column {name!r}. To leave its equations out, add it empty.")
    refuse_rows(possible.sum(0) == 0, new, "No equation has all its regressors", "Drop or complete those rows.")
    return possible


def _tie(equations: Sequence[Equation], shared: Any) -> tuple[tuple[Any, ...], list[np.ndarray]]:
    """The coefficients' names, with the shared ones last, and the places of each equation's terms among them."""
    pairs = [(equation.response, term) for equation in equations for term in equation.terms]
    terms = list(dict.fromkeys(term for _, term in pairs))
    spellings: list[Any] = [*terms, *pairs]
    labels, names = [*terms, *map(coordinate_label, pairs)], dict[tuple[str, str], str]()
    for name, members in _groups_of(shared).items():
        wanted = {spellings[at] for at in choose(members, labels, "shared term")}
        tied = [pair for pair in pairs if pair in wanted or pair[1] in wanted]
        if len(tied) < 2:
            raise ValueError(
                f"The shared coefficient {name!r} has {len(tied)} term(s), so it ties nothing. For terms of different "
                "names, write shared={'price': ['price1', 'price2']}."
            )
        if twice := [pair for pair in tied if pair in names]:
            raise ValueError(
                f"The term {twice[0][1]!r} is shared as both {names[twice[0]]!r} and {name!r}. Choose one."
            )
        names |= dict.fromkeys(tied, name)
    coefficients = (*(pair for pair in pairs if pair not in names), *dict.fromkeys(names.values()))
    if len(coefficients) > MAX_COEFFICIENTS:
        raise ValueError(
            f"The equations have {len(coefficients):,} coefficients, and the limit is {MAX_COEFFICIENTS:,}."
        )
    index = {name: at for at, name in enumerate(coefficients)}
    places = np.array([index[names.get(pair, pair)] for pair in pairs])
    return coefficients, np.split(places, np.cumsum([len(equation.terms) for equation in equations])[:-1])


def _groups_of(shared: Any) -> dict[str, Any]:
    def is_texts(value: Any) -> bool:
        return isinstance(value, str) or (isinstance(value, list | tuple) and all(isinstance(x, str) for x in value))

    if shared is None or is_texts(shared):
        return {term: term for term in ([shared] if isinstance(shared, str) else shared or ())}
    if isinstance(shared, Mapping) and is_texts(list(shared)) and all(map(is_texts, shared.values())):
        return dict(shared)
    raise TypeError(
        f"shared must list terms, or map names to lists of them, as {{'price': ['price1', 'price2']}}; got {shared!r}."
    )


def _loadings(places: Sequence[np.ndarray], count: int) -> np.ndarray:
    slots = max(1, *map(len, places))
    require_room(count, len(places), slots)
    loadings = np.zeros((len(places), slots, count))
    for at, own in enumerate(places):
        loadings[at, np.arange(len(own)), own] = 1.0
    return loadings


def read_long(formula: Any, frame: pd.DataFrame, unit: Any, occasion: Any, dimension: Any) -> tuple[Design, Layout]:
    """A row is one dimension of a case."""
    layout = read_layout(frame, unit, occasion, dimension)
    if len(empty := np.flatnonzero(~_filled(frame, _response_columns(formula, frame)))):
        seen = np.isin(np.arange(len(layout.dimensions)), np.delete(layout.dimension_codes, empty))
        require_observed(seen[None], layout.dimensions, "Its response is always missing, so drop its rows.")
        raise ValueError(
            f"The response is missing in {len(empty):,} row(s), first at index {frame.index[empty[0]]}. "
            "In long data an absent dimension has no row, so drop those rows."
        )
    equation = read_formula(formula, without_keys(frame, formula, unit, occasion, dimension))

    def read(new: pd.DataFrame) -> Cells:
        own = read_layout(new, unit, occasion, dimension, layout.dimensions)
        return _long_cells(equation.response, new.index, own, *equation.at(new))

    cells = _long_cells(equation.response, frame.index, layout, equation.y, equation.x)
    places = [np.arange(len(equation.terms))]
    return Design(cells, layout.dimensions, tuple(equation.terms), [equation], places, read), layout


def _long_cells(response: str, index: pd.Index, layout: Layout, y: np.ndarray | None, x: np.ndarray) -> Cells:
    cases = len(layout.rows)
    members = [rows[rows >= 0] for rows in layout.rows.T]
    places = [np.flatnonzero(x[rows].any(0)) for rows in members]
    loadings = _loadings(places, x.shape[1])
    require_room(cases, *loadings.shape[:2])
    slots = np.zeros((*loadings.shape[:2], cases))
    for at, (rows, columns) in enumerate(zip(members, places, strict=True)):
        slots[at][: len(columns), layout.cases.codes[rows]] = x[np.ix_(rows, columns)].T
    order, block = layout.dimension_codes * cases + layout.cases.codes, Block(response, (row_names(index),))
    return Cells(None if y is None else layout.padded(y).T, slots, loadings, layout.present.T, order, (block,))


def absence_notes(design: Design) -> list[str]:
    present = design.cells.present
    empty = np.count_nonzero(~present.any(0))
    counts = present.sum(1)
    scarce = [repr(design.dimensions[at]) for at in np.flatnonzero(counts < min(_SCARCE, counts.max()))]
    return [
        *[f"Seen only once or twice: {', '.join(scarce)}. Check the spelling; else the prior decides that variance."]
        * bool(scarce),
        *unseen_pairs_notes(present.T, design.dimensions),
        *[f"{empty:,} row(s) have no response at all, and add nothing."] * bool(empty),
    ]
