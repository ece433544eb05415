"""Exact marginal posteriors, differentiable in every argument."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special


class Marginal(Protocol):
    """Elementwise laws. Implementations are pytrees of arrays that all have the quantity's shape."""

    def mean(self) -> jax.Array: ...
    def variance(self) -> jax.Array: ...
    def tail(self, threshold: jax.Array, upper: Any) -> jax.Array: ...
    def along(self, position: jax.Array) -> jax.Array:
        """An increasing map from [-40, 40] onto practically all of the support."""


@dataclass(frozen=True)
class ClosedForm:
    """``marginals(hypers, data)`` gives the law of each name in ``covers``; ``log_evidence`` takes the same.

    For a name in ``moments``, it gives ``Moments``.
    """

    covers: frozenset[str]
    marginals: Callable[[Any, Any], Mapping[str, Any]]
    log_evidence: Callable[[Any, Any], jax.Array]
    moments: frozenset[str] = frozenset()

    def answers(self, kind: str, name: str) -> bool:
        """Whether this kind of statistic of the named quantity is exact."""
        return kind == "log_evidence" or name in self.covers or (name in self.moments and kind in ("mean", "sd", "var"))


class Moments(NamedTuple):
    """A law of which only the mean and the variance are known."""

    first: jax.Array
    second: jax.Array

    def mean(self) -> jax.Array:
        return self.first

    def variance(self) -> jax.Array:
        return self.second


def log_gamma_nodes(concentration: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The nodes and log weights of a trapezoid rule over the log of a gamma variable with mean 1."""
    width = jax.lax.stop_gradient(concentration) ** -0.5
    low, high = -10 * width - 40 * width**2, jnp.log1p(10 * width + 40 * width**2)
    nodes = low + (high - low) * np.linspace(0, 1, 512)
    return nodes, jax.nn.log_softmax(concentration * (nodes - jnp.expm1(nodes)))


class StudentT(NamedTuple):
    df: jax.Array
    loc: jax.Array
    scale: jax.Array

    def mean(self) -> jax.Array:
        return jnp.where(self.df > 1, self.loc, np.nan)

    def variance(self) -> jax.Array:
        return jnp.where(self.df > 2, self.scale**2 * self.df / (self.df - 2), np.nan)

    def tail(self, threshold: jax.Array, upper: Any) -> jax.Array:
        # By quadrature over the mixing variable, as JAX's betainc has no derivative in df.
        nodes, log_weights = log_gamma_nodes(self.df[..., None] / 2)
        standard = jnp.where(upper, -1.0, 1.0) * (threshold - self.loc) / self.scale
        return jnp.sum(jnp.exp(log_weights) * special.ndtr(standard[..., None] * jnp.exp(nodes / 2)), axis=-1)

    def along(self, position: jax.Array) -> jax.Array:
        return self.loc + self.scale * jnp.sinh(position)


class InverseGamma(NamedTuple):
    concentration: jax.Array
    rate: jax.Array

    def mean(self) -> jax.Array:
        return jnp.where(self.concentration > 1, self.rate / (self.concentration - 1), np.nan)

    def variance(self) -> jax.Array:
        return jnp.where(self.concentration > 2, self.mean() ** 2 / (self.concentration - 2), np.nan)

    def tail(self, threshold: jax.Array, upper: Any) -> jax.Array:
        positive = threshold > 0
        above = special.gammainc(self.concentration, self.rate / jnp.where(positive, threshold, self.rate))
        above = jnp.where(positive, above, 1.0)
        return jnp.where(upper, above, 1 - above)

    def along(self, position: jax.Array) -> jax.Array:
        return self.rate / self.concentration * jnp.exp(position)


def quantile(marginal: Marginal, level: jax.Array) -> jax.Array:
    """Bisect, then take one Newton step, which carries the implicit derivative."""
    fixed = jax.lax.stop_gradient(marginal)

    def halve(count: jax.Array, position: jax.Array) -> jax.Array:
        below = fixed.tail(fixed.along(position), False) < level
        return position + jnp.where(below, 20.0, -20.0) * 0.5**count

    root = fixed.along(jax.lax.fori_loop(0, 50, halve, jnp.zeros_like(level)))
    _, density = jax.jvp(lambda threshold: fixed.tail(threshold, False), (root,), (jnp.ones_like(root),))
    return root - (marginal.tail(root, False) - level) / density
