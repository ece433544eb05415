"""The joint density of the indicators, the coefficients and the variance."""

import math
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.density import Arrays, Density, Evaluation, Indicators
from priorscope.models._bma.enumeration import CLOSED_FORM, DIRECT_DRAWS
from priorscope.models._bma.fits import Summary, rows_of
from priorscope.models._bma.mc3 import MC3
from priorscope.models._bma.posterior import collapse, log_model_prior


class _Averaging(Density):
    """``z`` holds the indicators, the coefficients and log σ². A coefficient that is left out is exactly zero.

    In ``z``, a model's coefficients are measured by the volume of their fitted values. That takes a determinant,
    which no hyperparameter moves, out of every draw's density; ``log_density`` puts it back.
    """

    indicators = Indicators("included", collapse)

    def __init__(self, free: int, coefficients: int, enumerated: bool) -> None:
        super().__init__({"included": (free,), "beta": (coefficients,), "sigma2": ()})
        self.gibbs, self.closed_form = (DIRECT_DRAWS, CLOSED_FORM) if enumerated else (MC3, None)

    def _constrain(self, free: Arrays) -> Arrays:
        return free | {"sigma2": jnp.exp(free["sigma2"])}

    def _parts(self, parameters: Arrays, hypers: Arrays, summary: Summary) -> tuple[Arrays, jax.Array]:
        """The terms of the log prior, and the log likelihood."""
        included, sigma2, table = parameters["included"], parameters["sigma2"], summary.table
        beta, squares = parameters["beta"] / summary.units, summary.units[0] ** 2
        fitted = beta[1:] @ table[1:-1, 1:-1] @ beta[1:]
        level = beta[0] + table[0, 1:-1] @ beta[1:] - summary.mean / summary.units[0]
        residual = 1 - 2 * table[-1, 1:-1] @ beta[1:] + fitted + summary.rows * level**2
        size = jnp.sum(included > 0)
        valid = jnp.all((included == 1) | ((included == 0) & (beta[summary.free] == 0)))

        def log_normal(count: Any, variance: jax.Array, share: jax.Array) -> jax.Array:
            return -(count * jnp.log(2 * math.pi * variance) + share * squares / variance) / 2

        terms = {
            "included": jnp.where(valid, log_model_prior(hypers, summary)[size], -np.inf),
            "beta": log_normal(size + summary.forced, hypers["g"] * sigma2, fitted),
            "sigma2": -jnp.log(sigma2),
        }
        return terms, log_normal(summary.rows, sigma2, residual)

    def _evaluate(self, z: jax.Array, hypers: Arrays, data: Summary) -> Evaluation:
        parameters = self._constrain(self.split(z))
        terms, log_likelihood = self._parts(parameters, hypers, data)
        values = parameters | {"size": parameters["included"].sum()}
        return Evaluation(terms["included"] + terms["beta"], log_likelihood, values)

    def prior_terms(self, free: Arrays, hypers: Arrays, data: Summary) -> Arrays:
        return self._parts(self._constrain(free), hypers, data)[0]

    def _spreads(self, z: jax.Array, hypers: Arrays, data: Summary) -> Arrays:
        return {}

    def log_density(self, parameters: Arrays, hypers: Arrays, data: Summary) -> jax.Array:
        terms, log_likelihood = self._parts(parameters, hypers, data)
        inside = rows_of(parameters["included"], data)[1:-1]
        factor = jnp.linalg.cholesky(jnp.where(inside & inside[:, None], data.table[1:-1, 1:-1], np.eye(len(inside))))
        log_volume = jnp.sum(inside * jnp.log(jnp.diag(factor) * data.units[0] / data.units[1:]))
        return sum(terms.values(), log_likelihood + log_volume)

    def unconstrain(self, parameters: Arrays, hypers: Arrays, data: Summary) -> jax.Array:
        return jnp.hstack([parameters["included"], parameters["beta"], jnp.log(parameters["sigma2"])])


@lru_cache(maxsize=32)
def averaging_density(free: int, coefficients: int, enumerated: bool, hypers: tuple[str, ...]) -> Density:
    """Models of one size share a density, and so their compiled programs, if they have the same ``hypers`` too."""
    return _Averaging(free, coefficients, enumerated)
