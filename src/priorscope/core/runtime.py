"""The JAX settings that priorscope runs under, all of them scoped to a call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np


@contextmanager
def float64() -> Iterator[None]:
    """Compute in float64 whatever the caller's setting is. Also a decorator."""
    with jax.enable_x64(True):
        yield


def compiler_options(*, hot: bool) -> dict[str, Any]:
    """XLA options for a program that runs many times (``hot``) or once.

    On CPU, LLVM's level 1 compiles our loops in half the time of the default and runs them as fast.
    """
    if jax.default_backend() != "cpu":
        return {}
    return {"xla_backend_optimization_level": 1 if hot else 0}


def once(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Compile ``fn`` as one cheap program that returns NumPy; eager JAX would compile every operation."""
    compiled = jax.jit(fn, compiler_options=compiler_options(hot=False))
    return float64()(lambda *args: jax.tree.map(np.asarray, compiled(*args)))
