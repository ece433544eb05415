"""Cut jobs into chunks that suit the devices and their memory, and keep the devices busy with them."""

import math
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property
from typing import Any

import jax

from priorscope.core.memory import free_bytes, require_memory
from priorscope.engine.compute import Compute
from priorscope.engine.methods import Plan, Stage
from priorscope.engine.programs import Pipeline, cores
from priorscope.engine.samplers import Job
from priorscope.numerics.batching import STEP_ENTRIES

_FEWEST_LANES, _MOST_LANES = 16, 4096  # priors per accelerator in one call
_COPIES = 8  # that XLA may hold of the draws, and of the chains' largest array
_SAFE_SHARE = 0.05  # of the free memory; a rough estimate below it needs no closer look
_REMEDY = "Ask for fewer draws, statistics or hyperparameters, or use a larger machine."


def choose_devices(wanted: int | Sequence[Any] | None) -> tuple[Any, ...]:
    """The devices to shard over; none if JAX's default is the only one. By default the CPU is run by threads."""
    local = jax.local_devices()
    if wanted is None:
        wanted = 1 if jax.default_backend() == "cpu" else len(local)
    if isinstance(wanted, int) and wanted > len(local):
        raise ValueError(
            f"devices is {wanted}, and JAX has only {len(local)}: {', '.join(map(str, local))}. Ask for fewer."
        )
    chosen = tuple(local[:wanted] if isinstance(wanted, int) else dict.fromkeys(wanted))
    if foreign := [device for device in chosen if device not in local]:
        raise ValueError(f"{foreign[0]} is not in jax.local_devices(). JAX_PLATFORMS chooses the kind of device.")
    return () if chosen == (local[0],) else chosen


class Dispatcher:
    """Runs one plan's jobs. A CPU core is kept busy by one prior's chains; a GPU needs many priors, its lanes."""

    def __init__(self, plan: Plan, settings: Compute, pool: ThreadPoolExecutor) -> None:
        self._plan, self._pool, self._fixed_lanes = plan, pool, settings.batch_size
        # A fit is one job, which would only be copied to fill the lanes.
        self._alone, self._on_cpu = not plan.question.statistics, jax.default_backend() == "cpu"
        # The devices are the workers', if there are any. A login node has none of them.
        self._wanted_devices = settings.devices if settings.executor is None else None
        self._pipelines: dict[tuple[Any, ...], Pipeline] = {}
        self._compiled_lanes: set[int] = set()
        # Both fall when memory runs out.
        self._most_lanes, self._in_flight = 2**16, 8 * cores() if self._on_cpu else 2

    @cached_property
    def _devices(self) -> tuple[Any, ...]:
        devices = choose_devices(self._wanted_devices)
        return devices[:1] if self._alone else devices

    def width(self, jobs: int) -> int:
        """How many of that many jobs run at the same time."""
        return self._lanes(jobs) * (len(self._devices) or (cores() if self._on_cpu else 1))

    def prepare(self, stages: list[Stage], example: Job, jobs: int) -> Pipeline:
        """Start compiling, so that other work can overlap with it."""
        lanes = self._lanes(jobs)
        if (key := (lanes, *(stage.identity for stage in stages))) not in self._pipelines:
            self._pipelines[key] = Pipeline(self._plan.model, stages, example, self._pool, lanes, self._devices)
            self._compiled_lanes.add(lanes)
        return self._pipelines[key]

    def run(self, stages: list[Stage], jobs: Sequence[Job], keep: Callable[[Any], Any]) -> Iterator[tuple[slice, Any]]:
        """``keep(outputs)`` of each chunk, in order. When memory runs out, what is left goes in smaller chunks."""
        done = 0
        while done < len(jobs):
            pipeline = self.prepare(stages, jobs[0], len(jobs) - done)
            try:
                if self._fits(pipeline):
                    for chunk, kept in self._in_chunks(pipeline, jobs, done, keep):
                        done = chunk.stop
                        yield chunk, kept
            except jax.errors.JaxRuntimeError as error:
                # A stage that waits for the one that failed reports it under another code.
                if not re.search("RESOURCE_EXHAUSTED|[Oo]ut of memory", str(error)):
                    raise
                if pipeline.lanes == self._in_flight == 1:
                    raise MemoryError(f"One fit alone ran out of memory ({error}). {_REMEDY}") from None
                self._most_lanes = max(pipeline.lanes // 2, 1)
                self._in_flight = 1 if pipeline.lanes == 1 else self._in_flight

    def _in_chunks(
        self, pipeline: Pipeline, jobs: Sequence[Job], first: int, keep: Callable[[Any], Any]
    ) -> Iterator[tuple[slice, Any]]:
        flying: deque[tuple[slice, Future[Any]]] = deque()
        try:
            for start in range(first, len(jobs), pipeline.size):
                chunk = slice(start, min(start + pipeline.size, len(jobs)))
                flying.append((chunk, self._pool.submit(pipeline.run, jobs[chunk], keep)))
                while flying and (len(flying) >= self._in_flight or chunk.stop == len(jobs)):
                    done, future = flying.popleft()
                    yield done, future.result()
        except jax.errors.JaxRuntimeError:
            # A retry needs the memory that these hold.
            wait([future for _, future in flying if not future.cancel()])
            raise

    @cached_property
    def _free(self) -> int:
        return min(map(free_bytes, self._devices or jax.local_devices()[:1]))

    @cached_property
    def _rough_bytes(self) -> int:
        """Of one job, before it is compiled."""
        plan, per_draw = self._plan, self._plan.model.footprint.per_draw
        draws, question = plan.chains * plan.draws, plan.question
        held = draws * (plan.model.density.size + 3 * len(question.statistics) + len(question.directions))
        return 8 * (_COPIES * (held + plan.chains * per_draw) + min(STEP_ENTRIES, draws * per_draw))

    def _lanes(self, jobs: int) -> int:
        if self._alone or self._fixed_lanes or self._on_cpu:
            return 1 if self._alone else min(self._fixed_lanes or 1, self._most_lanes)
        room = 2 ** int(math.log2(max(self._free / self._in_flight / self._rough_bytes, 1)))
        share = max(jobs / max(len(self._devices), 1), _FEWEST_LANES)
        ideal = min(2 ** math.ceil(math.log2(share)), room, _MOST_LANES, self._most_lanes)
        # Idle lanes, or a few more calls, cost less than another compilation.
        ready = [lanes for lanes in self._compiled_lanes if ideal / 4 <= lanes <= min(16 * ideal, self._most_lanes)]
        return min(ready, key=lambda lanes: abs(math.log(lanes / ideal)), default=ideal)

    def _fits(self, pipeline: Pipeline) -> bool:
        """Whether the compiled chunk fits in memory; if not, the next has fewer lanes. One job alone must fit."""
        sharing = max(len(self._devices), 1) if self._on_cpu else 1  # the CPU's devices have one memory
        at_once = min(self._in_flight, cores())
        if self._rough_bytes * pipeline.lanes * sharing * at_once < _SAFE_SHARE * self._free:
            return True
        needed = pipeline.peak_bytes * sharing
        if pipeline.lanes > 1 and needed > self._free:
            self._most_lanes = 2 ** int(math.log2(max(pipeline.lanes * self._free / needed, 1)))
            return False
        if needed > self._free:
            require_memory(needed, "One fit", _REMEDY, (self._devices or jax.local_devices())[0])
        if needed * at_once > self._free:
            self._in_flight = max(self._free // needed, 1)
        return True
