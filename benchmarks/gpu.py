"""B6, and the check that a GPU and the CPU agree: ``python benchmarks/gpu.py``.

``--rehearse`` runs the same code at toy sizes on whatever JAX has, and its times mean nothing.
"""

import argparse
import sys

import harness
import numpy as np

WORKLOADS = ("logit", "demand", "VAR")
COUNTS, CROSSING, REHEARSED = (1024, 16384), (1, 4, 16, 64, 256), (4,)
# Independent draws enough for our default error of 0.02 sd, after NumPyro's usual warm-up halved.
WARMUP, DRAWS = 500, 2500
LOOPED, MOST_MAPPED = 3, 1024  # fits of the baselines that are timed; the rest are extrapolated


def workload(name, count):
    """A model, ``count`` priors, and the statistics."""
    import priorscope as ps

    if name == "logit":
        import problems

        model, label = ps.from_numpyro(problems.logit, problems.logit_data(1000, 25)), "beta.scale"
    elif name == "demand":
        import demand

        model, label = demand.build(), "gamma.scale"
    else:
        quarters = ps.datasets.us_macro()[["infl", "unemp", "tbilrate"]].iloc[1:]
        model, label = ps.models.bvar(quarters, 4, shrinkage="independent", horizon=1), "tightness"
    entries = model.space.indices(label)
    factors = np.exp(np.random.default_rng(0).uniform(-1, 1, (count, len(entries))))
    priors = {model.space.labels[at]: model.theta[at] * column for at, column in zip(entries, factors.T, strict=True)}
    return model, priors, f"mean({next(iter(model.density.shapes))})"


def ours(name, counts, platform):
    import jax

    jax.config.update("jax_platforms", platform)
    import priorscope as ps

    (model, priors, statistics), times = workload(name, max(counts)), {}
    for count in counts:
        some = {label: column[:count] for label, column in priors.items()}
        swept = ps.sweep(model, some, statistics).data
        yield {}
        times[count] = harness.timed(lambda some=some: ps.sweep(model, some, statistics, seed=1))[0]
    slopes = ps.sensitivity(model, statistics).data
    assert swept["ok"].all()
    assert slopes["ok"]
    found = {
        key: np.append(swept[kept][:64], slopes[slope]).tolist()
        for key, kept, slope in (("values", "value", "jacobian"), ("errors", "mcse", "jacobian_mcse"))
    }
    device = jax.devices()[0]
    held = (device.memory_stats() or {}).get("peak_bytes_in_use", 0) / 2**20
    yield {"times": times, "device": f"{jax.device_count()} {device.device_kind}", "held": held, **found}


def baseline(name, kind, count, warmup, draws):
    """Seconds a prior. Both kinds get our density, with its sufficient statistics, and a dense metric."""
    import blackjax
    import jax
    from numpyro.infer import MCMC, NUTS

    jax.config.update("jax_enable_x64", True)
    model, priors, _ = workload(name, count)
    thetas, start = model.space.assign(np.tile(model.theta, (count, 1)), priors), model.definition.start

    def log_density(theta, data):
        return lambda z: model.density.log_posterior(z, model.space.unflatten(theta), data)

    def numpyro_fit(key, theta, data):
        kernel = NUTS(potential_fn=lambda z: -log_density(theta, data)(z), dense_mass=True)
        chain = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
        chain.run(key, init_params=start)
        return chain.get_samples().mean(0)

    def blackjax_fit(key, theta, data):
        target, (first, second) = log_density(theta, data), jax.random.split(key)
        adaptation = blackjax.window_adaptation(blackjax.nuts, target, is_mass_matrix_diagonal=False)
        (state, tuned), _ = adaptation.run(first, start, num_steps=warmup)
        step = blackjax.nuts(target, **tuned).step

        def advance(state, key):
            return (state := step(key, state)[0]), state.position

        return jax.lax.scan(advance, state, jax.random.split(second, draws))[1].mean(0)

    keys, data = jax.random.split(jax.random.key(0), count), jax.device_put(model.data)
    fit = numpyro_fit if kind == "loop" else jax.vmap(blackjax_fit, (0, 0, None))
    calls = list(zip(keys, thetas, strict=True)) if kind == "loop" else [(keys, thetas)]
    compiled = jax.jit(fit).lower(*calls[0], data).compile()
    yield {}
    seconds, means = harness.timed(lambda: jax.device_get([compiled(*call, data) for call in calls]))
    assert np.isfinite(means).all()
    yield {"per prior": seconds / count}


def platform():
    import jax

    yield {"backend": jax.default_backend()}


def measure(name, rehearse):
    """Rows of timings, and one on the agreement."""
    small, large, effort = (REHEARSED, REHEARSED, (30, 20)) if rehearse else (CROSSING, COUNTS, (WARMUP, DRAWS))
    cpu = harness.in_process("gpu", "ours", name, small, "cpu")
    card = harness.in_process("gpu", "ours", name, sorted({*small, *large}), None)
    mapped = min(*large, MOST_MAPPED)
    peers = {
        kind: harness.in_process("gpu", "baseline", name, kind, count, *effort)
        for kind, count in (("loop", LOOPED), ("vmap", mapped))
    }
    rows = [
        {"Workload": name, "Priors": count, "Warm, s": card["times"][str(count)]}
        | {
            f"The {kind} over ours": peer["per prior"] * count / card["times"][str(count)]
            for kind, peer in peers.items()
        }
        for count in large
    ]
    per_prior = cpu["times"][str(small[-1])] / small[-1]
    ahead = [count for count, taken in card["times"].items() if taken < cpu["times"].get(count, per_prior * int(count))]
    gaps = np.abs(np.subtract(card["values"], cpu["values"])) - 1e-9 * np.abs(cpu["values"])
    worst = float(np.max(gaps.clip(0) / np.hypot(card["errors"], cpu["errors"]).clip(1e-300)))
    return rows, {
        "Workload": name,
        "Devices": card["device"],
        "Largest gap to the CPU, standard errors": worst,
        "Passes the CPU at": ahead[0] if ahead else "none of these sizes",
        "First call as a whole process, s": card["whole"],
        "Peak MB on the device": card["held"],
    }


def main(rehearse=False, names=WORKLOADS):
    if not rehearse and harness.in_process("gpu", "platform")["backend"] == "cpu":
        print("\n### B6: GPU\n\nNot measured: JAX finds no GPU.")
        return False
    agreements = []
    for name in names:
        rows, agreement = measure(name, rehearse)
        harness.show(f"B6: {name}" + ", a rehearsal" * rehearse, rows)
        agreements.append(agreement)
    harness.show("The GPU beside the CPU", agreements)
    # Thousands of numbers are compared, each with an error that is itself estimated.
    return all(row["Largest gap to the CPU, standard errors"] < 5 for row in agreements)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--only", choices=WORKLOADS, action="append")
    arguments = parser.parse_args()
    sys.exit(
        0 if main(arguments.rehearse, arguments.only or WORKLOADS) else "There is no GPU, or it disagrees with the CPU."
    )
