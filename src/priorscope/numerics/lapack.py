"""Keep batched matrix factorisations from deadlocking XLA's CPU thread pool.

jaxlib splits a large batch of LAPACK calls over the pool and waits for the parts on a pool thread. When as many
such calls meet as there are cores, nothing is left to run the parts (seen with jaxlib 0.10 on two cores). A user's
density may hold such calls too, so the finished program is rewritten: each large batch becomes a loop over
pieces that are too small for jaxlib to split.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import jaxpr_as_fun

from priorscope.numerics.batching import largest_divisor

_FACTORISATIONS = {"cholesky", "triangular_solve", "lu", "eigh", "eig", "svd", "qr", "geqrf", "schur"}
# jaxlib splits past 200,000 operations; per entry of a matrix's volume, these take fewer than we allow.
_SPLIT_WORK, _OPERATIONS = 200_000, {"cholesky": 2, "triangular_solve": 2}


def without_split_batches(fn: Callable[..., Any]) -> Callable[..., Any]:
    """``fn``, safe to run beside other programs on the CPU. Its arguments must be pytrees of arrays."""
    if jax.default_backend() != "cpu":
        return fn

    def rewritten(*args: Any) -> Any:
        program, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
        results = jax.jit(jaxpr_as_fun(_rewrite(program)))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


def _rewrite(value: Any) -> Any:
    """A jaxpr, or an equation's parameter that may hold some, with every large batch looped."""
    if isinstance(value, tuple) and value and all(hasattr(item, "eqns") or item is None for item in value):
        items = list(map(_rewrite, value))
        unchanged = all(new is old for new, old in zip(items, value, strict=True))
        return value if unchanged else getattr(value, "_make", tuple)(items)
    if not hasattr(value, "eqns"):
        return value
    if (inner := getattr(value, "jaxpr", value)) is not value:
        return value if (new := _rewrite(inner)) is inner else value.replace(jaxpr=new)
    equations = list(map(_rewrite_equation, value.eqns))
    return (
        value
        if all(new is old for new, old in zip(equations, value.eqns, strict=True))
        else value.replace(eqns=equations)
    )


def _rewrite_equation(equation: Any) -> Any:
    if equation.primitive.name not in _FACTORISATIONS:
        params = {name: _rewrite(value) for name, value in equation.params.items()}
        unchanged = all(params[name] is value for name, value in equation.params.items())
        return equation if unchanged else equation.replace(params=params)
    shapes = [jax.ShapeDtypeStruct(variable.aval.shape, variable.aval.dtype) for variable in equation.invars]
    batch = shapes[0].shape[:-2]
    volume = max(shapes[0].shape[-2:]) * max(math.prod(shape.shape[-2:]) for shape in shapes)
    length = largest_divisor(
        math.prod(batch), _SPLIT_WORK // (1 + volume * _OPERATIONS.get(equation.primitive.name, 30))
    )
    if length >= math.prod(batch):
        return equation

    @jax.jit
    def looped(*operands: jax.Array) -> Any:
        pieces = [operand.reshape(-1, length, *operand.shape[-2:]) for operand in operands]
        results = jax.lax.map(lambda piece: equation.primitive.bind(*piece, **equation.params), pieces)
        return jax.tree.map(lambda result: result.reshape(batch + result.shape[2:]), results)

    (call,) = jax.make_jaxpr(looped)(*shapes).eqns
    return equation.replace(primitive=call.primitive, params=call.params)
