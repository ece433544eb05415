"""The prior of a variance: inverse gamma, or half-normal or half-Cauchy on its root."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from numpyro.distributions import constraints

from priorscope.core.density import Arrays, Support
from priorscope.core.hypers import POSITIVE
from priorscope.core.labels import Block, unknown
from priorscope.models._assemble import Default
from priorscope.models._parts import Part
from priorscope.numerics.variates import gamma

SCALE_PRIORS = ("inverse_gamma", "half_normal", "half_cauchy")


@dataclass(frozen=True)
class Variance(Part):
    """Independent variances. Under a prior on the ``root``, that is a quantity, and ``<root>.scale`` its scale."""

    family: str = "inverse_gamma"
    name: str = "sigma2"
    root: str = "sigma"
    shape: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.family not in SCALE_PRIORS:
            raise unknown("scale_prior", self.family, SCALE_PRIORS)

    @property
    def is_conjugate(self) -> bool:
        return self.family == "inverse_gamma"

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {self.name: self.shape}

    @property
    def supports(self) -> dict[str, Support]:
        return {self.name: constraints.positive}

    @property
    def law(self) -> str:
        if self.is_conjugate:
            return f"{self.name} ~ InverseGamma(concentration, rate), with mean rate / (concentration - 1)"
        return f"{self.root} ~ {self.family.title().replace('_', '')}(scale), and {self.name} is its square"

    def blocks(self, axes: tuple[Any, ...] = ()) -> list[Block]:
        return [Block(name, axes) for name in ([self.name] if self.is_conjugate else [self.name, self.root])]

    def defaults(self, typical: Any, axes: tuple[Any, ...] = ()) -> list[Default]:
        """A weak prior around a ``typical`` variance."""
        if self.is_conjugate:
            return [
                (Block(f"{self.name}.concentration", axes), POSITIVE, 1.5),
                (Block(f"{self.name}.rate", axes), POSITIVE, typical / 2),
            ]
        reach = 2.5 if self.family == "half_normal" else 1.0
        return [(Block(f"{self.root}.scale", axes), POSITIVE, reach * np.sqrt(typical))]

    def inverse_gamma(self, hypers: Arrays) -> tuple[jax.Array, jax.Array]:
        return hypers[f"{self.name}.concentration"], hypers[f"{self.name}.rate"]

    def log_density(self, variance: jax.Array, hypers: Arrays) -> jax.Array:
        if self.is_conjugate:
            shape, rate = self.inverse_gamma(hypers)
            return shape * jnp.log(rate) - gammaln(shape) - (shape + 1) * jnp.log(variance) - rate / variance
        scale = hypers[f"{self.root}.scale"]
        ratio = variance / scale**2
        kernel = -(ratio + math.log(2 * math.pi)) / 2 if self.family == "half_normal" else -jnp.log(np.pi * (1 + ratio))
        return kernel - jnp.log(scale) - jnp.log(variance) / 2

    def log_prior(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        return {self.name: self.log_density(parameters[self.name], hypers)}

    def draw(self, key: jax.Array, earlier: Arrays, hypers: Arrays, data: Any) -> Arrays:
        if self.is_conjugate:
            shape, rate = self.inverse_gamma(hypers)
            return {self.name: rate / gamma(key, shape, self.shape)}
        standard = jax.random.normal if self.family == "half_normal" else jax.random.cauchy
        return {self.name: (hypers[f"{self.root}.scale"] * standard(key, self.shape)) ** 2}

    def quantities(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        return {} if self.is_conjugate else {self.root: jnp.sqrt(parameters[self.name])}

    def noise(self, key: jax.Array, sweeps: tuple[int, ...], count: Any, hypers: Arrays) -> tuple[jax.Array, ...]:
        """For ``update``, with the same ``count``."""
        (first, second), shape = jax.random.split(key), sweeps + self.shape
        if self.is_conjugate:
            return (gamma(first, self.inverse_gamma(hypers)[0] + count / 2, shape),)
        if self.family == "half_cauchy":
            return gamma(first, (count + 1) / 2, shape), jax.random.exponential(second, shape)
        return jax.random.logistic(first, shape), jax.random.exponential(second, shape)

    def update(self, variance: jax.Array, count: Any, squares: jax.Array, noise: Any, hypers: Arrays) -> jax.Array:
        """The next draw, given ``count`` normal residuals with this sum of ``squares``."""
        if self.is_conjugate:
            return (self.inverse_gamma(hypers)[1] + squares / 2) / noise[0]
        scale2 = hypers[f"{self.root}.scale"] ** 2
        if self.family == "half_cauchy":
            # Its square is an inverse gamma whose rate is a gamma variable, drawn afresh here.
            return (noise[1] / (1 / scale2 + 1 / variance) + squares / 2) / noise[0]
        # The log variance's conditional is log-concave, so a logistic proposal at its mode has the heavier tails.
        spread = jnp.sqrt((count - 1) ** 2 + 4 * squares / scale2)
        mode, width = 2 * squares / (count - 1 + spread), 0.62 * jnp.sqrt(2 / spread)

        def log_weight(variance: jax.Array) -> jax.Array:
            target = -((count - 1) * jnp.log(variance) + squares / variance + variance / scale2) / 2
            return target - jax.scipy.stats.logistic.logpdf(jnp.log(variance / mode) / width)

        proposal = mode * jnp.exp(width * noise[0])
        return jnp.where(log_weight(proposal) - log_weight(variance) > -noise[1], proposal, variance)
