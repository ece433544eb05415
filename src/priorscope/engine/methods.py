"""The samplers, as stages that are pure functions of one job, and the order in which to try them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from priorscope.core.labels import unknown
from priorscope.core.model import Model
from priorscope.engine.estimators import Reducer
from priorscope.engine.exact import exact_answer, has_exact_answer
from priorscope.engine.question import Question
from priorscope.numerics.chains import Draws, Effort, Mixing, mixing, with_gradients
from priorscope.numerics.gibbs import sample_gibbs
from priorscope.numerics.laplace import Start, laplace_start, scatter

# Past this many parameters, Hessians and dense preconditioners cost more than they save.
MAX_DENSE = 300
ESTIMATORS = ("auto", "score", "pathwise", "plain")

_GIBBS_EFFORTS = (Effort(1), Effort(4), Effort(16), Effort(128))
_EFFORTS = {
    "exact": (Effort(),),
    "gibbs": _GIBBS_EFFORTS,
    "metropolis": _GIBBS_EFFORTS,
    "hmc": (Effort(1, 0.9), Effort(3, 0.96), Effort(12, 0.98)),
    "nuts": (Effort(1, 0.85), Effort(2, 0.95), Effort(8, 0.99)),
}


class Job(NamedTuple):
    """One round of sampling at one prior."""

    theta: Any
    key: Any  # uint32[2]
    effort: Effort


class Rung(NamedTuple):
    """A sampler and an effort. A prior whose chains fail their diagnostics moves up one."""

    method: str
    effort: Effort


class Stage(NamedTuple):
    """One compiled step: ``fn(job, data, *outputs of the stages named in needs)``."""

    name: str
    identity: tuple[Any, ...]  # all that ``fn`` closes over besides the density
    needs: tuple[str, ...]
    fn: Callable[..., Any]


@dataclass(frozen=True)
class Plan:
    """How a question is answered: with which samplers and estimator, and how many draws in a round."""

    model: Model
    question: Question
    ladder: tuple[Rung, ...]
    estimator: str
    chains: int
    draws: int

    def stages(self, method: str) -> list[Stage]:
        """The stages of one round. Sampling knows no statistic, so every verb shares its compilation."""
        model, question = self.model, self.question
        if method == "exact":
            return [
                Stage(
                    "answer",
                    ("exact", question),
                    (),
                    lambda job, data: exact_answer(model, question, job.theta, data[0]),
                )
            ]
        shape = (self.chains, self.draws)
        tangents = question.directions if self.estimator == "pathwise" else None
        stages = []
        if method != "gibbs" and model.density.size <= MAX_DENSE:
            stages.append(self.search())
        needs = tuple(stage.name for stage in stages)
        stages.append(Stage("sample", (method, *shape, tangents), needs, lambda *args: self._sample(method, *args)))
        return [*stages, self.reduction()] if question.statistics else stages

    def search(self) -> Stage:
        """The stage that finds the modes and starts the chains."""
        return Stage("start", (self.chains,), (), self._start)

    def reduction(self) -> Stage:
        """The stage from draws to an answer."""

        def reduce(job: Job, data: Any, sampled: tuple[Draws, Mixing]) -> Any:
            reducer = Reducer(self.model, self.question, self.estimator)
            return reducer(sampled[0], job.theta, data[0], _stream(job, 2))

        identity = (self.question, self.estimator, self.model.derived, self.chains, self.draws)
        return Stage("answer", identity, ("sample",), reduce)

    def _start(self, job: Job, data: Any) -> Start:
        model, hypers = self.model, self.model.space.unflatten(job.theta)
        return laplace_start(
            lambda z: jnp.stack(model.density.evaluate(z, hypers, data[0])[:2]),
            data[1],
            _stream(job, 0),
            self.chains,
            model.footprint.per_draw,
        )

    def _sample(self, method: str, job: Job, data: Any, start: Start | None = None) -> tuple[Draws, Mixing]:
        model, key = self.model, _stream(job, 1)
        data, origin = data
        hypers, footprint = model.space.unflatten(job.theta), model.footprint.per_draw

        def log_density(z: jax.Array) -> jax.Array:
            return model.density.log_posterior(z, hypers, data)

        # blackjax is imported on demand, as the built-in models do without it.
        if method == "gibbs":
            z, has_rival, tangents = self._gibbs(job, data, key)
            if estimated := model.density.estimated:
                # The prior stands in for the density, and the wall keeps its gradient out of the controls.
                log_density = lambda z: model.density.evaluate(z, hypers, data).log_prior  # noqa: E731
            draws = with_gradients(log_density, z, jnp.array(estimated), footprint)
            draws = draws._replace(has_rival=has_rival, tangents=tangents)
        elif method == "nuts":
            from priorscope.numerics.nuts import sample_nuts

            if start is None:
                offsets = jax.random.uniform(_stream(job, 0), (self.chains, origin.size), minval=-1.0)
                positions = scatter(log_density, origin, offsets, footprint)
            else:
                positions = start.positions
            draws = sample_nuts(log_density, positions, start, key, self.draws, job.effort)
        elif method == "hmc":
            from priorscope.numerics.hmc import sample_hmc

            assert start is not None
            draws = sample_hmc(log_density, start, key, self.draws, job.effort)
        else:
            from priorscope.numerics.metropolis import sample_metropolis

            assert start is not None
            draws = sample_metropolis(log_density, start, key, self.draws, job.effort, footprint)
        if start is not None:
            draws = draws._replace(has_rival=start.has_rival, rival=start.rival.mean)
        return draws, mixing(draws)

    def _gibbs(self, job: Job, data: Any, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array | None]:
        density, space = self.model.density, self.model.space

        def run(hypers: Any) -> tuple[jax.Array, jax.Array]:
            assert density.gibbs is not None
            parameters, has_rival = sample_gibbs(
                density.gibbs, hypers, data, key, self.chains, self.draws, job.effort.thin
            )
            return jax.vmap(jax.vmap(lambda draw: density.unconstrain(draw, hypers, data)))(parameters), has_rival

        if self.estimator != "pathwise":
            return *run(space.unflatten(job.theta)), None

        def follow(amounts: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
            z, has_rival = run(self.question.shift(space, job.theta, amounts))
            return z, (z, has_rival)

        tangents, primal = jax.jacfwd(follow, has_aux=True)(jnp.zeros(len(self.question.directions)))
        return *primal, tangents


def _stream(job: Job, stage: int) -> jax.Array:
    return jax.random.wrap_key_data(job.key + jnp.array([0, stage], jnp.uint32), impl="threefry2x32")


def choose_ladder(model: Model, question: Question, method: str, estimator: str) -> tuple[Rung, ...]:
    """The rungs for ``method``, after checking that it suits the model and the estimator."""
    if estimator not in ESTIMATORS:
        raise unknown("estimator", estimator, ESTIMATORS)
    if method not in ("auto", *_EFFORTS):
        raise unknown("method", method, ("auto", *_EFFORTS))
    gibbs, dense = model.density.gibbs, model.density.size <= MAX_DENSE and not model.density.estimated
    usable = {
        "exact": has_exact_answer(model, question) and estimator == "auto",
        "gibbs": gibbs is not None,
        "hmc": dense,
        "nuts": not model.density.estimated,
        "metropolis": dense,
    }
    chosen = next(name for name in usable if usable[name]) if method == "auto" else method
    if not usable[chosen]:
        options = ", ".join(repr(name) for name in usable if usable[name])
        raise ValueError(f"Method {method!r} is not available for this model and request. Use 'auto' or {options}.")
    if estimator == "pathwise" and not (chosen == "gibbs" and gibbs and gibbs.smooth):
        raise ValueError(
            f"Pathwise derivatives are wrong through an accept/reject step or a discrete draw, and {chosen!r} "
            "has one. Use estimator='score'."
        )
    ladder = [Rung(chosen, effort) for effort in _EFFORTS[chosen]]
    if method == "auto" and chosen == "hmc":
        ladder += [Rung("nuts", effort) for effort in _EFFORTS["nuts"][1:]]
    return tuple(ladder)
