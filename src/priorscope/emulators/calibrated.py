"""An emulator in the data's own scale, whose error bars are widened wherever it has been surprised."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from priorscope.emulators.matern import MaternProcess
from priorscope.emulators.observations import Emulator, Observations
from priorscope.emulators.polynomial import SparsePolynomial

MAX_MATERN_DIMENSIONS = 6
_KINDS: dict[str, Any] = {"matern": MaternProcess, "polynomial": SparsePolynomial}
_WILD = 16.0  # a surprise of four standard errors
_CHUNK = 2048  # points per prediction, which bounds its memory


def neighbour_weights(x: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Smooth weights, summing to 1 for each row of ``x``, that favour its nearest design points."""
    squares = cdist(x, design, "sqeuclidean")
    rank = min(2, len(design) - 1)
    weights = (1 + squares / (np.partition(squares, rank, axis=1)[:, [rank]] + 1e-12)) ** -max(4, x.shape[1] / 2)
    return weights / weights.sum(1, keepdims=True)


class Calibrated:
    """``settings`` is plain JSON: the inner emulator's own, and each point's ``surprise``.

    A point's surprise is its squared standardised error when it was predicted without having been seen.
    The last ``witnesses`` points only give their surprise. Observations that are not finite are ignored.
    """

    def __init__(self, observed: Observations, settings: dict[str, Any]) -> None:
        self.settings, self._design = settings, observed.x
        learned = len(observed.x) - settings.get("witnesses", 0)
        scaled, self._centre, self._scale = _standardise(Observations(*(array[:learned] for array in observed)))
        self._inner: Emulator = _KINDS[settings["kind"]](scaled, settings)
        self._surprise = np.array(settings["surprise"])
        # A few wild errors widen their own neighbourhood; only widespread ones widen everything.
        self._widening = max(1.0, np.average(self._surprise[:learned].clip(max=_WILD), weights=self._inner.typicality))

    @classmethod
    def fit(cls, observed: Observations, previous: Calibrated | None, tested: np.ndarray) -> Calibrated:
        """Fit anew. ``tested`` holds the standardised errors of ``previous`` at the newest points."""
        kind = MaternProcess if observed.x.shape[1] <= MAX_MATERN_DIMENSIONS else SparsePolynomial
        inner = kind.fit(_standardise(observed)[0], previous.settings if previous else None)
        surprise = np.nan_to_num(inner.left_out_errors()) ** 2
        newest = surprise[len(surprise) - len(tested) :]
        newest[:] = np.fmax(newest, tested**2)
        return cls(observed, inner.settings | {"surprise": surprise.tolist()})

    def witnessed(self, observed: Observations, tested: np.ndarray) -> Calibrated:
        """The same mean, with error bars that know of the ``tested`` errors at the newest points."""
        surprise = [*self.settings["surprise"], *(np.nan_to_num(tested) ** 2).tolist()]
        witnesses = self.settings.get("witnesses", 0) + len(tested)
        return Calibrated(observed, self.settings | {"surprise": surprise, "witnesses": witnesses})

    def predict(self, x: np.ndarray, *, calibrated: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard error at each row of ``x``."""
        means, variances = np.empty(len(x)), np.empty(len(x))
        for start in range(0, len(x), _CHUNK):
            rows = slice(start, start + _CHUNK)
            means[rows], variances[rows] = self._inner.predict(x[rows])
            if calibrated:
                variances[rows] *= np.maximum(self._local_surprise(x[rows]), self._widening)
        return self._centre + self._scale * means, self._scale * np.sqrt(variances)

    def mean(self, x: np.ndarray) -> np.ndarray:
        """The mean alone, which is much cheaper."""
        chunks = [self._inner.mean(x[start : start + _CHUNK]) for start in range(0, len(x), _CHUNK)]
        return self._centre + self._scale * np.concatenate([np.zeros(0), *chunks])

    def mean_and_gradient(self, x: np.ndarray) -> np.ndarray:
        """Shaped (rows, 1 + p)."""
        result = self._scale * self._inner.mean_and_gradient(x)
        result[:, 0] += self._centre
        return result

    def covariance(self, x: np.ndarray) -> np.ndarray:
        """For choosing points: it also shrinks where the function has proved smoother than the kernel."""
        widening = self._scale * np.sqrt(self._local_surprise(x) + 0.01)
        return self._inner.covariance(x) * widening * widening[:, None]

    def is_reliable(self, x: np.ndarray) -> np.ndarray:
        """Whether the fits near each row of ``x`` were predicted within a few of their errors."""
        return self._local_surprise(x) < _WILD

    def _local_surprise(self, x: np.ndarray) -> np.ndarray:
        return neighbour_weights(x, self._design) @ self._surprise


def _standardise(observed: Observations) -> tuple[Observations, float, float]:
    """Data of unit size, with what is not finite replaced by a zero of enormous variance."""
    known = np.isfinite(observed.y) & np.isfinite(np.einsum("ncc->nc", observed.noise))
    if not known[:, 0].any():
        centre = scale = np.nan
    else:
        values, noise = observed.y[known[:, 0], 0], observed.noise[known[:, 0], 0, 0]
        centre, scale = float(np.median(values)), float(np.sqrt(values.var() + np.median(noise)))
    divisor = scale if scale > 0 else 1.0
    y = np.where(known, observed.y - centre * (np.arange(known.shape[1]) == 0), 0.0) / divisor
    noise = np.where(known[:, None] & known[..., None], observed.noise / divisor**2, 1e6 * np.eye(known.shape[1]))
    return Observations(observed.x, y, noise), centre, scale
