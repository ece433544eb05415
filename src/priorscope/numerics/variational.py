"""Gaussian variational inference by blackjax and optax, in coordinates where the best guess is standard normal."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from blackjax.vi import fullrank_vi, meanfield_vi

from priorscope.numerics.chains import LogDensity
from priorscope.numerics.gaussian import Gaussian
from priorscope.numerics.mixture import Proposal

_STEPS, _SAMPLES, _RATE = 1000, 16, 0.05


def _optimise(family: Any, log_density: LogDensity, size: int, key: jax.Array, thin: Any, rate: float) -> Any:
    steps = _STEPS * thin
    optimiser = optax.chain(
        # A draw outside the support has no gradient, and one far in a tail would throw the fit off.
        optax.zero_nans(),
        optax.clip_by_global_norm(10.0 * size),
        optax.adam(lambda step: rate * (1 - step / steps) ** 3),
    )

    def step(count: jax.Array, state: Any) -> Any:
        return family.step(jax.random.fold_in(key, count), state, log_density, optimiser, _SAMPLES)[0]

    return jax.lax.fori_loop(0, steps, step, family.init(jnp.zeros(size), optimiser))


def mean_field(log_density: LogDensity, centre: jax.Array, scale: jax.Array, key: jax.Array, thin: Any) -> Proposal:
    """Independent normals, starting from ``centre`` and ``scale``."""
    state = _optimise(meanfield_vi, lambda u: log_density(centre + scale * u), len(centre), key, thin, _RATE)
    mean, sd = centre + scale * state.mu, scale * jnp.exp(state.rho)
    return Proposal(
        lambda key: mean + sd * jax.random.normal(key, mean.shape),
        lambda z: jnp.sum(jax.scipy.stats.norm.logpdf(z, mean, sd)),
    )


def full_rank(log_density: LogDensity, frame: Gaussian, key: jax.Array, thin: Any) -> Proposal:
    """A correlated normal, starting from ``frame``."""
    size = len(frame.mean)
    # Adam moves every entry of the factor at once, so more entries need shorter steps.
    state = _optimise(fullrank_vi, lambda u: log_density(frame.colour(u)), size, key, thin, _RATE / np.sqrt(size))
    whitened = fullrank_vi.generate_fullrank_logdensity(state.mu, state.chol_params)
    return Proposal(
        lambda key: frame.colour(fullrank_vi.sample(key, state)[0]), lambda z: whitened(frame.whiten(z)) - frame.log_det
    )
