"""Redraw log sds that follow a random walk, and the covariance of their innovations."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.fft import dct, idct
from jax.scipy.special import ndtr

from priorscope.numerics import log_variance
from priorscope.numerics.random_walk import Path, Prior, Walk
from priorscope.numerics.small import cholesky, solve_lower

_ROUNDS = 5  # over the series, in one call of _draw_loadings
# A scoring step goes this share of the way, with the noise that would keep a Gaussian likelihood invariant.
_PULL = 0.6
_SPREAD = math.sqrt(1 - (1 - _PULL) ** 2)
# The sds of the steps in a factor's log scale, and how many of the leading factors take them.
_RESCALINGS, _FACTORS = (1.2, 0.5), 3


def volatility_noise(key: jax.Array, shape: tuple[int, ...], walk: Walk) -> Any:
    """What ``draw_volatility`` needs besides the walk's own noise."""
    uniform_key, normal_key, scale_key = jax.random.split(key, 3)
    uniform = jax.random.uniform(uniform_key, (*shape, walk.periods + 1 + _ROUNDS, walk.size))
    normals = jax.random.normal(normal_key, (*shape, _ROUNDS * walk.size, walk.size + 1))
    return uniform, normals, jax.random.normal(scale_key, (*shape, len(_RESCALINGS) * min(walk.size, _FACTORS), 2))


def draw_volatility(
    walk: Walk, prior: Prior, path: Path, mixture: log_variance.Mixture, noise: Any, corrected: jax.Array
) -> Path:
    """A new path and covariance, given the squared shocks in ``mixture``.

    Unless ``corrected``, the mixture's proposal is always taken, so that a poor start cannot trap the chain.
    """
    (path_noise, root_noise), (uniform, normals, rescalings) = noise
    sites = mixture.draw_sites(2 * path.values, uniform[: walk.periods])
    weights, log_uniform = jnp.sqrt(sites.precision), jnp.log(uniform[walk.periods :])
    new = walk.draw_values(prior, path, 2 * weights[..., None] * np.eye(walk.size), sites.shift / weights, path_noise)
    accepted = ~corrected | (mixture.log_error(2 * new) - mixture.log_error(2 * path.values) > log_uniform[0, 0])
    path = walk.draw_root(
        prior,
        path._replace(values=jnp.where(accepted, new, path.values)),
        lambda values: log_variance.log_likelihood(mixture.squares, 2 * values).sum(),
        root_noise,
    )
    path = _draw_loadings(prior, path, mixture.squares, normals, log_uniform[1:].ravel())
    return _rescale_factors(prior, path, mixture, rescalings)


def _rescale_factors(prior: Prior, path: Path, mixture: log_variance.Mixture, normals: jax.Array) -> Path:
    """Rescale a column of the covariance's root, and carry the path along in a Gaussian approximation of its law.

    A factor can be as slight as the prior expects, or large enough for the data to see, and given the path it cannot
    cross between the two. With the information of 2 in every period, cosines make the approximation diagonal.
    """
    (periods, size), freedom = path.values.shape, prior.freedom[0]
    roughness = 4 * np.sin(np.pi / 2 * np.arange(periods) / periods)[:, None] ** 2
    working = mixture.anchor / 2 + (mixture.squares * jnp.exp(-mixture.anchor) - 1) / 2
    shift, waves = 2 * dct(working, axis=0, norm="ortho"), dct(path.values, axis=0, norm="ortho")

    def spectrum(root: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        variances, axes = jnp.linalg.eigh(root @ root.T)
        return axes, variances, roughness / variances + 2

    axes, _, precision = spectrum(path.root)
    white = ((waves @ axes * precision - shift @ axes) * jax.lax.rsqrt(precision)) @ axes.T

    def carried(root: jax.Array) -> tuple[Path, jax.Array]:
        axes, variances, precision = spectrum(root)
        waves = shift @ axes / precision + white @ axes * jax.lax.rsqrt(precision)
        values = idct(waves @ axes.T, axis=0, norm="ortho")
        height = log_variance.log_likelihood(mixture.squares, 2 * values).sum()
        height -= jnp.sum(roughness * waves**2 / variances + jnp.log(precision)) / 2
        height -= jnp.sum(values[0] ** 2 / prior.start_variance + prior.k**2 * freedom / variances) / 2
        # The path's and the inverse Wishart's determinants, and the Jacobian of the columns' log scales.
        height += (size - periods - freedom - 2 * np.arange(size)) @ jnp.log(jnp.diag(root))
        return Path(values, root), height

    def attempt(current: tuple[Path, jax.Array], inputs: Any) -> tuple[Any, None]:
        candidate = carried(current[0].root * jnp.exp(inputs[0]))
        accepted = candidate[1] - current[1] > inputs[1]
        return jax.tree.map(lambda *both: jnp.where(accepted, *both), candidate, current), None

    steps = np.kron(np.array(_RESCALINGS)[:, None], np.eye(size)[:_FACTORS]) * normals[:, :1]
    return jax.lax.scan(attempt, (path, carried(path.root)[1]), (steps, jnp.log(ndtr(normals[:, 1]))))[0][0]


def _draw_loadings(prior: Prior, path: Path, squares: jax.Array, normals: jax.Array, log_uniform: jax.Array) -> Path:
    """Hold the whitened path, and move one series' level and loadings on it at a time, by Fisher scoring.

    Volatilities tend to drift together, which leaves their covariance nearly singular. No other move turns its long
    axis. The loadings L are any square root of the covariance, with prior ``|L|^−(freedom + size) exp(−s |L⁻¹|² / 2)``.
    """
    (periods, size), level, freedom = path.values.shape, path.values.mean(0), prior.freedom[0]
    inverse = solve_lower(path.root, jnp.eye(size))
    basis = jnp.column_stack([(path.values - level) @ inverse.T, jnp.ones(periods)])
    # A normal observation's information about its log sd is 2.
    whitener = solve_lower(cholesky(2 * basis.T @ basis), jnp.eye(size + 1))

    def attempt(current: tuple[jax.Array, jax.Array], inputs: Any) -> tuple[Any, None]:
        (loadings, inverse), (series, own, normal, log_uniform) = current, inputs

        def fit(row: jax.Array) -> tuple[jax.Array, jax.Array]:
            values = basis @ row
            standard = own * jnp.exp(-2 * values)
            height = -jnp.sum(values + standard / 2) - values[0] ** 2 / (2 * prior.start_variance)
            return height, _PULL * whitener @ ((standard - 1) @ basis)

        height, pull = fit(loadings[series])
        step = pull + _SPREAD * normal
        change = step @ whitener
        new_height, new_pull = fit(loadings[series] + change)
        # The determinant's ratio and the inverse after a change of one row, by Sherman and Morrison.
        turned = change[:-1] @ inverse
        ratio = 1 + turned[series]
        new_inverse = inverse - inverse[:, series, None] * turned / ratio
        gain = new_height - height + jnp.sum(normal**2 - ((step + new_pull) / _SPREAD) ** 2) / 2
        gain -= (freedom + size) * jnp.log(jnp.abs(ratio))
        gain -= prior.k**2 * freedom * jnp.sum(new_inverse**2 - inverse**2) / 2
        new = (loadings.at[series].add(change), new_inverse)
        return jax.tree.map(lambda *both: jnp.where(gain > log_uniform, *both), new, current), None

    order = np.arange(len(normals)) % size
    first = (jnp.column_stack([path.root, level]), inverse)
    loadings = jax.lax.scan(attempt, first, (order, squares.T[order], normals, log_uniform))[0][0]
    return Path(basis @ loadings.T, cholesky(loadings[:, :-1] @ loadings[:, :-1].T))
