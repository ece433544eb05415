"""Match the column names that a user wrote to those in a file."""

import unicodedata
from collections.abc import Iterable, Sequence


def fold(name: str) -> str:
    """``name`` without the differences that a reader would overlook: case, spacing and how accents are stored."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def match_columns(names: Iterable[str], header: Sequence[str]) -> dict[str, int]:
    """The place in ``header`` of each name that is there. An exact match wins over a folded one."""
    folded: dict[str, list[int]] = {}
    for at, column in enumerate(header):
        folded.setdefault(fold(column), []).append(at)
    places = {}
    for name in names:
        alike = folded.get(fold(name), [])
        found = [at for at in alike if header[at] == name] or alike
        if len(found) > 1:
            listed = " and ".join(f"{at + 1} ({header[at]!r})" for at in found[:4])
            raise ValueError(f"The name {name!r} fits columns {listed}. Rename all but one.")
        if found:
            places[name] = found[0]
    return places
