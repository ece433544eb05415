"""What a report says, as plain data. No text in it is markup: each format escapes all of it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from priorscope.analyses.result import Result
from priorscope.analyses.text import number, with_error

MAX_SHOWN = 30  # rows of a table; this many fit on a printed page
MAX_PANELS = 6  # statistics of one result that get a figure each


class Column(NamedTuple):
    """A column for the reader: ``cell`` makes its text from a row of the table's frame."""

    header: str
    cell: Callable[[dict[str, Any]], str]
    numeric: bool = True


def words(header: str, key: str) -> Column:
    return Column(header, lambda row: str(row[key]), numeric=False)


def numbers(header: str, key: str, digits: int = 4, missing: str = "n/a") -> Column:
    return Column(header, lambda row: missing if pd.isna(row[key]) else number(row[key], digits))


def with_decimals(value: float, error: float) -> str:
    """A number without a unit, to three decimals so that the eye can compare a column of them."""
    if not (abs(value) < 1e4 and math.isfinite(error)):
        return with_error(value, error)
    return f"{value:.3f} ± {max(error, 0.001):.3f}" if error else f"{value:.3f}"  # no estimate may look exact


def estimates(header: str, key: str, error: str) -> Column:
    return Column(header, lambda row: with_error(row[key], row[error]))


REGION_COLUMNS = (
    words("Axis", "hyper"),
    numbers("From", "low", 6),
    numbers("To", "high", 6),
    numbers("Baseline", "baseline", 6),
)


def first_of(limit: int, count: int, things: str) -> str:
    """The end of a caption, if the figure leaves things out."""
    return f" Only the first {limit} of {count:,} {things} are drawn." if count > limit else ""


@dataclass
class Table:
    """``frame`` goes whole into a CSV file; ``columns`` of its first rows, or of ``chosen``, go to the reader."""

    name: str
    caption: str
    frame: pd.DataFrame
    columns: Sequence[Column] = ()
    note: str = ""
    warning: str = ""
    chosen: Sequence[int] = range(MAX_SHOWN)

    @property
    def rows(self) -> list[list[str]]:
        shown = self.frame.iloc[[at for at in self.chosen if at < len(self.frame)]]
        return [[column.cell(row) for column in self.columns] for row in shown.to_dict("records")]

    @property
    def footnote(self) -> str:
        """The note, and how much was left out."""
        if len(self.chosen) >= len(self.frame):
            return self.note
        return f"{len(self.chosen)} of {len(self.frame):,} rows are shown; {self.name}.csv has all. {self.note}".strip()


class Figure(NamedTuple):
    """``draw`` returns a matplotlib figure. It is called late, so that only one is in memory at a time."""

    name: str
    caption: str
    draw: Callable[[], Any]


class Claim(NamedTuple):
    name: str
    text: str
    verdict: str
    complete: bool  # no part of the region is left in doubt
    paragraph: str

    @property
    def standing(self) -> str:
        return self.verdict if self.complete or self.verdict == "unresolved" else f"{self.verdict}, partly unresolved"


@dataclass
class Section:
    """One result. Its ``name``, such as ``manifold-2``, starts the name of each of its files."""

    name: str
    result: Result
    title: str
    finding: str = ""  # one sentence for the summary
    problems: list[str] = field(default_factory=list)  # reasons not to rely on it
    notes: list[str] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    attachments: list[Table] = field(default_factory=list)  # as CSV only


@dataclass
class Study:
    """The results that share a model, its data and a baseline prior."""

    name: str
    model: str
    data_hash: str
    parameterisation: list[str]
    notes: list[str]
    prior: Table
    sections: list[Section]
    diagnostics: Table


@dataclass
class Document:
    title: str
    studies: list[Study]
    software: Table

    @property
    def sections(self) -> list[Section]:
        return [section for study in self.studies for section in study.sections]

    @property
    def tables(self) -> Iterator[Table]:
        """Every table that the reader sees."""
        for study in self.studies:
            yield from (study.prior, study.diagnostics)
            yield from (table for section in study.sections for table in section.tables)
        yield self.software
