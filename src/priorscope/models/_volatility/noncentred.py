"""A density whose unconstrained coordinates are not its parameters one by one, but the shocks that drive them.

A path's prior is tight given its innovation variance. In the path's own coordinates that makes a funnel for general
samplers, and a hyperparameter's score so noisy that no derivative could be estimated.
"""

from abc import abstractmethod
from typing import Any

import jax
import jax.numpy as jnp

from priorscope.core.density import Arrays, Density, Evaluation, scales_of_locations


class NoncentredDensity(Density):
    """Subclasses also give ``draw_prior``. The prior may depend on the data, as one from a training sample does."""

    @abstractmethod
    def build(self, free: Arrays, hypers: Arrays, data: Any) -> tuple[Arrays, jax.Array]:
        """The parameters, and the log prior density of ``free``."""

    @abstractmethod
    def standardise(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        """The inverse of ``build``."""

    @abstractmethod
    def natural_terms(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        """The log prior density of the parameters, as named terms."""

    @abstractmethod
    def log_terms(self, parameters: Arrays, data: Any) -> jax.Array:
        """The log likelihood of each period."""

    @abstractmethod
    def quantities(self, parameters: Arrays, data: Any) -> Arrays:
        """Further named arrays."""

    def _evaluate(self, z: jax.Array, hypers: Arrays, data: Any) -> Evaluation:
        parameters, log_prior = self.build(self.split(z), hypers, data)
        values = parameters | self.quantities(parameters, data)
        return Evaluation(log_prior, jnp.sum(self.log_terms(parameters, data)), values)

    def prior_terms(self, free: Arrays, hypers: Arrays, data: Any) -> Arrays:
        return self.natural_terms(self.build(free, hypers, data)[0], hypers, data)

    def _spreads(self, z: jax.Array, hypers: Arrays, data: Any) -> Arrays:
        return scales_of_locations(hypers)

    def log_density(self, parameters: Arrays, hypers: Arrays, data: Any) -> jax.Array:
        return sum(self.natural_terms(parameters, hypers, data).values(), jnp.sum(self.log_terms(parameters, data)))

    def unconstrain(self, parameters: Arrays, hypers: Arrays, data: Any) -> jax.Array:
        return self.join(self.standardise(parameters, hypers, data))
