"""A study's [data] section."""

from collections.abc import Sequence

import pandas as pd

from priorscope.core.checks import within
from priorscope.study.schema import Study
from priorscope.tables.options import ReadOptions
from priorscope.tables.read import load_table


class DataSource:
    """Reads the data once the model has said which columns it uses, and keeps a record for the report."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self.notes: list[str] = []
        self.summary: str | None = None

    def read(self, mentioned: Sequence[str], *, every: bool, incomplete: str, text: Sequence[str] = ()) -> pd.DataFrame:
        """The data. ``incomplete`` and ``text`` apply unless the study has its own settings."""
        if not self._study.data:
            raise ValueError('The model needs data. Add a [data] section, with a line such as file = "houses.csv".')
        settings = {"incomplete": incomplete, "text": text, **self._study.data}
        with within("[data]"):
            path = self._study.locate(settings.pop("file"))
            frame, self.notes = load_table(path, ReadOptions(**settings), mentioned, every=every)
        self.summary = f"{len(frame):,} rows of {path.name}"
        return frame
