"""Normal linear regression under the independent or the conjugate prior."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from numpyro.distributions import constraints

from priorscope.core.density import Arrays, FunctionDensity
from priorscope.core.hypers import POSITIVE
from priorscope.core.labels import Block
from priorscope.core.model import Model
from priorscope.models import _system
from priorscope.models._assemble import assemble, normal_law, normal_prior
from priorscope.models._frames import as_frame, read_formula
from priorscope.models._rows import system_outcomes
from priorscope.models._system import Prior, System
from priorscope.numerics.gibbs import Gibbs
from priorscope.numerics.marginals import ClosedForm, InverseGamma, StudentT
from priorscope.numerics.small import cholesky, solve_lower, solve_upper


def linear(formula: str, data: Any, prior: Mapping[str, Any] | None = None, conjugate: bool = False) -> Model:
    """Normal linear regression, ``y = x'beta + e`` with ``e ~ Normal(0, sigma2)``.

    ``beta ~ Normal(beta.loc, beta.scale)`` and ``sigma2 ~ InverseGamma(sigma2.concentration, sigma2.rate)``.

    Parameters
    ----------
    formula, data
        Such as ``"price ~ lotsize + C(region)"``, and a data frame.
    prior
        Changes to the default prior, as for ``Model.with_prior``.
    conjugate
        If true, beta's prior sd is ``beta.scale`` times σ, and the posterior has a closed form.
    """
    frame = as_frame(data)
    equation = read_formula(formula, frame)
    count, y = len(equation.terms), equation.y[:, None]
    loadings = np.eye(count)[:, None, :]
    system = _system.compress(y, equation.x, loadings)
    variance = _system.residual_covariance(system, y).item()
    loc, scale = _system.default_coefficient_prior(equation.y, equation.x)
    beta = Block("beta", (tuple(equation.terms),))
    defaults = [
        *normal_prior(beta, loc, scale / math.sqrt(variance) if conjugate else scale),
        (Block("sigma2.concentration"), POSITIVE, 1.5),
        (Block("sigma2.rate"), POSITIVE, variance / 2),
    ]
    start = {"beta": _system.least_squares(system)[0], "sigma2": np.array(variance)}
    title = f"{'conjugate ' if conjugate else ''}linear model {formula}"
    laws = [
        "beta ~ Normal(loc, scale * sqrt(sigma2)), independently" if conjugate else normal_law("beta"),
        "sigma2 ~ InverseGamma(concentration, rate), with mean rate / (concentration - 1)",
    ]
    density, quantities = _density(count, bool(conjugate)), [beta, Block("sigma2")]
    outcomes = system_outcomes(_unpack, [equation.response], loadings, frame.index, (y, equation.x), equation.at)
    model = assemble(
        Model,
        title,
        density,
        system,
        quantities,
        defaults,
        start,
        observations=(y, equation.x),
        laws=laws,
        outcomes=outcomes,
    )
    return model.with_prior({} if prior is None else prior)


def _prior(hypers: Arrays) -> Prior:
    """An inverse gamma is a one-dimensional inverse Wishart."""
    df, scale_matrix = 2 * hypers["sigma2.concentration"], 2 * jnp.reshape(hypers["sigma2.rate"], (1, 1))
    return Prior(hypers["beta.loc"], hypers["beta.scale"], df, scale_matrix)


def _unpack(parameters: Arrays) -> tuple[jax.Array, jax.Array]:
    return parameters["beta"], parameters["sigma2"].reshape(1, 1)


def _name(beta: jax.Array, sigma: jax.Array) -> Arrays:
    return {"beta": beta, "sigma2": sigma[0, 0]}


@lru_cache(maxsize=32)
def _density(count: int, conjugate: bool) -> FunctionDensity:
    """One density per size, so that models of the same size share their compiled programs."""

    def log_prior(parameters: Arrays, hypers: Arrays) -> jax.Array:
        prior = _prior(hypers)
        if conjugate:
            prior = prior._replace(scale=prior.scale * jnp.sqrt(parameters["sigma2"]))
        return _system.log_prior(prior, *_unpack(parameters))

    def log_likelihood(parameters: Arrays, system: System) -> jax.Array:
        return _system.log_likelihood(system, *_unpack(parameters))

    def draw_prior(key: jax.Array, hypers: Arrays) -> Arrays:
        (beta, sigma), loc = _system.draw_prior(key, _prior(hypers)), hypers["beta.loc"]
        return _name(loc + (beta - loc) * jnp.sqrt(sigma[0]) if conjugate else beta, sigma)

    def spreads(hypers: Arrays) -> Arrays:
        if not conjugate:
            return {}
        # The marginal prior is a Student t, which has an sd only for a concentration above 1.
        shape = hypers["sigma2.concentration"]
        return {
            "beta.loc": hypers["beta.scale"] * jnp.sqrt(hypers["sigma2.rate"] / jnp.where(shape > 1, shape - 1, shape))
        }

    gibbs = _system.two_block_gibbs(lambda system: system, _prior, _name, _unpack)
    return FunctionDensity(
        log_prior,
        log_likelihood,
        {"beta": (count,), "sigma2": ()},
        {"sigma2": constraints.positive},
        spreads=spreads,
        gibbs=_DIRECT_DRAWS if conjugate else gibbs,
        closed_form=ClosedForm(frozenset({"beta", "sigma2"}), _marginals, _log_evidence) if conjugate else None,
        draw_prior=draw_prior,
    )


def _update(hypers: Arrays, system: System) -> tuple[jax.Array, jax.Array, InverseGamma, jax.Array]:
    """The conjugate posterior: beta's mean, the root of its covariance over σ², σ²'s law, and a log determinant."""
    loc, scale = hypers["beta.loc"], hypers["beta.scale"]
    design, gap = system.design[:, 0] * scale, system.response[:, 0] - system.design[:, 0] @ loc
    factor = cholesky(design.T @ design + np.eye(len(loc)))
    root = solve_lower(factor, jnp.eye(len(loc))).T
    shift = root @ (root.T @ (design.T @ gap))
    squares = system.scatter[0, 0] + jnp.sum((gap - design @ shift) ** 2) + shift @ shift
    variance = InverseGamma(hypers["sigma2.concentration"] + system.rows / 2, hypers["sigma2.rate"] + squares / 2)
    return loc + scale * shift, scale[:, None] * root, variance, jnp.sum(jnp.log(jnp.diag(factor)))


def _marginals(hypers: Arrays, system: System) -> dict[str, Any]:
    mean, root, variance, _ = _update(hypers, system)
    scale = jnp.sqrt(variance.rate / variance.concentration * jnp.sum(root**2, axis=1))
    return {"beta": StudentT(jnp.full_like(mean, 2 * variance.concentration), mean, scale), "sigma2": variance}


def _log_evidence(hypers: Arrays, system: System) -> jax.Array:
    _, _, posterior, log_det = _update(hypers, system)

    def log_constant(law: InverseGamma) -> jax.Array:
        return gammaln(law.concentration) - law.concentration * jnp.log(law.rate)

    prior = InverseGamma(hypers["sigma2.concentration"], hypers["sigma2.rate"])
    return log_constant(posterior) - log_constant(prior) - log_det - system.rows / 2 * math.log(2 * math.pi)


def _draw(key: jax.Array, shape: tuple[int, ...], hypers: Arrays, system: System) -> Arrays:
    mean, root, variance, _ = _update(hypers, system)
    normal_key, gamma_key = jax.random.split(key)
    sigma2 = variance.rate / jax.random.gamma(gamma_key, variance.concentration, shape)
    normal = jax.random.normal(normal_key, (*shape, len(mean)))
    return {"beta": mean + jnp.sqrt(sigma2)[..., None] * (normal @ root.T), "sigma2": sigma2}


def _ordinate(target: Arrays, parameters: Arrays, hypers: Arrays, system: System) -> jax.Array:
    mean, root, variance, _ = _update(hypers, system)
    beta, sigma = _unpack(target)
    root = root * jnp.sqrt(sigma)
    normal = solve_upper(root, beta - mean)
    given_variance = -jnp.sum(normal**2 / 2 + jnp.log(math.sqrt(2 * math.pi) * jnp.diag(root)))
    return given_variance + _system.log_inverse_wishart(
        2 * variance.concentration, 2 * variance.rate[None, None], sigma
    )


# A one-block Gibbs sampler: the draws are independent, so they are all made as its noise.
_DIRECT_DRAWS = Gibbs(
    lambda *_: (), _draw, lambda state, draw, *_: (state, draw, jnp.zeros(())), smooth=True, ordinate=_ordinate
)
