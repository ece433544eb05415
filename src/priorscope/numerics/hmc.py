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

from priorscope.numerics.chains import Draws, Effort, LogDensity
from priorscope.numerics.gaussian import Gaussian
from priorscope.numerics.jumps import across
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
    """One transition: the new state, its acceptance rate, and whether it diverged, met a wall, or was accepted."""
    size = len(state.position)
    state, info = hmc.build_kernel(split_integrator)(key, state, whitened, angle, jnp.ones(size), steps)
    calm = jnp.sum(info.proposal.momentum**2) < 100.0 + 10.0 * size
    wall = calm & ~jnp.isfinite(info.proposal.logdensity)
    return state, info.acceptance_rate, info.is_divergent & ~wall, wall, info.is_accepted


def sample_hmc(log_density: LogDensity, start: Start, key: jax.Array, draws: int, effort: Effort) -> Draws:
    """Adapt the step and the preconditioner over all chains together, then draw.

    A move of angle zero only weighs the point that it starts from. The chains' arrival and their jumps between modes
    are such moves, so the program holds one copy of the gradient, which is most of what there is to compile.
    """
    chains, size = start.positions.shape
    warm_windows = max(3, math.ceil(_WARMUP_DRAWS / (chains * _WINDOW)))
    windows = warm_windows + math.ceil(draws / _WINDOW)

    def run_window(window: _Window, index: jax.Array) -> tuple[_Window, tuple[jax.Array, ...]]:
        warming, approximation = index < warm_windows, window.approximation

        def move(key: jax.Array, state: hmc.HMCState, angle: jax.Array, steps: jax.Array) -> Any:
            return split_move(key, state, lambda u: log_density(approximation.colour(u)), angle, steps)

        def cross(key: jax.Array, state: hmc.HMCState) -> hmc.HMCState:
            return across(jax.random.uniform(jax.random.fold_in(key, 2)), state, approximation, start)

        def transition(end: jax.Array, count: jax.Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            """The arrival has the ``count`` -1, and a jump comes at the ``end`` of a draw's ordinary moves."""
            (states, log_step, diverged, walled), ordinary = carry, (count >= 0) & (count < end)
            keys = jax.random.split(jax.random.fold_in(key, jnp.where(count == end, ~count, count)), chains)
            steps = jnp.ceil(ordinary * QUARTER_TURN / jnp.exp(log_step)).clip(1, _MAX_STEPS)
            # A golden-ratio sequence varies the trajectory's length, against resonance.
            stretch = 0.55 + 0.75 * ((count * chains + jnp.arange(chains)) * 0.6180339887498949 % 1.0)
            angles = ordinary * stretch * jnp.minimum(QUARTER_TURN / steps, jnp.exp(log_step))
            origins = jax.lax.cond(count == end, jax.vmap(cross), lambda _, states: states, keys, states)
            moved, rate, diverging, wall, accepted = jax.vmap(move, (0, 0, 0, None))(
                keys, origins, angles, steps.astype(int)
            )
            states = jax.tree.map(lambda new, old: jnp.where(accepted, new.T, old.T).T, moved, states)
            gain = jnp.where(warming & ordinary, 2.0 / jnp.sqrt(4.0 + count % (_WINDOW * effort.thin)), 0.0)
            # Walls and jumps reject at any step size, and past the last step a smaller one shortens the path.
            wanted = jnp.where(log_step > math.log(QUARTER_TURN / _MAX_STEPS), effort.acceptance, 0.6)
            log_step = jnp.minimum(log_step + gain * (rate.mean() - wanted), math.log(2.0))
            return states, log_step, diverged | diverging & ordinary, walled | wall & ordinary

        def draw(carry: tuple[Any, ...], at: jax.Array) -> tuple[Any, Any]:
            first, clear = (index * _WINDOW + at) * effort.thin, jnp.zeros(chains, bool)
            end = first + effort.thin
            after = jax.lax.fori_loop(
                first - (first == 0), end + start.has_rival, partial(transition, end), (*carry, clear, clear)
            )
            return after[:2], after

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

    unweighed = jnp.full(chains, -math.inf), jnp.zeros_like(start.positions)
    first = _Window(start.positions, *unweighed, start.approximation, jnp.log(QUARTER_TURN))
    _, paths = jax.lax.scan(run_window, first, jnp.arange(windows))
    z, heights, gradient, diverged, walled = (
        path[warm_windows:].reshape(-1, *path.shape[2:])[:draws].swapaxes(0, 1) for path in paths
    )
    return Draws(z, heights, gradient, diverged, walled.any())
