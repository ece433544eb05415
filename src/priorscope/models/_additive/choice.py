"""Choose each curve's smoothness by the evidence, or by leave-one-out cross-validation."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.density import Arrays
from priorscope.core.runtime import compiler_options
from priorscope.models._additive.basis import Basis
from priorscope.models._additive.density import Data, Layout

CRITERIA = {"evidence": "the evidence", "cross_validation": "leave-one-out cross-validation"}
_SCAN = 24  # points along each smoothness, as a criterion may have several dips
_FLAT = 1e-4  # in log likelihood; an end of the range that is this near the best is taken


class Choice(NamedTuple):
    smoothness: np.ndarray
    freedom: np.ndarray  # each bend's effective number of parameters
    ends: np.ndarray  # -1 or 1 where the best value is the least or the greatest that was tried


def log_limits(bases: Sequence[Basis], rows: int) -> np.ndarray:
    """Shaped (2, smooths): from where even the finest basis function is free, to where the broadest is held at zero.

    The data halve a function's prior variance at a smoothness of its norm over the rows.
    """
    return np.log(np.sqrt(rows) * np.array([[max(basis.sizes[-1], 1e-9) / 1e3, 1e2] for basis in bases]).T)


@lru_cache(maxsize=32)
def _program(layout: Layout) -> Callable[..., Any]:
    def loss(logs: jax.Array, hypers: Arrays, data: Data, rows: Any) -> tuple[jax.Array, jax.Array]:
        posterior = layout.posterior(hypers | {"smoothness": jnp.exp(logs)}, data)
        learnt = 1 - jnp.sum(posterior.root[layout.terms :] ** 2, axis=1) * jnp.exp(2 * logs)[layout.owners]
        freedom = jnp.zeros_like(logs).at[layout.owners].add(learnt)
        if rows is None:
            return -posterior.log_evidence, freedom
        y, x = rows
        errors = (y - x @ posterior.mean) / (1 - jnp.sum((x @ posterior.root) ** 2, axis=1))
        return len(y) / 2 * jnp.log(jnp.mean(errors**2)), freedom

    return jax.jit(jax.value_and_grad(loss, has_aux=True), compiler_options=compiler_options(hot=True))


def choose_smoothness(
    layout: Layout, hypers: Arrays, data: Data, rows: Any, limits: np.ndarray, free: np.ndarray
) -> Choice:
    """The best values of the ``free`` smooths. With ``rows``, a pair of y and x, they are cross-validated."""
    from scipy.optimize import minimize

    inputs = jax.device_put((hypers, data, rows))

    def evaluate(logs: np.ndarray) -> tuple[float, np.ndarray]:
        (value, _), slope = jax.device_get(_program(layout)(logs, *inputs))
        return (float(value), slope) if np.isfinite([value, *slope]).all() else (np.inf, np.zeros_like(logs))

    def best_along(logs: np.ndarray, moving: np.ndarray) -> np.ndarray:
        return min(
            [logs, *np.where(moving, np.linspace(limits[0], limits[1], _SCAN), logs)],
            key=lambda each: evaluate(each)[0],
        )

    limits = np.where(free, limits, np.log(hypers["smoothness"]))
    logs, singles = best_along(limits[1], free), np.diag(free)[free]
    if not np.isfinite(level := evaluate(logs)[0]):
        raise ValueError(
            "No smoothness can be chosen, as the terms fit the response exactly or are collinear under a very wide "
            "prior. Drop the redundant terms, or narrow beta.scale."
        )
    for moving in singles if len(singles) > 1 else ():
        logs = best_along(logs, moving)

    def relative(logs: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = evaluate(logs)
        return min(value - level, 1e10), slope

    logs = minimize(relative, logs, jac=True, method="L-BFGS-B", bounds=limits.T, options={"ftol": 1e-12}).x
    ends = np.zeros(len(logs), int)
    for moving in singles:
        for end, limit in ((1, limits[1]), (-1, limits[0])):
            if evaluate(trial := np.where(moving, limit, logs))[0] < evaluate(logs)[0] + _FLAT:
                logs, ends[moving] = trial, end
                break
    rounded = np.where(free, [float(f"{value:.3g}") for value in np.exp(logs)], hypers["smoothness"])
    return Choice(rounded, np.asarray(_program(layout)(np.log(rounded), *inputs)[0][1]), ends)


def describe(choice: Choice, labels: Sequence[str], free: np.ndarray, trends: np.ndarray, criterion: str) -> list[str]:
    """Notes on what was chosen. ``trends`` says which curves have one, which counts as a parameter."""
    freedom = choice.freedom + trends
    chosen, on_edge = np.flatnonzero(free).tolist(), np.flatnonzero(choice.ends).tolist()
    values = ", ".join(
        f"{labels[at]} = {choice.smoothness[at]:g} ({freedom[at]:.1f} effective parameters)" for at in chosen
    )
    meanings = {
        1: "upper end of its range: the data ask for a straight line",
        -1: "lower end of its range: the spline is left unpenalised, and may need more knots",
    }
    return [
        f"Chosen by {CRITERIA[criterion]}, and then held fixed: {values}. Bands, LOO and Bayes factors make no "
        "allowance for that choice.",
        *(f"The best {labels[at]} is at the {meanings[choice.ends[at]]}." for at in on_edge),
    ]
