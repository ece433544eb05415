"""The normal law of a group's effects, and the prior of its covariance."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from priorscope.core.density import Arrays
from priorscope.core.hypers import POSITIVE
from priorscope.core.labels import Block
from priorscope.models import _system
from priorscope.models._assemble import INVERSE_WISHART_LAW, Default, inverse_wishart_prior
from priorscope.models._panel.stacks import log_det
from priorscope.models._parts import Part
from priorscope.models._variances import Variance
from priorscope.numerics.normal_tails import BentExpTransform
from priorscope.numerics.small import cholesky


def _pairs(terms: tuple[str, ...]) -> Block:
    return Block("correlation", (tuple((terms[i], terms[j]) for i, j in np.transpose(np.triu_indices(len(terms), 1))),))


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
    def of(cls, family: str, shape: tuple[int, ...]) -> "Scaled":
        return cls(Variance(family, "tau2", "tau", shape))

    @property
    def _size(self) -> int:
        return math.prod(self.variance.shape)

    @property
    def _upper(self) -> tuple[np.ndarray, np.ndarray]:
        return np.triu_indices(self._size, 1)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return self.variance.shapes | ({"correlation": self._upper[0].shape} if self._size > 1 else {})

    @property
    def laws(self) -> list[str]:
        return [self.variance.law, *["correlation ~ LKJ(concentration)"] * (self._size > 1)]

    def blocks(self, terms: tuple[str, ...]) -> list[Block]:
        axes = (terms,) if self.variance.shape else ()
        several = [_pairs(terms), Block("Sigma", (terms, terms), "symmetric")] if self._size > 1 else []
        return [Block("tau2", axes), Block("tau", axes), *several]

    def defaults(self, terms: tuple[str, ...], typical: np.ndarray) -> list[Default]:
        own = self.variance.defaults(typical.reshape(self.variance.shape), (terms,) if self.variance.shape else ())
        return [*own, (Block("correlation.concentration"), POSITIVE, 2.0)] if self._size > 1 else own

    def start(self, variances: np.ndarray) -> dict[str, np.ndarray]:
        return {"tau2": variances.reshape(self.variance.shape), "correlation": np.zeros(self._upper[0].shape)}

    def _above(self, entries: jax.Array) -> jax.Array:
        """A matrix with these entries above its diagonal, and zeros elsewhere."""
        slots = np.zeros((self._size, self._size), int)
        slots[self._upper] = 1 + np.arange(len(entries))
        return jnp.append(0.0, entries)[slots]

    def _matrix(self, correlation: jax.Array) -> jax.Array:
        above = self._above(correlation)
        return above + above.T + np.eye(self._size)

    def _from_partial(self, partial: jax.Array, log_rest: jax.Array) -> jax.Array:
        """Correlations from the partial ones of a C-vine, and the logs of one less their squares."""
        left = jnp.exp(np.tri(self._size, k=-1) @ self._above(log_rest) / 2)
        factor = (self._above(partial) + np.eye(self._size)) * left
        return (factor.T @ factor)[self._upper]

    def _beta_shapes(self, concentration: Any) -> Any:
        """Under LKJ the partial correlations are independent, each a symmetric beta variable on (−1, 1)."""
        return concentration + (self._size - 2 - self._upper[0]) / 2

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
            log_rest = -2 * jnp.log(jnp.cosh(free["correlation"]))
            parameters["correlation"] = self._from_partial(jnp.tanh(free["correlation"]), log_rest)
            log_jacobian += self._beta_shapes(1.0) @ log_rest
        return parameters, log_jacobian

    def unconstrain(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        free = self.variance.unconstrain(parameters, hypers, data)
        if not self.variance.is_conjugate:
            free = {"tau2": self._onto_sds(data).inv(jnp.sqrt(parameters["tau2"]))}
        if self._size > 1:
            factor = cholesky(self._matrix(parameters["correlation"])).T
            below = np.tri(self._size, k=-1).T @ factor**2
            free["correlation"] = jnp.arcsinh(factor[self._upper] / jnp.sqrt(below[self._upper]))
        return free

    def log_prior(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        terms = self.variance.log_prior(parameters, hypers, data)
        if self._size > 1:
            concentration = hypers["correlation.concentration"]
            shapes = self._beta_shapes(concentration)
            constant = jnp.sum(math.log(math.pi) / 2 + gammaln(shapes) - gammaln(shapes + 0.5))
            terms["correlation"] = (concentration - 1) * log_det(self._matrix(parameters["correlation"])) - constant
        return terms

    def draw(self, key: jax.Array, earlier: Arrays, hypers: Arrays, data: Any) -> Arrays:
        first, second = jax.random.split(key)
        parameters = self.variance.draw(first, earlier, hypers, data)
        if self._size > 1:
            shapes = self._beta_shapes(hypers["correlation.concentration"])
            share = jax.random.beta(second, shapes, shapes).clip(1e-12, 1 - 1e-12)
            parameters["correlation"] = self._from_partial(2 * share - 1, jnp.log(4 * share * (1 - share)))
        return parameters

    def moments(self, values: Arrays) -> tuple[Any, jax.Array]:
        if self._size == 1:
            return 0.0, values["tau2"].reshape(1, 1)
        tau = jnp.sqrt(values["tau2"])
        return 0.0, tau[:, None] * tau * self._matrix(values["correlation"])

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
            *[_pairs(terms)] * (self.size > 1),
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
