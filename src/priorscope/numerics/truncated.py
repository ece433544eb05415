"""The standard normal on an interval, right at any distance into its tails."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import erfc, ndtri

_FAR = 35.0  # erfc underflows soon after, and the asymptotic series is already exact to rounding
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def cdf(x: jax.Array) -> jax.Array:
    """The distribution function, by one call of erfc."""
    return erfc(-x / math.sqrt(2)) / 2


def _mills_series(x: jax.Array) -> jax.Array:
    """The upper tail over the density, for x past ``_FAR``."""
    r = 1 / x**2
    return (1 - r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r * (1 - 9 * r))))) / x


def _tail_or_series(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    far = x < -_FAR
    return far, jnp.where(far, _mills_series(jnp.maximum(-x, _FAR)), cdf(x))


@jax.custom_jvp
def inverse_mills(x: jax.Array) -> jax.Array:
    """The density over the distribution function."""
    far, tail = _tail_or_series(x)
    return jnp.where(far, 1.0, jnp.exp(-(x**2) / 2 - LOG_ROOT_TWO_PI)) / tail


@jax.custom_jvp
def log_cdf(x: jax.Array) -> jax.Array:
    """The log distribution function, to an absolute 1e-16. It takes one logarithm, where JAX's own takes three."""
    far, tail = _tail_or_series(x)
    return jnp.log(tail) - jnp.where(far, x**2 / 2 + LOG_ROOT_TWO_PI, 0.0)


inverse_mills.defjvps(lambda tangent, ratio, x: -tangent * ratio * (x + ratio))
log_cdf.defjvps(lambda tangent, _, x: tangent * inverse_mills(x))


def _in_lower_half(low: Any, high: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The interval, mirrored if it lies mostly above zero, with finite ends so that derivatives are finite too."""
    low, high = jnp.maximum(low, -1e100), jnp.minimum(high, 1e100)
    mirrored = low + high > 0
    return mirrored, jnp.where(mirrored, -high, low), jnp.where(mirrored, -low, high)


def _scaled_mass(low: jax.Array, high: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array], jax.Array]:
    """The mass of an interval in the lower half and the densities at its ends, each times ``exp(shift)``; and that."""
    (far_low, below), (far_high, up_to) = _tail_or_series(low), _tail_or_series(high)
    shift = jnp.where(far_high, high**2 / 2 + LOG_ROOT_TWO_PI, 0.0)
    bottom = jnp.exp(jnp.where(far_high, (high - low) * (high + low) / 2, -(low**2) / 2 - LOG_ROOT_TWO_PI))
    top = jnp.where(far_high, 1.0, jnp.exp(-(high**2) / 2 - LOG_ROOT_TWO_PI))
    return up_to - below * jnp.where(far_low, bottom, 1.0), (bottom, top), shift


@jax.custom_jvp
def _edges(low: jax.Array, high: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The density of the truncated law at each end."""
    mass, (bottom, top), _ = _scaled_mass(low, high)
    return bottom / mass, top / mass


@_edges.defjvp
def _edges_tangent(ends: Any, moves: Any) -> Any:
    bottom, top = edges = _edges(*ends)
    gain = top * moves[1] - bottom * moves[0]
    return edges, tuple(-edge * (end * move + gain) for edge, end, move in zip(edges, ends, moves, strict=True))


@jax.custom_jvp
def _log_lower_mass(low: jax.Array, high: jax.Array) -> jax.Array:
    mass, _, shift = _scaled_mass(low, high)
    return jnp.log(mass) - shift


@_log_lower_mass.defjvp
def _log_lower_mass_tangent(ends: Any, moves: Any) -> Any:
    bottom, top = _edges(*ends)
    return _log_lower_mass(*ends), top * moves[1] - bottom * moves[0]


def log_mass(low: Any, high: Any) -> jax.Array:
    """The log probability of the interval, whose ends may be infinite. It takes one logarithm, the dearest step."""
    return _log_lower_mass(*_in_lower_half(low, high)[1:])


def _inverse_log_cdf(level: jax.Array) -> jax.Array:
    far = level < -(_FAR**2) / 2
    target = -2 * (jnp.minimum(level, -(_FAR**2) / 2) + LOG_ROOT_TWO_PI)
    depth = jnp.sqrt(target - jnp.log(target))
    for _ in range(3):
        depth = jnp.sqrt(target + 2 * jnp.log(_mills_series(depth)))
    return jnp.where(far, -depth, ndtri(jnp.exp(level).clip(1e-300, 1 - 1e-16)))


def truncated_normal(uniform: jax.Array, low: Any, high: Any) -> jax.Array:
    """A draw on the interval from a uniform draw on [0, 1), by inversion. The ends may be infinite."""
    mirrored, low, high = _in_lower_half(low, high)
    top = log_cdf(high)
    draw = _inverse_log_cdf(top + jnp.log1p(uniform * jnp.expm1(log_cdf(low) - top))).clip(low, high)
    return jnp.where(mirrored, -draw, draw)


def positive_normal(uniform: jax.Array, centre: jax.Array) -> jax.Array:
    """A draw of Normal(centre, 1) above zero, by inversion, at an eighth of the cost of a cut on both sides."""
    near = centre - ndtri((1 - uniform) * cdf(jnp.maximum(centre, -_FAR)) * (1 - 1e-16))
    # Far out, the log of the tail is quadratic, to within a few parts in a million.
    depth, fall = jnp.maximum(-centre, _FAR), -2 * jnp.log(1 - uniform)
    slope = depth + 1 / depth
    return jnp.where(centre > -_FAR, jnp.maximum(near, 0.0), fall / (slope + jnp.sqrt(slope**2 + fall)))
