"""A Metropolis move between two known modes, which local samplers cross too rarely to weigh."""

import jax
import jax.numpy as jnp
from blackjax.mcmc.hmc import HMCState

from priorscope.numerics.chains import LogDensity
from priorscope.numerics.gaussian import Gaussian
from priorscope.numerics.laplace import Start


def across(coin: jax.Array, state: HMCState, frame: Gaussian, start: Start) -> HMCState:
    """The matching point of the other mode, with the height that it must reach, in the coordinates of ``frame``.

    The map from one Laplace approximation to the other, or its inverse, is chosen by a uniform ``coin``, so the move
    is reversible wherever the chain is.
    """
    ends = (start.approximation, start.rival)
    source, target = jax.tree.map(lambda one, other: jnp.where(coin < 0.5, one, other), ends, ends[::-1])
    u = frame.whiten(target.colour(source.whiten(frame.colour(state.position))))
    return state._replace(position=u, logdensity=state.logdensity + source.log_det - target.log_det)


def jump(key: jax.Array, state: HMCState, log_density: LogDensity, frame: Gaussian, start: Start) -> HMCState:
    """Propose that point, and accept or reject it."""
    coin, threshold = jax.random.uniform(key, (2,))
    u, wanted, _ = across(coin, state, frame, start)
    proposal = HMCState(u, *jax.value_and_grad(lambda u: log_density(frame.colour(u)))(u))
    accepted = (jnp.log(threshold) < proposal.logdensity - wanted) & jnp.isfinite(proposal.logdensity_grad).all()
    return jax.tree.map(lambda new, old: jnp.where(accepted, new, old), proposal, state)
