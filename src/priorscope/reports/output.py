"""The report's folder: which files in it are ours, and how a new report replaces the last one."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

PAGE, APPENDIX, MANIFEST = "report.html", "appendix.tex", ".priorscope-report"
TABLES, FIGURES, CSV, CLAIMS, RESULTS = FOLDERS = ("tables", "figures", "csv", "claims", "results")

_STAGING, _LOCK = ".priorscope-staging-", ".priorscope-lock"
_LOCK_SECONDS = 120
# The manifest decides what a rerun deletes, so a line counts only if it names a file that a report could write.
_MANIFEST_LINE = re.compile(
    rf"^([0-9a-f]{{64}})  ({re.escape(PAGE)}|{re.escape(APPENDIX)}|(?:{'|'.join(FOLDERS)})/[a-z0-9-]+\.[a-z]+)$",
    re.MULTILINE,
)


def check_destination(out: str | os.PathLike[str]) -> Path:
    """``out`` as a path, or an error if a report cannot go there. Call it before a long analysis; it writes nothing."""
    if not isinstance(out, str | os.PathLike):
        raise TypeError(f"out must be the path of a folder, such as 'appendix'; got {out!r}.")
    if out == "":
        raise ValueError("out is empty. Name a folder, or '.' for the current one.")
    folder = Path(out).expanduser()
    try:
        for place in (folder, *(folder / name for name in FOLDERS)):
            _require_writable(place, folder)
        _refuse_others(folder, {PAGE, APPENDIX, *(name for _, name in _read_manifest(folder))}, _our_files(folder))
    except OSError as error:
        raise ValueError(f"Cannot write a report to {folder}: {error.strerror}. Choose another folder.") from None
    return folder


def publish(built: Path, folder: Path) -> None:
    """Replace the report in ``folder`` by the files under ``built``: all of them or, on an error, none."""
    fresh = {path.relative_to(built).as_posix(): _digest(path) for path in sorted(built.rglob("*")) if path.is_file()}
    folder.mkdir(parents=True, exist_ok=True)
    # Two runs on one folder take turns. But a cluster's file system may have no locks, and that must not cost a report.
    lock = FileLock(folder / _LOCK)
    with suppress(OSError, NotImplementedError):
        lock.acquire(_LOCK_SECONDS)
    try:
        _replace(built, folder, fresh)
    finally:
        with suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()


def _replace(built: Path, folder: Path, fresh: dict[str, str]) -> None:
    earlier = _our_files(folder)
    _refuse_others(folder, fresh, earlier)
    for abandoned in folder.glob(f"{_STAGING}*"):
        shutil.rmtree(abandoned, ignore_errors=True)

    # Staging inside the folder makes every later step a rename, which needs no disk space and can be undone.
    with tempfile.TemporaryDirectory(prefix=_STAGING, dir=folder) as name:
        staging = Path(name)
        shutil.copytree(built, staging / "new")
        # While files change places both generations are listed, so that a run after a power cut knows them all.
        _write_manifest(staging / "both", [*earlier.items(), *fresh.items()])
        _write_manifest(staging / "fresh", fresh.items())
        steps = [
            (MANIFEST, staging / "both"),
            *((name, staging / "new" / name) for name in sorted(fresh, key=lambda name: name == PAGE)),
            *((name, None) for name in earlier.keys() - fresh.keys()),
            (MANIFEST, staging / "fresh"),
        ]
        try:
            _swap([(folder / name, source) for name, source in steps], staging)
        finally:
            for name in FOLDERS:
                if any(file.startswith(f"{name}/") for file in (*earlier, *fresh)):
                    with suppress(OSError):
                        (folder / name).rmdir()  # only if that left it empty


def _swap(steps: list[tuple[Path, Path | None]], spare: Path) -> None:
    """Put each source at its target, or with no source remove the target. Any failure undoes every step."""
    moves: list[tuple[Path, Path]] = []
    try:
        for at, (target, source) in enumerate(steps):
            target.parent.mkdir(exist_ok=True)
            for origin, destination in ((target, spare / str(at)), (source, target)):
                if origin is not None and origin.exists():
                    moves.append((origin, destination))
                    origin.replace(destination)
    except BaseException:
        for origin, destination in reversed(moves):
            if destination.exists():
                destination.replace(origin)
        raise


def _is_there(path: Path) -> bool:
    """Unlike ``exists``, it lets through the error of a name that is too long."""
    try:
        path.lstat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


def _require_writable(place: Path, folder: Path) -> None:
    existing = next(path for path in (place, *place.parents) if _is_there(path))
    if not existing.is_dir():
        raise ValueError(f"Cannot write a report to {folder}: {existing} is not a folder. Choose another folder.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise ValueError(f"Cannot write a report to {folder}: {existing} is read-only. Choose another folder.")


def _refuse_others(folder: Path, names: Iterable[str], ours: dict[str, str]) -> None:
    for name in sorted(names):
        if name not in ours and os.path.lexists(folder / name):
            raise ValueError(
                f"Cannot write a report to {folder}: {name} is in the way, and is either not from an earlier report "
                "or has been edited since. Rename or delete it, or choose another folder."
            )


def _our_files(folder: Path) -> dict[str, str]:
    """The files that an earlier report wrote and nobody has changed, with their digests."""
    return {
        name: digest
        for digest, name in _read_manifest(folder)
        if (folder / name).is_file() and _digest(folder / name) == digest
    }


def _read_manifest(folder: Path) -> list[tuple[str, str]]:
    path = folder / MANIFEST
    return _MANIFEST_LINE.findall(path.read_text("ascii", "replace")) if path.exists() else []


def _write_manifest(path: Path, files: Iterable[tuple[str, str]]) -> None:
    path.write_text("".join(f"{digest}  {name}\n" for name, digest in files), "ascii")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
