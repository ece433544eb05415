"""What a regression's data hold, and what the law of its response must provide."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from priorscope.core.density import Arrays
from priorscope.core.labels import Block
from priorscope.models._assemble import Default
from priorscope.models._parts import Part


class Rows(NamedTuple):
    """Observations: the model's own, or new ones."""

    y: Any  # None if they hold no outcomes
    x: Any
    constants: Mapping[str, Any]  # whatever else the law needs that is no parameter
    weights: Any = None
    z: Any = None  # the regressors of the variance
    past: Any = None  # the rows that lead up to these, for errors with a memory


class Data(NamedTuple):
    rows: Rows
    start: Mapping[str, Any]  # a rough fit
    gram: Any  # of all the regressors
    system: Any = None  # sufficient statistics for observations that are then not among the rows
    knees: Any = None  # roughly the coefficients' standard errors
    effects: Any = None
    intercept: Any = None  # a change in beta that raises every row's index by 1, if the errors' memory can undo it
    lagged: Any = None  # the triangle of (x, y) beside their lags, for the rows that have all of them


class Working(NamedTuple):
    """Given the latent variables, the log likelihood of a step d in beta is ``slope @ d - d @ gram @ d / 2``."""

    gram: jax.Array
    slope: jax.Array


class Piece(NamedTuple):
    """How some parameters look to the user."""

    blocks: list[Block]
    defaults: list[Default]
    laws: list[str]
    start: dict[str, Any]

    @classmethod
    def join(cls, *pieces: Piece) -> Piece:
        lists = ([entry for piece in pieces for entry in piece[at]] for at in range(3))
        return cls(*lists, {name: value for piece in pieces for name, value in piece.start.items()})  # type: ignore


@dataclass(frozen=True)
class Response:
    """The law of y given its ``index``, which is x'beta unless that is overridden."""

    @property
    def parts(self) -> tuple[Part, ...]:
        """Its own parameters."""
        return self.sliced

    @property
    def sliced(self) -> tuple[Part, ...]:
        """Those that the Gibbs sampler moves by slices of the likelihood, before ``condition``."""
        return ()

    @property
    def needs_gibbs(self) -> bool:
        """Whether the Gibbs sampler beats HMC even under a normal prior."""
        return False

    def index(self, parameters: Arrays, rows: Rows) -> jax.Array:
        return rows.x @ parameters["beta"]

    def log_terms(self, parameters: Arrays, index: jax.Array, rows: Rows) -> jax.Array:
        raise NotImplementedError

    def log_likelihood(self, parameters: Arrays, data: Data) -> jax.Array:
        return jnp.sum(self.log_terms(parameters, self.index(parameters, data.rows), data.rows))

    def simulate(self, key: jax.Array, parameters: Arrays, index: jax.Array, rows: Rows) -> jax.Array:
        raise NotImplementedError

    def expect(self, parameters: Arrays, index: jax.Array, rows: Rows) -> jax.Array:
        raise NotImplementedError

    def target(self, parameters: Arrays, index: jax.Array, rows: Rows) -> jax.Array:
        """What marginal effects are effects on, with the rows along its last axis."""
        return self.expect(parameters, index, rows)

    def reported(self, effects: jax.Array) -> jax.Array:
        """The effects that the user sees, from those on ``target``."""
        return effects

    def quantities(self, parameters: Arrays, data: Data) -> Arrays:
        return {}

    def noise(self, key: jax.Array, sweeps: tuple[int, ...], hypers: Arrays, data: Data) -> Any:
        """A key for each sweep, as a window's worth of noise for every row might not fit in memory."""
        return jax.random.split(key, sweeps)

    def condition(self, parameters: Arrays, noise: Any, hypers: Arrays, data: Data) -> tuple[Arrays, Working]:
        """Draw the latent variables that make the likelihood normal in beta, and any parameters that they allow."""
        raise NotImplementedError

    def height(self, parameters: Arrays, hypers: Arrays, data: Data) -> jax.Array | None:
        """The log likelihood plus its own parameters' unconstrained log prior, where that is cheap."""
        return None
