"""The report as one HTML page."""

import re
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from priorscope.reports.content import Document
from priorscope.reports.figures import Image

_TEMPLATES = Environment(
    loader=PackageLoader("priorscope.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def render_page(document: Document, images: Mapping[str, Image]) -> str:
    return _TEMPLATES.get_template("report.html").render(document=document, images=images, numeral=_numeral)


def _numeral(cell: str) -> Markup:
    """A number with true minus signs, and its error set apart so that the estimate reads first."""
    value, _, error = re.sub(r"-(?=\d)", "−", cell).partition(" ± ")
    return Markup('{} <span class="error">± {}</span>').format(value, error) if error else Markup.escape(value)
