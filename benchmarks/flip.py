"""The Windsor flip through ``from_numpyro``, against root-finding over NUTS refits, at equal precision."""

import harness
import numpy as np

CLAIM, LIMITS, AT, EXACT = "P(beta[2] > 0) >= 0.95", (-10000, 10000), 2, -3091.4
SEEDS = 40
# The baseline is timed at this many refits, and the rest extrapolated, as it would need hundreds.
TIMED_FITS = 40


def ours():
    import problems

    import priorscope as ps

    model, label = ps.from_numpyro(problems.regression, problems.windsor()), f"beta.loc[{AT}]"

    def analyse(seed=0):
        return ps.check(model, CLAIM, {label: LIMITS}, bayes_factors=False, seed=seed)

    yield {"fits": analyse().surface.data.sizes["point"] + 1}  # with the confirmation
    misses = [analyse(seed).flips[label].item() - EXACT for seed in range(SEEDS)]
    yield {"warm": harness.timed(analyse, 5)[0], "se": float(np.sqrt(np.mean(np.square(misses))))}


def baseline(wanted):
    """Secant steps on the probit of the probability, which is nearly linear; then averaged refits at the root."""
    import problems
    from refits import refitter
    from scipy import special

    x, y, loc, scale = problems.windsor()
    refits = refitter(problems.regression, lambda draws: (draws["beta"][:, AT] > 0).mean())

    def margins(means):
        chances = refits([(x, y, np.where(np.arange(5) == AT, mean, loc), scale) for mean in means])
        return special.ndtri(chances.clip(1e-4, 1 - 1e-4)) - special.ndtri(0.95)

    def analyse():
        means, found = list(LIMITS), list(margins(LIMITS))
        for _ in range(2):
            slope, intercept = np.polyfit(means, found, 1)
            means += [-intercept / slope] * 2
            found += list(margins(means[-2:]))
        return margins([means[-1]] * TIMED_FITS) / slope, len(means)

    steps, searching = analyse()
    yield {}
    per_fit = harness.timed(analyse)[0] / (searching + TIMED_FITS)
    yield {"per fit": per_fit, "run": searching + TIMED_FITS, "fits": searching + int(steps.var(ddof=1) / wanted**2)}


def main():
    mine = harness.in_process("flip", "ours")
    timed = harness.in_process("flip", "baseline", mine["se"])
    theirs = timed | {
        "whole": timed["whole"] + (timed["fits"] - timed["run"]) * timed["per fit"],
        "warm": timed["fits"] * timed["per fit"],
    }
    rows = harness.compare("Windsor", mine, theirs, f"NUTS and secant steps, extrapolated from {timed['run']} fits")
    harness.show(f"Flip: one dimension, to an error of {mine['se']:.0f} dollars", rows)
