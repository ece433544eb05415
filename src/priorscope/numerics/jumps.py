"""A Metropolis move between two known modes, which local samplers cross too rarely to weigh."""

import jax
import jax.numpy as jnp
from blackjax.mcmc.hmc import HMCState

from priorscope.numerics.chains import LogDensity
from priorscope.numerics.gaussian import Gaussian
from priorscope.numerics.laplace import Start


def jump(key: jax.Array, state: HMCState, log_density: LogDensity, frame: Gaussian, start: Start) -> HMCState:
    """Propose the matching point of the other mode. ``state`` is in the whitened coordinates of ``frame``.

    The map from one Laplace approximation to the other, or its inverse, is chosen by a coin, so the move is
    reversible wherever the chain is.
    """
    coin, threshold = jax.random.uniform(key, (2,))
    ends = (start.approximation, start.rival)
    source, target = jax.tree.map(lambda one, other: jnp.where(coin < 0.5, one, other), ends, ends[::-1])
    u = frame.whiten(target.colour(source.whiten(frame.colour(state.position))))
    proposal = HMCState(u, *jax.value_and_grad(lambda u: log_density(frame.colour(u)))(u))
    accepted = jnp.log(threshold) < proposal.logdensity - state.logdensity + target.log_det - source.log_det
    accepted &= jnp.isfinite(proposal.logdensity_grad).all()
    return jax.tree.map(lambda new, old: jnp.where(accepted, new, old), proposal, state)
