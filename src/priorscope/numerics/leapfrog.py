"""Hamiltonian moves inside a Gibbs sweep, on one vector or on many independent ones at once.

Positions are (size, batch), heights (batch,), and each vector has a ``root`` (size, size, batch) of its covariance.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri

from priorscope.numerics.sweep_noise import uniforms

Heights = Callable[[jax.Array], jax.Array]


def _whitened(heights: Heights, x: jax.Array, root: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The heights, and their gradients along the axes of ``root``."""
    values, pull = jax.vjp(heights, x)
    return values, jnp.sum(root * pull(jnp.ones_like(values))[0][:, None], axis=0)


def hamiltonian_move(
    seed: jax.Array, heights: Heights, x: jax.Array, root: jax.Array, step: jax.Array, steps: Any
) -> tuple[jax.Array, jax.Array]:
    """The next positions, and each one's chance of acceptance. ``step`` is jittered, against stiff regions."""
    noise = uniforms(seed, x.size + 2 * x.shape[1]).reshape(len(x) + 2, -1)
    first, step = ndtri(noise[2:]), step * (1.3 - noise[0] ** 2)

    # The first pass only takes the gradient, so that the program holds one copy of it.
    def leap(count: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        x, momentum, before, _ = state
        x = x + (count > 0) * step * jnp.sum(root * momentum, axis=1)
        after, gradient = _whitened(heights, x, root)
        kick = jnp.where((count == 0) | (count == steps), step / 2, step)
        return x, momentum + kick * gradient, jnp.where(count == 0, after, before), after

    moved, last, before, after = jax.lax.fori_loop(0, steps + 1, leap, (x, first, noise[0], noise[0]))
    gain = after - before + jnp.sum(first**2 - last**2, axis=0) / 2
    chance = jnp.where(jnp.isfinite(gain), jnp.exp(gain.clip(max=0.0)), 0.0)
    return jnp.where(noise[1] < chance, moved, x), chance


def curvatures(heights: Heights, x: jax.Array, root: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The eigenvalues (batch, size) and vectors of the negative Hessian in the frame of ``root``, by central secants.

    Where a secant is not finite, the frame is taken to be right.
    """
    axes = root.swapaxes(0, 1) / 2
    gradients = jax.lax.map(lambda axis: _whitened(heights, x + axis, root)[1], jnp.concatenate([-axes, axes]))
    secants = jnp.subtract(*jnp.split(gradients, 2)).T
    finite = jnp.isfinite(secants).all((1, 2), keepdims=True)
    return jnp.linalg.eigh(jnp.where(finite, secants, jnp.eye(len(x))))
