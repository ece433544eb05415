"""The law of a firm's inefficiency u ≥ 0, alone and given a ``gap``: u plus normal noise of some ``variance``."""

import math
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from priorscope.numerics.truncated import LOG_ROOT_TWO_PI, inverse_mills, log_cdf


def mean_decay(centre: jax.Array, rate: jax.Array) -> jax.Array:
    """The mean of exp(−rate × that draw). It takes no logarithm, which would keep XLA from vectorising it."""
    # Above 9 the normal's distribution function is 1 to rounding, and its density may underflow.
    uncut = centre - rate > 9.0
    # The floor also keeps XLA from merging the two ratios into one, whose terms would underflow.
    cut = inverse_mills(centre) / jnp.maximum(inverse_mills(centre - rate), 1e-30)
    return jnp.where(uncut, jnp.exp(rate * (rate / 2 - centre)), cut)


class Inefficiency:
    """A family of laws with a ``scale``, whose ``power`` has an inverse gamma prior."""

    power: int
    law: str
    # At scale 1.
    mean: float
    variance: float

    def log_median(self, concentration: jax.Array) -> jax.Array:
        """The log of u's prior median, if the inverse gamma's rate is 1."""
        raise NotImplementedError

    def given(self, gap: Any, variance: Any, scale: Any) -> tuple[jax.Array, jax.Array]:
        """Given the gap, u is a normal variable cut at zero. These are its mean in sds, and its sd, before the cut."""
        raise NotImplementedError

    def log_density(self, gap: Any, variance: Any, scale: Any) -> jax.Array:
        """Of the gap, with u integrated out."""
        raise NotImplementedError

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """At scale 1."""
        raise NotImplementedError

    def efficiency(self, scale: jax.Array) -> jax.Array:
        """The mean of exp(−u)."""
        raise NotImplementedError


class Exponential(Inefficiency):
    power, mean, variance = 1, 1.0, 1.0
    law = "u ~ Exponential with mean sigma_u, and sigma_u ~ InverseGamma"

    def log_median(self, concentration: jax.Array) -> jax.Array:
        return jnp.log(jnp.expm1(math.log(2) / concentration))

    def given(self, gap: Any, variance: Any, scale: Any) -> tuple[jax.Array, jax.Array]:
        sd = jnp.sqrt(variance)
        return gap * (1 / sd) - sd / scale, sd

    def log_density(self, gap: Any, variance: Any, scale: Any) -> jax.Array:
        constant = variance / (2 * scale**2) - jnp.log(scale)
        return log_cdf(self.given(gap, variance, scale)[0]) - gap * (1 / scale) + constant

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.exponential(key, shape)

    def efficiency(self, scale: jax.Array) -> jax.Array:
        return 1 / (1 + scale)


@cache
def _log_quartile() -> np.ndarray:
    """The log upper quartile of Student's t as a polynomial in 1/df, for df ≥ 1, right to 1e-10. JAX has no such
    function that it can differentiate."""
    fitted = np.polynomial.Chebyshev.interpolate(lambda x: np.log(special.stdtrit(1 / x, 0.75)), 12, (0, 1))
    return fitted.convert(kind=np.polynomial.Polynomial).coef[::-1]


class HalfNormal(Inefficiency):
    power, mean, variance = 2, math.sqrt(2 / math.pi), 1 - 2 / math.pi
    law = "u ~ HalfNormal(sigma_u), and the square of sigma_u ~ InverseGamma"

    def log_median(self, concentration: jax.Array) -> jax.Array:
        return jnp.polyval(_log_quartile(), 0.5 / concentration) - jnp.log(concentration) / 2

    def given(self, gap: Any, variance: Any, scale: Any) -> tuple[jax.Array, jax.Array]:
        sd = jax.lax.rsqrt(1 / variance + 1 / scale**2)
        return gap * (sd / variance), sd

    def log_density(self, gap: Any, variance: Any, scale: Any) -> jax.Array:
        total = variance + scale**2
        constant = math.log(2) - LOG_ROOT_TWO_PI - jnp.log(total) / 2
        return log_cdf(self.given(gap, variance, scale)[0]) - gap**2 * (0.5 / total) + constant

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jnp.abs(jax.random.normal(key, shape))

    def efficiency(self, scale: jax.Array) -> jax.Array:
        return mean_decay(jnp.zeros(()), scale)


INEFFICIENCIES = {"exponential": Exponential(), "half_normal": HalfNormal()}
