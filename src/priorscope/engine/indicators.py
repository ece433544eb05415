"""Reduce draws that hold 0/1 parameters to statistics and their derivatives.

The posterior has no gradient to make control variates from, but its support stays put as the hyperparameters θ
move, so dE[r]/dθ = E[∂r/∂θ] + Cov(r, s) still holds. Where the model can, r is a conditional moment, and s is then
the score of the indicators alone. Otherwise r is the draw itself, and s the score of all of it.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.density import Arrays
from priorscope.core.model import PARAMETERS, Model
from priorscope.engine.estimators import linearise, pool
from priorscope.engine.integrands import Layout
from priorscope.engine.question import Answer, Question
from priorscope.numerics.batching import bounded_map
from priorscope.numerics.chains import FOLDS, Draws, in_batches
from priorscope.numerics.evidence import binary_bridge

# The draws that a run may have missed in a rare set of indicators, and their score, in its sds.
_UNSEEN_DRAWS, _UNSEEN_SCORE = 2.0, 3.0
# Vectorised loops run until their slowest member ends, and faster from the cache, so steps are kept short.
_STEP_SHARE = 64


class _Terms(NamedTuple):
    """One draw's log densities, of all of it and of its indicators; and each quantity's conditional moments."""

    whole: jax.Array
    collapsed: jax.Array
    mean: jax.Array
    variance: jax.Array


class IndicatorReducer:
    """``Reducer``, for a density with ``indicators``. The plain estimator uses no conditional moments."""

    def __init__(self, model: Model, question: Question, estimator: str) -> None:
        assert model.density.indicators is not None
        self._model, self._question, self._indicators = model, question, model.density.indicators
        self._layout = layout = Layout(question, self._indicators.name)
        self._origin = np.zeros(len(question.directions))
        self._evidence = np.array(question.select("log_evidence"), int)
        flows = [model.dataflow(fn) for fn in (self._collapse, model.values)]
        self._footprint = _STEP_SHARE * max(flow.largest(PARAMETERS) for flow in flows)
        self._averaged = flows[0].outputs[1].keys() if estimator != "plain" else set()
        self._is_averaged = np.array([name in self._averaged for name, at in layout.entries.items() for _ in at])

    def _collapse(self, z: jax.Array, hypers: Arrays, data: Any) -> Any:
        return self._indicators.collapse(self._model.density.split(z)[self._indicators.name], hypers, data)

    def _terms(self, z: jax.Array, theta: jax.Array, data: Any) -> tuple[jax.Array, _Terms, _Terms]:
        """A draw's quantities, its terms, and their derivatives."""
        model, layout = self._model, self._layout
        values = model.values(z, model.space.unflatten(theta), data)

        def terms(amounts: jax.Array) -> tuple[_Terms, _Terms]:
            hypers = self._question.shift(model.space, theta, amounts)
            collapsed, moments = self._collapse(z, hypers, data)
            means = values | {name: moments[name].mean() for name in self._averaged}
            variances = jax.tree.map(jnp.zeros_like, values) | {
                name: moments[name].variance() for name in self._averaged
            }
            whole = model.density.log_posterior(z, hypers, data)
            return (found := _Terms(whole, collapsed, layout.stack(means), layout.stack(variances))), found

        slopes, found = jax.jacfwd(terms, has_aux=True)(self._origin)
        return layout.stack(values), found, slopes

    def __call__(self, draws: Draws, theta: jax.Array, data: Any, key: jax.Array) -> Answer:
        layout, z = self._layout, in_batches(draws.z)
        raw, terms, slopes = bounded_map(lambda z: self._terms(z, theta, data), z, self._footprint)
        centre = jnp.where(jnp.ptp(terms.mean, axis=(0, 1)) == 0, terms.mean[0, 0], terms.mean.mean((0, 1)))
        gaps = terms.mean - centre
        squares = gaps**2 + terms.variance
        sd, spread = jnp.sqrt(squares.mean((0, 1))), layout.column[layout.spreads]
        thresholds, events = self._events(raw)

        # The layout's integrands, in natural units about their centres, and how they move with θ.
        series = jnp.concatenate([gaps, squares[..., spread], events], axis=-1)
        moves = (slopes.mean, (2 * gaps[..., None] * slopes.mean + slopes.variance)[..., spread, :])
        motion = jnp.pad(jnp.concatenate(moves, axis=2).mean(1), ((0, 0), (0, events.shape[-1]), (0, 0)))
        averaged = self._is_averaged[layout.owner] & (np.arange(len(layout.owner)) < layout.size + len(spread))
        whole, collapsed = (
            _centred(series).mT @ _centred(score) / z.shape[1] for score in (slopes.whole, slopes.collapsed)
        )
        derivatives = motion + jnp.where(averaged[:, None], collapsed, whole)
        thresholds -= centre[layout.owner[layout.size + len(spread) :]]
        replicates = linearise(
            lambda means: layout.statistics(means, centre, jnp.ones_like(centre), thresholds),
            jnp.concatenate([series.mean(1)[..., None], derivatives], axis=-1),
        )
        if len(self._evidence):
            columns = self._log_evidence(z, theta, data, key, slopes.collapsed.mean(1))
            replicates = replicates.at[:, self._evidence].set(columns[:, None])

        score_sd = jnp.where(self._is_averaged[:, None], slopes.collapsed.std((0, 1)), slopes.whole.std((0, 1)))
        reach = jnp.pad(_UNSEEN_SCORE * score_sd[layout.column], ((0, 0), (1, 0)), constant_values=1.0)
        resolution = self._unseen(raw, gaps, sd)[:, None] * reach
        sd_noise = (squares.mean(1) / jnp.where(sd > 0, sd**2, 1.0)).var(0) / (4 * (len(z) - 1))
        estimate, variance = pool(replicates, covariance=self._question.covariance)
        if len(layout.quantiles):
            more = self._kinks(raw, slopes.whole.std((0, 1))) ** 2
            more = jax.vmap(jnp.diag)(more) if self._question.covariance else more
            variance = variance.at[layout.quantiles].add(more)
        return Answer(estimate, variance, resolution, sd[layout.column], sd_noise[layout.column])

    def _events(self, raw: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The layout's thresholds and events, mended for quantiles next to an atom, such as a coefficient's at zero."""
        layout, first = self._layout, len(self._layout.probabilities)
        thresholds, events = layout.events(raw) if first or len(layout.quantiles) else (jnp.zeros(0), raw[..., :0])
        if not len(layout.quantiles):
            return thresholds, events
        values, stencil = raw[..., layout.column[layout.quantiles]], thresholds[first:].reshape(-1, 3)
        # Only the lower side of an atom continues the curve below it. A quantile within one rests on it.
        events = events.at[..., first + 2 :: 3].set((values >= stencil[:, 2]).astype(raw.dtype))
        rests = jnp.any(values == stencil[:, 1], axis=(0, 1))
        return thresholds.at[first:].set(jnp.where(rests[:, None], stencil[:, 1:2], stencil).ravel()), events

    def _unseen(self, raw: jax.Array, gaps: jax.Array, sd: jax.Array) -> jax.Array:
        """The error in each statistic that batch means cannot see."""
        layout, count = self._layout, raw[..., 0].size
        binary = jnp.all((raw == 0) | (raw == 1), axis=(0, 1))
        jump = jnp.where(binary, 1.0, jnp.maximum(jnp.abs(gaps).max((0, 1)), sd))[layout.column]
        share, sd = _UNSEEN_DRAWS / count, sd[layout.column]
        is_sd = np.array([statistic.kind == "sd" for statistic in self._question.statistics])
        spread = jnp.where(is_sd, jnp.sqrt(sd**2 + share * jump**2) - sd, share * jump**2)
        unseen = (share * jump).at[layout.spreads].set(spread[layout.spreads]).at[layout.probabilities].set(share)
        return unseen.at[self._evidence].set(0.0)

    def _kinks(self, raw: jax.Array, score_sd: jax.Array) -> jax.Array:
        """The further error of each quantile and its derivatives, if its level is within error of an atom's edge.

        On one side it rests, with no error and no derivative, and on the other it does not.
        """
        layout, count = self._layout, raw[..., 0].size
        levels = np.array([self._question.statistics[at].level for at in layout.quantiles])
        ends = (levels + np.outer([-6, -3, 0, 3, 6], np.sqrt(levels * (1 - levels) / count))).clip(0, 1)
        ordered = jnp.sort(raw[..., layout.column[layout.quantiles]].reshape(count, -1), axis=0)
        lowest, low, middle, high, highest = jnp.take_along_axis(ordered, np.round(ends * (count - 1)).astype(int), 0)
        at_edge = (low < high) & ((low == middle) | (middle == high))
        # The quantile's slope in its level, times the most that the distribution function can move.
        slopes = math.sqrt(count) * score_sd
        return (at_edge * (highest - lowest) / 6)[:, None] * jnp.append(1.0, slopes)

    def _log_evidence(self, z: jax.Array, theta: jax.Array, data: Any, key: jax.Array, scores: jax.Array) -> jax.Array:
        """Per batch, the log of the indicators' total mass, and its gradient, which is the mean score."""
        hypers, density = self._model.space.unflatten(theta), self._model.density
        chosen = z[..., density.split(np.arange(density.size))[self._indicators.name]]

        def log_mass(indicators: jax.Array) -> jax.Array:
            return self._indicators.collapse(indicators, hypers, data)[0]

        levels = binary_bridge(log_mass, chosen.reshape(FOLDS, -1, chosen.shape[-1]), key, len(z), self._footprint)
        return jnp.column_stack([levels, scores])


def conditionals_hold(model: Model, z: jax.Array, hypers: Arrays, data: Any) -> jax.Array:
    """Test, on (batches, n, d) draws, that each indicator and their sum average to their conditional means."""
    assert model.density.indicators is not None
    name, collapse = model.density.indicators

    def gaps(z: jax.Array) -> jax.Array:
        drawn = model.density.split(z)[name]
        gap = drawn - collapse(drawn, hypers, data)[1][name].mean()
        return jnp.append(gap, gap.sum())

    means = bounded_map(gaps, z, _STEP_SHARE * z.shape[-1] ** 2).mean(1)
    error = means.std(0) / math.sqrt(len(z) - 1) + _UNSEEN_DRAWS / z[..., 0].size
    return jnp.all(jnp.abs(means.mean(0)) < 6 * error)


def _centred(batches: jax.Array) -> jax.Array:
    return batches - batches.mean((0, 1))
