"""The errors' covariance, given completed residuals.

Imputed residuals hold an entry that few cases inform near its last value. Such entries are therefore drawn again,
with the imputations of all other cases integrated out. Each sweep imputes afresh, which keeps that valid.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.density import Arrays
from priorscope.models import _system
from priorscope.models._long import Patterns, never_together
from priorscope.models._multivariate.absence import Absence, pattern_precisions
from priorscope.models._panel.effects import InverseWishart
from priorscope.numerics.candidates import candidate_noise, choose_candidate, choose_point
from priorscope.numerics.small import cholesky, solve_upper

_RARE = 0.15  # the share of the cases that may inform the rare entries, all together
_TURNS, _ANGLES = 3, 16  # ellipses for each column, and points on each
_BURN_IN = 12  # sweeps in which the imputed residuals still show where the chain began


class Rare(NamedTuple):
    """The entries that few cases inform."""

    dimensions: Any
    pairs: Any  # (pairs, 2), with those that are never seen last
    seen: Any  # 0 for those, and else 1
    strangers: Any  # a row for each dimension that is never seen with several others: 2 at itself, 1 at those
    informs: Any  # 1 for each pattern that holds any of these entries

    @classmethod
    def of(cls, patterns: Patterns) -> Rare:
        present, counts = patterns.present, patterns.counts
        together, most = (present.T * counts) @ present, _RARE * counts.sum()
        entries = np.argwhere(np.triu((together > 0) & (together <= most)))
        informs, chosen = np.zeros(len(counts), bool), np.zeros(together.shape, bool)
        for first, second in entries[np.argsort(together[tuple(entries.T)], kind="stable")]:
            if counts @ (more := informs | present[:, first] & present[:, second]) <= most:
                informs, chosen[first, second] = more, True
        whole = np.diag(chosen)
        rare, unseen = np.argwhere(chosen & ~whole & ~whole[:, None]), never_together(present)
        seen = np.repeat([1.0, 0.0], [len(rare), len(unseen)])
        strangers = ((together == 0) + 2 * np.eye(len(together), dtype=int))[(together == 0).sum(1) > 1]
        return cls(np.flatnonzero(whole), np.vstack([rare, unseen]), seen, strangers, informs.astype(float))


def covariance_noise(key: jax.Array, sweeps: tuple[int, ...], absence: Absence, rare: Rare, hypers: Arrays) -> Any:
    keys, part = jax.random.split(key, 6), InverseWishart(len(absence.present))
    few = absence.counts @ rare.informs
    return (
        absence.noise(keys[0], sweeps),
        part.noise(keys[1], sweeps, absence.counts.sum(), hypers),
        part.noise(keys[2], (*sweeps, len(rare.dimensions)), few, hypers) if len(rare.dimensions) else None,
        candidate_noise(keys[3], (*sweeps, len(rare.pairs))) if len(rare.pairs) else None,
        (
            jax.random.normal(keys[4], (*sweeps, len(rare.strangers), _TURNS, part.size)),
            jax.random.uniform(keys[5], (*sweeps, len(rare.strangers), _TURNS, _ANGLES)),
        ),
    )


def update_covariance(completed: jax.Array, absence: Absence, rare: Rare, noise: Any, hypers: Arrays) -> jax.Array:
    """``completed`` comes from ``absence.impute``, which takes the first entry of the same ``noise``."""
    part = InverseWishart(len(completed))
    covariance, (df, scale_matrix) = part.update(completed @ completed.T, noise[1], hypers), part.prior(hypers)
    few, products = absence.counts @ rare.informs, (completed * rare.informs[absence.codes]) @ completed.T

    def redraw(covariance: jax.Array, inputs: Any) -> tuple[jax.Array, None]:
        whitener = _system.inverse_wishart_roots(cholesky(scale_matrix + products), inputs[1])[1]
        return _with_regression(covariance, inputs[0], whitener @ whitener[inputs[0]]), None

    def move(matrices: tuple[jax.Array, jax.Array], inputs: Any) -> tuple[Any, None]:
        pair, seen, own = inputs
        partial = _draw_partial(matrices[1], pair, df + seen * few, scale_matrix + seen * products, own)
        return with_partial_correlation(*matrices, pair, partial), None

    def turn(covariance: jax.Array, inputs: Any) -> tuple[jax.Array, None]:
        return _turn(covariance, df, scale_matrix, *inputs), None

    if len(rare.dimensions):
        covariance = jax.lax.scan(redraw, covariance, (rare.dimensions, noise[2]))[0]
    if len(rare.strangers):
        covariance = jax.lax.scan(turn, covariance, (rare.strangers, noise[4]))[0]
    if len(rare.pairs):
        covariance = jax.lax.scan(
            move, (covariance, _system.log_det_and_inverse(covariance)[1]), (rare.pairs, rare.seen, noise[3])
        )[0][0]
    return covariance


def _with_regression(covariance: jax.Array, at: jax.Array, column: jax.Array) -> jax.Array:
    """The covariance in which dimension ``at`` depends on the others as it does under a precision with this column.

    Under an inverse Wishart that regression is independent of the others' covariance.
    """
    own = np.arange(len(column)) == at
    mapping = jnp.eye(len(column)) - jnp.outer(own, column / column[at])
    return mapping @ covariance @ mapping.T + jnp.outer(own, own) / column[at]


def _turn(covariance: jax.Array, df: Any, scale_matrix: jax.Array, roles: jax.Array, noise: Any) -> jax.Array:
    """One dimension's covariances with all that it is never seen with, under the prior given every other entry.

    One at a time they would creep, as they are highly correlated. The point that moves, along random ellipses, is the
    dimension's slopes on those strangers over the sd of what all the others leave.
    """
    own, free, identity = 1.0 * (roles == 2), roles == 1, jnp.eye(len(roles))
    precisions = pattern_precisions(covariance, jnp.stack([roles == 0, roles >= 0], axis=1))[0]
    # These weights give residuals on the dimensions that it is seen with: its own, and the strangers'.
    filters, column = identity - precisions[..., 0] @ covariance, precisions[..., 1] @ own
    mine, theirs = filters @ own, filters * free
    variance, spread = mine @ covariance @ mine, theirs.T @ covariance @ theirs
    curvature = theirs.T @ scale_matrix @ theirs + spread * (mine @ scale_matrix @ mine) / variance + identity * ~free
    pull, power = theirs.T @ scale_matrix @ mine / jnp.sqrt(variance), df + len(roles) - free.sum() - 1

    def stretch(points: jax.Array) -> jax.Array:
        return jnp.sqrt(1 + jnp.sum(points @ spread * points, axis=-1))

    def move(point: jax.Array, inputs: Any) -> tuple[jax.Array, None]:
        axis, uniforms = inputs
        angles = 2 * np.pi * uniforms.at[0].set(0.0)[:, None]
        points = jnp.cos(angles) * point + jnp.sin(angles) * axis
        heights = power * jnp.log(stretch(points)) + stretch(points) * (points @ pull)
        return choose_point(points, heights, uniforms[0]), None

    before = -column * free * jax.lax.rsqrt(column @ own)
    after = jax.lax.scan(move, before, (solve_upper(cholesky(curvature).T, (noise[0] * free).T).T, noise[1]))[0]
    step = jnp.sqrt(variance) * spread @ (after / stretch(after) - before / stretch(before))
    return covariance + jnp.outer(own, step) + jnp.outer(step, own)


def _correlated(partial: jax.Array) -> jax.Array:
    return jnp.where(np.eye(2, dtype=bool), 1.0, partial)


def _partial(precision: jax.Array, pair: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A pair's correlation given the other dimensions, the product of its two sds given those, and the weights that
    make its standardised residuals. The pair's covariance moves only the first."""
    roots = jnp.sqrt(precision[pair, pair])
    partial = -precision[pair[0], pair[1]] / roots.prod()
    filters = (precision[:, pair] / roots) @ _correlated(partial) * jax.lax.rsqrt(1 - partial**2)
    return partial, 1 / (1 - partial**2) / roots.prod(), filters


def with_partial_correlation(
    covariance: jax.Array, precision: jax.Array, pair: jax.Array, after: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Both matrices, once the pair's covariance alone has moved so as to give this partial correlation."""
    (before, sds, filters), own = _partial(precision, pair), 1.0 * (np.arange(len(precision))[:, None] == pair)
    change = _correlated(-after) / (1 - after**2) - _correlated(-before) / (1 - before**2)
    return covariance + (after - before) * sds * own @ own[:, ::-1].T, precision + filters @ change @ filters.T


def _draw_partial(precision: jax.Array, pair: jax.Array, df: Any, scale_matrix: jax.Array, noise: Any) -> jax.Array:
    """Under an inverse Wishart, given every other entry of the covariance."""
    before, _, filters = _partial(precision, pair)
    spread, power = filters.T @ scale_matrix @ filters, df + len(precision) - 1
    trace = jnp.trace(spread)

    def log_density(angle: jax.Array) -> jax.Array:
        cosh = jnp.cosh(angle)
        return power * jnp.log(cosh) - trace * cosh**2 / 2 + spread[0, 1] * jnp.sinh(angle) * cosh

    # Where the scale matrix is small for its degrees of freedom, there is a mode on either side.
    width = jax.lax.rsqrt(jnp.maximum(trace - power, jnp.sqrt(power))) + jnp.arccosh(jnp.sqrt(power / trace).clip(1.0))
    centre = jnp.arctanh(2 * spread[0, 1] / trace)
    return jnp.tanh(choose_candidate(log_density, jnp.arctanh(before), centre, width, noise))


def mode_height(age: jax.Array, height: jax.Array) -> jax.Array:
    """A chain that is low while its covariance settles is not in a lesser mode, so it shows no height until then."""
    return jnp.where(age < _BURN_IN, np.inf, height)


def log_covariance_prior(covariance: jax.Array, part: InverseWishart, hypers: Arrays) -> jax.Array:
    """For a mode's height: up to a constant, and in the coordinates of the covariance's logarithm."""
    (df, scale_matrix), (log_det, precision) = part.prior(hypers), _system.log_det_and_inverse(covariance)
    return -(df * log_det + jnp.sum(scale_matrix * precision)) / 2
