"""``power_scaling``: derivatives in the powers of the prior and the likelihood (Kallioinen et al.)."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from priorscope.analyses.sensitivity import Sensitivity, sensitivity
from priorscope.analyses.sources import Source
from priorscope.core.model import Model
from priorscope.engine.sampling import posterior_draws

_CHAINS, _DRAWS = 8, 1024
_BLIND_SPOT = "A power leaves a flat prior, and any bound, as it is. ps.sensitivity differentiates in bounds too."


def power_scaling(
    model_or_fit: Any,
    statistics: str | Iterable[str] | None = None,
    *,
    model: Model | None = None,
    sites: str | Iterable[str] | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Sensitivity:
    """How statistics move when the prior, or the likelihood, is raised to a power near 1.

    The result is a Jacobian in ``prior.power``, ``likelihood.power`` and, where several priors are powered, each
    ``<site>.power``. For powers far from 1, give ``model.with_powers()`` to any verb.

    Parameters
    ----------
    model_or_fit, model
        As for ``sensitivity``.
    statistics
        By default the mean and the sd of every parameter and headline quantity.
    sites
        The priors to power. By default the top-level ones.
    """
    model, given = Source.of(model_or_fit, model, "power_scaling")
    powered = model.with_powers(sites)
    if statistics is None:
        means = [statistic.label for statistic in model.statistics()]
        statistics = means + [label.replace("mean", "sd", 1) for label in means]
    labels = [statistic.label for statistic in powered.statistics(statistics)]
    powered.definition = replace(powered.definition, notes=(*powered.definition.notes, _BLIND_SPOT))
    # At power 1 the posterior is the model's own, so its own sampler serves.
    given = given or posterior_draws(model, _CHAINS, _DRAWS, seed, progress)
    powers = powered.space.labels[model.space.size :]
    data = sensitivity(given._replace(model=powered), labels, hypers=powers, seed=seed, progress=progress).data
    return Sensitivity(data.isel(baseline_hyper=slice(model.space.size)).assign_attrs(title="Power-scaling"))
