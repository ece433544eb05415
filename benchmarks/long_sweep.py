"""B7 in priors: time and memory as a sweep grows to 100,000, and what a checkpoint costs."""

import tempfile

import harness
import numpy as np

# Priors, whether the model is sampled, and whether there is a checkpoint.
RUNS = [
    (10_000, True, False),
    (10_000, True, True),
    (100_000, True, True),
    (10_000, False, False),
    (100_000, False, False),
]


def ours(count, sampled, stored):
    import priorscope as ps

    formula = "price ~ lotsize + bedrooms + bathrooms + stories"
    model = ps.models.linear(formula, ps.datasets.windsor(), conjugate=not sampled)
    scales = model.prior["beta.scale"][2] * np.geomspace(0.01, 1, count)
    ps.sweep(model, {"beta.scale[bedrooms]": scales[:2]})
    with tempfile.TemporaryDirectory() as folder, ps.compute(checkpoint=folder if stored else None):
        warm, swept = harness.timed(lambda: ps.sweep(model, {"beta.scale[bedrooms]": scales}))
    assert swept.converged
    yield {"warm": warm, "result": swept.data.nbytes / 2**20}


def main():
    rows = []
    for count, sampled, stored in RUNS:
        found = harness.in_process("long_sweep", "ours", count, sampled, stored)
        rows.append(
            {
                "Model": "Gibbs" if sampled else "Closed form",
                "Priors": f"{count:,}",
                "Checkpoint": "yes" if stored else "no",
                "Warm, s": found["warm"],
                "Peak MB": found["peak"],
                "The result's MB": found["result"],
            }
        )
    harness.show("B7: the Windsor regression at many priors", rows)
