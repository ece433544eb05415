"""A density put together from parts, each of which owns some parameters and their prior."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from priorscope.core.density import Arrays, Density, Evaluation, Support, bijection
from priorscope.numerics.gibbs import Gibbs


class Part:
    """Some parameters and their prior, which may depend on the parameters of ``earlier`` parts.

    Subclasses are frozen dataclasses that hold no hyperparameter's value, so equal models share their programs.
    """

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        """Each parameter's unconstrained shape."""
        raise NotImplementedError

    @property
    def supports(self) -> Mapping[str, Support]:
        """Each parameter's support, unless that is the real line. For other coordinates, override the two maps."""
        return {}

    def constrain(self, free: Arrays, earlier: Arrays, hypers: Arrays, data: Any) -> tuple[Arrays, Any]:
        """This part's parameters from their unconstrained arrays, and the log Jacobian."""
        parameters, log_jacobian = {name: free[name] for name in self.shapes}, 0.0
        for name, support in self.supports.items():
            transform = bijection(support, hypers)
            parameters[name] = transform(free[name])
            log_jacobian += jnp.sum(transform.log_abs_det_jacobian(free[name], parameters[name]))
        return parameters, log_jacobian

    def unconstrain(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        """The inverse of ``constrain``."""
        free = {name: bijection(support, hypers).inv(parameters[name]) for name, support in self.supports.items()}
        return {name: parameters[name] for name in self.shapes} | free

    def log_prior(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        """The normalised log density in natural coordinates, as a term per parameter. Arrays are summed."""
        raise NotImplementedError

    def draw(self, key: jax.Array, earlier: Arrays, hypers: Arrays, data: Any) -> Arrays:
        """An exact draw from the prior. Without one, the engine samples the prior by chains."""
        raise NotImplementedError

    def quantities(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        return {}

    def spreads(self, hypers: Arrays) -> Arrays:
        """The prior's sd for each location or bound, where that is not simply its ``.scale``."""
        return {}


@dataclass(frozen=True)
class Stacked(Part):
    """Independent copies of a part, along a new first axis of every parameter and hyperparameter."""

    part: Part
    count: int

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: (self.count, *shape) for name, shape in self.part.shapes.items()}

    def constrain(self, free: Arrays, earlier: Arrays, hypers: Arrays, data: Any) -> tuple[Arrays, Any]:
        parameters, log_jacobians = jax.vmap(self.part.constrain, (0, 0, 0, None))(free, earlier, hypers, data)
        return parameters, jnp.sum(log_jacobians)

    def unconstrain(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        return jax.vmap(self.part.unconstrain, (0, 0, None))(parameters, hypers, data)

    def log_prior(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        return jax.vmap(self.part.log_prior, (0, 0, None))(parameters, hypers, data)

    def draw(self, key: jax.Array, earlier: Arrays, hypers: Arrays, data: Any) -> Arrays:
        return jax.vmap(self.part.draw, (0, 0, 0, None))(jax.random.split(key, self.count), earlier, hypers, data)

    def quantities(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        return jax.vmap(self.part.quantities, (0, 0, None))(parameters, hypers, data)

    def spreads(self, hypers: Arrays) -> Arrays:
        return jax.vmap(self.part.spreads)(hypers)


class PartsDensity(Density):
    """``log_likelihood`` and ``quantities`` take ``(parameters, data)``; the first is summed."""

    def __init__(
        self,
        parts: Sequence[Part],
        log_likelihood: Callable[[Arrays, Any], Any],
        *,
        quantities: Callable[[Arrays, Any], Arrays] | None = None,
        gibbs: Gibbs | None = None,
    ) -> None:
        super().__init__({name: shape for part in parts for name, shape in part.shapes.items()})
        self.parts, self.gibbs = tuple(parts), gibbs
        self._log_likelihood, self._quantities = log_likelihood, quantities
        # Apart from the quantities, whose derivatives a sampler would trace only to drop them.
        self._bare = jax.jit(self._evaluate_parameters)

    def _constrain(self, free: Arrays, hypers: Arrays, data: Any) -> tuple[Arrays, jax.Array]:
        parameters: Arrays = {}
        log_jacobian = jnp.zeros(())
        for part in self.parts:
            own, more = part.constrain(free, parameters, hypers, data)
            parameters, log_jacobian = parameters | own, log_jacobian + more
        return parameters, log_jacobian

    def _terms(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        terms = (term for part in self.parts for term in part.log_prior(parameters, hypers, data).items())
        return {name: jnp.sum(term) for name, term in terms}

    def _evaluate_parameters(self, z: jax.Array, hypers: Arrays, data: Any) -> Evaluation:
        parameters, log_jacobian = self._constrain(self.split(z), hypers, data)
        log_prior = sum(self._terms(parameters, hypers, data).values(), log_jacobian)
        return Evaluation(log_prior, jnp.sum(self._log_likelihood(parameters, data)), parameters)

    def _evaluate(self, z: jax.Array, hypers: Arrays, data: Any) -> Evaluation:
        log_prior, log_likelihood, values = self._bare(z, hypers, data)
        for part in self.parts:
            values = values | part.quantities(values, hypers, data)
        return Evaluation(
            log_prior, log_likelihood, values | (self._quantities(values, data) if self._quantities else {})
        )

    def prior_and_likelihood(self, z: jax.Array, hypers: Arrays, data: Any) -> tuple[jax.Array, jax.Array]:
        return self._bare(z, hypers, data)[:2]

    def prior_terms(self, free: Arrays, hypers: Arrays, data: Any) -> Arrays:
        return self._terms(self._constrain(free, hypers, data)[0], hypers, data)

    def draw_parameters(self, key: jax.Array, hypers: Arrays, data: Any) -> Arrays:
        """One draw from the prior, in natural coordinates."""
        parameters: Arrays = {}
        for part, own in zip(self.parts, jax.random.split(key, len(self.parts)), strict=True):
            parameters |= part.draw(own, parameters, hypers, data)
        return parameters

    def draw_prior(self, key: jax.Array, hypers: Arrays, data: Any) -> jax.Array:
        return self.unconstrain(self.draw_parameters(key, hypers, data), hypers, data)

    def _spreads(self, z: jax.Array, hypers: Arrays, data: Any) -> Arrays:
        scales = {name: name.removesuffix("loc") + "scale" for name in hypers if name.endswith(".loc")}
        known = {name: hypers[scale] for name, scale in scales.items() if scale in hypers}
        return known | {name: spread for part in self.parts for name, spread in part.spreads(hypers).items()}

    def log_density(self, parameters: Arrays, hypers: Arrays, data: Any) -> jax.Array:
        return sum(self._terms(parameters, hypers, data).values(), jnp.sum(self._log_likelihood(parameters, data)))

    def unconstrain(self, parameters: Arrays, hypers: Arrays, data: Any) -> jax.Array:
        free = {
            name: array for part in self.parts for name, array in part.unconstrain(parameters, hypers, data).items()
        }
        return jnp.concatenate([jnp.ravel(free[name]) for name in self.shapes])
