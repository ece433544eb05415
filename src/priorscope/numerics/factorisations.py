"""Rewrite a finished program's batched matrix factorisations to suit the device. A user's density may hold some too.

On the CPU, jaxlib splits a large batch of LAPACK calls over the pool and waits for the parts on a pool thread. When
as many such calls meet as there are cores, nothing is left to run the parts (seen with jaxlib 0.10 on two cores). So
each large batch becomes a loop over pieces that are too small for jaxlib to split.

On a GPU each library call is a launch of its own, so tiny matrices are factorised in arithmetic that XLA can fuse.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.extend.core import jaxpr_as_fun

from priorscope.numerics import unrolled
from priorscope.numerics.batching import largest_divisor

_FACTORISATIONS = {"cholesky", "triangular_solve", "lu", "eigh", "eig", "svd", "qr", "geqrf", "schur"}
# jaxlib splits past 200,000 operations; per entry of a matrix's volume, these take fewer than we allow.
_SPLIT_WORK, _OPERATIONS = 200_000, {"cholesky": 2, "triangular_solve": 2}


def suited_to_device(fn: Callable[..., Any]) -> Callable[..., Any]:
    """``fn`` rewritten, and so safe to run beside other programs. Its arguments must be pytrees of arrays."""

    def rewritten(*args: Any) -> Any:
        program, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
        results = jax.jit(jaxpr_as_fun(_rewrite(program)))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


def _rewrite(value: Any) -> Any:
    """A jaxpr, or an equation's parameter that may hold some, with its factorisations rewritten."""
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
    if (replacement := _unrolled(equation, shapes) or _looped(equation, shapes)) is None:
        return equation
    (call,) = jax.make_jaxpr(jax.jit(replacement))(*shapes).eqns
    return equation.replace(primitive=call.primitive, params=call.params)


def _unrolled(equation: Any, shapes: list[Any]) -> Callable[..., Any] | None:
    fn = {"cholesky": unrolled.cholesky, "triangular_solve": unrolled.triangular_solve}.get(equation.primitive.name)
    tiny = 0 < shapes[0].shape[-1] <= unrolled.MAX_ORDER and shapes[0].dtype.kind == "f"
    return partial(fn, **equation.params) if callable(fn) and tiny and jax.default_backend() != "cpu" else None


def _looped(equation: Any, shapes: list[Any]) -> Callable[..., Any] | None:
    batch = shapes[0].shape[:-2]
    volume = max(shapes[0].shape[-2:]) * max(math.prod(shape.shape[-2:]) for shape in shapes)
    length = largest_divisor(
        math.prod(batch), _SPLIT_WORK // (1 + volume * _OPERATIONS.get(equation.primitive.name, 30))
    )
    # The device's own word, since tests take a GPU's branches on the CPU by renaming the backend.
    if length >= math.prod(batch) or jax.local_devices()[0].platform != "cpu":
        return None

    def looped(*operands: jax.Array) -> Any:
        pieces = [operand.reshape(-1, length, *operand.shape[-2:]) for operand in operands]
        results = jax.lax.map(lambda piece: equation.primitive.bind(*piece, **equation.params), pieces)
        return jax.tree.map(lambda result: result.reshape(batch + result.shape[2:]), results)

    return looped
