"""The commands. Each imports what it needs when it runs, so that ``--help`` is instant."""

from pathlib import Path
from typing import Annotated

import typer

from priorscope import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"priorscope {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Which priors matter, and how far can the results move?"""


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="Folder for the figures and results.", file_okay=False)] = Path(
        "priorscope-demo"
    ),
    seed: Annotated[int, typer.Option(min=0, max=2**63, help="Seed of the random streams.")] = 0,
) -> None:
    """Analyse the bundled Windsor house prices, and write the figures."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        from priorscope.cli.demo import run_demo

        run_demo(out, seed)
    except OSError as error:
        typer.echo(
            f"Error: cannot write to {out}: {error.strerror or error}. Choose another folder with --out.", err=True
        )
        raise typer.Exit(1) from None
