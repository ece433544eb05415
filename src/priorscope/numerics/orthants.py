"""Normal vectors below their bounds: the probability of that, and draws given it.

Vectors run along the first axis and problems along the last ones, which broadcast: ``bounds`` is (size, ...) and
``covariance`` (size, size, ...). A lower bound is an upper one with that coordinate's sign changed.

All of it rests on Geweke, Hajivassiliou and Keane's map (GHK), which cuts one coordinate after another. It turns
uniforms into a vector below the bounds and a weight. The weight's mean is the probability. Its product with a prior
is an exact joint density of parameters and uniforms, which tie the parameters far less than the vectors would.
Everything is more accurate, and mixes better, with the tightest bound first.
"""

import math
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp, ndtri
from scipy import special

from priorscope.numerics.truncated import LOG_ROOT_TWO_PI, cdf

MAX_EXACT = 4  # the largest size with a product rule; past it, a probability has a relative error near 0.1%
_NODES = {1: 24, 2: 12, 3: 8}  # along each axis, by the number of axes
_POINTS = 1024
SLACK = 12.0  # in sds; a bound this far out never binds
_DEEP = -25.0  # below this, the distance to the bound is exponential, and only its scale changes
_LEAST_PIVOT = 1e-14  # so variances should be of the order of 1
_LEAST = 1e-150  # of a uniform, so that its product with a probability does not underflow


def _below(bound: jax.Array, uniform: jax.Array) -> jax.Array:
    near = jnp.maximum(bound, _DEEP)
    draw = ndtri((uniform * cdf(near)).clip(1e-300, 1 - 1e-16))
    return jnp.where(bound < _DEEP, bound + (draw - _DEEP) * _DEEP / jnp.minimum(bound, _DEEP), draw)


def _below_slope(tangent: jax.Array, draw: jax.Array, bound: jax.Array, uniform: jax.Array) -> jax.Array:
    deep = 1 + (bound - draw) / jnp.minimum(bound, _DEEP)
    return tangent * jnp.where(bound < _DEEP, deep, uniform * jnp.exp((draw - bound) * (draw + bound) / 2))


# The standard normal's quantile below a bound. It is one-sided ``truncated_normal``, with a cheap slope in the bound.
quantile_below = jax.custom_jvp(_below)
quantile_below.defjvps(_below_slope, None)


@jax.custom_jvp
def _log_mass_below(bound: jax.Array) -> jax.Array:
    """``log_cdf``, from the same call of erfc as the quantile. It is off by at most 0.002 in the deep tail."""
    near, far = jnp.maximum(bound, _DEEP), jnp.minimum(bound, _DEEP)
    return jnp.log(cdf(near) * (_DEEP / far)) + (_DEEP**2 - far**2) / 2


@_log_mass_below.defjvp
def _log_mass_slope(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    (bound,), near, far = primals, jnp.maximum(primals[0], _DEEP), jnp.minimum(primals[0], _DEEP)
    slope = jnp.where(bound < _DEEP, -far - 1 / far, jnp.exp(-(near**2) / 2 - LOG_ROOT_TWO_PI) / cdf(near))
    return _log_mass_below(bound), tangents[0] * slope


def _level_below(bound: jax.Array, draw: jax.Array) -> jax.Array:
    """The inverse of ``quantile_below``."""
    draw = jnp.where(bound < _DEEP, _DEEP + (draw - bound) * bound / _DEEP, draw)
    return (cdf(draw) / cdf(jnp.maximum(bound, _DEEP))).clip(_LEAST, 1.0)


def masked(bounds: jax.Array, covariance: jax.Array, active: Any) -> tuple[jax.Array, jax.Array]:
    """The same problem, with the coordinates that are not ``active`` made independent and free."""
    identity = np.eye(len(bounds)).reshape(len(bounds), len(bounds), *[1] * (covariance.ndim - 2))
    return jnp.where(active, bounds, SLACK), jnp.where(active[:, None] & active, covariance, identity)


def columns(covariance: jax.Array) -> list[jax.Array]:
    """The columns of the Cholesky factor, each from its diagonal down."""
    found = []
    while len(covariance):
        # Rounding can leave a nearly singular matrix without a positive pivot.
        pivot = jnp.maximum(covariance[:1, 0], _LEAST_PIVOT)
        column = jnp.concatenate([pivot, covariance[0, 1:]]) * jax.lax.rsqrt(pivot)
        found.append(column)
        covariance = covariance[1:, 1:] - column[1:, None] * column[1:]
    return found


def log_weight(bounds: jax.Array, factor: list[jax.Array], uniforms: Any) -> jax.Array:
    """GHK's log weight, smooth in the bounds and the ``columns``. The last coordinate needs no uniform."""
    total: Any = 0.0
    for at, column in enumerate(factor):
        bound = bounds[0] / column[0]
        total = total + _log_mass_below(bound)
        if len(column) > 1:
            bounds = bounds[1:] - column[1:] * quantile_below(bound, uniforms[at])
    return total


def to_latents(bounds: jax.Array, factor: list[jax.Array], uniforms: jax.Array) -> jax.Array:
    """GHK's vector of mean zero below the bounds, from a uniform for every coordinate."""
    room, gaps = bounds, []
    for column, uniform in zip(factor, uniforms, strict=True):
        room = room - column * quantile_below(room[0] / column[0], uniform)
        gaps.append(room[0])
        room = room[1:]
    return bounds - jnp.stack(gaps)


def to_uniforms(bounds: jax.Array, factor: list[jax.Array], latents: jax.Array) -> jax.Array:
    """The inverse of ``to_latents``."""
    uniforms = []
    for column in factor:
        standard = latents[0] / column[0]
        uniforms.append(_level_below(bounds[0] / column[0], standard))
        bounds, latents = ((array - column * standard)[1:] for array in (bounds, latents))
    return jnp.stack(uniforms)


def update_latents(latents: jax.Array, bounds: jax.Array, precision: jax.Array, uniforms: jax.Array) -> jax.Array:
    """A Gibbs sweep over the coordinates of vectors of mean zero. A bound of infinity leaves its coordinate free."""
    rows, uniforms = list(latents), uniforms.clip(_LEAST)
    for at, row in enumerate(precision):
        sd = jax.lax.rsqrt(row[at])
        mean = -sum(row[other] * rows[other] for other in range(len(rows)) if other != at) / row[at]
        rows[at] = mean + sd * quantile_below((bounds[at] - mean) / sd, uniforms[at])
    return jnp.stack(rows)


def lattice(axes: int, count: int) -> np.ndarray:
    """Evenly spread points of the unit cube, shaped (axes, count). ``count`` is a power of two."""
    from scipy.stats import qmc

    return qmc.Sobol(axes, seed=0).random(count).T if axes else np.zeros((0, count))


@cache
def _rule(axes: int, nodes: int | None) -> tuple[list[np.ndarray], np.ndarray]:
    """Each axis's uniforms, and the log weights. They broadcast, and all have the same first length."""
    if axes >= MAX_EXACT:
        count = nodes or _POINTS
        steps = math.gcd(count, 16)
        return list(lattice(axes, count).reshape(axes, steps, -1)), np.full((steps, 1), -math.log(count))
    # Gauss-Legendre, after a change of variable that flattens the weight's singularities at the cube's faces.
    points, weights = special.roots_sh_legendre(nodes or _NODES[axes])
    weights = weights * (points * (1 - points)) ** 2
    first, *others = np.ix_(*[special.betainc(3, 3, points)] * axes)
    uniforms = [first, *(other.repeat(len(first), axis=0) for other in others)]
    return uniforms, sum(np.ix_(*[np.log(weights / weights.sum())] * axes), np.zeros(()))


def log_probability(
    bounds: jax.Array, covariance: jax.Array, active: Any = None, *, nodes: int | None = None
) -> jax.Array:
    """The log probability that the ``active`` coordinates are all below their bounds. It is smooth, and not random.

    ``nodes`` is the number along each axis of the product rule, or past ``MAX_EXACT`` that of all points.
    """
    if active is not None:
        bounds, covariance = masked(bounds, covariance, active)
    factor = columns(covariance)
    if len(bounds) == 1:
        return log_weight(bounds, factor, ())
    rule, ones = _rule(len(bounds) - 1, nodes), (1,) * (bounds.ndim - 1)
    inner = tuple(range(rule[1].ndim - 1))

    def spread(array: jax.Array) -> jax.Array:
        return jnp.expand_dims(array, [1 + axis for axis in inner])

    # A slice of the nodes at a time, so that memory stays near that of the problems themselves.
    @jax.checkpoint
    def part(nodes: tuple[Any, jax.Array]) -> jax.Array:
        terms = log_weight(spread(bounds), list(map(spread, factor)), nodes[0])
        return logsumexp(terms + nodes[1], axis=inner) if inner else terms + nodes[1]

    return logsumexp(jax.lax.map(part, jax.tree.map(lambda array: array.reshape(*array.shape, *ones), rule)), axis=0)
