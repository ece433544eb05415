"""The blocks from which users put a Gibbs sampler together."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.density import Arrays, Density
from priorscope.core.labels import unknown
from priorscope.core.runtime import once


@dataclass(frozen=True, init=False)
class Metropolis:
    """A random-walk step on these parameters together. Its shape and length are tuned for you."""

    names: tuple[str, ...]

    def __init__(self, *names: str) -> None:
        if not names or not all(isinstance(name, str) for name in names):
            raise TypeError(f"A block takes parameter names, as in ps.{type(self).__name__}('beta'); got {names!r}.")
        object.__setattr__(self, "names", names)


class Hamiltonian(Metropolis):
    """A step of Hamiltonian Monte Carlo on these parameters together."""


@dataclass(frozen=True, eq=False)
class Conditional:
    """An exact draw of one parameter.

    ``law(parameters, hypers)`` returns its distribution given all the others, as a NumPyro distribution. Read the
    prior from ``hypers``, so that the block serves every prior.
    """

    name: str
    law: Callable[[Arrays, Arrays], Any]

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    def draw(self, density: Density, key: jax.Array, z: jax.Array, hypers: Arrays, data: Any) -> jax.Array:
        """z after this block's step."""
        parameters = density.evaluate(z, hypers, data).values
        value = _law(self, parameters, hypers).sample(key)
        return density.unconstrain(parameters | {self.name: value}, hypers, data)


Sampler = tuple[Metropolis | Conditional, ...]


def _law(block: Conditional, parameters: Arrays, hypers: Arrays) -> Any:
    law, shape = block.law(dict(parameters), dict(hypers)), parameters[block.name].shape
    if not hasattr(law, "log_prob"):
        raise TypeError(
            f"The conditional of {block.name!r} must return a NumPyro distribution; got {type(law).__name__}."
        )
    if law.shape() != shape:
        raise ValueError(f"The conditional of {block.name!r} draws shape {law.shape()}, but the parameter has {shape}.")
    return law


def complete(blocks: Sequence[Any], parameters: Iterable[str]) -> Sampler:
    """``blocks``, then a random walk for each parameter that they leave out."""
    parameters = list(parameters)
    for block in blocks:
        if not isinstance(block, Metropolis | Conditional):
            raise TypeError(f"A block is a ps.Conditional, ps.Metropolis or ps.Hamiltonian; got {block!r}.")
        for name in set(block.names) - set(parameters):
            raise unknown("parameter in a block:", name, parameters)
    covered = {name for block in blocks for name in block.names}
    return (*blocks, *(Metropolis(name) for name in parameters if name not in covered))


def check_conditional(block: Conditional, density: Density, z: np.ndarray, thetas: Sequence[Arrays], data: Any) -> None:
    """Refuse a law that is not the density's own conditional: between its draws, both must change alike.

    ``thetas`` holds the baseline prior first, then others, which catch a prior that was written in as a constant.
    """

    def mismatch(z: jax.Array, hypers: Arrays, data: Any) -> jax.Array:
        parameters = density.evaluate(z, hypers, data).values
        law = _law(block, parameters, hypers)

        def gap(key: jax.Array) -> jax.Array:
            value = law.sample(key)
            height = density.log_density(parameters | {block.name: value}, hypers, data)
            return jnp.stack([height - jnp.sum(law.log_prob(value)), height])

        gaps, heights = jax.vmap(gap)(jax.random.split(jax.random.key(0), 8)).T
        return jnp.ptp(gaps) / (1e-5 + 1e-10 * jnp.abs(heights).max())

    program, shaken = once(mismatch), z + 0.05 * np.random.default_rng(0).uniform(0.5, 1, z.size) * np.abs(z).clip(1.0)
    for at, hypers in enumerate(thetas):
        point = shaken if np.isfinite(sum(density.log_parts(shaken, hypers, data))) else z
        if not program(point, hypers, data) <= 1:
            cause = "Check its formula." if at == 0 else "It is right at the baseline only; read the prior from hypers."
            raise ValueError(f"The law given for {block.name!r} is not its conditional under this model. {cause}")
