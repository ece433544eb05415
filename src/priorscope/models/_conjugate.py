"""One regression under the conjugate prior, in which each coefficient's sd is its ``scale`` times σ."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from priorscope.core.density import Arrays
from priorscope.models import _system
from priorscope.models._system import Prior, System, Unpack
from priorscope.numerics.gibbs import Gibbs
from priorscope.numerics.marginals import ClosedForm, InverseGamma, StudentT
from priorscope.numerics.small import cholesky, solve_lower, solve_upper
from priorscope.numerics.variates import gamma


class Update(NamedTuple):
    """The posterior: given σ², the coefficients are normal with covariance ``σ² root @ root.T``."""

    mean: jax.Array
    root: jax.Array
    variance: InverseGamma
    log_evidence: jax.Array

    def marginal(self, combinations: Any = None) -> StudentT:
        """The law of each coefficient, or of each entry of ``combinations @ coefficients``."""
        mean, root = self[:2] if combinations is None else (combinations @ self.mean, combinations @ self.root)
        shape, rate = self.variance
        return StudentT(jnp.full_like(mean, 2 * shape), mean, jnp.sqrt(rate / shape * jnp.sum(root**2, axis=-1)))


def update(prior: Prior, system: System) -> Update:
    loc, scale = prior.loc, prior.scale
    design, gap = system.design[:, 0] * scale, system.response[:, 0] - system.design[:, 0] @ loc
    factor = cholesky(design.T @ design + np.eye(len(loc)))
    root = solve_lower(factor, jnp.eye(len(loc))).T
    shift = root @ (root.T @ (design.T @ gap))
    squares = system.scatter[0, 0] + jnp.sum((gap - design @ shift) ** 2) + shift @ shift
    before = InverseGamma(prior.df / 2, prior.scale_matrix[0, 0] / 2)
    after = InverseGamma(before.concentration + system.rows / 2, before.rate + squares / 2)
    log_det = jnp.sum(jnp.log(jnp.diag(factor)))
    log_evidence = _log_constant(after) - _log_constant(before) - log_det - system.rows / 2 * math.log(2 * math.pi)
    return Update(loc + scale * shift, scale[:, None] * root, after, log_evidence)


def _log_constant(law: InverseGamma) -> jax.Array:
    return gammaln(law.concentration) - law.concentration * jnp.log(law.rate)


def log_prior(prior: Prior, coefficients: jax.Array, covariance: jax.Array) -> jax.Array:
    return _system.log_prior(prior._replace(scale=prior.scale * jnp.sqrt(covariance[0])), coefficients, covariance)


def draw_prior(key: jax.Array, prior: Prior) -> tuple[jax.Array, jax.Array]:
    """The coefficients, and σ² as a matrix."""
    coefficients, covariance = _system.draw_prior(key, prior)
    return prior.loc + (coefficients - prior.loc) * jnp.sqrt(covariance[0]), covariance


def spreads(hypers: Arrays) -> Arrays:
    """The marginal prior of ``beta`` is a Student t, which has an sd only for a concentration above 1."""
    shape = hypers["sigma2.concentration"]
    return {"beta.loc": hypers["beta.scale"] * jnp.sqrt(hypers["sigma2.rate"] / jnp.where(shape > 1, shape - 1, shape))}


def closed_form(posterior: Callable[[Arrays, Any], Update]) -> ClosedForm:
    """Of ``beta`` and ``sigma2``. ``posterior`` takes the hyperparameters and the data."""

    def marginals(hypers: Arrays, data: Any) -> dict[str, Any]:
        found = posterior(hypers, data)
        return {"beta": found.marginal(), "sigma2": found.variance}

    return ClosedForm(frozenset({"beta", "sigma2"}), marginals, lambda *given: posterior(*given).log_evidence)


def direct_draws(
    posterior: Callable[[Arrays, Any], Update], name: Callable[[jax.Array, jax.Array], Arrays], unpack: Unpack
) -> Gibbs:
    """A one-block Gibbs sampler: the draws are independent, so they are all made as its noise.

    ``posterior`` takes the hyperparameters and the data. ``name`` and ``unpack`` are as for ``two_block_gibbs``.
    """

    def draw(key: jax.Array, shape: tuple[int, ...], hypers: Arrays, data: Any) -> Arrays:
        mean, root, variance, _ = posterior(hypers, data)
        normal_key, gamma_key = jax.random.split(key)
        sigma2 = variance.rate / gamma(gamma_key, variance.concentration, shape)
        normal = jax.random.normal(normal_key, (*shape, len(mean)))
        named = name
        for _ in shape:
            named = jax.vmap(named)
        return named(mean + jnp.sqrt(sigma2)[..., None] * (normal @ root.T), sigma2[..., None, None])

    def ordinate(target: Arrays, parameters: Arrays, hypers: Arrays, data: Any) -> jax.Array:
        mean, root, variance, _ = posterior(hypers, data)
        coefficients, covariance = unpack(target)
        root = root * jnp.sqrt(covariance)
        normal = solve_upper(root, coefficients - mean)
        given_variance = -jnp.sum(normal**2 / 2 + jnp.log(math.sqrt(2 * math.pi) * jnp.diag(root)))
        return given_variance + _system.log_inverse_wishart(
            2 * variance.concentration, 2 * variance.rate[None, None], covariance
        )

    return Gibbs.of_draws(draw, ordinate)
