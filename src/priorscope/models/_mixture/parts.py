"""A mixture's parameters and priors.

Every component has the same prior. So an ordering keeps exactly one of the K! labellings, whatever the
hyperparameters are, and a sorted draw of the unordered law is a draw of the ordered one.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jax.scipy.stats import norm

from priorscope.core.density import Arrays
from priorscope.models._parts import Part
from priorscope.models._variances import Variance
from priorscope.numerics.sweep_noise import gamma, gamma_noise

# By default. An empty component's variance follows its prior, which therefore needs a finite variance of its own.
CONCENTRATION = 2.5


class Data(NamedTuple):
    y: Any
    x: Any  # (terms, rows), with the shared terms first
    origin: Any  # the least-squares coefficients, around which sums of squares are taken
    residuals: Any
    products: Any  # see ``row_products``
    knee: Any  # a small gap in the coefficient that may order the components
    centre: Any  # the terms' means
    grid: Any
    starts: Any  # the parameters at several modes, along a first axis
    leaps: Any  # a proposal for the sampler, or None


def _ascend(free: jax.Array, knee: Any = 0.5) -> tuple[jax.Array, jax.Array]:
    """An increasing vector from its first entry and its gaps, and the log Jacobian.

    Gaps past the ``knee`` are linear. Logarithms would bend the ridge along which a surplus component moves between
    two firm ones, and no normal could then bridge to the evidence.
    """
    gaps = knee * jax.nn.softplus(free[1:])
    return jnp.cumsum(jnp.append(free[0], gaps)), jnp.sum(jnp.log(knee) + jax.nn.log_sigmoid(free[1:]))


def _descend(ordered: jax.Array, knee: Any = 0.5) -> jax.Array:
    gaps = jnp.diff(ordered) / knee
    return jnp.append(ordered[0], gaps + jnp.log(-jnp.expm1(-gaps)))


@dataclass(frozen=True)
class Coefficients(Part):
    """Independent normal coefficients. With a ``pivot``, the components ascend in the coefficient at that place."""

    name: str
    shape: tuple[int, ...]
    pivot: int | None = None

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {self.name: self.shape}

    def constrain(self, free: Arrays, earlier: Arrays, hypers: Arrays, data: Data) -> tuple[Arrays, Any]:
        if self.pivot is None:
            return {self.name: free[self.name]}, 0.0
        rows = free[self.name].reshape(self.shape[0], -1)
        levels, log_jacobian = _ascend(rows[:, self.pivot], data.knee)
        return {self.name: rows.at[:, self.pivot].set(levels).reshape(self.shape)}, log_jacobian

    def unconstrain(self, parameters: Arrays, hypers: Arrays, data: Data) -> Arrays:
        if self.pivot is None:
            return {self.name: parameters[self.name]}
        rows = parameters[self.name].reshape(self.shape[0], -1)
        return {self.name: rows.at[:, self.pivot].set(_descend(rows[:, self.pivot], data.knee))}

    def log_prior(self, parameters: Arrays, hypers: Arrays, data: Data) -> Arrays:
        terms = norm.logpdf(parameters[self.name], hypers[f"{self.name}.loc"], hypers[f"{self.name}.scale"])
        return {self.name: terms.sum() + (self.pivot is not None) * math.lgamma(self.shape[0] + 1)}

    def draw(self, key: jax.Array, earlier: Arrays, hypers: Arrays, data: Data) -> Arrays:
        drawn = hypers[f"{self.name}.loc"] + hypers[f"{self.name}.scale"] * jax.random.normal(key, self.shape)
        if self.pivot is not None:
            drawn = drawn[jnp.argsort(drawn.reshape(self.shape[0], -1)[:, self.pivot])]
        return {self.name: drawn}


@dataclass(frozen=True)
class ComponentVariance(Variance):
    """Variances that may be ``ordered``, and whose counts of residuals change from sweep to sweep."""

    ordered: bool = False

    def constrain(self, free: Arrays, earlier: Arrays, hypers: Arrays, data: Data) -> tuple[Arrays, Any]:
        logs, log_jacobian = _ascend(free[self.name]) if self.ordered else (free[self.name], 0.0)
        return {self.name: jnp.exp(logs)}, log_jacobian + jnp.sum(logs)

    def unconstrain(self, parameters: Arrays, hypers: Arrays, data: Data) -> Arrays:
        logs = jnp.log(parameters[self.name])
        return {self.name: _descend(logs) if self.ordered else logs}

    def log_prior(self, parameters: Arrays, hypers: Arrays, data: Data) -> Arrays:
        labellings = math.lgamma(self.shape[0] + 1) if self.ordered else 0.0
        return {self.name: self.log_density(parameters[self.name], hypers).sum() + labellings}

    def draw(self, key: jax.Array, earlier: Arrays, hypers: Arrays, data: Any) -> Arrays:
        drawn = super().draw(key, earlier, hypers, data)[self.name]
        return {self.name: jnp.sort(drawn) if self.ordered else drawn}

    def noise_for_any_count(self, key: jax.Array, sweeps: tuple[int, ...], hypers: Arrays) -> Any:
        (first, second), shape = jax.random.split(key), sweeps + self.shape
        if self.family == "half_normal":
            return self.noise(first, sweeps, None, hypers), jax.random.normal(second, shape)
        return gamma_noise(first, shape), None if self.is_conjugate else jax.random.exponential(second, shape)

    def redraw(self, variance: jax.Array, count: jax.Array, squares: jax.Array, noise: Any, hypers: Arrays) -> Any:
        """``update`` from that noise."""
        if self.family == "half_normal":
            from_prior = (hypers[f"{self.root}.scale"] * noise[1]) ** 2
            return jnp.where(count > 0, self.update(variance, count, squares, noise[0], hypers), from_prior)
        concentration = (self.inverse_gamma(hypers)[0] if self.is_conjugate else 0.5) + count / 2
        return self.update(variance, count, squares, (gamma(concentration, noise[0]), noise[1]), hypers)


@dataclass(frozen=True)
class Weights(Part):
    """A symmetric Dirichlet, in the coordinates of each weight's log ratio to the first."""

    components: int
    ordered: bool = False

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"weight": (self.components - 1,)}

    def constrain(self, free: Arrays, earlier: Arrays, hypers: Arrays, data: Data) -> tuple[Arrays, Any]:
        padded = jnp.append(0.0, free["weight"])
        ratios, log_jacobian = _ascend(padded) if self.ordered else (padded, 0.0)
        logs = jax.nn.log_softmax(ratios)
        return {"weight": jnp.exp(logs)}, log_jacobian + jnp.sum(logs)

    def unconstrain(self, parameters: Arrays, hypers: Arrays, data: Data) -> Arrays:
        logs = jnp.log(parameters["weight"])
        return {"weight": _descend(logs)[1:] if self.ordered else logs[1:] - logs[0]}

    def log_prior(self, parameters: Arrays, hypers: Arrays, data: Data) -> Arrays:
        each, count = hypers["weight.concentration"], self.components
        constant = gammaln(count * each) - count * gammaln(each) + self.ordered * math.lgamma(count + 1)
        return {"weight": constant + (each - 1) * jnp.sum(jnp.log(parameters["weight"]))}

    def draw(self, key: jax.Array, earlier: Arrays, hypers: Arrays, data: Data) -> Arrays:
        drawn = jax.random.dirichlet(key, jnp.full(self.components, hypers["weight.concentration"]))
        return {"weight": jnp.sort(drawn) if self.ordered else drawn}


@dataclass(frozen=True)
class Layout:
    """A mixture without its numbers. ``order`` is ``"variance"``, ``"weight"``, or a switching term's place."""

    components: int
    shared: int
    switching: int
    only_intercept: bool  # if nothing else switches, ``mu`` has no axis of terms
    common_variance: bool
    scale_prior: str
    order: str | int

    @property
    def variance(self) -> ComponentVariance:
        shape = () if self.common_variance else (self.components,)
        return ComponentVariance(self.scale_prior, shape=shape, ordered=self.order == "variance")

    @property
    def coefficient_parts(self) -> list[Coefficients]:
        shape = (self.components,) if self.only_intercept else (self.components, self.switching)
        pivot = self.order if isinstance(self.order, int) else None
        parts = (Coefficients("beta", (self.shared,)), Coefficients("mu", shape, pivot))
        return [part for part in parts if math.prod(part.shape)]

    @property
    def parts(self) -> list[Part]:
        return [*self.coefficient_parts, self.variance, Weights(self.components, self.order == "weight")]

    @property
    def places(self) -> np.ndarray:
        """Shaped (components, terms): where each coefficient is in the vector of ``beta`` and then ``mu``."""
        own = self.shared + np.arange(self.components * self.switching).reshape(self.components, -1)
        return np.hstack([np.tile(np.arange(self.shared), (self.components, 1)), own])

    @property
    def terms(self) -> np.ndarray:
        """The term of each entry of that vector."""
        return np.append(np.arange(self.shared), np.tile(self.shared + np.arange(self.switching), self.components))

    def name(self, vector: Any) -> Arrays:
        """``beta`` and ``mu`` from that vector."""
        arrays = {"beta": vector[: self.shared], "mu": vector[self.shared :]}
        return {part.name: arrays[part.name].reshape(part.shape) for part in self.coefficient_parts}

    def by_term(self, hypers: Arrays, argument: str) -> jax.Array:
        """The prior's ``"loc"`` or ``"scale"`` for each term."""
        return jnp.concatenate([jnp.ravel(hypers[f"{part.name}.{argument}"]) for part in self.coefficient_parts])

    def unpack(self, parameters: Arrays) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Each component's coefficients, variance and weight."""
        vector = jnp.concatenate([jnp.ravel(parameters[part.name]) for part in self.coefficient_parts])
        return vector[self.places], jnp.broadcast_to(parameters["sigma2"], (self.components,)), parameters["weight"]

    def ranked(self, parameters: Any) -> Any:
        """What the components are ordered by. This and ``sort`` take NumPy's arrays too."""
        if isinstance(self.order, int):
            return parameters["mu"].reshape(self.components, -1)[:, self.order]
        return parameters["sigma2" if self.order == "variance" else "weight"]

    def sort(self, parameters: Any) -> Any:
        order = self.ranked(parameters).argsort()
        return {name: array[order] if name != "beta" and array.ndim else array for name, array in parameters.items()}
