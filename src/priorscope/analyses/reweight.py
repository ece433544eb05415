"""``reweight``: statistics at other priors from a fit's own draws, with a refit wherever that cannot be trusted."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from priorscope.analyses.existing import existing_draws
from priorscope.analyses.sweep import Sweep, run_sweep
from priorscope.core.checks import between
from priorscope.core.model import Model
from priorscope.engine.reweighting import Reweighter
from priorscope.engine.rounds import Engine
from priorscope.engine.tally import Estimates, Precision


def reweight(
    fit: Any,
    priors: Mapping[str, Any] | Model,
    statistics: str | Iterable[str] | None = None,
    *,
    model: Model | None = None,
    precision: float = 0.02,
    seed: int = 0,
    progress: bool | None = None,
) -> Sweep:
    """Statistics at other priors by importance weighting, or by a refit where the weights are not to be trusted.

    A prior is refitted unless the weights keep 30% of the draws' worth, their tail is light both among and beyond
    the draws, every probability and quantile has 50 effective draws on each side, and no new mode is found.
    In the result, ``method`` says which it was, and ``weight_share`` and ``pareto_k`` describe the weights.

    Parameters
    ----------
    fit, model
        A fit of ours, a NumPyro ``MCMC``, or ArviZ draws with the ``model`` that they came from.
    priors
        Labels mapped to equal-length arrays, as for ``sweep``; or a model with the same parameters under
        another prior family.
    precision
        The Monte Carlo error that a refit aims for, in the standard units.
    """
    given, effort = existing_draws(fit, model), Precision(between(precision, "precision", 0))
    target = priors if isinstance(priors, Model) else given.model
    if isinstance(priors, Model):
        priors = {label: [value] for label, value in zip(target.space.labels, target.theta, strict=True)}
    parsed = target.statistics(statistics)
    reweighter, weights = Reweighter(given, target, parsed), []

    def evaluate(running: Engine, thetas: np.ndarray) -> Estimates:
        estimates, described = reweighter.evaluate(running, thetas, effort)
        weights.append(described)
        return estimates

    data = run_sweep(target, priors, parsed, evaluate, title="reweight", seed=seed, progress=progress).data
    share, shape = np.concatenate(weights).T
    return Sweep(data.assign(weight_share=("prior", share), pareto_k=("prior", shape)))
