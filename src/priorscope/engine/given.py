"""Draws that exist already: ours, or another sampler's once they are checked against the model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from priorscope.core.density import Arrays
from priorscope.core.model import Model
from priorscope.core.runtime import float64
from priorscope.engine.indicators import conditionals_hold
from priorscope.engine.programs import kept_program
from priorscope.engine.question import Answer, Question
from priorscope.engine.tally import MAX_CHAIN_TIME, MAX_DIVERGENT, Estimates, Tally
from priorscope.numerics.batching import bounded_map
from priorscope.numerics.chains import BATCHES, Draws, Mixing, batches_per_chain, in_batches, mixing, probed_draws
from priorscope.numerics.continuity import has_jump
from priorscope.numerics.controls import identity_holds


class Given(NamedTuple):
    """Unconstrained draws of ``model`` at its baseline prior."""

    model: Model
    draws: Draws
    mixing: Mixing
    method: str
    converged: bool
    shown: Any  # z of the draws that the user sees; ``draws`` may be padded or cut to whole batches

    def estimates(self, question: Question, answer: Answer | None) -> Estimates:
        """An ``answer`` that was reduced from these draws, with their diagnostics."""
        tally = Tally(1, question, *self.draws.z.shape[:2])
        tally.add(np.zeros(1, int), answer, jax.tree.map(np.atleast_1d, self.mixing))
        return tally.estimates(np.ones(1, bool), np.array([self.method]), np.array([self.converged]))

    def run(self) -> Estimates:
        """The diagnostics alone."""
        return self.estimates(Question(), None)._replace(draws=np.array([self.shown[..., 0].size]))


@float64()
def adopt(model: Model, parameters: dict[str, np.ndarray], diverging: np.ndarray, method: str) -> tuple[Given, bool]:
    """Draws shaped (chains, draws, ...) in natural coordinates, and whether they could be this posterior's."""
    density, footprint = model.density, model.footprint.per_draw

    def examine(parameters: Arrays, diverging: jax.Array, theta: jax.Array, data: Any) -> tuple[Any, ...]:
        hypers, first = model.space.unflatten(theta), diverging.shape[1] % batches_per_chain(len(diverging))

        def log_density(z: jax.Array) -> jax.Array:
            return density.log_posterior(z, hypers, data)

        def unconstrain(row: jax.Array) -> jax.Array:
            draw = {name: array.reshape(diverging.size, *array.shape[2:])[row[0]] for name, array in parameters.items()}
            return density.unconstrain(draw, hypers, data)

        shown = bounded_map(unconstrain, jnp.arange(diverging.size).reshape(*diverging.shape, 1), footprint)
        z = shown[:, first:]
        draws = probed_draws(log_density, z, footprint)
        draws = draws._replace(diverging=diverging[:, first:], has_rival=jnp.zeros((), bool))
        if density.indicators:
            return draws, mixing(draws, atoms=True), conditionals_hold(model, in_batches(z), hypers, data), shown
        # Stein's identities hold for draws of the right posterior, unless it has a wall or a step.
        plausible = identity_holds(in_batches(z), in_batches(draws.gradient)) | draws.hit_wall
        return draws, mixing(draws), plausible | has_jump(log_density, z, footprint), shown

    program = kept_program(model, "adopt", examine)
    draws, found, plausible, shown = jax.device_get(program(parameters, diverging, model.theta, model.data))
    # These chains cannot be run longer, so they pass if batch means can measure their autocorrelation.
    freedom = 2 * len(diverging) - 1
    converged = (
        found.batch_time <= max(diverging.size / BATCHES / 4, 4.0)
        and found.chain_time <= max(MAX_CHAIN_TIME, found.batch_time * special.chdtri(freedom, 1e-3) / freedom)
        and found.divergences <= MAX_DIVERGENT * diverging.size
    )
    return Given(model, draws, found, method, bool(converged and plausible), shown), bool(plausible or not converged)
