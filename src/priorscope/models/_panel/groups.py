"""Which group each row is in."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from priorscope.core.frames import checked_column, refuse_rows

# With more groups than this, their effects are left out of the default statistics.
MAX_HEADLINE_GROUPS = 30


class Groups(NamedTuple):
    column: Any
    names: tuple[str, ...]
    codes: np.ndarray  # each row's place in ``names``

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes)

    def at(self, frame: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
        """The codes of new rows, and the new groups among them, whose codes follow those of the known ones."""
        if self.column not in (*frame.columns, *frame.index.names):
            raise ValueError(f"The new data need the column {self.column!r}, to say which group each row is in.")
        own = read_groups(frame, self.column)
        places = pd.Index(self.names).get_indexer(own.names)
        new = np.flatnonzero(places < 0)
        places[new] = len(self.names) + np.arange(len(new))
        return places[own.codes], [own.names[at] for at in new]


def read_groups(frame: pd.DataFrame, group: Any) -> Groups:
    """The groups of a column or a level of the index, in sorted order."""
    if isinstance(group, bool) or not isinstance(group, str | int):
        raise TypeError(f"group must name the one column that says which group each row is in; got {group!r}.")
    if group not in frame.columns and group in frame.index.names:
        frame = pd.DataFrame({group: frame.index.get_level_values(group)}, frame.index)
    codes, labels = pd.factorize(checked_column(frame, group), sort=True)
    # The labels 7, 7.0 and "7" are one group, as a file's reader may give any of them.
    spelled = [str(int(label) if isinstance(label, float) and label.is_integer() else label) for label in labels]
    blank = np.array([not name.strip() for name in spelled])
    refuse_rows(blank[codes], frame, f"Column {group!r} is blank", "Drop those rows, or give them a group.")
    merged, names = pd.factorize(np.array(spelled, object))
    return Groups(group, tuple(names), merged[codes])


def without_group(frame: pd.DataFrame, formula: Any, group: Any) -> pd.DataFrame:
    """The frame for the formula, in which ``.`` must not turn the groups' labels into terms."""
    named = re.search(rf"(?<!\w){re.escape(str(group))}(?!\w)", str(formula))
    return frame if named or group not in frame.columns else frame.drop(columns=group)


def require_several(groups: Groups, remedy: str) -> None:
    if len(groups.names) == 1:
        raise ValueError(
            f"Column {groups.column!r} holds a single group, {groups.names[0]!r}, so nothing tells how groups differ. "
            + remedy
        )
