"""Each statistic as a smooth function of a few posterior expectations.

Quantities are standardised. The integrands are, in this order: every quantity; the squares of those with
an sd or a variance; and indicators, one per probability and three per quantile.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from scipy import special

from priorscope.core.density import Arrays
from priorscope.engine.question import Question
from priorscope.numerics import controls as stein

# A quantile is interpolated between thresholds this far apart on the probit scale.
_QUANTILE_STENCIL = np.array([-0.25, 0.0, 0.25])


class Integrands(NamedTuple):
    """Series over the draws, shaped (folds, n, integrands)."""

    plain: jax.Array
    controlled: jax.Array
    field: jax.Array  # ψ of each control, for all but the quantities themselves
    rate: jax.Array  # the derivative of the integrand in its quantity, smoothed for an indicator
    thresholds: jax.Array  # (indicators,), standardised


class Layout:
    """Which integrands a question needs, and how they make its statistics.

    The log evidence has no quantity; it is given ``any_quantity`` so that no array is empty.
    """

    def __init__(self, question: Question, any_quantity: str) -> None:
        self._question = question
        statistics = question.statistics
        entries = [(statistic.quantity or any_quantity, statistic.index) for statistic in statistics]
        names: dict[str, list[int]] = {}
        for name, index in dict.fromkeys(entries):
            names.setdefault(name, []).append(index)
        self.entries = {name: np.array(indices) for name, indices in names.items()}
        order = [(name, index) for name, indices in names.items() for index in indices]
        columns = {entry: at for at, entry in enumerate(order)}
        self.size = len(order)
        self.column = np.array([columns[entry] for entry in entries])  # the quantity of each statistic
        self.means, self.spreads, self.probabilities, self.quantiles = (
            np.array(question.select(*kinds), int) for kinds in (["mean"], ["sd", "var"], ["probability"], ["quantile"])
        )
        self._levels = np.array([statistic.level for statistic in statistics])
        self._tails = np.concatenate([self.column[self.probabilities], self.column[self.quantiles].repeat(3)])
        self.owner = np.concatenate([np.arange(self.size), self.column[self.spreads], self._tails])

    def stack(self, values: Arrays) -> jax.Array:
        """The needed entries of one draw's quantities."""
        return jnp.concatenate([values[name].reshape(-1)[indices] for name, indices in self.entries.items()])

    def integrands(
        self, raw: jax.Array, centre: jax.Array, scale: jax.Array, controls: stein.Controls, mean_controls: jax.Array
    ) -> Integrands:
        """The integrands of quantities ``raw``, shaped (folds, n, quantities)."""
        standard = (raw - centre) / scale
        parts = [(standard, standard + mean_controls, standard[..., :0], jnp.ones_like(standard))]
        if len(self.spreads):
            columns = self.column[self.spreads]
            values = standard[..., columns]
            parts.append((values**2, *stein.control_square(values, controls.take(columns)), 2 * values))
        thresholds = jnp.zeros(0)
        if len(self._tails):
            natural, events = self.events(raw)
            thresholds, values = ((natural - centre[self._tails]) / scale[self._tails], standard[..., self._tails])
            controlled = stein.control_tail(events, values, thresholds, controls.take(self._tails))
            parts.append((events, *controlled, _smoothed_delta(values, thresholds)))
        plain, series, field, rate = (jnp.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
        return Integrands(plain, series, field, rate, thresholds)

    def events(self, raw: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Thresholds in natural units, and the indicators of lying above them."""
        thresholds = jnp.asarray(self._levels[self.probabilities])
        if len(self.quantiles):
            columns, which = np.unique(self.column[self.quantiles], return_inverse=True)
            ordered = jnp.sort(raw[..., columns].reshape(-1, len(columns)), axis=0)
            levels = special.ndtr(special.ndtri(self._levels[self.quantiles])[:, None] + _QUANTILE_STENCIL)
            middle = np.clip((levels[:, 1:2] * len(ordered)).astype(int), 2, len(ordered) - 3)
            ranks = np.clip((levels * len(ordered)).astype(int), [1, 2, 3], len(ordered) - np.array([4, 3, 2]))
            ranks = np.stack(
                [np.minimum(ranks[:, 0], middle[:, 0] - 1), middle[:, 0], np.maximum(ranks[:, 2], middle[:, 0] + 1)], 1
            )
            between = (ordered[ranks - 1, which[:, None]] + ordered[ranks, which[:, None]]) / 2
            thresholds = jnp.concatenate([thresholds, between.reshape(-1)])
        ties_count = np.zeros(len(self._tails), bool)
        ties_count[: len(self.probabilities)] = [
            self._question.statistics[at].comparison in (">=", "<") for at in self.probabilities
        ]
        values = raw[..., self._tails]
        return thresholds, jnp.where(ties_count, values >= thresholds, values > thresholds).astype(raw.dtype)

    def statistics(
        self, expectations: jax.Array, centre: jax.Array, scale: jax.Array, thresholds: jax.Array
    ) -> jax.Array:
        """Every statistic but the log evidence, which is left at zero."""
        count = len(self.probabilities)
        means, squares, tails = jnp.split(expectations, [self.size, self.size + len(self.spreads)])
        centre, scale, means = centre[self.column], scale[self.column], means[self.column]
        result = centre + scale * means
        statistics = self._question.statistics
        if len(self.spreads):
            variance = scale[self.spreads] ** 2 * (squares - means[self.spreads] ** 2)
            sd = jnp.where(variance > 0, jnp.sqrt(jnp.where(variance > 0, variance, 1.0)), 0.0)
            is_sd = np.array([statistics[at].kind == "sd" for at in self.spreads])
            result = result.at[self.spreads].set(jnp.where(is_sd, sd, variance))
        if count:
            upper = np.array([">" in statistics[at].comparison for at in self.probabilities])
            result = result.at[self.probabilities].set(jnp.where(upper, tails[:count], 1 - tails[:count]))
        if len(self.quantiles):
            standard = _interpolate(
                thresholds[count:].reshape(-1, 3), 1 - tails[count:].reshape(-1, 3), self._levels[self.quantiles]
            )
            result = result.at[self.quantiles].set(centre[self.quantiles] + scale[self.quantiles] * standard)
        return result


def _interpolate(thresholds: jax.Array, below: jax.Array, levels: np.ndarray) -> jax.Array:
    """The quantile from a parabola through three (probit of the CDF, threshold) pairs; exact for a normal."""
    distinct = jnp.all(jnp.diff(thresholds) > 0, axis=1) & jnp.all(jnp.diff(below) > 0, axis=1)
    # Ties mean an atom, on which the quantile rests.
    gaps = jnp.where(
        distinct[:, None], ndtri(below.clip(1e-12, 1 - 1e-12)) - special.ndtri(levels)[:, None], _QUANTILE_STENCIL
    )
    slopes = jnp.diff(thresholds) / jnp.diff(gaps)
    bend = (slopes[:, 1] - slopes[:, 0]) / (gaps[:, 2] - gaps[:, 0])
    return thresholds[:, 1] - gaps[:, 1] * (slopes[:, 0] - bend * gaps[:, 0])


def _smoothed_delta(values: jax.Array, thresholds: jax.Array) -> jax.Array:
    """A fourth-order kernel at each threshold, narrow enough to stay clear of the support's edges."""
    room = jnp.minimum(thresholds - values.min((0, 1)), values.max((0, 1)) - thresholds)
    width = jnp.minimum(0.3 * jnp.abs(values).mean((0, 1)), room / 4)
    distance = ((values - thresholds) / jnp.where(width > 0, width, 1.0)) ** 2
    kernel = (3 - distance) / 2 * jnp.exp(-distance / 2) / np.sqrt(2 * np.pi)
    return jnp.where(width > 0, kernel / width, 0.0)
