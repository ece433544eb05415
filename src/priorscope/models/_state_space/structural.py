"""The local level, the local linear trend, and regression whose coefficients follow random walks."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from priorscope.core.checks import flag
from priorscope.core.columns import column_spread, default_coefficient_prior
from priorscope.core.dates import Series, read_one_series, read_series
from priorscope.core.density import Arrays
from priorscope.core.frames import as_frame, parse_formula, read_formula, variables
from priorscope.core.labels import Block, unknown
from priorscope.models._families import overridden
from priorscope.models._state_space.latent import (
    Path,
    Setup,
    StateSpace,
    Structure,
    assemble_latent,
    check_size,
    read_setup,
)
from priorscope.models._state_space.periods import Form, Sample
from priorscope.models._written import distinct_names
from priorscope.numerics.kalman import System
from priorscope.numerics.small import cholesky

_STATES = ("level", "slope")


def local_level(
    data: Any,
    series: str | None = None,
    prior: Mapping[str, Any] | None = None,
    *,
    date: Any = None,
    diffuse: bool = True,
    forecast: int = 0,
    parameters: Mapping[str, Any] | None = None,
) -> StateSpace:
    """A random walk seen through noise: ``y[t] = level[t] + sigma e[t]``; ``level[t+1] = level[t] + sigma_level u[t]``.

    Both sds are half-normal. ``level[<date>]`` is a draw of the state, and ``level_mean[<date>]`` its mean given
    the parameters.

    Parameters
    ----------
    data, series
        A data frame and, if it has several series, the one to use; or a pandas series. It may have gaps.
    prior
        Changes to the default prior, as for ``Model.with_prior``.
    date
        The column of dates, if it cannot be told by its name or type.
    diffuse
        Whether the first state has a flat prior. If not, it is the parameter ``start``, with a normal prior, and the
        model has an evidence.
    forecast
        The number of periods in the quantity ``forecast[<date>]``.
    parameters
        Other families of prior, such as ``{"sigma_level": ("inverse_chi", 30, 4)}``.
    """
    return _trend(1, "local level", data, series, prior, date, diffuse, forecast, parameters)


def local_linear_trend(
    data: Any,
    series: str | None = None,
    prior: Mapping[str, Any] | None = None,
    *,
    date: Any = None,
    diffuse: bool = True,
    forecast: int = 0,
    parameters: Mapping[str, Any] | None = None,
) -> StateSpace:
    """A local level that rises each period by ``slope[t]``, itself a random walk with steps of sd ``sigma_slope``.

    The arguments are those of `local_level`.
    """
    return _trend(2, "local linear trend", data, series, prior, date, diffuse, forecast, parameters)


def _trend(
    order: int, kind: str, data: Any, name: Any, prior: Any, date: Any, diffuse: Any, forecast: Any, parameters: Any
) -> StateSpace:
    series = read_one_series(data, name, date=date, missing=True)
    times = np.flatnonzero(~np.isnan(series.values))
    y = series.values[times, 0]
    _require_enough(len(y), order)
    # The differences that remove the states' start are at least as variable as any one disturbance.
    steps = np.diff(y) if order == 1 else np.diff(np.diff(y) / np.diff(times))
    scale = _yardstick(steps, y, f"a {'constant' if order == 1 else 'straight line'}")
    defaults: dict[str, Any] = dict.fromkeys(
        ["sigma", *(f"sigma_{name}" for name in _STATES[:order])], ("half_normal", scale)
    )
    if not flag(diffuse, "diffuse"):
        defaults["start"] = ("normal", [y.mean(), 0.0][:order], [10 * y.std(), 10 * _size(np.diff(y))][:order])
    setup = _read_setup(defaults, parameters, prior, [*map(Block, defaults), Block("start", (_STATES[:order],))])
    check_size(len(series.values), order, setup)
    paths = tuple(Path(name, at) for at, name in enumerate(_STATES[:order]))
    structure = Structure(_trend_form, paths, scalar=order == 1)
    title = f"{kind} model of {series.names[0]}"
    return assemble_latent(
        StateSpace, title, structure, setup, series, Sample(series.values), diffuse=diffuse, forecast=forecast
    )


def _trend_form(parameters: Arrays, sample: Sample) -> Form:
    steps = jnp.stack([parameters[key] for name in _STATES if (key := f"sigma_{name}") in parameters])
    identity, transition = np.eye(len(steps)), None if len(steps) == 1 else np.triu(np.ones((2, 2)))
    return _form(parameters, identity[:1], transition, identity * steps, identity)


def _form(parameters: Arrays, design: Any, transition: Any, shocks: Any, directions: Any) -> Form:
    size, noise = len(shocks), parameters["sigma"][None]
    start, diffuse = (parameters["start"], None) if "start" in parameters else (np.zeros(size), directions)
    return Form(System(design, noise, transition, shocks, start, np.zeros((size, size)), diffuse=diffuse))


def tvp_regression(
    formula: str,
    data: Any,
    prior: Mapping[str, Any] | None = None,
    *,
    varying: Sequence[str] | None = None,
    correlated: bool = False,
    date: Any = None,
    diffuse: bool = True,
    parameters: Mapping[str, Any] | None = None,
) -> StateSpace:
    """Regression with drifting coefficients: ``y[t] = x[t]'beta[t] + sigma e[t]``.

    Each coefficient is a random walk whose steps have the sd ``sigma_beta[<term>]``. The sds are half-normal.
    ``beta[<term>,<date>]`` is a draw of the coefficients, and ``beta_mean`` their mean given the parameters.

    Parameters
    ----------
    formula, data
        Such as ``"inflation ~ unemployment"``, and a data frame in time order. The response may have gaps.
    varying
        The terms whose coefficients drift; by default all. The others are constant.
    correlated
        Whether their steps have a full covariance in place of ``sigma_beta``:
        ``Q ~ InverseWishart(Q.concentration, Q.scale_matrix)``.
    prior, date, diffuse, parameters
        As for `local_level`.
    """
    series, responses = _read_rows(formula, as_frame(data), date)
    seen = series.frame[responses].notna().all(axis=1).to_numpy()
    equation = read_formula(formula, series.frame[seen])
    terms, sizes = tuple(equation.terms), column_spread(equation.x)
    moving = terms if varying is None else distinct_names(varying, "varying")
    for name in set(moving) - set(terms):
        raise unknown("term in varying:", name, terms)
    if not moving:
        raise ValueError("varying lists no term. For constant coefficients, use ps.models.linear.")
    _require_enough(len(equation.y), len(terms))
    places = tuple(map(terms.index, moving))
    solution, _, rank, _ = np.linalg.lstsq(equation.x / sizes, equation.y, rcond=1e-7)
    if flag(diffuse, "diffuse") and rank < len(terms):
        raise ValueError(
            f"The terms of {formula!r} are collinear, or nearly so. Drop or centre one, or set diffuse=False."
        )
    scale = _yardstick(equation.y - equation.x / sizes @ solution, equation.y, "its regressors")
    # Over the whole sample, one coefficient's drift may move y by three residual sds.
    steps = 3 * scale / (sizes[list(places)] * math.sqrt(len(seen)))
    defaults: dict[str, Any] = {"sigma": ("half_normal", scale)}
    if flag(correlated, "correlated"):
        # An inverse Wishart stays away from zero, so its mean is put at one residual sd.
        defaults["Q"] = ("inverse_wishart", len(places) + 2, np.diag((steps / 3) ** 2))
    else:
        defaults["sigma_beta"] = ("half_normal", steps)
    if not diffuse:
        defaults["start"] = ("normal", *default_coefficient_prior(equation.y, equation.x))
    blocks = [Block("sigma"), Block("sigma_beta", (moving,)), Block("start", (terms,))]
    blocks.append(Block("Q", (moving, moving), "symmetric"))
    setup = _read_setup(defaults, parameters, prior, blocks)
    check_size(len(seen), len(terms), setup)
    y, x = np.full((len(seen), 1), np.nan), np.zeros((len(seen), len(terms)))
    y[seen, 0], x[seen] = equation.y, equation.x

    def read(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        known = frame.reindex(columns=responses).notna().all(axis=1).to_numpy()
        y, x = np.full((len(frame), 1), np.nan), equation.at(frame.drop(columns=responses, errors="ignore"))[1]
        if known.any():
            y[known, 0] = equation.at(frame[known])[0]
        return y, x

    return assemble_latent(
        StateSpace,
        f"regression with drifting coefficients {formula}",
        _regression(terms, places),
        setup,
        Series((equation.response,), y, series.frame),
        Sample(y, x, sizes),
        diffuse=diffuse,
        read=read,
    )


@lru_cache(maxsize=32)
def _regression(terms: tuple[str, ...], places: tuple[int, ...]) -> Structure:
    def build(parameters: Arrays, sample: Sample) -> Form:
        identity = np.eye(len(terms))
        moving = identity[:, places]
        shocks = moving @ cholesky(parameters["Q"]) if "Q" in parameters else moving * parameters["sigma_beta"]
        return _form(parameters, sample.x[:, None], None, shocks, identity / sample.fixed)

    return Structure(build, (Path("beta", 0, terms),))


def _read_rows(formula: Any, frame: pd.DataFrame, date: Any) -> tuple[Series, list[str]]:
    """The dated rows, and the columns that make up the response."""
    from formulaic.errors import FormulaicError

    try:
        sides = parse_formula(formula, frame)
        responses = [name for name in variables(sides.lhs) if name in frame.columns]
        used = [name for name in variables(sides.rhs) if name in frame.select_dtypes("number")]
    except FormulaicError, SyntaxError, LookupError, AttributeError, TypeError:
        responses = []
    if not responses:
        read_formula(formula, frame)  # it names the fault
        raise ValueError(f"The response of {formula!r} must be made from a column.")
    # A regressor is no date, even if it is called "year".
    columns = list(dict.fromkeys(responses + used))
    if date in columns:
        raise ValueError(f"The date column {date!r} is in the formula. Use a copy of it under another name there.")
    return read_series(frame, columns, date=date, missing=True), responses


def _read_setup(defaults: Mapping[str, Any], parameters: Any, prior: Any, blocks: Sequence[Block]) -> Setup:
    setup = read_setup(overridden(defaults, parameters), prior, blocks=blocks)
    hypers = setup.space.unflatten(setup.theta)
    for name, family, _ in setup.priors.entries:
        if name != "start" and (family == "normal" or np.any(hypers.get(f"{name}.low", 0) < 0)):
            raise ValueError(f"{name} is an sd, so its prior must not reach below zero. Use 'half_normal', say.")
    return setup


def _require_enough(observations: int, states: int) -> None:
    if observations < states + 2:
        raise ValueError(f"The model needs at least {states + 2} observations, but the data have {observations}.")


def _size(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _yardstick(residuals: np.ndarray, y: np.ndarray, fitted: str) -> float:
    if _size(residuals) <= 1e-13 * _size(y):
        raise ValueError(f"The series is fitted exactly by {fitted}, so there is no variance to estimate.")
    return _size(residuals)
