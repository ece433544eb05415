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
from priorscope.models._multivariate.absence import Absence
from priorscope.models._panel.effects import InverseWishart
from priorscope.numerics.candidates import candidate_noise, choose_candidate
from priorscope.numerics.small import cholesky

_RARE = 0.15  # the share of the cases that may inform the rare entries, all together
_BURN_IN = 12  # sweeps in which the imputed residuals still show where the chain began


class Rare(NamedTuple):
    """The entries that few cases inform."""

    dimensions: Any
    pairs: Any  # (pairs, 2), with those that are never seen last
    seen: Any  # 0 for those, and else 1
    informs: Any  # 1 for each pattern that holds any of these entries

    @classmethod
    def of(cls, patterns: Patterns) -> "Rare":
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
        return cls(np.flatnonzero(whole), np.vstack([rare, unseen]), seen, informs.astype(float))


def covariance_noise(key: jax.Array, sweeps: tuple[int, ...], absence: Absence, rare: Rare, hypers: Arrays) -> Any:
    keys, part = jax.random.split(key, 4), InverseWishart(len(absence.present))
    few = absence.counts @ rare.informs
    return (
        absence.noise(keys[0], sweeps),
        part.noise(keys[1], sweeps, absence.counts.sum(), hypers),
        part.noise(keys[2], (*sweeps, len(rare.dimensions)), few, hypers) if len(rare.dimensions) else None,
        candidate_noise(keys[3], (*sweeps, len(rare.pairs))) if len(rare.pairs) else None,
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

    if len(rare.dimensions):
        covariance = jax.lax.scan(redraw, covariance, (rare.dimensions, noise[2]))[0]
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
    mapping = np.eye(len(column)) - jnp.outer(own, column / column[at])
    return mapping @ covariance @ mapping.T + jnp.outer(own, own) / column[at]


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
