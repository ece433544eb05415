"""Time every model and every verb, through the library and the command, and rank the gaps.

A job is one process on one core. Each is appended to a file when it ends, and a later run does only the jobs that the
file lacks. Run this module itself to choose cases, steps and limits.
"""

import argparse
import compileall
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
from feature_cases import CASES
from feature_steps import OTHER_VERBS, STARTUP, VERBS

ROOT = Path(__file__).parents[1]
SIZES = ("small", "large")
# In CPU seconds, for small and large inputs. Growth with the rows should be linear at most.
TARGETS, MOST_MB = {"cold": (10, 20), "warm": (2, 10), "command": (20, 30)}, 2000
SMALL_ONLY = {"evidence", "report", "check"}  # to keep within the time, but for a case with every verb
MAY_REFUSE = {"evidence"}  # under an improper prior, or an estimated likelihood
GAPS_SHOWN = 20


def plan(options):
    """The steps of each job, by its route, case and size. What the budget may cut comes last."""
    jobs = {("startup", "", "small"): [*STARTUP, "demo"]}
    for route, size in (("library", "small"), ("command", "small"), ("command", "large"), ("library", "large")):
        for name, case in CASES.items():
            whole = case.every_verb or options.everything
            if route == "library":
                usual = [verb for verb in VERBS if size == "small" or verb not in SMALL_ONLY]
                jobs[route, name, size] = [*VERBS[:-1], *OTHER_VERBS, VERBS[-1]] if whole else usual
            elif whole or (size == "small" and "," not in name):
                jobs[route, name, size] = [*["init"] * (not callable(case.model)), *["describe"] * whole, "run"]
    return {
        job: [step for step in steps if not options.steps or step in ("build", "init", *options.steps)]
        for job, steps in jobs.items()
        if all(job[at] in chosen for at, chosen in enumerate((options.routes, options.cases, options.sizes)) if chosen)
    }


def run_job(job, steps, limit, allowance, core):
    """What the job's process printed last for each call."""
    with tempfile.TemporaryDirectory() as folder:
        request = dict(zip(("route", "case", "size"), job, strict=True))
        request |= {"steps": steps, "limit": limit, "allowance": allowance, "core": core, "folder": folder}
        command = [sys.executable, str(ROOT / "benchmarks" / "feature_steps.py"), json.dumps(request)]
        process = subprocess.run(command, env=harness.environment(), capture_output=True, text=True)
    lines = [json.loads(line) for line in process.stdout.splitlines() if line.startswith('{"step"')]
    calls = list({(line["step"], line["call"]): line for line in lines}.values())
    if process.returncode not in (0, -signal.SIGPROF, -signal.SIGALRM):
        last = calls.pop() if calls else {"step": steps[0], "call": "cold"}
        note = f"exit code {process.returncode}: {process.stderr.strip()[-200:]}"
        calls.append(last | {"status": "failed", "note": note})
    return calls


def run_jobs(jobs, options):
    cores, waiting = sorted(os.sched_getaffinity(0)), deque(jobs.items())
    deadline, lock = time.monotonic() + 60 * options.minutes, threading.Lock()

    def usual_seconds(job, steps):
        return len(steps) * (12 if job[0] == "command" else 5 if job[2] == "large" else 3)

    def work(core):
        while (left := deadline - time.monotonic()) > 0:
            with lock:
                if not waiting:
                    return
                pace = left * len(cores) / sum(usual_seconds(*entry) for entry in waiting)
                job, steps = waiting.popleft()
            # Most jobs need less than their share of the time that is left, so a dear one may have more.
            allowance = min(max(1.7 * pace * usual_seconds(job, steps), options.limit), left)
            start = time.monotonic()
            limit = options.limit * (1 if job[0] == "library" else 1.5)
            calls = run_job(job, steps, limit, allowance, core)
            with lock, options.results.open("a") as file:
                file.write(json.dumps({"job": job, "calls": calls}) + "\n")
            print(f"{' '.join(job)}: {time.monotonic() - start:.0f} s; {len(waiting)} to go", file=sys.stderr)

    options.results.parent.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(ROOT / "src", quiet=1)  # as an installer would
    with ThreadPoolExecutor(len(cores)) as pool:
        list(pool.map(work, cores))


def read_results(path):
    """The latest calls of each job, by step and by cold or warm."""
    records = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {tuple(each["job"]): {(call["step"], call["call"]): call for call in each["calls"]} for each in records}


def seconds(call):
    if call["status"] not in ("ok", "unresolved"):
        return f"**>{call['limit']:g}**" if call["status"] == "limit" else call["status"]
    text = f"{call['cpu']:.{2 if call['cpu'] < 0.995 else 1 if call['cpu'] < 9.95 else 0}f}"
    return text if call["status"] == "ok" else f"**{text}?**"


def cell(job, step, jobs, results):
    calls = [results[job][step, call] for call in ("cold", "warm") if (step, call) in results.get(job, {})]
    return " / ".join(map(seconds, calls)) or ("–" if step in jobs.get(job, ()) else "")


def peak(results, *jobs):
    return max((call.get("peak", 0.0) for job in jobs for call in results.get(job, {}).values()), default=0.0) or ""


def show_tables(jobs, results):
    print("\nCPU seconds on one core, cold / warm. `>` passed the limit, `?` is unresolved, and `–` was not reached.")
    if (job := ("startup", "", "small")) in jobs:
        rows = [{"Whole process": step, "Seconds": cell(job, step, jobs, results)} for step in jobs[job]]
        peaks = ({"Peak MB": results.get(job, {}).get((step, "cold"), {}).get("peak", "")} for step in jobs[job])
        harness.show("Starting", [row | more for row, more in zip(rows, peaks, strict=True)])
    for size in SIZES:
        rows = []
        for name in dict.fromkeys(job[1] for job in jobs if job[2] == size and job[1]):
            library, command = ("library", name, size), ("command", name, size)
            row = {"Model": name, "Rows": f"{CASES[name].rows[size == 'large']:,}"}
            row |= {step: cell(library, step, jobs, results) for step in VERBS}
            row |= {f"Command's {step}": cell(command, step, jobs, results) for step in ("init", "run")}
            rows.append(row | {"Peak MB": peak(results, library, command)})
        if rows:
            used = [column for column in rows[0] if any(row[column] for row in rows)]
            harness.show(f"Every model, on {size} inputs", [{column: row[column] for column in used} for row in rows])
    routes = dict.fromkeys(OTHER_VERBS, "library") | {"describe": "command"}
    columns = dict.fromkeys(job[1:] for job, steps in jobs.items() if routes.keys() & steps)
    if columns:
        rows = [
            {"Verb": step} | {", ".join(column): cell((route, *column), step, jobs, results) for column in columns}
            for step, route in routes.items()
        ]
        harness.show("The other verbs", rows)


def gaps(job, calls, results):
    """Each way in which the job's calls miss, with how badly: what gives no answer, then multiples of a target."""
    route, name, size = job
    for (step, kind), call in calls.items():
        target, status = TARGETS[kind if route == "library" else "command"][size == "large"], call["status"]
        if status == "limit":
            yield (1, call["limit"] / target), step, f"{kind}: over {call['limit']:g} s, against {target:g}"
        elif status != "ok":
            if not (status == "refused" and step in MAY_REFUSE):
                yield (2 + (status != "unresolved"), 0), step, f"{status} {' '.join(call.get('note', '').split())}"
        else:
            yield (0, call["cpu"] / target), step, f"{kind}: {call['cpu']:.1f} s, against {target:g}"
            small = results.get((route, name, "small"), {}).get((step, kind), {})
            if size == "large" and kind == "warm" and call["cpu"] > 1 and "cpu" in small:
                growth, rows = call["cpu"] / small["cpu"], CASES[name].rows[1] / CASES[name].rows[0]
                yield (0, growth / rows), step, f"{growth:.1f} times the time for {rows:.3g} times the rows"
    if heavy := [call for call in calls.values() if call.get("peak", 0) > MOST_MB]:
        yield (0, heavy[0]["peak"] / MOST_MB), heavy[0]["step"], f"{heavy[0]['peak']:,.0f} MB"


def show_gaps(jobs, results):
    found = [(*gap, job) for job in jobs for gap in gaps(job, results.get(job, {}), results) if gap[0] > (0, 1)]
    worst = {(job, step): (rank, text) for rank, step, text, job in sorted(found)}
    rows = [
        {"Model": job[1], "Input": job[2], "Step": step, "Gap": text.replace("|", "/")}
        for (job, step), (_, text) in sorted(worst.items(), key=lambda entry: entry[1][0], reverse=True)
    ]
    if rows:
        harness.show(f"The worst of {len(rows)} gaps", rows[:GAPS_SHOWN])
    timed = [call for job in jobs for call in results.get(job, {}).values() if "cpu" in call]
    cpu, wall = (sum(call[clock] for call in timed) for clock in ("cpu", "wall"))
    print(f"\n{len(timed)} calls finished, in {cpu:,.0f} s of CPU and {wall:,.0f} s of wall time.")
    if lacking := jobs.keys() - results.keys():
        print(f"{len(lacking)} jobs have not run. Run the command again for them.")


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), metavar="CASE", help="; ".join(CASES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES)
    parser.add_argument("--routes", nargs="+", choices=["startup", "library", "command"])
    parser.add_argument("--steps", nargs="+", help="only these; most verbs read the results of fit and sensitivity")
    parser.add_argument("--everything", action="store_true", help="every verb and command, for every case and size")
    parser.add_argument("--limit", type=float, default=20, help="CPU seconds for a call; a command has half more")
    parser.add_argument("--minutes", type=float, default=24, help="for the whole run; 0 only shows the results")
    parser.add_argument("--again", action="store_true", help="repeat the jobs that have results")
    parser.add_argument("--results", type=Path, default=ROOT / "results" / "features.jsonl")
    options = parser.parse_args(arguments)
    jobs, known = plan(options), {} if options.again else read_results(options.results)
    if kept := jobs.keys() & known.keys():
        print(f"{len(kept)} of {len(jobs)} jobs are taken from {options.results}.", file=sys.stderr)
    run_jobs({job: steps for job, steps in jobs.items() if steps and job not in known}, options)
    results = read_results(options.results)
    show_tables(jobs, results)
    show_gaps(jobs, results)


if __name__ == "__main__":
    main(sys.argv[1:])
