"""Give the asymmetric Laplace likelihood the spread of the quantile estimator.

Nobody takes the errors to be asymmetric Laplace, so the plain posterior is centred well but has the wrong width.
A linear map of beta around the fit gives the likelihood the sandwich covariance instead (Chandler and Bate, 2007).
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

_MAX_ITERATIONS, _MAX_PASSES = 200, 5
_FAR = 10.0  # times the size that nine residuals in ten stay under, or the sd of a row's fit if that is larger
_NEAR = 3.0  # sds of a row's fit


class Fit(NamedTuple):
    """The normal nearest to the likelihood, for orthonormal regressors."""

    centre: np.ndarray
    covariance: np.ndarray
    sigma: float


def _smoothed(residuals: np.ndarray, widths: np.ndarray, level: float) -> tuple[float, np.ndarray, np.ndarray]:
    """The check loss under normal noise of these widths: its sum, and each row's slope and curvature."""
    standard = residuals / widths
    slopes, heights = level - special.ndtr(-standard), np.exp(-(standard**2) / 2) / np.sqrt(2 * np.pi)
    return float(residuals @ slopes + widths @ heights), slopes, heights / widths


def _nearest_normal(y: np.ndarray, q: np.ndarray, level: float) -> Fit:
    """Alternate a Newton step on the smoothed loss with the covariance that its curvature implies."""
    centre, count = q.T @ y, q.shape[1]
    covariance = np.var(y - q @ centre) * len(y) / count * np.eye(count)
    for _ in range(_MAX_ITERATIONS):
        widths, residuals = np.sqrt(np.sum(q @ covariance * q, axis=1)).clip(1e-150), y - q @ centre
        loss, slopes, curvatures = _smoothed(residuals, widths, level)
        sigma = loss / len(y)
        # Averaging with the last precision keeps the widths from collapsing before the centre has arrived.
        precision = ((q.T * curvatures) @ q / sigma + np.linalg.inv(covariance)) / 2
        before, covariance = covariance, np.linalg.inv(precision)
        step = covariance @ (slopes @ q) / sigma
        length = next(
            (t for t in 0.5 ** np.arange(30) if _smoothed(residuals - q @ step * t, widths, level)[0] < loss), 0
        )
        centre = centre + length * step
        if step @ precision @ step < 1e-5 and np.abs(precision @ before - np.eye(count)).max() < 1e-3:
            break
    return Fit(centre, covariance, sigma)


def _sandwich(residuals: np.ndarray, uncertainty: np.ndarray, q: np.ndarray, level: float) -> np.ndarray:
    """Powell's kernel sandwich, with Hall and Sheather's bandwidth."""
    from scipy import stats

    z = special.ndtri(level)
    reach = (1.96**2 * 1.5 * stats.norm.pdf(z) ** 2 / (2 * z**2 + 1) / len(q)) ** (1 / 3)
    reach = min(reach, 0.99 * min(level, 1 - level))
    # The kernel has the sd of the window that would hold that share of normal residuals.
    window = np.ptp(special.ndtri([level - reach, level + reach]))
    width = min(residuals.std(), stats.iqr(residuals) / 1.34 or np.inf) * window / np.sqrt(12)
    # A row's fit is itself uncertain, so a small cell whose residuals all lie outside the window still counts.
    heights = stats.norm.pdf(residuals, scale=np.maximum(width, uncertainty))
    bread = np.linalg.inv((q.T * heights) @ q)
    return level * (1 - level) * bread @ bread


def _refuse_ties(near: np.ndarray, q: np.ndarray, level: float) -> None:
    """The sandwich needs a density. Of the responses ``near`` the fit, no one value may exceed a density's total."""
    values, counts = np.unique(near, return_counts=True)
    if counts.max(initial=0) > 2 * _NEAR * np.sqrt(q.size * level * (1 - level)):
        raise ValueError(
            f"The quantile {level:g} runs along {counts.max():,} tied responses of {values[counts.argmax()]:g}, "
            "where it has no sandwich spread. Take a quantile away from them, use tobit or ordered_probit, add uniform "
            "noise to a rounded response, or pass sandwich=False for the working likelihood's own spread."
        )


def _pulled_in(y: np.ndarray, q: np.ndarray, level: float) -> tuple[np.ndarray, Fit]:
    """The responses with gross outliers moved toward the fit, and that fit.

    They stay on their side of it, so the quantile is the same; but they no longer rule the likelihood's scale.
    """
    for passes in itertools.count():
        fit = _nearest_normal(y, q, level)
        residuals = y - q @ fit.centre
        reach = _FAR * np.sqrt(np.sum(q @ fit.covariance * q, axis=1)).clip(np.quantile(np.abs(residuals), 0.9))
        excess = residuals - residuals.clip(-reach, reach)
        if passes == _MAX_PASSES or check_loss(excess, level) < fit.sigma * len(y) / 4:
            break
        y = y - excess
    return y, fit


def check_loss(residuals: Any, level: Any) -> Any:
    return residuals @ (level - (residuals < 0))


def calibrate(y: np.ndarray, x: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The fit b; the matrix C for which the likelihood of ``b + C (beta - b)`` has the right spread; its scale; and
    the part of the loss that is only the remoteness of outliers, which that likelihood leaves out."""
    q, r = np.linalg.qr(x)
    near, fit = _pulled_in(y, q, level)
    root = np.linalg.cholesky(fit.covariance)
    inverse = linalg.solve_triangular(root, np.eye(len(root)), lower=True)
    residuals, uncertainty = near - q @ fit.centre, np.linalg.norm(q @ root, axis=1)
    _refuse_ties(y[np.abs(residuals) < _NEAR * uncertainty], q, level)
    sandwich = _sandwich(residuals, uncertainty, q, level)
    values, vectors = np.linalg.eigh(inverse @ sandwich @ inverse.T)
    stretch = root @ (vectors / np.sqrt(values)) @ vectors.T @ inverse
    excess = check_loss(y - near, level)
    return linalg.solve_triangular(r, fit.centre), linalg.solve_triangular(r, stretch @ r), fit.sigma, excess
