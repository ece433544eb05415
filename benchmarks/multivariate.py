"""B5 and B7 for systems with absent dimensions, and what absences cost in mixing.

The peers are R's bayesm, which takes only complete data, and NumPyro's NUTS. Rows of a missing peer are left out.
"""

from functools import cache

import absent_designs as designs
import numpy as np
from harness import in_process, show, timed
from rates import has_r, measured, nuts_rate, one_core, our_rate, r_rate, rate_row
from scipy import special

NAMES = {"regression": ["beta", "Sigma"], "hierarchy": ["Theta", "Lambda", "Sigma"], "probit": ["beta", "correlation"]}


def brands(cases, size, patterns):
    """Long data with this many patterns of absence, of which the first is complete."""
    random = np.random.default_rng(0)
    masks = np.unique(random.random((4 * patterns, size)) < 0.75, axis=0)
    masks = np.vstack([np.ones(size, bool), random.permutation(masks[masks.any(1) & ~masks.all(1)])])[:patterns]
    x = random.standard_normal((cases, size, 2))
    y = x @ designs.BETA + random.standard_normal((cases, size)) + random.standard_normal((cases, 1))
    return designs.as_rows(masks[np.arange(cases) % patterns], y, x, unit=np.arange(cases))


def rows_of(kind, cases, size, patterns):
    if kind == "hierarchy":
        return designs.hierarchy(cases, complete=patterns == 1)[0]
    return (
        designs.simulation("A" if patterns > 1 else "complete", cases) if size == 3 else brands(cases, size, patterns)
    )


def build(kind, cases, size, patterns):
    import systems

    import priorscope as ps

    if kind == "probit":
        return ps.models.multivariate_probit(*systems.binary_data(cases, size))
    rows = rows_of(kind, cases, size, patterns)
    if kind == "hierarchy":
        return ps.models.hierarchical_regression(data=rows, **designs.HIERARCHY)
    if kind == "sur":
        formulas = [f"y{at} ~ x1{at} + x2{at}" for at in range(1, size + 1)]
        return ps.models.sur(formulas, systems.wide(rows, "unit", "dimension", ("y", "x1", "x2")))
    return ps.models.multivariate_regression(designs.FORMULA, rows, "unit", "dimension")


def ours(kind, *sizes):
    make = cache(lambda: build(kind, *sizes))
    yield from our_rate(make, NAMES.get(kind, NAMES["regression"]))
    if kind == "probit":
        yield under_bayesms_prior(make(), sizes[1])


def under_bayesms_prior(model, size):
    """Our probit's means and their errors, reweighted to the prior that bayesm's implies for identified parameters.

    It has unscaled coefficients ~ Normal(0, 100), and a covariance ~ InverseWishart(df, df I) with df = size + 3.
    """
    import priorscope as ps

    beta, upper = (ps.fit(model).draws["posterior"][name].values for name in NAMES["probit"])
    matrix, df = np.zeros((*upper.shape[:2], size, size)), size + 3
    matrix[..., *np.triu_indices(size, 1)] = upper
    matrix += matrix.swapaxes(2, 3) + np.eye(size)
    # Each outcome's variance is integrated out, on a grid of its logarithm.
    own, log_variance = beta.reshape(*matrix.shape[:3], -1), np.linspace(-5, 7, 100)[:, None, None, None]
    squares = df * np.diagonal(np.linalg.inv(matrix), axis1=2, axis2=3) / np.exp(log_variance)
    squares += np.exp(log_variance) * np.sum(own**2, axis=-1) / 100
    logs = special.logsumexp(((own.shape[-1] - df) * log_variance - squares) / 2, axis=0).sum(-1)
    logs -= ((df + size + 1) / 2 + model.prior["correlation.concentration"] - 1) * np.linalg.slogdet(matrix)[1]
    logs += np.sum(((beta - model.prior["beta.loc"]) / model.prior["beta.scale"]) ** 2, axis=-1) / 2
    weights, draws = special.softmax(logs)[..., None], np.concatenate([beta, upper], axis=-1)
    means = np.sum(weights * draws, axis=(0, 1))
    return {"means": means.tolist(), "errors": measured([weights * weights.size * (draws - means)])["errors"]}


def nuts(kind, *sizes):
    """On the exact likelihood, with one factorisation for each pattern."""
    one_core()
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    from priorscope.models._long import find_patterns, read_layout

    rows, prior, nested = rows_of(kind, *sizes), build(kind, *sizes).prior, kind == "hierarchy"
    layout = read_layout(rows, "unit", "occasion" if nested else None, "dimension")
    patterns, columns = find_patterns(layout.present), layout.padded(rows[["x1", "x2", "y"]].to_numpy())
    both, size = patterns.present[:, :, None] & patterns.present[:, None], layout.present.shape[1]

    def covariance(name):
        law = dist.InverseWishartCholesky(prior[f"{name}.concentration"], prior[f"{name}.scale_matrix"])
        root = numpyro.sample(f"{name}_root", law)
        return root, numpyro.deterministic(name, root @ root.T)

    def precisions():
        padded = jnp.where(both, covariance("Sigma")[1], np.eye(size))
        numpyro.factor("volume", -patterns.counts @ jnp.linalg.slogdet(padded)[1] / 2)
        return jnp.linalg.inv(padded) * both

    def regression(products):
        weights = jnp.append(-numpyro.sample("beta", dist.Normal(prior["beta.loc"], prior["beta.scale"])), 1.0)
        numpyro.factor("fit", -jnp.sum(precisions() * (products @ weights @ weights)) / 2)

    def hierarchy(columns, z):
        theta = numpyro.sample("Theta", dist.Normal(prior["Theta.loc"], prior["Theta.scale"]))
        # With a dozen occasions a unit, the centred form mixes better.
        law = dist.MultivariateNormal(z @ theta.T, scale_tril=covariance("Lambda")[0])
        beta = numpyro.sample("beta", law)[layout.owners]
        residuals = columns[..., 2] - beta[:, :4] - jnp.sum(columns[..., :2] * beta[:, None, 4:], axis=-1)
        numpyro.factor("fit", -jnp.sum(precisions()[patterns.codes] * residuals[:, None] * residuals[..., None]) / 2)

    if nested:
        z = rows.groupby("unit")[["z1", "z2"]].first().to_numpy()
        arguments = (columns, np.insert(z, 0, 1.0, axis=1))
        return nuts_rate(hierarchy, arguments, NAMES[kind], draws=400, warmup=150, dense_mass=False)
    parts = (columns[patterns.codes == code] for code in range(len(both)))
    products = np.stack([np.einsum("nda,neb->deab", part, part) for part in parts])
    return nuts_rate(regression, (products,), NAMES[kind], warmup=300, dense_mass=False)


def bayesm(kind, cases, size, patterns):
    import systems

    if kind == "sur":
        frame = systems.wide(rows_of(kind, cases, size, patterns), "unit", "dimension", ("y", "x1", "x2"))
        setup = (
            f"eq <- lapply(1:{size}, function(j) list(y = d[[paste0('y', j)]], "
            "X = cbind(1, d[[paste0('x1', j)]], d[[paste0('x2', j)]])))"
        )
        # It reads its scale matrix from a global V.
        setup += "; V <- diag(sapply(eq, function(e) summary(lm(e$y ~ e$X))$sigma^2))"
        prior = f"list(nu = {size + 2}, V = V)"
        call = f"rsurGibbs(list(regdata = eq), {prior}, list(R = 10000, nprint = 0))"
        return r_rate("bayesm", frame, call, "cbind(fit$betadraw, fit$Sigmadraw)[-(1:100), ]", setup)
    # Its prior is on unidentified parameters, which are scaled afterwards.
    setup = (
        f"m <- {size}; y <- c(t(d[paste0('y', 1:m - 1)])); X <- matrix(0, length(y), 3 * m)\n"
        "for (j in 1:m) X[seq(j, length(y), m), 3 * j - 2:0] <- cbind(1, d[[paste0('x', j - 1)]], d$w)"
    )
    call = "rmvpGibbs(list(p = m, y = y, X = X), Mcmc = list(R = 10000, nprint = 0))"
    kept = (
        "t(sapply(201:nrow(fit$betadraw), function(i) { S <- matrix(fit$sigmadraw[i, ], m); "
        "c(fit$betadraw[i, ] / rep(sqrt(diag(S)), each = 3), cov2cor(S)[lower.tri(S)]) }))"
    )
    return r_rate("bayesm", systems.binary_data(cases, size)[1], call, kept, setup)


def sweeps(draws, *cases):
    """For each case, the warm time of a sweep and the sweeps for an effective draw, with no thinning."""
    one_core()
    import jax

    from priorscope.core.runtime import compiler_options, float64, one_blas_thread
    from priorscope.numerics.gibbs import sample_gibbs

    def one(model):
        def sample(key, hypers, data):
            return sample_gibbs(model.density.gibbs, hypers, data, key, 4, draws, 1)[0]

        arguments = (jax.random.key(0), *model.origin[1:])
        program = jax.jit(sample).lower(*arguments).compile(compiler_options(hot=True))
        seconds, found = timed(lambda: jax.device_get(program(*arguments)))
        times = {name: 4 * draws / measured([path])["ess"] for name, path in found.items()}
        return {"sweep": 1000 * seconds / 4 / (draws + 64), "times": times}

    with float64(), one_blas_thread():
        yield {"cases": [one(build(*case)) for case in cases]}


def speed():
    cases = {
        "Simulation A": ("regression", 500, 3, 3),
        "Hierarchy, 100 units": ("hierarchy", 100, 4, 10),
        "Complete, 500 cases": ("sur", 500, 3, 1),
        "Probit, 3 outcomes, 300 rows": ("probit", 300, 3, 1),
    }
    rows = []
    for title, case in cases.items():
        if name := {"sur": "rsurGibbs", "probit": "rmvpGibbs"}.get(case[0]):
            peer = bayesm(*case) if has_r("bayesm") else None
        else:
            name, peer = "NUTS", in_process("multivariate", "nuts", *case)
        if peer:
            rows.append(rate_row(title, in_process("multivariate", "ours", *case), name, peer))
    show("B5, absent dimensions, one core", rows)


def mixing():
    rows = []
    for title, draws, case in (
        ("Simulation A", 8192, ("regression", 500, 3)),
        ("Hierarchy", 256, ("hierarchy", 500, 4)),
    ):
        found = in_process("multivariate", "sweeps", draws, (*case, 1), (*case, 3))["cases"]
        rows += [
            {"Design": title, "Data": data} | each["times"]
            for data, each in zip(("complete", "absent"), found, strict=True)
        ]
    show("Sweeps for an effective draw, at worst", rows)


def growth():
    pairs = {
        "Regression, 30 patterns": (("regression", 20_000, 10, 30), ("regression", 20_000, 10, 300)),
        "Hierarchy, 200 units": (("hierarchy", 200, 4, 10), ("hierarchy", 2000, 4, 10)),
        "Probit, 1,000 rows": (("probit", 1000, 3, 1), ("probit", 10_000, 3, 1)),
    }
    cases = list(dict.fromkeys(case for pair in pairs.values() for case in pair))
    found = dict(zip(cases, in_process("multivariate", "sweeps", 32, *cases)["cases"], strict=True))
    times = {title: [found[case]["sweep"] for case in pair] for title, pair in pairs.items()}
    rows = [
        {"Model": title, "A sweep, ms": a, "Ten times as many": b, "Ratio": b / a} for title, (a, b) in times.items()
    ]
    show("B7, one core", rows)


def main():
    speed()
    mixing()
    growth()
