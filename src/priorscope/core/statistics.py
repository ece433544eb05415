"""Statistics such as ``P(beta[x] > 0)``: their grammar and their units."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy import special

from priorscope.core.labels import SIGNS, Block, resolve, split_commas, top_level, unknown

Kind = Literal[
    "mean", "sd", "var", "quantile", "probability", "log_evidence", "log_bayes_factor", "model_probability", "log_odds"
]
PROBABILITIES = ("probability", "model_probability")

MAX_STATISTICS = 100_000
# Errors in a probability are judged on the probit scale within this distance of 0 and 1.
PROBABILITY_FLOOR = 0.001
# As a unit, the sd of a 0/1 quantity is no smaller than it is there.
BINARY_SD_FLOOR = math.sqrt(PROBABILITY_FLOOR * (1 - PROBABILITY_FLOOR))

_KINDS: dict[str, Kind] = {
    "mean": "mean",
    "sd": "sd",
    "var": "var",
    "median": "quantile",
    "quantile": "quantile",
    "P": "probability",
}
_FORMS = "mean(q), sd(q), var(q), median(q), quantile(q, 0.05), P(q > 0), P(q < 1.5) or log_evidence"


@dataclass(frozen=True)
class Statistic:
    """One number of the posterior. Equality ignores spelling, so that compiled programs are shared."""

    label: str = field(compare=False)
    kind: Kind
    quantity: str = ""
    index: int = 0  # into the flattened quantity
    level: float = 0.0  # a quantile's probability, or a probability's threshold
    comparison: str = ""
    models: tuple[int, ...] = ()  # places in a set of models
    binary: bool = False  # whether the quantity is 0 or 1


LOG_EVIDENCE = Statistic("log_evidence", "log_evidence")


def parse_statistics(requests: str | Iterable[str], quantities: Mapping[str, Block]) -> tuple[Statistic, ...]:
    """Parse statistics, expanding each array name into its elements and dropping repeats."""
    found: dict[str, Statistic] = {}
    for request in [requests] if isinstance(requests, str) else requests:
        found.update((statistic.label, statistic) for statistic in _parse(request, quantities))
    if not found:
        raise ValueError(f"No statistics were given. Name at least one: {_FORMS}.")
    return tuple(found.values())


def means_of(blocks: Sequence[Block]) -> tuple[Statistic, ...]:
    """The mean of every distinct entry."""
    _check_count(sum(len(block.distinct) for block in blocks))
    return tuple(
        Statistic(f"mean({block.label(at)})", "mean", block.name, int(at), binary=block.binary)
        for block in blocks
        for at in block.distinct
    )


def statistic_units(kinds: Sequence[str], value: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """The natural size of one unit of each statistic, given its quantity's posterior sd."""
    kind = np.asarray(kinds)
    probit = special.ndtri(np.clip(value, PROBABILITY_FLOOR, 1 - PROBABILITY_FLOOR))
    return np.select(
        [kind == "var", np.isin(kind, PROBABILITIES), kind == "log_evidence"],
        [2 * sd**2, np.exp(-0.5 * probit**2) / math.sqrt(2 * math.pi), 1.0],
        sd,
    )


def in_units(amount: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """``amount / unit``, where a constant quantity (no spread, no change) counts as zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(amount == 0, 0.0, amount / unit)


def _check_count(count: int) -> None:
    if count > MAX_STATISTICS:
        raise ValueError(f"That is {count:,} statistics, and the limit is {MAX_STATISTICS:,}. Name the ones you need.")


def _parse(request: str, quantities: Mapping[str, Block]) -> list[Statistic]:
    if not isinstance(request, str):
        raise TypeError(f"A statistic is a string: {_FORMS}. Got {request!r}.")
    if request.strip() == "log_evidence":
        return [Statistic(request, "log_evidence")]
    call = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", request, re.DOTALL)
    if not call:
        raise ValueError(f"Cannot read the statistic {request!r}. Write one of: {_FORMS}.")
    if call[1] in ("log_bayes_factor", "model_probability"):
        raise ValueError(f"{request!r} compares models. Pass them by name, as in {{'small': a, 'large': b}}.")
    if call[1] not in _KINDS:
        raise ValueError(f"{unknown('statistic', call[1], _KINDS)} In {request!r}; the forms are {_FORMS}.")
    name, level, comparison = _arguments(call[1], call[2], request)
    block, index = resolve(name, quantities, "quantity")
    kind = _KINDS[call[1]]
    if index is not None or not block.axes:
        return [Statistic(request, kind, block.name, index or 0, level, comparison, binary=block.binary)]
    _check_count(math.prod(block.shape))
    start = request.index(name, call.start(2))
    before, after = request[:start], request[start + len(name) :]
    return [
        Statistic(before + block.label(at) + after, kind, block.name, at, level, comparison, binary=block.binary)
        for at in range(math.prod(block.shape))
    ]


def _arguments(function: str, inside: str, request: str) -> tuple[str, float, str]:
    """The quantity, level and comparison between a statistic's parentheses."""
    if function == "P":
        if (sides := split_comparison(inside)) is None:
            raise ValueError(f"{request!r} needs one comparison of a quantity with a number, as in P(q > 0).")
        return sides[0].strip(), _number(sides[2], request), sides[1]
    parts = split_commas(inside)
    if function != "quantile":
        if len(parts) != 1:
            raise ValueError(f"{request!r} takes one quantity, as in {function}(q).")
        return parts[0], 0.5 if function == "median" else 0.0, ""
    if len(parts) != 2 or not 0 < _number(parts[1], request) < 1:
        raise ValueError(f"{request!r} needs a quantity and a level between 0 and 1, as in quantile(q, 0.05).")
    return parts[0], read_number(parts[1]), ""


def split_comparison(text: str) -> tuple[str, str, str] | None:
    """The left side, the sign in ASCII and the right side, if there is just one sign outside brackets."""
    signs = [position for position, character in top_level(text) if character in SIGNS]
    if len(signs) != 1:
        return None
    left, sign, right = text[: signs[0]], text[signs[0]], text[signs[0] + 1 :]
    if sign in "<>" and right.startswith("="):
        sign, right = f"{sign}=", right[1:]
    return left, {"≤": "<=", "≥": ">="}.get(sign, sign), right


def read_number(text: str) -> float:
    """NaN if it is none. A minus that was copied from a paper counts as one."""
    try:
        return float(text.replace("−", "-"))
    except ValueError:
        return math.nan


def _number(text: str, request: str) -> float:
    if not math.isfinite(number := read_number(text)):
        raise ValueError(
            f"{text.strip()!r} in {request!r} is not a finite number. To compare two quantities, add their "
            "difference with model.with_quantities."
        )
    return number
