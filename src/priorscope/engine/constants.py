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


def require_normalised(model: Model, entries: Sequence[int] = ()) -> None:
    """Refuse a hand-written prior whose mass is not 1; or, given ``entries`` of θ, whose mass moves with them."""
    if model.density.normalised:
        return
    key = ("mass", model.theta.tobytes(), tuple(entries))
    if (found := model.density.programs.get(key)) is None:
        found = log_constants(without_likelihood(model), model.theta[None], 0, False, entries=entries)
        model.density.programs[key] = found
    units = np.append(1.0, model.hyper_units()[list(entries)]) if len(entries) else 1.0
    wrong = (np.abs(found.estimate[0, 0]) - 5 * found.mcse[0, 0]) * units > 0.01
    if found.status[0] != OK:
        return
    if len(entries) and wrong[1:].any():
        raise ValueError(
            f"The prior's total mass changes with {model.space.labels[entries[wrong[1:].argmax()]]}, so its density "
            "leaves out a constant that matters here. Write it in full."
        )
    if not len(entries) and wrong[0]:
        raise ValueError(
            f"The log of the prior's total mass is {found.estimate[0, 0, 0]:.3f}, not 0, which would enter every "
            "Bayes factor. Normalise the prior."
        )
