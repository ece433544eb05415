"""B1: the variance of the Jacobian against the plain score covariance, and its cost against a fit."""

import harness

SEEDS, DRAWS = 32, 4096


def measure(name):
    import numpy as np
    import problems

    import priorscope as ps

    model = {
        "regression": lambda: ps.from_numpyro(problems.regression, problems.windsor()),
        "logit": lambda: ps.from_numpyro(problems.logit, problems.logit_data(1000, 8)),
        "eight schools": lambda: ps.from_numpyro(problems.eight_schools),
    }[name]()

    def jacobian(seed=0, estimator="auto"):
        return ps.sensitivity(model, draws=DRAWS, estimator=estimator, seed=seed).data

    ranked = ~jacobian()["structural"].values
    yield {}
    ours, plain = (
        np.array([jacobian(seed, estimator)["jacobian"].values[:, ranked] for seed in range(SEEDS)])
        for estimator in ("auto", "plain")
    )
    ratios = plain.var(0) / ours.var(0)
    gap = (ours.mean(0) - plain.mean(0)) / np.sqrt((ours.var(0, ddof=1) + plain.var(0, ddof=1)) / SEEDS)
    ps.fit(model, DRAWS // 4)
    yield {
        "ratios": [np.median(ratios), ratios.min()],
        "gap": np.sqrt(np.mean(gap**2)),
        "warm": harness.timed(jacobian, 9)[0],
        "fit": harness.timed(lambda: ps.fit(model, DRAWS // 4), 9)[0],
    }


def main():
    rows = []
    for name in ("regression", "logit", "eight schools"):
        found = harness.in_process("jacobian", "measure", name)
        rows.append(
            {
                "Model": name,
                "Median variance ratio": found["ratios"][0],
                "Worst entry": found["ratios"][1],
                "RMS z between estimators": found["gap"],
                "Whole process, s": found["whole"],
                "Warm, s": found["warm"],
                "Warm cost over a fit": found["warm"] / found["fit"],
                "Peak MB": found["peak"],
            }
        )
    harness.show("B1: Jacobian", rows)
