"""``spectrum``: a manifold over the mix of several priors, or along a path (Jacobi et al., section 3.2.2)."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from priorscope.analyses.level_sets import peaks
from priorscope.analyses.region import Chart, Region, read_limits
from priorscope.analyses.surface import Manifold
from priorscope.analyses.survey import Settings, surveying
from priorscope.analyses.text import MAX_ROWS, number, table, with_error
from priorscope.core.checks import within
from priorscope.core.labels import quote
from priorscope.core.model import Model
from priorscope.core.model_set import Subject, as_subject
from priorscope.core.runtime import float64, one_blas_thread

MAX_PRIORS = 16
_PATH_PROBES, _STEP = np.linspace(0, 1, 129)[:, None], 1e-6
_REFERENCES = {"mean": 0.0, "quantile": 0.0, "probability": 0.5, "log_bayes_factor": 0.0, "model_probability": 0.5}

Prior = Mapping[str, Any]


class Spectrum(Manifold):
    """A manifold whose axes are mixing weights, or the position along a path.

    ``data`` also holds ``scenario_prior`` (scenario, scenario_hyper): what differs among the priors that are
    mixed, or between the ends of the path.
    """

    kind = "spectrum"
    _title = "Scenario spectrum"

    @one_blas_thread()
    def turning_points(self, reference: float | Mapping[str, float] | None = None) -> pd.DataFrame:
        """Where each statistic crosses its reference value, peaks or bottoms out, with the ``se`` of that place.

        ``reference`` is one number, or numbers by statistic. By default it is 0, or 0.5 for a probability.
        """
        if len(self.region.labels) > 1:
            raise ValueError("Turning points lie along one axis. For a mix of three or more priors use level_set.")
        axis, labels, rows = self.region.labels[0], self.data["statistic"].values, []
        levels: dict[int, Any] = {at: _REFERENCES.get(form) for at, form in enumerate(self.data["form"].values)}
        if isinstance(reference, Mapping):
            levels |= {self._places(label)[0]: level for label, level in reference.items()}
        elif reference is not None:
            levels = dict.fromkeys(levels, reference)
        for at, level in levels.items():
            found = [] if level is None else self.level_set(level, labels[at]).to_numpy().tolist()
            found = [(place, se, "crossing", level, resolved) for place, se, resolved in found]
            for sign, kind in ((1.0, "peak"), (-1.0, "trough")):
                for x, se in zip(*peaks(self._emulators[at], sign), strict=True):
                    place, (value, _, resolved) = self.region.from_cube(x), self._predict(at, x[None])
                    found.append((place[0], se * self.region.stretch(place)[0], kind, value[0], resolved[0]))
            rows += [
                (labels[at], kind, place, se, value, resolved) for place, se, kind, value, resolved in sorted(found)
            ]
        return pd.DataFrame(rows, columns=["statistic", "kind", axis, "se", "value", "resolved"])

    def __str__(self) -> str:
        lines = [super().__str__(), self.data.attrs["axes"]]
        if len(self.region.labels) == 1:
            points = self.turning_points()
            rows = [
                [label, kind, with_error(place, se) if resolved else "unresolved", number(value)]
                for label, kind, place, se, value, resolved in points[:MAX_ROWS].itertuples(index=False)
            ]
            body = table(["statistic", "kind", self.region.labels[0], "value"], rows, "<<>>", len(points))
            lines += ["", f"Turning points\n{body}" if rows else "No statistic changes its sign or its direction."]
        return "\n".join(lines)


@float64()
def spectrum(
    model: Subject | Mapping[str, Model],
    priors: Sequence[Prior] | Mapping[str, Prior] | Callable[[float], Prior],
    statistics: str | Iterable[str] | None = None,
    tolerance: float = 0.02,
    *,
    limits: tuple[float, float] | None = None,
    name: str | None = None,
    **options: Any,
) -> Spectrum:
    """Emulate statistics over every prior between two or more, or along a path.

    Parameters
    ----------
    priors
        A list of priors, each as for ``with_prior``, or a mapping of them by name. Their hyperparameters are
        mixed linearly. Two priors have one axis, ``weight``, which is the second's; with more, each but the
        first has a ``weight[<name>]``. Or a smooth function from a number to a prior.
    limits, name
        The range and label of a path's number; by default (0, 1) and ``position``.
    options
        ``seed``, ``progress`` and the other options of ``manifold``.
    """
    model = as_subject(model, "spectrum")
    parsed = model.statistics(statistics)
    settings = Settings.of(tolerance, options)
    if callable(priors):
        chart = _path(model, priors, name or "position", (0, 1) if limits is None else limits)
        names, corners = (
            [f"{end:g}" for end in (*chart.region.low, *chart.region.high)],
            chart.priors(_PATH_PROBES[[0, -1]]),
        )
        axes = f"{chart.region.labels[0]}: the argument of the path."
    elif limits is not None or name is not None:
        raise ValueError("limits and name describe a path. Pass a function as priors, or leave them out.")
    else:
        names, corners = _scenarios(model, priors)
        chart, axes = _mix(model, names, corners), f"weight: 0 at prior {names[0]}, and 1 at prior {names[1]}."
        if len(names) > 2:
            axes = f"Prior {names[0]} has the weight that the others leave."
    with surveying(model, chart, parsed, settings, "spectrum") as survey:
        data, entries = survey.dataset(), [at for (at,) in chart.directions]
    data["scenario_prior"] = ("scenario", "scenario_hyper"), corners[:, entries]
    coords = {"scenario": names, "scenario_hyper": [model.space.labels[at] for at in entries]}
    return Spectrum(data.assign_coords(coords).assign_attrs(axes=axes))


def _theta(model: Subject, prior: Any, where: str) -> np.ndarray:
    with within(where):
        return model.with_prior(prior).theta


def _scenarios(model: Subject, priors: Any) -> tuple[list[str], np.ndarray]:
    if not isinstance(priors, Mapping | list | tuple) or not 2 <= len(priors) <= MAX_PRIORS:
        raise ValueError(
            f"A spectrum needs a list of 2 to {MAX_PRIORS} priors, or a function. Write the baseline as {{}}."
        )
    named = dict(priors if isinstance(priors, Mapping) else enumerate(priors))
    return list(map(str, named)), np.array([_theta(model, prior, f"Prior {name}") for name, prior in named.items()])


def _mix(model: Subject, names: list[str], corners: np.ndarray) -> Chart:
    """Valid sets are convex, so every mix of valid priors is valid."""
    size, entries = len(names) - 1, _moving(corners)
    labels = ("weight",) if size == 1 else tuple(f"weight[{quote(name)}]" for name in names[1:])
    region = Region(labels, np.zeros(size), np.ones(size), np.zeros(size, bool), simplex=size > 1)

    def priors(x: np.ndarray) -> np.ndarray:
        thetas = np.tile(corners[0], (len(x), 1))
        thetas[:, entries] = np.column_stack([(1 - x.sum(1)).clip(0), x]) @ corners[:, entries]
        return thetas

    slopes = (corners[1:] - corners[0])[:, entries]
    return _chart(model, region, entries, priors, lambda x: np.tile(slopes, (len(x), 1, 1)))


def _path(model: Subject, path: Callable[[float], Prior], name: str, limits: Any) -> Chart:
    low, high = read_limits(name, limits)[:, None]
    region = Region((name,), low, high, np.zeros(1, bool))

    def priors(x: np.ndarray) -> np.ndarray:
        return np.array([_theta(model, path(at), f"At {name} = {at:g}") for at in region.from_cube(x)[:, 0].tolist()])

    def tangents(x: np.ndarray) -> np.ndarray:
        below, above = (x - _STEP).clip(0), (x + _STEP).clip(max=1)
        return ((priors(above) - priors(below)) / (above - below))[:, None, entries]

    entries = _moving(priors(_PATH_PROBES))
    return _chart(model, region, entries, priors, tangents)


def _moving(thetas: np.ndarray) -> np.ndarray:
    if not len(entries := np.flatnonzero(np.ptp(thetas, axis=0) > 0)):
        raise ValueError("These priors are all the same, so there is nothing between them.")
    return entries


def _chart(
    model: Subject,
    region: Region,
    entries: np.ndarray,
    priors: Callable[[np.ndarray], np.ndarray],
    tangents: Callable[[np.ndarray], np.ndarray],
) -> Chart:
    """The chart, with the baseline's place on it if it has one."""
    size = len(region.labels)
    probes = _PATH_PROBES[::8] if size == 1 else np.vstack([np.zeros(size), np.eye(size)])
    thetas = priors(probes)
    scale = np.ptp(thetas, axis=0) + np.abs(model.theta) + 1e-300
    misses = np.abs((thetas - model.theta) / scale).max(1)
    x = probes[misses.argmin()]
    if misses.min() > 0:
        x = optimize.least_squares(
            lambda x: (priors(x[None])[0] - model.theta) / scale, x.clip(0.01, 0.99), bounds=(0, 1)
        ).x
    on_it = region.contains(x) and np.abs((priors(x[None])[0] - model.theta) / scale).max() < 1e-6
    centre = region.from_cube(x.round(7)) if on_it else np.full(size, np.nan)
    return Chart(region, tuple((int(at),) for at in entries), priors, tangents, centre)
