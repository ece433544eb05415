"""Preconditioned HMC: fixed-length trajectories that solve the Gaussian part of the target exactly.

In whitened coordinates the log density is ``-|u|²/2`` plus a remainder. The first part's flow is a rotation,
so only the remainder needs numerical steps (split HMC). A quarter turn gives a nearly independent draw, and
for a nearly Gaussian posterior it takes one gradient. All chains share the step count, so none waits.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from blackjax.mcmc import hmc
from blackjax.mcmc.integrators import IntegratorState

from priorscope.numerics.batching import in_any_lane
from priorscope.numerics.chains import Draws, Effort, LogDensity
from priorscope.numerics.gaussian import Gaussian
from priorscope.numerics.jumps import jump
from priorscope.numerics.laplace import Start

QUARTER_TURN = math.pi / 2
_MAX_STEPS = 32
_WINDOW = 32  # draws per chain between updates of the preconditioner
_WARMUP_DRAWS = 768  # over all chains


class _Window(NamedTuple):
    z: jax.Array
    log_density: jax.Array
    gradient: jax.Array
    approximation: Gaussian
    log_step: jax.Array


def split_integrator(log_density: LogDensity, _kinetic_energy: Any) -> Callable[..., IntegratorState]:
    """Kick, rotate, kick, in the form of a blackjax integrator for the identity metric."""
    value_and_grad = jax.value_and_grad(log_density)

    def step(state: IntegratorState, angle: jax.Array) -> IntegratorState:
        u, momentum, _, gradient = state
        momentum = momentum + angle / 2 * (gradient + u)
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        u, momentum = cos * u + sin * momentum, cos * momentum - sin * u
        height, gradient = value_and_grad(u)
        # Any fixed force keeps the chain valid; a finite one tells a wall from a divergence.
        gradient = jnp.where(jnp.isfinite(gradient), gradient, -u)
        return IntegratorState(u, momentum + angle / 2 * (gradient + u), height, gradient)

    return step


def split_move(key: jax.Array, state: hmc.HMCState, whitened: LogDensity, angle: jax.Array, steps: jax.Array) -> Any:
    """One transition: the new state, its acceptance rate, and whether it diverged or met a wall."""
    size = len(state.position)
    state, info = hmc.build_kernel(split_integrator)(key, state, whitened, angle, jnp.ones(size), steps)
    calm = jnp.sum(info.proposal.momentum**2) < 100.0 + 10.0 * size
    wall = calm & ~jnp.isfinite(info.proposal.logdensity)
    return state, info.acceptance_rate, info.is_divergent & ~wall, wall


def sample_hmc(log_density: LogDensity, start: Start, key: jax.Array, draws: int, effort: Effort) -> Draws:
    """Adapt the step and the preconditioner over all chains together, then draw."""
    chains, size = start.positions.shape
    warm_windows = max(3, math.ceil(_WARMUP_DRAWS / (chains * _WINDOW)))
    windows = warm_windows + math.ceil(draws / _WINDOW)
    jump_key, any_rival = jax.random.fold_in(key, 2**31 - 1), in_any_lane(start.has_rival)

    def run_window(window: _Window, index: jax.Array) -> tuple[_Window, tuple[jax.Array, ...]]:
        warming, approximation = index < warm_windows, window.approximation

        def move(key: jax.Array, state: hmc.HMCState, angle: jax.Array, steps: jax.Array) -> Any:
            return split_move(key, state, lambda u: log_density(approximation.colour(u)), angle, steps)

        def transition(count: jax.Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            states, log_step, diverged, walled = carry
            keys = jax.random.split(jax.random.fold_in(key, count), chains)
            steps = jnp.ceil(QUARTER_TURN / jnp.exp(log_step)).clip(1, _MAX_STEPS)
            # A golden-ratio sequence varies the trajectory's length, against resonance.
            stretch = 0.55 + 0.75 * ((count * chains + jnp.arange(chains)) * 0.6180339887498949 % 1.0)
            angles = stretch * jnp.minimum(QUARTER_TURN / steps, jnp.exp(log_step))
            states, accepted, diverging, wall = jax.vmap(move, (0, 0, 0, None))(keys, states, angles, steps.astype(int))
            gain = jnp.where(warming, 2.0 / jnp.sqrt(4.0 + count % (_WINDOW * effort.thin)), 0.0)
            # Walls and jumps reject at any step size, and past the last step a smaller one shortens the path.
            wanted = jnp.where(log_step > math.log(QUARTER_TURN / _MAX_STEPS), effort.acceptance, 0.6)
            log_step = jnp.minimum(log_step + gain * (accepted.mean() - wanted), math.log(2.0))
            return states, log_step, diverged | diverging, walled | wall

        def draw(carry: tuple[Any, ...], at: jax.Array) -> tuple[Any, Any]:
            first, clear = (index * _WINDOW + at) * effort.thin, jnp.zeros(chains, bool)
            states, log_step, diverged, walled = jax.lax.fori_loop(
                first, first + effort.thin, transition, (*carry, clear, clear)
            )

            def cross(key: jax.Array, state: hmc.HMCState) -> hmc.HMCState:
                return jump(key, state, log_density, approximation, start)

            keys = jax.random.split(jax.random.fold_in(jump_key, first), chains)
            crossed = partial(jax.lax.cond, start.has_rival, lambda: jax.vmap(cross)(keys, states), lambda: states)
            states = jax.lax.cond(any_rival, crossed, lambda: states)
            return (states, log_step), (states, log_step, diverged, walled)

        states = hmc.HMCState(approximation.whiten(window.z), window.log_density, window.gradient @ approximation.root)
        _, (path, log_steps, diverged, walled) = jax.lax.scan(draw, (states, window.log_step), jnp.arange(_WINDOW))
        z, gradient = approximation.colour(path.position), path.logdensity_grad @ approximation.inverse
        refitted = jax.lax.cond(
            index < warm_windows - 1,
            lambda: approximation.refit(z[4:].reshape(-1, size), gradient[4:].reshape(-1, size), shrinkage=5.0),
            lambda: approximation,
        )
        after = _Window(z[-1], path.logdensity[-1], gradient[-1], refitted, log_steps[_WINDOW // 2 :].mean())
        return after, (z, path.logdensity, gradient, diverged, walled)

    first = _Window(
        start.positions,
        *jax.vmap(jax.value_and_grad(log_density))(start.positions),
        start.approximation,
        jnp.log(QUARTER_TURN),
    )
    _, paths = jax.lax.scan(run_window, first, jnp.arange(windows))
    z, heights, gradient, diverged, walled = (
        path[warm_windows:].reshape(-1, *path.shape[2:])[:draws].swapaxes(0, 1) for path in paths
    )
    return Draws(z, heights, gradient, diverged, walled.any())
