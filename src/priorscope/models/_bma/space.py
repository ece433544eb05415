"""From a regression and the user's options to a checked space of models."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from priorscope.core.checks import whole_number
from priorscope.core.frames import Equation
from priorscope.core.labels import choose, unknown
from priorscope.models._bma.fits import SINGULAR, Summary, cross_products, fit_every_model
from priorscope.models._bma.mc3 import choose_partners

MAX_COLUMNS, MIN_ROWS = 1000, 6
SEARCHES = ("auto", "enumerate", "mc3")
# Models times coefficients, in a catalogue that is chosen for the user and in one that is asked for.
_AUTO_ENTRIES, MAX_ENTRIES = 2**23, 2**26


def summarise(equation: Equation, always: Any, max_size: int | None, search: str) -> Summary:
    """The data's summary, with a catalogue if the models are enumerated."""
    if search not in SEARCHES:
        raise unknown("search", search, SEARCHES)
    _check_columns(equation)
    rows, count = equation.x.shape
    forced = _forced(equation, always)
    free = np.setdiff1d(np.arange(1, count), forced).astype(np.int32)
    if not len(free):
        raise ValueError(f"{equation.formula!r} leaves no regressor to choose. Add one, or take one out of always.")
    largest = _largest(max_size, len(free), len(forced), rows)
    models = sum(math.comb(len(free), size) for size in range(largest + 1))
    if search == "enumerate" and models * count > MAX_ENTRIES:
        raise ValueError(
            f"{len(free):,} free regressors make {models:.3g} models, and at most {MAX_ENTRIES // count:,} of this "
            "width can be enumerated. Use search='mc3', or a smaller max_size."
        )
    table, units = cross_products(equation.y, equation.x)
    _refuse_collinear(table, equation.terms, forced, free, rows)
    enumerated = search == "enumerate" or (search == "auto" and models * count <= _AUTO_ENTRIES)
    catalogue = fit_every_model(table, free, largest) if enumerated else None
    partners = None if enumerated else choose_partners(table[np.ix_(free, free)])
    mean = np.array(equation.y.mean())
    return Summary(np.array(float(rows)), table, units, mean, free, np.array(largest), partners, catalogue)


def _check_columns(equation: Equation) -> None:
    rows, count = equation.x.shape
    if equation.terms[0] != "Intercept":
        raise ValueError(f"Every model in an average has the intercept, and {equation.formula!r} removes it. Keep it.")
    if count - 1 > MAX_COLUMNS:
        raise ValueError(f"{equation.formula!r} gives {count - 1:,} regressors; the limit is {MAX_COLUMNS:,}.")
    if rows < MIN_ROWS:
        raise ValueError(f"There are {rows} rows, and the posterior has no variance with fewer than {MIN_ROWS}.")
    if _is_flat(equation.y):
        raise ValueError(f"The response {equation.response!r} is constant, so there is nothing to explain.")
    if constant := [term for term, flat in zip(equation.terms, _is_flat(equation.x), strict=True) if flat][1:]:
        raise ValueError(f"The regressor {constant[0]!r} is constant, which the intercept already is. Drop it.")


def _is_flat(columns: np.ndarray) -> Any:
    """Constant, but for rounding."""
    low, high = columns.min(0), columns.max(0)
    return high - low <= 1e-14 * np.abs(high)


def _forced(equation: Equation, always: Any) -> np.ndarray:
    """The places of the columns that ``always`` names, one by one or by their term."""
    names = [always] if isinstance(always, str) else always
    if not isinstance(names, Sequence | np.ndarray) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"always must be a list of regressors' names; got {always!r}.")
    known = {column: [at] for at, column in enumerate(equation.terms)} | equation.groups
    groups = list(known.values())
    places = [at for chosen in choose(names, list(known), "regressor in always:") for at in groups[chosen]]
    return np.setdiff1d(np.array(places, int), [0])


def _largest(max_size: int | None, free: int, forced: int, rows: int) -> int:
    """The most free columns in one model, which must leave a degree of freedom."""
    room = rows - 2 - forced
    if room < 1:
        raise ValueError(f"{forced:,} regressors are always included, which is too many for {rows:,} rows. Free some.")
    if max_size is not None:
        return min(whole_number(max_size, "max_size", 1, room if free > room else MAX_COLUMNS), free)
    if free > room:
        raise ValueError(
            f"There are {free + forced:,} regressors and only {rows:,} rows, so the largest models fit any data "
            f"perfectly. Give a max_size of at most {room:,}, and a prior={{'model_size': ...}} well below it."
        )
    return free


def _refuse_collinear(table: np.ndarray, terms: list[str], forced: np.ndarray, free: np.ndarray, rows: int) -> None:
    """The g-prior needs independent columns. If they are too many for that, those of the smallest models must be."""
    order = np.concatenate([forced, free])
    if len(order) < rows - 1:
        return _require_independent(table, terms, order)
    for at in free:
        _require_independent(table, terms, np.append(forced, at))
    closeness = np.abs(np.triu(table[np.ix_(free, free)], 1))
    return _require_independent(table, terms, free[list(np.unravel_index(closeness.argmax(), closeness.shape))])


def _require_independent(table: np.ndarray, terms: list[str], columns: np.ndarray) -> None:
    columns = np.array(list(dict.fromkeys(columns)))
    block = table[np.ix_(columns, columns)]
    # With a margin, so that no model of these columns is ever taken for singular.
    if failed := lapack.dpotrf(block - 10 * SINGULAR * np.eye(len(block)))[1]:
        loadings = np.abs(np.linalg.eigh(block[:failed, :failed])[1][:-1, 0])
        others = [repr(terms[at]) for at in columns[: failed - 1][loadings > 1e-3 * loadings.max()]]
        raise ValueError(
            f"The regressor {terms[columns[failed - 1]]!r} is collinear with the intercept and {', '.join(others[:8])}"
            f"{', ...' * (len(others) > 8)}, so the g-prior is undefined. Drop one of them, or centre a polynomial."
        )
