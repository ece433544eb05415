"""What the tasks can identify, and a rough fit that orders their slots and starts the sampler."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from priorscope.models._choice.reading import Tasks
from priorscope.models._choice.sets import Sets

_ROUNDING = 1e-10
_LOGIT_SCALE = 1.6  # a logit's coefficients over those of a probit whose differences have variance 1
_RARE = 0.05  # of the times that an alternative is offered
_NEWTON_STEPS, _HALVINGS = 25, 30


def differences(tasks: Tasks) -> np.ndarray:
    """Rows of the terms, centred in each task and scaled to the size of a difference between two alternatives."""
    sizes = tasks.present.sum(1)[:, None, None]
    gaps = (tasks.x - tasks.x[:, :1]) * tasks.present[..., None]
    centred = (gaps - gaps.sum(1, keepdims=True) / sizes) * np.sqrt(2 * sizes / (sizes - 1).clip(1))
    return centred[tasks.present & (sizes[..., 0] > 1)]


def without_outliers(rows: np.ndarray) -> np.ndarray:
    """One mistyped price must not set the scale of a default prior."""
    limits = [10 * np.quantile(np.abs(column[column != 0]), 0.9) for column in rows.T]
    return rows.clip(np.negative(limits), limits)


def identified_terms(tasks: Tasks, terms: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """The places of the terms to keep, and notes on the others.

    An intercept, or the main effect of an interaction, is left out where it cancels. Any other such term is refused.
    """
    rows = differences(tasks)
    if not len(rows):
        raise ValueError("No task has two alternatives. Check that task= names the column that a set's rows share.")
    cancels = np.abs(rows).max(0) <= _ROUNDING * np.abs(tasks.x).max((0, 1))
    factors = {_variable(part) for term in terms if ":" in term for part in term.split(":")}
    implied = [term for term, flat in zip(terms, cancels, strict=True) if flat and term != "Intercept"]
    if idle := [
        term for term in implied if _variable(term) not in factors or not tasks.x[..., terms.index(term)].any()
    ]:
        raise ValueError(
            f"{', '.join(map(repr, idle[:8]))} does not vary within any task, so no choice identifies its coefficient. "
            "Drop it, or let it differ by alternative, as in 'C(mode) * income'; with unit=, it may go in unit_formula."
        )
    kept = sorted(np.flatnonzero(~cancels).tolist(), key=lambda at: terms[at] == "Intercept")
    if not kept:
        raise ValueError("No term varies within a task. Add the alternatives' attributes, or their constants.")
    triangle = np.linalg.qr(rows[:, kept] / np.linalg.norm(rows[:, kept], axis=0), mode="r")
    lost = np.pad(np.abs(np.diag(triangle)), (0, len(kept) - len(triangle))) < _ROUNDING
    if lost.any() and (term := terms[kept[int(lost.argmax())]]) != "Intercept":
        raise ValueError(
            f"Within tasks, the term {term!r} is a combination of earlier ones, so it is not "
            "identified. Drop one level as the base; 'C(mode) * income' does that, where 'C(mode):income' does not."
        )
    notes = [f"Left out, as the same for all alternatives of a task: {', '.join(implied)}."] * bool(implied)
    return np.sort(np.array(kept)[~lost]), notes


def _variable(term: str) -> str:
    """A term without its category's level."""
    return re.sub(r"\[[^\[\]]*\]$", "", term)


def rough_fit(tasks: Tasks, groups: np.ndarray, loc: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mode of a logit in each of the sorted ``groups`` of tasks, and a root of its covariance, on our scale."""
    x, firsts = _LOGIT_SCALE * (tasks.x - tasks.x[:, :1]), np.flatnonzero(np.diff(groups, prepend=-1))
    offset, x = np.where(tasks.present, x @ loc, -np.inf), x * scale
    parts = np.split(np.arange(len(x)), firsts[1:])

    def fit(standard: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logs = special.log_softmax(offset + np.einsum("tsp,tp->ts", x, standard[groups]), axis=1)
        return np.add.reduceat(logs[tasks.chosen], firsts) - np.sum(standard**2, axis=1) / 2, np.exp(logs)

    standard = np.zeros((len(firsts), len(scale)))
    heights, shares = fit(standard)
    for _ in range(_NEWTON_STEPS):
        centred = x - np.einsum("ts,tsp->tp", shares, x)[:, None]
        slope = np.add.reduceat(centred[tasks.chosen], firsts) - standard
        weighted = centred * np.sqrt(shares)[..., None]
        curvature = np.array([np.tensordot(weighted[at], weighted[at], ((0, 1), (0, 1))) for at in parts])
        values, vectors = np.linalg.eigh(curvature)
        root = vectors / np.sqrt(1 + values.clip(0))[:, None]
        step = (root @ (root.swapaxes(1, 2) @ slope[..., None]))[..., 0]
        if np.sum(step * slope, axis=1).max() < 1e-3:
            break
        for _ in range(_HALVINGS):
            found = fit(standard + step)
            if not (worse := found[0] < heights - 1e-6).any():
                break
            step[worse] /= 2
        standard, (heights, shares) = standard + step, found
    return loc + scale * standard, scale[:, None] * root


def rare_constants(tasks: Tasks, size: int) -> np.ndarray:
    """As (terms, dimensions): how the coefficients must move to keep a rare dimension's share as its sd grows by 1."""
    marks = tasks.dimensions[..., None] == np.arange(size)
    shares = (marks[tasks.chosen].sum(0) + 0.5) / (marks.sum((0, 1)) + 1)
    rare, shear = np.flatnonzero(shares < _RARE), np.zeros((tasks.x.shape[-1], size))
    x, dummies = differences(tasks), differences(tasks._replace(x=marks[..., rare].astype(float)))
    sizes = np.linalg.norm(x, axis=0)
    weights = np.linalg.lstsq(x / sizes, dummies)[0] / sizes[:, None]
    has_constant = np.all(np.abs(x @ weights - dummies) < 1e-6, axis=0)
    shear[:, rare] = weights * special.ndtri(shares[rare]) * has_constant
    return shear


def strongest_first(tasks: Tasks, beta: np.ndarray, *, chosen_first: bool) -> Tasks:
    """Order the slots by their rough utility, under one vector ``beta`` or one for each task."""
    utilities = np.einsum("tsp,tp->ts", tasks.x, np.broadcast_to(beta, tasks.x[:, 0].shape))
    if chosen_first:
        assert tasks.chosen is not None
        utilities[tasks.chosen] = np.inf
    return tasks.in_order(np.argsort(np.where(tasks.present, -utilities, np.inf), axis=1, kind="stable"))


def as_sets(tasks: Tasks, owners: Any = None, z: Any = None) -> Sets:
    patterns, pattern = np.unique(tasks.dimensions, axis=0, return_inverse=True)
    contrasts = (tasks.x[:, :1] - tasks.x[:, 1:]) * tasks.present[:, 1:, None]
    return Sets(contrasts.T.copy(), patterns.T.copy(), pattern.ravel(), owners, z)
