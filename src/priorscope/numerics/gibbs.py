"""Run a model's own Gibbs sampler."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from priorscope.numerics.batching import largest_divisor

_WINDOW = 32  # sweeps whose random numbers are drawn at once, outside the loop
_CACHED_NOISE = 2**18  # on the CPU, a window with more numbers is drawn in parts, which stay in the cache
STAY = 4  # sweeps; a place that holds a chain this long counts as a mode
# After warm-up, a chain whose mean height trails the best by this much is in a mode of no mass.
_HOPELESS = 10.0
_SLIGHT = 12.0  # the same for one sweep's height, which is noisier


@dataclass(frozen=True)
class Gibbs:
    """A sampler written as a deterministic function of pre-drawn noise.

    Attributes
    ----------
    start
        ``(chain index, hypers, data) -> state``. Spread the chains over any modes there may be.
    noise
        ``(key, shape, hypers, data) -> noise`` for ``shape`` sweeps.
    sweep
        ``(state, noise, hypers, data) -> (state, parameters, height)``. The height is a log marginal
        density, up to a constant, by which modes can be compared.
    smooth
        Whether every step is differentiable. If so, pathwise derivatives are valid.
    ordinate
        ``(target, parameters, hypers, data) ->`` the log density of a sweep from ``parameters`` to ``target``, in
        natural coordinates, for Chib's estimate of the evidence. Optional.
    preferred
        False if ``method="auto"`` should take HMC wherever that can serve, as the faster route.
    direct
        Whether every sweep is an independent draw from the posterior.
    """

    start: Callable[..., Any]
    noise: Callable[..., Any]
    sweep: Callable[..., tuple[Any, dict[str, jax.Array], jax.Array]]
    smooth: bool
    ordinate: Callable[..., jax.Array] | None = None
    preferred: bool = True
    direct: bool = False

    @classmethod
    def of_draws(cls, draw: Callable[..., dict[str, jax.Array]], ordinate: Callable[..., jax.Array] | None) -> Gibbs:
        """A sampler of one block. ``draw`` is called as ``noise`` is, and gives the parameters themselves."""
        return cls(
            lambda *_: (), draw, lambda state, drawn, *_: (state, drawn, jnp.zeros(())), True, ordinate, True, True
        )


def sample_gibbs(
    gibbs: Gibbs, hypers: Any, data: Any, key: jax.Array, chains: int, draws: int, thin: int | jax.Array
) -> tuple[dict[str, jax.Array], jax.Array, dict[str, jax.Array] | None]:
    """Parameters shaped (chains, draws, ...); whether some chain lingered in a lesser mode; and a point of that mode.

    Every ``thin``-th sweep is kept, after two windows of warm-up at the same thinning.
    """
    sweep = jax.vmap(lambda state, noise: gibbs.sweep(state, noise, hypers, data))
    if gibbs.direct:
        drawn = jax.vmap(partial(sweep, ()))(gibbs.noise(key, (chains, draws), hypers, data))[1]
        return drawn, jnp.zeros((), bool), None
    warm_windows, length = 2 * thin, _WINDOW
    draw_noise = jax.jit(lambda key, length: gibbs.noise(key, (length, chains), hypers, data), static_argnums=1)
    if jax.default_backend() == "cpu":
        entries = sum(leaf.size for leaf in jax.tree.leaves(draw_noise.eval_shape(key, _WINDOW)))
        length = largest_divisor(_WINDOW, _WINDOW * _CACHED_NOISE // max(entries, 1))

    @jax.jit
    def run_window(index: jax.Array, states: Any) -> tuple[Any, tuple[dict[str, jax.Array], jax.Array]]:
        def step(states: Any, noise: Any) -> tuple[Any, Any]:
            states, parameters, heights = sweep(states, noise)
            return states, (parameters, heights)

        def part(states: Any, key: jax.Array) -> tuple[Any, Any]:
            return jax.lax.scan(step, states, draw_noise(key, length))

        if length == _WINDOW:
            return part(states, jax.random.fold_in(key, index))
        states, parts = jax.lax.scan(part, states, jax.random.split(jax.random.fold_in(key, index), _WINDOW // length))
        return states, jax.tree.map(lambda array: array.reshape(_WINDOW, *array.shape[2:]), parts)

    def fill(index: jax.Array, carry: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        states, (parameters, heights) = run_window(index, carry[0])
        early, late = heights[STAY:12].mean(0), heights[_WINDOW // 2 :].mean(0)
        hopeless = late < late.max() - _HOPELESS
        lingering = ~hopeless & (early < late.max() - 5 * heights[_WINDOW // 2 :].std(0).mean())
        sources = jnp.where(hopeless & (index == thin - 1), late.argmax(), jnp.arange(chains))
        count = (index - warm_windows) * _WINDOW + jnp.arange(_WINDOW)
        slots = jnp.where((count >= 0) & (count % thin == 0), count // thin, draws)
        # The lowest chain that is not too low to matter.
        chain = jnp.argmin(jnp.where(heights[STAY] > late.max() - _SLIGHT, heights[STAY], jnp.inf))
        rival = lingering.any(), jax.tree.map(lambda path: path[STAY, chain], parameters)
        return (
            jax.tree.map(lambda state: state[sources], states),
            jax.tree.map(lambda kept, new: kept.at[slots].set(new, mode="drop"), carry[1], parameters),
            jax.tree.map(partial(jnp.where, index == 0), rival, carry[2]),
        )

    states = jax.vmap(lambda chain: gibbs.start(chain, hypers, data))(jnp.arange(chains))
    shapes = jax.eval_shape(run_window, jnp.zeros((), int), states)[1][0]
    empty = jax.tree.map(lambda shape: jnp.zeros((draws, *shape.shape[1:]), shape.dtype), shapes)
    windows = warm_windows + math.ceil(draws / _WINDOW) * thin
    unknown = jnp.zeros((), bool), jax.tree.map(lambda path: path[0, 0], empty)
    _, kept, (has_rival, rival) = jax.lax.fori_loop(jnp.zeros((), int), windows, fill, (states, empty, unknown))
    return jax.tree.map(lambda path: path.swapaxes(0, 1), kept), has_rival, rival
