"""``evidence``: the log marginal likelihood."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from priorscope.analyses.result import Result, describe_run, diagnostics, record
from priorscope.analyses.text import number, with_error
from priorscope.core.checks import between
from priorscope.core.labels import unknown
from priorscope.core.model import Model, require_model
from priorscope.core.powers import LIKELIHOOD_POWER
from priorscope.core.runtime import float64
from priorscope.core.variants import pin, pinned, prior_separates
from priorscope.engine.constants import levels, log_constants, require_normalised, without_likelihood
from priorscope.engine.ladder import MAX_DENSE, METHODS
from priorscope.engine.run import MAX_BRIDGED, rounds_for
from priorscope.engine.tally import Estimates, Precision

_ESTIMATORS = {
    "auto": "bridge sampling",
    "bridge": "bridge sampling",
    "smc": "sequential Monte Carlo",
    "importance": "importance sampling",
    "chib": "Chib's method",
    "gelfand-dey": "Gelfand and Dey's method",
    "laplace-metropolis": "the Laplace-Metropolis approximation",
    "savage-dickey": "the Savage-Dickey ratio",
}
_BY_PRODUCTS = ("smc", "importance")  # samplers that estimate it as they go


class Evidence(Result):
    """``data`` holds ``log_evidence``, its ``mcse``, and the run's diagnostics.

    By the Savage-Dickey ratio it is the restricted model's, beside its ``log_bayes_factor`` against the whole one
    and ``log_bayes_factor_mcse``. By Laplace-Metropolis, ``mcse`` includes the measured ``bias``.
    """

    kind = "evidence"

    @property
    def estimator(self) -> str:
        """In words."""
        return str(self.data.attrs.get("estimator", _ESTIMATORS["auto"]))

    def __str__(self) -> str:
        data, value, mcse = self.data, self.data["log_evidence"].item(), self.data["mcse"].item()
        level = f"{value:.6f}" if mcse == 0 else f"{with_error(value, mcse)}, by {self.estimator}"
        lines = [f"Log evidence of {data.attrs['model']}{data.attrs.get('restriction', '')}: {level}"]
        if "log_bayes_factor" in data:
            factor = data["log_bayes_factor"].item()
            estimate = with_error(factor, data["log_bayes_factor_mcse"].item())
            lines.append(
                f"Log Bayes factor for the restriction: {estimate}; odds of {number(np.exp(min(factor, 700)), 3)}."
            )
        if "bias" in data:
            lines.append(f"The error includes its distance from bridge sampling, {data['bias'].item():+.3f}.")
        return "\n".join([*lines, describe_run(data)])


@float64()
def evidence(
    model: Model,
    method: str = "auto",
    *,
    at: Mapping[str, float] | None = None,
    precision: float = 0.005,
    draws: int | None = None,
    sampler: str = "auto",
    seed: int = 0,
    progress: bool | None = None,
) -> Evidence:
    """The log evidence, with its standard error. An improper prior is refused.

    Parameters
    ----------
    method
        ``"auto"`` is a closed form if there is one, else bridge sampling, or SMC where there are several modes.
        The others are ``"bridge"``, ``"smc"``, ``"importance"``, ``"chib"``, ``"gelfand-dey"``,
        ``"laplace-metropolis"`` and ``"savage-dickey"``.
    at
        For the Savage-Dickey ratio, the restriction to test, such as ``{"beta[x]": 0}``. The restricted model's
        prior is the whole one's, given that restriction.
    precision
        The Monte Carlo error to aim for.
    draws
        A fixed number of posterior draws instead, rounded up to a multiple of 2,048.
    sampler
        The ``method`` of ``fit`` that makes the draws.
    """
    method = _checked(method if at is None or method != "auto" else "savage-dickey", at, sampler)
    require_model(model, "evidence").require_evidence()
    effort = rounds_for(draws, Precision(between(precision, "precision", 0), min_rounds=2, max_rounds=64))
    sampler = method if method in _BY_PRODUCTS else sampler
    estimate = partial(log_constants, seed=seed, progress=progress, effort=effort, sampler=sampler)
    restriction = None if at is None else pin(model, at)
    if restriction:
        require_normalised(model)
    found = estimate(model, model.theta[None], estimator="auto" if restriction else method)
    variables: dict[str, Any] = {"log_evidence": found.estimate.item(), "mcse": found.mcse.item()}
    attrs = {
        "estimator": _ESTIMATORS[found.method[0] if method == "auto" and found.method[0] in _BY_PRODUCTS else method]
    }
    if method == "laplace-metropolis":
        bridged = estimate(model, model.theta[None], estimator="bridge")
        bias = variables["log_evidence"] - bridged.estimate.item()
        variables |= {"bias": bias, "mcse": float(np.linalg.norm([variables["mcse"], bias, bridged.mcse.item()]))}
    if restriction and at:
        (level, error), runs = _restricted(model, *restriction, partial(estimate, sampler="auto"))
        variables = {
            "log_evidence": level,
            "mcse": error,
            "log_bayes_factor": level - variables["log_evidence"],
            "log_bayes_factor_mcse": float(np.hypot(error, variables["mcse"])),
        }
        found = found.with_runs([found, *runs])
        attrs["restriction"] = f", with {', '.join(f'{label} = {value:g}' for label, value in at.items())}"
    return Evidence(record(model, seed, variables | diagnostics(found), {}, **attrs))


def _checked(method: str, at: Any, sampler: str) -> str:
    if str(method).startswith("harmonic"):
        raise ValueError("The harmonic mean has infinite variance, and is far too high in practice. Use 'auto'.")
    if method not in _ESTIMATORS:
        hint = f" {method!r} is a sampler; pass it as sampler=." if method in METHODS else ""
        raise ValueError(f"{unknown('method', method, _ESTIMATORS)}{hint}")
    if (at is None) == (method == "savage-dickey"):
        raise ValueError("The Savage-Dickey ratio, and no other method, takes a restriction: at={'beta[x]': 0}.")
    if method in _BY_PRODUCTS and sampler not in ("auto", method):
        raise ValueError(f"Method {method!r} makes its own draws. Leave sampler out.")
    return method


def _restricted(
    model: Model, point: np.ndarray, free: np.ndarray, estimate: Any
) -> tuple[tuple[float, float], list[Estimates]]:
    """The restricted model's log evidence and its error, and the runs behind it.

    Each ordinate of the ratio is the mass of a slice. That stays right many sds out, where no draw of the whole
    model goes.
    """
    log_prior, log_likelihood = map(float, model.density.log_parts(point, *model.origin[1:]))
    if not len(free):
        return (log_likelihood, 0.0), []
    posterior = estimate(pinned(model, point, free), np.zeros((1, 1)))
    if prior_separates(model, point, free):
        # Then the slice the other way gives the prior's ordinate, and no vague prior of the rest need be sampled.
        prior = estimate(pinned(model, point, np.setdiff1d(np.arange(len(point)), free)), np.ones((1, 1)))
        ordinate = log_prior - prior.estimate.item()
    else:
        prior = estimate(pinned(model, point, free), np.ones((1, 1)))
        ordinate = prior.estimate.item()
    error = np.hypot(posterior.mcse.item(), prior.mcse.item())
    return (posterior.estimate.item() - ordinate, float(error)), [posterior, prior]


def log_bayes_factors(model: Model, thetas: np.ndarray, method: str, seed: int, progress: bool | None) -> np.ndarray:
    """Each prior's log Bayes factor against the baseline, and its error, shaped (2, priors); NaN if unresolved.

    A prior that is improper in a way that the hyperparameters do not touch is no obstacle, as that part cancels.
    """

    def log_ratios(model: Model, method: str) -> np.ndarray:
        level, mcse = levels(log_constants(model, np.vstack([model.theta, thetas]), seed, progress, sampler=method))
        return np.array([level[1:] - level[0], np.hypot(mcse[1:], mcse[0])])

    too_large = model.density.size > MAX_BRIDGED and not model.density.closed_form
    if model.density.estimated or model.definition.pseudo_likelihood or too_large:
        return np.full((2, len(thetas)), np.nan)
    factors = log_ratios(model, method)
    if LIKELIHOOD_POWER in model.space.blocks:
        # Another power of the likelihood is other data, so its evidence is not comparable.
        (power,) = model.space.indices(LIKELIHOOD_POWER)
        factors[:, thetas[:, power] != model.theta[power]] = np.nan
    if model.density.normalised:
        return factors
    # A hand-written prior may leave out a constant that changes with the hyperparameters, so measure it.
    masses = log_ratios(without_likelihood(model), "hmc" if model.density.size <= MAX_DENSE else "nuts")
    masses[:, np.abs(masses[0]) < 3 * masses[1]] = 0.0
    return np.array([factors[0] - masses[0], np.hypot(factors[1], masses[1])])
