"""Litterman's Minnesota prior: independent normal coefficients, with other series' lags shrunk more than one's own."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.density import Arrays
from priorscope.models import _system
from priorscope.models._bvar.layout import Data, Family, Sizes, flat, independent_prior
from priorscope.models._system import Prior, System
from priorscope.numerics.gibbs import Gibbs
from priorscope.numerics.small import cholesky, draw_by_precision, solve_lower, solve_upper

# Up to this many coefficients, one dense factorisation a sweep is the cheaper way.
MAX_DENSE_COEFFICIENTS = 48


def sweep_noise(sizes: Sizes, key: jax.Array, shape: tuple[int, ...], hypers: Arrays, data: Data, more: int = 0) -> Any:
    """A standard normal for each coefficient and ``more`` besides, and Bartlett's factor for Σ."""
    df = hypers["Sigma.concentration"] + data.system.rows
    return _system.draw_noise(key, shape, df, sizes.series, sizes.series * sizes.regressors + more)


def draw_covariance(system: System, prior: Prior, beta: jax.Array, bartlett: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Σ given the coefficients, and its inverse."""
    factor = cholesky(prior.scale_matrix + _system.cross_products(system, beta.T))
    root, whitener = _system.inverse_wishart_roots(factor, bartlett)
    return root.T @ root, whitener @ whitener.T


def draw_independent_prior(key: jax.Array, prior: Prior) -> Arrays:
    beta, sigma = _system.draw_prior(key, flat(prior))
    return {"beta": beta.reshape(prior.loc.shape), "Sigma": sigma}


def _prior(sizes: Sizes, hypers: Arrays) -> Prior:
    return independent_prior(sizes, hypers, hypers["tightness"] * jnp.where(sizes.own, 1.0, hypers["cross_tightness"]))


def _dense_gibbs(sizes: Sizes) -> Gibbs:
    def system_of(data: Data) -> System:
        design = jnp.einsum("ij,rk->rijk", np.eye(sizes.series), data.system.design)
        return data.system._replace(design=design.reshape(*design.shape[:2], -1))

    return _system.two_block_gibbs(
        system_of,
        lambda hypers: flat(_prior(sizes, hypers)),
        lambda beta, sigma: {"beta": beta.reshape(sizes.series, -1), "Sigma": sigma},
        lambda parameters: (parameters["beta"].ravel(), parameters["Sigma"]),
    )


def kronecker_gibbs(sizes: Sizes) -> Gibbs:
    """Draw all coefficients at once without factorising their precision.

    If own lags had the other lags' prior, the precision would be the identity plus a Kronecker product, which two
    small eigensystems diagonalise. The true prior tilts the law of the own lags alone. So those are drawn from their
    tilted marginal, and a draw from the Kronecker law is moved to agree with them.
    """
    equations, terms = (places.reshape(sizes.series, sizes.lags) for places in np.nonzero(sizes.own))
    count = sizes.series * sizes.regressors

    def base(hypers: Arrays) -> tuple[Prior, jax.Array, jax.Array]:
        prior = independent_prior(sizes, hypers, hypers["tightness"] * hypers["cross_tightness"])
        sds = jnp.sqrt(hypers["residual_variance"])
        return prior, sds, prior.scale[0] / sds[0]

    def start(chain: jax.Array, hypers: Arrays, data: Data) -> tuple[jax.Array, ...]:
        prior, _, scales = base(hypers)
        left, singular, right = jnp.linalg.svd(jnp.vstack([data.system.design * scales, jnp.zeros((len(scales),) * 2)]))
        gap = data.system.response - data.system.design @ prior.loc.T
        return prior.loc, singular, right.T, gap.T @ left[: len(gap), : len(scales)] * singular

    def sweep(state: tuple[jax.Array, ...], noise: Any, hypers: Arrays, data: Data) -> tuple[Any, Arrays, jax.Array]:
        (beta, singular, right, projected), (prior, sds, _), (normal, bartlett) = state, base(hypers), noise
        sigma, precision = draw_covariance(data.system, prior, beta, bartlett)
        eigenvalues, left = jnp.linalg.eigh(precision * jnp.outer(sds, sds))
        variances = 1 / (1 + jnp.outer(eigenvalues, singular**2))
        mean = variances * (left.T @ (sds[:, None] * precision) @ projected)
        drawn = mean + jnp.sqrt(variances) * normal[:count].reshape(mean.shape)

        def own(rotated: jax.Array) -> jax.Array:
            return jnp.sum((left @ rotated)[:, None] * right[terms], axis=-1).ravel()

        pairs = (left[:, None] * left) @ variances
        covariance = jnp.einsum("ilb,ijb,jmb->iljm", right[terms], pairs, right[terms])
        factor = cholesky(covariance.reshape(sizes.lagged, sizes.lagged))
        tilted = cholesky(jnp.eye(sizes.lagged) + (hypers["cross_tightness"] ** 2 - 1) * factor.T @ factor)
        wanted = draw_by_precision(tilted, solve_lower(factor, own(mean)), normal[count:])
        pull = solve_upper(factor.T, wanted - solve_lower(factor, own(drawn))).reshape(equations.shape)
        drawn += variances * (left.T @ jnp.sum(pull[..., None] * right[terms], axis=1))
        beta = prior.loc + prior.scale * (left @ drawn @ right.T)
        return (beta, *state[1:]), {"beta": beta, "Sigma": sigma}, jnp.zeros(())

    # Eigenvectors are not smooth in the prior.
    return Gibbs(start, lambda *args: sweep_noise(sizes, *args, more=sizes.lagged), sweep, smooth=False)  # type: ignore[misc]


def family(sizes: Sizes) -> Family:
    small = sizes.series * sizes.regressors <= MAX_DENSE_COEFFICIENTS
    return Family(
        lambda parameters, hypers: _system.log_prior(_prior(sizes, hypers), parameters["beta"], parameters["Sigma"]),
        lambda key, hypers: draw_independent_prior(key, _prior(sizes, hypers)),
        _dense_gibbs(sizes) if small else kronecker_gibbs(sizes),
        lambda hypers: hypers["tightness"],
    )
