"""Probit, logit, ordered probit and tobit."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from priorscope.core.checks import between, flag
from priorscope.core.columns import column_spread
from priorscope.core.frames import Equation, as_frame, read_formula, refuse_rows
from priorscope.core.labels import Block
from priorscope.core.model import Model
from priorscope.models._assemble import normal_prior
from priorscope.models._regression.build import (
    Sample,
    build,
    regression_density,
    regression_law,
    rough_fit,
    sample_outcomes,
)
from priorscope.models._regression.categories import read_categories, repeat_new_rows, repeat_rows
from priorscope.models._regression.continuous import compressed, rough_data, variance_piece
from priorscope.models._regression.discrete import Cuts, Logit, Ordered, Probit
from priorscope.models._regression.effects import read_effects
from priorscope.models._regression.errors import Censored
from priorscope.models._regression.priors import Choice, Index, coefficient_piece
from priorscope.models._regression.response import Data, Piece, Response, Rows
from priorscope.models._variances import Variance

REACH = 5.0  # sds of the latent error; wider, and under separation the posterior is nearly all prior


def probit(
    formula: str,
    data: Any,
    prior: Mapping[str, Any] | None = None,
    *,
    categories: Sequence[Any] | None = None,
    counts: str | None = None,
    coefficient_prior: str = "normal",
    unshrunk: Sequence[str] = (),
    restrictions: Sequence[str] = (),
    marginal_effects: bool = True,
) -> Model:
    """A binary response with ``P(y = 1) = Φ(x'beta)``, and ``beta ~ Normal(beta.loc, beta.scale)``.

    Parameters
    ----------
    formula, data, prior, coefficient_prior, unshrunk, restrictions
        As for ``linear``.
    categories
        The response's values for 0 and for 1. By default they are its two values in order.
    counts
        A column that says how many observations each row stands for.
    marginal_effects
        Whether ``marginal_effect[<variable>]``, the average effect on the probability, is a quantity.
    """
    choice = Choice(coefficient_prior, unshrunk, restrictions)
    return _binary(Probit(), 1.0, formula, data, counts, categories, choice, marginal_effects, prior)


def logit(
    formula: str,
    data: Any,
    prior: Mapping[str, Any] | None = None,
    *,
    categories: Sequence[Any] | None = None,
    counts: str | None = None,
    coefficient_prior: str = "normal",
    unshrunk: Sequence[str] = (),
    restrictions: Sequence[str] = (),
    marginal_effects: bool = True,
) -> Model:
    """A binary response whose log odds are ``x'beta``. The prior and the arguments are as for ``probit``."""
    choice = Choice(coefficient_prior, unshrunk, restrictions)
    return _binary(Logit(), math.pi / math.sqrt(3), formula, data, counts, categories, choice, marginal_effects, prior)


def _binary(
    link: Response,
    sd: float,
    formula: str,
    table: Any,
    counts: str | None,
    given: Any,
    choice: Choice,
    effects: bool,
    prior: Any,
) -> Model:
    frame = repeat_rows(as_frame(table), counts)
    equation, categories = read_categories(formula, frame, given, binary=True)
    rows, (beta, _, knees) = Rows(equation.y, equation.x, {}), rough_fit(2.5 * sd * (equation.y - 0.5), equation.x)
    data = Data(rows, {"beta": beta}, rows.x.T @ rows.x, knees=knees)
    sample = Sample(
        equation.response,
        frame.index,
        rows,
        lambda new: Rows(*categories.at(equation, new), {}),
        repeat_new_rows(counts),
    )
    title = f"{type(link).__name__.lower()} model {formula}, for P({equation.response} = {categories.names[1]})"
    shown = _effects(effects, equation, frame)
    return _finish(title, link, Piece.join(), equation, Index(0.0, sd, REACH), data, sample, choice, shown, prior)


def ordered_probit(
    formula: str,
    data: Any,
    prior: Mapping[str, Any] | None = None,
    *,
    categories: Sequence[Any] | None = None,
    counts: str | None = None,
    coefficient_prior: str = "normal",
    unshrunk: Sequence[str] = (),
    restrictions: Sequence[str] = (),
    marginal_effects: bool = True,
) -> Model:
    """An ordered response with ``P(y <= category) = Φ(cut - x'beta)``. The cut points stand in for an intercept.

    Their prior is on ``centred_cut``, their values for centred regressors: sorted draws from
    ``Normal(centred_cut.loc, centred_cut.scale)``.

    Parameters
    ----------
    categories
        The response's values, lowest first. Numbers and ordered categoricals need none.
    marginal_effects
        Whether ``marginal_effect[<category>,<variable>]``, the average effect on each probability, is a quantity.
    formula, data, prior, counts, coefficient_prior, unshrunk, restrictions
        As for ``probit``.
    """
    frame = repeat_rows(as_frame(data), counts)
    whole, levels = read_categories(formula, frame, categories, binary=False)
    kept, names = np.array(whole.terms) != "Intercept", levels.names
    if not kept.any():
        raise ValueError(f"{formula!r} has no regressor, and an ordered probit needs one.")
    centre, is_numeric = whole.x[:, kept].mean(0), all(isinstance(level, int | float) for level in levels.levels)
    constants = {"centre": centre, "levels": np.array(levels.levels if is_numeric else range(len(names)), float)}

    def rows(y: Any, x: np.ndarray) -> Rows:
        return Rows(y, x[:, kept] - centre, constants)

    own = rows(whole.y, whole.x)
    equation = whole._replace(terms=np.array(whole.terms)[kept].tolist(), x=own.x)
    shares = np.bincount(own.y.astype(int)) / len(own.y)
    beta, _, knees = rough_fit(ndtri(shares.cumsum() - shares / 2)[own.y.astype(int)], own.x)
    start = {"centred_cut": ndtri(shares.cumsum()[:-1])}
    axes = (tuple(f"{low}|{high}" for low, high in itertools.pairwise(names)),)
    piece = Piece(
        [Block("cut", axes), Block("centred_cut", axes)],
        normal_prior(Block("centred_cut"), 0.0, REACH),
        ["centred_cut ~ sorted draws of Normal(loc, scale): the cut points for centred regressors"],
        start,
    )
    shown = _effects(marginal_effects, whole, frame, (names,), kept)
    return _finish(
        f"ordered probit model {formula}, for {' < '.join(names)}",
        Ordered(Cuts(len(names) - 1)),
        piece,
        equation,
        Index(0.0, 1.0, REACH),
        Data(own, {"beta": beta} | start, own.x.T @ own.x, knees=knees),
        Sample(whole.response, frame.index, own, lambda new: rows(*levels.at(whole, new)), repeat_new_rows(counts)),
        Choice(coefficient_prior, unshrunk, restrictions),
        shown,
        prior,
    )


def tobit(
    formula: str,
    data: Any,
    prior: Mapping[str, Any] | None = None,
    lower: float | None = 0,
    upper: float | None = None,
    *,
    scale_prior: str = "inverse_gamma",
    coefficient_prior: str = "normal",
    unshrunk: Sequence[str] = (),
    restrictions: Sequence[str] = (),
    marginal_effects: bool = True,
) -> Model:
    """A normal regression whose response is recorded as ``lower`` if below it, and as ``upper`` if above.

    Parameters
    ----------
    lower, upper
        The limits; None for a side without one.
    marginal_effects
        Whether ``marginal_effect[<variable>]``, the average effect on the recorded response's mean, is a quantity.
    formula, data, prior, scale_prior, coefficient_prior, unshrunk, restrictions
        As for ``linear``.
    """
    low = -math.inf if lower in (None, -math.inf) else between(lower, "lower", -math.inf)
    high = math.inf if upper in (None, math.inf) else between(upper, "upper", low)
    sides = tuple(side for side, limit in (("lower", low), ("upper", high)) if math.isfinite(limit))
    frame, response = as_frame(data), Censored(Variance(scale_prior), sides=sides)
    equation, constants = read_formula(formula, frame), {"lower": np.array(low, float), "upper": np.array(high, float)}

    def rows(frame: pd.DataFrame, y: Any, x: np.ndarray) -> Rows:
        if y is not None:
            problem, remedy = f"The response is outside [{low:g}, {high:g}]", "Change lower or upper, or clip it."
            refuse_rows((y < low) | (y > high), frame, problem, remedy)
        return Rows(y, x, constants)

    own = rows(frame, equation.y, equation.x)
    exact = (own.y > low) & (own.y < high)
    if not exact.any():
        raise ValueError(f"Every value of {equation.response!r} is at a limit, so it has no scale. Use probit.")
    rough = rough_data(own, {})
    # Censoring hides part of the latent response's spread.
    widening = 1 / math.sqrt(exact.mean())
    return _finish(
        f"tobit model {formula}, censored to [{low:g}, {high:g}]",
        response,
        variance_piece(response.variance, rough.start["sigma2"] * widening**2),
        equation,
        Index(own.y.mean(), column_spread(own.y) * widening, 10.0),
        compressed(rough, exact),
        Sample(equation.response, frame.index, own, lambda new: rows(new, *equation.at(new))),
        Choice(coefficient_prior, unshrunk, restrictions),
        _effects(marginal_effects, equation, frame),
        prior,
    )


def _effects(
    wanted: bool, equation: Equation, frame: pd.DataFrame, first_axes: tuple[Any, ...] = (), kept: Any = None
) -> tuple[Block, Any] | None:
    """``kept`` says which of the equation's terms have a coefficient, if not all do."""
    if not flag(wanted, "marginal_effects"):
        return None
    labels, effects = read_effects(equation, frame)
    if kept is not None:
        slopes, levels = (each._replace(terms=kept.cumsum()[each.terms] - 1) for each in effects[:2])
        effects = effects._replace(slopes=slopes, levels=levels)
    return (Block("marginal_effect", (*first_axes, labels)), effects) if labels else None


def _finish(
    title: str,
    response: Response,
    own: Piece,
    equation: Equation,
    index: Index,
    data: Data,
    sample: Sample,
    choice: Choice,
    effects: tuple[Block, Any] | None,
    prior: Any,
) -> Model:
    coefficients, piece = coefficient_piece(choice, equation.terms, equation.x, index, data)
    piece = Piece.join(piece, own)
    if effects:
        piece.blocks.append(effects[0])
        data = data._replace(effects=(sample.rows, effects[1]))
    outcomes = sample_outcomes(regression_law(response), sample)
    return build(title, regression_density(response, coefficients), piece, data, sample, outcomes, prior)
