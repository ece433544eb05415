"""Check the arguments that choose a VAR's shocks and quantities."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from priorscope.core.checks import flag, whole_number
from priorscope.core.labels import unknown
from priorscope.models._bvar.structure import Structure
from priorscope.models._written import places_of, reported_shocks

MAX_HORIZON = 400
IDENTIFICATIONS = ("recursive", "long-run", "sign")
_SIGNS = {"+": 1, "-": -1, 1: 1, -1: -1}
_EXAMPLE = "such as {'policy': {'rate': '+', 'prices': '-'}}"


def _sign_matrix(signs: Any, series: tuple[str, ...]) -> np.ndarray:
    if not (isinstance(signs, Mapping) and signs and all(isinstance(row, Mapping) and row for row in signs.values())):
        raise ValueError(f"signs must give each shock the signs of some responses, {_EXAMPLE}; got {signs!r}.")
    if len(signs) > len(series):
        raise ValueError(f"signs names {len(signs)} shocks, but {len(series)} series have at most {len(series)}.")
    matrix = np.zeros((len(series), len(signs)), int)
    for column, (shock, row) in enumerate(signs.items()):
        for at, (response, sign) in zip(places_of(list(row), series, "signs", "series"), row.items(), strict=True):
            if not isinstance(sign, str | int | float) or sign not in _SIGNS:
                raise ValueError(f"signs[{shock!r}][{response!r}] must be '+' or '-'; got {sign!r}.")
            matrix[at, column] = _SIGNS[sign]
    return matrix


def read_structure(
    series: tuple[str, ...],
    identification: Any,
    signs: Any,
    sign_horizon: Any,
    reported: Any,
    cumulate: Any,
    horizon: Any,
    forecast: Any,
    history: Any,
) -> tuple[Structure, tuple[str, ...]]:
    """The structure that ``bvar``'s arguments ask for, and the names of the shocks that it reports."""
    if identification not in IDENTIFICATIONS:
        raise unknown("identification", identification, IDENTIFICATIONS)
    if signs is not None and identification == "long-run":
        raise ValueError("signs identify the shocks by themselves. Remove them, or identification='long-run'.")
    matrix, shocks = np.zeros((0, 0), int), series
    sign_horizon = whole_number(sign_horizon, "sign_horizon", 0, MAX_HORIZON)
    if signs is not None or identification == "sign":
        matrix, shocks, identification = _sign_matrix(signs, series), tuple(map(str, signs)), "sign"
    elif sign_horizon:
        raise ValueError(f"sign_horizon needs signs=, {_EXAMPLE}.")
    kept = reported_shocks(reported, shocks)
    cumulated = places_of(cumulate, series, "cumulate", "series")
    structure = Structure(
        identification,
        kept,
        tuple(map(tuple, matrix.tolist())),
        sign_horizon,
        tuple(at in cumulated for at in range(len(series))),
        whole_number(horizon, "horizon", 0, MAX_HORIZON),
        whole_number(forecast, "forecast", 0, MAX_HORIZON),
        flag(history, "history"),
    )
    return structure, tuple(shocks[at] for at in kept)
