"""A user's own model, from a Python file that a study's [model] section names."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from numpyro.primitives import Messenger

from priorscope.core.checks import within
from priorscope.core.labels import unknown
from priorscope.core.model import Model
from priorscope.core.numpyro_import.convert import from_numpyro
from priorscope.core.runtime import float64
from priorscope.study.schema import Settings, Study, check_keys, expect
from priorscope.study.source import DataSource

_NUMPYRO_KEYS = ("hypers", "exclude", "coords")
_KEYS = ("file", "name", "arguments", *_NUMPYRO_KEYS)


@float64()
def build_custom(study: Study, source: DataSource) -> Model:
    """The named ``ps.Model``, the model that the named function returns, or the named NumPyro model."""
    section = study.model
    with within("[model]"):
        check_keys(section, _KEYS)
        path = study.locate(section["file"])
        name = expect(section.get("name"), str, "name", f"the name of a model or function in {path.name}")
        arguments = expect(section.get("arguments", {}), dict, "arguments", "a section, [model.arguments]")
        hypers = expect(section.get("hypers", {}), dict, "hypers", "a section, [model.hypers]")
        if not path.is_file():
            raise ValueError(f"There is no model file {path}.")
    with _user_code(path):
        entry = _look_up(path, name)
        if isinstance(entry, Model):
            _refuse_unused(study, ("arguments", *_NUMPYRO_KEYS), f"{name} is a finished model")
            if study.data:
                raise ValueError(f"{name} has its data already. Remove [data], or name a function of the data.")
            return entry
        if not callable(entry):
            raise TypeError(f"{name} in {path.name} must be a ps.Model or a function; it is a {type(entry).__name__}.")
        kwargs = _bind(entry, arguments, hypers, study, source)
        try:
            with _StopAtFirstDraw():
                model = entry(**kwargs, **hypers)
        except _Draws:
            return _from_numpyro(entry, kwargs, {key: section[key] for key in _NUMPYRO_KEYS if key in section})
    if not isinstance(model, Model):
        raise TypeError(f"{name} must return a ps.Model or call numpyro.sample; it returned {type(model).__name__}.")
    _refuse_unused(study, _NUMPYRO_KEYS, f"{name} is not a NumPyro model")
    return model


class _Draws(BaseException):
    """Not an ``Exception``, so that no handler in the user's code takes it."""


class _StopAtFirstDraw(Messenger):
    """Recognises a NumPyro model by a draw with no key. One that is run by ``ps.from_numpyro`` has keys."""

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "sample" and message["value"] is None and message["kwargs"].get("rng_key") is None:
            raise _Draws


def _from_numpyro(fn: Callable[..., Any], kwargs: Settings, options: Settings) -> Model:
    model = from_numpyro(fn, kwargs=kwargs, **options)
    _, log_likelihood = model.density.log_parts(model.definition.start, model.space.unflatten(model.theta), model.data)
    unset = [key for key, entry in _parameters(fn).items() if entry.default is None and key not in kwargs | model.prior]
    if unset and log_likelihood == 0:
        raise ValueError(
            f"The model observes nothing, as no column is named {' or '.join(unset)}. "
            f'Under [model.arguments], name its column, as in {unset[0]} = "price".'
        )
    return model


def _refuse_unused(study: Study, keys: tuple[str, ...], reason: str) -> None:
    if unused := [key for key in keys if key in study.model]:
        raise ValueError(f"[model]: {reason}, so {unused[0]!r} has no effect. Remove it.")


@contextmanager
def _user_code(path: Path) -> Iterator[None]:
    """Let the file import its neighbours, and turn whatever it raises into a message with the line."""
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        if not lines and isinstance(error, ValueError | TypeError):
            raise
        place = f"{path.name}, line {lines[-1]}" if lines else path.name
        raise ValueError(f"{place}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)


@contextmanager
def neighbours_importable(study: Study) -> Iterator[None]:
    """Let an executor's workers import what the study's model files do."""
    files = [study.locate(section["file"]) for section in (study.model, *study.rivals.values()) if "file" in section]
    folders = [str(path.resolve().parent) for path in files]
    sys.path += folders
    try:
        yield
    finally:
        for folder in folders:
            sys.path.remove(folder)


def _look_up(path: Path, name: str) -> Any:
    module = ModuleType("_priorscope_study_model")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    cloudpickle.register_pickle_by_value(module)  # no worker could import it
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    if name not in vars(module):
        raise unknown(f"name in {path.name}:", name, (key for key in vars(module) if not key.startswith("_")))
    return vars(module)[name]


def _parameters(fn: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    found = inspect.signature(fn).parameters.items()
    return {key: entry for key, entry in found if entry.kind not in (entry.VAR_POSITIONAL, entry.VAR_KEYWORD)}


def _bind(fn: Callable[..., Any], arguments: Settings, hypers: Settings, study: Study, source: DataSource) -> Settings:
    """The function's arguments: those that the study sets, the columns of the same name, and the whole table."""
    parameters = {key: entry for key, entry in _parameters(fn).items() if key not in hypers}
    with within("[model.arguments]"):
        check_keys(arguments, parameters)
    requests = {key: key for key, entry in parameters.items() if _may_be_a_column(entry)} | arguments
    required = [key for key, entry in parameters.items() if entry.default is entry.empty and key not in arguments]
    if not study.data and not required:
        return {key: _constant(value) for key, value in arguments.items()}

    names = [name for request in requests.values() for name in _column_names(request)]
    takes_table = [key for key in required if key == "data" or len(requests) == 1]
    frame = source.read(names, every="data" in takes_table, incomplete="keep" if takes_table else "refuse")
    whole = [key for key in takes_table if key == "data" or key not in frame.columns]
    kwargs: Settings = dict.fromkeys(whole, frame)
    with within("[model.arguments]"):
        for key, request in requests.items():
            if key in required and key not in whole and key not in frame.columns:
                raise ValueError(f'No column is named {key!r}. Say what to pass, as in {key} = "{frame.columns[0]}".')
            if key in arguments or (key in frame.columns and key not in whole):
                kwargs[key] = _value(request, frame)
    return kwargs


def _may_be_a_column(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty or parameter.default is None


def _column_names(request: Any) -> list[str]:
    items = request if isinstance(request, list) else [request]
    return items if all(isinstance(item, str) for item in items) else []


def _constant(value: Any) -> Any:
    return np.array(value) if isinstance(value, list) else value


def _value(request: Any, frame: pd.DataFrame) -> Any:
    if not (names := _column_names(request)):
        return _constant(request)
    arrays = [_array(name, frame) for name in names]
    return np.column_stack(arrays) if isinstance(request, list) else arrays[0]


def _array(name: str, frame: pd.DataFrame) -> np.ndarray:
    """A column as numbers. Text is numbered from 0 in sorted order, ready to index a group's parameters."""
    if name not in frame.columns:
        raise unknown("column", name, frame.columns)
    if pd.api.types.is_numeric_dtype(frame[name]):
        return frame[name].to_numpy()
    if frame[name].isna().any():
        raise ValueError(f'The text column {name!r} has missing values. Fill them in, or set incomplete = "drop".')
    return pd.factorize(frame[name], sort=True)[0]
