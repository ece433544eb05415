"""``explore``: follow the steepest paths from the baseline to a region of high sensitivity (Jacobi et al., 3.2.3)."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from priorscope.analyses.region import MAX_DIMENSIONS
from priorscope.analyses.result import Result, diagnostics, record
from priorscope.analyses.ruler import Ruler
from priorscope.analyses.scales import from_natural, judged
from priorscope.analyses.sensitivity import Sensitivity, select_hypers
from priorscope.analyses.text import MAX_ROWS, number, table
from priorscope.core.checks import between, whole_number
from priorscope.core.model import Model, require_model
from priorscope.core.statistics import in_units
from priorscope.engine.question import Question
from priorscope.engine.run import engine, make_plan
from priorscope.engine.tally import OK, Estimates, Precision

MAX_STEPS, MAX_ENTRIES = 100, 2**26
_LEAST_SHARE = 0.05  # of the leading hyperparameter's influence, to be an axis of the region


class Exploration(Result):
    """Trajectories of steepest descent (negative steps) and ascent.

    ``data`` holds ``priors`` and ``offset``, the same in standard units from the baseline (step, hyper);
    ``value``, ``mcse`` and ``change``, in standard units (step, statistic); ``jacobian`` and ``scaled`` with
    their errors (step, statistic, hyper); ``max_norm`` and the diagnostics (step); and the region's ``low`` and
    ``high`` (axis).
    """

    kind = "exploration"

    @property
    def converged(self) -> bool:
        """Whether every step's chains passed their diagnostics, and every derivative could be estimated."""
        return super().converged and bool(np.isfinite(self.data["jacobian"]).all())

    @property
    def region(self) -> dict[str, tuple[float, float]]:
        """The bounding box of the trajectories over the influential hyperparameters, ready for ``manifold``."""
        labels, low, high = (self.data[name].values.tolist() for name in ("axis", "low", "high"))
        return dict(zip(labels, zip(low, high, strict=True), strict=True))

    @property
    def aggregate(self) -> Sensitivity:
        """The Jacobian averaged over the steps that converged. Its values are the baseline's."""
        ok = self.data["ok"]
        steps = self.data.isel(step=ok.values | ~ok.values.any())
        data = self.data.sel(step=0, drop=True).drop_dims("axis").drop_vars(["priors", "offset", "change", "max_norm"])
        for name in ("jacobian", "scaled"):
            data[name] = steps[name].mean("step", skipna=False)
            data[f"{name}_mcse"] = np.sqrt((steps[f"{name}_mcse"] ** 2).sum("step", skipna=False)) / steps.sizes["step"]
        return Sensitivity(data.assign_attrs(title="Aggregate prior sensitivity"))

    def plot(self) -> Any:
        """The hyperparameters, the statistics and the max norm along the way, as a matplotlib figure."""
        from priorscope.plots.trajectory import plot_trajectory

        return plot_trajectory(self.data, self.converged)

    def __str__(self) -> str:
        data = self.data
        baseline = data["priors"].sel(step=0)
        axes = [
            [label, number(low), number(baseline.sel(hyper=label).item()), number(high)]
            for label, (low, high) in self.region.items()
        ]
        values = data["value"].where(data["ok"])
        span = (
            (data["change"].where(data["ok"]).max("step") - data["change"].where(data["ok"]).min("step"))
            .fillna(0)
            .values
        )
        rows = [
            [
                data["statistic"].values[at],
                *(number(value[at].item()) for value in (values.sel(step=0), values.min("step"), values.max("step"))),
                f"{span[at]:.2f}",
            ]
            for at in np.argsort(-span, kind="stable")[:MAX_ROWS]
        ]
        lines = [
            f"Exploration of {data.attrs['model']}",
            f"{data.sizes['step'] // 2} steps of {data.attrs['step_size']:g} units down and up from the baseline.",
            "",
            "Region of high sensitivity",
            table(["axis", "low", "baseline", "high"], axes, "<>>>")
            if axes
            else "  None: no hyperparameter moves the results.",
            "",
            "Results along the way",
            table(["statistic", "baseline", "lowest", "highest", "span"], rows, "<>>>>", data.sizes["statistic"]),
            "",
            "Max norm of the scaled Jacobian, by step: "
            + ", ".join(number(norm, 3) for norm in data["max_norm"].values),
            "span: in baseline posterior sds (probits for a probability).",
        ]
        if not self.converged:
            failed, unknown = int((~data["ok"]).sum()), int(data["jacobian"].where(data["ok"], 0).isnull().sum())
            lines.append(
                f"UNRESOLVED: {failed} steps did not converge, and are left out; {unknown} derivatives are unknown."
            )
        return "\n".join(lines)


def explore(
    model: Model,
    statistics: str | Iterable[str] | None = None,
    steps: int = 5,
    *,
    step_size: float = 0.5,
    hypers: str | Iterable[str] | None = None,
    axes: int = 5,
    precision: float = 0.02,
    method: str = "auto",
    seed: int = 0,
    progress: bool | None = None,
) -> Exploration:
    """Step from the baseline prior in the directions that raise, and lower, the statistics fastest.

    Several statistics are summed in their standard units, each with the sign that makes it add to the others.
    A step is shortened where it would leave the valid priors, and a trajectory stays put after a fit that
    does not converge.

    Parameters
    ----------
    steps, step_size
        How many steps to take each way, and their length in prior sds and log units.
    hypers
        Names or labels of the hyperparameters that may move.
    axes
        The most hyperparameters to keep in the region.
    precision
        The Monte Carlo error to aim for in each scaled Jacobian.
    """
    parsed = require_model(model, "explore").statistics(statistics)
    steps, axes = whole_number(steps, "steps", 1, MAX_STEPS), whole_number(axes, "axes", 1, MAX_DIMENSIONS)
    step_size, precision = between(step_size, "step_size", 0, 100), between(precision, "precision", 0)
    entries, structural = select_hypers(model, hypers)
    plan, ruler = make_plan(model, Question(parsed, tuple((at,) for at in entries)), method), Ruler(model)
    if (2 * steps + 1) * len(parsed) * len(entries) > MAX_ENTRIES:
        raise ValueError(
            f"These Jacobians would hold more than {MAX_ENTRIES:,} numbers. Name fewer statistics or hypers."
        )
    rates = ruler.rates(model.theta)[entries]
    effort = Precision(precision, np.where(structural, 0.0, rates), max_rounds=8)
    is_probability = np.array([statistic.kind == "probability" for statistic in parsed])

    def in_standard_units(array: np.ndarray, fits: Estimates, thetas: np.ndarray) -> np.ndarray:
        unit = np.where(is_probability, fits.unit, home.unit)
        return in_units(array[..., 1:] * ruler.rates(thetas)[:, None, entries], unit[..., None])

    def slopes(fits: Estimates, thetas: np.ndarray) -> np.ndarray:
        scaled = in_standard_units(fits.estimate, fits, thetas)
        return np.where(np.isfinite(scaled) & ~structural & (fits.status == OK)[:, None, None], scaled, 0.0)

    with engine(plan, seed=seed, progress=progress, title="explore", total=2 * steps + 1) as running:
        home = running.evaluate(model.theta[None], replace(effort, min_rounds=2))
        thetas, jacobians = np.tile(model.theta, (2, 1)), slopes(home, model.theta[None]).repeat(2, axis=0)
        signs, path, fits = _alignment(jacobians[0]), [model.theta[None]], [home]
        for step in range(steps):
            moves = np.zeros_like(thetas)
            moves[:, entries] = signs @ jacobians * [[-1.0], [1.0]]
            moves = in_units(step_size * moves, np.linalg.norm(moves, axis=1, keepdims=True))
            path.append(thetas := np.array(list(map(ruler.step, thetas, moves, strict=True))))
            fits.append(running.evaluate(thetas, effort, series=step))
            jacobians = slopes(fits[-1], thetas)

    order = np.array([*range(2 * steps - 1, 0, -2), *range(0, 2 * steps + 1, 2)])
    found, thetas = Estimates.join(fits).take(order), np.vstack(path)[order]
    scaled, offsets, ok = (
        in_standard_units(found.estimate, found, thetas),
        ruler.offsets(thetas)[:, entries],
        found.status == OK,
    )
    low, high = offsets[ok].min(0, initial=0), offsets[ok].max(0, initial=0)
    influence = np.abs(slopes(found, thetas)).sum((0, 1)) * (high - low > 1e-6)
    leading = [
        at for at in np.argsort(-influence, kind="stable")[:axes] if influence[at] > _LEAST_SHARE * influence.max()
    ]
    region = ruler.box([entries[at] for at in leading], low[leading], high[leading]) if leading else {}

    value = found.estimate[..., 0]
    probits = judged("probit", from_natural("probit", np.where(is_probability, value, 0.5)))
    change = np.where(is_probability, probits - probits[steps], in_units(value - value[steps], home.unit))
    grid = ("step", "statistic", "hyper")
    variables = {
        "priors": (("step", "hyper"), thetas[:, entries]),
        "offset": (("step", "hyper"), offsets),
        "value": (grid[:2], value),
        "mcse": (grid[:2], found.mcse[..., 0]),
        "change": (grid[:2], change),
        "unit": ("statistic", home.unit[0]),
        "jacobian": (grid, found.estimate[..., 1:]),
        "jacobian_mcse": (grid, found.mcse[..., 1:]),
        "scaled": (grid, scaled),
        "scaled_mcse": (
            grid,
            np.hypot(in_standard_units(found.mcse, found, thetas), scaled * home.unit_error[..., None]),
        ),
        "max_norm": ("step", np.where(ok, np.abs(scaled[..., ~structural]).max((1, 2), initial=0), np.nan)),
        "hyper_unit": ("hyper", rates),
        "structural": ("hyper", structural),
        "low": ("axis", np.array([ends[0] for ends in region.values()], float)),
        "high": ("axis", np.array([ends[1] for ends in region.values()], float)),
        **diagnostics(found, "step"),
    }
    coords = {
        "step": np.arange(-steps, steps + 1),
        "statistic": [statistic.label for statistic in parsed],
        "hyper": [model.space.labels[at] for at in entries],
        "axis": np.array(list(region), str),
    }
    return Exploration(record(model, seed, variables, coords, step_size=step_size))


def _alignment(jacobian: np.ndarray) -> np.ndarray:
    """A sign per statistic, such that they move together and the most sensitive one rises."""
    rows = np.argsort(-np.linalg.norm(jacobian, axis=1), kind="stable")
    signs, total = np.ones(len(jacobian)), np.zeros(jacobian.shape[1])
    for row in rows:
        signs[row] = -1.0 if jacobian[row] @ total < 0 else 1.0
        total += signs[row] * jacobian[row]
    return signs
