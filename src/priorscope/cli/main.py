"""The commands. Each imports what it needs when it runs, so that ``--help`` is instant."""

import gc
import io
import shlex
import sys
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from priorscope.cli.cache import enable_compilation_cache
from priorscope.cli.exits import Exit, reported, stop
from priorscope.core.version import VERSION

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="A study file, such as study.toml.")]
Debug = Annotated[bool, typer.Option("--debug", help="Show an error's traceback.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"priorscope {VERSION}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Which priors matter, and how far can the results move?

    \b
    From a data file to a robustness report:
      priorscope init houses.csv --formula "price ~ lotsize + bedrooms"
      priorscope describe study.toml
      priorscope run study.toml --out results
    """
    enable_compilation_cache()
    # Importing and tracing make millions of objects and little garbage.
    gc.set_threshold(100_000)
    # A summary has signs such as ± that not every terminal or pipe can encode.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="Folder for the report.", file_okay=False)] = Path("priorscope-demo"),
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Seed of the random streams.")] = 0,
) -> None:
    """Analyse the bundled Windsor house prices, and write the report."""
    with reported():
        from priorscope.reports.output import check_destination

        check_destination(out)
        from priorscope.cli.demo import run_demo

        converged = run_demo(out, seed)
    if not converged:
        stop(Exit.UNRESOLVED, "A result is unresolved. The report says why.")


@app.command()
def init(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A CSV, TSV, Excel, Stata or Parquet file.")],
    formula: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help='Such as "price ~ lotsize + C(region)". Repeat it for a system.'),
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A built-in model.  [default: linear, or sur for several formulas]")
    ] = None,
    model_option: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A key of [model], such as conjugate=true.")
    ] = None,
    data_option: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="A key of [data], such as incomplete=drop."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The study file to write.", dir_okay=False)] = Path("study.toml"),
    force: Annotated[bool, typer.Option("--force", help="Replace that file if it exists.")] = False,
    debug: Debug = False,
) -> None:
    """Write a commented study that runs as it is."""
    with reported(debug):
        if out.suffix.lower() != ".toml":
            raise ValueError(f"--out must name a .toml file; got {out}.")
        if out.exists() and not force:
            raise ValueError(f"{out} exists. Choose another name with --out, or replace it with --force.")
        reading, options = _settings(data_option), _settings(model_option)
        formulas = formula or []
        from priorscope.study.starter import write_starter

        try:
            write_starter(out, data, reading, model or ("sur" if len(formulas) > 1 else "linear"), formulas, options)
        except (ValueError, TypeError) as error:
            message = str(error).removeprefix(f"{out.name}: ")
            for section, in_doubt in (("data", " = " in message), ("model", not formulas)):
                if message.startswith(f"[{section}]") and in_doubt:
                    message += f"\nWith init, give such a key as --{section}-option KEY=VALUE."
            raise ValueError(message) from error
    typer.echo(f"Wrote {out}. Put your prior and claims in it, then:\n  priorscope run {shlex.quote(str(out))}")


def _settings(pairs: list[str] | None) -> dict[str, Any]:
    """``KEY=VALUE`` pairs. A value is read as TOML, or else as a string, which spares it a second set of quotes."""
    settings = {}
    for pair in pairs or []:
        key, equals, value = (part.strip(" ") for part in pair.partition("="))
        if not equals:
            raise ValueError(f"An option looks like KEY=VALUE; got {pair!r}.")
        try:
            settings[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            settings[key] = value
    return settings


@app.command()
def describe(
    study: StudyFile,
    everything: Annotated[bool, typer.Option("--all", help="List every element of long arrays.")] = False,
    debug: Debug = False,
) -> None:
    """List a study's hyperparameters and quantities."""
    with reported(debug):
        from priorscope.study.schema import read_study

        contents = read_study(study)
        from priorscope.study.describe import describe as describe_model
        from priorscope.study.prepare import build_subject

        subject = build_subject(contents)
        typer.echo(f"{subject}\n\n{describe_model(subject.model, everything=everything)}")


@app.command()
def run(
    study: StudyFile,
    out: Annotated[
        Path | None, typer.Option(help="Folder for the report.  [default: STUDY-report, beside the study]")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Replaces the study's seed.")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no summaries and no progress.")] = False,
    checkpoint: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Keep the fits here, for later runs too.  [default: in the report's folder, until it is written]",
            file_okay=False,
        ),
    ] = None,
    devices: Annotated[int | None, typer.Option(metavar="N", help="Devices per process.  [default: every GPU]")] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Send the fits to Slurm, as array jobs.")] = False,
    slurm_option: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="An option of sbatch, such as gres=gpu:1. It implies --slurm."),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="The most tasks in an array job.  [default: 16]")
    ] = None,
    debug: Debug = False,
) -> None:
    """Run a study, and write its report. If it is stopped, the same command goes on where it was.

    \b
    Exit codes:
      0    Finished. A claim that fails or flips is a finding, not an error.
      1    Could not finish, as when the disk is full.
      2    Wrong input; the message says what to change.
      3    The report was written, but something in it is unresolved.
      130  Interrupted.
    """
    with reported(debug):
        import priorscope as ps

        out, executor = out or study.with_name(f"{study.stem}-report"), None
        if slurm or slurm_option:
            options = _settings(slurm_option)
            executor = ps.slurm(options.pop("folder", out / "slurm"), **options)
        elif jobs is not None:
            raise ValueError("--jobs is the size of Slurm's array jobs. Add --slurm; one machine uses all its cores.")
        echo = (lambda text: None) if quiet else typer.echo
        with ps.compute(executor=executor, jobs=jobs, checkpoint=checkpoint, devices=devices):
            finished = ps.run_study(study, out, seed=seed, progress=False if quiet else None, echo=echo)
    typer.echo(finished.report if quiet else f"\nReport: {finished.report}")
    if not finished.converged:
        stop(Exit.UNRESOLVED, f"Unresolved: {'; '.join(finished.unresolved)}. The report says why.")
