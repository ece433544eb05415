"""B5 and B7 for state space models: effective draws a second against NumPyro's NUTS, and growth in the periods.

The baseline has the same priors, and a filter and solver written for each model. It draws no states, though ours does.
"""

import harness
import numpy as np
import rates

CASES = {
    "nile": "Local level, the Nile",
    "tvp": "Drifting regression, 500 periods, 4 terms",
    "dsge": "New Keynesian, 80 quarters",
}
# The baseline's one chain is long enough to pay off its warm-up, within the benchmark's time.
BASELINE_DRAWS = {"nile": 4000, "tvp": 1000, "dsge": 1000}
TRUTH = [2.4, 0.85, 1.9, 0.6, 0.4, 3.4, 0.59, 0.8, 0.97, 0.93, 0.19, 0.68, 0.19]


def regression_data(periods):
    import pandas as pd

    random = np.random.default_rng(0)
    x, steps = random.standard_normal((periods, 3)), random.standard_normal((periods, 3)) * [0.05, 0.02, 0]
    y = np.sum(x * (1 + steps.cumsum(0)), axis=1) + random.standard_normal(periods)
    return pd.DataFrame(x, columns=["a", "b", "c"]).assign(y=y)


def new_keynesian_system(theta):
    """The model's matrices by hand, solved by doubling. The states are y, pi, R, g, z and the last y."""
    import jax
    import jax.numpy as jnp

    tau, kappa, psi1, psi2, r, target, growth, rho_r, rho_g, rho_z, *sds = theta
    zero, a, b = [0.0] * 5, (1 - rho_r) * psi1, (1 - rho_r) * psi2
    ahead = jnp.array([[-1, -1 / tau, 0, 1, -1 / tau], [0, -1 / (1 + r / 400), 0, 0, 0], zero, zero, zero])
    now = jnp.array(
        [[1, 0, 1 / tau, -1, 0], [-kappa, 1, 0, kappa, 0], [-b, -a, 1, b, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1]]
    )
    past = -jnp.diag(jnp.array([0, 0, rho_r, rho_g, rho_z]))

    def reduce(_, state):
        up, middle, down, total = state
        forward, backward = jnp.split(jnp.linalg.solve(middle, jnp.hstack([up, down])), 2, axis=1)
        return -up @ forward, middle - up @ backward - down @ forward, -down @ backward, total - up @ backward

    total = jax.lax.fori_loop(0, 10, reduce, (ahead, now, past, now))[-1]
    solution = jnp.linalg.solve(total, jnp.hstack([-past, np.eye(5)[:, 2:] * jnp.array(sds)]))
    transition = jnp.pad(jnp.vstack([solution[:, :5], np.eye(5)[:1]]), ((0, 0), (0, 1)))
    design = np.array([[1.0, 0, 0, 0, 1, -1], [0, 4, 0, 0, 0, 0], [0, 0, 4, 0, 0, 0]])
    return (
        transition,
        jnp.pad(solution[:, 5:], ((0, 1), (0, 0))),
        design,
        jnp.array([growth, target, target + r + 4 * growth]),
    )


def economy_data():
    import jax
    import pandas as pd

    transition, impact, design, intercept = map(np.asarray, jax.jit(new_keynesian_system)(TRUTH))
    states = [np.zeros(6)]
    for shocks in np.random.default_rng(0).standard_normal((180, 3)):
        states.append(transition @ states[-1] + impact @ shocks)
    return pd.DataFrame(intercept + np.array(states[-80:]) @ design.T, columns=["growth", "inflation", "rate"])


def build(case):
    import priorscope as ps

    if case == "nile":
        return ps.models.local_level(ps.datasets.nile())
    if case == "tvp":
        return ps.models.tvp_regression("y ~ a + b + c", regression_data(500))
    return ps.models.new_keynesian(economy_data(), "growth", "inflation", "rate")


def plain_likelihood(case, theta, data):
    import jax
    import jax.numpy as jnp

    def level(state, y):
        error, variance = y - state[0], state[1] + theta[0] ** 2
        gain = state[1] / variance
        return (state[0] + gain * error, gain * theta[0] ** 2 + theta[1] ** 2), jnp.log(variance) + error**2 / variance

    def regression(state, row):
        (mean, covariance), (y, x) = state, row
        moment = covariance @ x
        error, variance = y - x @ mean, x @ moment + theta[0] ** 2
        covariance += jnp.diag(theta[1:] ** 2) - jnp.outer(moment, moment) / variance
        return (mean + moment * error / variance, covariance), jnp.log(variance) + error**2 / variance

    if case == "nile":
        return -jax.lax.scan(level, (data.y[0, 0], theta @ theta), data.y[1:, 0])[1].sum() / 2
    if case == "tvp":
        return -jax.lax.scan(regression, (jnp.zeros(4), 1e6 * jnp.eye(4)), (data.y[:, 0], data.x))[1].sum() / 2
    transition, impact, design, intercept = new_keynesian_system(theta)
    spread = impact @ impact.T

    def economy(state, y):
        mean, covariance = state
        factor = jnp.linalg.cholesky(design @ covariance @ design.T)
        both = jnp.column_stack([design @ covariance, y - intercept - design @ mean])
        both = jax.scipy.linalg.solve_triangular(factor, both, lower=True)
        moment, error = both[:, :-1], both[:, -1]
        covariance = transition @ (covariance - moment.T @ moment) @ transition.T + spread
        return (transition @ (mean + error @ moment), covariance), 2 * jnp.log(jnp.diag(factor)).sum() + error @ error

    start = jnp.linalg.solve(np.eye(36) - jnp.kron(transition, transition), spread.ravel()).reshape(6, 6)
    value = -jax.lax.scan(economy, (jnp.zeros(6), start), data.y)[1].sum() / 2
    return jnp.where(theta[2] > 1 - theta[4] / (400 + theta[4]) * theta[3] / theta[1], value, -np.inf)


def ours(case):
    rates.one_core()
    model = build(case)
    yield from rates.our_rate(lambda: model, list(model.density.shapes))


def baseline(case):
    rates.one_core()
    import jax
    import jax.numpy as jnp
    import numpyro
    from numpyro.infer import init_to_value

    from priorscope.models._families import FAMILIES
    from priorscope.models._state_space.new_keynesian import PRIORS

    model = build(case)
    jax.config.update("jax_enable_x64", True)
    priors = (
        PRIORS
        if case == "dsge"
        else {name: ("half_normal", model.prior[f"{name}.scale"]) for name in model.density.shapes}
    )
    start = {name: FAMILIES[family].typical(*numbers) for name, (family, *numbers) in priors.items()}

    def posterior(data):
        theta = [
            numpyro.sample(name, FAMILIES[family].law(*map(jnp.asarray, numbers)))
            for name, (family, *numbers) in priors.items()
        ]
        numpyro.factor("y", plain_likelihood(case, numpyro.deterministic("theta", jnp.hstack(theta)), data))

    options = {"draws": BASELINE_DRAWS[case], "warmup": 300, "init_strategy": init_to_value(values=start)}
    yield from rates.nuts_rate(posterior, (model.data,), ["theta"], **options)


def growth(periods):
    rates.one_core()
    import pandas as pd

    import priorscope as ps

    steps, noise = np.random.default_rng(0).standard_normal((2, periods))
    model = ps.models.local_level(pd.Series(0.3 * steps.cumsum() + noise))
    ps.sensitivity(model, draws=2048)
    yield {}
    yield {"warm": harness.timed(lambda: ps.sensitivity(model, draws=2048, seed=1))[0]}


def main():
    rows = []
    for case, title in CASES.items():
        own, theirs = (harness.in_process("state_space", side, case) for side in ("ours", "baseline"))
        rows.append(rates.rate_row(title, own, "NUTS", theirs))
    harness.show("B5: state space models, on one core", rows)
    found = {periods: harness.in_process("state_space", "growth", periods) for periods in (1000, 10_000)}
    rows = [
        {"Periods": f"{periods:,}", "Warm, s": run["warm"], "Peak MB": run["peak"]} for periods, run in found.items()
    ]
    harness.show("B7: the sensitivity of a local level", rows)


if __name__ == "__main__":
    main()
