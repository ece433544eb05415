"""B5 and B7 for the VAR: effective draws a second on one core, and growth in periods and series.

Set ``PEER_PYTHON`` to the interpreter of an environment with ``impulso`` and ``bvar``. Without it, every baseline that
NUTS can stand in for is NUTS.
"""

import os
import pickle
import resource
import tempfile
from pathlib import Path

import harness
import numpy as np
import pandas as pd

LAGS, PERIODS, DRAWS, CHAINS = 4, 200, 4000, 4
# The series, the prior, whether responses and variance shares are computed too, and the peer with its draws.
CASES = [
    (3, "conjugate", False, "impulso", DRAWS),
    (3, "conjugate", True, "impulso", DRAWS),
    (20, "conjugate", False, "impulso", DRAWS),
    (3, "hierarchical", False, "impulso", DRAWS),
    (3, "independent", False, "bank_of_england", DRAWS),
    (20, "independent", False, "bank_of_england", 12),
    (3, "ssvs", False, "nuts", DRAWS),
]
_LEAST_DRAWS = 100  # fewer than this are counted as independent, which flatters their sampler
_SCORED = 200  # coefficients, at even spacing


def simulate(series, periods=PERIODS):
    random, values = np.random.default_rng(0), np.zeros((periods, series))
    for t in range(1, periods):
        shocks = random.normal(size=series) + random.normal()
        values[t] = 0.7 * values[t - 1] + 0.2 * np.roll(values[t - 1], 1) + shocks
    return pd.DataFrame(values).add_prefix("y")


def smallest_ess(arrays):
    """Over arrays shaped (chain, draw, ...)."""
    from arviz_stats import ess

    if arrays[0].shape[1] < _LEAST_DRAWS:
        return float(arrays[0].shape[1])
    flat = [array.reshape(*array.shape[:2], -1) for array in arrays]
    return min(
        float(ess(array[..., :: 1 + array.shape[-1] // _SCORED], chain_axis=0, draw_axis=1).min()) for array in flat
    )


def nuts(model):
    """NumPyro's NUTS with a dense metric on the model's own density, under one ``jit``."""
    import jax
    from numpyro.infer import MCMC, NUTS

    @jax.jit
    def sample(start, hypers, data):
        kernel = NUTS(potential_fn=lambda z: -model.density.log_posterior(z, hypers, data), dense_mass=True)
        mcmc = MCMC(kernel, num_warmup=500, num_samples=DRAWS, progress_bar=False)
        mcmc.run(jax.random.key(0), init_params=start)
        return mcmc.get_samples()

    with jax.enable_x64(True):
        compiled = sample.lower(*model.origin).compile()
        warm, draws = harness.timed(lambda: np.asarray(compiled(*model.origin)))
    return {"warm": warm, "ess": smallest_ess([draws[None]])}


def ours(with_peers):
    import priorscope as ps

    for at, (series, shrinkage, responses, peer, _) in enumerate(CASES):
        options = {} if responses else {"horizon": 0, "shocks": ["y0"]}
        model = ps.models.bvar(simulate(series), LAGS, shrinkage=shrinkage, **options)

        def fit(model=model):
            return ps.fit(model, DRAWS // CHAINS, CHAINS)

        first = harness.timed(fit)[0]
        warm, found = harness.timed(fit, 5 if series < 10 else 1)
        draws = [found.draws["posterior"][name].values for name in model.density.shapes]
        yield {f"ours {at}": {"first": first, "warm": warm, "ess": smallest_ess(draws)}}
        if peer == "nuts" or (not with_peers and series < 10 and not responses):
            yield {f"nuts {at}": nuts(model)}


def peers(python):
    jobs = {
        at: (peer, simulate(series).to_numpy().tolist(), LAGS, draws, shrinkage, responses)
        for at, (series, shrinkage, responses, peer, draws) in enumerate(CASES)
        if peer != "nuts"
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "jobs").write_bytes(pickle.dumps(list(jobs.values())))
        harness.run([python, str(Path(__file__).with_name("var_peers.py")), folder])
        saved = [dict(np.load(Path(folder, f"{place}.npz"))) for place in range(len(jobs))]
    return {
        f"{CASES[at][3]} {at}": {"warm": float(arrays.pop("warm")), "ess": smallest_ess(list(arrays.values()))}
        for at, arrays in zip(jobs, saved, strict=True)
    }


def growth(sizes):
    """From the data to one response and its derivative in the tightness, on 4,096 draws."""
    import priorscope as ps

    rows = []
    for series, periods in sizes:
        frame = simulate(series, periods)

        def analyse(frame=frame):
            model = ps.models.bvar(frame, LAGS, shocks=["y0"])
            return ps.sensitivity(model, "mean(irf[y1,y0,4])", hypers="tightness", draws=4096).data

        first, (warm, found) = harness.timed(analyse)[0], harness.timed(analyse)
        rows.append(
            {
                "Series": series,
                "Periods": periods,
                "Coefficients": series * (series * LAGS + 1),
                "First call, s": first,
                "Warm, s": warm,
                "Derivative's error, sd": found["scaled_mcse"].item(),
                "Peak MB so far": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
            }
        )
    yield {"rows": rows}


def main():
    cores, python = os.sched_getaffinity(0), os.environ.get("PEER_PYTHON")
    os.sched_setaffinity(0, {max(cores)})
    try:
        found = harness.in_process("var", "ours", bool(python)) | (peers(python) if python else {})
    finally:
        os.sched_setaffinity(0, cores)
    rows = []
    for at, (series, shrinkage, responses, peer, _) in enumerate(CASES):
        mine, name = found[f"ours {at}"], peer if f"{peer} {at}" in found else "nuts"
        row = {
            "Case": f"{series} series, {shrinkage}" + ", with responses" * responses,
            "First fit, s": mine["first"],
            "Warm fit, s": mine["warm"],
            "ESS/s": mine["ess"] / mine["warm"],
        }
        if theirs := found.get(f"{name} {at}"):
            rate = theirs["ess"] / theirs["warm"]
            row |= {"Baseline": name.replace("_", " "), "Its ESS/s": rate, "Ratio": row["ESS/s"] / rate}
        rows.append(row)
    harness.show(f"B5: VAR({LAGS}) on {PERIODS} periods, {DRAWS:,} draws, one core", rows)
    sizes = [(2, 200), (2, 2000), (2, 20_000), (20, 200), (20, 2000)]
    harness.show("B7: a VAR's growth in periods and series", harness.in_process("var", "growth", sizes)["rows"])


if __name__ == "__main__":
    main()
