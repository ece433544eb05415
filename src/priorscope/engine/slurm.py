"""``slurm``: an executor that sends each batch of tasks to a Slurm cluster as one array job."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from priorscope.core.checks import whole_number

# Each task is one process, whose logs and place in the array are submitit's to arrange.
_RESERVED = {"array", "nodes", "ntasks", "ntasks_per_node", "output", "error", "open_mode", "signal", "wait", "wrap"}


class _Job:
    def __init__(self, job: Any) -> None:
        self._job = job

    def cancel(self) -> None:
        self._job.cancel(check=False)
        self._job.paths.submitted_pickle.unlink(missing_ok=True)

    def result(self) -> Any:
        self._job.wait()
        try:
            return self._job.result()
        finally:
            # These hold a copy of the data for every task. The logs stay.
            for path in (self._job.paths.submitted_pickle, self._job.paths.result_pickle):
                path.unlink(missing_ok=True)


class Slurm:
    """Make one with ``slurm``."""

    def __init__(self, executor: Any) -> None:
        self._executor, self.batch = executor, executor.batch

    def submit(self, fn: Callable[..., Any], /, *args: Any) -> _Job:
        # Tasks are pickles, so no one else may read or replace them.
        self._executor.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return _Job(self._executor.submit(fn, *args))


def slurm(
    folder: str | os.PathLike[str] = "priorscope-jobs",
    *,
    time: int = 60,
    setup: str | Sequence[str] = (),
    **options: str | int | bool,
) -> Slurm:
    """An executor for ``ps.compute`` that submits array jobs through submitit, which the ``slurm`` extra installs.

    Parameters
    ----------
    folder
        For scripts and logs. The nodes must see it, and this Python environment, at the same paths.
    time
        Each task's limit, in minutes. With a checkpoint, a task that reaches it is sent again and goes on.
    setup
        Shell commands to run before each task, such as ``"module load cuda"``.
    options
        Any of sbatch's long options, with underscores: ``partition="gpu", gres="gpu:1", cpus_per_task=4``.
    """
    folder, time = Path(folder).expanduser().absolute(), whole_number(time, "time, in minutes,", 2, 10**6)
    if not str(folder).isprintable() or {"%", "\\"} & set(str(folder)):
        raise ValueError(f"Slurm cannot write logs to {str(folder)!r}. Choose a folder without %, \\ or line breaks.")
    commands = [setup] if isinstance(setup, str) else setup
    if not (isinstance(commands, Sequence) and all(isinstance(command, str) for command in commands)):
        raise TypeError(f"setup must be a shell command, or a list of them; got {setup!r}.")
    flags = {"job_name": "priorscope"} | {name.replace("-", "_"): value for name, value in options.items()}
    for name, value in flags.items():
        _check_option(name, value)
    try:
        import submitit
    except ImportError:
        raise ValueError('Slurm needs submitit. Install priorscope with its extra: pip install ".[slurm]".') from None
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise ValueError("Slurm's sbatch and srun are not on the path. Start the run on the cluster's login node.")
    executor = submitit.SlurmExecutor(folder, max_pickle_size_gb=float("inf"))
    executor.update_parameters(
        time=time,
        setup=list(commands),
        wckey=None,
        signal_delay_s=30,
        # Since Slurm 22.05, srun may not inherit this from sbatch.
        srun_args=[f"--cpus-per-task={flags['cpus_per_task']}"] if "cpus_per_task" in flags else [],
        additional_parameters={name: value for name, value in flags.items() if value is not False},
    )
    return Slurm(executor)


def _check_option(name: str, value: Any) -> None:
    """Values are quoted in the script, but a line break would still end their line."""
    if not re.fullmatch(r"[a-z][a-z_]+", name):
        raise ValueError(f"{name!r} is not the name of one of sbatch's long options, such as partition or mem.")
    if name in _RESERVED:
        raise ValueError(
            f"The Slurm option {name!r} is set by priorscope. Leave it out; jobs sets the number of tasks."
        )
    if not (isinstance(value, str | int) and str(value).isprintable()):
        raise ValueError(f"The Slurm option {name!r} must be a whole number or one line of text; got {value!r}.")
