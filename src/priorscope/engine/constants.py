"""Normalising constants: of posteriors, and of priors that may not be normalised."""

from collections.abc import Sequence

import numpy as np

from priorscope.core.model import Model
from priorscope.core.powers import prior_alone
from priorscope.core.statistics import LOG_EVIDENCE
from priorscope.engine.question import Question
from priorscope.engine.run import engine, make_plan
from priorscope.engine.tally import OK, Estimates, Precision

_EFFORT = Precision(0.01, min_rounds=2)


def log_constants(
    model: Model,
    thetas: np.ndarray,
    seed: int,
    progress: bool | None,
    *,
    effort: Precision = _EFFORT,
    sampler: str = "auto",
    estimator: str = "auto",
    entries: Sequence[int] = (),
) -> Estimates:
    """The log evidence at each prior, with its derivatives in ``entries`` of θ. The prior need not be proper."""
    plan = make_plan(model, Question((LOG_EVIDENCE,), tuple((at,) for at in entries), evidence=estimator), sampler)
    with engine(plan, seed=seed, progress=progress, title="evidence", total=len(thetas)) as running:
        return running.evaluate(thetas, effort)


def levels(found: Estimates) -> np.ndarray:
    """The log constants and their errors, shaped (2, priors); NaN where they are unresolved."""
    return np.where(found.status == OK, [found.estimate[:, 0, 0], found.mcse[:, 0, 0]], np.nan)


def without_likelihood(model: Model) -> Model:
    """A model whose evidence is the mass of this one's prior."""
    return Model.from_definition(prior_alone(model.definition, model.theta))


def _doubts(model: Model) -> tuple[float, np.ndarray]:
    """The log of a prior's mass, if it is clearly not 0; and the entries of θ that it clearly moves with."""
    if model.density.normalised:
        return 0.0, np.zeros(0, int)
    if (key := ("mass", model.theta.tobytes())) not in model.density.programs:
        every = range(model.space.size)
        found = log_constants(without_likelihood(model), model.theta[None], 0, False, entries=every)
        sizes = (np.abs(found.estimate[0, 0]) - 5 * found.mcse[0, 0]) * np.append(1.0, model.hyper_units())
        wrong = (sizes > 0.01) & (found.status[0] == OK)
        model.density.programs[key] = float(found.estimate[0, 0, 0]) if wrong[0] else 0.0, np.flatnonzero(wrong[1:])
    return model.density.programs[key]


def require_normalised(model: Model) -> None:
    """Refuse a hand-written prior whose mass is not 1."""
    if log_mass := _doubts(model)[0]:
        raise ValueError(
            f"The log of the prior's total mass is {log_mass:.3f}, not 0, which would enter every Bayes factor. "
            "Normalise the prior."
        )


def require_constant_mass(model: Model, entries: Sequence[int]) -> None:
    """Refuse a hand-written prior whose mass moves with these entries of θ."""
    for at in np.intersect1d(_doubts(model)[1], entries).astype(int):
        raise ValueError(
            f"The prior's total mass changes with {model.space.labels[at]}, so its density leaves out a constant "
            "that matters here. Write it in full."
        )
