"""From long data, with a row for each alternative of each task, to checked arrays."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from priorscope.core.frames import (
    Equation,
    checked_column,
    parse_formula,
    read_formula,
    read_terms,
    refuse_rows,
    variables,
)
from priorscope.core.labels import unknown
from priorscope.models import _long
from priorscope.models._panel.groups import Groups, read_groups

MAX_SET = 30


class Tasks(NamedTuple):
    """Arrays are (tasks, slots, ...). Tasks are sorted by unit, and an empty slot holds -1."""

    names: tuple[str, ...]
    units: Groups  # with a code for each row of the frame
    owners: np.ndarray  # each task's unit
    alternatives: tuple[str, ...]
    rows: np.ndarray  # of the frame; a "none" that has no row is numbered past its end
    labels: np.ndarray  # places in ``alternatives``
    dimensions: np.ndarray
    x: np.ndarray
    chosen: np.ndarray | None

    @property
    def present(self) -> np.ndarray:
        return self.rows >= 0

    def in_order(self, order: np.ndarray) -> Tasks:
        """With each task's slots in this order."""
        index, fields = (np.arange(len(order))[:, None], order), ("rows", "labels", "dimensions", "x", "chosen")
        return self._replace(**{name: each[index] for name in fields if (each := getattr(self, name)) is not None})


@dataclass(frozen=True)
class Reader:
    """The columns of a model. The last fields are learnt from its own data, and then hold for new data."""

    formula: str
    task: list[Any]
    alternative: Any
    unit: Any
    dimension: Any  # the column that the errors go with
    others: list[Any]  # further columns that are no terms
    none: Any
    repeats: bool  # whether a dimension may appear twice in a set
    alike: bool  # whether all dimensions have the same errors, so that new data may bring others

    dimensions: tuple[str, ...] = ()
    equation: Equation | None = None
    by_name: bool = False  # whether the response names the chosen alternative

    @property
    def response(self) -> str:
        return self.formula.partition("~")[0].strip().strip("`")

    @property
    def none_name(self) -> str:
        return self.none if isinstance(self.none, str) else "none"

    def learn(self, frame: pd.DataFrame) -> Reader:
        if not isinstance(self.formula, str) or self.formula.count("~") != 1 or not self.response:
            raise ValueError(f"A formula looks like 'chosen ~ price + brand'; got {self.formula!r}.")
        layout = self._layout(frame, None)
        outside = self._is_none(frame, layout)
        if self.none is not None and self.none is not True and not outside.any():
            raise ValueError(
                f"none={self.none!r} is never observed: {self.alternative!r} holds {list(layout.dimensions[:12])}. "
                'Give one of those, or none=True if "none" has no rows of its own.'
            )
        inside, terms = frame[~outside], self.formula.partition("~")[2]
        if inside.empty:
            raise ValueError(f"Every row is the option none={self.none!r}. Add the other alternatives' rows.")
        if self.dimension in frame.columns and isinstance(frame[self.dimension].dtype, pd.CategoricalDtype):
            counts = frame[self.dimension].value_counts(sort=False)
            remedy = f"Drop it with data[{self.dimension!r}].cat.remove_unused_categories()."
            _long.require_observed(counts.to_numpy()[None] > 0, list(map(str, counts.index)), remedy)
        names = read_groups(inside, self.dimension).names
        if self.none is not None and self.none_name in names:
            raise ValueError(f"{self.dimension!r} has rows named {self.none_name!r}. Give their label as none=.")
        # A category that only "none" has would become a column of zeros.
        levels = {
            name: column.cat.remove_unused_categories() for name, column in inside.select_dtypes("category").items()
        }
        inside = _long.without_keys(inside, terms, self.task, self.alternative, self.unit, self.response, *self.others)
        inside = inside.assign(**{name: column for name, column in levels.items() if name in inside.columns})
        return replace(
            self,
            dimensions=names + (self.none_name,) * (self.none is not None),
            equation=read_terms(terms, inside, "The formula's right side")._replace(formula=self.formula),
            by_name=self._names_the_choice(frame, layout),
        )

    def read(self, frame: pd.DataFrame, *, choices: bool | None = None) -> Tasks:
        """By default the choices are read if the frame has them."""
        assert self.equation is not None
        layout = self._layout(frame, read_groups(frame, self.alternative).names)
        inside, count = np.flatnonzero(~self._is_none(frame, layout)), len(layout.rows)
        cells, alternatives = layout.rows, layout.dimensions
        if self.none is True:
            cells, alternatives = np.column_stack([cells, len(frame) + np.arange(count)]), (*alternatives, "none")
        if (size := int((cells >= 0).sum(1).max())) > MAX_SET:
            raise ValueError(f"A task has {size} alternatives, and the limit is {MAX_SET}. Check that task= is right.")
        _long.require_room(count, size, size + len(self.equation.terms))
        if size == 1:
            cells = np.pad(cells, ((0, 0), (0, 1)), constant_values=-1)
        labels = np.argsort(cells < 0, axis=1, kind="stable")[:, : max(size, 2)]
        rows = np.take_along_axis(cells, labels, axis=1)

        # The last entry serves the empty slots.
        x = np.zeros((len(frame) + count + 1, len(self.equation.terms)))
        dimensions = np.append(np.full(len(x) - 1, len(self.dimensions) - 1), -1)
        if len(inside):
            own = read_groups(frame.iloc[inside], self.dimension)
            places = pd.Index(self.dimensions).get_indexer(own.names)
            if (places < 0).any() and not self.alike:
                error = unknown(f"value of {self.dimension!r}:", own.names[places.argmin()], self.dimensions)
                raise ValueError(
                    f"{error} Nothing tells how a new one's error goes with the others. Fit with brand= and give it a "
                    'known brand, or fit with errors="identical".'
                )
            dimensions[inside] = places.clip(0)[own.codes]
            again = pd.Index(layout.cases.codes[inside] * len(places) + own.codes).duplicated() & (not self.repeats)
            refuse_rows(
                again, frame.iloc[inside], f"A task repeats a value of {self.dimension!r}", "Number them apart."
            )
            x[inside] = self.equation.encode(self.equation.specs[1], frame.iloc[inside])
        known = self._has_choices(frame) if choices is None else choices
        chosen = np.append(self._choices(frame, layout), False)[rows] if known else None
        head = (layout.cases.names, layout.units, layout.owners, alternatives)
        return Tasks(*head, rows, np.where(rows < 0, -1, labels), dimensions[rows], x[rows], chosen)

    def _layout(self, frame: pd.DataFrame, known: Any) -> _long.Layout:
        units = [] if self.unit is None else _long.key_columns(self.unit, "unit")
        occasions = [name for name in self.task if name not in units]
        key = (units, occasions or None) if units else (self.task, None)
        try:
            return _long.read_layout(frame, *key, self.alternative, known)
        except ValueError as error:
            if not str(error).startswith("Duplicate"):
                raise
            raise ValueError(
                f"{error} If tasks are numbered within respondents, list both columns in task=. If a brand can appear "
                "twice in a set, give the profile's position as alternative= and the brands as brand=."
            ) from None

    def _is_none(self, frame: pd.DataFrame, layout: _long.Layout) -> np.ndarray:
        if self.none is None or self.none is True:
            return np.zeros(len(frame), bool)
        label = read_groups(pd.DataFrame({"none": [self.none]}), "none").names[0]
        return np.array([name == label for name in layout.dimensions])[layout.dimension_codes]

    def _has_choices(self, frame: pd.DataFrame) -> bool:
        left = self.formula.partition("~")[0]
        names = [self.response] if self.response in frame.columns else variables(parse_formula(left, frame))
        return bool(names) and all(name in frame.columns and frame[name].notna().any() for name in names)

    def _marks(self, frame: pd.DataFrame) -> pd.Series:
        if self.response in frame.columns:
            return checked_column(frame, self.response)
        return pd.Series(read_formula(f"{self.formula.partition('~')[0]} ~ 1", frame).y, frame.index)

    def _names_the_choice(self, frame: pd.DataFrame, layout: _long.Layout) -> bool:
        """Whether the response is the same throughout each task, and so no mark on one of its rows."""
        marks = self._marks(frame)
        codes, tasks, telling = pd.factorize(marks)[0], layout.cases.codes, layout.cases.sizes > 1
        if binary := marks.isin([0, 1]).all():
            if not {"0", "1"} <= set(layout.dimensions):
                return False
            # A task of zeros alone may have chosen nothing.
            telling &= np.bincount(tasks, (marks == 1).to_numpy(float)) > 0
        is_constant = np.bincount(tasks, codes != codes[layout.rows.max(1)][tasks]) == 0
        # A few tasks that disagree with themselves are mistakes in names, which ``_choices`` reports.
        return bool(is_constant[telling].mean() > 0.5 if telling.any() else not binary)

    def _choices(self, frame: pd.DataFrame, layout: _long.Layout) -> np.ndarray:
        """Whether each row is chosen, and then whether each task has no such row."""
        marks, tasks = self._marks(frame), layout.cases.codes

        def refuse(bad: np.ndarray, problem: str, remedy: str) -> None:
            task = layout.cases.names[tasks[bad.argmax()]]
            refuse_rows(bad, frame, f"{problem.replace('<task>', repr(task))}. That is so", remedy)

        if self.by_name:
            named = read_groups(marks.to_frame("choice"), "choice")
            differs = named.codes != named.codes[layout.rows.max(1)][tasks]
            refuse(differs, "Task <task> names two choices", f"Give {self.response!r} one value in each task.")
            chosen = pd.Index(layout.dimensions).get_indexer(named.names)[named.codes] == layout.dimension_codes
            declined = np.array([self.none is True and name == "none" for name in named.names])[named.codes]
            outside = (np.bincount(tasks, chosen)[tasks] == 0) & ~declined
            name = named.names[named.codes[outside.argmax()]]
            problem = f"The chosen alternative {name!r} is outside its set, as task <task> has no such row"
            refuse(outside, problem, "Add its row, or mend the choice.")
        else:
            odd = ~marks.isin([0, 1]).to_numpy()
            refuse_rows(
                odd,
                frame,
                f"The response {self.response!r} is neither 0 nor 1, but such as {marks.tolist()[odd.argmax()]!r},",
                "Mark the chosen row with 1, as I(answer == 'yes') does, or name the choice in all rows of its task.",
            )
            chosen = (marks == 1).to_numpy(bool)
        counts = np.bincount(tasks, chosen)
        refuse(counts[tasks] > 1, "Task <task> has two or more choices", "Mark one row of each task, or check task=.")
        if self.none is not True:
            remedy = "Add the chosen alternative's row, or pass none=True if respondents could choose nothing."
            refuse(counts[tasks] == 0, "Task <task> has no choice, or a chosen alternative outside its set", remedy)
        return np.append(chosen, counts == 0)
