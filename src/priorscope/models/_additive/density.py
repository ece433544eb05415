"""The additive model as one conjugate regression on its linear terms and all its basis functions."""

from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from numpyro.distributions import constraints

from priorscope.core.density import Arrays, FunctionDensity
from priorscope.models import _conjugate, _system
from priorscope.models._system import Prior, System
from priorscope.numerics.marginals import ClosedForm


class Data(NamedTuple):
    system: System
    combinations: dict[str, Any]  # by quantity, the array that makes it from the coefficients


class Layout(NamedTuple):
    """The number of linear terms, and of each smooth's basis functions."""

    terms: int
    functions: tuple[int, ...]

    @property
    def owners(self) -> np.ndarray:
        """The smooth of each basis function."""
        return np.repeat(np.arange(len(self.functions)), self.functions)

    def prior(self, hypers: Arrays) -> Prior:
        return Prior(
            jnp.append(hypers["beta.loc"], np.zeros(len(self.owners))),
            jnp.append(hypers["beta.scale"], 1 / hypers["smoothness"][self.owners]),
            2 * hypers["sigma2.concentration"],
            2 * jnp.reshape(hypers["sigma2.rate"], (1, 1)),
        )

    def posterior(self, hypers: Arrays, data: Data) -> _conjugate.Update:
        return _conjugate.update(self.prior(hypers), data.system)

    def name(self, coefficients: Any, covariance: Any) -> Arrays:
        return {"beta": coefficients[: self.terms], "spline": coefficients[self.terms :], "sigma2": covariance[0, 0]}


def unpack(parameters: Arrays) -> tuple[jax.Array, jax.Array]:
    return jnp.append(parameters["beta"], parameters["spline"]), parameters["sigma2"].reshape(1, 1)


@lru_cache(maxsize=32)
def density(layout: Layout) -> FunctionDensity:
    def log_prior(parameters: Arrays, hypers: Arrays) -> Arrays:
        # Power-scaling leaves the splines' law alone, as any lower level: its constant would charge σ for every knot.
        prior = layout.prior(hypers)
        linear = prior._replace(loc=prior.loc[: layout.terms], scale=prior.scale[: layout.terms])
        sds = prior.scale[layout.terms :] * jnp.sqrt(parameters["sigma2"])
        return {
            "beta, sigma2": _conjugate.log_prior(linear, parameters["beta"], unpack(parameters)[1]),
            "spline": jnp.sum(norm.logpdf(parameters["spline"], 0.0, sds)),
        }

    def quantities(parameters: Arrays, data: Data) -> Arrays:
        return {name: array @ unpack(parameters)[0] for name, array in data.combinations.items()}

    def marginals(hypers: Arrays, data: Data) -> dict[str, Any]:
        posterior = layout.posterior(hypers, data)
        beta, spline = np.split(np.eye(len(posterior.mean)), [layout.terms])
        combinations = data.combinations | {"beta": beta, "spline": spline}
        laws = {name: posterior.marginal(array) for name, array in combinations.items()}
        return laws | {"sigma2": posterior.variance}

    covers = frozenset({"beta", "spline", "sigma2", "effect", "curve"})
    return FunctionDensity(
        log_prior,
        lambda parameters, data: _system.log_likelihood(data.system, *unpack(parameters)),
        {"beta": (layout.terms,), "spline": (len(layout.owners),), "sigma2": ()},
        {"sigma2": constraints.positive},
        quantities=quantities,
        spreads=_conjugate.spreads,
        gibbs=_conjugate.direct_draws(layout.posterior, layout.name, unpack),
        closed_form=ClosedForm(covers, marginals, lambda hypers, data: layout.posterior(hypers, data).log_evidence),
        draw_prior=lambda key, hypers: layout.name(*_conjugate.draw_prior(key, layout.prior(hypers))),
    )
