"""Finished fits on disk. Files are only ever added, each one whole, so runs may share a folder without locks.

The layout is ``<checkpoint>/fits-<format>-<signature of the plan>/<random name>.npz``. A file holds ``keys``, and the
fields of ``Estimates`` for those fits.
"""

import hashlib
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from priorscope.core.files import replacing
from priorscope.engine.tally import Estimates, Precision

FORMAT_VERSION = 1
_FOLDERS = "fits-*-" + "[0-9a-f]" * 32
# A file that was cut short or altered fails its checksum, and its fits are made again.
_UNREADABLE = (OSError, EOFError, KeyError, ValueError, NotImplementedError, RuntimeError, zipfile.BadZipFile)


class Batch(NamedTuple):
    """Fits to make: a prior and a series for each, and one precision."""

    thetas: np.ndarray
    series: np.ndarray
    precision: Precision

    def take(self, places: np.ndarray) -> Batch:
        return Batch(self.thetas[places], self.series[places], self.precision)

    def keys(self, seed: int) -> np.ndarray:
        """What tells each fit from every other of the same plan."""
        units = self.precision.hyper_units
        shared = repr((seed, replace(self.precision, hyper_units=None if units is None else units.tolist())))
        start = hashlib.blake2b(shared.encode(), digest_size=16).digest()
        rows = np.column_stack([self.series, self.thetas + 0.0]).astype("<f8")
        return np.array([hashlib.blake2b(start + row.tobytes(), digest_size=16).digest() for row in rows], "S16")


def holds_fits(checkpoint: Path) -> bool:
    return any(checkpoint.glob(f"{_FOLDERS}/*.npz"))


def discard_fits(checkpoint: Path) -> None:
    """Delete the fits and nothing else; and the folder, if that leaves it empty."""
    for folder in checkpoint.glob(_FOLDERS):
        shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        checkpoint.rmdir()


class Store:
    """The fits of one plan."""

    def __init__(self, checkpoint: Path, signature: str) -> None:
        self._folder = checkpoint / f"fits-{FORMAT_VERSION}-{signature}"
        self._keys: dict[Path, np.ndarray] = {}

    def _locate(self, keys: np.ndarray) -> Iterator[tuple[Path, np.ndarray]]:
        """The files that hold any of ``keys``, with the keys that they hold. Others may have added files."""
        with suppress(FileNotFoundError):
            for path in sorted(set(self._folder.glob("*.npz")) - self._keys.keys()):
                self._keys[path] = _read(path, ("keys",)).get("keys", keys[:0])
        wanted = set(keys.tolist())
        return ((path, held) for path, held in list(self._keys.items()) if not wanted.isdisjoint(held.tolist()))

    def lacks(self, keys: np.ndarray) -> np.ndarray:
        """Which of these fits no file holds."""
        return ~np.isin(keys, np.concatenate([keys[:0], *(held for _, held in self._locate(keys))]))

    def load(self, keys: np.ndarray) -> Iterator[tuple[np.ndarray, Estimates]]:
        """Places in ``keys``, each at most once, with the fits that were stored for them."""
        left = np.arange(len(keys))
        for path, held in self._locate(keys):
            if not (fields := _read(path, Estimates._fields)):
                self._keys[path] = held[:0]
            elif (found := np.isin(keys[left], held)).any():
                order = np.argsort(held)
                rows = order[np.searchsorted(held[order], keys[left[found]])]
                yield left[found], Estimates._make(map(fields.get, Estimates._fields)).take(rows)
                left = left[~found]

    def save(self, keys: np.ndarray, estimates: Estimates) -> None:
        fields: dict[str, Any] = {name: field for name, field in estimates._asdict().items() if field is not None}
        try:
            self._write({"keys": keys, **fields})
        except FileNotFoundError:
            self._write({"keys": keys, **fields})  # another run has just finished, and cleared the folder

    def _write(self, arrays: dict[str, Any]) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._folder / f"{uuid.uuid4().hex}.npz") as partial, partial.open("wb") as file:
                np.savez(file, **arrays)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            advice = f"{error.strerror}. The fits stored so far are kept, and the same run will go on from them"
            raise OSError(error.errno, advice, str(self._folder.parent)) from None


def _read(path: Path, names: tuple[str, ...]) -> dict[str, Any]:
    """These arrays, or none if the file is damaged or gone. Only the covariance may be left out."""
    with suppress(*_UNREADABLE), path.open("rb") as raw, np.load(raw, allow_pickle=False) as file:
        return {name: file[name] for name in names if name != "covariance" or name in file}
    return {}
