"""Linear inequalities on the coefficients: read from text, and turned into an interval for each one in turn."""

import ast
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from priorscope.core.labels import top_level, unknown

MAX_IMPLIED = 2000


class Inequality(NamedTuple):
    """``weights @ beta`` is above ``bound`` if the side is ``"low"``, and below it if ``"high"``."""

    side: str
    label: str
    weights: tuple[float, ...]
    bound: float


def read_inequalities(restrictions: Any, terms: Sequence[str]) -> list[Inequality]:
    """From text such as ``"x > 0"``, ``"0 < x < 1"`` or ``"x1 + 2 * x2 <= 1"``. Lower bounds come first."""
    texts = [restrictions] if isinstance(restrictions, str) else restrictions
    if not isinstance(texts, Sequence) or not all(isinstance(text, str) for text in texts):
        raise TypeError(f"restrictions must be a list of inequalities, such as ['x > 0']; got {restrictions!r}.")
    found: dict[tuple[str, str], Inequality] = {}
    for text in texts:
        cuts = [at for at, character in top_level(text) if character in "<>"]
        if not cuts:
            raise ValueError(f"The restriction {text!r} has no < or >. Write an equality into the formula instead.")
        sides = [text[start + 1 : end].removeprefix("=") for start, end in itertools.pairwise([-1, *cuts, len(text)])]
        for cut, (left, right) in zip(cuts, itertools.pairwise(sides), strict=True):
            inequality = _inequality(text, left, right, terms, above=text[cut] == ">")
            if found.setdefault(inequality[:2], inequality) != inequality:
                raise ValueError(f"{inequality.label} has two {inequality.side} bounds. Keep the tighter one.")
    return sorted(found.values(), key=lambda inequality: inequality.side == "high")


def _spaced(tokens: Sequence[str]) -> str:
    """A pattern for the tokens with any spaces between them, and at least one between two words."""
    gaps = (r"\s+" if (one[-1] + other[0]).isalnum() else r"\s*" for one, other in itertools.pairwise(tokens))
    return "".join(gap + re.escape(token) for gap, token in zip(["", *gaps], tokens, strict=True))


def _linear(text: str, terms: Sequence[str]) -> np.ndarray:
    """The weight of each term in a linear expression, and then its constant. The text is parsed, never run."""
    # A formula's terms are respaced when it is read, so spaces around their symbols do not count.
    tokens = {at: re.findall(r"[\w.]+|\S", term) for at, term in sorted(enumerate(terms), key=lambda t: -len(t[1]))}
    names = "|".join(f"(?P<_{at}>{_spaced(each)})" for at, each in tokens.items())
    plain = re.sub(rf"`?(?<![\w.])(?:{names})(?![\w.(])`?", lambda found: str(found.lastgroup), text)
    units = dict(zip([*(f"_{at}" for at in range(len(terms))), ""], np.eye(len(terms) + 1), strict=True))

    def value(node: ast.expr) -> np.ndarray:
        match node:
            case ast.Constant(int() | float() as number):
                return number * units[""]
            case ast.Name(name) if name in units:
                return units[name]
            case ast.Name(name):
                raise unknown("term in a restriction:", name, terms)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return value(operand) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                return value(left) + value(right) * (-1 if isinstance(sign, ast.Sub) else 1)
            case ast.BinOp(left, ast.Mult(), right) if not value(left)[:-1].any():
                return value(left)[-1] * value(right)
            case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
                if not (factor := value(right))[:-1].any() and factor[-1]:
                    return value(left) * factor[-1] ** (-1 if isinstance(operator, ast.Div) else 1)
        raise SyntaxError

    try:
        return value(ast.parse(plain.strip(), mode="eval").body)
    except SyntaxError:
        listed = ", ".join(terms[:12])
        raise ValueError(
            f"In a restriction, {text.strip()!r} is not linear in the terms, which are {listed}."
        ) from None


def _inequality(text: str, left: str, right: str, terms: Sequence[str], *, above: bool) -> Inequality:
    difference = _linear(left, terms) - _linear(right, terms)
    weights, bound = difference[:-1], -difference[-1]
    if not weights.any():
        raise ValueError(f"The restriction {text!r} involves no coefficient.")
    first = weights[np.flatnonzero(weights)[0]]
    weights = weights / first + 0.0
    label = "".join(
        ("+" if weight > 0 else "-") + ("" if abs(weight) == 1 else f"{abs(weight):g}*") + term
        for weight, term in zip(weights, terms, strict=True)
        if weight
    )
    side = "low" if above == (first > 0) else "high"
    return Inequality(side, label[1:], tuple(weights.tolist()), float(bound / first) + 0.0)


class Intervals(NamedTuple):
    """Limit r is ``multipliers[r] @ bounds - slopes[r] @ beta``, and involves only coefficients before its own."""

    places: np.ndarray  # the restricted coefficients
    slopes: np.ndarray
    multipliers: np.ndarray
    lower: np.ndarray  # (places, limits): which are each coefficient's lower limits
    upper: np.ndarray
    feasibility: np.ndarray  # some beta meets the inequalities if its products with the bounds are all negative
    depth: int  # the length of the longest chain of dependence


def eliminate(matrix: np.ndarray) -> Intervals:
    """Fourier and Motzkin's elimination of ``matrix @ beta > bounds``, valid for any bounds."""
    count, places = matrix.shape[1], np.flatnonzero(matrix.any(0))
    rows, limits, owners, signs = np.hstack([matrix, np.eye(len(matrix))]), [], [], []
    for done, place in enumerate(places[::-1], 1):
        involved = np.abs(rows[:, place]) > 1e-12 * np.abs(rows[:, count:] @ np.abs(matrix[:, place]))
        own, is_lower = rows[involved] / rows[involved, place, None], rows[involved, place] > 0
        limits.append(own * (np.arange(own.shape[1]) != place))
        owners += [place] * len(own)
        signs += is_lower.tolist()
        if len(rows) + is_lower.sum() * (~is_lower).sum() > MAX_IMPLIED:
            raise ValueError(f"The restrictions imply more than {MAX_IMPLIED:,} others. Use fewer that overlap.")
        implied = (own[is_lower, None] - own[~is_lower]).reshape(-1, own.shape[1])
        # Chernikov's rule: one that combines more inequalities than this follows from the rest.
        rows = np.vstack([rows[~involved], implied[np.count_nonzero(implied[:, count:], axis=1) <= done + 1]])
        rows[:, place] = 0.0
    slopes, multipliers = np.split(np.vstack(limits), [count], axis=1)
    owned, level = places[:, None] == np.array(owners), np.zeros(count, int)
    for place, mine in zip(places, owned, strict=True):
        level[place] = 1 + level[slopes[mine].any(0)].max(initial=0)
    lower = np.array(signs, bool)
    return Intervals(places, slopes, multipliers, owned & lower, owned & ~lower, rows[:, count:], int(level.max()))
