"""B5 and B7 for the multinomial probit, beside R's bayesm and MNP, on full choice sets, which are all that they take.

Each side is judged on the identified quantities: the coefficients and the differences' variances, on our scale. The
inverse Wisharts are the same. Each peer puts its weak normal prior on another scale, which tilts the variances,
so our draws are weighted to its prior before the means are compared.
"""

import numpy as np
from harness import in_process, show, timed
from rates import has_r, measured, one_core, r_rate, rate_row

SETUP = """m <- {size} - 1; n <- nrow(d) / {size}; y <- d$brand[d$chosen == 1] + 1; S <- (diag(m) + 1) / 2
wide <- function(name) matrix(d[[name]], n, byrow = TRUE); quality <- wide("quality"); price <- wide("price")
identified <- function(beta, covariances) t(sapply(1001:nrow(beta), function(at) {{
  Sigma <- matrix(0, m + 1, m + 1); Sigma[1:m, 1:m] <- covariances(at)
  v <- (outer(diag(Sigma), diag(Sigma), "+") - 2 * Sigma)[lower.tri(Sigma)]
  c(beta[at, ] / sqrt(mean(v)), v / mean(v))
}}))
"""
PEERS = {
    "bayesm": (
        "X <- createX(m + 1, 2, NULL, cbind(quality, price), NULL, DIFF = TRUE)",
        "rmnpGibbs(list(p = m + 1, y = y, X = X), list(nu = m + 3, V = (m + 3) * S), list(R = {draws}, nprint = 0))",
        "identified(unclass(fit$betadraw), function(at) fit$sigmadraw[at, ])",
    ),
    "MNP": (
        "X <- setNames(lapply(1:(m + 1), function(j) cbind(quality[, j], price[, j])), 1:(m + 1))\n"
        "whole <- function(half) { S[lower.tri(S, TRUE)] <- half; S[upper.tri(S)] <- t(S)[upper.tri(S)]; S }",
        'mnp(factor(y) ~ 1, choiceX = X, cXnames = c("quality", "price"), base = as.character(m + 1), '
        "n.draws = {draws}, p.var = 25, p.df = m + 3, p.scale = 2 * S, verbose = FALSE)",
        "identified(fit$param[, 1:(m + 2)], function(at) whole(fit$param[at, -(1:(m + 2))]))",
    ),
}


def data(tasks, size, units=1):
    from choices import simulate

    frame = simulate(tasks, size, size, units=units, spread=0.4 * (units > 1))
    return frame.assign(brand=frame["brand"].map("abcdefgh".index)).sort_values(["id", "task", "brand"])


def ours(tasks, size):
    one_core()
    import priorscope as ps

    formula = f"chosen ~ C(brand, contr.treatment({size - 1})) + quality + price"
    model = ps.models.multinomial_probit(formula, data(tasks, size), "task", "brand")
    ps.fit(model)
    yield {}
    warm, fit = timed(lambda: ps.fit(model, seed=1))
    assert fit.converged
    beta, variances, sigma = (fit.draws["posterior"][name].values for name in ("beta", "difference_variance", "Sigma"))
    series, found = np.concatenate([beta, variances], axis=-1), {}
    for package, weights in peer_weights(beta, sigma, model.prior["beta.scale"]).items():
        weights = (weights / weights.mean())[..., None]
        means = (weights * series).mean((0, 1))
        found[package] = {"means": means.tolist(), "errors": measured([weights * (series - means)])["errors"]}
    yield {"warm": warm, **measured([series]), **found}


def peer_weights(beta, sigma, scale):
    """Each peer's prior over ours. Its coefficients are ours times a factor, and have one sd."""
    from scipy.stats import norm

    m = sigma.shape[-1] - 1
    contrasts = np.eye(m + 1)[:m] - np.eye(m + 1)[m]
    covariance = contrasts @ sigma @ contrasts.T
    # MNP fixes the trace. In bayesm the scale is free, and given the rest its square is inverse gamma.
    rate = (m + 3) / 2 * np.einsum("ij,...ji", np.eye(m) + 1, np.linalg.inv(covariance))
    squares = {
        "bayesm": (rate / np.random.default_rng(0).chisquare(m * (m + 3), (64, *rate.shape)), 10),
        "MNP": (m / np.einsum("...ii", covariance)[None], 5),
    }
    return {
        package: np.prod(norm.pdf(beta, 0, sd / np.sqrt(square)[..., None]) / norm.pdf(beta, 0, scale), -1).mean(0)
        for package, (square, sd) in squares.items()
    }


def sweeps(units):
    """The warm time of the pilot run and a fixed number of sweeps, so that mixing does not enter the growth."""
    one_core()
    import jax

    import priorscope as ps
    from priorscope.core.runtime import compiler_options, float64, one_blas_thread
    from priorscope.numerics.factorisations import suited_to_device
    from priorscope.numerics.gibbs import sample_gibbs

    model = ps.models.multinomial_probit("chosen ~ quality + price", data(10, 3, units), "task", "brand", unit="id")

    def sample(key, hypers, data):
        return sample_gibbs(model.density.gibbs, hypers, data, key, 4, 32, 1)

    with float64(), one_blas_thread():
        arguments = (jax.random.key(0), *model.origin[1:])
        program = jax.jit(suited_to_device(sample)).lower(*arguments).compile(compiler_options(hot=True))
        yield {"warm": timed(lambda: jax.block_until_ready(program(*arguments)))[0]}


def against_r():
    rows = []
    for tasks, size, draws in ((300, 3, 40_000), (2000, 4, 12_000)):
        case, own = f"{tasks:,} tasks, {size} alternatives", in_process("choice", "ours", tasks, size)
        for package, (more, call, kept) in PEERS.items():
            if has_r(package):
                setup = SETUP.format(size=size) + more
                peer = r_rate(package, data(tasks, size), call.format(draws=draws), kept, setup)
                rows.append(rate_row(case, own | own[package], package, peer))
            else:
                rows.append({"Model": case, "priorscope": own["ess"] / own["warm"]})
    show("B5, multinomial probit, one core", rows)


def growth():
    small, large = (in_process("choice", "sweeps", units)["warm"] for units in (100, 1000))
    row = {"Model": "Hierarchical multinomial probit", "Units": 100, "Pilot and 96 sweeps of 4 chains, s": small}
    show("B7, units, one core", [row | {"Ten times the units, s": large, "Ratio": large / small}])


def main():
    against_r()
    growth()
