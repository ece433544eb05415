"""Exit codes, and failures as messages."""

import _thread
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NoReturn

import typer

from priorscope.engine.compute import TaskError


class Exit(IntEnum):
    FAILED = 1
    WRONG_INPUT = 2  # as for a wrong option
    UNRESOLVED = 3
    INTERRUPTED = 130


def stop(code: Exit, message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(code)


@contextmanager
def _no_lost_interrupt() -> Iterator[None]:
    """Repeat a Ctrl-C that lands in JAX's garbage-collection callback, where Python would print it and carry on."""
    previous = sys.unraisablehook

    def hook(unraisable: Any) -> None:
        if unraisable.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, _thread.interrupt_main).start()
        else:
            previous(unraisable)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = previous


@contextmanager
def reported(debug: bool = False) -> Iterator[None]:
    """End with a message instead of a traceback where the cause is not a fault of ours."""
    if debug:
        yield
        return
    try:
        with _no_lost_interrupt(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: typer.echo(f"Note: {message}", err=True)
            yield
    except (ValueError, TypeError) as error:
        stop(Exit.WRONG_INPUT, f"Error: {error}")
    except BrokenPipeError:
        raise  # typer ends quietly
    except OSError as error:
        stop(Exit.FAILED, f"Error: cannot write to {error.filename or 'the output'}: {error.strerror or error}.")
    except (MemoryError, TaskError) as error:
        stop(Exit.FAILED, f"Error: {str(error) or 'out of memory.'}")
    except KeyboardInterrupt:
        stop(Exit.INTERRUPTED, "\nInterrupted.")
