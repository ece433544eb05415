"""The JAX settings that priorscope runs under, all of them scoped to a call."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, cached_property
from typing import Any

import jax
import numpy as np
import scipy.linalg  # noqa: F401  JAX calls SciPy's LAPACK, which must be loaded before its threads can be limited.
from jax._src import dtypes
from threadpoolctl import ThreadpoolController


class _FreshConstants:
    """While any call is active, hide NumPy arrays' identities from JAX's conversion cache.

    JAX (0.10 to 0.12) remembers its converted copy of an array by identity, whatever the precision then was.
    So an array that a model closes over would break here after the user's float32 run, and break that run
    after ours. JAX has no public hook for this; handing it a view changes nothing else.
    """

    def __init__(self) -> None:
        self._lock, self._calls = threading.Lock(), 0
        self._convert: Any = getattr(dtypes, "canonicalize_value", None)

    def _convert_view(self, value: Any) -> Any:
        return self._convert(value.view() if type(value) is np.ndarray else value)

    def _count(self, step: int) -> None:
        with self._lock:
            self._calls += step
            if self._convert:
                dtypes.canonicalize_value = self._convert_view if self._calls else self._convert

    def __enter__(self) -> None:
        self._count(1)

    def __exit__(self, *_: object) -> None:
        self._count(-1)


_fresh_constants = _FreshConstants()


@contextmanager
def float64() -> Iterator[None]:
    """Compute in float64 whatever the caller's setting is. Also a decorator."""
    # Where a model casts to float32 itself, a GPU would by default multiply with half the digits.
    products = nullcontext() if jax.default_backend() == "cpu" else jax.default_matmul_precision("highest")
    with jax.enable_x64(True), products, _fresh_constants:
        yield


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Our matrices are small, and BLAS's own threads would spin against ours. Also a decorator."""
    with _libraries().limit(limits=1, user_api="blas"):
        yield


def compiler_options(*, hot: bool) -> dict[str, Any]:
    """XLA options for a program that runs many times (``hot``) or once.

    On CPU, LLVM's level 1 and one module for the whole program compile a little faster, and our loops run as fast.
    """
    if jax.default_backend() != "cpu":
        return {}
    return {"xla_backend_optimization_level": 1 if hot else 0, "xla_cpu_parallel_codegen_split_count": 1}


class once:
    """``fn`` compiled as one cheap program that returns NumPy; eager JAX would compile every operation."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn

    def __getstate__(self) -> dict[str, Any]:
        """Another process may have another kind of device, and so other options."""
        return {"_fn": self._fn}

    @cached_property
    def _compiled(self) -> Callable[..., Any]:
        return jax.jit(self._fn, compiler_options=compiler_options(hot=False))

    @float64()
    def __call__(self, *args: Any) -> Any:
        return jax.tree.map(np.asarray, self._compiled(*args))
