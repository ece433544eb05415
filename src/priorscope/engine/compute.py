"""``compute``: where the fits of an analysis run, and where they are kept."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from priorscope.core.checks import whole_number

MAX_JOBS = 1000  # the longest array that Slurm takes by default


class TaskError(RuntimeError):
    """An executor's tasks failed, or could not be submitted."""


@dataclass
class Compute:
    """The settings of a ``compute`` block, and how many fits in it were ``reused`` from the checkpoint, or ``made``."""

    executor: Any = None
    jobs: int = 16
    checkpoint: Path | None = None
    devices: int | Sequence[Any] | None = None
    batch_size: int | None = None
    reused: int = 0
    made: int = 0


_current: ContextVar[Compute] = ContextVar("compute")


def current() -> Compute:
    return _current.get(Compute())


@contextmanager
def compute(
    *,
    executor: Any = None,
    jobs: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    devices: int | Sequence[Any] | None = None,
    batch_size: int | None = None,
) -> Iterator[Compute]:
    """Choose where the analyses inside a ``with`` block do their fits. Their results do not depend on it.

    What is left out stays as in the enclosing block, if there is one.

    Parameters
    ----------
    executor
        Any ``concurrent.futures`` executor, a Dask client, or ``ps.slurm(...)``.
    jobs
        The most tasks into which a batch of priors is split for the executor; 16 by default.
    checkpoint
        A folder in which finished fits are kept, so that a run that was stopped goes on where it was.
    devices
        How many of JAX's devices each process spreads its priors over, or which. By default, every GPU.
    batch_size
        Priors per device in one compiled call. By default it follows from the free memory.
    """
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise TypeError(f"executor must have a submit method, as concurrent.futures executors do; got {executor!r}.")
    if not isinstance(devices, Sequence | None):
        devices = whole_number(devices, "devices", 1, 2**10)
    elif devices is not None and not (devices and all(hasattr(device, "platform") for device in devices)):
        raise TypeError(f"devices must be a number, or a list from jax.devices(); got {devices!r}.")
    given: dict[str, Any] = {
        "executor": executor,
        "jobs": None if jobs is None else whole_number(jobs, "jobs", 1, MAX_JOBS),
        "checkpoint": None if checkpoint is None else _folder(checkpoint),
        "devices": devices,
        "batch_size": None if batch_size is None else whole_number(batch_size, "batch_size", 1, 2**16),
    }
    outer = current()
    inner = replace(outer, reused=0, made=0, **{name: value for name, value in given.items() if value is not None})
    token = _current.set(inner)
    try:
        yield inner
    finally:
        _current.reset(token)
        outer.reused += inner.reused
        outer.made += inner.made


def _folder(name: Any) -> Path:
    if not isinstance(name, str | os.PathLike) or name == "":
        raise TypeError(f"checkpoint must be the path of a folder; got {name!r}.")
    folder = Path(name).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"Cannot keep a checkpoint in {folder}: {error.strerror}. Choose another folder.") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ValueError(f"Cannot keep a checkpoint in {folder}: it is read-only. Choose another folder.")
    return folder
