"""Independent answers, in NumPy and SciPy only. The benchmarks use them too."""

import numpy as np
from scipy import interpolate, optimize, special, stats


class Regression:
    """The posterior of a regression under independent normal and inverse gamma priors.

    Given σ² it is normal, so one quadrature over log σ² gives every statistic.
    """

    def __init__(self, x, y, loc, scale, concentration, rate, nodes=1500):
        loc, scale = (np.broadcast_to(np.asarray(value, float), x.shape[1]) for value in (loc, scale))
        gap = y - x @ loc
        left, singular, right = np.linalg.svd(x * scale, full_matrices=False)
        projected = left.T @ gap
        outside = np.sum((gap - left @ projected) ** 2)
        ends = np.log((np.array([outside, gap @ gap]) + 2 * rate) / (len(y) + 2 * concentration))
        reach = 14 / np.sqrt(len(y) - x.shape[1] + 2 * concentration)
        logs = np.linspace(ends[0] - reach, ends[1] + 2 * reach, nodes)
        self.sigma2 = np.exp(logs)
        total = singular**2 + self.sigma2[:, None]
        heights = stats.invgamma.logpdf(self.sigma2, concentration, scale=rate) + logs
        heights -= 0.5 * (len(y) * np.log(2 * np.pi) + (len(y) - len(singular)) * logs + outside / self.sigma2)
        heights -= 0.5 * np.sum(np.log(total) + projected**2 / total, axis=1)
        self.log_evidence = special.logsumexp(heights) + np.log(logs[1] - logs[0])
        self.weights = special.softmax(heights)
        self.means = loc + scale * ((singular * projected / total) @ right)
        self.sds = scale * np.sqrt((self.sigma2[:, None] / total) @ right**2)
        self.mean = self.weights @ self.means
        self.sd = np.sqrt(self.weights @ (self.sds**2 + (self.means - self.mean) ** 2))

    def above(self, at, threshold):
        return self.weights @ special.ndtr((self.means[:, at] - threshold) / self.sds[:, at])

    def quantile(self, at, level):
        reach = self.mean[at] + 20 * self.sd[at] * np.array([-1, 1])
        return optimize.brentq(lambda q: 1 - self.above(at, q) - level, *reach, xtol=1e-12 * self.sd[at])


class Scalar:
    """The posterior of one parameter on (low, high), by the midpoint rule."""

    def __init__(self, log_density, low, high, nodes=200_000):
        self.edges = np.linspace(low, high, nodes + 1)
        self.grid = (self.edges[1:] + self.edges[:-1]) / 2
        heights = log_density(self.grid)
        self.log_evidence = special.logsumexp(heights) + np.log((high - low) / nodes)
        self.weights = special.softmax(heights)
        self.mean = self.weights @ self.grid
        self.sd = np.sqrt(self.weights @ (self.grid - self.mean) ** 2)
        self.cdf = np.append(0, self.weights.cumsum())

    def above(self, threshold):
        return 1 - np.interp(threshold, self.edges, self.cdf)

    def quantile(self, level):
        return np.interp(level, self.cdf, self.edges)


def central_jacobian(fn, point, step=1e-4):
    """Derivatives of the vector ``fn`` by central differences, shaped (outputs, inputs)."""
    point = np.asarray(point, float)
    steps = step * np.where(point == 0, 1.0, np.abs(point))
    return np.column_stack(
        [
            (np.asarray(fn(point + shift)) - np.asarray(fn(point - shift))) / (2 * shift.sum())
            for shift in np.diag(steps)
        ]
    )


def logit_marginal(x, y, reach=9.0):
    """A grid for a logit's last coefficient and its log likelihood there, with standard normal priors on the rest.

    The rest are integrated out by Laplace's method, whose error falls as one over the number of rows.
    """
    others, knots, heights = x[:, :-1], np.linspace(-reach, reach, 61), []
    beta = np.zeros(others.shape[1])
    for offset in knots[:, None] * x[:, -1]:
        for _ in range(3 if heights else 8):
            chance = special.expit(others @ beta + offset)
            curvature = (others.T * chance * (1 - chance)) @ others + np.eye(len(beta))
            beta = beta + np.linalg.solve(curvature, others.T @ (y - chance) - beta)
        index = others @ beta + offset
        heights.append(y @ index - np.logaddexp(0, index).sum() - 0.5 * (beta @ beta + np.linalg.slogdet(curvature)[1]))
    grid = np.linspace(-reach, reach, 3601)
    return grid, interpolate.CubicSpline(knots, heights)(grid)
