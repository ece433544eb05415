"""Sobol indices of a function on the unit cube, by quasi-Monte Carlo."""

import itertools
from collections.abc import Callable

import numpy as np
from scipy.stats import qmc

_REPLICATES, _PAIRED_AXES = 8, 8


def sobol_indices(
    value: Callable[[np.ndarray], np.ndarray], error: Callable[[np.ndarray], np.ndarray], size: int
) -> dict[str, np.ndarray]:
    """First-order (Saltelli), total (Jansen) and pairwise total (Liu and Owen) indices, with standard errors.

    ``error`` gives the standard error of ``value``. A function that varies no more than that gets NaN.
    """
    power = 9 if size <= 6 else 7
    design = np.vstack([qmc.Sobol(2 * size, rng=seed).random_base2(power) for seed in range(_REPLICATES)])
    a, b = design[:, :size], design[:, size:]

    def mixed(*axes: int) -> np.ndarray:
        return value(np.where(np.isin(np.arange(size), axes), b, a)).reshape(_REPLICATES, -1)

    at_a, at_b, singles = mixed(), mixed(*range(size)), np.array([mixed(axis) for axis in range(size)])
    both = np.hstack([at_a, at_b])
    variance, noise = both.var(1), np.mean(error(a[:256]) ** 2)
    if not both.var() > noise:
        variance = np.full(_REPLICATES, np.nan)
    shares = {
        "first": np.mean((at_b - both.mean()) * (singles - at_a), axis=-1),
        "total": np.mean((singles - at_a) ** 2, axis=-1) / 2,
        "interaction": np.full((size, size, _REPLICATES), np.nan),
    }
    for i, j in itertools.combinations(np.argsort(-shares["total"].mean(1))[:_PAIRED_AXES], 2):
        contrast = at_a - singles[i] - singles[j] + mixed(i, j)
        shares["interaction"][[i, j], [j, i]] = np.mean(contrast**2, axis=-1) / 4
    result: dict[str, np.ndarray] = {}
    relative = noise / variance.mean()
    for name, share in shares.items():
        replicates = share / variance
        index = replicates.mean(-1).clip(0, 1)
        # The most that an emulator error of this size could move the share.
        emulation = 2 * np.sqrt(index * (1 - index) * relative) + relative
        result |= {name: index, f"{name}_se": np.hypot(replicates.std(-1, ddof=1) / _REPLICATES**0.5, emulation)}
    return result
