"""Regression with a mean function of the user's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.columns import column_spread
from priorscope.core.density import Arrays, Support
from priorscope.core.frames import as_frame, read_formula, refuse_rows
from priorscope.core.hypers import as_floats
from priorscope.core.labels import unknown
from priorscope.core.model import Model
from priorscope.core.runtime import float64, once
from priorscope.models._families import Priors, PriorSpace, overridden, read_priors
from priorscope.models._parts import Part
from priorscope.models._regression.build import build, regression_density, regression_law, sample_outcomes
from priorscope.models._regression.continuous import ErrorOptions, read_structure, typical_errors, variance_piece
from priorscope.models._regression.errors import Errors
from priorscope.models._regression.response import Data, Piece, Rows

Mean = Callable[[Arrays, Arrays], Any]


@dataclass(frozen=True, kw_only=True)
class Nonlinear(Errors):
    mean: Mean
    names: tuple[str, ...]
    terms: tuple[str, ...]

    @property
    def is_plain(self) -> bool:
        return False

    def index(self, parameters: Arrays, rows: Rows) -> jax.Array:
        columns = dict(zip(self.terms, rows.x.T, strict=True))
        return jnp.asarray(self.mean({name: parameters[name] for name in self.names}, columns), float)


@dataclass(frozen=True)
class Named(Part):
    """Parameters with a family of priors each."""

    priors: Priors

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return self.priors.shapes

    @property
    def supports(self) -> dict[str, Support]:
        return self.priors.supports()

    def log_prior(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        return self.priors.log_terms(parameters, hypers)

    def draw(self, key: jax.Array, earlier: Arrays, hypers: Arrays, data: Any) -> Arrays:
        return self.priors.draw(key, hypers)

    def spreads(self, hypers: Arrays) -> Arrays:
        return self.priors.spreads(hypers)


@float64()
def nonlinear_regression(
    formula: str,
    data: Any,
    mean: Mean,
    init: Mapping[str, Any],
    prior: Mapping[str, Any] | None = None,
    *,
    parameters: Mapping[str, Any] | None = None,
    errors: str = "normal",
    df: float | None = None,
    ar: int = 0,
    weights: str | None = None,
    variance_formula: str | None = None,
    variance_form: str = "exponential",
    scale_prior: str = "inverse_gamma",
) -> Model:
    """``y = mean(parameters, x) + e``.

    Parameters
    ----------
    formula, data
        The response and the columns that the mean reads, such as ``"output ~ labour + capital"``, and a data frame.
    mean
        A JAX function of two dicts: the parameters, and the formula's terms by name. It gives one value per row.
    init
        A first guess at each parameter, which gives its shape and the centre of its default prior, a wide normal.
    parameters
        Other families for some of them, such as ``{"share": ("beta", 0.5, 0.2)}``, as for ``dsge``.
    prior, errors, df, ar, weights, variance_formula, variance_form, scale_prior
        As for ``linear``.
    """
    if not (callable(mean) and isinstance(init, Mapping) and init):
        raise TypeError("mean must be a function of (parameters, x), and init must map its parameters to values.")
    frame, guess = as_frame(data), {name: as_floats(value, f"init[{name!r}]") for name, value in init.items()}
    equation = read_formula(formula, frame)
    options = ErrorOptions(errors, df, ar, weights, variance_formula, variance_form, scale_prior)
    fields, sample, own = read_structure(options, equation, frame)
    if taken := guess.keys() & {block.name for block in (*own.blocks, *fields["variance"].blocks())}:
        raise ValueError(f"The errors already have a parameter {min(taken)!r}. Give the mean's another name.")
    # A new function object, so that no cached trace of ``mean`` outlives what it closes over.
    response = Nonlinear(**fields, mean=lambda *args: mean(*args), names=tuple(guess), terms=tuple(equation.terms))
    try:
        first = once(response.index)(guess, sample.rows)
    except KeyError as error:
        raise unknown("parameter or term in mean:", error.args[0], [*guess, *equation.terms]) from None
    if first.shape != equation.y.shape:
        raise ValueError(f"mean must give one value per row, {equation.y.shape}; it gave shape {first.shape}.")
    refuse_rows(~np.isfinite(first), frame, "The mean is not finite at init", "Change init, or mend those rows.")

    fitted, scales, variance = _least_squares(response, guess, sample.rows)
    normals = {name: ("normal", guess[name], scales[name]) for name in guess}
    shapes = read_priors(normals)[1].values()
    priors, blocks, hypers = read_priors(overridden(normals, parameters), list(shapes))
    space = PriorSpace(priors, blocks)
    if fault := space.fault(theta := space.flatten(hypers)):
        raise ValueError(f"The prior is not valid: {fault}.")
    hypers = space.unflatten(theta)
    part = Named(priors.with_knees(hypers))
    inside, typical = once(part.log_prior)(fitted, hypers, None), priors.typical(hypers)
    start = {name: np.where(np.isfinite(inside[name]), fitted[name], typical[name]) for name in guess}
    defaults = [(block, space.domains[name], hypers[name]) for name, block in space.blocks.items()]
    piece = Piece(list(blocks.values()), defaults, priors.laws(), start)
    piece = Piece.join(piece, variance_piece(response.variance, variance), own)
    density, outcomes = regression_density(response, part), sample_outcomes(regression_law(response), sample)
    return build(
        f"nonlinear regression {formula}", density, piece, Data(sample.rows, {}, None), sample, outcomes, prior
    )


def _least_squares(response: Nonlinear, guess: dict[str, Any], rows: Rows) -> tuple[Any, Any, float]:
    """The fit; for each parameter, a change that would move the mean by ten of y's sds; and a typical sigma2."""
    from scipy.optimize import least_squares

    root = np.sqrt(np.ones(len(rows.y)) if rows.weights is None else rows.weights)
    ends = np.cumsum([value.size for value in guess.values()])

    def named(flat: Any) -> dict[str, Any]:
        return {
            name: flat[end - old.size : end].reshape(old.shape)
            for (name, old), end in zip(guess.items(), ends, strict=True)
        }

    def mean(flat: jax.Array, rows: Rows) -> jax.Array:
        return response.index(named(flat), rows)

    value, slope, first = once(mean), once(jax.jacfwd(mean)), np.concatenate([each.ravel() for each in guess.values()])
    if not np.isfinite(slope(first, rows)).all():
        raise ValueError("The mean's derivative is not finite at init. Change init, or drop rows such as zero inputs.")
    spread, unit = column_spread(rows.y), column_spread(rows.y * root)
    with np.errstate(all="ignore"):
        found = least_squares(
            lambda flat: (value(flat, rows) - rows.y) * root / unit,
            first,
            lambda flat: np.nan_to_num(slope(flat, rows)) * root[:, None] / unit,
            x_scale="jac",
            max_nfev=200,
        )
    # A fit may end on a plateau, where a parameter has lost the effect that it has at the guess.
    rates = np.fmax(*(np.sqrt(np.mean(slope(flat, rows) ** 2, axis=0)) for flat in (first, found.x)))
    for name, rate in named(rates).items():
        if not rate.all():
            raise ValueError(f"The mean does not change with {name!r}. Leave it out of init, or start it elsewhere.")
    misfit = 2 * found.cost / max(len(rows.y) - len(first), 1)
    variance = float(unit**2 * (misfit if misfit > 1e-12 else 1.0))
    if misfit > 1e-12:
        variance = typical_errors(response, unit * found.fun, found.jac, variance)[0]
    return named(found.x), named(10 * spread / rates), variance
