"""``manifold``: posterior statistics as smooth functions over a region of priors."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from priorscope.analyses.learning import Learner, Sample
from priorscope.analyses.region import place, read_region
from priorscope.analyses.result import diagnostics, record
from priorscope.analyses.scales import scale_of, to_emulated, with_guides
from priorscope.analyses.surface import Manifold
from priorscope.core.checks import between, whole_number
from priorscope.core.model import Model, require_model
from priorscope.engine.question import Question
from priorscope.engine.run import engine, make_plan, rounds_for
from priorscope.engine.tally import OK, Estimates, Precision

MAX_STATISTICS, MAX_FITS = 1000, 2000


def manifold(
    model: Model,
    region: Mapping[str, tuple[float, float]],
    statistics: str | Iterable[str] | None = None,
    tolerance: float = 0.02,
    *,
    gradients: bool = True,
    active: bool = True,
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
    region
        Labels mapped to ``(low, high)``. A whole array name sets all its entries to one value.
    tolerance
        The root-mean-square error over the region, in the standard units.
    gradients, active
        Whether to learn from each fit's derivatives, and whether to put fits where the emulator is least sure.
    max_fits
        The budget. By default 64 per axis, at least 160 and at most 400.
    draws
        A fixed number of draws per fit, instead of as many as the tolerance needs.
    """
    parsed = require_model(model, "manifold").statistics(statistics)
    if len(parsed) > MAX_STATISTICS:
        raise ValueError(
            f"A manifold takes at most {MAX_STATISTICS:,} statistics; got {len(parsed):,}. Name the ones you need."
        )
    box, directions = read_region(model, region)
    tolerance, size = between(tolerance, "tolerance", 0), len(directions)
    budget = int(np.clip(64 * size, 160, 400)) if max_fits is None else whole_number(max_fits, "max_fits", 3, MAX_FITS)
    plan = make_plan(
        model, Question(with_guides(parsed), directions if gradients else (), covariance=True), method, estimator
    )
    effort = rounds_for(draws, Precision(tolerance))
    fits: list[Estimates] = []

    with engine(plan, seed=seed, progress=progress, title="manifold") as running:

        def observe(x: np.ndarray) -> Sample:
            values = box.from_cube(x)
            fits.append(estimates := running.evaluate(place(model.theta, directions, values), effort))
            y, noise, unit = to_emulated(parsed, estimates)
            chain = np.column_stack([np.ones(len(x)), box.stretch(values)])[:, None, : y.shape[-1]]
            return Sample(x, y * chain, noise * chain[..., None] * chain[..., None, :], unit, estimates.status == OK)

        baseline = running.evaluate(
            model.theta[None],
            replace(effort, min_rounds=max(effort.min_rounds, 2), max_rounds=max(effort.max_rounds, 2)),
        )
        learner = Learner(observe, size, list(map(scale_of, parsed)), to_emulated(parsed, baseline)[2][0], seed)
        learner.learn(tolerance, budget, active=active, gradients=gradients)

    estimates, sample, count = Estimates.join(fits), learner.sample, len(parsed)
    grid = ("point", "statistic")
    variables = {
        "low": ("hyper", box.low),
        "high": ("hyper", box.high),
        "log": ("hyper", box.log),
        "centre": (
            "hyper",
            [model.theta[entries[0]] if np.ptp(model.theta[[*entries]]) == 0 else np.nan for entries in directions],
        ),
        "priors": (("point", "hyper"), box.from_cube(sample.x)),
        "value": (grid, estimates.estimate[:, :count, 0]),
        "mcse": (grid, estimates.mcse[:, :count, 0]),
        "sd": (grid, estimates.sd[:, :count]),
        **diagnostics(estimates, "point"),
        "baseline_value": ("statistic", baseline.estimate[0, :count, 0]),
        "baseline_mcse": ("statistic", baseline.mcse[0, :count, 0]),
        "baseline_unit": ("statistic", baseline.unit[0, :count]),
        "baseline_ok": baseline.status[0] == OK,
        "error": ("statistic", learner.error),
        "test_fits": ("test", np.array([entry[0] for entry in learner.history], float)),
        "test_error": ("test", np.array([entry[1] for entry in learner.history], float)),
        "observed": ((*grid, "column"), sample.y),
        "noise": ((*grid, "column", "column_again"), sample.noise),
        "scale": ("statistic", list(map(scale_of, parsed))),
        "emulator": ("statistic", np.array([json.dumps(emulator.settings) for emulator in learner.emulators], object)),
    }
    coords = {"statistic": [statistic.label for statistic in parsed], "hyper": list(box.labels)}
    return Manifold(record(model, seed, variables, coords, tolerance=tolerance))
