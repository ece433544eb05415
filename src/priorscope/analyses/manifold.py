"""``manifold``: posterior statistics as smooth functions over a region of priors."""

from collections.abc import Iterable, Mapping
from typing import Any

from priorscope.analyses.region import read_region
from priorscope.analyses.surface import Manifold
from priorscope.analyses.survey import Settings, surveying
from priorscope.core.model import Model
from priorscope.core.model_set import Subject, as_subject


def manifold(
    model: Subject | Mapping[str, Model],
    region: Mapping[str, tuple[float, float]],
    statistics: str | Iterable[str] | None = None,
    tolerance: float = 0.02,
    *,
    gradients: bool = True,
    active: bool = True,
    start: Mapping[str, Any] | None = None,
    max_fits: int | None = None,
    draws: int | None = None,
    method: str = "auto",
    estimator: str = "auto",
    seed: int = 0,
    progress: bool | None = None,
) -> Manifold:
    """Emulate statistics over a region of priors, to a validated error.

    Each batch of fits first tests the emulator and then joins it. Learning stops when a test meets
    ``tolerance``; if the budget runs out first, the result says that it has not converged.

    Parameters
    ----------
    model
        A model; or models by name, for ``log_bayes_factor(a,b)`` and ``model_probability(a)``.
    region
        Labels mapped to ``(low, high)``. A whole array name sets all its entries to one value.
    tolerance
        The root-mean-square error over the region, in the standard units.
    gradients, active
        Whether to learn from each fit's derivatives, and whether to put fits where the emulator is least sure.
    start
        Priors to fit first, such as a grid or the scenarios of a literature, in place of a space-filling design.
        They are given as for ``Manifold.predict``. With ``max_fits`` at their number, nothing is added or tested.
    max_fits
        The budget. By default 64 per axis, from 160 to 400, and 16 per axis where that is more; plus any ``start``.
    draws
        A fixed number of draws per fit, instead of as many as the tolerance needs.
    """
    model = as_subject(model, "manifold")
    parsed = model.statistics(statistics)
    settings = Settings(tolerance, gradients, active, max_fits, draws, method, estimator, seed, progress, start)
    with surveying(model, read_region(model, region), parsed, settings, "manifold") as survey:
        return Manifold(survey.dataset())
