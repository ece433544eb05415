"""Model averages that several test files share, and a brute-force reference for them."""

import itertools
from functools import cache

import numpy as np
import pandas as pd
from scipy import special, stats

import priorscope as ps

FORMULA = "y ~ a + b + c + d + e + f"


@cache
def rivals():
    """Thirty rows in which a matters for sure, b and its near twin c compete, and the rest are doubtful."""
    random = np.random.default_rng(0)
    x = random.standard_normal((30, 6))
    x[:, 2] = x[:, 1] + 0.15 * x[:, 2]
    y = 3 + x @ [1.0, 0.6, 0, 0.35, 0.2, 0] + random.standard_normal(30)
    return pd.DataFrame(x * [1, 10, 0.1, 1, 1000, 1] + [0, 50, 0, -3, 0, 1], columns=list("abcdef")).assign(y=y)


@cache
def enumerated():
    return ps.models.bma(FORMULA, rivals())


@cache
def sampled():
    return ps.models.bma(FORMULA, rivals(), search="mc3")


def in_units(unit):
    return ps.models.bma(FORMULA, rivals() * [unit, 1, 1 / unit, 1, 1, 1, unit])


class BruteForce:
    """Every model from its n by n covariance matrix. The response is the frame's last column."""

    def __init__(self, frame, g, model_size, concentration=None, always=(), max_size=None):
        x, y = frame.iloc[:, :-1].to_numpy(), frame.iloc[:, -1].to_numpy()
        (n, width), self.names = x.shape, list(frame.columns[:-1])
        self.free = [at for at, name in enumerate(self.names) if name not in always]
        count, centred, gap, self.df = len(self.free), x - x.mean(0), y - y.mean(), n - 1
        every = np.array(list(itertools.product([0, 1], repeat=count)))
        self.included = every[every.sum(1) <= (max_size or count)]
        self.sizes = self.included.sum(1)
        law = stats.binom(count, model_size / count)
        if concentration:
            law = stats.betabinom(count, concentration, concentration * (count - model_size) / model_size)
        self.prior = law.pmf(self.sizes) / special.comb(count, self.sizes) / law.cdf(self.sizes.max())
        fits = []
        for included in self.included:
            inside = np.ones(width, bool)
            inside[self.free] = included
            own = centred[:, inside]
            prior = g * np.linalg.inv(own.T @ own)
            covariance = np.eye(n) + own @ prior @ own.T
            rate, gain = gap @ np.linalg.solve(covariance, gap) / 2, prior @ np.linalg.solve(covariance, own).T
            log_factor = -np.linalg.slogdet(covariance)[1] / 2 - self.df / 2 * np.log(2 * rate / (gap @ gap))
            spread = np.vstack([-x.mean(0), np.eye(width)])[:, inside]
            loc, shape = spread @ gain @ gap, np.diag(spread @ (prior - gain @ own @ prior) @ spread.T)
            first = np.eye(width + 1)[0]
            fits.append((log_factor, rate, loc + first * y.mean(), np.sqrt((shape + first / n) * 2 * rate / self.df)))
        log_factors, self.rates, self.locs, self.scales = map(np.array, zip(*fits, strict=True))
        self.log_factor = special.logsumexp(log_factors, b=self.prior)
        self.weights = self.prior * np.exp(log_factors - self.log_factor)

    def moments(self):
        """Means and sds, in the order of the model's quantities."""
        sigma2 = stats.invgamma(self.df / 2, scale=self.rates)
        means = np.column_stack([self.included, self.locs, sigma2.mean(), self.sizes])
        within = np.column_stack(
            [0 * self.included, self.scales**2 * self.df / (self.df - 2), sigma2.var(), 0 * self.sizes]
        )
        mean = self.weights @ means
        return mean, np.sqrt(self.weights @ (within + (means - mean) ** 2))

    def above(self, name, threshold):
        """P(beta[name] > threshold)."""
        at = ["Intercept", *self.names].index(name)
        loc, scale = self.locs[:, at], self.scales[:, at]
        tails = stats.t.sf(threshold, self.df, loc, np.where(scale > 0, scale, 1))
        return self.weights @ np.where(scale > 0, tails, threshold < 0)
