"""Move the units' departures from the population together with their covariance.

Given the departures, a covariance that the data resolve poorly can hardly move. So each term's regression on the
others is drawn again with its standardised residuals held still (Yu and Meng, 2011).
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.models import _system
from priorscope.numerics.candidates import candidate_noise, choose_candidate
from priorscope.numerics.small import cholesky, draw_by_precision


def interweaving_noise(key: jax.Array, sweeps: tuple[int, ...], size: int) -> Any:
    first, second = jax.random.split(key)
    return jax.random.normal(first, (*sweeps, size, size)), candidate_noise(second, (*sweeps, size))


def interweave(
    departures: jax.Array, covariance: jax.Array, grams: jax.Array, pulls: jax.Array, prior: Any, noise: Any
) -> tuple[jax.Array, jax.Array]:
    """New ``departures`` (terms, units) and their ``covariance``, whose inverse Wishart has this ``prior``.

    A unit's log likelihood is ``pull @ d - d @ gram @ d / 2``.
    """
    (df, scale_matrix), size = prior, len(covariance)

    def move(state: tuple[jax.Array, ...], inputs: Any) -> tuple[Any, None]:
        (departures, precision), (at, (normal, candidates)) = state, inputs
        own, row = np.arange(size) == at, grams[at]
        weights, slopes = row[at], pulls[at] - jnp.sum(row * departures, axis=0)
        gram, slope = (departures * weights) @ departures.T, departures @ slopes
        # The term's standardised residual on the others is ``whitener @ departures``.
        sd = jax.lax.rsqrt(precision[at, at])
        whitener = precision[at] * sd

        # First its slopes on the others, which are normal.
        curvature = jnp.where(own[:, None] | own, np.eye(size), gram + scale_matrix / sd**2)
        factor, pull = cholesky(curvature), slope + scale_matrix @ whitener / sd
        shear = jnp.where(own, 0.0, draw_by_precision(factor, jnp.where(own, 0.0, pull), normal))
        direction = sd * whitener - shear

        # Then the residual's sd.
        squares, bend = direction @ scale_matrix @ direction, whitener @ gram @ whitener
        rise = whitener @ (slope - gram @ shear) + bend * sd
        new_sd = _draw_sd(sd, df + size - 1, squares, rise, bend, candidates)
        moved = departures[at] + (shear + (new_sd - sd) * whitener) @ departures
        precision += jnp.outer(direction, direction) / new_sd**2 - jnp.outer(whitener, whitener)
        return (jnp.where(own[:, None], moved, departures), precision), None

    first = departures, _system.log_det_and_inverse(covariance)[1]
    departures, precision = jax.lax.scan(move, first, (np.arange(size), noise))[0]
    return departures, _system.log_det_and_inverse(precision)[1]


def _draw_sd(sd: Any, power: Any, squares: Any, rise: Any, bend: Any, noise: Any) -> jax.Array:
    def log_density(log_sd: jax.Array) -> jax.Array:
        sd = jnp.exp(log_sd)
        return -power * log_sd - squares / sd**2 / 2 + rise * sd - bend * sd**2 / 2

    # Near the likelihood's mode if that is the higher; else where the prior's wall meets what pushes against it.
    centre = jnp.maximum(rise / bend, jnp.minimum(jnp.sqrt(squares / power), (squares / bend) ** 0.25))
    width = jax.lax.rsqrt(2 * squares / centre**2 + bend * centre**2)
    return jnp.exp(choose_candidate(log_density, jnp.log(sd), jnp.log(centre), width, noise))
