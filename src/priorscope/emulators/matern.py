"""A Gaussian process with a Matérn-5/2 kernel, on values and gradients.

It is written in NumPy: the system grows with every batch, and JAX would compile anew for each size.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

from priorscope.emulators.observations import Observations
from priorscope.emulators.zoom import Zoom, zooms_to_try

_JITTER = 1e-11  # relative to the kernel's diagonal
_MAX_TUNING_ROWS = 500
_SHORT_LENGTH, _ZOOM_PENALTY = 0.25, 5.0
_LOG_LENGTH_BOUNDS = (math.log(0.003), math.log(100.0))


class _Pairs(NamedTuple):
    """For each pair of points, the unit-variance kernel k and what its derivatives are made of."""

    offset: np.ndarray  # x − x'
    pull: np.ndarray  # the offset over the squared lengths
    distance: np.ndarray  # s = √5 r
    value: np.ndarray  # k
    first: np.ndarray  # −2 dk/dr²
    second: np.ndarray  # 4 d²k/d(r²)²


def _pairs(a: np.ndarray, b: np.ndarray, lengths: np.ndarray) -> _Pairs:
    offset = a[:, None] - b
    pull = offset / lengths**2
    s = np.sqrt(5 * np.einsum("abi,abi->ab", offset, pull))
    decay = np.exp(-s)
    return _Pairs(offset, pull, s, (1 + s + s**2 / 3) * decay, 5 / 3 * (1 + s) * decay, 25 / 3 * decay)


def matern_blocks(a: np.ndarray, b: np.ndarray, lengths: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Covariances (len(a), rows, len(b), columns) at unit variance; index 0 is the value, then the gradient."""
    return _blocks(_pairs(a, b, lengths), lengths, rows, columns)


def _blocks(pairs: _Pairs, lengths: np.ndarray, rows: int, columns: int) -> np.ndarray:
    blocks = np.empty((*pairs.value.shape, rows, columns))
    blocks[..., 0, 0] = pairs.value
    if columns > 1:
        blocks[..., 0, 1:] = pairs.first[..., None] * pairs.pull
    if rows > 1:
        blocks[..., 1:, 0] = -pairs.first[..., None] * pairs.pull
    if rows > 1 and columns > 1:
        blocks[..., 1:, 1:] = -(pairs.second[..., None] * pairs.pull)[..., None] * pairs.pull[..., None, :]
        diagonal = np.arange(1, rows)
        blocks[..., diagonal, diagonal] += pairs.first[..., None] / lengths**2
    return blocks.transpose(0, 2, 1, 3)


def _trend(x: np.ndarray, columns: int) -> np.ndarray:
    """A constant and a slope per axis, each with a unit normal prior; one row per observation."""
    basis = np.zeros((len(x), columns, 1 + x.shape[1]))
    basis[:, 0, 0], basis[:, 0, 1:] = 1.0, 2 * x - 1
    basis[:, 1:, 1:] = 2 * np.eye(columns - 1, x.shape[1])
    return basis.reshape(len(x) * columns, -1)


class MaternProcess:
    """A linear trend plus a Matérn-5/2 process with one length per axis, for data of about unit size."""

    def __init__(self, observed: Observations, settings: dict[str, Any]) -> None:
        self.settings, self._zoom = settings, Zoom(*settings["zoom"]) if settings["zoom"] else None
        self._observed = observed = self._zoom.observations(observed)[0] if self._zoom else observed
        self._lengths, self._variance = np.array(settings["lengths"]), settings["variance"]
        columns, self.typicality = observed.y.shape[1], np.ones(len(observed.x))
        kernel = self._variance * matern_blocks(observed.x, observed.x, self._lengths, columns, columns)
        self._factor = linalg.cholesky(_with_trend_and_noise(kernel, observed), lower=True, check_finite=False)
        self._weights = linalg.cho_solve((self._factor, True), observed.y.reshape(-1), check_finite=False)

    @classmethod
    def fit(cls, observed: Observations, previous: dict[str, Any] | None = None) -> MaternProcess:
        """Choose the variance and lengths by their posterior mode, starting from ``previous`` settings."""
        count, size = observed.x.shape
        kept = max(_MAX_TUNING_ROWS // observed.y.shape[1], 2)
        subset = Observations(*(array[np.unique(np.linspace(0, count - 1, kept).astype(int))] for array in observed))
        starts = [np.log([variance] + [length] * size) for variance, length in ((1.0, 1.5), (0.01, 1.5), (0.3, 0.3))]
        starts += [np.log([previous["variance"], *previous["lengths"]])] if previous else []
        (cost, logs), zoom = _tune(subset, starts), None
        # A short length hints at a near jump. A zoom on it must pay for its own two settings.
        if logs[1:].min() < math.log(_SHORT_LENGTH):
            cost -= _ZOOM_PENALTY
            for candidate in zooms_to_try(observed, int(logs[1:].argmin())):
                mapped, log_jacobian = candidate.observations(subset)
                mapped_cost, mapped_logs = _tune(mapped, [logs, starts[-1]])
                if mapped_cost - log_jacobian < cost:
                    cost, logs, zoom = mapped_cost - log_jacobian, mapped_logs, candidate
        variance, *lengths = np.exp(logs).tolist()
        return cls(observed, {"kind": "matern", "variance": variance, "lengths": lengths, "zoom": zoom})

    def _mapped(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        return self._zoom(x) if self._zoom else (x, 1.0)

    def _prior(self, a: np.ndarray, b: np.ndarray, rows: int, columns: int) -> np.ndarray:
        kernel = self._variance * matern_blocks(a, b, self._lengths, rows, columns)
        return kernel.reshape(len(a) * rows, -1) + _trend(a, rows) @ _trend(b, columns).T

    def _cross(self, x: np.ndarray, rows: int = 1) -> np.ndarray:
        return self._prior(x, self._observed.x, rows, self._observed.y.shape[1])

    def _explained(self, cross: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(self._factor, cross.T, lower=True, check_finite=False)

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = self._mapped(x)[0]
        cross = self._cross(x)
        prior = self._variance + np.sum(_trend(x, 1) ** 2, axis=1)
        return cross @ self._weights, np.maximum(prior - np.sum(self._explained(cross) ** 2, axis=0), _JITTER * prior)

    def mean(self, x: np.ndarray) -> np.ndarray:
        x, (design, y, _) = self._mapped(x)[0], self._observed
        weights = self._weights.reshape(y.shape)
        s = math.sqrt(5) * cdist(x / self._lengths, design / self._lengths)
        decay = np.exp(-s)
        total = ((1 + s + s**2 / 3) * decay) @ weights[:, 0]
        if y.shape[1] > 1:
            pulls = weights[:, 1:] / self._lengths**2
            total += 5 / 3 * np.einsum("ab,ab->a", (1 + s) * decay, x @ pulls.T - np.sum(design * pulls, axis=1))
        return self._variance * total + _trend(x, 1) @ (_trend(design, y.shape[1]).T @ self._weights)

    def mean_and_gradient(self, x: np.ndarray) -> np.ndarray:
        x, rates = self._mapped(x)
        return rates * (self._cross(x, 1 + x.shape[1]) @ self._weights).reshape(len(x), -1)

    def covariance(self, x: np.ndarray) -> np.ndarray:
        x = self._mapped(x)[0]
        explained = self._explained(self._cross(x))
        return self._prior(x, x, 1, 1) - explained.T @ explained

    def left_out_errors(self) -> np.ndarray:
        count, columns = self._observed.y.shape
        inverse = _inverse(self._factor).reshape(count, columns, count, columns)
        covariances = np.linalg.inv(inverse[np.arange(count), :, np.arange(count)])
        errors = np.einsum("nc,nc->n", covariances[:, 0], self._weights.reshape(count, columns))
        return errors / np.sqrt(np.abs(covariances[:, 0, 0]))


def _with_trend_and_noise(kernel: np.ndarray, observed: Observations) -> np.ndarray:
    count, columns = observed.y.shape
    trend = _trend(observed.x, columns)
    system = kernel.reshape(count * columns, -1) + trend @ trend.T
    system[np.diag_indices_from(system)] *= 1 + _JITTER
    system.reshape(count, columns, count, columns)[np.arange(count), :, np.arange(count)] += observed.noise
    return system


def _inverse(factor: np.ndarray) -> np.ndarray:
    lower, _ = linalg.lapack.dpotri(factor, lower=True)
    return lower + np.tril(lower, -1).T


def _tune(observed: Observations, starts: list[np.ndarray]) -> tuple[float, np.ndarray]:
    """The least value of the objective and where it is, descending from the best of ``starts``."""
    best = optimize.minimize(
        _objective,
        min(starts, key=lambda start: _objective(start, observed)[0]),
        args=(observed,),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-30.0, 12.0), *[_LOG_LENGTH_BOUNDS] * observed.x.shape[1]],
        options={"maxfun": 40, "ftol": 1e-4, "gtol": 0.1},
    )
    return best.fun, best.x


def _objective(logs: np.ndarray, observed: Observations) -> tuple[float, np.ndarray]:
    """Minus the log posterior of (log variance, log lengths), and its gradient."""
    variance, lengths, (count, columns) = math.exp(logs[0]), np.exp(logs[1:]), observed.y.shape
    pairs = _pairs(observed.x, observed.x, lengths)
    kernel = variance * _blocks(pairs, lengths, columns, columns)
    try:
        factor = linalg.cholesky(_with_trend_and_noise(kernel, observed), lower=True, check_finite=False)
    except linalg.LinAlgError:
        return 1e30, np.zeros_like(logs)
    weights = linalg.cho_solve((factor, True), observed.y.reshape(-1), check_finite=False)
    value = 0.5 * weights @ observed.y.reshape(-1) + np.log(np.diag(factor)).sum()

    # The derivative in any parameter is the sum of ``residual`` times the kernel's derivative.
    residual = 0.5 * (_inverse(factor) - np.outer(weights, weights)).reshape(count, columns, count, columns)
    by_pair = residual.transpose(0, 2, 1, 3)
    radial, by_precision = -0.5 * pairs.first * by_pair[..., 0, 0], np.zeros(len(lengths))
    if columns > 1:
        inner = by_pair[..., 1:, 1:]
        linear = (by_pair[..., 0, 1:] - by_pair[..., 1:, 0]) * pairs.pull + np.einsum("abii->abi", inner) / lengths**2
        quadratic = pairs.pull * np.einsum("abij,abj->abi", inner + inner.swapaxes(-1, -2), pairs.pull)
        radial += pairs.second * (1.25 * quadratic.sum(-1) / np.maximum(pairs.distance, 1e-12) - 0.5 * linear.sum(-1))
        by_precision += np.einsum("ab,abi->i", pairs.first, linear) - np.einsum("ab,abi->i", pairs.second, quadratic)
    by_precision += np.einsum("ab,abi->i", radial, pairs.offset * pairs.pull)
    gradient = np.append(np.sum(residual * kernel), -2 * variance * by_precision)
    # A weak log-normal prior keeps the lengths sane while the points are few.
    gradient[1:] += logs[1:] / 4
    return value + np.sum(logs[1:] ** 2) / 8, gradient
