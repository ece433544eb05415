"""The conjugate Minnesota prior, with dummy observations: exact draws, marginals and evidence."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import multigammaln
from jax.scipy.stats import norm

from priorscope.core.density import Arrays
from priorscope.models import _system
from priorscope.models._bvar.layout import Coordinates, Data, Family, Sizes, prior_mean, regressor_scales
from priorscope.models._system import System
from priorscope.numerics.gibbs import Gibbs
from priorscope.numerics.marginals import ClosedForm, Moments, StudentT
from priorscope.numerics.small import cholesky, solve_lower, solve_upper
from priorscope.numerics.var import upper_factor


class NormalWishart(NamedTuple):
    """``Sigma ~ InverseWishart(df, factor @ factor.T)``, and ``beta`` given it has covariance ``Sigma ⊗ Ω``."""

    mean: jax.Array  # (series, regressors)
    root: jax.Array  # upper triangular, with Ω = root @ root.T
    factor: jax.Array  # lower triangular
    df: jax.Array

    def draw(self, normal: jax.Array, bartlett: jax.Array) -> Arrays:
        """One draw, from the output of ``draw_noise``."""
        spread, _ = _system.inverse_wishart_roots(self.factor, bartlett)
        beta = self.mean + spread.T @ (normal.reshape(self.mean.shape) @ self.root.T)
        return {"beta": beta, "Sigma": spread.T @ spread}

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
        return _system.draw_noise(key, shape, self.df, len(self.factor), self.mean.size)

    def log_constant(self) -> jax.Array:
        return _log_constant(jnp.diag(self.root), jnp.diag(self.factor), self.df)


def _log_constant(roots: jax.Array, factors: jax.Array, df: jax.Array) -> jax.Array:
    """The part of the log integral of the kernel that data change, from the two triangles' diagonals."""
    return len(factors) * jnp.log(roots).sum() - df * jnp.log(factors).sum() + multigammaln(df / 2, len(factors))


def _scales(sizes: Sizes, hypers: Arrays) -> jax.Array:
    return regressor_scales(sizes, hypers, hypers["tightness"])


def _dummies(sizes: Sizes, hypers: Arrays) -> System | None:
    """The rows that favour unit roots (Doan, Litterman and Sims, 1984) and a common trend (Sims, 1993)."""
    if "initial_mean" not in hypers:
        return None
    level, exogenous = jnp.split(hypers["initial_mean"], [sizes.series])
    rows = []
    if "sum_tightness" in hypers:
        others = jnp.zeros((sizes.series, sizes.regressors - sizes.lagged))
        rows.append(jnp.hstack([*[jnp.diag(level)] * (1 + sizes.lags), others]) / hypers["sum_tightness"])
    if "initial_tightness" in hypers:
        row = jnp.concatenate([*[level] * (1 + sizes.lags), jnp.ones(int(sizes.intercept)), exogenous])
        rows.append(row[None] / hypers["initial_tightness"])
    y, x = jnp.split(jnp.concatenate(rows), [sizes.series], axis=1)
    return System(len(y), y, x, jnp.zeros((sizes.series, sizes.series)))


def update(sizes: Sizes, hypers: Arrays, system: System | None) -> NormalWishart:
    """The law given the dummies and ``system``, from one QR decomposition, which series in levels need."""
    systems = [each for each in (_dummies(sizes, hypers), system) if each is not None]
    mean, count = prior_mean(sizes, hypers), sizes.regressors
    scale_matrix = jnp.diag(hypers["residual_variance"]) + sum(each.scatter for each in systems)
    prior_rows = jax.scipy.linalg.block_diag(jnp.diag(1 / _scales(sizes, hypers)), cholesky(scale_matrix).T)
    rows = [jnp.hstack([each.design, each.response - each.design @ mean.T]) for each in systems]
    triangle = upper_factor(jnp.concatenate([*rows, prior_rows]))
    root = solve_upper(triangle[:count, :count], jnp.eye(count))
    df = hypers["Sigma.concentration"] + sum(each.rows for each in systems)
    return NormalWishart(mean + (root @ triangle[:count, count:]).T, root, triangle[count:, count:].T, df)


def _log_evidence_of_dummies(sizes: Sizes, hypers: Arrays, dummies: System) -> jax.Array:
    """In the space of the few dummy rows, as the hierarchical prior needs it at every draw."""
    sds, df = jnp.sqrt(hypers["residual_variance"]), hypers["Sigma.concentration"]
    rows = upper_factor(jnp.concatenate([(dummies.design * _scales(sizes, hypers)).T, jnp.eye(dummies.rows)]))
    gap = solve_lower(rows.T, dummies.response - dummies.design @ prior_mean(sizes, hypers).T)
    factor = cholesky(jnp.diag(sds**2) + gap.T @ gap)
    gain = _log_constant(1 / jnp.diag(rows), jnp.diag(factor), df + dummies.rows) - _log_constant(jnp.ones(()), sds, df)
    return gain - dummies.rows * sizes.series / 2 * math.log(math.pi)


def log_evidence(sizes: Sizes, hypers: Arrays, posterior: NormalWishart) -> jax.Array:
    df = hypers["Sigma.concentration"]
    before = _log_constant(_scales(sizes, hypers), jnp.sqrt(hypers["residual_variance"]), df)
    joint = posterior.log_constant() - before - (posterior.df - df) * sizes.series / 2 * math.log(math.pi)
    dummies = _dummies(sizes, hypers)
    return joint if dummies is None else joint - _log_evidence_of_dummies(sizes, hypers, dummies)


def _log_density(standard: jax.Array, roots: jax.Array, df: Any, scale_matrix: jax.Array, sigma: jax.Array) -> Any:
    """``standard`` is beta's departure from its mean over Ω's root, whose diagonal is ``roots``."""
    columns = System(len(roots), standard.T, jnp.zeros((len(roots), 0)), jnp.zeros_like(sigma))
    given_sigma = _system.log_likelihood(columns, jnp.zeros((0, len(sigma))), sigma) - len(sigma) * jnp.log(roots).sum()
    return given_sigma + _system.log_inverse_wishart(df, scale_matrix, sigma)


def log_prior(sizes: Sizes, parameters: Arrays, hypers: Arrays) -> jax.Array:
    """With dummies, the prior is the posterior that they alone give."""
    beta, sigma, scales = parameters["beta"], parameters["Sigma"], _scales(sizes, hypers)
    standard, scale_matrix = (beta - prior_mean(sizes, hypers)) / scales, jnp.diag(hypers["residual_variance"])
    height = _log_density(standard, scales, hypers["Sigma.concentration"], scale_matrix, sigma)
    if (dummies := _dummies(sizes, hypers)) is None:
        return height
    return height + _system.log_likelihood(dummies, beta.T, sigma) - _log_evidence_of_dummies(sizes, hypers, dummies)


def draw_prior(sizes: Sizes, key: jax.Array, hypers: Arrays) -> Arrays:
    prior = update(sizes, hypers, None)
    return prior.draw(*prior.noise(key, ()))


def _marginals(law: NormalWishart) -> dict[str, Any]:
    scale_matrix, free = law.factor @ law.factor.T, law.df - len(law.factor)
    products = jnp.outer(jnp.diag(scale_matrix), jnp.diag(scale_matrix))
    scale = jnp.sqrt(jnp.outer(jnp.diag(scale_matrix), jnp.sum(law.root**2, axis=1)) / (free + 1))
    variance = ((free + 1) * scale_matrix**2 + (free - 1) * products) / (free * (free - 1) ** 2 * (free - 3))
    return {
        "beta": StudentT(jnp.full_like(scale, free + 1), law.mean, scale),
        "Sigma": Moments(jnp.where(free > 1, scale_matrix / (free - 1), np.nan), jnp.where(free > 3, variance, np.nan)),
    }


def _following_the_posterior(sizes: Sizes) -> Coordinates:
    """Coordinates in which the posterior is the same at every prior but for its degrees of freedom.

    The score in a hyperparameter sums over all coefficients, so its noise grows with their number. Here the score is
    constant and the quantities move instead, which gives derivatives that are as precise as the values.
    """

    def forward(standard: Arrays, hypers: Arrays, data: Data) -> tuple[Arrays, jax.Array]:
        law = update(sizes, hypers, data.system)
        outer = law.factor / jnp.sqrt(law.df)
        factor = outer @ cholesky(standard["Sigma"])
        beta = law.mean + factor @ (standard["beta"] @ law.root.T)
        weighted = ((sizes.series + 1, outer), (sizes.regressors, factor), (sizes.series, law.root))
        log_jacobian = sum((power * jnp.log(jnp.diag(matrix)).sum() for power, matrix in weighted), jnp.zeros(()))
        return {"beta": beta, "Sigma": factor @ factor.T}, log_jacobian

    def inverse(parameters: Arrays, hypers: Arrays, data: Data) -> Arrays:
        law, factor = update(sizes, hypers, data.system), cholesky(parameters["Sigma"])
        inner = solve_lower(law.factor / jnp.sqrt(law.df), factor)
        departure = (parameters["beta"] - law.mean) @ solve_upper(law.root, jnp.eye(sizes.regressors)).T
        return {"beta": solve_lower(factor, departure), "Sigma": inner @ inner.T}

    def log_joint(standard: Arrays, hypers: Arrays, data: Data) -> jax.Array:
        law = update(sizes, hypers, data.system)
        wishart = _system.log_inverse_wishart(law.df, law.df * jnp.eye(sizes.series), standard["Sigma"])
        return norm.logpdf(standard["beta"]).sum() + wishart + log_evidence(sizes, hypers, law)

    def draw(key: jax.Array, count: int, hypers: Arrays, data: Data) -> Arrays:
        (first, second), df = jax.random.split(key), update(sizes, hypers, data.system).df
        bartlett = _system.draw_noise(first, (count,), df, sizes.series, 0)[1]
        roots = jax.vmap(solve_lower, (0, None))(bartlett, jnp.sqrt(df) * np.eye(sizes.series))
        return {"beta": jax.random.normal(second, (count, sizes.series, sizes.regressors)), "Sigma": roots.mT @ roots}

    return Coordinates(forward, inverse, log_joint, draw)


def family(sizes: Sizes, follow_posterior: bool) -> Family:
    def posterior(hypers: Arrays, data: Data) -> NormalWishart:
        return update(sizes, hypers, data.system)

    def draws(key: jax.Array, shape: tuple[int, ...], hypers: Arrays, data: Data) -> Arrays:
        law = posterior(hypers, data)
        drawn = jax.vmap(law.draw)(*law.noise(key, (math.prod(shape),)))
        return {name: array.reshape(*shape, *array.shape[1:]) for name, array in drawn.items()}

    def ordinate(target: Arrays, parameters: Arrays, hypers: Arrays, data: Data) -> jax.Array:
        law = posterior(hypers, data)
        standard = solve_upper(law.root, (target["beta"] - law.mean).T).T
        return _log_density(standard, jnp.diag(law.root), law.df, law.factor @ law.factor.T, target["Sigma"])

    return Family(
        partial(log_prior, sizes),
        partial(draw_prior, sizes),
        Gibbs.of_draws(draws, ordinate),
        lambda hypers: hypers["tightness"],
        closed_form=ClosedForm(
            frozenset({"beta"}),
            lambda hypers, data: _marginals(posterior(hypers, data)),
            lambda hypers, data: log_evidence(sizes, hypers, posterior(hypers, data)),
            moments=frozenset({"Sigma"}),
        ),
        coordinates=_following_the_posterior(sizes) if follow_posterior else None,
    )
