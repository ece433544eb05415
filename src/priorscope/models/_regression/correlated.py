"""A normal prior on the coefficients with a full covariance.

It is held as sds and correlations, so that any one sd may move and leave it valid.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm

from priorscope.core.density import Arrays
from priorscope.models import _conjugate
from priorscope.models._correlations import Correlations
from priorscope.models._regression.coefficients import Coefficients, height, whiten
from priorscope.models._regression.response import Data, Working
from priorscope.models._system import Prior
from priorscope.numerics.marginals import ClosedForm
from priorscope.numerics.small import cholesky, solve_lower, solve_upper


@dataclass(frozen=True)
class Correlated(Coefficients):
    """``beta.correlation`` holds the entries above the diagonal, row by row."""

    def _factor(self, hypers: Arrays) -> jax.Array:
        return cholesky(Correlations(self.count).matrix(hypers["beta.correlation"]))

    def _root(self, parameters: Arrays, hypers: Arrays) -> jax.Array:
        return self.scale(parameters, hypers)[:, None] * self._factor(hypers)

    def standardise(self, departure: jax.Array, parameters: Arrays, hypers: Arrays) -> jax.Array:
        # The inverse is the same for every draw, which then costs only a product.
        whitener = solve_lower(self._factor(hypers), jnp.eye(self.count))
        return whitener @ super().standardise(departure, parameters, hypers)

    def log_prior(self, parameters: Arrays, hypers: Arrays, data: Data) -> Arrays:
        standard = self.standardise(parameters["beta"] - self.loc(hypers), parameters, hypers)
        return {"beta": norm.logpdf(standard) - jnp.log(jnp.diag(self._root(parameters, hypers)))}

    def draw(self, key: jax.Array, earlier: Arrays, hypers: Arrays, data: Data) -> Arrays:
        return {"beta": self.loc(hypers) + self._root(earlier, hypers) @ jax.random.normal(key, (self.count,))}

    def update(self, parameters: Arrays, working: Working, noise: Any, hypers: Arrays) -> tuple[Arrays, Any]:
        root = self._root(parameters, hypers)
        standard = self.standardise(parameters["beta"] - self.loc(hypers), parameters, hypers)
        factor, gap = whiten(
            Working(root.T @ working.gram @ root, working.slope @ root), jnp.ones(self.count), standard
        )
        step = solve_upper(factor.T, noise - gap)
        return {"beta": parameters["beta"] + root @ step}, height(factor, standard + step)

    def closed_form(self) -> ClosedForm:
        """For the conjugate prior, on data that are all sufficient statistics."""

        def posterior(hypers: Arrays, data: Data) -> _conjugate.Update:
            loc, root, system = self.loc(hypers), hypers["beta.scale"][:, None] * self._factor(hypers), data.system
            variance = 2 * hypers["sigma2.concentration"], 2 * jnp.reshape(hypers["sigma2.rate"], (1, 1))
            standard = _conjugate.update(
                Prior(jnp.zeros(self.count), jnp.ones(self.count), *variance),
                system._replace(response=system.response - system.design @ loc, design=system.design @ root),
            )
            log_evidence = standard.log_evidence + data.rows.constants["log_root_weights"]
            return _conjugate.Update(loc + root @ standard.mean, root @ standard.root, standard.variance, log_evidence)

        return _conjugate.closed_form(posterior)
