"""Reduce one prior's draws to statistics and their derivatives, on the device.

With s the score of the log posterior kernel in the hyperparameters θ, and r an integrand plus its control,

    dE[r]/dθ = E[∂r/∂θ] + Cov(r, s).

∂r/∂θ has two parts: the quantity may move with θ, and the control does, through the posterior's gradient.
The pathwise estimator instead follows the draws as θ moves, and needs only the first part.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.dataflow import Dataflow
from priorscope.core.density import Arrays
from priorscope.core.model import Model
from priorscope.engine.integrands import Integrands, Layout
from priorscope.engine.question import Answer, Question
from priorscope.numerics import controls as stein
from priorscope.numerics.batching import bounded_map, in_steps
from priorscope.numerics.bridge import bridge_replicates
from priorscope.numerics.chains import Draws, in_batches
from priorscope.numerics.continuity import is_continuous


class _Motion(NamedTuple):
    """How things change with θ, per batch. The last axis runs over directions."""

    score: jax.Array  # (batches, n, directions)
    direct: jax.Array  # (batches, integrands, directions): through the quantities
    through_control: jax.Array  # the same shape


class Reducer:
    """The estimators of one question, as pure functions of (draws, θ, data)."""

    def __init__(self, model: Model, question: Question, *, pathwise: bool, controlled: bool) -> None:
        self._model, self._question, self._layout = (
            model,
            question,
            Layout(question, next(iter(model.density.shapes))),
        )
        self._pathwise, self._controlled = pathwise, controlled
        self._origin = np.zeros(len(question.directions))
        self._evidence = np.array(question.select("log_evidence"), int)
        varied = question.varied(model.space)
        flow = Dataflow(
            lambda tagged, data: self._values(tagged.pop("\0"), tagged, data),
            {"\0": model.definition.start, **model.space.unflatten(model.theta)},
            model.data,
        )
        self._footprint = max(flow.largest("\0"), model.footprint.per_draw)
        self._moving = np.array(
            [
                pathwise or not flow.outputs[name].sources.isdisjoint(varied)
                for name, indices in self._layout.entries.items()
                for _ in indices
            ],
            bool,
        )
        widths = [
            model.density.size,
            len(self._layout.owner),
            *(model.footprint.per_hyper[name] for name in varied),
        ]
        self._width = max(widths + [flow.largest(name) for name in varied]) * max(len(self._origin), 1)
        self._thresholds = np.array(
            [
                any(model.space.owners[at] in model.footprint.thresholds for at in direction)
                for direction in question.directions
            ],
            bool,
        )

    def _values(self, z: jax.Array, hypers: Arrays, data: Any) -> Arrays:
        values = self._model.values(z, hypers, data)
        return {name: values[name] for name in self._layout.entries}

    def __call__(self, draws: Draws, theta: jax.Array, data: Any, key: jax.Array) -> Answer:
        model, layout = self._model, self._layout

        def log_density(z: jax.Array, amounts: Any = None) -> jax.Array:
            return model.density.log_posterior(z, hypers(amounts), data)

        def quantities(z: jax.Array, amounts: Any = None) -> jax.Array:
            return layout.stack(self._values(z, hypers(amounts), data))

        def hypers(amounts: Any) -> Arrays:
            if amounts is None:
                return model.space.unflatten(theta)
            return self._question.shift(model.space, theta, amounts)

        z, gradient = in_batches(draws.z), in_batches(draws.gradient)
        smooth = ~draws.hit_wall & stein.identity_holds(z, gradient)
        gradient = jnp.where(smooth & self._controlled, gradient, 0.0)
        raw = _folds(bounded_map(quantities, z, self._footprint))
        constant = jnp.ptp(raw, axis=(0, 1)) == 0
        centre = jnp.where(constant, raw[0, 0], raw.mean((0, 1)))
        scale = jnp.where(constant, 1.0, raw.std((0, 1)))
        standard = (raw - centre) / scale
        controls = stein.fit_controls(_folds(z), _folds(gradient), standard)
        means = stein.fit_mean_controls(_folds(z), _folds(gradient), standard, controls)
        integrands = layout.integrands(raw, centre, scale, controls, means)

        expectations = _per_batch(integrands.controlled, z).mean(1)[..., None]
        score = jnp.zeros((*z.shape[:2], 0))
        if len(self._origin):
            tangents = None if draws.tangents is None else in_batches(draws.tangents)
            motion = self._motion(log_density, quantities, z, tangents, integrands, controls, means, scale)
            derivatives = self._derivatives(log_density, z, motion, integrands, controls)
            expectations, score = jnp.concatenate([expectations, derivatives], axis=-1), motion.score

        replicates = _linearise(
            lambda means: layout.statistics(means, centre, scale, integrands.thresholds), expectations
        )
        if len(self._evidence):
            evidence = self._log_evidence(log_density, hypers, draws, data, key, _folds(gradient), score)
            replicates = replicates.at[:, self._evidence].set(evidence[:, None])

        estimate = replicates.mean(0)
        if len(self._origin):
            # No estimator sees a wall that moves with θ, or a jump in a quantity that moves.
            valid = smooth | ~self._thresholds
            if self._moving.any():
                jumps = self._moving & ~is_continuous(quantities, z.reshape(-1, z.shape[-1]), self._footprint)
                valid = (
                    valid
                    & ~(jumps[layout.column] & ~np.isin(np.arange(len(estimate)), self._evidence))[:, None]
                )
            estimate = estimate.at[:, 1:].add(jnp.where(valid, 0.0, np.nan))
        deviations = (replicates - replicates.mean(0)) / math.sqrt(len(z) * (len(z) - 1))
        variance = (
            jnp.einsum("bsi,bsj->sij", deviations, deviations)
            if self._question.covariance
            else (deviations**2).sum(0)
        )
        sd = jnp.where(constant, 0.0, scale * jnp.sqrt(stein.controlled_variance(standard, controls)))[
            layout.column
        ]
        return Answer(estimate, variance, self._resolution(standard, controls, score, sd), sd)

    def _motion(
        self,
        log_density: Callable[..., jax.Array],
        quantities: Callable[..., jax.Array],
        z: jax.Array,
        tangents: jax.Array | None,
        integrands: Integrands,
        controls: stein.Controls,
        means: stein.MeanControls,
        scale: jax.Array,
    ) -> _Motion:
        owner, size = self._layout.owner, self._layout.size

        def per_draw(z: jax.Array, tangent: jax.Array | None) -> tuple[jax.Array, ...]:
            def moved(amounts: jax.Array) -> tuple[jax.Array, ...]:
                along = z if tangent is None else z + tangent @ amounts
                return (*jax.value_and_grad(log_density)(z, amounts), quantities(along, amounts) / scale)

            return jax.jacfwd(moved)(self._origin)

        def per_batch(batch: tuple[Any, ...]) -> _Motion:
            fold, *series = batch
            direction = controls.direction[fold]

            def add(totals: tuple[jax.Array, jax.Array], step: list[Any]) -> tuple[Any, jax.Array]:
                z, tangent, rate, field, features = step
                score, mixed, moves = jax.vmap(per_draw)(z, tangent)
                direct, through = totals
                if self._moving.any():
                    direct += jnp.einsum("nk,nkp->kp", rate, moves[:, owner])
                if self._controlled and not self._pathwise:
                    # The means' fields are affine, so their sum over draws can come first.
                    moments = jnp.tensordot(features, mixed, (0, 0))
                    shaped = jnp.einsum("ndp,nk,dk->kp", mixed, field, direction[:, owner[size:]])
                    through += jnp.concatenate(
                        [jnp.tensordot(means.coefficients[fold], moments, ((0, 1), (0, 1))), shaped]
                    )
                return (direct, through), score

            zeros = jnp.zeros((len(owner), len(self._origin)))
            (direct, through), score = jax.lax.scan(add, (zeros, zeros), in_steps(series, self._width))
            return _Motion(score.reshape(z.shape[1], -1), direct / z.shape[1], through / z.shape[1])

        folds = np.arange(2).repeat(len(z) // 2)
        series = (_per_batch(array, z) for array in (integrands.rate, integrands.field, means.features))
        return jax.lax.map(per_batch, (folds, z, tangents, *series))

    def _derivatives(
        self,
        log_density: Callable[..., jax.Array],
        z: jax.Array,
        motion: _Motion,
        integrands: Integrands,
        controls: stein.Controls,
    ) -> jax.Array:
        """The derivative of each integrand's expectation, per batch."""
        layout, direct = self._layout, motion.direct
        if self._moving.any() and len(layout.spreads):
            # 2 E[h ∂h] inherits the noise of the plain mean of h; its control removes that.
            columns = layout.column[layout.spreads]
            noise = _per_batch(controls.score, z).mean(1)[:, columns, None]
            direct = direct.at[:, layout.size : layout.size + len(columns)].add(
                2 * noise * direct.mean(0)[columns]
            )
        if self._pathwise:
            return direct
        score = motion.score - motion.score.mean((0, 1))

        def covariance(series: jax.Array) -> jax.Array:
            return _per_batch(series - series.mean((0, 1)), z).mT @ score / z.shape[1]

        if not self._controlled:
            return direct + covariance(integrands.plain)
        # A score that jumps, such as a Laplace prior's in its location, hides a point mass from the control.
        continuous = is_continuous(
            lambda z: jax.grad(log_density, 1)(z, self._origin),
            z.reshape(-1, z.shape[-1]),
            self._width // len(self._origin),
        )
        return direct + jnp.where(
            continuous,
            covariance(integrands.controlled) + motion.through_control,
            covariance(integrands.plain),
        )

    def _log_evidence(
        self,
        log_density: Callable[..., jax.Array],
        hypers: Callable[[Any], Arrays],
        draws: Draws,
        data: Any,
        key: jax.Array,
        gradient: jax.Array,
        score: jax.Array,
    ) -> jax.Array:
        """The log evidence and its gradient, E[s], per batch."""
        if form := self._model.density.closed_form:
            level, slope = jax.value_and_grad(lambda amounts: form.log_evidence(hypers(amounts), data))(
                self._origin
            )
            return jnp.tile(jnp.append(level, slope), (len(score), 1))
        level = bridge_replicates(log_density, draws, key, self._footprint)[:, None]
        if not len(self._origin):
            return level
        gradient = gradient[..., stein.useful_coordinates(gradient, _folds(score))]
        controlled = _folds(score) - gradient @ stein.cross_fit(gradient, _folds(score))
        return jnp.concatenate([level, _per_batch(controlled, score).mean(1)], axis=1)

    def _resolution(
        self, standard: jax.Array, controls: stein.Controls, score: jax.Array, sd: jax.Array
    ) -> jax.Array:
        """Batch means cannot see an event that never happened; allow for one more draw in it."""
        layout = self._layout
        unexplained = jnp.std(standard + controls.score, axis=(0, 1))
        weight = jnp.where(stein.is_linear(standard, controls), (3 * unexplained).clip(max=1.0), 1.0)[
            layout.column
        ]
        rarity = np.zeros(len(layout.column))
        rarity[layout.probabilities] = 1.0
        levels = np.array([self._question.statistics[at].level for at in layout.quantiles])
        rarity[layout.quantiles] = 0.5 / np.minimum(levels, 1 - levels)
        natural = jnp.ones_like(sd).at[layout.quantiles].set(sd[layout.quantiles])
        per_column = jnp.append(1.0, 3 * score.std((0, 1)))
        unseen = rarity * natural * weight * (sd > 0) / math.prod(standard.shape[:2])
        # For a Gaussian posterior the controls leave only rounding, which batch means do not see either.
        rounding = 1e-8 * sd.at[layout.probabilities].set(1.0).at[self._evidence].set(0.0)
        return (unseen + rounding)[:, None] * per_column


def _folds(batched: jax.Array) -> jax.Array:
    return batched.reshape(2, math.prod(batched.shape[:2]) // 2, batched.shape[-1])


def _per_batch(folded: jax.Array, like: jax.Array) -> jax.Array:
    return folded.reshape(*like.shape[:2], folded.shape[-1])


def _linearise(statistics: Callable[[jax.Array], jax.Array], expectations: jax.Array) -> jax.Array:
    """Per-batch statistics and derivatives from (batches, integrands, 1 + directions), by the delta method."""

    def chain_rule(columns: jax.Array) -> jax.Array:
        value, linear = jax.linearize(statistics, columns[:, 0])
        return jnp.concatenate([value[:, None], jax.vmap(linear, 1, 1)(columns[:, 1:])], axis=1)

    pooled = expectations.mean(0)
    estimate, linear = jax.linearize(chain_rule, pooled)
    return estimate + jax.vmap(linear)(expectations - pooled)
