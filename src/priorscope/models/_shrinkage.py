"""Priors that give each coefficient a normal with a scale of its own: Laplace, spike and slab, and the horseshoe.

They act on *departures*: coefficients less their prior's centre, over a scale that takes out the data's units.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit
from jax.scipy.stats import cauchy, norm

from priorscope.core.density import Arrays
from priorscope.numerics.small import cholesky, solve_lower
from priorscope.numerics.variates import gamma, mixing_variance

_MAX_COLLAPSED = 48  # indicators a sweep, as their cost is cubic


@dataclass(frozen=True)
class Shrinkage:
    """``draw`` and ``update`` give the prior's own parameters, and each departure's sd given all that is latent."""

    shape: tuple[int, ...]
    law: ClassVar[str]

    @property
    def positive(self) -> dict[str, tuple[int, ...]]:
        """The shapes of its own parameters, all of them scales."""
        return {}

    def stretching(self, parameters: Arrays) -> Any:
        """What its parameters multiply the departures by. Coordinates without that factor have no funnel."""
        return np.ones(self.shape)

    def log_prior(self, departures: jax.Array, parameters: Arrays, hypers: Arrays) -> Arrays:
        raise NotImplementedError

    def draw(self, key: jax.Array, hypers: Arrays) -> tuple[Arrays, jax.Array]:
        raise NotImplementedError

    def start(self, hypers: Any) -> dict[str, Any]:
        return {}

    def noise(self, key: jax.Array, sweeps: tuple[int, ...]) -> Any:
        raise NotImplementedError

    def update(self, departures: jax.Array, parameters: Arrays, noise: Any, hypers: Arrays) -> tuple[Arrays, jax.Array]:
        raise NotImplementedError

    def quantities(self, departures: jax.Array, hypers: Arrays) -> Arrays:
        return {}


class Laplace(Shrinkage):
    """The Bayesian lasso (Park and Casella, 2008)."""

    law = "Laplace(0, scale)"

    def log_prior(self, departures: jax.Array, parameters: Arrays, hypers: Arrays) -> Arrays:
        return {"beta": jnp.sum(-jnp.abs(departures) - math.log(2))}

    def draw(self, key: jax.Array, hypers: Arrays) -> tuple[Arrays, jax.Array]:
        return {}, jnp.sqrt(2 * jax.random.exponential(key, self.shape))

    def noise(self, key: jax.Array, sweeps: tuple[int, ...]) -> Any:
        first, second = jax.random.split(key)
        return jax.random.normal(first, sweeps + self.shape), jax.random.uniform(second, sweeps + self.shape)

    def update(self, departures: jax.Array, parameters: Arrays, noise: Any, hypers: Arrays) -> tuple[Arrays, jax.Array]:
        return {}, jnp.sqrt(mixing_variance(noise[0], noise[1], jnp.abs(departures), 1.0))


class SpikeAndSlab(Shrinkage):
    """A mixture of a narrow and a wide normal (George and McCulloch, 1993). The density sums the indicators out."""

    law = "Normal(0, scale) with probability inclusion_probability, else Normal(0, scale * spike_scale)"

    def _sd(self, included: Any, hypers: Arrays) -> jax.Array:
        return jnp.where(included, hypers.get("slab_scale", 1.0), hypers["spike_scale"])

    def _heights(self, departures: jax.Array, hypers: Arrays) -> tuple[jax.Array, jax.Array]:
        slab, spike = (norm.logpdf(departures, scale=self._sd(included, hypers)) for included in (True, False))
        return slab + jnp.log(hypers["inclusion_probability"]), spike + jnp.log1p(-hypers["inclusion_probability"])

    def log_prior(self, departures: jax.Array, parameters: Arrays, hypers: Arrays) -> Arrays:
        return {"beta": jnp.sum(jnp.logaddexp(*self._heights(departures, hypers)))}

    def draw(self, key: jax.Array, hypers: Arrays) -> tuple[Arrays, jax.Array]:
        return {}, self._sd(jax.random.bernoulli(key, hypers["inclusion_probability"], self.shape), hypers)

    def noise(self, key: jax.Array, sweeps: tuple[int, ...]) -> Any:
        count, (first, second) = math.prod(self.shape), jax.random.split(key)
        uniforms = jax.random.uniform(second, (*sweeps, 1 + min(count, _MAX_COLLAPSED)))
        offset = (uniforms[..., 0] * count).astype(int)
        return jax.random.logistic(first, sweeps + self.shape), offset, jnp.log(uniforms[..., 1:])

    def update(self, departures: jax.Array, parameters: Arrays, noise: Any, hypers: Arrays) -> tuple[Arrays, jax.Array]:
        return {}, self._sd(noise[0] < jnp.subtract(*self._heights(departures, hypers)), hypers)

    def collapse(
        self, sds: jax.Array, places: np.ndarray, gram: jax.Array, pull: jax.Array, noise: Any, hypers: Arrays
    ) -> jax.Array:
        """``sds`` after trying to flip indicators with the coefficients integrated out, which crosses any gap.

        The log likelihood of all the departures d, of which ``places`` are shrunk, is ``pull @ d - d @ gram @ d / 2``.
        """
        _, offset, slacks = noise
        chosen = jnp.asarray(places)[(offset + np.arange(len(slacks))) % len(places)]
        factor = cholesky(gram * jnp.outer(sds, sds) + np.eye(len(sds)))
        solved = solve_lower(factor, sds[:, None] * jnp.column_stack([jnp.eye(len(sds))[:, chosen], pull]))
        now = sds[chosen]
        included = now == self._sd(True, hypers)
        other = self._sd(~included, hypers)
        changes = other**-2 - now**-2
        hurdles = slacks + jnp.log(other / now) + jnp.where(included, 1, -1) * logit(hypers["inclusion_probability"])

        # The chosen departures' covariance, with their means as a last column. A flip changes it by rank one.
        def flip(moments: jax.Array, at: jax.Array) -> tuple[jax.Array, jax.Array]:
            row = moments[at]
            shrink = 1 + changes[at] * row[at]
            flipped = -(jnp.log(shrink) + changes[at] * row[-1] ** 2 / shrink) / 2 > hurdles[at]
            return moments - jnp.outer(row[:-1] * (flipped * changes[at] / shrink), row), flipped

        _, flipped = jax.lax.scan(flip, solved[:, :-1].T @ solved, np.arange(len(slacks)))
        return sds.at[chosen].set(jnp.where(flipped, other, now))

    def quantities(self, departures: jax.Array, hypers: Arrays) -> Arrays:
        return {"included": jax.nn.sigmoid(jnp.subtract(*self._heights(departures, hypers)))}


class Horseshoe(Shrinkage):
    """Half-Cauchy local and global scales (Carvalho, Polson and Scott, 2010), sampled after Makalic and Schmidt."""

    law = "Normal(0, scale * tightness * local_scale), with tightness ~ HalfCauchy(scale), local_scale ~ HalfCauchy(1)"

    @property
    def positive(self) -> dict[str, tuple[int, ...]]:
        return {"tightness": (), "local_scale": self.shape}

    def stretching(self, parameters: Arrays) -> jax.Array:
        return parameters["tightness"] * parameters["local_scale"]

    def log_prior(self, departures: jax.Array, parameters: Arrays, hypers: Arrays) -> Arrays:
        return {
            "tightness": math.log(2) + cauchy.logpdf(parameters["tightness"], scale=hypers["tightness.scale"]),
            "local_scale": jnp.sum(math.log(2) + cauchy.logpdf(parameters["local_scale"])),
            "beta": jnp.sum(norm.logpdf(departures, scale=self.stretching(parameters))),
        }

    def draw(self, key: jax.Array, hypers: Arrays) -> tuple[Arrays, jax.Array]:
        first, second = jax.random.split(key)
        scales = {
            "tightness": hypers["tightness.scale"] * jnp.abs(jax.random.cauchy(first)),
            "local_scale": jnp.abs(jax.random.cauchy(second, self.shape)),
        }
        return scales, self.stretching(scales)

    def start(self, hypers: Any) -> dict[str, Any]:
        return {"tightness": hypers["tightness.scale"], "local_scale": np.ones(self.shape)}

    def noise(self, key: jax.Array, sweeps: tuple[int, ...]) -> Any:
        keys = jax.random.split(key, 4)
        return (
            jax.random.exponential(keys[0], (*sweeps, 2, *self.shape)),
            jax.random.exponential(keys[1], (*sweeps, 2)),
            gamma(keys[2], (math.prod(self.shape) + 1) / 2, sweeps),
            jax.random.normal(keys[3], sweeps),
        )

    def update(self, departures: jax.Array, parameters: Arrays, noise: Any, hypers: Arrays) -> tuple[Arrays, jax.Array]:
        (local_mixing, local_draw), (global_mixing, _), global_draw, _ = noise
        halves, tightness = departures**2 / 2, parameters["tightness"]
        # A half-Cauchy's square is an inverse gamma whose rate is a gamma variable, drawn afresh here.
        local = (local_mixing / (1 + parameters["local_scale"] ** -2) + halves / tightness**2) / local_draw
        rate = global_mixing / (hypers["tightness.scale"] ** -2 + tightness**-2) + jnp.sum(halves / local)
        scales = {"tightness": jnp.sqrt(rate / global_draw), "local_scale": jnp.sqrt(local)}
        return scales, self.stretching(scales)

    def stretch(self, tightness: jax.Array, slope: Any, curvature: Any, noise: Any, hypers: Arrays) -> jax.Array:
        """A factor for both the departures and the tightness, which given them alone would hardly move.

        The likelihood proposes it, from its ``slope`` and ``curvature`` along the departures.
        """
        factor, scale = 1 + (slope + jnp.sqrt(curvature) * noise[3]) / curvature, hypers["tightness.scale"]
        gain = cauchy.logpdf(factor * tightness / scale) - cauchy.logpdf(tightness / scale)
        return jnp.where(gain > -noise[1][1], factor, 1.0)
