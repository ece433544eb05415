"""Seemingly unrelated regressions (Zellner, 1962)."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from numpyro.distributions import constraints

from priorscope.core.density import Arrays, FunctionDensity
from priorscope.core.labels import Block
from priorscope.core.model import Model
from priorscope.models import _system
from priorscope.models._assemble import INVERSE_WISHART_LAW, assemble, inverse_wishart_prior, normal_law, normal_prior
from priorscope.models._frames import MAX_COEFFICIENTS, as_frame, read_formula
from priorscope.models._rows import system_outcomes
from priorscope.models._system import Prior


def sur(formulas: Sequence[str], data: Any, prior: Mapping[str, Any] | None = None, missing: str = "raise") -> Model:
    """Regressions whose errors are correlated within a row.

    ``beta[<response>,<term>] ~ Normal(beta.loc, beta.scale)``, and the error covariance
    ``Sigma ~ InverseWishart(Sigma.concentration, Sigma.scale_matrix)``.

    Parameters
    ----------
    formulas, data
        One formula per equation, and a data frame. Equations may have different terms; ``beta`` is one
        vector, in the order of the equations.
    prior
        Changes to the default prior, as for ``Model.with_prior``.
    missing
        ``"raise"``: a missing value is an error.
    """
    if missing != "raise":
        raise ValueError(f"missing={missing!r} is not supported; drop incomplete rows and use 'raise'.")
    if isinstance(formulas, str) or not formulas:
        raise ValueError(f"sur needs a list of formulas, one per equation; got {formulas!r}.")
    frame = as_frame(data)
    equations = [read_formula(formula, frame) for formula in formulas]
    responses = tuple(equation.response for equation in equations)
    if len(set(responses)) < len(responses):
        raise ValueError(f"Each equation needs a response of its own; got {list(responses)}.")
    # A regressor that several equations share is stored once.
    regressors = {term: equation.x[:, at] for equation in equations for at, term in enumerate(equation.terms)}
    pairs = tuple((equation.response, term) for equation in equations for term in equation.terms)
    if len(pairs) > MAX_COEFFICIENTS:
        raise ValueError(f"The equations have {len(pairs):,} coefficients, and the limit is {MAX_COEFFICIENTS:,}.")
    _system.check_size(len(regressors), len(equations), len(pairs))
    loadings = np.zeros((len(regressors), len(equations), len(pairs)))
    for at, (response, term) in enumerate(pairs):
        loadings[list(regressors).index(term), responses.index(response), at] = 1.0
    y = np.column_stack([equation.y for equation in equations])
    x = np.column_stack(list(regressors.values()))
    system = _system.compress(y, x, loadings)

    covariance = _system.residual_covariance(system, y)
    loc, scale = np.hstack([_system.default_coefficient_prior(equation.y, equation.x) for equation in equations])
    beta, sigma = Block("beta", (pairs,)), Block("Sigma", (responses, responses), "symmetric")
    defaults = [*normal_prior(beta, loc, scale), *inverse_wishart_prior(sigma, covariance)]
    start = {"beta": _system.least_squares(system)[0], "Sigma": np.diag(np.diag(covariance))}

    def read(new: Any) -> tuple[np.ndarray | None, np.ndarray]:
        ys, xs = zip(*(equation.at(new) for equation in equations), strict=True)
        columns = dict(zip((term for _, term in pairs), np.hstack(xs).T, strict=True))
        return None if any(y is None for y in ys) else np.column_stack(ys), np.column_stack(list(columns.values()))

    title = f"SUR of {', '.join(responses)}"
    model = assemble(
        Model,
        title,
        _density(len(pairs), len(equations)),
        system,
        [beta, sigma],
        defaults,
        start,
        observations=(y, *regressors.values()),
        laws=[normal_law("beta"), INVERSE_WISHART_LAW],
        outcomes=system_outcomes(_unpack, responses, loadings, frame.index, (y, x), read),
    )
    return model.with_prior({} if prior is None else prior)


def _prior(hypers: Arrays) -> Prior:
    return Prior(*(hypers[name] for name in ("beta.loc", "beta.scale", "Sigma.concentration", "Sigma.scale_matrix")))


def _unpack(parameters: Arrays) -> tuple[jax.Array, jax.Array]:
    return parameters["beta"], parameters["Sigma"]


def _name(beta: jax.Array, sigma: jax.Array) -> Arrays:
    return {"beta": beta, "Sigma": sigma}


@lru_cache(maxsize=32)
def _density(count: int, equations: int) -> FunctionDensity:
    return FunctionDensity(
        lambda parameters, hypers: _system.log_prior(_prior(hypers), *_unpack(parameters)),
        lambda parameters, system: _system.log_likelihood(system, *_unpack(parameters)),
        {"beta": (count,), "Sigma": (equations * (equations + 1) // 2,)},
        {"Sigma": constraints.positive_definite},
        spreads=lambda hypers: {},
        gibbs=_system.two_block_gibbs(lambda system: system, _prior, _name, _unpack),
        draw_prior=lambda key, hypers: _name(*_system.draw_prior(key, _prior(hypers))),
    )
