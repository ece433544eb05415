"""``evidence``: the log marginal likelihood."""

import numpy as np

from priorscope.analyses.result import Result, describe_run, diagnostics, record
from priorscope.analyses.text import with_error
from priorscope.core.checks import between
from priorscope.core.model import Model, require_model
from priorscope.core.powers import LIKELIHOOD_POWER, prior_alone
from priorscope.core.statistics import Statistic
from priorscope.engine.ladder import MAX_DENSE
from priorscope.engine.question import Question
from priorscope.engine.run import engine, make_plan, rounds_for
from priorscope.engine.tally import OK, Precision


class Evidence(Result):
    """``data`` holds ``log_evidence``, its ``mcse``, and the run's diagnostics."""

    kind = "evidence"

    def __str__(self) -> str:
        value, mcse = self.data["log_evidence"].item(), self.data["mcse"].item()
        level = f"{value:.6f}" if mcse == 0 else f"{with_error(value, mcse)}, by bridge sampling"
        return f"Log evidence of {self.data.attrs['model']}: {level}\n{describe_run(self.data)}"


def evidence(
    model: Model,
    *,
    precision: float = 0.005,
    draws: int | None = None,
    method: str = "auto",
    seed: int = 0,
    progress: bool | None = None,
) -> Evidence:
    """The log evidence, by closed form or bridge sampling. An improper prior is refused.

    Parameters
    ----------
    precision
        The Monte Carlo error to aim for.
    draws
        A fixed number of posterior draws instead, rounded up to a multiple of 2,048.
    method
        The sampler, as in ``fit``.
    """
    plan = make_plan(require_model(model, "evidence"), Question(model.statistics("log_evidence")), method)
    effort = rounds_for(draws, Precision(between(precision, "precision", 0), min_rounds=2, max_rounds=64))
    with engine(plan, seed=seed, progress=progress, title="evidence", total=1) as running:
        estimates = running.evaluate(model.theta[None], effort)
    variables = {"log_evidence": estimates.estimate.item(), "mcse": estimates.mcse.item(), **diagnostics(estimates)}
    return Evidence(record(model, seed, variables, {}))


def log_bayes_factors(model: Model, thetas: np.ndarray, method: str, seed: int, progress: bool | None) -> np.ndarray:
    """Each prior's log Bayes factor against the baseline, and its error, shaped (2, priors); NaN if unresolved.

    A prior that is improper in a way that the hyperparameters do not touch is no obstacle, as that part cancels.
    """

    def log_ratios(model: Model, method: str) -> np.ndarray:
        plan = make_plan(model, Question((Statistic("log_evidence", "log_evidence"),)), method)
        with engine(plan, seed=seed, progress=progress, title="Bayes factors", total=1 + len(thetas)) as running:
            found = running.evaluate(np.vstack([model.theta, thetas]), Precision(0.01, min_rounds=2))
        level, mcse = np.where(found.status == OK, [found.estimate[:, 0, 0], found.mcse[:, 0, 0]], np.nan)
        return np.array([level[1:] - level[0], np.hypot(mcse[1:], mcse[0])])

    factors = log_ratios(model, method)
    if LIKELIHOOD_POWER in model.space.blocks:
        # Another power of the likelihood is other data, so its evidence is not comparable.
        (power,) = model.space.indices(LIKELIHOOD_POWER)
        factors[:, thetas[:, power] != model.theta[power]] = np.nan
    if model.density.normalised:
        return factors
    # A hand-written prior may leave out a constant that changes with the hyperparameters, so measure it.
    masses = log_ratios(
        Model.from_definition(prior_alone(model.definition, model.theta)),
        "hmc" if model.density.size <= MAX_DENSE else "nuts",
    )
    masses[:, np.abs(masses[0]) < 3 * masses[1]] = 0.0
    return np.array([factors[0] - masses[0], np.hypot(factors[1], masses[1])])
