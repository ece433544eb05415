"""The evidence estimators side by side on the Windsor houses, with the harmonic mean failing beside them.

    python experiments/harmonic_mean.py --out harmonic

The conjugate prior gives the exact answer. Widening the prior a hundredfold lowers the true evidence by about 23,
and the harmonic mean hardly notices, since it sees the prior only through the posterior's draws.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import priorscope as ps

SCALES = np.sqrt([2.4, 6e-7, 0.15, 0.6, 0.6])  # Koop's
METHODS = ["bridge", "chib", "gelfand-dey", "laplace-metropolis", "importance", "smc"]


def harmonic_mean(model, runs):
    """Its mean over independent runs of 4,000 draws, and the standard error that their spread suggests."""
    estimates = []
    for seed in range(runs):
        terms = ps.fit(model, seed=seed).extended("log_likelihood").draws["log_likelihood"]["price"]
        log_likelihood = terms.values.sum(-1).ravel()
        estimates.append(np.log(len(log_likelihood)) - special.logsumexp(-log_likelihood))
    return np.mean(estimates), np.std(estimates, ddof=1) / np.sqrt(runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("harmonic"))
    parser.add_argument("--quick", action="store_true", help="fewer runs, and two of the sound estimators")
    options = parser.parse_args()
    model = ps.models.linear(
        ps.datasets.WINDSOR_FORMULA, ps.datasets.windsor(), ps.datasets.WINDSOR_PRIOR, conjugate=True
    )
    rows = []
    for width in (1, 100):
        widened = model.with_prior({"beta.scale": width * SCALES})
        exact = ps.evidence(widened).data["log_evidence"].item()
        found = {"harmonic mean": harmonic_mean(widened, 4 if options.quick else 20)}
        for method in METHODS[:2] if options.quick else METHODS:
            data = ps.evidence(widened, method).data
            found[method] = data["log_evidence"].item(), data["mcse"].item()
        rows += [(width, exact, method, value - exact, se) for method, (value, se) in found.items()]
    table = pd.DataFrame(rows, columns=["prior width", "exact", "method", "error", "se"])
    options.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.out / "estimators.csv", index=False)
    print(table.to_string(index=False, float_format="{:.4f}".format))


if __name__ == "__main__":
    main()
