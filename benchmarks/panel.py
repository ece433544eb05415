"""B5 and B7 for panels and stochastic frontiers.

The peers are R's bayesm and MCMCpack, under the same priors, and NumPyro's NUTS. Rows of a missing peer are left out.
"""

import numpy as np
import pandas as pd
from harness import in_process, show, timed
from rates import has_r, nuts_rate, one_core, our_rate, r_rate, rate_row

FORMULA = "y ~ x1 + x2"
COMMON = {"beta.loc": 0.0, "beta.scale": 100.0, "sigma2.concentration": 1.5, "sigma2.rate": 0.5}
WISHART = {"Sigma.concentration": 5.0, "Sigma.scale_matrix": np.eye(3)}
# bayesm gives each group a variance of its own, so both sides pin the noise's at its true value.
PINNED = {"sigma2.concentration": 5e5, "sigma2.rate": 5e5}
CASES = {
    "random": ({"effect_prior": "inverse_gamma"}, COMMON | {"tau2.concentration": 1.5, "tau2.rate": 0.5}),
    "coefficients": ({"effect_prior": "inverse_wishart", "centre": False}, COMMON | WISHART),
    "pinned": ({"effect_prior": "inverse_wishart", "centre": False}, COMMON | WISHART | PINNED),
}
NAMES = {"random": ["beta", "tau2", "sigma2"], "coefficients": ["beta", "Sigma", "sigma2"], "pinned": ["beta", "Sigma"]}
FRONTIER_NAMES = ["beta", "sigma2", "sigma_u"]


def simulate(kind, groups, periods):
    """An unbalanced panel, with ``periods`` rows a group on average."""
    random = np.random.default_rng(0)
    codes = np.arange(groups).repeat(random.integers(periods - periods // 2, periods + periods // 2 + 1, groups))
    x = np.column_stack([np.ones(len(codes)), random.standard_normal((len(codes), 2))])
    noise, line = random.standard_normal(len(codes)), x @ [1.0, 0.5, -0.5]
    if kind == "frontier":
        y = line + 0.2 * noise - random.exponential(0.25, groups)[codes]
    else:
        effects = random.standard_normal((groups, 3)) * (
            [0.7, 0, 0] if kind in ("fixed", "random") else [0.7, 0.5, 0.5]
        )
        y = line + noise + np.sum(x * effects[codes], axis=1)
    return pd.DataFrame({"y": y, "x1": x[:, 1], "x2": x[:, 2], "group": codes})


def ours(case, groups, periods):
    def make():
        import priorscope as ps

        data = simulate(case, groups, periods)
        if case == "frontier":
            return ps.models.frontier(
                FORMULA, data, "group" if periods > 1 else None, prior=COMMON | {"sigma2.rate": 0.01}
            )
        options, prior = CASES[case]
        return ps.models.panel(FORMULA, data, "group", case.replace("pinned", "coefficients"), prior, **options)

    return our_rate(make, NAMES.get(case, FRONTIER_NAMES))


def mcmcpack(case, groups, periods):
    size, random, df = (1, "~ 1", 3) if case == "random" else (3, "~ x1 + x2", 5)
    draws = round(100_000 // groups + 400, -2)
    call = (
        f'MCMChregress({FORMULA}, {random}, "group", d, burnin = 100, mcmc = {draws}, thin = 1, '
        f"verbose = 0, mubeta = 0, Vbeta = 1e4, r = {df}, R = diag({size}) / {df}, nu = 1.5, delta = 0.5)"
    )
    kept = 'as.matrix(fit$mcmc)[, grep("^(beta|VCV|sigma2)", colnames(fit$mcmc))]'
    return r_rate("MCMCpack", simulate(case, groups, periods), call, kept)


def bayesm(case, groups, periods):
    setup = "units <- unname(lapply(split(d, d$group), function(u) list(y = u$y, X = cbind(1, u$x1, u$x2))))"
    # Its prior of beta is scaled by Sigma. Made flat, that adds one to Sigma's degrees of freedom.
    prior = f"list(A = matrix(1e-6), nu = 4, V = diag(3), nu.e = 1e6, ssq = rep(1, {groups}))"
    call = f"rhierLinearModel(list(regdata = units), {prior}, list(R = {400_000 // groups + 800}, nprint = 0))"
    return r_rate(
        "bayesm", simulate(case, groups, periods), call, "cbind(fit$Deltadraw, fit$Vbetadraw)[-(1:50), ]", setup
    )


def nuts(groups, periods, marginal):
    """With the inefficiencies as parameters, as the model is usually written; or integrated out by hand, in which
    case it gives no efficiencies."""
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from jax.scipy.special import log_ndtr

    data = simulate("frontier", groups, periods).assign(one=1.0)
    columns = data.set_index("group")[["one", "x1", "x2", "y"]]
    means = columns.groupby("group").mean()
    within, sizes = np.linalg.qr(columns - means.loc[columns.index], mode="r"), np.bincount(data["group"])

    def model(means, within, sizes):
        beta = numpyro.sample("beta", dist.Normal(0, 100).expand([3]))
        sigma2 = numpyro.sample("sigma2", dist.InverseGamma(1.5, 0.01))
        scale = numpyro.sample("sigma_u", dist.InverseGamma(1.0, -np.log(0.875)))
        gaps, sd = means @ jnp.append(beta, -1.0), jnp.sqrt(sigma2 / sizes)
        squares = jnp.sum((within @ jnp.append(beta, -1.0)) ** 2)
        numpyro.factor("within", -((len(data) - groups) * jnp.log(sigma2) + squares / sigma2) / 2)
        if marginal:
            terms = log_ndtr(gaps / sd - sd / scale) + (sd / scale) ** 2 / 2 - gaps / scale - jnp.log(scale)
            numpyro.factor("between", terms.sum())
        else:
            numpyro.sample(
                "gaps", dist.Normal(numpyro.sample("u", dist.Exponential(1 / scale).expand([groups])), sd), obs=gaps
            )

    arguments = (means.to_numpy(), within, sizes.astype(float) if periods > 1 else 1.0)
    return nuts_rate(model, arguments, FRONTIER_NAMES, draws=2000, dense_mass=marginal)


def against_r():
    rows = []
    for case, package, peer in (
        ("random", "MCMCpack", mcmcpack),
        ("coefficients", "MCMCpack", mcmcpack),
        ("pinned", "bayesm", bayesm),
    ):
        for size in ((30, 10), (1000, 10)) if has_r(package) else ():
            title = f"{case.replace('pinned', 'coefficients')}, {size[0]:,} groups"
            rows.append(rate_row(title, in_process("panel", "ours", case, *size), package, peer(case, *size)))
    show("B5, panels, one core", rows)


def against_nuts():
    rows = []
    for title, size in (("40 firms of 8 rows", (40, 8)), ("1,000 rows", (1000, 1))):
        found = in_process("panel", "ours", "frontier", *size)
        for name, marginal in (("NUTS, latent", False), ("NUTS, marginal", True)):
            rows.append(rate_row(title, found, name, in_process("panel", "nuts", *size, marginal)))
    show("B5, frontiers, one core", rows)


def building_and_fitting(kind, groups, periods):
    one_core()
    import priorscope as ps

    data = simulate(kind, groups, periods)

    def work():
        if kind == "frontier":
            return ps.fit(ps.models.frontier(FORMULA, data, "group"), draws=256)
        return ps.fit(ps.models.panel(FORMULA, data, "group", kind), draws=256)

    work()
    warm, fit = timed(work)
    assert fit.converged
    yield {"warm": warm}


def growth():
    rows = []
    for kind in ("random", "coefficients", "frontier"):
        small, large = (in_process("panel", "building_and_fitting", kind, groups, 100) for groups in (1000, 10_000))
        row = {"Model": kind, "100,000 rows in 1,000 groups, s": small["warm"], "Ten times both, s": large["warm"]}
        rows.append(row | {"Ratio": large["warm"] / small["warm"], "Peak MB": large["peak"]})
    show("B7, building and fitting 1,024 draws, one core", rows)


def main():
    against_r()
    against_nuts()
    growth()
