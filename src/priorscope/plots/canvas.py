"""Figures and text as all plots use them. Nothing here touches pyplot or global settings."""

import math
from typing import Any

from matplotlib.figure import Figure

INK, BLUE, RED, GREY = "#222222", "#2166ac", "#b2182b", "#888888"


class Plot(Figure):
    """A matplotlib figure that a notebook displays without pyplot. Write it with ``savefig``."""

    def _repr_png_(self) -> bytes:
        from io import BytesIO

        self.savefig(buffer := BytesIO(), format="png", dpi=110)
        return buffer.getvalue()


def plain(text: object) -> str:
    """A user's label as text: dollar signs would start mathematics."""
    return str(text).replace("$", r"\$")


def panels(count: int, width: float, height: float, **options: Any) -> tuple[Plot, list[Any]]:
    """A figure with ``count`` axes, at most three to a row."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = Plot(figsize=(width * columns, height * rows), dpi=130, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, at + 1, **options) for at in range(count)]


def open_frame(axes: Any) -> None:
    axes.spines[["top", "right"]].set_visible(False)


def warn(figure: Figure, message: str) -> None:
    """A result that is not to be trusted says so on its figure too."""
    figure.suptitle(message, color=RED, fontweight="bold", fontsize=11)
