"""A log Bayes factor at 100 prior scales, through ``from_numpyro``, against NUTS refits with bridge sampling."""

import harness
import numpy as np
from any_model import problem

# The coefficient that the null model drops, the range of its prior's scale, and the refits that are timed.
CASES = {"small": (2, (100, 1e6), 100), "large": (24, (0.05, 50), 8)}
PRIORS = 100


def arguments(case):
    """The model, its arguments with and without the coefficient, and the scales."""
    (model, (x, y, loc, scale)), at = problem(case), CASES[case][0]
    null = (np.delete(x, at, 1), y, np.delete(loc, at), np.delete(scale, at))
    return model, (x, y, loc, scale), null, np.geomspace(*CASES[case][1], PRIORS)


def with_scale(case, args, value):
    return (*args[:3], np.where(np.arange(len(args[3])) == CASES[case][0], value, args[3]))


def error(case, found, scales):
    """The root-mean-square error against quadrature."""
    from references import Regression, logit_marginal
    from scipy import special, stats

    _, full, null, _ = arguments(case)
    if case == "small":
        levels = [Regression(*with_scale(case, full, scale), 2.5, 6.25e7).log_evidence for scale in scales]
        exact = np.array(levels) - Regression(*null, 2.5, 6.25e7).log_evidence
    else:
        grid, heights = logit_marginal(*full[:2])
        terms = heights - np.interp(0, grid, heights) + stats.norm.logpdf(grid, 0, scales[:, None])
        exact = special.logsumexp(terms, axis=1) + np.log(grid[1] - grid[0])
    return float(np.sqrt(np.mean((found - exact) ** 2)))


def ours(case):
    import priorscope as ps

    (model, full, null, scales), label = arguments(case), f"full:beta.scale[{CASES[case][0]}]"
    models = {"full": ps.from_numpyro(model, full), "null": ps.from_numpyro(model, null)}

    def analyse(seed=0):
        curve = ps.manifold(models, {label: CASES[case][1]}, "log_bayes_factor(full,null)", seed=seed)
        return curve.data.sizes["point"], curve.predict({label: scales})["value"].values[:, 0]

    fits, found = analyse()
    yield {"fits": 2 * fits}
    warm, others = zip(*(harness.timed(lambda seed=seed: analyse(seed)[1]) for seed in (1, 2)), strict=True)
    yield {"warm": min(warm), "error": error(case, np.array([found, *others]), scales)}


def bridge(model):
    """Meng and Wong's iteration, to a normal with the moments of the first half of the draws."""
    import jax
    import jax.numpy as jnp
    from jax.flatten_util import ravel_pytree
    from jax.scipy.stats import multivariate_normal
    from numpyro.infer.util import potential_energy, unconstrain_fn

    def log_evidence(draws, seed, args):
        free = jax.vmap(lambda draw: unconstrain_fn(model, args, {}, draw))(draws)
        unravel = ravel_pytree(jax.tree.map(lambda leaf: leaf[0], free))[1]
        fitting, kept = jnp.split(jax.vmap(lambda draw: ravel_pytree(draw)[0])(free), 2)
        normal = fitting.mean(0), jnp.cov(fitting.T)
        proposed = jax.random.multivariate_normal(jax.random.key(seed + 10**6), *normal, (len(kept),))
        both = jnp.concatenate([kept, proposed])
        heights = jax.lax.map(lambda z: -potential_energy(model, args, {}, unravel(z)), both, batch_size=200)
        posterior, proposal = jnp.split(heights - multivariate_normal.logpdf(both, *normal), 2)

        def refine(_, level):
            return level + jnp.log(jax.nn.sigmoid(proposal - level).mean() / jax.nn.sigmoid(level - posterior).mean())

        return jax.lax.fori_loop(0, 30, refine, posterior.mean())

    return log_evidence


def baseline(case):
    """The null model is fitted once on each core."""
    from refits import refitter

    model, full, null, scales = arguments(case)
    scales, refits = scales[:: PRIORS // CASES[case][2]][: CASES[case][2]], refitter(model, bridge(model), True)
    without = refits([null] * 2).mean()
    found = refits([with_scale(case, full, scale) for scale in scales]) - without
    yield {"run": len(scales)}
    some = [with_scale(case, full, scale) for scale in scales[:: -(-len(scales) // 20)]]
    yield {"per fit": harness.timed(lambda: refits(some))[0] / len(some), "error": error(case, found, scales)}


def main():
    rows = []
    for case in CASES:
        mine, timed = (harness.in_process("lindley", side, case) for side in ("ours", "baseline"))
        theirs = timed | {
            "fits": PRIORS + 2,
            "whole": timed["whole"] + (PRIORS - timed["run"]) * timed["per fit"],
            "warm": (PRIORS + 2) * timed["per fit"],
        }
        rows += harness.compare(case, mine, theirs, f"NUTS and bridge sampling, {timed['run']} priors run")
    harness.show(f"Lindley: a log Bayes factor at {PRIORS} priors", rows)
