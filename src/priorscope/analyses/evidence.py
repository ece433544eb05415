"""``evidence``: the log marginal likelihood."""

from priorscope.analyses.result import Result, describe_run, diagnostics, record
from priorscope.analyses.text import with_error
from priorscope.core.checks import between
from priorscope.core.model import Model, require_model
from priorscope.engine.question import Question
from priorscope.engine.run import engine, make_plan, rounds_for
from priorscope.engine.tally import Precision


class Evidence(Result):
    """``data`` holds ``log_evidence``, its ``mcse``, and the run's diagnostics."""

    kind = "evidence"

    @property
    def converged(self) -> bool:
        """Whether the estimate can be trusted."""
        return bool(self.data["ok"])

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
