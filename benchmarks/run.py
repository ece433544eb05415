"""Run the benchmarks, each beside its baseline: ``python benchmarks/run.py [B1 B2 ...]``."""

import argparse
import os
import platform
import sys
from importlib import import_module
from importlib.metadata import version

import harness

BENCHMARKS = {
    "B1": "jacobian",
    "B2": "any_model",
    "B3": "demand",
    "B4": "many_dimensions",
    "B6": "gpu",
    "B7": "long_sweep",
    "B8": "first_answer",
    "bma": "bma",
    "choice": "choice",
    "features": "features",
    "flip": "flip",
    "lindley": "lindley",
    "regression": "regression",
    "var": "var",
    "state-space": "state_space",
    "volatility": "volatility",
    "panel": "panel",
    "multivariate": "multivariate",
    "flexible": "flexible",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; all by default")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - BENCHMARKS.keys():
        parser.error(f"unknown benchmark {', '.join(sorted(unknown))}; choose from {', '.join(BENCHMARKS)}")
    sys.path += harness.PATHS
    packages = ", ".join(f"{name} {version(name)}" for name in ("priorscope", "jax", "numpyro", "blackjax"))
    print(f"{packages}; Python {platform.python_version()}; {len(os.sched_getaffinity(0))} {platform.machine()} cores")
    for name in names:
        import_module(BENCHMARKS[name]).main()
