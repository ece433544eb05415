"""The report as LaTeX. It is pure ASCII, so it compiles whatever the paper's input and font encodings."""

import re
import textwrap
import unicodedata
from collections.abc import Mapping

from anyascii import anyascii
from jinja2 import Environment, PackageLoader, StrictUndefined

from priorscope.reports.content import Document, Table
from priorscope.reports.figures import Image

_MATHEMATICS = {
    **{sign: sign for sign in "<>|"},
    **dict(zip("\\{}$~", (r"\backslash", r"\{", r"\}", r"\$", r"\sim"), strict=True)),
    "±": r"\pm",
    "−": "-",
    "×": r"\times",
    "≤": r"\leq",
    "≥": r"\geq",
    "≠": r"\neq",
    "∞": r"\infty",
    **{
        unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}"): f"\\{name}"
        for case, names in {
            "SMALL": "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
            "upsilon phi chi psi omega",
            "CAPITAL": "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega",
        }.items()
        for name in names.split()
    },
    **{raised: f"^{digit}" for digit, raised in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{lowered: f"_{digit}" for digit, lowered in enumerate("₀₁₂₃₄₅₆₇₈₉")},
}
_SPELLINGS = {
    **{sign: rf"\ensuremath{{{command}}}" for sign, command in _MATHEMATICS.items()},
    **{sign: f"\\{sign}" for sign in "&%#_"},
    "^": r"\^{}",
    "`": r"\`{}",
    '"': r"{\ttfamily\char34}",
    "–": r"\textendash{}",
    **{
        letter: f"\\{name}{{}}"
        for letter, name in zip("ßæÆœŒøØłŁ", ("ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L"), strict=True)
    },
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_NUMERAL = re.compile(r"(?:[-+]?\d[\d,.]*(?:e[-+]\d+)?(?: ± |; |$))+")
_MINUS = re.compile(r"(?<!\S)-(?=\d)")
# Hyphens would join in a dash, and after a row's end a bracket or a star would be read as its argument.
_NEEDS_A_GAP = re.compile(r"(?<=-)(?=-)|^(?=[\[*])")
_LONG = 44  # characters; a longer cell is wrapped, and a longer word may break
_PIECE = 4  # characters between the breaks in such a word


class _Source(str):
    """LaTeX that a template must not escape again."""


def escape(text: object) -> str:
    """LaTeX that prints ``text``. Scripts that pdflatex has no font for are transliterated."""
    if isinstance(text, _Source):
        return text
    words = _MINUS.sub("−", unicodedata.normalize("NFC", str(text))).split()
    return _NEEDS_A_GAP.sub("{}", " ".join(map(_spell_word, words)))


def _spell_word(word: str) -> str:
    pieces = textwrap.wrap(word, _PIECE) if len(word) > _LONG else [word]
    return r"\allowbreak{}".join("".join(map(_spell, piece)) for piece in pieces)


def _spell(character: str) -> str:
    if character in _SPELLINGS:
        return _SPELLINGS[character]
    if character.isascii():
        return character if character.isprintable() else "?"
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return "".join(map(_spell, anyascii(character))) or "{}"


def _cell(text: str, numeric: bool) -> _Source:
    if numeric and _NUMERAL.fullmatch(text):
        powers = re.sub(r"e([-+]\d+)", lambda match: rf"{{\times}}10^{{{int(match[1])}}}", text)
        return _Source("$" + powers.replace(",", "{,}").replace("±", r"\pm") + "$")
    if len(text) > _LONG:
        return _Source(rf"\parbox[t]{{18em}}{{\raggedright\strut {escape(text)}\strut}}")
    return _Source(escape(text))


_TEMPLATES = Environment(
    loader=PackageLoader("priorscope.reports"),
    block_start_string="<%",
    block_end_string="%>",
    variable_start_string="<<",
    variable_end_string=">>",
    comment_start_string="<#",
    comment_end_string="#>",
    finalize=escape,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def render_table(table: Table) -> str:
    """A ``table`` environment that needs only booktabs and graphicx."""
    return _TEMPLATES.get_template("table.tex").render(table=table, cell=_cell, verbatim=_Source)


def render_appendix(document: Document, images: Mapping[str, Image]) -> str:
    """A whole document, which inputs the tables and includes the figures."""
    wide = {name for name, image in images.items() if image.wide}
    return _TEMPLATES.get_template("appendix.tex").render(document=document, wide_figures=wide, verbatim=_Source)
