"""B2: a two-dimensional manifold of a NumPyro model, against NUTS refits on a cubic grid."""

import harness
import numpy as np

TOLERANCE = 0.02
# The coefficient, and the ranges of its prior's mean and scale.
CASES = {"small": (2, (-5000, 10000), (250, 5000)), "large": (24, (-2, 2), (0.1, 3))}
PROBES = np.random.default_rng(1).random((400, 2))


def problem(case):
    import problems

    if case == "small":
        return problems.regression, problems.windsor()
    return problems.logit, problems.logit_data(20_000, 25)


def natural(case, cube):
    _, locs, scales = CASES[case]
    return locs[0] + np.ptp(locs) * cube[:, 0], scales[0] * (scales[1] / scales[0]) ** cube[:, 1]


def arguments(case, args, cube):
    """The model's arguments at each point of the unit square."""
    chosen = np.arange(len(args[2])) == CASES[case][0]
    return [
        (*args[:2], np.where(chosen, loc, args[2]), np.where(chosen, scale, args[3]))
        for loc, scale in zip(*natural(case, cube), strict=True)
    ]


def exact(case):
    """The posterior mean and sd of the coefficient as a function of points of the unit square."""
    from references import Regression, logit_marginal
    from scipy import special, stats

    args, at = problem(case)[1], CASES[case][0]
    if case == "large":
        grid, heights = logit_marginal(*args[:2])

    def moments(cube):
        if case == "small":
            posteriors = [Regression(*each, 2.5, 6.25e7) for each in arguments(case, args, cube)]
            return np.array([[posterior.mean[at], posterior.sd[at]] for posterior in posteriors]).T
        weights = special.softmax(heights + stats.norm.logpdf(grid, *np.array(natural(case, cube))[..., None]), axis=1)
        return weights @ grid, np.sqrt(weights @ grid**2 - (weights @ grid) ** 2)

    return moments


def square(side):
    return np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 2, indexing="ij"), -1).reshape(-1, 2)


def interpolate(values, side):
    from scipy.interpolate import RectBivariateSpline

    return RectBivariateSpline(*[np.linspace(0, 1, side)] * 2, values.reshape(side, side)).ev(*PROBES.T)


def error(predicted, truth):
    return float(np.sqrt(np.mean(((predicted - truth[0]) / truth[1]) ** 2)))


def smallest_grid(case):
    """The smallest side that typically meets the tolerance, from exact values plus the noise of independent draws."""
    from refits import DRAWS

    moments, random = exact(case), np.random.default_rng(0)
    truth = moments(PROBES)
    for side in range(4, 20):
        mean, sd = moments(square(side))
        trials = [error(interpolate(random.normal(mean, sd / np.sqrt(DRAWS)), side), truth) for _ in range(21)]
        if np.median(trials) <= TOLERANCE:
            yield {"side": side}
            return


def ours(case):
    import priorscope as ps

    model, (at, *ranges) = ps.from_numpyro(*problem(case)), CASES[case]
    region = dict(zip((f"beta.loc[{at}]", f"beta.scale[{at}]"), ranges, strict=True))

    def analyse():
        surface = ps.manifold(model, region, f"mean(beta[{at}])", TOLERANCE)
        points = dict(zip(region, natural(case, PROBES), strict=True))
        return surface.data.sizes["point"], surface.predict(points)["value"].values[:, 0]

    fits, predicted = analyse()
    yield {"fits": fits}
    yield {
        "warm": harness.timed(analyse, 5 if case == "small" else 1)[0],
        "error": error(predicted, exact(case)(PROBES)),
    }


def baseline(case, side):
    from refits import refitter

    model, args = problem(case)
    refits = refitter(model, lambda draws: draws["beta"][:, CASES[case][0]].mean())

    def analyse():
        return interpolate(refits(arguments(case, args, square(side))), side)

    predicted = analyse()
    yield {"fits": side**2}
    warm = {"warm": harness.timed(analyse)[0]} if case == "small" else {}
    yield warm | {"error": error(predicted, exact(case)(PROBES))}


def main():
    rows = []
    for case in CASES:
        side = harness.in_process("any_model", "smallest_grid", case)["side"]
        mine, theirs = (
            harness.in_process("any_model", "ours", case),
            harness.in_process("any_model", "baseline", case, side),
        )
        rows += harness.compare(case, mine, theirs, "NUTS on a cubic grid")
    harness.show("B2: any model, two dimensions", rows)
