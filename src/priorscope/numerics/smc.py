"""Adaptive tempered sequential Monte Carlo, from blackjax's resampling, root finder and HMC kernel.

A ``scout`` tempers from the prior to find the modes, and ``carry`` brings particles over from another prior.
Tempering weighs modes poorly, above all one that appears late. So those clouds only shape a mixture, from which
``sample_smc`` tempers afresh, with moves between the modes.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc import hmc
from blackjax.smc import ess, resampling, solver
from jax.scipy.special import logsumexp

from priorscope.numerics.batching import bounded_map, over_rows
from priorscope.numerics.chains import CLOUD, Draws, Effort, LogDensity, batches_per_chain, probed_draws
from priorscope.numerics.gaussian import Gaussian
from priorscope.numerics.hmc import QUARTER_TURN, split_move
from priorscope.numerics.laplace import Start
from priorscope.numerics.mixture import Mixture, Proposal, fit_mixture, pick

_KEPT_SHARE = 0.6  # of the effective sample size, at each stage
_MAX_STAGES, _MAX_STEPS = 300, 16
_LEAST_LOG_RISE = -700.0
_DEFENCE = 0.1  # the prior's share in the reference, which bounds the weights where the mixture is thin
_MAX_LOG_ERROR = 0.3  # past this, so few founders have descendants that the error itself is unreliable
# Particles that the reference could hardly have drawn, and that the moves leave there, are the edge of a tail that
# goes on beyond them, such as a funnel's neck. Of the _THINNEST such particles, this share may stay.
_THINNEST, _MAX_STUCK = 48, 0.08

Ends = Callable[[jax.Array], jax.Array]  # z -> the log densities of the source and the target
# (key, z, log ratios, temperature, log step) -> z, log ratios, acceptance, diverging
Move = Callable[..., tuple[jax.Array, jax.Array, jax.Array, jax.Array]]


class _Population(NamedTuple):
    z: jax.Array
    ratios: jax.Array  # log target over source
    diverging: jax.Array
    log_step: jax.Array
    temperature: jax.Array
    stage: jax.Array
    log_evidence: jax.Array
    founders: jax.Array  # the batch of first particles that each descends from
    shares: jax.Array  # of the weight, by founders' batch
    stuck: jax.Array  # of the particles where the source is thinnest, the share that the last moves left there


def _ratio(ends: Ends, z: jax.Array) -> jax.Array:
    source, target = ends(z)
    return jnp.where(jnp.isfinite(target - source), target - source, -np.inf)


def _between(ends: Ends, temperature: jax.Array) -> LogDensity:
    def log_density(z: jax.Array) -> jax.Array:
        source, target = ends(z)
        return jnp.where(temperature < 1, (1 - temperature) * source, 0.0) + temperature * target

    return log_density


def _persistence(before: jax.Array, after: jax.Array) -> jax.Array:
    highest, places = jax.lax.top_k(before, _THINNEST)
    return jnp.mean(after[places] >= highest[-1], dtype=float)


def _temper(
    key: jax.Array, z: jax.Array, ends: Ends, move: Move, effort: Effort, footprint: int, batches: int = 1
) -> _Population:
    """Take equally weighted draws of the source to the target. Descendants of one particle stay side by side."""

    def stage(now: _Population) -> _Population:
        wanted = jnp.log(_KEPT_SHARE * jnp.isfinite(now.ratios).sum())
        # On a log scale, as under a vague prior the first step may be below 1e-100.
        room = jnp.log1p(-now.temperature)
        log_rise = solver.dichotomy(lambda at: ess.log_ess(jnp.exp(at) * now.ratios) - wanted, _LEAST_LOG_RISE, room)
        last, rise = log_rise >= room, jnp.exp(jnp.nan_to_num(log_rise, nan=_LEAST_LOG_RISE))
        temperature, log_weights = jnp.where(last, 1.0, now.temperature + rise), rise * now.ratios
        weights, stage_key = jax.nn.softmax(log_weights), jax.random.fold_in(key, now.stage)
        parents = resampling.systematic(stage_key, weights, len(z))

        def mutate(count: jax.Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
            z, ratios, _, log_step = state
            z, ratios, accepted, diverging = move(
                jax.random.fold_in(stage_key, count), z, ratios, temperature, log_step
            )
            return z, ratios, diverging, jnp.minimum(log_step + 2.0 * (accepted.mean() - effort.acceptance), 0.7)

        first = (now.z[parents], now.ratios[parents], now.diverging, now.log_step)
        moved, ratios, diverging, log_step = jax.lax.fori_loop(0, effort.thin * (2 + 2 * last), mutate, first)
        return _Population(
            moved,
            ratios,
            diverging,
            log_step,
            temperature,
            now.stage + 1,
            now.log_evidence + logsumexp(log_weights) - math.log(len(z)),
            now.founders[parents],
            jnp.zeros(batches).at[now.founders].add(weights),
            _persistence(first[1], ratios),
        )

    zero, ratios = jnp.zeros(()), bounded_map(lambda z: _ratio(ends, z), z, footprint)
    founders = jnp.arange(len(z)) * batches // len(z)
    first = _Population(
        z, ratios, jnp.zeros(len(z), bool), zero, zero, jnp.zeros((), int), zero, founders, jnp.zeros(batches), zero
    )
    return jax.lax.while_loop(
        lambda now: (now.temperature < 1) & (now.stage < _MAX_STAGES) & jnp.isfinite(now.log_evidence), stage, first
    )


def _glide(key: jax.Array, z: jax.Array, frame: Gaussian, log_density: LogDensity, log_step: jax.Array) -> Any:
    """One HMC transition in the coordinates of ``frame``."""

    def whitened(u: jax.Array) -> jax.Array:
        return log_density(frame.colour(u))

    steps = jnp.ceil(QUARTER_TURN / jnp.exp(log_step)).clip(1, _MAX_STEPS)
    stretch = jax.random.uniform(jax.random.fold_in(key, 1), minval=0.55, maxval=1.3)
    angle = stretch * jnp.minimum(QUARTER_TURN / steps, jnp.exp(log_step))
    before = hmc.init(frame.whiten(z), whitened)
    after, accepted, diverging, *_ = split_move(key, before, whitened, angle, steps.astype(int))
    # Whitening and back would round a particle that stays put, and one by a wall could cross it.
    return jnp.where(jnp.all(after.position == before.position), z, frame.colour(after.position)), accepted, diverging


def _explore(key: jax.Array, z: jax.Array, ends: Ends, effort: Effort, footprint: int) -> jax.Array:
    """Temper with moves that are shaped by the whole cloud."""

    def move(key: jax.Array, z: jax.Array, _: jax.Array, temperature: jax.Array, log_step: jax.Array) -> Any:
        log_density = _between(ends, temperature)
        gradient = jnp.nan_to_num(bounded_map(jax.grad(log_density), z, footprint))
        frame = Gaussian.diagonal(z.mean(0), z.std(0) + 1e-14 * jnp.abs(z).mean(0)).refit(z, gradient, 1.0)

        def one(key: jax.Array, z: jax.Array) -> Any:
            z, accepted, diverging = _glide(key, z, frame, log_density, log_step)
            return z, _ratio(ends, z), accepted, diverging

        return over_rows(one, footprint, jax.random.split(key, len(z)), z)

    return _temper(key, z, ends, move, effort._replace(acceptance=0.7), footprint).z


def scout(log_density: LogDensity, prior: Proposal, key: jax.Array, effort: Effort, footprint: int) -> jax.Array:
    """A cloud over the posterior's modes, tempered from the prior or a stand-in for it."""
    draw_key, key = jax.random.split(key)
    z = over_rows(prior.draw, footprint, jax.random.split(draw_key, CLOUD))
    return _explore(key, z, lambda z: jnp.stack([prior.log_density(z), log_density(z)]), effort, footprint)


def carry(
    log_density: LogDensity, before: LogDensity, z: jax.Array, key: jax.Array, effort: Effort, footprint: int
) -> jax.Array:
    """Particles of the posterior ``before``, moved to this one."""
    return _explore(key, z, lambda z: jnp.stack([before(z), log_density(z)]), effort, footprint)


def sample_smc(
    log_density: LogDensity,
    prior: Proposal,
    start: Start,
    cloud: jax.Array,
    key: jax.Array,
    shape: tuple[int, int],
    effort: Effort,
    footprint: int,
) -> Draws:
    """Equally weighted particles, laid out as chains, with the evidence and its error from their genealogy."""
    size, (fit_key, draw_key, key) = cloud.shape[1], jax.random.split(key, 3)
    count, gradient = int(np.clip(96 // size, 2, 8)), bounded_map(jax.grad(log_density), cloud, footprint)
    mixture = fit_mixture(fit_key, cloud, gradient, count, Mixture.of(start.approximation, start.rival))
    footprint = max(footprint, size * max(size, count + 2))

    def draw(key: jax.Array) -> jax.Array:
        coin_key, prior_key, key = jax.random.split(key, 3)
        return jnp.where(jax.random.uniform(coin_key) < _DEFENCE, prior.draw(prior_key), mixture.draw(key))

    def ends(z: jax.Array) -> jax.Array:
        reference = jnp.logaddexp(
            math.log(_DEFENCE) + prior.log_density(z), math.log1p(-_DEFENCE) + mixture.log_density(z)
        )
        return jnp.stack([reference, log_density(z)])

    def move(key: jax.Array, z: jax.Array, ratios: jax.Array, temperature: jax.Array, log_step: jax.Array) -> Any:
        def one(key: jax.Array, z: jax.Array) -> Any:
            # Given a part, drawn by its responsibility, the particle glides in that part's own shape.
            uniform_key, glide_key, key = jax.random.split(key, 3)
            uniforms = jax.random.uniform(uniform_key, (2,))
            index = pick(mixture.log_terms(z), uniforms[0])

            def given_part(z: jax.Array) -> jax.Array:
                return _between(ends, temperature)(z) + jax.nn.log_softmax(mixture.log_terms(z))[index]

            z, accepted, diverging = _glide(glide_key, z, mixture.part(index), given_part, log_step)
            # Then it may leap to a fresh draw of the mixture, in any mode.
            both = jnp.stack([z, mixture.draw(key)])
            source, target = jax.vmap(ends)(both).T
            weights = source + temperature * (target - source) - jax.vmap(mixture.log_density)(both)
            chosen = (jnp.log(uniforms[1]) < weights[1] - weights[0]).astype(int)
            return both[chosen], (target - source)[chosen], accepted, diverging

        return over_rows(one, footprint, jax.random.split(key, len(z)), z)

    batches = shape[0] * batches_per_chain(shape[0])
    first = over_rows(draw, footprint, jax.random.split(draw_key, math.prod(shape)))
    final = _temper(key, first, ends, move, effort, footprint, batches)
    z = jnp.where(jnp.isfinite(final.log_evidence), final.z, np.nan).reshape(*shape, size)
    # The variance estimator of Chan and Lai, with founders in batches.
    influence = batches * final.shares - 1
    inbred = influence.std() > _MAX_LOG_ERROR * math.sqrt(batches)
    stranded = (final.ratios.max() - final.log_evidence > math.log(4 * len(first))) & (final.stuck > _MAX_STUCK)
    return probed_draws(log_density, z, footprint)._replace(
        diverging=final.diverging.reshape(shape),
        log_evidence=final.log_evidence + influence,
        degenerate=(final.temperature < 1) | inbred | stranded,
    )
