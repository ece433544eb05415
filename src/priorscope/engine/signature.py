"""A hash of all that a plan's fits depend on, which is the same in every process that builds the same model."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from priorscope import __version__
from priorscope.core.model import Model
from priorscope.engine.methods import Plan

_ADDRESS = re.compile(r"0x[0-9a-f]+")


def signature(plan: Plan) -> str:
    """The model enters as its traced program, so a change to any code or number that it uses is seen."""
    model, digest = plan.model, hashlib.sha256()
    request = (__version__, plan.question, plan.ladder, plan.estimator, plan.chains, plan.draws, model.space.labels)
    digest.update(repr(request).encode())
    program = jax.make_jaxpr(lambda *point: _everything(model, *point))(*model.origin)
    for token in _tokens((program, jax.tree.leaves(model.data))):
        digest.update(token)
    return digest.hexdigest()[:32]


def _everything(model: Model, z: jax.Array, hypers: Any, data: Any) -> Any:
    density, swept = model.density, None
    if density.estimated and (gibbs := density.gibbs):
        # Such a likelihood is nowhere but in the sampler.
        noise = jax.tree.map(lambda array: array[0, 0], gibbs.noise(jax.random.key(0), (1, 1), hypers, data))
        swept = gibbs.sweep(gibbs.start(jax.numpy.zeros((), int), hypers, data), noise, hypers, data)
    return density.prior_and_likelihood(z, hypers, data), model.values(z, hypers, data), swept


def _tokens(value: Any) -> Iterator[bytes]:
    """The bytes of a jaxpr, or of anything that an equation's parameters hold."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from _tokens(item)
    elif hasattr(value, "eqns"):
        yield from _tokens(getattr(value, "consts", ()))
        yield from _program_tokens(getattr(value, "jaxpr", value))
    elif isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        yield from _tokens(jax.random.key_data(value))
    elif hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        yield f"{array.dtype}{array.shape}".encode() + array.tobytes()
    else:
        yield _ADDRESS.sub("", repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)).encode()


def _program_tokens(program: Any) -> Iterator[bytes]:
    numbers = {variable: at for at, variable in enumerate([*program.constvars, *program.invars])}

    def operands(variables: Any) -> list[Any]:
        return [variable.val if hasattr(variable, "val") else f"%{numbers[variable]}" for variable in variables]

    for equation in program.eqns:
        # Rules for derivatives are Python functions, whose names tell where they were defined and nothing more.
        params = [item for item in sorted(equation.params.items()) if not _is_rule(item[1])]
        yield from _tokens((equation.primitive.name, operands(equation.invars), params))
        numbers.update({variable: at for at, variable in enumerate(equation.outvars, len(numbers))})
    yield from _tokens(operands(program.outvars))


def _is_rule(value: Any) -> bool:
    return hasattr(value, "call_wrapped") or (callable(value) and not isinstance(value, type))
