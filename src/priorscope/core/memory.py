"""How much memory there is, and the refusal of what would not fit."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import psutil

# By controller, for versions 2 and 1 of Linux's control groups, through which Slurm and containers set limits.
_LIMIT_FILES = {"": "/sys/fs/cgroup{}/memory.max", "memory": "/sys/fs/cgroup/memory{}/memory.limit_in_bytes"}


def free_bytes(device: Any = None) -> int:
    """What this process can still allocate on an accelerator, or else in the machine's own memory."""
    if "bytes_limit" in (stats := (device and device.memory_stats()) or {}):
        return stats["bytes_limit"] - stats["bytes_in_use"]
    used = (process := psutil.Process()).memory_info()
    rooms = [psutil.virtual_memory().available, *(limit - used.rss for limit in _group_limits())]
    # Login nodes and some schedulers limit the address space instead, as ulimit -v does.
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        rooms.append(limit - used.vms)
    return max(min(rooms), 0)


def _group_limits() -> Iterator[int]:
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            for folder in (group, *PurePosixPath(group).parents) if controller in _LIMIT_FILES else ():
                with suppress(OSError, ValueError):
                    yield int(Path(_LIMIT_FILES[controller].format(folder)).read_text())


def gigabytes(size: float) -> str:
    return f"{size / 2**30:,.{1 if size > 2**30 else 3}f} GB"


def require_memory(size: float, what: str, remedy: str, device: Any = None) -> None:
    """Refuse ``what`` if its ``size`` in bytes is more than is free."""
    if size > (free := free_bytes(device)):
        raise ValueError(f"{what} would need {gigabytes(size)} of memory, and {gigabytes(free)} is free. {remedy}")
