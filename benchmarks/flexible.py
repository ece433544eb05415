"""B5 and B7 for finite mixtures, beside bayesm, and for additive models, beside NumPyro's NUTS."""

import numpy as np
import pandas as pd
from harness import in_process, show, timed
from rates import has_r, nuts_rate, one_core, our_rate, r_rate, rate_row

# bayesm gives a mean the prior variance σ²/A. So both priors are made flat in the means, and its ν is one less than
# ours, for the factor of 1/σ that is left.
PRIOR = {"mu.loc": 0.0, "mu.scale": 100.0, "sigma2.concentration": 2.5, "sigma2.rate": 1.0, "weight.concentration": 1.0}
PEER = """rnmixGibbs(list(y = matrix(d$y)),
  list(ncomp = {0}, A = matrix(1e-4), nu = 4, V = matrix(2), a = rep(1, {0})), list(R = {1}, nprint = 0))"""
SORTED = """t(sapply(501:nrow(fit$nmix$probdraw), function(at) {
  parts <- fit$nmix$compdraw[[at]]; mu <- sapply(parts, `[[`, "mu"); rank <- order(mu)
  c(mu[rank], sapply(parts, `[[`, "rooti")[rank]^-2, fit$nmix$probdraw[at, rank])}))"""
SMOOTH = ["a", "b", "c"]


def clusters(rows, components, gap):
    random = np.random.default_rng(0)
    members = random.choice(components, rows, p=np.arange(2, components + 2) / np.arange(2, components + 2).sum())
    return pd.DataFrame({"y": gap * members + random.standard_normal(rows)})


def curves(rows):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.uniform(-1, 1, (rows, 4)), columns=["x", *SMOOTH])
    return frame.assign(y=frame.eval("x + sin(3 * a) + b**2 + exp(c)") + 0.5 * random.standard_normal(rows))


def mixture(frame, components):
    import priorscope as ps

    return ps.models.mixture("y ~ 1", frame, components, PRIOR)


def additive(frame, smooths):
    import priorscope as ps

    return ps.models.additive("y ~ x", frame, SMOOTH[:smooths])


def our_mixture(rows, components, gap):
    return our_rate(lambda: mixture(clusters(rows, components, gap), components), ["mu", "sigma2", "weight"])


def our_additive(rows, smooths):
    return our_rate(lambda: additive(curves(rows), smooths), ["beta", "spline", "sigma2"])


def nuts_additive(rows, smooths):
    """NUTS is given the same basis, smoothness and sufficient statistics."""
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    ours = additive(curves(rows), smooths)
    prior, system = ours.prior, ours.data.system
    widths = np.repeat(1 / prior["smoothness"], ours.density.shapes["spline"][0] // smooths)

    def model(response, design):
        sigma2 = numpyro.sample("sigma2", dist.InverseGamma(prior["sigma2.concentration"], prior["sigma2.rate"]))
        beta = numpyro.sample("beta", dist.Normal(prior["beta.loc"], prior["beta.scale"] * jnp.sqrt(sigma2)))
        spline = numpyro.sample("spline", dist.Normal(0.0, widths * jnp.sqrt(sigma2)))
        squares = system.scatter.item() + jnp.sum((response - design @ jnp.append(beta, spline)) ** 2)
        numpyro.factor("y", -(rows * jnp.log(sigma2) + squares / sigma2) / 2)

    arguments = (system.response[:, 0], system.design[:, 0])
    return nuts_rate(model, arguments, ["beta", "spline", "sigma2"], dense_mass=False)


def cost(name, rows):
    """The warm time to build the model, and of its Jacobian or, for a mixture, of a fixed number of sweeps."""
    one_core()
    import jax

    import priorscope as ps
    from priorscope.core.runtime import compiler_options, float64, one_blas_thread
    from priorscope.numerics.gibbs import sample_gibbs

    make, frame = (additive, curves(rows)) if name == "additive" else (mixture, clusters(rows, 2, 5.0))
    make(frame, 2)
    build, model = timed(lambda: make(frame, 2))
    if name == "additive":
        ps.sensitivity(model)
        yield {"build": build, "warm": timed(lambda: ps.sensitivity(model), 3)[0]}
        return
    with float64(), one_blas_thread():
        arguments = (jax.random.key(0), *model.origin[1:])
        sample = jax.jit(lambda key, hypers, data: sample_gibbs(model.density.gibbs, hypers, data, key, 4, 32, 1))
        program = sample.lower(*arguments).compile(compiler_options(hot=True))
        yield {"build": build, "warm": timed(lambda: jax.block_until_ready(program(*arguments)))[0]}


def rates():
    table = []
    for rows, components, gap, draws in ((272, 2, 4.3, 20_000), (1000, 2, 2.5, 20_000), (10_000, 3, 5.0, 4000)):
        if has_r("bayesm"):
            peer = r_rate("bayesm", clusters(rows, components, gap), PEER.format(components, draws), SORTED)
            ours = in_process("flexible", "our_mixture", rows, components, gap)
            table.append(
                rate_row(f"mixture, n = {rows:,}, {components} components {gap:g} sds apart", ours, "bayesm", peer)
            )
    for rows, smooths in ((500, 1), (50_000, 3)):
        ours, peer = (in_process("flexible", side, rows, smooths) for side in ("our_additive", "nuts_additive"))
        table.append(rate_row(f"additive, n = {rows:,}, {smooths} curve(s)", ours, "NUTS", peer))
    show("B5, flexible models, effective draws a second on one core", table)


def growth():
    table = []
    for name, work in (("additive", "the Jacobian"), ("mixture", "96 sweeps of 4 chains")):
        for rows in (100_000, 1_000_000):
            found = in_process("flexible", "cost", name, rows)
            row = {"Model": name, "Rows": f"{rows:,}", "Building, s": found["build"], "Work": work}
            table.append(row | {"Warm, s": found["warm"], "Peak MB": found["peak"]})
    show("B7, rows, one core", table)


def main():
    rates()
    growth()
