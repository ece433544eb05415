"""MC³ (Madigan and York, 1995): Metropolis steps among the models, with the parameters integrated out.

A move switches one column, or a pair, which is a swap if just one of the two is in. Each move is its own inverse
and is chosen without regard to the state, so the ratio of the two weights decides it. That ratio is read off the
swept table, which changes only when a move is accepted. So the moves ahead are judged together, and the chain goes
straight to the first that it accepts: the same path as one by one.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.density import Arrays
from priorscope.models._bma.fits import SINGULAR, Fit, Summary, sweep
from priorscope.models._bma.posterior import Noise, Weigher, draw_parameters
from priorscope.numerics.gibbs import Gibbs

SCANS = 3  # between draws; in each, every column is switched once alone and once with a partner
# The share of moves that are skipped. Without it a flat posterior would keep the parity of the size for ever.
_IDLE = 0.15
_SLOTS = 64


class _Moves(NamedTuple):
    """Rows of the table to switch, the same twice for a single one; and the gain in log weight that each needs."""

    first: jax.Array
    second: jax.Array
    needed: jax.Array


def choose_partners(correlations: np.ndarray) -> np.ndarray:
    """For each column, slots filled with others, the more often the better that they could stand in for it."""
    identity = np.eye(len(correlations))
    precision = np.linalg.inv(correlations + 1e-3 * identity)
    partial = precision**2 / np.outer(np.diag(precision), np.diag(precision))
    weights = (np.maximum(correlations**2, partial) + 0.02) ** 2 * (1 - identity) + 1e-300
    sums, levels = np.cumsum(weights, axis=1), (np.arange(_SLOTS) + 0.5) / _SLOTS
    return np.array([np.searchsorted(row, levels * row[-1]) for row in sums], np.int32)


def _start(chain: jax.Array, hypers: Arrays, summary: Summary) -> jax.Array:
    """Chains start from the empty model, the largest, and random ones of sizes in between."""
    share = jnp.where(chain < 2, chain, chain * (math.sqrt(5) - 1) / 2 % 1)
    ranks = jax.random.permutation(jax.random.key(chain), len(summary.free))
    return ranks < share * summary.max_size


def _noise(key: jax.Array, shape: tuple[int, ...], hypers: Arrays, summary: Summary) -> tuple[_Moves, Noise]:
    keys, count = jax.random.split(key, 3), len(summary.free)
    slots = jax.random.bits(keys[0], (*shape, SCANS, count), jnp.uint8) % _SLOTS
    partners = summary.free[summary.partners[np.arange(count), slots]]
    first = jnp.broadcast_to(jnp.tile(summary.free, 2 * SCANS), (*shape, 2 * SCANS * count))
    second = jnp.concatenate([jnp.broadcast_to(summary.free, partners.shape), partners], -1).reshape(first.shape)
    needed = jnp.log(jax.random.uniform(keys[1], first.shape) / (1 - _IDLE))
    return _Moves(first, second, jnp.where(needed < 0, needed, np.inf)), Noise.draw(keys[2], shape, summary)


def _walk(fit: Fit, moves: _Moves, weigher: Weigher, summary: Summary) -> Fit:
    """The model after all the moves have been tried in turn."""
    total, ahead = len(moves.needed), min(max(len(summary.free) // 2, 16), len(moves.needed))
    places = jnp.arange(len(fit.table))

    def advance(state: tuple[Fit, jax.Array]) -> tuple[Fit, jax.Array]:
        (table, inside), position = state
        begin = jnp.minimum(position, total - ahead)
        one, other, needed = (jax.lax.dynamic_slice(array, (begin,), (ahead,)) for array in moves)
        # A swap takes its column out first, so that it never passes through a singular model.
        one, other = jnp.where(inside[other], other, one), jnp.where(inside[other], one, other)
        pair, size, unexplained = one != other, inside.sum() - 1 - summary.forced, table[-1, -1]
        pivot, link, cross = table[one, one], table[one, other], table[one, -1]
        next_pivot = table[other, other] - link**2 / pivot
        next_cross = table[other, -1] - link * cross / pivot
        left = unexplained - cross**2 / pivot - jnp.where(pair, next_cross**2 / next_pivot, 0.0)
        grown = size + 1 - 2 * inside[one] + pair * (1 - 2 * inside[other])
        regular = (inside[one] | (pivot > SINGULAR)) & (~pair | inside[other] | (next_pivot > SINGULAR))
        gain = weigher.log_weight(grown, left) - weigher.log_weight(size, unexplained)
        order = begin + jnp.arange(ahead)
        accepted = regular & (gain > needed) & (order >= position)
        at, moved = accepted.argmax(), accepted.any()
        table = sweep(sweep(table, one[at], moved), other[at], moved & pair[at])
        inside ^= moved & ((places == one[at]) | (places == other[at]))
        return Fit(table, inside), jnp.where(moved, order[at] + 1, begin + ahead)

    return jax.lax.while_loop(lambda state: state[1] < total, advance, (fit, jnp.zeros((), int)))[0]


def _sweep(
    included: jax.Array, noise: tuple[_Moves, Noise], hypers: Arrays, summary: Summary
) -> tuple[Any, Arrays, Any]:
    """Each draw refits its model from the data's table, so rounding does not build up."""
    weigher = Weigher.of(hypers, summary)
    parameters, fit = draw_parameters(included, noise[1], weigher, summary)
    # Poor models may outweigh good ones by their number, so a chain is hopeless only if it trails by more than that.
    height = weigher.log_weight(fit.inside[summary.free].sum(), fit.table[-1, -1]) / (1 + len(included) / 14)
    return _walk(fit, noise[0], weigher, summary).inside[summary.free], parameters, height


MC3 = Gibbs(_start, _noise, _sweep, smooth=False)
