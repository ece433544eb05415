"""Time a function of a benchmark in a process of its own, and print the results."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

# The exact references live with the tests, and the simulated supermarket with the experiments.
PATHS = [str(Path(__file__).parents[1] / folder) for folder in ("src", "benchmarks", "tests", "experiments")]


def in_process(module: str, function: str, *args: object) -> dict:
    """The dict that ``module.function(*args)`` yields, with the ``whole`` time and ``peak`` memory added.

    The function is a generator. ``whole`` runs from the start of the process to its first yield, so imports
    and compilation count; later yields hold warm timings and accuracy checks.
    """
    code = (
        f"import json, time, {module}\n"
        f"for part in {module}.{function}(*{args!r}):\n"
        "    print(json.dumps(part | {'clock': time.time()}), flush=True)"
    )
    start = time.time()
    output, peak = run([sys.executable, "-c", code])
    parts = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    merged = {name: value for part in parts for name, value in part.items()}
    return merged | {"whole": parts[0]["clock"] - start, "peak": peak}


def environment() -> dict[str, str]:
    """For a process that measures this checkout, with no compilation cache."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(PATHS), "JAX_ENABLE_COMPILATION_CACHE": "false"}


def run(command: list[str]) -> tuple[str, float]:
    """The output of a command and its peak memory in MB, with no compilation cache."""
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return output, usage.ru_maxrss / 1024


def timed(call, repeats: int = 1) -> tuple[float, object]:
    """The median time of ``call()``, and its last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return sorted(times)[repeats // 2], result


def show(title: str, rows: list[dict]) -> None:
    """Print rows as a Markdown table."""

    def cell(value: object) -> str:
        return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}") if isinstance(value, float) else str(value)

    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, ["---"] * len(columns), *([cell(row.get(name, "")) for name in columns] for row in rows)]
    print(f"\n### {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines), flush=True)


def compare(case: str, ours: dict, baseline: dict, name: str) -> list[dict]:
    """A row for each side, and one of the baseline's times over ours."""
    columns = {"fits": "Fits", "error": "Error", "whole": "Whole process, s", "warm": "Warm, s", "peak": "Peak MB"}
    ratios = {key: baseline[key] / ours[key] for key in ("whole", "warm") if key in ours and key in baseline}
    return [
        {"Case": case, "Method": method} | {title: found[key] for key, title in columns.items() if key in found}
        for method, found in (("priorscope", ours), (name, baseline), ("ratio", ratios))
    ]
