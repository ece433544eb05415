"""Run a page of the manual as a reader would: its code blocks in order, in the working folder."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest import mock

import typer
import zoo
from typer.testing import CliRunner

from priorscope.cli.main import app

PAGES = [zoo.ROOT / "README.md", *sorted((zoo.ROOT / "docs").glob("*.md"))]
_SHOWN_ONLY = {"", "text"}  # such as an example's output


def blocks(page):
    """The language and the code of each block."""
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if language not in _SHOWN_ONLY]


def run_page(page):
    """The names that the page's Python leaves. A study is run by the page's next block, or else here."""
    names, found = {"__name__": "__main__"}, blocks(page)
    for (language, code), (following, _) in zip(found, [*found[1:], ("", "")], strict=True):
        if language in ("python", "py"):
            _run_python(code, names)
        elif language == "toml":
            Path("study.toml").write_text(code, "utf-8")
            if following != "sh":
                _run_command(["run", "study.toml"])
        elif language == "latex":
            for name in re.findall(r"\\(?:input|includegraphics)[^{]*\{(.*?)\}", code):
                assert any(Path().glob(f"{name}.*")), name
        else:
            assert language == "sh", f"No test runs a block of {language}."
            for line in code.replace("\\\n", " ").splitlines():
                for step in line.split(" && "):
                    if words := shlex.split(step, comments=True):
                        run_step(words)
    results = [value for value in names.values() if not isinstance(value, type) and hasattr(value, "converged")]
    assert all(result.converged for result in results)
    return names


def _run_python(code, names):
    program = compile(code, "<manual>", "exec")
    if file := re.match(r"# (\w+\.py)\n", code):
        Path(file[1]).write_text(code, "utf-8")
    elif "ps.slurm(" not in code:  # that needs a cluster
        exec(program, names)


def _run_command(arguments):
    """In this process, so that the command and the library share their compiled programs."""
    with mock.patch.object(os, "environ", os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}):
        run = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert run.exit_code == 0, run.output


def run_step(words):
    """Run a shell command. Of one that installs, tests, times or needs a cluster, check the names that it uses."""
    match words:
        case ["python", "-c", code]:
            exec(code, {})
        case ["priorscope", command, *options] if any(option.startswith("--slurm") for option in options):
            typer.main.get_command(app).commands[command].make_context(command, options)
        case ["priorscope", *arguments]:
            _run_command(arguments)
        case ["pip", "install", *wanted]:
            extras = tomllib.loads((zoo.ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
            assert all(
                {*listed.split(",")} <= extras.keys() for listed in re.findall(r"\[(.*?)\]", " ".join(wanted))
            ), words
        case ["python3", "-m", "venv", _] | [".", ".venv/bin/activate"]:
            pass
        case ["python", "-m", "pytest", *rest] | ["sbatch", *rest]:
            assert all((zoo.ROOT / word).exists() for word in rest if "/" in word), words
        case ["python", script, *options]:
            assert (zoo.ROOT / script).is_file(), script
            if flags := {option.partition("=")[0] for option in options if option.startswith("--")}:
                usage = subprocess.check_output([sys.executable, zoo.ROOT / script, "--help"], text=True)
                assert flags <= set(re.findall(r"--[\w-]+", usage)), words
        case [script, *rest]:
            assert os.access(zoo.ROOT / script, os.X_OK), f"No test runs {words}."
            if rest[:1] == ["python"]:
                run_step(rest)
