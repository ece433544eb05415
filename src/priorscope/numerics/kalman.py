"""The Kalman filter, smoother and simulation smoother of a linear Gaussian state space model.

Series enter one at a time (Koopman and Durbin, 2000), so nothing is inverted and no jitter is added: gaps, series
without noise and redundant states are all exact. NaN marks a missing observation.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# Below these shares of the terms they were summed from, a variance and a standard deviation are rounding error.
_NO_VARIANCE, _NO_SD = 1e-13, 1e-9


class System(NamedTuple):
    """``y[t] = intercept + design @ x[t] + noise_sd * e[t]``; ``x[t+1] = drift + transition @ x[t] + shocks @ u[t]``.

    ``e`` and ``u`` are standard normal, and ``x[0] = start_mean + start_root @ (standard normal) + diffuse @ (flat)``.
    All but the start may have a leading axis of periods. For correlated noise, see `decorrelated`.

    Attributes
    ----------
    design : (series, states)
    noise_sd : (series,)
    transition : (states, states), or None for random walks
    shocks : (states, shocks), any root of the covariance of the states' innovations
    start_mean : (states,)
    start_root : (states, states), any root of the first state's covariance
    intercept : (series,), or None
    drift : (states,), or None
    diffuse : (states, directions), or None for a proper start
    """

    design: Any
    noise_sd: Any
    transition: Any
    shocks: Any
    start_mean: Any
    start_root: Any
    intercept: Any = None
    drift: Any = None
    diffuse: Any = None


class Noise(NamedTuple):
    """Standard normals, shaped (states,), (periods, shocks) and (periods, series)."""

    start: jax.Array
    shocks: jax.Array
    measurement: jax.Array


class Updates(NamedTuple):
    """What each observation did, with leading axes (periods, series). The last two are None for a proper start."""

    log_density: jax.Array
    error: jax.Array
    variance: jax.Array
    precision: jax.Array  # zero where the observation is missing, redundant or spent on the diffuse start
    gain: jax.Array
    diffuse_precision: Any
    diffuse_gain: Any  # the gain's term of order 1 / (diffuse variance)


class Belief(NamedTuple):
    """The state is normal, plus a flat part along the columns of ``diffuse``."""

    mean: jax.Array
    covariance: jax.Array
    diffuse: Any
    reach: Any  # ``diffuse`` as it would be without data: the yardstick of its rounding error


_RANKS = {"design": 2, "noise_sd": 1, "transition": 2, "shocks": 2, "intercept": 1, "drift": 1}


def varying(system: System) -> dict[str, jax.Array]:
    """The fields that have an axis of periods."""
    return {name: getattr(system, name) for name, rank in _RANKS.items() if np.ndim(getattr(system, name)) > rank}


def _carried(system: System, value: jax.Array) -> jax.Array:
    return value if system.transition is None else system.transition @ value


def _advanced(system: System, state: jax.Array) -> jax.Array:
    return _carried(system, state) + (0.0 if system.drift is None else system.drift)


def _observe(
    belief: Belief, row: jax.Array, noise: jax.Array, y: jax.Array, floor: jax.Array
) -> tuple[Belief, Updates]:
    mean, covariance, diffuse, reach = belief
    seen = ~jnp.isnan(y)
    error = jnp.where(seen, y, 0.0) - row @ mean
    moment = covariance @ row
    variance = row @ moment + noise
    regular = seen & (variance > floor)
    if diffuse is not None:
        direction = row @ diffuse
        flat = seen & (direction @ direction > _NO_SD**2 * jnp.sum((jnp.abs(row) @ jnp.abs(reach)) ** 2))
        regular &= ~flat
    safe = jnp.where(regular, variance, 1.0)
    precision = jnp.where(regular, 1 / safe, 0.0)
    # An observation that earlier ones determine adds nothing if it agrees with them, and is impossible otherwise.
    contradicts = seen & (error**2 > 100 * floor + (_NO_SD * y) ** 2)
    log_density = jnp.where(
        regular, -0.5 * (jnp.log(2 * np.pi * safe) + error**2 * precision), jnp.where(contradicts, -np.inf, 0.0)
    )
    gain = moment * precision
    covariance -= moment[:, None] * moment * precision
    diffuse_precision = diffuse_gain = None
    if diffuse is not None:
        size = jnp.where(flat, direction @ direction, 1.0)
        diffuse_precision = jnp.where(flat, 1 / size, 0.0)
        limit = diffuse @ direction * diffuse_precision
        cross = limit[:, None] * (moment - limit * variance / 2)
        covariance -= cross + cross.T
        diffuse -= limit[:, None] * direction
        gain, diffuse_gain = gain + limit, (moment - limit * variance) * diffuse_precision
        log_density = jnp.where(flat, -0.5 * jnp.log(size), log_density)
    updates = Updates(log_density, error, variance, precision, gain, diffuse_precision, diffuse_gain)
    return Belief(mean + gain * error, covariance, diffuse, reach), updates


def _over_series(step: Any, carry: Any, rows: Any, reverse: bool = False) -> Any:
    return jax.lax.scan(step, carry, rows, reverse=reverse, unroll=len(rows[0]) <= 3)


def kalman_filter(system: System, y: jax.Array) -> tuple[Belief, Updates]:
    """The belief about each period's state before its observations ``y`` (periods, series), and their updates."""

    def period(belief: Belief, inputs: Any) -> tuple[Belief, Any]:
        now = system._replace(**inputs[1])
        centred = inputs[0] if now.intercept is None else inputs[0] - now.intercept
        floors = _NO_VARIANCE * (now.design**2 @ jnp.abs(jnp.diagonal(belief.covariance)))
        rows = (now.design, now.noise_sd**2, centred, jax.lax.stop_gradient(floors))
        after, updates = _over_series(lambda belief, row: _observe(belief, *row), belief, rows)
        covariance = _carried(now, _carried(now, after.covariance).T) + now.shocks @ now.shocks.T
        flat = jax.tree.map(lambda columns: _carried(now, columns), after[2:])
        return Belief(_advanced(now, after.mean), (covariance + covariance.T) / 2, *flat), (belief, updates)

    start = Belief(system.start_mean, system.start_root @ system.start_root.T, system.diffuse, system.diffuse)
    return jax.lax.scan(period, start, (y, varying(system)))[1]


def log_likelihood(system: System, y: jax.Array) -> jax.Array:
    """Each period's log density given the past. A diffuse start is integrated out under a density of one."""
    return kalman_filter(system, y)[1].log_density.sum(-1)


def smoothed_mean(system: System, y: jax.Array) -> jax.Array:
    """The mean of the states (periods, states) given all of ``y``, by Koopman's (1993) two passes."""
    updates = kalman_filter(system, y)[1]

    def absorb(scores: Any, inputs: Any) -> tuple[Any, None]:
        (score, flat), (row, update) = scores, inputs
        if flat is not None:
            flat += row * (update.error * update.diffuse_precision - update.gain @ flat - update.diffuse_gain @ score)
        return (score + row * (update.error * update.precision - update.gain @ score), flat), None

    def backward(scores: Any, inputs: Any) -> tuple[Any, jax.Array]:
        now = system._replace(**inputs[1])
        earlier = scores if now.transition is None else jax.tree.map(lambda score: score @ now.transition, scores)
        return _over_series(absorb, earlier, (now.design, inputs[0]), reverse=True)[0], scores[0]

    zero = jnp.zeros_like(system.start_mean)
    last = (zero, None if system.diffuse is None else zero)
    (score, flat), scores = jax.lax.scan(backward, last, (updates, varying(system)), reverse=True)
    first = system.start_mean + system.start_root @ (score @ system.start_root)
    if flat is not None:
        first += system.diffuse @ (flat @ system.diffuse)
    return _path(system, first, (scores[:, None] @ system.shocks)[:, 0])


def _path(system: System, first: jax.Array, shocks: jax.Array) -> jax.Array:
    def step(state: jax.Array, inputs: Any) -> tuple[jax.Array, jax.Array]:
        return _advanced(system._replace(**inputs[1]), state) + inputs[0], state

    return jax.lax.scan(step, first, ((system.shocks @ shocks[..., None])[..., 0], varying(system)))[1]


def draw_noise(key: jax.Array, shape: tuple[int, ...], periods: int, series: int, states: int, shocks: int) -> Noise:
    """The noise of ``shape`` calls of `simulate` or `simulation_smoother`."""
    normals = jax.random.normal(key, (*shape, states + periods * (shocks + series)))
    later = normals[..., states:].reshape(*shape, periods, shocks + series)
    return Noise(normals[..., :states], later[..., :shocks], later[..., shocks:])


def simulate(system: System, noise: Noise) -> tuple[jax.Array, jax.Array]:
    """States (periods, states) and observations (periods, series), with any diffuse part of the start at zero."""
    states = _path(system, system.start_mean + system.start_root @ noise.start, noise.shocks)
    y = (system.design @ states[..., None])[..., 0] + system.noise_sd * noise.measurement
    return states, y if system.intercept is None else y + system.intercept


def simulation_smoother(system: System, y: jax.Array, noise: Noise) -> jax.Array:
    """A draw of the states (periods, states) given ``y``, by Durbin and Koopman's (2002) mean correction.

    It has the law of forward filtering and backward sampling, and needs no inverse of a state covariance.
    """
    states, simulated = simulate(system, noise)
    centred = system._replace(start_mean=jnp.zeros_like(system.start_mean), intercept=None, drift=None)
    return states + smoothed_mean(centred, y - simulated)


def unit_triangular(covariance: jax.Array) -> tuple[jax.Array, jax.Array]:
    """``(lower, sd)`` with ``lower * sd`` a root of a covariance that may be singular. NaN if it is indefinite."""
    index, diagonal = jnp.arange(len(covariance)), jnp.diagonal(covariance)

    def eliminate(rest: jax.Array, i: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        positive = rest[i, i] > _NO_VARIANCE * diagonal[i]
        pivot = jnp.where(positive, rest[i, i], 1.0)
        column = jnp.where(positive & (index > i), rest[i] / pivot, index == i)
        negligible = jnp.all((index < i) | (rest[i] ** 2 <= 1e-10 * diagonal[i] * diagonal))
        sd = jnp.where(positive, jnp.sqrt(pivot), jnp.where(negligible, 0.0, np.nan))
        return rest - column[:, None] * column * sd**2, (column, sd)

    columns, sd = jax.lax.scan(eliminate, covariance, index)[1]
    return columns.T, sd


def decorrelated(system: System, y: jax.Array, covariance: jax.Array) -> tuple[System, jax.Array]:
    """An equivalent problem for noise that has ``covariance`` ([periods,] series, series), not ``noise_sd``."""
    seen = ~jnp.isnan(y)
    lower, sd = jax.vmap(unit_triangular)(jnp.where(seen[:, :, None] & seen[:, None], covariance, np.eye(y.shape[1])))
    centred = jnp.where(seen, y, 0.0) - (0.0 if system.intercept is None else system.intercept)
    design = jnp.broadcast_to(system.design, (*y.shape, system.design.shape[-1]))
    both = jnp.concatenate([design, centred[..., None]], axis=-1)
    both = jax.scipy.linalg.solve_triangular(lower, both, lower=True, unit_diagonal=True)
    return system._replace(design=both[..., :-1], noise_sd=sd, intercept=None), jnp.where(seen, both[..., -1], np.nan)
