"""Differentiate a costly function of a few parameters through its own gradient and Hessian."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

Arrays = dict[str, jax.Array]

_FEW = 5  # up to this many numbers, carrying their tangents forward beats storing a recursion and reversing it
_WIDE = 64  # a batch this large pays for the dispatch of a loop over vectors


def condensed(fn: Callable[[Arrays, Any], jax.Array], *, tiny: bool = False) -> Callable[[Arrays, Any], jax.Array]:
    """The scalar ``fn(parameters, data)``, with the data as constants.

    Its derivatives are traced once, however many programs use them. Second derivatives cost a pass per parameter
    that moves, rather than per direction in which the caller moves them.

    ``tiny`` says that ``fn`` is a loop over scalars. On the CPU, XLA compiles such a loop to one native function,
    several times faster than its usual dispatch, but only if neither a batch nor many tangents widen it.
    """

    @jax.jit
    def first_order(parameters: Arrays, data: Any) -> tuple[jax.Array, Arrays]:
        if sum(map(jnp.size, parameters.values())) > _FEW:
            return jax.value_and_grad(fn)(parameters, data)
        return jax.jacfwd(lambda parameters: (fn(parameters, data),) * 2, has_aux=True)(parameters)[::-1]

    @jax.jit
    def second_order(moving: Arrays, parameters: Arrays, data: Any) -> Any:
        def gradient(moving: Arrays) -> Any:
            both = first_order(parameters | moving, data)
            return both[1], both

        return jax.jacfwd(gradient, has_aux=True)(moving)

    def one_by_one(parameters: Arrays, data: Any) -> tuple[jax.Array, Arrays]:
        flat, unravel = ravel_pytree(parameters)
        along = partial(jax.jvp, lambda flat: fn(unravel(flat), data), (flat,))
        heights, slopes = jax.lax.map(lambda tangent: along((tangent,)), jnp.eye(len(flat)))
        return heights[0], unravel(slopes)

    fn = jax.jit(fn)
    narrow = tiny and jax.default_backend() == "cpu"
    value = jax.custom_jvp(_by_batch(fn, fn) if narrow else fn)
    value_and_gradient = jax.custom_jvp(_by_batch(one_by_one, first_order) if narrow else first_order)

    def value_tangent(primals: Any, tangents: Any) -> Any:
        height, gradient = value_and_gradient(*primals)
        return height, _along(gradient, _moving(tangents[0]), height)

    def gradient_tangent(primals: Any, tangents: Any) -> Any:
        moves = _moving(tangents[0])
        hessian, (height, gradient) = second_order({name: primals[0][name] for name in moves}, *primals)
        changes = {name: _along(hessian[name], moves, slope) for name, slope in gradient.items()}
        return (height, gradient), (_along(gradient, moves, height), changes)

    value.defjvp(value_tangent, symbolic_zeros=True)
    value_and_gradient.defjvp(gradient_tangent, symbolic_zeros=True)
    return value


def _by_batch(narrow: Callable[..., Any], wide: Callable[..., Any]) -> Callable[..., Any]:
    """``narrow``, which ``vmap`` turns into a loop; but for a large batch, ``vmap(wide)``."""
    chosen = custom_vmap(narrow)

    @chosen.def_vmap
    def rule(size: int, batched: Any, *arguments: Any) -> Any:
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(batched))

        def one(at: jax.Array) -> Any:
            return chosen(*jax.tree.map(lambda flag, array: array[at] if flag else array, tuple(batched), arguments))

        found = jax.vmap(wide, axes)(*arguments) if size >= _WIDE else jax.lax.map(one, jnp.arange(size))
        return found, jax.tree.map(lambda _: True, found)

    return jax.jit(chosen)


def _moving(tangents: Arrays) -> Arrays:
    return {name: tangent for name, tangent in tangents.items() if not isinstance(tangent, SymbolicZero)}


def _along(slopes: Arrays, moves: Arrays, like: jax.Array) -> jax.Array:
    terms = (jnp.reshape(slopes[name] * move, (*like.shape, -1)).sum(-1) for name, move in moves.items())
    return sum(terms, jnp.zeros_like(like))
