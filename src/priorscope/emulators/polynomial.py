"""A sparse Legendre expansion, for many dimensions.

The exact Gaussian process has n(p + 1) rows. But a posterior statistic depends on its prior through few
hyperparameters at a time, and the gradients reveal which. So this process has a finite kernel: products of up
to three polynomials, grown greedily where they explain the residuals, plus white noise for what is left.
"""

import itertools
import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.polynomial import legendre
from scipy import linalg

from priorscope.emulators.observations import Observations

Term = tuple[tuple[int, int], ...]  # (axis, degree) of each factor, by axis

_MAX_DEGREE, _MAX_FACTORS, _MAX_TERMS = 12, 3, 800
_ROUNDS, _PARENTS = 6, 40
_CORNER = 16.0  # the growth of a point that is twice as far out, in mean square, as a random one
_OUTLYING = 16.0  # times the expected squared residual
_NORMS = np.sqrt(2 * np.arange(_MAX_DEGREE + 1) + 1)
_DERIVATIVES = 2 * legendre.legder(np.diag(_NORMS))


def _factors(terms: list[Term]) -> np.ndarray:
    """Axes and degrees, shaped (2, terms, factors). A factor of degree 0 fills each place that is left."""
    return np.frombuffer(b"".join(map(_packed, terms)), np.int64).reshape(-1, _MAX_FACTORS, 2).transpose(2, 0, 1)


@lru_cache(maxsize=2**16)
def _packed(term: Term) -> bytes:
    return np.array(term + ((0, 0),) * (_MAX_FACTORS - len(term)), np.int64).tobytes()


class _Design:
    """The terms at some points. A term enters the values, and the gradient along its own few axes only.

    ``blocks`` holds, for the value and then each axis, the places of the terms that enter and their (terms, points).
    """

    def __init__(self, x: np.ndarray, terms: list[Term], columns: int) -> None:
        (axes, degrees), self.count = _factors(terms), len(terms)
        powers = legendre.legvander(2 * x.T - 1, _MAX_DEGREE).swapaxes(1, 2)
        table = powers * _NORMS[:, None]
        self.values = table[axes[:, 0], degrees[:, 0]]
        for slot in range(1, _MAX_FACTORS):
            self.values *= table[axes[:, slot], degrees[:, slot]]
        self.blocks = [(np.arange(len(terms)), self.values)]
        if columns == 1:
            return
        places, slots = np.nonzero(degrees)
        order = np.argsort(axes[places, slots], kind="stable")
        places, slots = places[order], slots[order]
        slopes = (_DERIVATIVES.T @ powers[:, :-1])[axes[places, slots], degrees[places, slots]]
        for shift in range(1, _MAX_FACTORS):
            other = (places, (slots + shift) % _MAX_FACTORS)
            slopes *= table[axes[other], degrees[other]]
        edges = np.searchsorted(axes[places, slots], np.arange(columns)).tolist()
        self.blocks += [(places[start:stop], slopes[start:stop]) for start, stop in itertools.pairwise(edges)]

    def times(self, weights: np.ndarray) -> np.ndarray:
        """The function with these weights, shaped (points, columns)."""
        return np.column_stack([weights[places] @ block for places, block in self.blocks])

    def project(self, targets: np.ndarray, power: int = 1) -> np.ndarray:
        """Each term's product with ``targets`` (points, columns), after raising the term to ``power``."""
        total = np.zeros(self.count)
        for (places, block), column in zip(self.blocks, targets.T, strict=True):
            total[places] += (block if power == 1 else block**power) @ column
        return total

    def gram(self, precision: np.ndarray) -> np.ndarray:
        roots = np.sqrt(precision).T
        total = (scaled := self.values * roots[0]) @ scaled.T
        for (places, block), root in zip(self.blocks[1:], roots[1:], strict=True):
            total[np.ix_(places, places)] += (scaled := block * root) @ scaled.T
        return total


def _growth(x: np.ndarray) -> np.ndarray:
    """How the variance of what the terms leave rises toward the corners, as that of products of four would."""
    return np.maximum(3 * np.mean((2 * x - 1) ** 2, axis=1), 1.0) ** 4


class SparsePolynomial:
    """Bayesian regression on the chosen terms, for data of about unit size."""

    def __init__(self, observed: Observations, settings: dict[str, Any], design: _Design | None = None) -> None:
        self.settings, self._observed = settings, observed
        growing = design is not None
        self._terms = settings["terms"] if growing else [tuple(map(tuple, term)) for term in settings["terms"]]
        self._misfit = np.array(settings["misfit"])  # per column: the variance that the terms leave
        self._noise = np.einsum("ncc->nc", observed.noise)
        self._inflation = np.array(settings["inflation"])  # per point: how much more than that they leave there
        self.typicality = 1 / _growth(observed.x)
        self._precision = 1 / (self._noise + self._misfit * (self._inflation / self.typicality)[:, None])
        design = design or _Design(observed.x, self._terms, observed.y.shape[1])
        gram = design.gram(self._precision)
        gram[np.diag_indices_from(gram)] = np.diag(gram) * (1 + 1e-12) + 1.0
        self._root = linalg.lapack.dtrtri(linalg.cholesky(gram.T, overwrite_a=True, check_finite=False))[0]
        self._weights = self._root @ (self._root.T @ design.project(self._precision * observed.y))
        self._residuals = observed.y - design.times(self._weights)
        self._design = design if growing else None  # too large to keep in each of a thousand finished emulators

    @classmethod
    def fit(cls, observed: Observations, previous: dict[str, Any] | None = None) -> SparsePolynomial:
        """Grow the terms from those of the ``previous`` settings, or from a linear function."""
        size, columns = observed.x.shape[1], observed.y.shape[1]
        linear = [(), *(((axis, 1),) for axis in range(size))]
        settings = previous or {"kind": "polynomial", "terms": linear, "misfit": [0.1] * columns, "inflation": []}
        # A new point in a corner has no say until its residuals are known.
        inflation = np.where(_growth(observed.x) > _CORNER, 1e6, 1.0)
        inflation[: len(settings["inflation"])] = settings["inflation"]
        current = cls(observed, settings | {"inflation": inflation.tolist()})
        for _ in range(_ROUNDS):
            current = current._with(current._terms)
            additions = current._promising()
            if not additions:
                break
            grown = current._with(current._terms + additions)
            current = grown._with(grown._significant())
        return current._with(current._terms)

    def _with(self, terms: list[Term]) -> SparsePolynomial:
        """A refit on ``terms``, with the misfit that this one's residuals show."""
        squares = self._residuals**2 / max(1 - len(self._terms) / self._residuals.size, 0.1)
        # A corner that the terms miss by far, as where prior and data clash, must not spoil the fit elsewhere.
        excess = squares / (self._noise + self._misfit / self.typicality[:, None])
        inflation = np.maximum(excess[:, 0], excess.mean(1))
        inflation[(inflation < _OUTLYING) | (self.typicality >= 1 / _CORNER)] = 1.0
        growth = (inflation / self.typicality)[:, None]
        trust = growth / (self._noise + self._misfit * growth) ** 2
        misfit = (np.sum(trust * (squares - self._noise), axis=0) / np.sum(trust * growth, axis=0)).clip(0)
        # Gradient columns borrow from one another; the floor keeps exact data well conditioned.
        misfit[1:] += 0.2 * misfit[1:].sum() / max(len(misfit) - 1, 1)
        return SparsePolynomial(
            self._observed,
            {
                "kind": "polynomial",
                "terms": terms,
                "misfit": (misfit + 1e-10).tolist(),
                "inflation": inflation.tolist(),
            },
            self._design
            if self._design and terms is self._terms
            else _Design(self._observed.x, terms, self._observed.y.shape[1]),
        )

    def _strengths(self) -> np.ndarray:
        return self._weights**2 / np.sum(self._root**2, axis=1)

    def _significant(self) -> list[Term]:
        return [term for term, strength in zip(self._terms, self._strengths(), strict=True) if strength > 4 or not term]

    def _promising(self) -> list[Term]:
        """The neighbours of the strongest terms that explain more of the residuals than chance would."""
        x, y, _ = self._observed
        parents = [(), *(self._terms[at] for at in np.argsort(-np.abs(self._weights))[:_PARENTS])]
        every = tuple(range(x.shape[1]))
        neighbours = set(_raised((), every, (2,))).union(
            *(_raised(term, every, (1,)) for term in parents), *(_raised(term, None, (1, 2)) for term in self._terms)
        )
        candidates = sorted(neighbours.difference(self._terms))
        if not candidates:
            return []
        design = _Design(x, candidates, y.shape[1])
        gains = design.project(self._precision * self._residuals) ** 2 / design.project(self._precision, 2)
        room = min(_MAX_TERMS, y.size // 3) - len(self._terms)
        best = np.argsort(-gains)[: max(min(room, 150), 0)]
        return [candidates[at] for at in best if gains[at] > 2 * math.log(len(candidates)) - 2]

    def _spread(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features = _Design(x, self._terms, 1).values.T
        return features @ self._weights, features @ self._root

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, spread = self._spread(x)
        return mean, np.sum(spread**2, axis=1) + self._misfit[0] * _growth(x)

    def mean(self, x: np.ndarray) -> np.ndarray:
        return self._weights @ _Design(x, self._terms, 1).values

    def mean_and_gradient(self, x: np.ndarray) -> np.ndarray:
        return _Design(x, self._terms, 1 + x.shape[1]).times(self._weights)

    def covariance(self, x: np.ndarray) -> np.ndarray:
        spread = self._spread(x)[1]
        return spread @ spread.T + self._misfit[0] * np.diag(_growth(x))

    def left_out_errors(self) -> np.ndarray:
        columns, root = self._observed.y.shape[1], np.sqrt(self._precision)
        blocks = _Design(self._observed.x, self._terms, columns).blocks
        spread = np.stack([block.T @ self._root[places] for places, block in blocks], axis=1) * root[..., None]
        leverage = np.linalg.inv(np.eye(columns) - spread @ spread.swapaxes(1, 2))
        errors = np.einsum("nc,nc->n", leverage[:, 0], root * self._residuals) / np.sqrt(np.abs(leverage[:, 0, 0]))
        return errors * np.sqrt(self._inflation)


@lru_cache(maxsize=2**12)
def _raised(term: Term, axes: tuple[int, ...] | None, rises: tuple[int, ...]) -> tuple[Term, ...]:
    """The allowed terms with a higher degree along one of ``axes``, or of the term's own."""
    own = dict(term)
    grown = (own | {axis: own.get(axis, 0) + rise} for axis in axes or own for rise in rises)
    allowed = (each for each in grown if len(each) <= _MAX_FACTORS and max(each.values()) <= _MAX_DEGREE)
    return tuple(tuple(sorted(each.items())) for each in allowed)
