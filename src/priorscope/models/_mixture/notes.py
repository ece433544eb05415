"""What a mixture's modes say about how to read its components."""

import numpy as np

from priorscope.models._mixture.modes import Mode, Problem

_APART = 3.0  # standard errors, which are understated, as they take the indicators for known
_RIVAL = 3.0  # in log likelihood


def mode_notes(problem: Problem, modes: list[Mode], y: np.ndarray, order: str) -> list[str]:
    """``y`` is in its own units, and in the problem's order."""
    if problem.layout.components == 1:
        return []
    shares, notes = modes[0].shares(problem)[0], []
    levels, errors = _ranked(problem, modes[0], shares)
    ranks = levels.argsort()
    levels, errors, shares = levels[ranks], errors[ranks], shares[ranks]
    if (close := np.flatnonzero(np.diff(levels) < _APART * np.hypot(errors[1:], errors[:-1]))).size:
        notes.append(
            f"Ordering by {order} hardly tells components {close[0]} and {close[0] + 1} apart, so their draws mix the "
            "two. Try another order, or fewer components. The density and predictions do not depend on it."
        )
    values, places, ties = np.unique(y, return_inverse=True, return_counts=True)
    for label, own in enumerate(shares):
        held = np.bincount(places, own)
        if own.sum() < 1.5:
            notes.append(f"Component {label} holds one row or none, so its parameters rest on the prior.")
        elif held.max() > 0.9 * own.sum() and ties[held.argmax()] > 1:
            notes.append(
                f"Component {label} sits on the tied value {values[held.argmax()]:g}, so the prior alone sets its "
                "variance, and with it the evidence."
            )
    if rivals := sum(mode.log_likelihood > modes[0].log_likelihood - _RIVAL for mode in modes[1:]):
        notes.append(f"A search found {1 + rivals} fits of similar likelihood, and the chains start at different ones.")
    return notes


def _ranked(problem: Problem, mode: Mode, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What orders the components, up to an increasing map, and its standard error."""
    layout, counts = problem.layout, 1 + shares.sum(1)
    if layout.order == "variance":
        return np.log(mode.variances), np.sqrt(2 / counts)
    if isinstance(layout.order, str):
        return np.log(mode.weights), np.sqrt(1 / counts)
    x = problem.x[:, layout.shared :]
    grams = [np.eye(layout.switching) + (x.T * own) @ x for own in shares / mode.variances[:, None]]
    errors = np.sqrt(np.linalg.pinv(grams, hermitian=True)[:, layout.order, layout.order])
    return mode.vector[layout.places[:, layout.shared + layout.order]], errors
