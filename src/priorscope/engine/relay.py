"""An engine that keeps its fits in a checkpoint, or has an executor make them, or both."""

import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from priorscope.core.runtime import float64
from priorscope.engine.checkpoint import Batch, Store, holds_fits
from priorscope.engine.clouds import GROUP, Cloud
from priorscope.engine.compute import Compute, TaskError
from priorscope.engine.methods import Plan
from priorscope.engine.programs import workers
from priorscope.engine.rounds import Engine
from priorscope.engine.shipping import Parcel, pack, unpack
from priorscope.engine.signature import signature
from priorscope.engine.tally import DEFERRED, Estimates, Precision

# Fits are stored after this share of the time run so far, within these bounds in seconds.
_AT_RISK, _SHORTEST, _LONGEST = 0.05, 2.0, 60.0
_FRUITLESS_TRIES = 2

Piece = tuple[np.ndarray, Estimates]  # places in a batch, and their fits


class Relay(Engine):
    """Each prior has its own random stream, so a batch may be cut anywhere. But priors that come to need SMC pass
    particles to one another, so they are put off, and then run in the groups that a plain engine would form."""

    def __init__(self, plan: Plan, seed: int, settings: Compute, pool: ThreadPoolExecutor, bar: tqdm) -> None:
        super().__init__(plan, seed, settings, pool, bar)
        self._began, self._step = time.monotonic(), 0

    @cached_property
    def signature(self) -> str:
        return signature(self.plan)

    @cached_property
    def _store(self) -> Store | None:
        return Store(self.settings.checkpoint, self.signature) if self.settings.checkpoint else None

    @property
    def block_length(self) -> int:
        return super().block_length * (1 if self.settings.executor is None else self.settings.jobs)

    def prepare(self, jobs: int) -> None:
        """Nothing is compiled ahead, as the fits may be stored already, or made elsewhere."""

    def evaluate(self, thetas: np.ndarray, precision: Precision, series: int | Sequence[int] = 0) -> Estimates:
        batch = Batch(thetas, np.broadcast_to(series, len(thetas)), precision)
        found = self.settle(batch, linked=False)
        if not (deferred := found.status == DEFERRED).any():
            return found
        done, later = np.flatnonzero(~deferred), np.flatnonzero(deferred)
        return _in_order([(done, found.take(done)), (later, self.settle(batch.take(later), linked=True))])

    def settle(self, batch: Batch, *, linked: bool) -> Estimates:
        """The batch's fits. Tasks that fail are sent again, for as long as that gets more of them done."""
        keys, pieces, left = batch.keys(self.seed), list[Piece](), np.ones(len(batch.thetas), bool)

        def collect(found: Iterator[Piece]) -> int:
            places, count = np.flatnonzero(left), 0
            for within, estimates in found:
                pieces.append((places[within], estimates))
                left[places[within]] = False
                count += int((estimates.status != DEFERRED).sum())
            return count

        reused = collect(self._recall(keys))
        self._report(reused)
        make, fruitless = self._here if self.settings.executor is None else self._elsewhere, 0
        while before := left.sum():
            try:
                collect(make(batch.take(np.flatnonzero(left)), keys[left], linked))
            except TaskError:
                collect(self._recall(keys[left]))
                fruitless = 0 if left.sum() < before else fruitless + 1
                if fruitless == _FRUITLESS_TRIES:
                    raise
        found = _in_order(pieces)
        self.settings.made += int((found.status != DEFERRED).sum()) - reused
        return found

    def _report(self, reused: int) -> None:
        settings, folder = self.settings, self.settings.checkpoint
        if folder and not (reused or settings.reused or settings.made) and holds_fits(folder):
            warnings.warn(
                f"The fits in {folder} are of another model, data, prior or request, so this one starts afresh.",
                stacklevel=2,
            )
        settings.reused += reused

    def _recall(self, keys: np.ndarray) -> Iterator[Piece]:
        for places, estimates in self._store.load(keys) if self._store else ():
            self.bar.update(len(places))
            yield places, estimates

    def _keep(self, keys: np.ndarray, estimates: Estimates, new: np.ndarray | bool = True) -> None:
        if self._store and (new := new & (estimates.status != DEFERRED)).any():
            self._store.save(keys[new], estimates.take(new))

    def _here(self, batch: Batch, keys: np.ndarray, linked: bool) -> Iterator[Piece]:
        count, start = len(keys), 0
        while start < count:
            step = GROUP if linked else max(self._step, self.dispatcher.width(count)) if self._store else count
            places, began = np.arange(start, min(start + min(step, super().block_length), count)), time.monotonic()
            part = batch.take(places)
            estimates = self.climb(part.thetas, part.precision, part.series, defer_smc=not linked)[0]
            self._keep(keys[places], estimates)
            yield places, estimates
            start, now = start + len(places), time.monotonic()
            allowed = np.clip(_AT_RISK * (now - self._began), _SHORTEST, _LONGEST)
            # The next step is no more than the pace allows, and grows by little, as some priors are slower.
            self._step = int(min(len(places) * allowed / (now - began + 1e-6), 8 * step))

    @cached_property
    def _parcel(self) -> Parcel:
        return pack(self.plan.model)

    def _task(self, batch: Batch, linked: bool) -> _Task:
        devices = self.settings.devices
        settings = replace(
            self.settings, executor=None, devices=len(devices) if isinstance(devices, Sequence) else devices
        )
        # A worker counts on from here, and so leaves it to us to remark on the checkpoint.
        settings.made = 1
        stamp, plan = self.signature if self._store else "", replace(self.plan, model=None)  # type: ignore[arg-type]
        return _Task(self._parcel, plan, stamp, self.seed, settings, batch, self.clouds.earlier if linked else None)

    def _elsewhere(self, batch: Batch, keys: np.ndarray, linked: bool) -> Iterator[Piece]:
        executor, every = self.settings.executor, np.arange(len(keys))
        # Dealing the priors out in turn spreads a hard stretch of them over all tasks.
        dealt = [every[first :: self.settings.jobs] for first in range(min(self.settings.jobs, len(keys)))]
        shares = np.split(every, every[GROUP::GROUP]) if linked else dealt
        tasks = [self._task(batch.take(places), linked) for places in shares]
        try:
            with getattr(executor, "batch", nullcontext)():  # submitit makes one array job of these
                pending = [(places, executor.submit(_work, task)) for places, task in zip(shares, tasks, strict=True)]
        except RuntimeError as error:
            raise TaskError(f"The executor refused the tasks: {error}") from error
        errors = []
        try:
            while pending:
                places, future = pending[0]
                try:
                    estimates, clouds = future.result()
                except Exception as error:
                    errors.append(error)
                    del pending[0]
                    continue
                del pending[0]
                self.clouds.earlier = clouds if linked else self.clouds.earlier
                self._keep(keys[places], estimates, self._store.lacks(keys[places]) if self._store else False)
                self.bar.update(int((estimates.status != DEFERRED).sum()))
                yield places, estimates
        finally:
            for _, future in pending:
                with suppress(Exception):
                    future.cancel()
        if errors:
            kept = " The finished fits are in the checkpoint." if self._store else ""
            raise TaskError(
                f"{len(errors)} of the executor's {len(tasks)} tasks failed.{kept} The first said: {errors[0]}"
            ) from errors[0]


def _in_order(pieces: list[Piece]) -> Estimates:
    places, parts = zip(*pieces, strict=True)
    return Estimates.join(list(parts)).take(np.argsort(np.concatenate(places)))


class _Task(NamedTuple):
    parcel: Parcel
    plan: Plan  # without its model
    signature: str
    seed: int
    settings: Compute
    batch: Batch
    clouds: list[Cloud] | None  # if the priors are linked


def _work(task: _Task) -> tuple[Estimates, Any]:
    """A worker that sees the checkpoint stores its own fits, so they outlive both it and the process that sent it."""
    folder = task.settings.checkpoint
    settings = replace(task.settings, checkpoint=folder if folder and folder.is_dir() else None)
    with float64(), workers() as pool:
        relay = Relay(replace(task.plan, model=unpack(task.parcel)), task.seed, settings, pool, tqdm(disable=True))
        relay.signature, relay.clouds.earlier = task.signature, task.clouds or []
        return relay.settle(task.batch, linked=task.clouds is not None), relay.clouds.earlier
