"""A sampler for ``y_t ~ Normal(0, exp(h_t))``, where h is a stationary AR(1) around ``mu``.

A sweep has two moves, each exact by a Metropolis step. The first redraws ``mu`` and h by the mixture of Kim, Shephard
and Chib. The second proposes a new persistence and variance, and carries ``mu`` and h along so that they keep their
place in a Gaussian approximation of their conditional law. That all but integrates the path out; drawing the two
parameters given the path mixes tens of times slower.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jax.scipy.stats import norm

from priorscope.numerics import log_variance
from priorscope.numerics.gibbs import Gibbs
from priorscope.numerics.log_variance import Mixture, Sites
from priorscope.numerics.proposals import StudentT, fit_proposal, propose, step_noise

_PILOT_ROUNDS, _PILOT_POPULATION = 14, 32


class Prior(NamedTuple):
    """``mu`` is normal, ``(phi + 1) / 2`` is beta and ``sigma2`` is gamma."""

    loc: jax.Array
    scale: jax.Array
    concentration1: jax.Array
    concentration0: jax.Array
    concentration: jax.Array
    rate: jax.Array


class State(NamedTuple):
    free: jax.Array  # the logit of (phi + 1) / 2, and the log of sigma2
    mu: jax.Array
    h: jax.Array
    proposal: StudentT
    anchor: jax.Array  # a typical path


def natural(free: jax.Array) -> tuple[jax.Array, jax.Array]:
    """``phi`` and ``sigma2``."""
    return jnp.tanh(free[0] / 2), jnp.exp(free[1])


def log_priors(prior: Prior, mu: jax.Array, free: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The log prior of ``mu`` and of each entry of ``free``."""
    counts = jnp.array([prior.concentration1, prior.concentration0])
    beta = jnp.sum(counts * jax.nn.log_sigmoid(free[0] * np.array([1, -1])))
    gamma = prior.concentration * (free[1] + jnp.log(prior.rate)) - prior.rate * jnp.exp(free[1])
    return (
        norm.logpdf(mu, prior.loc, prior.scale),
        beta + gammaln(counts.sum()) - gammaln(counts).sum(),
        gamma - gammaln(prior.concentration),
    )


def innovations(mu: jax.Array, free: jax.Array, h: jax.Array) -> jax.Array:
    """The standard normals that drive the path."""
    gap = h - mu
    return jnp.append(gap[0] / jnp.cosh(free[0] / 2), gap[1:] - natural(free)[0] * gap[:-1]) * jnp.exp(-free[1] / 2)


def continued(mu: jax.Array, phi: jax.Array, last: jax.Array, shocks: jax.Array) -> jax.Array:
    """The path that ``shocks`` drive after the log variance ``last``."""
    return mu + jax.lax.scan(lambda gap, shock: (phi * gap + shock,) * 2, last - mu, shocks)[1]


def path(mu: jax.Array, free: jax.Array, normals: jax.Array) -> jax.Array:
    """The inverse of ``innovations``."""
    shocks = normals * jnp.where(np.arange(len(normals)) == 0, jnp.cosh(free[0] / 2), 1.0) * jnp.exp(free[1] / 2)
    return continued(mu, natural(free)[0], mu, shocks)


def log_path_prior(mu: jax.Array, free: jax.Array, h: jax.Array) -> jax.Array:
    constant = len(h) * (math.log(2 * math.pi) + free[1]) / 2 + jnp.log(jnp.cosh(free[0] / 2))
    return -jnp.sum(innovations(mu, free, h) ** 2) / 2 - constant


class _Conditional(NamedTuple):
    """The normal law of ``mu``, and then of each ``h[t] − mu`` given the next, under Gaussian sites."""

    mu_mean: jax.Array
    mu_precision: jax.Array
    variance: jax.Array
    shift: jax.Array  # precision times mean is: shift − drag × mu + coupling × (h[t + 1] − mu)
    drag: jax.Array
    coupling: jax.Array

    @classmethod
    def of(cls, prior: Prior, free: jax.Array, sites: Sites) -> _Conditional:
        """Factorise the tridiagonal precision."""
        (phi, sigma2), inner = natural(free), np.pad(np.ones(len(sites.shift) - 2), 1)
        coupling = phi / sigma2

        def eliminate(earlier: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
            gain, is_pivot = coupling * earlier[0], np.array([True, False, False])
            now = jnp.where(is_pivot, 1 / (row[0] - gain * coupling), row + gain * earlier)
            return now, now

        rows = jnp.stack([(1 + inner * phi**2) / sigma2 + sites.precision, *sites], axis=1)
        variance, shift, drag = jax.lax.scan(eliminate, jnp.zeros(3), rows)[1].T
        precision = prior.scale**-2 + jnp.sum(sites.precision - drag**2 * variance)
        mean = (prior.loc / prior.scale**2 + jnp.sum(sites.shift - drag * shift * variance)) / precision
        return cls(mean, precision, variance, shift, drag, coupling)

    def colour(self, normals: jax.Array) -> tuple[jax.Array, jax.Array]:
        """``mu`` and h."""
        mu = self.mu_mean + normals[0] * jax.lax.rsqrt(self.mu_precision)
        own = (self.shift - self.drag * mu) * self.variance + jnp.sqrt(self.variance) * normals[1:]
        rows = (own, self.coupling * self.variance)
        gaps = jax.lax.scan(lambda later, row: (row[0] + row[1] * later,) * 2, jnp.zeros(()), rows, reverse=True)[1]
        return mu, mu + gaps

    def whiten(self, mu: jax.Array, h: jax.Array) -> jax.Array:
        """The inverse of ``colour``."""
        mean = (self.shift - self.drag * mu + self.coupling * jnp.append(h[1:] - mu, 0.0)) * self.variance
        first = (mu - self.mu_mean) * jnp.sqrt(self.mu_precision)
        return jnp.append(first, (h - mu - mean) * jax.lax.rsqrt(self.variance))

    def log_volume(self) -> jax.Array:
        return (jnp.sum(jnp.log(self.variance)) - jnp.log(self.mu_precision)) / 2


def _log_joint(prior: Prior, squares: jax.Array, free: jax.Array, mu: jax.Array, h: jax.Array) -> jax.Array:
    fit = jnp.sum(log_variance.log_likelihood(squares, h))
    return sum(log_priors(prior, mu, free), fit + log_path_prior(mu, free, h))


def _pilot(prior: Prior, squares: jax.Array) -> tuple[StudentT, jax.Array]:
    """A proposal from the Laplace approximation of the marginal posterior, and by Newton's method the modal path."""

    def evaluate(_: jax.Array, free: jax.Array, anchor: jax.Array) -> tuple[jax.Array, jax.Array]:
        law = _Conditional.of(prior, free, log_variance.expansion(squares, anchor))
        mu, h = law.colour(jnp.zeros(len(squares) + 1))
        return _log_joint(prior, squares, free, mu, h) + law.log_volume(), h.clip(anchor - 1.5, anchor + 1.5)

    # Begin at typical values, pulled toward the prior as far as it is tight.
    counts = jnp.stack([prior.concentration1 + 4, prior.concentration0 + 0.2, prior.concentration + 0.5])
    mean = jnp.log(jnp.stack([counts[0] / counts[1], counts[2] / (prior.rate + 10)]))
    root = jnp.diag(jnp.sqrt(jnp.stack([1 / counts[0] + 1 / counts[1], 1 / counts[2]])).clip(max=1.0))
    # A moving average saves Newton's method the way to calm and wild stretches.
    window = np.ones(min(21, len(squares)))
    anchor = jnp.log(jnp.convolve(squares, window / len(window), "same") + 1e-3 * squares.mean())
    return fit_proposal(evaluate, StudentT(mean, root), jax.random.key(0), _PILOT_ROUNDS, _PILOT_POPULATION, anchor)


def volatility_gibbs(prior_of: Callable[[Any], Prior]) -> Gibbs:
    """The sampler of ``mu``, ``phi``, ``sigma2`` and ``h``. Its data are the squared observations."""

    def start(chain: jax.Array, hypers: Any, squares: jax.Array) -> State:
        proposal, anchor = _pilot(prior_of(hypers), squares)
        normals = jax.random.normal(jax.random.key(chain), (len(squares) + 3,))
        free = proposal.mean + proposal.root @ normals[:2]
        law = _Conditional.of(prior_of(hypers), free, log_variance.expansion(squares, anchor))
        return State(free, *law.colour(normals[2:]), proposal, anchor)

    def noise(key: jax.Array, shape: tuple[int, ...], hypers: Any, squares: jax.Array) -> Any:
        keys, size = jax.random.split(key, 3), (*shape, len(squares) + 1)
        return jax.random.uniform(keys[0], size), jax.random.normal(keys[1], size), step_noise(keys[2], shape, 2)

    def sweep(state: State, noise: Any, hypers: Any, squares: jax.Array) -> tuple[State, Any, jax.Array]:
        prior, (uniform, normals, step), mixture = prior_of(hypers), noise, Mixture.near(squares, state.anchor)
        free, threshold = propose(state.proposal, state.free, step)
        # One pass factorises for both moves: under the components, and under the expansion before and after.
        sites = jax.tree.map(
            lambda drawn, expanded: jnp.stack([drawn, expanded, expanded]),
            mixture.draw_sites(state.h, uniform[1:]),
            mixture.expanded,
        )
        laws = jax.vmap(_Conditional.of, (None, 0, 0))(prior, jnp.stack([state.free, state.free, free]), sites)
        given, before, after = (_Conditional(*(field[at] for field in laws)) for at in range(3))

        mu, h = given.colour(normals)
        accepted = mixture.log_error(h) - mixture.log_error(state.h) > jnp.log(uniform[0])
        here = (state.free, jnp.where(accepted, mu, state.mu), jnp.where(accepted, h, state.h))

        there = (free, *after.colour(before.whiten(*here[1:])))
        gain = _log_joint(prior, squares, *there) - _log_joint(prior, squares, *here)
        accepted = gain + after.log_volume() - before.log_volume() > threshold
        free, mu, h = (jnp.where(accepted, new, old) for new, old in zip(there, here, strict=True))
        phi, sigma2 = natural(free)
        parameters = {"mu": mu, "phi": phi, "sigma2": sigma2, "h": h}
        return state._replace(free=free, mu=mu, h=h), parameters, jnp.zeros(())

    return Gibbs(start, noise, sweep, smooth=False)
