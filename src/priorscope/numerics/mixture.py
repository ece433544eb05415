"""Mixtures of Student t laws: heavy-tailed proposals that can follow several modes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import logsumexp

from priorscope.numerics.chains import LogDensity
from priorscope.numerics.gaussian import Gaussian

_EM_STEPS = 12


class Proposal(NamedTuple):
    """A normalised law of z. A ``Mixture`` or a ``Gaussian`` serves as one too."""

    draw: Callable[[jax.Array], jax.Array]
    log_density: LogDensity


class Mixture(NamedTuple):
    """Each part is a t with a Gaussian's mean and scale. Its degrees of freedom grow with the dimension, as a
    fixed number would put most draws far from the Gaussian's shell."""

    log_weights: jax.Array
    parts: Gaussian  # stacked

    @classmethod
    def of(cls, *parts: Gaussian) -> Mixture:
        return cls(jnp.full(len(parts), -math.log(len(parts))), jax.tree.map(lambda *each: jnp.stack(each), *parts))

    @property
    def _freedom(self) -> int:
        return 4 + self.parts.mean.shape[-1]

    def part(self, index: jax.Array) -> Gaussian:
        return jax.tree.map(lambda array: array[index], self.parts)

    def with_shadows(self, width: float, share: float) -> Mixture:
        """With a copy of each part, ``width`` times as wide. The copies split ``share`` of the weight evenly."""
        (mean, root, inverse, log_det), count = self.parts, len(self.log_weights)
        wide = Gaussian(mean, width * root, inverse / width, log_det + mean.shape[-1] * math.log(width))
        log_weights = jnp.append(self.log_weights + math.log1p(-share), jnp.full(count, math.log(share / count)))
        return Mixture(log_weights, jax.tree.map(lambda *both: jnp.concatenate(both), self.parts, wide))

    def log_terms(self, z: jax.Array) -> jax.Array:
        """Each part's weighted log density at one point."""
        u = jnp.einsum("kij,kj->ki", self.parts.inverse, z - self.parts.mean)
        return self.log_weights - self.parts.log_det + log_student(jnp.sum(u**2, -1), len(z), self._freedom)

    def log_density(self, z: jax.Array) -> jax.Array:
        return logsumexp(self.log_terms(z))

    def draw(self, key: jax.Array) -> jax.Array:
        size = self.parts.mean.shape[-1]
        noise = jax.random.normal(key, (1 + size + self._freedom,))
        index = pick(self.log_weights, jax.scipy.special.ndtr(noise[0]))
        u = noise[1 : 1 + size] * jax.lax.rsqrt(jnp.mean(noise[1 + size :] ** 2))
        return (self.parts.mean + self.parts.root @ u)[index]


def log_student(radii: jax.Array, size: int, df: int) -> jax.Array:
    """The log density of a standard multivariate t at these squared radii."""
    constant = math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size / 2 * math.log(df * math.pi)
    return constant - (df + size) / 2 * jnp.log1p(radii / df)


def pick(log_weights: jax.Array, uniform: jax.Array) -> jax.Array:
    """The category in which a uniform number falls."""
    return jnp.sum(jnp.cumsum(jax.nn.softmax(log_weights))[:-1] < uniform)


def fit_mixture(key: jax.Array, z: jax.Array, gradient: jax.Array, count: int, known: Mixture) -> Mixture:
    """``count`` parts fitted to the cloud ``z`` by EM, beside the ``known`` ones.

    Every part keeps some weight, so that a slight mode is proposed often enough to be weighed.
    """
    size, sd, centre = z.shape[1], z.std(0), z.mean(0)
    x, slope = (z - centre) / sd, jnp.nan_to_num(gradient * sd)
    # Gradients measure the width of a mode, however far apart the modes are.
    spread = x.T @ x / len(x) + 1e-12 * np.eye(size)
    factor = jnp.linalg.cholesky((slope.T @ slope / len(x) + jnp.linalg.inv(spread)) / 2)
    held = np.arange(len(z)) % 4 == 0
    u = x[~held] @ factor

    def seed(nearest: jax.Array, uniform: jax.Array) -> tuple[jax.Array, jax.Array]:
        distances = jnp.sum((u - u[pick(jnp.log(nearest), uniform)]) ** 2, axis=1)
        return jnp.minimum(nearest, distances), distances

    def fitted(shares: jax.Array) -> Mixture:
        totals = shares.sum(1) + 1e-9
        means = shares @ u / totals[:, None]
        centred = u - means[:, None]
        scatter = (centred * shares[..., None]).mT @ centred + (size + 2) * np.eye(size)
        roots = jnp.linalg.cholesky(scatter / (totals + size + 2)[:, None, None])
        inverses = solve_triangular(roots, np.tile(np.eye(size), (count, 1, 1)), lower=True)
        log_dets = jnp.sum(jnp.log(jnp.diagonal(roots, axis1=1, axis2=2)), axis=1)
        return Mixture(jnp.log(totals), Gaussian(means, roots, inverses, log_dets))

    def step(_: jax.Array, state: tuple[Mixture, jax.Array]) -> tuple[Mixture, jax.Array]:
        mixture = fitted(state[1])
        return mixture, jax.nn.softmax(jax.vmap(mixture.log_terms)(u)).T

    distances = jax.lax.scan(seed, jnp.full(len(u), 1e200), jax.random.uniform(key, (count,)))[1]
    shares = jax.nn.one_hot(distances.argmin(0), count).T
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(fitted, shares))
    means, roots, inverses, log_dets = jax.lax.fori_loop(0, _EM_STEPS, step, (blank, shares))[0].parts
    back = sd[:, None] * solve_triangular(factor.T, jnp.eye(size))
    stretch = jnp.sum(jnp.log(sd / jnp.diag(factor)))
    own = Gaussian(centre + means @ back.T, back @ roots, inverses @ (factor.T / sd), log_dets + stretch)
    spare = jax.tree.map(lambda array: array[:1], known.parts)
    own = jax.tree.map(lambda new, old: jnp.where(jnp.isfinite(own.log_det).all(), new, old), own, spare)
    parts = jax.tree.map(lambda *each: jnp.concatenate(each), known.parts, own)

    # Weights come from points that the fit has not seen, so that in many dimensions its overfitted parts get little.
    floor = np.concatenate([np.full(len(known.log_weights), 0.2 / len(known.log_weights)), np.full(count, 0.2 / count)])
    heights = jax.vmap(Mixture(jnp.zeros(len(floor)), parts).log_terms)(z[held])
    weights = jax.lax.fori_loop(
        0, _EM_STEPS, lambda _, weights: jax.nn.softmax(heights + jnp.log(weights)).mean(0), jnp.asarray(floor)
    )
    return Mixture(jnp.log(floor + 0.6 * weights), parts)
