"""``report``: the robustness appendix."""

import os
import tempfile
from pathlib import Path

from priorscope.analyses.result import Result
from priorscope.core.runtime import one_blas_thread
from priorscope.reports import output
from priorscope.reports.content import Document
from priorscope.reports.document import assemble
from priorscope.reports.figures import render_figure
from priorscope.reports.latex import render_appendix, render_table
from priorscope.reports.page import render_page
from priorscope.reports.spreadsheets import write_csv

_DEFAULT_TITLE = "Sensitivity to the prior"


def report(*results: Result, out: str | os.PathLike[str], title: str | None = None) -> Path:
    """Write the robustness appendix of any results, fresh or loaded, and return the path of its page.

    Parameters
    ----------
    out
        The folder for ``report.html`` and ``appendix.tex``, with ``tables``, ``figures``, ``csv``, ``claims`` and
        ``results`` beside them. An earlier report there is replaced only by a whole one; other files are left alone.
    title
        The heading, as plain text.
    """
    _check_arguments(results, title)
    folder = output.check_destination(out)
    with one_blas_thread(), tempfile.TemporaryDirectory(prefix="priorscope-") as built:
        _write_files(assemble(results, title or _DEFAULT_TITLE), Path(built))
        output.publish(Path(built), folder)
    return folder / output.PAGE


def _check_arguments(results: tuple[object, ...], title: object) -> None:
    if not results:
        raise ValueError("There is nothing to report. Pass results, as in ps.report(ps.sensitivity(model), out=...).")
    for at, result in enumerate(results, 1):
        if isinstance(result, Result):
            continue
        if isinstance(result, list | tuple):
            remedy = "Unpack it, as in ps.report(*results, out=...)."
        elif isinstance(result, str | os.PathLike):
            remedy = "Read a saved result with ps.load(path), and name the report's folder with out=."
        else:
            remedy = "Pass what ps.sensitivity, ps.manifold, ps.check or another verb returns."
        raise TypeError(f"Argument {at} of report is a {type(result).__name__}, not a result. {remedy}")
    if not isinstance(title, str | None):
        raise TypeError(f"title must be a string; got {title!r}.")


def _write_files(document: Document, root: Path) -> None:
    for name in output.FOLDERS:
        (root / name).mkdir()
    images = {}
    for table in document.tables:
        _write_text(root / output.TABLES / f"{table.name}.tex", render_table(table))
        write_csv(table.frame, root / output.CSV / f"{table.name}.csv")
    for section in document.sections:
        section.result.save(root / output.RESULTS / f"{section.name}.nc")
        for table in section.attachments:
            write_csv(table.frame, root / output.CSV / f"{table.name}.csv")
        for claim in section.claims:
            _write_text(root / output.CLAIMS / f"{claim.name}.txt", f"{claim.paragraph}\n")
        for figure in section.figures:
            images[figure.name] = render_figure(figure, root / output.FIGURES / f"{figure.name}.pdf")
    _write_text(root / output.APPENDIX, render_appendix(document, images))
    _write_text(root / output.PAGE, render_page(document, images))


def _write_text(path: Path, text: str) -> None:
    # A title from the command line can hold bytes that are no character.
    path.write_text(text, encoding="utf-8", errors="replace", newline="\n")
