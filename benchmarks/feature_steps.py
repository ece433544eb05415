"""One job of ``features``, in a process of its own: its steps in turn, each printed as a line of JSON.

A step is printed before it starts too, as having passed the limit, which is what stands if the kernel ends it.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

STARTUP = {
    "`import priorscope`": ["-c", "import priorscope"],
    "`priorscope --help`": ["-m", "priorscope", "--help"],
    "Importing `ps.fit` and `ps.models.linear`": ["-c", "import priorscope as ps; ps.fit, ps.models.linear"],
    "Importing JAX, NumPyro and xarray alone": ["-c", "import jax, numpyro, xarray"],
}
# In the order of running, with the dearest last, as a job ends at the first step that passes the limit.
VERBS = ("build", "fit", "sensitivity", "predict", "evidence", "manifold", "report", "check")
OTHER_VERBS = (
    *("read_table", "load", "power_scaling", "reweight", "predictive_check", "compare", "with_hyperprior"),
    *("posterior_function", "sweep", "explore", "spectrum", "empirical_bayes"),
)
EXIT_CODES = {0: "ok", 2: "refused", 3: "unresolved", -signal.SIGPROF: "limit", -signal.SIGALRM: "limit"}


def arm(limit):
    """Have the kernel end this process after that many CPU seconds, or if it hangs. Zero disarms."""
    signal.setitimer(signal.ITIMER_PROF, limit)
    signal.setitimer(signal.ITIMER_REAL, 6 * limit)


def in_library(call, limit):
    wall, cpu, result, outcome = time.perf_counter(), time.process_time(), None, {"status": "ok"}
    arm(limit)
    try:
        result = call()
        outcome["status"] = "ok" if getattr(result, "converged", True) else "unresolved"
    except Exception as error:
        status = "refused" if type(error) is ValueError else "failed"
        outcome = {"status": status, "note": f"{type(error).__name__}: {error}"[:200]}
    arm(0)
    times = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    return outcome | times | {"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}, result


def in_shell(arguments, limit, folder):
    """As a whole process, with a compilation cache that starts empty."""
    cached = {"JAX_ENABLE_COMPILATION_CACHE": "true", "JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}
    wall, streams = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, *arguments], cwd=folder, env=os.environ | cached, preexec_fn=lambda: arm(limit), **streams
    ) as process:
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    status = EXIT_CODES.get(os.waitstatus_to_exitcode(status), "failed")
    times = {"wall": time.perf_counter() - wall, "cpu": usage.ru_utime + usage.ru_stime}
    note = {} if status == "ok" else {"note": errors.strip().rpartition("\n")[2][:200]}
    return {"status": status, **times, "peak": usage.ru_maxrss / 1024, **note}, None


def library_calls(case, size, folder, done):
    """Each verb as a function of its seed. ``done`` holds the results so far."""
    import feature_cases
    import jax
    import numpy as np
    from numpyro.distributions import LogNormal

    import priorscope as ps
    from priorscope.analyses.ruler import Ruler

    data = feature_cases.simulate(case, size)
    if feature_cases.CASES[case].every_verb:
        data.to_csv(folder / "data.csv", index=False)

    def statistics():
        return done["sensitivity"].sensitive().index[:5].tolist()

    def region():
        """The two most influential hyperparameters, by a standard unit either way."""
        model, labels = done["build"], done["sensitivity"].influential().index[:2]
        reach = np.ones(len(labels))
        return Ruler(model).box([model.space.indices(label).item() for label in labels], -reach, reach)

    def priors(count):
        return {label: np.linspace(*ends, count) for label, ends in region().items()}

    def corners():
        return [{label: ends[side] for label, ends in region().items()} for side in (0, 1)]

    def claim():
        found = done["sensitivity"].data.sel(statistic=statistics()[0])
        return f"{statistics()[0]} > {float(found['value'] - found['unit'] / 2)}"

    @cache
    def hierarchy():
        label = next(label for label in done["build"].space.labels if ".scale" in label)
        centre = np.log(done["build"].theta[done["build"].space.indices(label).item()])
        return ps.with_hyperprior(done["build"], {label: LogNormal(centre, 0.5)})

    @cache
    def function():
        return ps.posterior_function(done["build"], statistics())

    def gradient(seed):
        with jax.enable_x64(True):
            return jax.block_until_ready(jax.grad(lambda prior: function()(prior).sum())(done["build"].prior))

    def rivals():
        return {"own": done["fit"], "rival": done["build"].with_prior(corners()[0])}

    def reported():
        return [done[name] for name in ("fit", "sensitivity", "manifold") if name in done]

    return {
        "build": lambda seed: feature_cases.build(case, data),
        "fit": lambda seed: ps.fit(done["build"], seed=seed),
        "sensitivity": lambda seed: ps.sensitivity(done["build"], seed=seed),
        "predict": lambda seed: ps.predict(done["fit"], seed=seed),
        "evidence": lambda seed: ps.evidence(done["build"], seed=seed),
        "manifold": lambda seed: ps.manifold(done["build"], region(), statistics(), seed=seed),
        "report": lambda seed: ps.report(*reported(), out=folder / f"report{seed}"),
        "check": lambda seed: ps.check(done["build"], claim(), region(), seed=seed),
        "read_table": lambda seed: ps.read_table(folder / "data.csv").shape,
        "load": lambda seed: ps.load(done["fit"].save(folder / "fit.nc")),
        "power_scaling": lambda seed: ps.power_scaling(done["fit"], seed=seed),
        "reweight": lambda seed: ps.reweight(done["fit"], priors(16), statistics(), seed=seed),
        "predictive_check": lambda seed: ps.predictive_check(done["fit"], seed=seed),
        "compare": lambda seed: ps.compare(rivals(), seed=seed),
        "with_hyperprior": lambda seed: ps.fit(hierarchy(), seed=seed),
        "posterior_function": gradient,
        "sweep": lambda seed: ps.sweep(done["build"], priors(16), statistics(), seed=seed),
        "explore": lambda seed: ps.explore(done["build"], statistics(), seed=seed),
        "spectrum": lambda seed: ps.spectrum(done["build"], corners(), statistics(), seed=seed),
        "empirical_bayes": lambda seed: ps.empirical_bayes(done["build"], region(), seed=seed),
    }


def command_lines(case, size, folder):
    """``init`` writes the study that a new user would run. That of a model in Python asks only for its derivatives."""
    import feature_cases

    feature_cases.simulate(case, size).to_csv(folder / "data.csv", index=False)
    model, lines = feature_cases.CASES[case].model, {name: [name, "study.toml"] for name in ("describe", "run")}
    if callable(model):
        section = f"file = {json.dumps(feature_cases.__file__)}\nname = {json.dumps(model.__name__)}"
        (folder / "study.toml").write_text(f'[data]\nfile = "data.csv"\n[model]\n{section}\n')
    else:
        options = dict(model)
        formulas = options.pop("formulas", None) or ([options.pop("formula")] if "formula" in options else [])
        lines["init"] = ["init", "data.csv", "--force", f"--model={feature_cases.model_name(case)}"]
        lines["init"] += [f"--formula={formula}" for formula in formulas]
        lines["init"] += [f"--model-option={key}={json.dumps(value)}" for key, value in options.items()]
    return {name: ["-m", "priorscope", *line] for name, line in lines.items()}


def run_job(route, case, size, steps, limit, allowance, folder):
    """No step starts after ``allowance`` seconds, and one that took over half the limit is not repeated."""
    deadline, done = time.monotonic() + allowance, {}
    if route == "startup":
        lines = STARTUP | {"demo": ["-m", "priorscope", "demo"]}
    elif route == "command":
        lines = command_lines(case, size, folder)
    else:
        import priorscope as ps

        calls = library_calls(case, size, folder, done)
        for name in ("models", *steps):
            getattr(ps, name, None)  # imports have their own row
    for step in steps:
        for seed, call in enumerate(("cold",) if step in ("init", "describe", "report") else ("cold", "warm")):
            if time.monotonic() > deadline:
                return
            head = {"step": step, "call": call}
            print(json.dumps(head | {"status": "limit", "limit": limit}), flush=True)
            if route == "library":
                found, result = in_library(lambda: calls[step](seed), limit)  # noqa: B023
            else:
                found, result = in_shell(lines[step], limit, folder)
            print(json.dumps(head | {"limit": limit} | found), flush=True)
            if found["status"] not in ("ok", "unresolved"):
                if step in ("build", "fit", "sensitivity", "init"):
                    return
                break
            done.setdefault(step, result)
            if found["cpu"] > limit / 2:
                break


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    os.sched_setaffinity(0, {job.pop("core")})
    run_job(**job | {"folder": Path(job["folder"])})
