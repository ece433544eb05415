"""Gaussian stand-ins for the likelihood of log variances h, where ``y ~ Normal(0, exp(h))``.

Kim, Shephard and Chib (1998) write ``log y² = h + log χ²₁`` and replace the last term by a mixture of normals, here
the ten of Omori, Chib, Shephard and Nakajima (2007). A path drawn given the components is only a proposal: accepting
it by the change in ``log_error`` makes the sampler exact.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

WEIGHTS = np.array([0.00609, 0.04775, 0.13057, 0.20674, 0.22715, 0.18842, 0.12047, 0.05591, 0.01575, 0.00115])
MEANS = np.array([1.92677, 1.34744, 0.73504, 0.02266, -0.85173, -1.97278, -3.46788, -5.55246, -8.68384, -14.65])
VARIANCES = np.array([0.11265, 0.17788, 0.26768, 0.40611, 0.62699, 0.98583, 1.57469, 2.54498, 4.16591, 7.33342])

# The mixture is accurate between these values of log y² − h.
_LOWEST, _HIGHEST = -12.0, 2.5


class Sites(NamedTuple):
    """A likelihood ``exp(shift h − precision h² / 2)`` for each entry of h."""

    shift: jax.Array
    precision: jax.Array


def log_likelihood(squares: jax.Array, h: jax.Array) -> jax.Array:
    """The exact log density of each y, from its square."""
    return -0.5 * (math.log(2 * math.pi) + h + squares * jnp.exp(-h))


def expansion(squares: jax.Array, anchor: jax.Array) -> Sites:
    """The log likelihood to second order around the path ``anchor``."""
    precision = squares * jnp.exp(-anchor) / 2
    return Sites(precision * (1 + anchor) - 0.5, precision)


class Mixture(NamedTuple):
    """The stand-in for one set of observations."""

    squares: jax.Array
    log_squares: jax.Array
    is_outlier: jax.Array
    anchor: jax.Array
    expanded: Sites

    @classmethod
    def near(cls, squares: jax.Array, anchor: jax.Array) -> Mixture:
        """``anchor`` is a typical path, which must not depend on the current one.

        One outlier beyond the mixture's range would veto every proposal, so outliers get the expansion instead.
        """
        log_squares = jnp.maximum(jnp.log(squares), anchor + _LOWEST)
        return cls(squares, log_squares, log_squares - anchor > _HIGHEST, anchor, expansion(squares, anchor))

    def _running_totals(self, h: jax.Array) -> list[jax.Array]:
        gap, totals = self.log_squares - h, [jnp.zeros(())]
        for weight, mean, variance in zip(WEIGHTS, MEANS, VARIANCES, strict=True):
            totals.append(totals[-1] + weight / math.sqrt(variance) * jnp.exp((gap - mean) ** 2 * (-0.5 / variance)))
        return totals[1:]

    def draw_sites(self, h: jax.Array, uniform: jax.Array) -> Sites:
        """The likelihood given components that are drawn at the path ``h``."""
        totals = self._running_totals(h)
        component = sum((total < uniform * totals[-1]).astype(np.int32) for total in totals[:-1])
        precision = jnp.asarray(1 / VARIANCES)[component]
        drawn = Sites((self.log_squares - jnp.asarray(MEANS)[component]) * precision, precision)
        return jax.tree.map(lambda *both: jnp.where(self.is_outlier, *both), self.expanded, drawn)

    def log_error(self, h: jax.Array) -> jax.Array:
        """The log of the exact likelihood over the stand-in, up to a constant."""
        quadratic = h * (self.expanded.shift - self.expanded.precision * h / 2)
        stand_in = jnp.where(self.is_outlier, quadratic, jnp.log(self._running_totals(h)[-1] + 1e-300))
        return jnp.sum(log_likelihood(self.squares, h) - stand_in)
