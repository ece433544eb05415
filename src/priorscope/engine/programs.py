"""Compile stages once, and run chunks of jobs through them on every core or on the GPU."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from priorscope.core.model import Model
from priorscope.core.runtime import compiler_options, float64, one_blas_thread
from priorscope.engine.methods import Stage
from priorscope.engine.samplers import Job
from priorscope.numerics.lapack import without_split_batches

_MAX_PROGRAMS = 64  # per model; the least recently used goes first


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def workers() -> Iterator[ThreadPoolExecutor]:
    """A thread per core."""
    pool = ThreadPoolExecutor(cores(), "priorscope")
    try:
        with one_blas_thread():
            yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def kept_program(model: Model, key: Hashable, fn: Callable[..., Any]) -> Callable[..., Any]:
    """``fn`` compiled, once per density and ``key``, which must name all else that it closes over."""
    program = jax.jit(without_split_batches(fn), compiler_options=compiler_options(hot=True))
    return model.density.programs.setdefault(key, program)


class Pipeline:
    """Stages compiled for chunks of ``size`` jobs. Their outputs stay on the device in between."""

    def __init__(
        self, model: Model, stages: Sequence[Stage], example: Job, size: int, pool: ThreadPoolExecutor
    ) -> None:
        self._stages, self._size = stages, size
        self._data = jax.device_put((model.data, model.definition.start))
        signature = tuple((leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(self._data))
        programs, (stacked, shapes) = model.density.programs, self._stack([example])
        self._compiled: list[Future[Any]] = []
        for stage in stages:
            needed = [shapes[name] for name in stage.needs]
            key = (stage.name, stage.identity, size, signature, jax.tree.structure(needed), jax.default_backend())
            entry = programs.pop(key, None)
            if entry is None or entry[0].cancelled():
                inputs = (stacked, self._data, *needed)
                lowered = jax.jit(without_split_batches(self._batched(stage))).lower(*inputs)
                # XLA compiles one stage while Python traces the next.
                entry = pool.submit(lowered.compile, compiler_options(hot=True)), lowered.out_info
            programs[key] = entry
            self._compiled.append(entry[0])
            shapes[stage.name] = entry[1]
        while len(programs) > _MAX_PROGRAMS:
            del programs[next(iter(programs))]

    def _batched(self, stage: Stage) -> Callable[..., Any]:
        if self._size == 1:
            return stage.fn
        return jax.vmap(stage.fn, (0, None, *(0 for _ in stage.needs)))

    def _stack(self, jobs: Sequence[Job]) -> tuple[Job, dict[str, Any]]:
        """The jobs as one, and apart from it the outputs that they were given."""
        padded = [*jobs, *[jobs[0]] * (self._size - len(jobs))]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves) if self._size > 1 else np.asarray(*leaves), *padded)
        return stacked._replace(given=None), dict(stacked.given or {})

    @float64()
    def run(self, jobs: Sequence[Job], keep: Callable[[dict[str, Any]], Any]) -> Any:
        """``keep(outputs by stage)`` for one chunk, as NumPy arrays whose first axis runs over ``jobs``."""
        stacked, outputs = self._stack(jobs)
        for stage, compiled in zip(self._stages, self._compiled, strict=True):
            outputs[stage.name] = compiled.result()(stacked, self._data, *(outputs[name] for name in stage.needs))
        kept = jax.device_get(keep(outputs))
        return jax.tree.map(lambda array: array[None] if self._size == 1 else array[: len(jobs)], kept)
