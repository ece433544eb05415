"""The simulated data of Stavrakoudis, "Bayesian Computation in Econometrics", made again from its seed in R."""

import numpy as np
import pandas as pd
from scipy import signal, special

SEED = 14159


def r_normals(count, seed=SEED):
    """What R's ``set.seed(seed); rnorm(count)`` gives with its default generators."""
    words = [seed]
    for _ in range(51 + 624):
        words.append((69069 * words[-1] + 1) % 2**32)
    twister = np.random.MT19937()
    twister.state = {"bit_generator": "MT19937", "state": {"key": np.array(words[-624:], np.uint32), "pos": 624}}
    coarse, fine = twister.random_raw((count, 2)).T / 2**32
    return special.ndtri((np.floor(2**27 * coarse) + fine) / 2**27)


def regression():
    x, noise = r_normals(240).reshape(2, 120)
    return pd.DataFrame({"x": x, "y": 1 + 2 * x + 1.5 * noise})


def noisy_autoregression():
    """A stationary AR(1) with coefficient 0.8 and unit shocks, seen through noise with an sd of 0.5."""
    shocks, noise = r_normals(400).reshape(2, 200)
    shocks[0] /= np.sqrt(1 - 0.8**2)
    return pd.DataFrame({"y": signal.lfilter([1], [1, -0.8], shocks) + 0.5 * noise})


def drifting_var():
    """A VAR(1), whose first equation has an own lag and a log variance that are random walks; with those paths."""
    steps, shocks = r_normals(4 * 249).reshape(2, 249, 2)
    own_lag, log_variance = np.vstack([[0.7, 0], steps * [0.015, 0.1]]).cumsum(0).T
    y = np.zeros((250, 2))
    for t in range(1, 250):
        y[t] = [[own_lag[t], -0.2], [0.1, 0.6]] @ y[t - 1] + shocks[t - 1] * [np.exp(log_variance[t] / 2), 1]
    return pd.DataFrame({"y1": y[:, 0], "y2": y[:, 1], "own_lag": own_lag, "log_variance": log_variance})
