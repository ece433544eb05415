"""Draws at a model's baseline: of its posterior, or of its prior."""

import math

import numpy as np

from priorscope.core.model import Model
from priorscope.engine.constants import without_likelihood
from priorscope.engine.drawwise import draw_prior
from priorscope.engine.given import Given
from priorscope.engine.methods import Plan
from priorscope.engine.question import Question
from priorscope.engine.run import engine, make_plan
from priorscope.engine.tally import Estimates, Tally
from priorscope.numerics.chains import batches_per_chain

# Diagnostics need this many draws, in all and per chain; a shorter request is cut from such a run.
_MIN_TOTAL, _MIN_LENGTH = 1024, 64


def sampling_plan(model: Model, method: str, chains: int, draws: int) -> Plan:
    multiple = batches_per_chain(chains)
    length = math.ceil(max(draws, _MIN_LENGTH, _MIN_TOTAL / chains) / multiple) * multiple
    return make_plan(model, Question(), method, chains=chains, draws=length)


def sample(plan: Plan, draws: int, seed: int, progress: bool | None) -> Given:
    """A run of which the first ``draws`` per chain are shown."""
    with engine(plan, seed=seed, progress=progress, title="fit", total=1) as running:
        given = running.sample(plan.model.theta)
    return given._replace(shown=given.draws.z[:, :draws])


def posterior_draws(model: Model, chains: int, draws: int, seed: int, progress: bool | None) -> Given:
    """The same, by whichever method suits the model."""
    return sample(sampling_plan(model, "auto", chains, draws), draws, seed, progress)


def prior_draws(
    model: Model, chains: int, draws: int, seed: int, progress: bool | None
) -> tuple[np.ndarray, Estimates]:
    """z, shaped (chains, draws, size), and its diagnostics. A prior that cannot be drawn from directly is sampled."""
    plan = sampling_plan(without_likelihood(model), "auto", chains, draws)
    if not model.draws_its_prior():
        model.require_proper_prior("it cannot be drawn from")
        given = sample(plan, draws, seed, progress)
        return given.shown, given.run()
    true, count = np.ones(1, bool), np.array([float(chains * draws)])
    run = Tally(1, Question(), chains, draws).estimates(true, np.array(["exact"]), true)
    z = draw_prior(model, chains * draws, seed).reshape(chains, draws, -1)
    return z, run._replace(method=np.array(["direct"]), draws=count, ess=count)
