"""A built-in model from a study's [model] section. Its keys are read off the model function's signature."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from priorscope import models
from priorscope.core.checks import within
from priorscope.core.labels import unknown
from priorscope.core.model import Model
from priorscope.study.schema import Settings, Study, check_keys, expect
from priorscope.study.source import DataSource

# A name in backticks or Q("..."); or one that is neither called, a keyword argument nor a quoted value.
_VARIABLE = re.compile(
    r"""`([^`]+)`|\bQ\(\s*["']([^"']+)["']|"[^"]*"|'[^']*'|(?<![\w.])((?>[^\W\d][\w.]*))(?!\s*(?:\(|=(?!=)))"""
)
_ALL_COLUMNS = re.compile(r"[~+(]\s*\.(?![\w.])")


def built_in_models() -> dict[str, Callable[..., Model]]:
    """The functions in ``ps.models``, by name."""
    return {name: entry for name in models.__all__ if inspect.isfunction(entry := getattr(models, name))}


def parameters_of(name: Any) -> dict[str, inspect.Parameter]:
    """The keys that a study may give the named model."""
    known = built_in_models()
    if expect(name, str, "name", f"one of {', '.join(known)}") not in known:
        raise ValueError(f'{unknown("model", name, known)} For your own model, add its file, as in file = "model.py".')
    parameters = inspect.signature(known[name]).parameters
    return {key: parameter for key, parameter in parameters.items() if key not in ("data", "prior")}


def build_built_in(study: Study, source: DataSource) -> Model:
    """The model under its default prior."""
    given = dict(study.model)
    name = given.pop("name", None)
    with within("[model]"):
        parameters = parameters_of(name)
        check_keys(study.model, ["name", *parameters])
        _check_values(name, given, parameters)
    formulas = [text for key in given if "formula" in key for text in _strings_in(given[key])]
    # A string is taken for a column's name unless its parameter has a string as its default, as a choice has.
    names = [
        text
        for key in given
        if "formula" not in key and not isinstance(parameters[key].default, str)
        for text in _strings_in(given[key])
    ]
    names += [found for text in formulas for match in _VARIABLE.findall(text) for found in match if found]
    every = any(map(_ALL_COLUMNS.search, formulas)) or ("series" in parameters and "series" not in given)
    # The rows of a choice's "none" may be empty, and among numbered alternatives that word is no gap.
    none_has_rows = not isinstance(given.get("none", False), bool)
    labels = list(_strings_in(given.get("alternative"))) if isinstance(given.get("none"), str) else []
    incomplete = "keep" if "missing" in given or none_has_rows else "refuse"
    frame = source.read(names, every=every, incomplete=incomplete, text=labels)
    with within("[model]"):
        try:
            return built_in_models()[name](data=frame, **given)
        except (SyntaxError, AttributeError, LookupError) as error:
            # A formula is code, and TOML can give an argument any type.
            raise ValueError(f"Cannot build {name} from {given}: {type(error).__name__}: {error}") from error


def _check_values(name: str, given: Settings, parameters: Mapping[str, inspect.Parameter]) -> None:
    if lacking := [key for key, entry in parameters.items() if entry.default is entry.empty and key not in given]:
        raise ValueError(f"The model {name} needs {', '.join(lacking)}.")
    for key, value in given.items():
        if isinstance(parameters[key].default, bool):
            expect(value, bool, key, "true or false, without quotes")
        elif isinstance(parameters[key].default, tuple):
            expect(value, list | str, key, "a list in square brackets")


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings_in(item)
