"""Cells as outcomes, for predictions and for criteria that leave cases out."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from priorscope.core.density import Arrays
from priorscope.core.frames import as_frame
from priorscope.core.outcomes import NO_OUTCOMES, Law, Outcomes
from priorscope.models._long import find_patterns
from priorscope.models._multivariate.absence import pattern_precisions, weigh
from priorscope.models._multivariate.cells import Cells, Design
from priorscope.models._multivariate.pooled import index_of
from priorscope.numerics.small import cholesky


class Cases(NamedTuple):
    """``Cells`` as arrays alone."""

    y: Any
    x: Any
    loadings: Any
    present: Any  # (dimensions, patterns)
    codes: Any  # each case's pattern
    order: Any
    extra: Any = None  # what else the law needs

    @classmethod
    def of(cls, cells: Cells) -> Cases:
        patterns = find_patterns(cells.present.T)
        return cls(cells.y, cells.x, cells.loadings, patterns.present.T, patterns.codes, cells.order)

    def regression(self, beta: jax.Array) -> jax.Array:
        return index_of(self.x, self.loadings, beta)

    def listed(self, values: jax.Array) -> jax.Array:
        """The present cells' values, in the order of the outcomes."""
        return values.ravel()[self.order]


def as_outcomes(law: Law, cells: Cells, extra: Any = None, *, dependent: bool = False) -> Outcomes:
    cases = Cases.of(cells)._replace(extra=extra)
    if cells.y is None:
        return Outcomes(law._replace(log_terms=NO_OUTCOMES), cases, cells.blocks, None)
    return Outcomes(law, cases, cells.blocks, cells.y.ravel()[cells.order], dependent)


def cell_outcomes(law: Law, design: Design) -> Callable[[Any], Outcomes]:
    return lambda new: as_outcomes(law, design.cells if new is None else design.read(as_frame(new)))


def errors(key: jax.Array, covariance: jax.Array, cases: Cases) -> jax.Array:
    return cholesky(covariance) @ jax.random.normal(key, (len(covariance), len(cases.codes)))


def _log_terms(parameters: Arrays, hypers: Arrays, cases: Cases) -> jax.Array:
    precisions, log_dets = pattern_precisions(parameters["Sigma"], cases.present)
    residuals = cases.y - cases.regression(parameters["beta"])
    constants = log_dets + math.log(2 * math.pi) * cases.present.sum(0)
    return -(constants[cases.codes] + jnp.sum(residuals * weigh(precisions, cases.codes, residuals), axis=0)) / 2


def _simulate(key: jax.Array, parameters: Arrays, hypers: Arrays, cases: Cases) -> jax.Array:
    return cases.listed(cases.regression(parameters["beta"]) + errors(key, parameters["Sigma"], cases))


NORMAL_LAW = Law(
    _log_terms, _simulate, lambda parameters, hypers, cases: cases.listed(cases.regression(parameters["beta"]))
)
