"""A hash of all that a plan's fits depend on, which is the same in every process that builds the same model."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.blocks import Conditional
from priorscope.core.model import Model
from priorscope.core.version import VERSION
from priorscope.engine.methods import Plan

_ADDRESS = re.compile(r"0x[0-9a-f]+")


@cache
def code_version() -> str:
    """The version, with a hash of the source, since a copy from a repository changes between releases."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    digest = hashlib.sha256("".join(path.read_text("utf-8") for path in sources).encode())
    return f"{VERSION}+{digest.hexdigest()[:8]}"


def signature(plan: Plan) -> str:
    """The model enters as its traced program, so a change to any code or number that it uses is seen."""
    model, digest = plan.model, hashlib.sha256()
    request = (code_version(), plan.question, plan.ladder, plan.estimator, plan.chains, plan.draws)
    names = (model.space.labels, list(model.quantities), [(type(block), block.names) for block in model.blocks])
    digest.update(repr((request, names)).encode())
    numbers = (model.definition.start, model.space.low, model.space.high, jax.tree.leaves(model.data))
    program = list(_tokens(jax.make_jaxpr(partial(_everything, model))(*model.origin)))
    for token in (*program, *_tokens(numbers), *_tokens(list(_untraced(model, program)))):
        digest.update(token)
    return digest.hexdigest()[:32]


def _everything(model: Model, z: jax.Array, hypers: Any, data: Any) -> Any:
    density, key = model.density, jax.random.key(0)
    laws = [block for block in model.blocks if isinstance(block, Conditional)]
    steps: list[Any] = [block.draw(density, key, z, hypers, data) for block in laws]
    if density.estimated and (gibbs := density.gibbs):
        # Such a likelihood is nowhere but in the sampler.
        noise = jax.tree.map(lambda array: array[0, 0], gibbs.noise(key, (1, 1), hypers, data))
        steps.append(gibbs.sweep(gibbs.start(jnp.zeros((), int), hypers, data), noise, hypers, data))
    return density.prior_and_likelihood(z, hypers, data), model.values(z, hypers, data), steps


def _untraced(model: Model, program: list[bytes]) -> Iterator[Any]:
    """What stands for the Python functions that a program only names: derivative rules, and callbacks."""
    z, *rest = model.origin

    def values(*point: Any) -> jax.Array:
        return sum(map(jnp.sum, model.values(*point).values()), jnp.zeros(()))

    functions: list[Any] = [model.density.log_posterior, *([values] if model.derived else [])]
    for fn in functions:
        if b"'custom_jvp_call'" in program or b"'custom_vjp_call'" in program:
            with suppress(ValueError, TypeError, NotImplementedError):  # it may have no gradient
                yield jax.make_jaxpr(jax.grad(fn, (0, 1)))(z, *rest)
        if b"'pure_callback'" in program:
            yield [f"{fn(point, *rest):.9e}" for point in probes(z)]


def probes(start: np.ndarray) -> tuple[np.ndarray, ...]:
    """Where to compare densities. The start is often a point of symmetry, at which a change would not show."""
    return start, start + 0.01 * np.cos(np.arange(start.size))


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
        # Rules and callbacks are Python functions, whose names tell where they were defined and nothing more.
        params = [item for item in sorted(equation.params.items()) if not _is_rule(item[1])]
        yield from _tokens((equation.primitive.name, operands(equation.invars), params))
        numbers.update({variable: at for at, variable in enumerate(equation.outvars, len(numbers))})
    yield from _tokens(operands(program.outvars))


def _is_rule(value: Any) -> bool:
    return hasattr(value, "call_wrapped") or (callable(value) and not isinstance(value, type))
