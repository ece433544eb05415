"""The Kalman filter, smoother and simulation smoother of a linear Gaussian state space model.

Series enter one at a time (Koopman and Durbin, 2000), so nothing is inverted and no jitter is added: gaps, series
without noise and redundant states are all exact. NaN marks a missing observation.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.numerics.fusible import product, rounding


def _no_variance() -> float:
    """Below this share of the terms that it was summed from, a variance is rounding error: 1e-13 in float64."""
    return 450 * rounding()


def _no_sd() -> float:
    """The same for an error or a diffuse direction: 1e-9 in float64."""
    return rounding() ** 0.575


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
    start_covariance : (states, states), to be given in place of ``start_root``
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
    start_covariance: Any = None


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

    def is_flat(self, row: jax.Array) -> jax.Array:
        """Whether nothing is known about ``row @ state``."""
        yardstick = product(jnp.abs(row), jnp.abs(self.reach))
        return jnp.sum(product(row, self.diffuse) ** 2) > _no_sd() ** 2 * jnp.sum(yardstick**2)


_RANKS = {"design": 2, "noise_sd": 1, "transition": 2, "shocks": 2, "intercept": 1, "drift": 1}


def varying(system: System) -> dict[str, jax.Array]:
    """The fields that have an axis of periods."""
    return {name: getattr(system, name) for name, rank in _RANKS.items() if np.ndim(getattr(system, name)) > rank}


def _carried(system: System, value: jax.Array) -> jax.Array:
    return value if system.transition is None else product(system.transition, value)


def _advanced(system: System, state: jax.Array) -> jax.Array:
    return _carried(system, state) + (0.0 if system.drift is None else system.drift)


def _start(system: System) -> Belief:
    root = system.start_root
    covariance = system.start_covariance if root is None else product(root, root.T)
    return Belief(system.start_mean, covariance, system.diffuse, system.diffuse)


def _observe(belief: Belief, inputs: tuple[jax.Array, ...]) -> tuple[Belief, Updates]:
    (mean, covariance, diffuse, reach), (row, noise, y, seen, floor) = belief, inputs
    error, moment = y - product(row, mean), product(covariance, row)
    variance = product(row, moment) + noise
    regular = seen & (variance > floor)
    if diffuse is not None:
        flat = seen & belief.is_flat(row)
        regular &= ~flat
    safe = jnp.where(regular, variance, 1.0)
    precision = jnp.where(regular, 1 / safe, 0.0)
    # An observation that earlier ones determine adds nothing if it agrees with them, and is impossible otherwise.
    idle = ~seen | (variance <= floor) & (error**2 <= 100 * floor + (_no_sd() * y) ** 2)
    log_density = jnp.where(
        regular, -0.5 * (jnp.log(2 * np.pi * safe) + error**2 * precision), jnp.where(idle, 0.0, -np.inf)
    )
    gain = moment * precision
    covariance -= moment[:, None] * gain
    diffuse_precision = diffuse_gain = None
    if diffuse is not None:
        direction = product(row, diffuse)
        size = jnp.where(flat, jnp.sum(direction**2), 1.0)
        diffuse_precision = jnp.where(flat, 1 / size, 0.0)
        limit = product(diffuse, direction) * diffuse_precision
        cross = limit[:, None] * (moment - limit * variance / 2)
        covariance -= cross + cross.T
        diffuse -= limit[:, None] * direction
        gain, diffuse_gain = gain + limit, (moment - limit * variance) * diffuse_precision
        log_density = jnp.where(flat, -0.5 * jnp.log(size), log_density)
    updates = Updates(log_density, error, variance, precision, gain, diffuse_precision, diffuse_gain)
    return Belief(mean + gain * error, covariance, diffuse, reach), updates


def over_series(step: Any, carry: Any, rows: Any, reverse: bool = False) -> Any:
    """Scan over one period's series."""
    if len(rows[0]) > 1:
        return jax.lax.scan(step, carry, rows, reverse=reverse, unroll=len(rows[0]) <= 3)
    carry, result = step(carry, jax.tree.map(lambda array: array[0], rows))
    return carry, jax.tree.map(lambda array: array[None], result)


def update(now: System, belief: Belief, y: jax.Array, seen: Any = None) -> tuple[Belief, Updates]:
    """Take in one period's observations, given that period's matrices."""
    seen = ~jnp.isnan(y) if seen is None else seen
    centred = jnp.where(seen, y, 0.0) - (0.0 if now.intercept is None else now.intercept)
    variances = jnp.sum(jnp.abs(belief.covariance) * np.eye(len(belief.mean)), axis=1)
    floors = jax.lax.stop_gradient(_no_variance() * product(now.design**2, variances))
    return over_series(_observe, belief, (now.design, now.noise_sd**2, centred, seen, floors))


def kalman_filter(system: System, y: jax.Array, seen: Any = None) -> tuple[Belief, Updates]:
    """The belief about each period's state before its observations ``y`` (periods, series), and their updates.

    ``seen`` marks where ``y`` is not NaN. Given that, a batch of ``y`` shares its variances and gains.
    """

    def period(belief: Belief, inputs: Any) -> tuple[Belief, Any]:
        y, seen, fields, innovations = inputs
        now = system._replace(**fields)
        after, updates = update(now, belief, y, seen)
        covariance = _carried(now, _carried(now, after.covariance).T) + (spread if innovations is None else innovations)
        flat = jax.tree.map(lambda columns: _carried(now, columns), after[2:])
        return Belief(_advanced(now, after.mean), (covariance + covariance.T) / 2, *flat), (belief, updates)

    spread = product(system.shocks, jnp.swapaxes(system.shocks, -1, -2))
    inputs = (y, seen, varying(system), spread if spread.ndim > 2 else None)
    # For the gradient, redoing a period is as quick as storing its every step.
    return jax.lax.scan(jax.checkpoint(period, prevent_cse=False), _start(system), inputs)[1]


def log_likelihood(system: System, y: jax.Array) -> jax.Array:
    """Each period's log density given the past. A diffuse start is integrated out under a density of one."""
    return kalman_filter(system, y)[1].log_density.sum(-1)


def smoothed_mean(system: System, y: jax.Array, seen: Any = None) -> jax.Array:
    """The mean of the states (periods, states) given all of ``y``, by Koopman's (1993) two passes."""
    updates = kalman_filter(system, y, seen)[1]

    def absorb(scores: Any, inputs: Any) -> tuple[Any, None]:
        (score, flat), (row, seen) = scores, inputs
        if flat is not None:
            explained = product(seen.gain, flat) + product(seen.diffuse_gain, score)
            flat += row * (seen.error * seen.diffuse_precision - explained)
        return (score + row * (seen.error * seen.precision - product(seen.gain, score)), flat), None

    def backward(scores: Any, inputs: Any) -> tuple[Any, jax.Array]:
        now, earlier = system._replace(**inputs[1]), scores
        if now.transition is not None:
            earlier = jax.tree.map(lambda score: product(score, now.transition), scores)
        return over_series(absorb, earlier, (now.design, inputs[0]), reverse=True)[0], scores[0]

    zero = jnp.zeros_like(system.start_mean)
    last = (zero, None if system.diffuse is None else zero)
    (score, flat), scores = jax.lax.scan(backward, last, (updates, varying(system)), reverse=True)
    first = system.start_mean + product(_start(system).covariance, score)
    if flat is not None:
        first += product(system.diffuse, product(flat, system.diffuse))
    return _path(system, first, product(scores[:, None], system.shocks)[:, 0])


def _path(system: System, first: jax.Array, shocks: jax.Array) -> jax.Array:
    def step(state: jax.Array, inputs: Any) -> tuple[jax.Array, jax.Array]:
        return _advanced(system._replace(**inputs[1]), state) + inputs[0], state

    return jax.lax.scan(step, first, (product(system.shocks, shocks[..., None])[..., 0], varying(system)))[1]


def draw_noise(key: jax.Array, shape: tuple[int, ...], periods: int, series: int, states: int, shocks: int) -> Noise:
    """The noise of ``shape`` calls of `simulate` or `simulation_smoother`."""
    normals = jax.random.normal(key, (*shape, states + periods * (shocks + series)))
    later = normals[..., states:].reshape(*shape, periods, shocks + series)
    return Noise(normals[..., :states], later[..., :shocks], later[..., shocks:])


def signal(system: System, states: jax.Array) -> jax.Array:
    """The mean of the observations (periods, series) given the states."""
    return product(system.design, states[..., None])[..., 0] + (0.0 if system.intercept is None else system.intercept)


def simulate(system: System, noise: Noise) -> tuple[jax.Array, jax.Array]:
    """States (periods, states) and observations (periods, series), with any diffuse part of the start at zero."""
    root = system.start_root
    if root is None:
        root = jnp.multiply(*unit_triangular(system.start_covariance))
    states = _path(system, system.start_mean + product(root, noise.start), noise.shocks)
    return states, signal(system, states) + system.noise_sd * noise.measurement


def simulation_smoother(system: System, y: jax.Array, noise: Noise) -> jax.Array:
    """A draw of the states (periods, states) given ``y``, by Durbin and Koopman's (2002) mean correction.

    It has the law of forward filtering and backward sampling, and needs no inverse of a state covariance.
    """
    states, simulated = simulate(_centred(system), noise)
    return states + smoothed_mean(system, y - simulated)


def draw_and_mean(system: System, y: jax.Array, noise: Noise) -> tuple[jax.Array, jax.Array]:
    """`simulation_smoother` and `smoothed_mean`, from one pass over the variances."""
    states, simulated = simulate(_centred(system), noise)
    corrected, mean = jax.vmap(lambda each: smoothed_mean(system, each, ~jnp.isnan(y)))(jnp.stack([y - simulated, y]))
    return states + corrected, mean


def _centred(system: System) -> System:
    return system._replace(start_mean=jnp.zeros_like(system.start_mean), intercept=None, drift=None)


def unit_triangular(covariance: jax.Array) -> tuple[jax.Array, jax.Array]:
    """``(lower, sd)`` such that ``lower * sd`` is a root of ``covariance``, which may be singular."""
    index = jnp.arange(len(covariance))

    def eliminate(rest: jax.Array, at: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        null = rest[at, at] <= 10 * _no_variance() * jnp.abs(covariance[at, at])
        pivot = jnp.where(null, 1.0, rest[at, at])
        column = jnp.where(~null & (index > at), rest[at] / pivot, index == at)
        sd = jnp.where(null, 0.0, jnp.sqrt(pivot))
        return rest - column[:, None] * column * sd**2, (column, sd)

    covariance = jnp.asarray(covariance)
    columns, sd = jax.lax.scan(eliminate, covariance, index)[1]
    return columns.T, sd


def decorrelated(system: System, y: jax.Array, covariance: jax.Array) -> tuple[System, jax.Array]:
    """An equivalent problem for noise that has ``covariance`` ([periods,] series, series), not ``noise_sd``."""
    seen = ~jnp.isnan(y)
    lower, sd = jax.vmap(unit_triangular)(jnp.where(seen[:, :, None] & seen[:, None], covariance, np.eye(y.shape[1])))
    design = jnp.broadcast_to(system.design, (*y.shape, system.design.shape[-1]))
    intercept = jnp.broadcast_to(0.0 if system.intercept is None else system.intercept, y.shape)
    rows = jnp.concatenate([design, intercept[..., None], jnp.where(seen, y, 0.0)[..., None]], axis=-1)
    rows = jax.scipy.linalg.solve_triangular(lower, rows, lower=True, unit_diagonal=True)
    independent = system._replace(design=rows[..., :-2], noise_sd=sd, intercept=rows[..., -2])
    return independent, jnp.where(seen, rows[..., -1], np.nan)
