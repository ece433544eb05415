"""An exact sampler whose latent variables are GHK's uniforms, in place of the utilities.

Given utilities, the parameters can hardly move, so the usual Gibbs sampler takes hundreds of sweeps for a draw. Given
the uniforms, they are nearly as free as if the utilities were integrated out. A sweep renews the uniforms and then
makes a Hamiltonian move. With units, it first moves their coefficients and draws the population given those; the
last move then holds the coefficients' standardised values instead, which interweaves the two forms.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.density import Arrays
from priorscope.models._choice import sets as choices
from priorscope.models._choice.sets import Sets
from priorscope.models._choice.tastes import ByUnit, Common
from priorscope.models._parts import PartsDensity
from priorscope.numerics import orthants, stacks
from priorscope.numerics.gibbs import Gibbs
from priorscope.numerics.leapfrog import Heights, curvatures, hamiltonian_move
from priorscope.numerics.small import cholesky, solve_lower
from priorscope.numerics.sweep_noise import uniforms

_STAGES, _STAGE_SWEEPS, _FORGETFUL_STAGES = 12, 16, 5  # of the pilot run
_ACCEPTANCE, _MAX_STEPS = 0.85, 32
# The lengths of paths, in sds of the metric. A quarter turn makes a normal draw independent of the last.
_QUARTER_TURN, _UNIT_PATH, _LONG_PATH, _LONGEST_PATH = 1.6, 2.0, 2.5, 8.0

Whole = Callable[[jax.Array], jax.Array]


class Data(NamedTuple):
    """The sets, and a rough fit from which the pilot run starts."""

    sets: Sets
    start: Any  # the parameters
    root: Any  # of the covariance of the unconstrained coordinates that all units share
    shear: Any  # (terms, dimensions), for ``Common``

    @property
    def z(self) -> Any:
        return self.sets.z


class Tuning(NamedTuple):
    """Found by a pilot run, and then fixed. The units' fields are None in a pooled model."""

    root: jax.Array
    step: jax.Array
    path: jax.Array
    information: Any  # (terms, terms, units): the curvature of each unit's log weight
    unit_steps: Any
    spread: Any  # a typical Lambda
    axes: Any  # (terms, terms): combinations of the terms, those whose units' values the data know best first


class State(NamedTuple):
    point: jax.Array  # unconstrained
    uniforms: jax.Array  # (rivals - 1, tasks)
    tuning: Tuning


def _steps(path: Any, step: jax.Array) -> jax.Array:
    return jnp.round(path / step).clip(1, _MAX_STEPS).astype(int)


@dataclass(frozen=True)
class Sampler:
    tastes: Common | ByUnit
    prior: PartsDensity  # the model without its likelihood

    def gibbs(self) -> Gibbs:
        # Among thousands of partworths, the slowest would fail the diagnostics of single sweeps, and cost a rerun.
        repeats = 1 if isinstance(self.tastes, Common) else 2

        def noise(key: jax.Array, sweeps: tuple[int, ...], hypers: Arrays, data: Data) -> Any:
            return self.noise(key, (*sweeps, repeats), hypers, data)

        def sweep(state: State, noise: Any, hypers: Arrays, data: Data) -> tuple[State, Arrays, jax.Array]:
            state = jax.lax.scan(lambda state, noise: self.advance(state, noise, hypers, data), state, noise)[0]
            return state, self.prior.evaluate(state.point, hypers, data).values, jnp.zeros(())

        return Gibbs(self.start, noise, sweep, smooth=False)

    def noise(self, key: jax.Array, sweeps: tuple[int, ...], hypers: Arrays, data: Data) -> Any:
        (first, second), tastes = jax.random.split(key), self.tastes
        more = tastes.population.noise(second, sweeps, tastes.units, hypers) if isinstance(tastes, ByUnit) else None
        return jax.random.bits(first, (*sweeps, 3), np.uint64), more

    def advance(self, state: State, noise: Any, hypers: Arrays, data: Data) -> tuple[State, Any]:
        """One sweep, and its moves' chances of acceptance."""
        (point, levels, tuning), (seeds, population_noise), unit_chances = state, noise, None
        parameters = self.prior.evaluate(point, hypers, data).values
        levels = _renew(seeds[0], levels, parameters["beta"], self.tastes.errors.variances(parameters), data.sets)
        if isinstance(self.tastes, ByUnit):
            weights, (whitener, root) = self._by_unit(parameters, levels, data), _frames(parameters, tuning)
            centres = parameters["Theta"] @ data.z.T
            beta, unit_chances = hamiltonian_move(
                seeds[1],
                lambda beta: weights(beta) - jnp.sum((whitener @ (beta - centres)) ** 2, axis=0) / 2,
                parameters["beta"].T,
                root,
                tuning.unit_steps,
                _steps(_UNIT_PATH, jnp.mean(tuning.unit_steps)),
            )
            population = self.tastes.population.update(parameters, beta.T, data.z, population_noise, hypers)
            point = self.prior.unconstrain(parameters | population | {"beta": beta.T}, hypers, data)
        shared, whole = self._split(point, tuning, hypers, data)
        run = (shared, tuning.root[..., None], tuning.step, _steps(tuning.path, tuning.step))
        shared, chance = hamiltonian_move(seeds[2], self._shared(whole, levels, hypers, data), *run)
        return State(whole(shared), levels, tuning), (chance[0], unit_chances)

    def _split(self, point: jax.Array, tuning: Tuning, hypers: Arrays, data: Data) -> tuple[jax.Array, Whole]:
        """The shared coordinates as a column, and the whole point as a function of them.

        It holds the units' coefficients as standardised along the tuned axes, one after another. So a change in how two
        axes covary moves the one that the data know less.
        """
        shared, own = jnp.split(point[:, None], [len(tuning.root)])
        if isinstance(self.tastes, Common):
            return shared, jnp.ravel

        def rotation(shared: jax.Array) -> jax.Array:
            covariance = self.prior.evaluate(jnp.append(shared, own), hypers, data).values["Lambda"]
            factor = tuning.axes @ cholesky(covariance)
            return solve_lower(cholesky(factor @ factor.T), factor)

        held = own.reshape(self.tastes.shapes["beta"]) @ rotation(shared).T
        return shared, lambda shared: jnp.append(shared, held @ rotation(shared))

    def _shared(self, whole: Whole, levels: jax.Array, hypers: Arrays, data: Data) -> Heights:
        def heights(shared: jax.Array) -> jax.Array:
            log_prior, _, parameters = self.prior.evaluate(whole(shared), hypers, data)
            factor = choices.factors(self.tastes.errors.variances(parameters), data.sets)
            weights = orthants.log_weight(choices.bounds(parameters["beta"], data.sets), factor, levels)
            return log_prior + weights.sum(keepdims=True)

        return heights

    def _by_unit(self, parameters: Arrays, levels: jax.Array, data: Data) -> Heights:
        factor = choices.factors(self.tastes.errors.variances(parameters), data.sets)

        def heights(beta: jax.Array) -> jax.Array:
            weights = orthants.log_weight(choices.bounds(beta.T, data.sets), factor, levels)
            return jax.ops.segment_sum(weights, data.sets.owners, beta.shape[1])

        return heights

    def first_state(self, parameters: Arrays, hypers: Arrays, data: Data) -> State:
        tuning = Tuning(jnp.asarray(data.root), jnp.array(0.3), jnp.array(_LONG_PATH), None, None, None, None)
        if isinstance(self.tastes, ByUnit):
            units, terms = self.tastes.shapes["beta"]
            tuning = tuning._replace(information=jnp.zeros((terms, terms, units)), unit_steps=jnp.full(units, 0.3))
            tuning = tuning._replace(spread=jnp.asarray(parameters["Lambda"]), axes=jnp.eye(terms))
        levels = jnp.full(data.sets.contrasts[0, 1:].shape, 0.5)
        return State(self.prior.unconstrain(parameters, hypers, data), levels, tuning)

    def start(self, chain: jax.Array, hypers: Arrays, data: Data) -> State:
        """The chains start from different stages of one pilot run, which under ``vmap`` is made only once."""

        def stage(state: State, count: jax.Array) -> tuple[State, Any]:
            weight = 1 / jnp.maximum(count - _FORGETFUL_STAGES + 1.0, 1.0)

            def adapt(state: State, noise: Any) -> tuple[State, jax.Array]:
                state, chances = self.advance(state, noise, hypers, data)
                step, unit_steps = jax.tree.map(
                    lambda step, chance: (step * jnp.exp(0.7 * weight * (chance - _ACCEPTANCE))).clip(max=1.2),
                    (state.tuning.step, state.tuning.unit_steps),
                    chances,
                )
                tuning = state.tuning._replace(step=step, unit_steps=unit_steps)
                return state._replace(tuning=tuning), state.point[: len(data.root)]

            state = state._replace(tuning=self._refit(state, weight, hypers, data))
            noise = self.noise(jax.random.key(count), (_STAGE_SWEEPS,), hypers, data)
            state, points = jax.lax.scan(adapt, state, noise)
            return state, (state.point, state.uniforms, points)

        first, late = self.first_state(data.start, hypers, data), _STAGES - _FORGETFUL_STAGES
        (*_, tuning), (points, levels, seen) = jax.lax.scan(stage, first, jnp.arange(_STAGES))
        if isinstance(self.tastes, Common):
            # A rare alternative leaves a ridge far longer than its curvature says.
            stretch = jnp.max(seen[-late:].std((0, 1)) / jnp.linalg.norm(tuning.root, axis=1), initial=1.0)
            tuning = tuning._replace(path=jnp.minimum(_QUARTER_TURN * stretch**1.5, _LONGEST_PATH))
        return State(points[-1 - chain % late], levels[-1 - chain % late], tuning)

    def _refit(self, state: State, weight: jax.Array, hypers: Arrays, data: Data) -> Tuning:
        """Move the metrics by ``weight`` towards the curvatures here."""
        point, levels, tuning = state
        if isinstance(self.tastes, ByUnit):
            tuning = self._refit_units(state, weight, hypers, data)
        shared, whole = self._split(point, tuning, hypers, data)
        values, vectors = curvatures(self._shared(whole, levels, hypers, data), shared, tuning.root[..., None])
        values = 1 - weight + weight * jnp.abs(values[0]).clip(0.1)
        return tuning._replace(root=tuning.root @ vectors[0] * jax.lax.rsqrt(values))

    def _refit_units(self, state: State, weight: jax.Array, hypers: Arrays, data: Data) -> Tuning:
        tuning, parameters = state.tuning, self.prior.evaluate(state.point, hypers, data).values
        whitener, root = _frames(parameters, tuning)
        values, vectors = curvatures(self._by_unit(parameters, state.uniforms, data), parameters["beta"].T, root)
        # The precision times a root of its inverse is the inverse of that root's transpose.
        duals = jnp.einsum("iju,jku,ukl->ilu", _precisions(whitener, tuning), root, vectors)
        here = jnp.einsum("ilu,ul,jlu->iju", duals, values.clip(0.0), duals)
        information = tuning.information + weight * (here - tuning.information)
        spread = tuning.spread + weight * (parameters["Lambda"] - tuning.spread)
        factor = cholesky(spread)
        best_first = jnp.linalg.eigh(-factor.T @ information.mean(-1) @ factor)[1]
        axes = best_first.T @ solve_lower(factor, jnp.eye(len(factor)))
        return tuning._replace(information=information, spread=spread, axes=axes)


def _precisions(whitener: jax.Array, tuning: Tuning) -> jax.Array:
    return tuning.information + (whitener.T @ whitener)[..., None]


def _frames(parameters: Arrays, tuning: Tuning) -> tuple[jax.Array, jax.Array]:
    """The population's whitener, and a root of the approximate covariance of each unit's coefficients."""
    whitener = solve_lower(cholesky(parameters["Lambda"]), jnp.eye(len(parameters["Lambda"])))
    return whitener, stacks.whiteners(_precisions(whitener, tuning)).swapaxes(0, 1)


def _renew(seed: jax.Array, levels: jax.Array, beta: jax.Array, variances: jax.Array, sets: Sets) -> jax.Array:
    """A Gibbs sweep over the utilities, which reaches any tail; then fresh uniforms are proposed for each task."""
    if not len(levels):
        return levels
    bounds, factor = choices.bounds(beta, sets), choices.factors(variances, sets)
    noise = uniforms(seed, 2 * bounds.size + bounds.shape[1]).reshape(-1, bounds.shape[1])
    last, within, fresh, threshold = jnp.split(noise, [1, 1 + len(bounds), len(noise) - 1])
    whiteners = stacks.whiteners(choices.free_covariances(variances, sets))
    precision = jnp.sum(whiteners[:, :, None] * whiteners[:, None], axis=0)[..., sets.pattern]
    latents = orthants.to_latents(bounds, factor, jnp.concatenate([levels, last]))
    levels = orthants.to_uniforms(bounds, factor, orthants.update_latents(latents, bounds, precision, within))[:-1]
    gain = orthants.log_weight(bounds, factor, fresh) - orthants.log_weight(bounds, factor, levels)
    return jnp.where(threshold < jnp.exp(gain), fresh, levels)
