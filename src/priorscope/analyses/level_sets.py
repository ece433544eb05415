"""Where an emulator takes a given value, and where a curve turns. All in cube coordinates."""

import numpy as np
from scipy.stats import qmc

from priorscope.analyses.region import Region
from priorscope.emulators.calibrated import Calibrated

LINE = np.linspace(0, 1, 2049)[:, None]
_CONTOUR_SIDE = 97


def bisect(emulator: Calibrated, level: float, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A point at ``level`` between each row of ``a`` and of ``b``, which lie on opposite sides of it."""
    side = (emulator.mean(a) > level)[:, None]
    for _ in range(40):
        middle = (a + b) / 2
        same = (emulator.mean(middle) > level)[:, None] == side
        a, b = np.where(same, middle, a), np.where(same, b, middle)
    return (a + b) / 2


def level_set(emulator: Calibrated, level: float, region: Region) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points at ``level``, their standard errors across the set, and the connected piece of each."""
    size = len(region.labels)
    if size == 1:
        return _crossings(emulator, level)
    if size == 2:
        from contourpy import contour_generator

        line = np.linspace(0, 1, _CONTOUR_SIDE)
        grid = np.stack(np.meshgrid(line, line), -1)
        heights = np.ma.array(emulator.mean(grid.reshape(-1, 2)).reshape(grid.shape[:2]), mask=~region.contains(grid))
        pieces = [np.asarray(piece) for piece in contour_generator(line, line, heights).lines(level)]
        x, piece = np.vstack([np.zeros((0, 2)), *pieces]), np.arange(len(pieces)).repeat(list(map(len, pieces)))
    else:
        points = region.fill((1.2 * qmc.Sobol(size, rng=0).random_base2(11) - 0.1).clip(0, 1))
        above = emulator.mean(points) > level
        count = 256 * bool(above.any() and not above.all())
        ends = (points[np.resize(np.flatnonzero(side), count)] for side in (above, ~above))
        x, piece = bisect(emulator, level, *ends), np.zeros(count, int)
    if not len(x):
        return x, np.zeros(0), piece
    return x, emulator.predict(x)[1] / np.linalg.norm(emulator.mean_and_gradient(x)[:, 1:], axis=1), piece


def _crossings(emulator: Calibrated, level: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One crossing between each two stretches that lie clearly on opposite sides."""
    mean, se = emulator.predict(LINE)
    clear = np.flatnonzero(np.abs(mean - level) > 2 * se)
    changes = np.flatnonzero(np.diff(mean[clear] > level))
    before, after = LINE[clear[changes]], LINE[clear[changes + 1]]
    x = bisect(emulator, level, before, after)
    if not len(x):
        return x, np.zeros(0), np.zeros(0, int)
    # The slope gives the error of a steep crossing; the stretch in doubt gives that of a shallow one.
    steep = emulator.predict(x)[1] / np.abs(emulator.mean_and_gradient(x)[:, 1])
    reach = np.maximum(x - before, after - x)[:, 0] / 2
    return x, steep.clip(reach - LINE[1, 0] / 2, reach), np.arange(len(x))


def peaks(emulator: Calibrated, sign: float) -> tuple[np.ndarray, np.ndarray]:
    """Where ``sign`` times a curve has an inner maximum that stands clear of its error, and that place's error."""
    from scipy.signal import find_peaks

    mean, se = emulator.predict(LINE)
    height = sign * mean
    places, found = find_peaks(height, prominence=0)
    kept, errors = [], []
    for at, left, right in zip(places, found["left_bases"], found["right_bases"], strict=True):
        if all(height[at] - height[base] > 3 * np.hypot(se[at], se[base]) for base in (left, right)):
            plateau = left + np.flatnonzero(height[left:right] + se[left:right] >= height[at] - se[at])
            kept.append(at)
            errors.append((np.abs(plateau - at).max() + 1) * LINE[1, 0] / 2)
    return LINE[kept], np.array(errors)
