"""Solve linear rational expectations models, and find stationary moments, by doubling.

JAX has no QZ decomposition. These iterations need only products and inverses, so they batch and run on any device.
Their derivatives come from the equations that they solve, not from their steps.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.numerics.fusible import inverse, product, rounding

# The k-th step holds a root's 2^k-th power, so a root within about 1e-11 of the unit circle counts as on it.
_MAX_DOUBLINGS, _VANISHED, _EXPLODED = 42, 1e-12, 1e30
_SHIFT = 0.0917  # any number inside the unit circle that no model singles out


class Equations(NamedTuple):
    """``ahead @ E x[t+1] + now @ x[t] + past @ x[t-1] + shocks @ e[t] = 0``."""

    ahead: jax.Array
    now: jax.Array
    past: jax.Array
    shocks: jax.Array


class Solution(NamedTuple):
    """``x[t] = transition @ x[t-1] + impact @ e[t]``. Both are NaN unless it is the only stable solution."""

    transition: jax.Array
    impact: jax.Array


def _double(step: Any, left: jax.Array, right: jax.Array, *sums: jax.Array) -> jax.Array:
    """Repeat ``step`` until ``left`` and ``right`` have vanished. The first sum, or NaN if they never do."""

    def size(state: Any) -> jax.Array:
        return jnp.sum(jnp.abs(state[0])) + jnp.sum(jnp.abs(state[1]))

    _, state = jax.lax.while_loop(
        lambda carry: (carry[0] < _MAX_DOUBLINGS) & (size(carry[1]) > _VANISHED) & (size(carry[1]) < _EXPLODED),
        lambda carry: (carry[0] + 1, step(*carry[1])),
        (0, (left, right, *sums)),
    )
    return jnp.where(size(state) <= _VANISHED, state[2], np.nan)


def _geometric_sum(left: jax.Array, term: jax.Array, right: jax.Array) -> jax.Array:
    """The ``x`` that equals ``term + left @ x @ right``. NaN unless both factors are stable."""

    def step(left: jax.Array, right: jax.Array, total: jax.Array) -> tuple[jax.Array, ...]:
        return product(left, left), product(right, right), total + product(product(left, total), right)

    return jax.lax.custom_linear_solve(
        lambda x: x - product(product(left, x), right),
        term,
        lambda _, term: _double(step, left, right, term),
        lambda _, term: _double(step, left.T, right.T, term),
    )


def stationary_covariance(transition: jax.Array, innovations: jax.Array) -> jax.Array:
    """The covariance of a stable autoregression whose innovations have this covariance; else NaN."""
    return _geometric_sum(transition, innovations, transition.T)


@jax.custom_jvp
def _stable_root(ahead: jax.Array, now: jax.Array, past: jax.Array) -> jax.Array:
    """The stable ``x`` with ``ahead @ x @ x + now @ x + past = 0``, by cyclic reduction.

    Its two outer coefficients shrink like powers of the stable roots and of the others' reciprocals. So both vanish
    just when Blanchard and Kahn's count holds.
    """

    def step(forward: jax.Array, backward: jax.Array, total: jax.Array, middle: jax.Array) -> tuple[jax.Array, ...]:
        solver = inverse(middle)
        up, down = product(solver, forward), product(solver, backward)
        outward = product(forward, down)
        return (
            -product(forward, up),
            -product(backward, down),
            total - outward,
            middle - outward - product(backward, up),
        )

    # The reduction inverts ``now``, which may be singular. Mapping the unit disc onto itself mixes the others in.
    forward, backward = ahead + _SHIFT * now + _SHIFT**2 * past, past + _SHIFT * now + _SHIFT**2 * ahead
    middle = (1 + _SHIFT**2) * now + 2 * _SHIFT * (ahead + past)
    total = _double(step, forward, backward, middle, middle)
    root = product(inverse(total - _SHIFT * backward), _SHIFT * total - backward)
    # With the right count but no solution (the rank condition), what is left does not solve the equation.
    miss = product(product(ahead, root) + now, root) + past
    scale = product(product(jnp.abs(ahead), jnp.abs(root)) + jnp.abs(now), jnp.abs(root)) + jnp.abs(past)
    return jnp.where(jnp.max(jnp.abs(miss)) < 10 * rounding() ** 0.5 * jnp.clip(jnp.max(scale), 1.0, 1e4), root, np.nan)


@_stable_root.defjvp
def _root_tangent(primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
    root, (ahead, now, _) = _stable_root(*primals), primals
    solver = -inverse(product(ahead, root) + now)
    push = product(product(tangents[0], root) + tangents[1], root) + tangents[2]
    return root, _geometric_sum(product(solver, ahead), product(solver, push), root)


def solve(equations: Equations) -> Solution:
    """The unique stable solution, whatever the units of the variables and the equations."""
    size = jax.lax.stop_gradient(sum(map(jnp.abs, equations[:3])))
    rows = 1 / jnp.max(size, axis=1, keepdims=True)
    columns = 1 / jnp.max(size * rows, axis=0)
    ahead, now, past = (matrix * rows * columns for matrix in equations[:3])
    solver = -columns[:, None] * inverse(product(ahead, _stable_root(ahead, now, past)) + now)
    return Solution(product(solver, equations.past * rows), product(solver, equations.shocks * rows))
