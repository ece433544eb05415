"""The normal law of a group's effects, and the prior of its covariance."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.density import Arrays
from priorscope.core.labels import Block
from priorscope.models import _system
from priorscope.models._assemble import INVERSE_WISHART_LAW, Default, inverse_wishart_prior
from priorscope.models._correlations import Correlations
from priorscope.models._parts import Part
from priorscope.models._variances import Variance
from priorscope.numerics.normal_tails import BentExpTransform
from priorscope.numerics.small import cholesky


class Effects(Part):
    """A part that gives the effects their mean and covariance. ``terms`` name them; a lone intercept has none."""

    def moments(self, values: Arrays) -> tuple[Any, jax.Array]:
        """One mean for all the effects, and their covariance, from the parameters and hyperparameters."""
        raise NotImplementedError


@dataclass(frozen=True)
class Fixed(Effects):
    """Intercepts with a prior that is given, so that no group learns from another."""

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {}

    def moments(self, values: Arrays) -> tuple[Any, jax.Array]:
        return values["alpha.loc"], jnp.reshape(values["alpha.scale"] ** 2, (1, 1))

    def log_prior(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        return {}

    def draw(self, key: jax.Array, earlier: Arrays, hypers: Arrays, data: Any) -> Arrays:
        return {}


@dataclass(frozen=True)
class Scaled(Effects):
    """Variances ``tau2`` and, if there are several, an LKJ prior on each pair's ``correlation``."""

    variance: Variance

    @classmethod
    def of(cls, family: str, shape: tuple[int, ...]) -> Scaled:
        return cls(Variance(family, "tau2", "tau", shape))

    @property
    def _size(self) -> int:
        return math.prod(self.variance.shape)

    @property
    def _correlations(self) -> Correlations:
        return Correlations(self._size)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return self.variance.shapes | (self._correlations.shapes if self._size > 1 else {})

    @property
    def laws(self) -> list[str]:
        return [self.variance.law, *[Correlations.law] * (self._size > 1)]

    def blocks(self, terms: tuple[str, ...]) -> list[Block]:
        axes = (terms,) if self.variance.shape else ()
        several = (
            [self._correlations.block(terms), Block("Sigma", (terms, terms), "symmetric")] if self._size > 1 else []
        )
        return [Block("tau2", axes), Block("tau", axes), *several]

    def defaults(self, terms: tuple[str, ...], typical: np.ndarray) -> list[Default]:
        own = self.variance.defaults(typical.reshape(self.variance.shape), (terms,) if self.variance.shape else ())
        return [*own, *self._correlations.defaults()] if self._size > 1 else own

    def start(self, variances: np.ndarray) -> dict[str, np.ndarray]:
        return {"tau2": variances.reshape(self.variance.shape), "correlation": np.zeros(math.comb(self._size, 2))}

    def _onto_sds(self, data: Any) -> BentExpTransform:
        # Below the sd that the data can resolve, a half-normal or half-Cauchy posterior is flat.
        return BentExpTransform(data.resolution.reshape(self.variance.shape))

    def constrain(self, free: Arrays, earlier: Arrays, hypers: Arrays, data: Any) -> tuple[Arrays, Any]:
        if self.variance.is_conjugate:
            parameters, log_jacobian = self.variance.constrain(free, earlier, hypers, data)
        else:
            onto = self._onto_sds(data)
            tau = onto(free["tau2"])
            parameters = {"tau2": tau**2}
            log_jacobian = jnp.sum(onto.log_abs_det_jacobian(free["tau2"], tau) + jnp.log(2 * tau))
        if self._size > 1:
            own, more = self._correlations.constrain(free, earlier, hypers, data)
            parameters, log_jacobian = parameters | own, log_jacobian + more
        return parameters, log_jacobian

    def unconstrain(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        free = self.variance.unconstrain(parameters, hypers, data)
        if not self.variance.is_conjugate:
            free = {"tau2": self._onto_sds(data).inv(jnp.sqrt(parameters["tau2"]))}
        if self._size > 1:
            free |= self._correlations.unconstrain(parameters, hypers, data)
        return free

    def log_prior(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        terms = self.variance.log_prior(parameters, hypers, data)
        if self._size > 1:
            terms |= self._correlations.log_prior(parameters, hypers, data)
        return terms

    def draw(self, key: jax.Array, earlier: Arrays, hypers: Arrays, data: Any) -> Arrays:
        first, second = jax.random.split(key)
        parameters = self.variance.draw(first, earlier, hypers, data)
        if self._size > 1:
            parameters |= self._correlations.draw(second, earlier, hypers, data)
        return parameters

    def moments(self, values: Arrays) -> tuple[Any, jax.Array]:
        if self._size == 1:
            return 0.0, values["tau2"].reshape(1, 1)
        tau = jnp.sqrt(values["tau2"])
        return 0.0, tau[:, None] * tau * self._correlations.matrix(values["correlation"])

    def quantities(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        several = {"Sigma": self.moments(parameters)[1]} if self._size > 1 else {}
        return {"tau": jnp.sqrt(parameters["tau2"])} | several


@dataclass(frozen=True)
class InverseWishart(Effects):
    """The conjugate prior of a covariance."""

    size: int
    name: str = "Sigma"

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {self.name: (self.size * (self.size + 1) // 2,)}

    @property
    def _scaled(self) -> Scaled:
        """Its coordinates serve here too, as a Cholesky factor's entries would form a funnel with its diagonal."""
        return Scaled.of("inverse_gamma", (self.size,))

    def constrain(self, free: Arrays, earlier: Arrays, hypers: Arrays, data: Any) -> tuple[Arrays, Any]:
        apart = {"tau2": free[self.name][: self.size], "correlation": free[self.name][self.size :]}
        parameters, log_jacobian = self._scaled.constrain(apart, earlier, hypers, data)
        log_jacobian += (self.size - 1) / 2 * apart["tau2"].sum()
        return {self.name: self._scaled.moments(parameters)[1]}, log_jacobian

    def unconstrain(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        apart = self.quantities(parameters, hypers, data) | {"tau2": jnp.diag(parameters[self.name])}
        return {self.name: jnp.concatenate(list(self._scaled.unconstrain(apart, hypers, data).values()))}

    @property
    def laws(self) -> list[str]:
        return [INVERSE_WISHART_LAW.replace("Sigma", self.name)]

    def blocks(self, terms: tuple[str, ...]) -> list[Block]:
        return [
            Block(self.name, (terms, terms), "symmetric"),
            Block("tau", (terms,)),
            *[Correlations(self.size).block(terms)] * (self.size > 1),
        ]

    def defaults(self, terms: tuple[str, ...], typical: np.ndarray) -> list[Default]:
        return inverse_wishart_prior(self.blocks(terms)[0], np.diag(typical))

    def start(self, variances: np.ndarray) -> dict[str, np.ndarray]:
        return {self.name: np.diag(variances)}

    def prior(self, hypers: Arrays) -> tuple[jax.Array, jax.Array]:
        return hypers[f"{self.name}.concentration"], hypers[f"{self.name}.scale_matrix"]

    def log_prior(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        return {self.name: _system.log_inverse_wishart(*self.prior(hypers), parameters[self.name])}

    def draw(self, key: jax.Array, earlier: Arrays, hypers: Arrays, data: Any) -> Arrays:
        return {self.name: self.update(0.0, self.noise(key, (), 0.0, hypers), hypers)}

    def noise(self, key: jax.Array, sweeps: tuple[int, ...], count: Any, hypers: Arrays) -> jax.Array:
        """For ``update``, given ``count`` normal vectors."""
        return _system.draw_noise(key, sweeps, self.prior(hypers)[0] + count, self.size, 0)[1]

    def update(self, cross_products: Any, noise: jax.Array, hypers: Arrays) -> jax.Array:
        """A draw given those vectors' cross-products."""
        root, _ = _system.inverse_wishart_roots(cholesky(self.prior(hypers)[1] + cross_products), noise)
        return root.T @ root

    def moments(self, values: Arrays) -> tuple[Any, jax.Array]:
        return 0.0, values[self.name]

    def quantities(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        tau = jnp.sqrt(jnp.diag(parameters[self.name]))
        return {"tau": tau, "correlation": (parameters[self.name] / tau / tau[:, None])[np.triu_indices(self.size, 1)]}
