"""blackjax NUTS with window adaptation: the fallback for hard geometry and for many dimensions."""

from typing import Any

import blackjax
import jax
import jax.numpy as jnp
from blackjax.adaptation.base import get_filter_adapt_info_fn

from priorscope.numerics.chains import Draws, Effort, LogDensity
from priorscope.numerics.jumps import jump
from priorscope.numerics.laplace import Start

_WARMUP = 500
_MAX_DENSE = 50


def sample_nuts(
    log_density: LogDensity,
    positions: jax.Array,
    start: Start | None,
    key: jax.Array,
    draws: int,
    effort: Effort,
) -> Draws:
    """Adapt and run one chain from each position, whitened by the approximation of ``start`` if there is one."""
    (chains, size), approximation = positions.shape, start.approximation if start else None

    def target(u: jax.Array) -> jax.Array:
        return log_density(u if approximation is None else approximation.colour(u))

    def run_chain(key: jax.Array, position: jax.Array) -> Any:
        warmup = blackjax.window_adaptation(
            blackjax.nuts,
            target,
            is_mass_matrix_diagonal=size > _MAX_DENSE,
            target_acceptance_rate=effort.acceptance,
            adaptation_info_fn=get_filter_adapt_info_fn(),
        )
        warm_key, key, jump_key = jax.random.split(key, 3)
        (state, tuning), _ = warmup.run(warm_key, position, _WARMUP)
        step = blackjax.nuts(target, **tuning).step

        def transition(count: jax.Array, carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
            state, info = step(jax.random.fold_in(key, count), carry[0])
            return state, carry[1] | info.is_divergent

        def draw(state: Any, at: jax.Array) -> tuple[Any, Any]:
            first = at * effort.thin
            state, diverged = jax.lax.fori_loop(first, first + effort.thin, transition, (state, jnp.zeros((), bool)))
            if start:
                crossing = (jax.random.fold_in(jump_key, at), state, log_density, start.approximation, start)
                state = jax.lax.cond(start.has_rival, lambda: jump(*crossing), lambda: crossing[1])
            return state, (state, diverged)

        return jax.lax.scan(draw, state, jnp.arange(draws))[1]

    whitened = positions if approximation is None else approximation.whiten(positions)
    path, diverged = jax.vmap(run_chain)(jax.random.split(key, chains), whitened)
    z, gradient = path.position, path.logdensity_grad
    if approximation is not None:
        z, gradient = approximation.colour(z), gradient @ approximation.inverse
    # NUTS reports a wall as a divergence, so many divergences are taken for one.
    return Draws(z, path.logdensity, gradient, diverged, diverged.mean() > 0.002)
