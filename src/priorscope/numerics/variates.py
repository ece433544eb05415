"""Random variates that Gibbs samplers need in bulk."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri


def _by_rejection(key: jax.Array, shape: tuple[int, ...], propose: Callable[[jax.Array], tuple[Any, Any]]) -> jax.Array:
    """Propose whole arrays until every entry has had one accepted. ``propose`` gives values and rejections."""

    def again(state: Any) -> Any:
        count, values, waiting = state
        proposal, rejected = propose(jax.random.fold_in(key, count))
        return count + 1, jnp.where(waiting, proposal, values), waiting & rejected

    first = (jnp.zeros((), int), jnp.zeros(shape), jnp.ones(shape, bool))
    return jax.lax.while_loop(lambda state: state[2].any(), again, first)[1]


def _uniforms(key: jax.Array, count: int, shape: tuple[int, ...]) -> jax.Array:
    return jax.random.uniform(key, (count, *shape), minval=2.0**-60)


def propose_gamma(concentration: jax.Array, normal: jax.Array, level: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Marsaglia and Tsang's (2000) proposal, and whether it is rejected at ``level``, the log of a uniform."""
    # The method needs a concentration of 1; a uniform's power takes a smaller one back down.
    small = concentration < 1
    d = concentration + small - 1 / 3
    root = 1 + normal / jnp.sqrt(9 * d)
    bound = normal**2 / 2 + d * (1 - root**3 + 3 * jnp.log(jnp.abs(root)))
    # Given acceptance, the slack under the bound is a fresh exponential variable.
    value = d * root**3 * jnp.exp(small * (level - bound) / concentration)
    return value.clip(np.finfo(float).tiny), (root <= 0) | (level > bound)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _gamma(key: jax.Array, concentration: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    def propose(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        first, second = _uniforms(key, 2, shape)
        return propose_gamma(concentration, ndtri(first), jnp.log(second))

    return _by_rejection(key, shape, propose)


@_gamma.defjvp
def _gamma_slope(shape: tuple[int, ...], primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    draws = _gamma(*primals, shape)
    return draws, tangents[1] * jax.lax.random_gamma_grad(jnp.broadcast_to(primals[1], shape), draws)


def gamma(key: jax.Array, concentration: Any, shape: tuple[int, ...]) -> jax.Array:
    """Gamma variables of rate 1, differentiable in the concentration. JAX's own are drawn one at a time."""
    return _gamma(key, jnp.asarray(concentration, float), shape)


def mixing_variance(normal: jax.Array, uniform: jax.Array, distance: jax.Array, rate: Any) -> jax.Array:
    """The variance behind a Laplace variable, with density ∝ exp(-rate (v + distance² / v) / 2) / √v.

    Its reciprocal is inverse Gaussian (Michael, Schucany and Haas, 1976). This form holds at a distance of zero too.
    """
    half = normal**2 / (2 * rate)
    larger = distance + half + jnp.sqrt(half * (half + 2 * distance))
    return jnp.where(uniform * (larger + distance) <= larger, larger, distance**2 / larger)


def polya_gamma(key: jax.Array, tilt: jax.Array) -> jax.Array:
    """Pólya-gamma variables of shape 1 (Polson, Scott and Windle, 2013), with their nested rejections made one."""
    z, knot = jnp.abs(tilt) / 2, 0.64
    rate, gentle, tail = np.pi**2 / 8 + z**2 / 2, z < 1 / knot, math.erfc(1 / math.sqrt(2 * knot)) / 2
    # The envelope is exponential above the knot. Below it, it is a cut Lévy law or a whole inverse Gaussian.
    log_below = jnp.where(gentle, math.log(4 * tail), math.log(2) - z)
    chance_above = jax.nn.sigmoid(jnp.log(np.pi / 2 / rate) - rate * knot - log_below)

    def propose(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        side, first, second, level = _uniforms(key, 4, tilt.shape)
        normal, above = ndtri(jnp.where(gentle, first * tail, first)), side < chance_above
        below = jnp.where(gentle, normal**-2, 1 / mixing_variance(normal, second, z, 1.0))
        x = jnp.where(above, knot - jnp.log(first) / rate, below)
        # The alternating series' next term is under 1e-15.
        q = jnp.exp(jnp.where(above, -(np.pi**2) * x, -4 / x))
        chance = (1 - 3 * q + 5 * q**3) * jnp.where(gentle & ~above, jnp.exp(-(z**2) * x / 2), 1.0)
        return x / 4, (level > chance) | (~above & (x > knot))

    return _by_rejection(key, tilt.shape, propose)
