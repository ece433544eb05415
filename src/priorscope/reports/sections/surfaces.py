"""Sections on statistics over a region: a manifold, a spectrum."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from priorscope.analyses.spectrum import Spectrum
from priorscope.analyses.surface import Manifold
from priorscope.analyses.text import number, with_error
from priorscope.reports.content import (
    MAX_PANELS,
    MAX_SHOWN,
    REGION_COLUMNS,
    Column,
    Figure,
    Section,
    Table,
    estimates,
    numbers,
    with_decimals,
    words,
)
from priorscope.reports.sections.runs import by_label, fits_table

_MAX_PLACES = 3  # with more axes than this, where an extreme lies is left to the CSV file
_GRID_POINTS = {1: 101, 2: 21}  # per axis, by the number of axes
CURVE_KEY = (
    "The blue band is numerical error, two standard errors either way, and may be thinner than the line. The grey "
    "band about a mean is posterior uncertainty, one sd either way."
)


def describe_manifold(surface: Manifold, name: str) -> Section:
    ranges = _ranges(surface)
    top, moving = ranges.iloc[0], ranges["statistic"][:MAX_PANELS].tolist()
    verb = "moves most:" if len(ranges) > 1 else "ranges"
    section = Section(
        name,
        surface,
        "Results over a region",
        f"{top['statistic']} {verb} from {with_error(top['min'], top['min_se'])} to "
        f"{with_error(top['max'], top['max_se'])}, as {_varied(surface)}.",
        problems=surface_problems(surface),
        notes=[accuracy(surface)],
        tables=[region_table(surface, name), *_range_tables(surface, ranges, name)],
        figures=_figures(surface, moving, name),
        attachments=[fits_table(surface.data, name), *grid_tables(surface, name)],
    )
    if len(surface.region.labels) > 1 and not surface.region.simplex:
        section.tables.append(_drivers(surface, moving, name))
    if len(ranges) > len(moving):
        section.notes.append(f"The figures show the {len(moving)} of {len(ranges):,} statistics that move most.")
    return section


def describe_spectrum(spectrum: Spectrum, name: str) -> Section:
    section = describe_manifold(spectrum, name)
    section.title = "Scenario spectrum"
    section.tables.insert(0, _scenarios(spectrum, name))
    if len(spectrum.region.labels) == 1:
        if len(points := spectrum.turning_points()):
            section.tables.append(_turning_points(points, name))
        else:
            section.notes.append("No turning point was found.")
    return section


def accuracy(surface: Manifold) -> str:
    data = surface.data
    where = " near the claims' bounds" if data["lenient"] else ""
    return (
        f"The results are interpolated between {data.sizes['point']:,} fits. Tested on fresh fits, their "
        f"root-mean-square error{where} is {surface.errors.max():.2g} posterior sds (probits for a probability), "
        f"against a tolerance of {data.attrs['tolerance']:g}."
    )


def surface_problems(surface: Manifold) -> list[str]:
    data, problems = surface.data, []
    if missed := int((~(surface.errors <= data.attrs["tolerance"])).sum()):
        problems.append(f"For {missed:,} of {data.sizes['statistic']:,} statistics the error is above the tolerance.")
    if not data["baseline_ok"]:
        problems.append("The fit at the baseline did not pass its diagnostics.")
    return problems


def region_table(surface: Manifold, name: str) -> Table:
    region = surface.region
    frame = pd.DataFrame(
        {
            "hyper": region.labels,
            "low": region.low,
            "high": region.high,
            "baseline": surface.data["centre"].values,
            "scale": np.where(region.log, "log", "linear"),
        }
    )
    columns = [*REGION_COLUMNS, words("Scale", "scale")]
    note = surface.data.attrs.get("axes", "Other hyperparameters keep their baseline.")
    return Table(f"{name}-region", "The ranges searched", frame, columns, note)


def grid_tables(surface: Manifold, name: str) -> list[Table]:
    """The numbers to redraw a curve or a contour plot from. A region of more axes has no such grid."""
    region, size = surface.region, len(surface.region.labels)
    if size not in _GRID_POINTS:
        return []
    cube = np.stack(np.meshgrid(*[np.linspace(0, 1, _GRID_POINTS[size])] * size), -1).reshape(-1, size)
    grid = surface.predict(dict(zip(region.labels, region.from_cube(cube[region.contains(cube)]).T, strict=True)))
    parts = [
        by_label(grid["priors"], "hyper"),
        by_label(grid["value"], "statistic"),
        *(by_label(grid[key], "statistic", f"{key}:") for key in ("se", "resolved")),
    ]
    return [Table(f"{name}-grid", "Predictions on a grid", pd.concat(parts, axis=1))]


def _varied(surface: Manifold) -> str:
    labels = surface.region.labels
    if len(labels) == 1:
        return f"{labels[0]} varies"
    return f"{labels[0]} and {labels[1]} vary" if len(labels) == 2 else f"{len(labels)} axes vary"


def _ranges(surface: Manifold) -> pd.DataFrame:
    """A row per statistic, from the one that moves most."""
    ranges = surface.range().merge(surface.data[["baseline_value", "baseline_mcse", "error"]])
    keys = ["statistic", "baseline_value", "baseline_mcse", "min", "min_se", "max", "max_se", "span", "error"]
    parts = [
        pd.DataFrame({key: ranges[key].values for key in keys}),
        *(by_label(ranges[key], "hyper", f"{key}:") for key in ("argmin", "argmax")),
    ]
    return pd.concat(parts, axis=1).sort_values("span", ascending=False, kind="stable", na_position="first")


def _range_tables(surface: Manifold, ranges: pd.DataFrame, name: str) -> list[Table]:
    labels = surface.region.labels
    values = Table(
        f"{name}-ranges",
        "How far each result moves",
        ranges,
        [
            words("Statistic", "statistic"),
            estimates("At the baseline", "baseline_value", "baseline_mcse"),
            estimates("Lowest", "min", "min_se"),
            estimates("Highest", "max", "max_se"),
            Column("Span", lambda row: f"{row['span']:.2f}"),
        ],
        "The span is in posterior sds at the baseline (probits for a probability). ± is one numerical standard error.",
    )
    if len(labels) > _MAX_PLACES:
        return [values]

    def place(key: str, row: dict[str, Any]) -> str:
        return "; ".join(number(row[f"{key}:{label}"]) for label in labels)

    places = Table(
        f"{name}-extremes",
        "Where each result is lowest and highest",
        ranges.filter(regex="^(statistic$|argmin:|argmax:)").copy(),
        [
            words("Statistic", "statistic"),
            Column("Lowest at", partial(place, "argmin")),
            Column("Highest at", partial(place, "argmax")),
        ],
        f"Values of {'; '.join(labels)}.",
    )
    return [values, places]


def _drivers(surface: Manifold, statistics: list[str], name: str) -> Table:
    indices = surface.sobol(statistics)[["first", "first_se", "total", "total_se"]]
    frame = indices.to_dataframe(["statistic", "hyper"]).reset_index()
    leading = frame.groupby("statistic")["total"].rank(ascending=False, method="first", na_option="bottom")

    def share(key: str, row: dict[str, Any]) -> str:
        return "n/a" if np.isnan(row[key]) else with_decimals(row[key], row[f"{key}_se"])

    return Table(
        f"{name}-sobol",
        "Which axes drive the results that move most",
        frame,
        [
            words("Statistic", "statistic"),
            words("Axis", "hyper"),
            Column("Alone", partial(share, "first")),
            Column("With interactions", partial(share, "total")),
        ],
        "Sobol indices: shares of a result's variance over the region. One that moves no more than its error has none.",
        chosen=np.flatnonzero(leading <= MAX_SHOWN // len(statistics)).tolist(),
    )


def _scenarios(spectrum: Spectrum, name: str) -> Table:
    priors = spectrum.data["scenario_prior"]
    frame = by_label(priors, "scenario", "prior:")
    frame.insert(0, "hyper", priors["scenario_hyper"].values)
    columns = [numbers(f"Prior {label}", f"prior:{label}", 7) for label in priors["scenario"].values]
    return Table(
        f"{name}-scenarios",
        "The priors at the ends of the spectrum",
        frame,
        [words("Hyperparameter", "hyper"), *columns],
        "Only the hyperparameters that change along it are listed.",
    )


def _turning_points(points: pd.DataFrame, name: str) -> Table:
    axis = points.columns[2]
    frame = points.set_axis([*points.columns[:2], "at", *points.columns[3:]], axis=1)
    columns = [
        words("Statistic", "statistic"),
        words("Kind", "kind"),
        Column(axis, lambda row: with_error(row["at"], row["se"]) if row["resolved"] else "unresolved"),
        numbers("Value", "value"),
    ]
    return Table(f"{name}-turning-points", "Turning points", frame, columns, "± is one numerical standard error.")


def _figures(surface: Manifold, statistics: list[str], name: str) -> list[Figure]:
    """A figure per statistic, so that each can go into a paper alone, and stays readable on a phone."""

    def figures(kind: str, labels: list[str], caption: str) -> list[Figure]:
        return [
            Figure(f"{name}-{kind}-{at}", f"{label} {caption}", partial(surface.plot, kind, label))
            for at, label in enumerate(labels, 1)
        ]

    if len(surface.region.labels) == 1:
        return figures("curve", statistics, f"over the range searched. {CURVE_KEY}")
    where = "the region" if len(surface.region.labels) == 2 else "the two axes that move it most"
    return [
        *figures("contour", statistics, f"over {where}."),
        *figures("curve", statistics[:1], f"along the axis that moves it most. {CURVE_KEY}"),
    ]
