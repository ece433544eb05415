"""B5 and B7 for the single-equation regressions, beside R's MCMCpack and bayesm, or NUTS where they have no model."""

import numpy as np
import pandas as pd
from harness import in_process, show, timed
from rates import has_r, nuts_rate, one_core, our_rate, r_rate, rate_row

SIZES = {"small": (753, 8), "large": (20_000, 20)}
WIDE = {"beta.loc": 0, "beta.scale": 10}
VARIANCE = {"sigma2.concentration": 1.5, "sigma2.rate": 0.5}
WITH_VARIANCE = "b0 = 0, B0 = 0.01, c0 = 3, d0 = 1"
# Our model, its options, the parameters compared, and the peer: an R package with a call and its draws, or NUTS.
CASES = {
    "linear": (
        "linear",
        {"prior": WIDE | VARIANCE},
        ["beta", "sigma2"],
        "bayesm",
        "runiregGibbs(list(y = d$y, X = X), list(A = diag(0.01, ncol(X)), nu = 3, ssq = 1/3), list(R = R, nprint = 0))",
        "cbind(fit$betadraw, fit$sigmasqdraw)",
    ),
    "probit": ("probit", {"prior": WIDE}, ["beta"], "MCMCpack", "MCMCprobit(y ~ ., d, 200, R, B0 = 0.01)", "fit"),
    "logit": (
        "logit",
        {"prior": WIDE},
        ["beta"],
        "MCMCpack",
        "MCMClogit(y ~ ., d, 200, R, tune = 0.6, B0 = 0.01)",
        "fit",
    ),
    "tobit": (
        "tobit",
        {"prior": WIDE | VARIANCE},
        ["beta", "sigma2"],
        "MCMCpack",
        f"MCMCtobit(y ~ ., d, burnin = 200, mcmc = R, {WITH_VARIANCE})",
        "fit",
    ),
    "ordered probit": (
        "ordered_probit",
        {"prior": WIDE},
        ["beta"],
        "MCMCpack",
        "MCMCoprobit(y ~ ., d, 200, R, tune = 3 / sqrt(nrow(d)), B0 = 0.01)",
        "fit[, 2:ncol(X)]",
    ),
    # The peer's scale is fixed at 1.
    "quantile 0.25": (
        "quantile_regression",
        {"quantiles": 0.25, "sandwich": False, "prior": WIDE | {"sigma.concentration": 1e9, "sigma.rate": 1e9}},
        ["beta"],
        "MCMCpack",
        "MCMCquantreg(y ~ ., d, 0.25, 200, R, B0 = 0.01)",
        "fit",
    ),
    "Student errors": ("linear", {"errors": "student"}, ["beta", "sigma2", "df"], "NUTS"),
    "AR(2) errors": ("linear", {"ar": 2}, ["beta", "sigma2", "pacf"], "NUTS"),
    "restricted": ("linear", {"restrictions": ["x1 > 0", "x3 < 0", "x4 > 0"]}, ["beta", "sigma2"], "NUTS"),
    "SSVS": ("linear", {"coefficient_prior": "ssvs"}, ["beta", "sigma2"], "NUTS"),
    "horseshoe": ("linear", {"coefficient_prior": "horseshoe"}, ["beta", "sigma2", "tightness"], "NUTS"),
}


def simulate(case, rows, terms):
    random, name = np.random.default_rng(0), CASES[case][0]
    x = random.standard_normal((rows, terms - 1)) + 0.5 * random.standard_normal((rows, 1))
    noise = random.standard_t(5, rows) if case == "Student errors" else random.standard_normal(rows)
    latent = 0.2 + x[:, :3] @ [0.5, -0.4, 0.3] + noise
    responses = {"tobit": latent.clip(0), "ordered_probit": np.digitize(latent, [-0.7, 0.2, 1.0])}
    y = (latent > 0) * 1 if name in ("probit", "logit") else responses.get(name, latent)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def make(case, rows, terms):
    import priorscope as ps

    name, options = CASES[case][:2]
    # The peers compute no marginal effects.
    bare = {} if name in ("linear", "quantile_regression") else {"marginal_effects": False}
    return getattr(ps.models, name)("y ~ .", simulate(case, rows, terms), **options, **bare)


def ours(case, rows, terms):
    # On sufficient statistics, a default fit is too short to time.
    draws = 10_000 if case in ("linear", "restricted", "SSVS", "horseshoe") else 1000 if rows < 10_000 else 500
    return our_rate(lambda: make(case, rows, terms), CASES[case][2], draws=draws)


def nuts(case, rows, terms):
    """On our own density, so it too has the sufficient statistics."""
    import numpyro
    from numpyro.distributions import ImproperUniform, constraints

    model = make(case, rows, terms)

    def program(start, hypers, data):
        z = start + numpyro.sample("z", ImproperUniform(constraints.real, (), start.shape)) / 10
        numpyro.factor("density", model.density.log_posterior(z, hypers, data))
        for name in CASES[case][2]:
            numpyro.deterministic(name, model.density.evaluate(z, hypers, data).values[name])

    return nuts_rate(program, model.origin, CASES[case][2], draws=4000 if rows < 10_000 else 1000)


def rates():
    table = []
    for case, (_, _, _, peer, *script) in CASES.items():
        for size in SIZES.values() if peer == "NUTS" or has_r(peer) else ():
            if peer == "NUTS":
                theirs = in_process("regression", "nuts", case, *size)
            else:
                sweeps = 40_000 if case == "linear" else 10_000 if size[0] < 10_000 else 1500
                setup = f"X <- model.matrix(y ~ ., d); R <- {sweeps}"
                theirs = r_rate(peer, simulate(case, *size), *script, setup)
            label = f"{case}, {size[0]:,} by {size[1]}"
            table.append(rate_row(label, in_process("regression", "ours", case, *size), peer, theirs))
    show("B5, regressions, one core", table)


def sensitivity(case, rows):
    """From the frame to a Jacobian on one round of draws."""
    one_core()
    import priorscope as ps

    def run():
        return ps.sensitivity(make(case, rows, 5), draws=2048)

    if rows < 10**6 or case == "linear":
        run()
    yield {"warm": timed(run)[0]}


def growth():
    table = []
    for case in ("linear", "probit"):
        small, large = (in_process("regression", "sensitivity", case, rows) for rows in (10**5, 10**6))
        row = {"Model": case, "100,000 rows, s": small["warm"], "A million, s": large["warm"]}
        table.append(row | {"Ratio": large["warm"] / small["warm"], "Peak MB": large["peak"]})
    show("B7, rows, one core", table)


def main():
    rates()
    growth()
