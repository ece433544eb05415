"""A sparse Legendre expansion, for many dimensions.

The exact Gaussian process has n(p + 1) rows. But a posterior statistic depends on its prior through few
hyperparameters at a time, and the gradients reveal which. So this process has a finite kernel: products of up
to three polynomials, grown greedily where they explain the residuals, plus white noise for what is left.
"""

import itertools
import math
from typing import Any

import numpy as np
from numpy.polynomial import legendre
from scipy import linalg, sparse

from priorscope.emulators.observations import Observations

Term = tuple[tuple[int, int], ...]  # (axis, degree) of each factor, by axis

_MAX_DEGREE, _MAX_FACTORS, _MAX_TERMS = 12, 3, 800
_ROUNDS, _PARENTS = 6, 40
_NORMS = np.sqrt(2 * np.arange(_MAX_DEGREE + 1) + 1)
_DERIVATIVES = 2 * legendre.legder(np.diag(_NORMS))


def _basis(x: np.ndarray, terms: list[Term], columns: int) -> Any:
    """The sparse design, with rows (point, value or gradient) and a column per term."""
    padded = np.array([term + ((0, 0),) * (_MAX_FACTORS - len(term)) for term in terms])
    axes, degrees = padded[..., 0], padded[..., 1]
    powers = legendre.legvander(2 * x.T - 1, _MAX_DEGREE).swapaxes(1, 2)
    factors = (powers * _NORMS[:, None])[axes, degrees]  # (terms, factors, points)
    entries, offsets = factors.prod(1, keepdims=True), np.zeros((len(terms), 1), int)
    if columns > 1:
        slopes = (_DERIVATIVES.T @ powers[:, :-1])[axes, degrees]
        partials = slopes * np.roll(factors, 1, axis=1) * np.roll(factors, 2, axis=1)
        entries, offsets = np.concatenate([entries, partials], axis=1), np.hstack([offsets, 1 + axes])
    rows = offsets[..., None] + columns * np.arange(len(x))
    starts = np.arange(len(terms) + 1) * entries[0].size
    return sparse.csc_array((entries.reshape(-1), rows.reshape(-1), starts), (len(x) * columns, len(terms)))


class SparsePolynomial:
    """Bayesian regression on the chosen terms, for data of about unit size."""

    def __init__(self, observed: Observations, settings: dict[str, Any]) -> None:
        self.settings, self._observed = settings, observed
        self._terms = [tuple(map(tuple, term)) for term in settings["terms"]]
        self._misfit = np.array(settings["misfit"])  # per column: the variance that the terms leave
        self._noise = np.einsum("ncc->nc", observed.noise)
        self._precision = 1 / (self._noise + self._misfit).reshape(-1)
        self._design = _basis(observed.x, self._terms, observed.y.shape[1])
        weighted = self._design.T.multiply(self._precision).tocsr()
        gram = (weighted @ self._design).toarray()
        gram[np.diag_indices_from(gram)] = np.diag(gram) * (1 + 1e-12) + 1.0
        self._root = linalg.lapack.dtrtri(linalg.cholesky(gram, check_finite=False))[0]
        self._weights = self._root @ (self._root.T @ (weighted @ observed.y.reshape(-1)))
        self._residuals = observed.y - (self._design @ self._weights).reshape(observed.y.shape)

    @classmethod
    def fit(cls, observed: Observations, previous: dict[str, Any] | None = None) -> "SparsePolynomial":
        """Grow the terms from those of the ``previous`` settings, or from a linear function."""
        size, columns = observed.x.shape[1], observed.y.shape[1]
        linear = [(), *(((axis, 1),) for axis in range(size))]
        current = cls(observed, previous or {"kind": "polynomial", "terms": linear, "misfit": [0.1] * columns})
        for _ in range(_ROUNDS):
            current = current._with(current._terms)
            additions = current._promising()
            if not additions:
                break
            grown = current._with(current._terms + additions)
            current = grown._with(grown._significant())
        return current._with(current._terms)

    def _with(self, terms: list[Term]) -> "SparsePolynomial":
        """A refit on ``terms``, with the misfit that this one's residuals show."""
        squares = self._residuals**2 / max(1 - len(self._terms) / self._residuals.size, 0.1)
        trust = (self._noise + self._misfit) ** -2
        misfit = (np.sum(trust * (squares - self._noise), axis=0) / trust.sum(0)).clip(0)
        # Gradient columns borrow from one another; the floor keeps exact data well conditioned.
        misfit[1:] += 0.2 * misfit[1:].sum() / max(len(misfit) - 1, 1)
        return SparsePolynomial(
            self._observed, {"kind": "polynomial", "terms": terms, "misfit": (misfit + 1e-10).tolist()}
        )

    def _strengths(self) -> np.ndarray:
        return self._weights**2 / np.sum(self._root**2, axis=1)

    def _significant(self) -> list[Term]:
        return [term for term, strength in zip(self._terms, self._strengths(), strict=True) if strength > 4 or not term]

    def _promising(self) -> list[Term]:
        """The neighbours of the strongest terms that explain more of the residuals than chance would."""
        x, y, _ = self._observed
        parents = [(), *(self._terms[at] for at in np.argsort(-np.abs(self._weights))[:_PARENTS])]
        steps = itertools.chain(
            itertools.product(parents, range(x.shape[1]), [1]),
            ((term, axis, rise) for term in self._terms for axis, _ in term for rise in (1, 2)),
            (((), axis, 2) for axis in range(x.shape[1])),
        )
        neighbours = {_raised(*step) for step in steps} - set(self._terms)
        candidates = sorted(
            term
            for term in neighbours
            if len(term) <= _MAX_FACTORS and all(degree <= _MAX_DEGREE for _, degree in term)
        )
        if not candidates:
            return []
        design = _basis(x, candidates, y.shape[1])
        gains = (design.T @ (self._precision * self._residuals.reshape(-1))) ** 2
        design.data **= 2
        gains /= design.T @ self._precision
        room = min(_MAX_TERMS, y.size // 3) - len(self._terms)
        best = np.argsort(-gains)[: max(min(room, 150), 0)]
        return [candidates[at] for at in best if gains[at] > 2 * math.log(len(candidates)) - 2]

    def _spread(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features = _basis(x, self._terms, 1).toarray()
        return features @ self._weights, features @ self._root

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, spread = self._spread(x)
        return mean, np.sum(spread**2, axis=1) + self._misfit[0]

    def mean(self, x: np.ndarray) -> np.ndarray:
        return _basis(x, self._terms, 1) @ self._weights

    def mean_and_gradient(self, x: np.ndarray) -> np.ndarray:
        return (_basis(x, self._terms, 1 + x.shape[1]) @ self._weights).reshape(len(x), -1)

    def covariance(self, x: np.ndarray) -> np.ndarray:
        spread = self._spread(x)[1]
        return spread @ spread.T + self._misfit[0] * np.eye(len(x))

    def left_out_errors(self) -> np.ndarray:
        count, columns = self._observed.y.shape
        root = np.sqrt(self._precision).reshape(count, columns)
        spread = (self._design.tocsr() @ self._root).reshape(count, columns, -1) * root[..., None]
        inflation = np.linalg.inv(np.eye(columns) - spread @ spread.swapaxes(1, 2))
        return np.einsum("nc,nc->n", inflation[:, 0], root * self._residuals) / np.sqrt(np.abs(inflation[:, 0, 0]))


def _raised(term: Term, axis: int, rise: int) -> Term:
    degrees = dict(term)
    degrees[axis] = degrees.get(axis, 0) + rise
    return tuple(sorted(degrees.items()))
