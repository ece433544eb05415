"""Read what a user writes for a model of their own: functions, lists of names, and values of the parameters."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from priorscope.core.hypers import as_floats
from priorscope.core.labels import choose, unknown


class Named:
    """Values by name for a user's function, as ``now.y`` or ``now["y"]``."""

    def __init__(self, kind: str, values: Mapping[str, Any]) -> None:
        self._kind, self._values = kind, values
        self._looked_up: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            raise unknown(self._kind, name, self._values)
        self._looked_up.add(name)
        return self._values[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


def looked_up(named: Named) -> set[str]:
    """The names that have been read."""
    return named._looked_up


def require_function(value: Any, argument: str) -> None:
    if not callable(value):
        raise TypeError(
            f"{argument} must be a Python function; got {value!r}. In a study, build the model in a file of its own, "
            'and name that with file = "model.py".'
        )


def read_values(given: Any, shapes: Mapping[str, tuple[int, ...]], argument: str, defaults: Any = ()) -> dict[str, Any]:
    """A finite value of each parameter."""
    if not isinstance(given, Mapping):
        raise TypeError(f"{argument} must map the parameters' names to values; got {type(given).__name__}.")
    for name in given.keys() - shapes.keys():
        raise unknown(f"parameter in {argument}:", name, shapes)
    values = dict(defaults) | {name: as_floats(value, f"{argument}[{name!r}]") for name, value in given.items()}
    if lacking := [name for name in shapes if name not in values]:
        raise ValueError(f"{argument} needs a value for {', '.join(lacking)}.")
    for name, shape in shapes.items():
        if values[name].shape not in ((), shape) or not np.isfinite(values[name]).all():
            raise ValueError(f"{argument}[{name!r}] must be finite and of shape {shape}; got {values[name]}.")
    return {name: np.broadcast_to(values[name], shape) for name, shape in shapes.items()}


def distinct_names(names: Any, argument: str, *, text: bool = True) -> tuple[Any, ...]:
    """One name or several, none of them twice. Unless ``text``, they may be any labels of a frame's columns."""
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list | tuple | pd.Index) or (text and not all(isinstance(name, str) for name in names)):
        raise TypeError(f"{argument} must be a list of names; got {names!r}.")
    if repeated := [name for name, count in Counter(map(str, names)).items() if count > 1]:
        raise ValueError(f"{argument} must be distinct names, but {repeated[0]!r} occurs twice.")
    return tuple(names)


def places_of(wanted: Any, known: tuple[str, ...], argument: str, kind: str) -> list[int]:
    """Where each of the ``wanted`` names is among the ``known``."""
    return choose(list(map(str, distinct_names(wanted, argument, text=False))), known, kind)


def reported_shocks(wanted: Any, shocks: tuple[str, ...]) -> tuple[int, ...]:
    """The places of those that ``shocks=`` names, by default all."""
    if not (kept := places_of(shocks if wanted is None else wanted, shocks, "shocks", "shock")):
        raise ValueError(f"shocks must name at least one of {', '.join(shocks)}.")
    return tuple(kept)
