"""B4: every coefficient's mean over all prior means and scales, against the paper's Algorithm 1 on our own sampler."""

import time

import harness
import numpy as np

TOLERANCE, COEFFICIENTS = 0.03, (3, 5, 10, 20)
PATIENCE = 60.0  # seconds of the baseline's own work, after which the rest is extrapolated
MOST_ROWS = 6000  # of an exact process, in that extrapolation


class Problem:
    def __init__(self, count):
        from references import Regression

        import priorscope as ps

        random, names = np.random.default_rng(4), [f"x{at}" for at in range(count)]
        x = random.standard_normal((100, count))
        y = x @ np.full(count, 0.5) + random.standard_normal(100)
        prior = {"beta.loc": 0, "beta.scale": 0.5, "sigma2.concentration": 2, "sigma2.rate": 1}
        self.model = ps.models.linear(f"y ~ 0 + {' + '.join(names)}", dict(zip(names, x.T, strict=True), y=y), prior)
        self.region = {f"beta.loc[{name}]": (-1, 1) for name in names}
        self.region |= {f"beta.scale[{name}]": (0.25, 1) for name in names}
        self.count, self.probes = count, random.random((300, 2 * count))
        self._posterior = lambda row: Regression(x, y, row[:count], row[count:], 2, 1, 300)

    def natural(self, cube):
        return np.hstack([2 * cube[:, : self.count] - 1, 0.25 * 4 ** cube[:, self.count :]])

    def exact(self):
        posteriors = list(map(self._posterior, self.natural(self.probes)))
        return np.array([[each.mean, each.sd] for each in posteriors]).swapaxes(0, 1)


def errors(predicted, exact):
    """Each statistic's root-mean-square error, in posterior sds."""
    return np.sqrt(np.mean(((predicted - exact[0]) / exact[1]) ** 2, axis=0))


def ours(count):
    import priorscope as ps

    problem = Problem(count)
    surface = ps.manifold(problem.model, problem.region, "mean(beta)", TOLERANCE)
    assert surface.converged
    yield {"fits": surface.data.sizes["point"]}
    predicted = surface.predict(dict(zip(problem.region, problem.natural(problem.probes).T, strict=True)))
    exact = problem.exact()
    covered = np.mean(np.abs(predicted["value"].values - exact[0]) < 1.96 * predicted["se"].values)
    warm = harness.timed(lambda: ps.manifold(problem.model, problem.region, "mean(beta)", TOLERANCE))[0]
    yield {"warm": warm, "error": float(errors(predicted["value"].values, exact).max()), "covered": float(covered)}


def baseline(count, target):
    """It is told its true error for free, and stops the moment that reaches ``target``."""
    from scipy.stats import qmc

    from priorscope.analyses.learning import Sample
    from priorscope.analyses.region import read_region
    from priorscope.analyses.survey import Settings, Survey
    from priorscope.emulators.calibrated import _standardise
    from priorscope.emulators.matern import MaternProcess
    from priorscope.engine.question import Question
    from priorscope.engine.run import engine, make_plan

    problem, random, size = Problem(count), np.random.default_rng(0), 2 * count
    chart, statistics = read_region(problem.model, problem.region), problem.model.statistics("mean(beta)")
    plan = make_plan(problem.model, Question(statistics, chart.directions, covariance=True))
    design = qmc.Sobol(size, rng=0).random(1024)

    def learn(sample, at, before=None):
        scaled, centre, scale = _standardise(sample.observations(at))
        process = MaternProcess.fit(scaled, before and before[0].settings)
        return process, lambda: centre + scale * process.mean(problem.probes)

    with engine(plan, seed=0, progress=False, title="") as running:
        observe = Survey(chart, statistics, Settings(TOLERANCE), running, None)._observe
        yield {}
        exact, spent, processes, sample, x = problem.exact(), 0.0, [None] * count, None, design[: size + 1]
        while True:
            began = time.perf_counter()
            sample = Sample.join([sample, observe(x)] if sample else [observe(x)])
            processes = [learn(sample, at, before) for at, before in enumerate(processes)]
            candidates = random.random((256, size))
            x = candidates[[sum(process.predict(candidates)[1] for process, _ in processes).argmax()]]
            spent += (step := time.perf_counter() - began)
            misses = errors(np.column_stack([predict() for _, predict in processes]), exact)
            if misses.max() <= target or spent > PATIENCE:
                break
        # Steps only grow dearer, so the last one's time for each further point is a lower bound.
        fits, enough, error, worst = len(sample.x), len(sample.x), misses.max(), misses.argmax()
        while error > target and (more := min(int(enough * 1.2) + 1, MOST_ROWS // (size + 1))) > enough:
            sample = Sample.join([sample, observe(design[enough:more])])
            error = errors(learn(sample, worst, processes[worst])[1](), exact[..., worst])
            spent, fits, enough = spent + (enough - fits) * step, enough, more
        spent += (enough - fits) * step * (error > target)
    yield {"warm": spent, "fits": enough, "error": float(error), "bound": bool(misses.max() > target)}


def main():
    rows = []
    for count in COEFFICIENTS:
        mine = harness.in_process("many_dimensions", "ours", count)
        theirs = harness.in_process("many_dimensions", "baseline", count, mine["error"])
        theirs["whole"] += theirs["warm"]
        name = "Algorithm 1" + ", at least" * theirs["bound"]
        found = harness.compare(f"p = {2 * count}", mine, theirs, name)
        rows += [found[0] | {"Within 1.96 se": mine["covered"]}, *found[1:]]
    harness.show("B4: many dimensions", rows)
