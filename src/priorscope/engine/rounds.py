"""The engine: give every prior in a batch as much effort as it needs, within limits."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import jax
import numpy as np
from tqdm.auto import tqdm

from priorscope.engine.clouds import Clouds
from priorscope.engine.compute import Compute
from priorscope.engine.dispatch import Dispatcher
from priorscope.engine.given import Given
from priorscope.engine.ladder import next_rung
from priorscope.engine.methods import Plan
from priorscope.engine.programs import Pipeline
from priorscope.engine.samplers import Job
from priorscope.engine.tally import DEFERRED, MAX_CHAIN_TIME, OK, Estimates, Precision, Tally

_BLOCK_ENTRIES = 2**22  # of the running sums over a block of priors


def stream_key(seed: int, theta: np.ndarray, rung: int, round_index: int, series: int = 0) -> np.ndarray:
    """The random stream of one round. It depends on the prior and the seed, not on a place in the batch."""
    rung += 1000 * series
    # Adding zero turns -0.0 into 0.0.
    message = f"{seed},{rung},{round_index},".encode() + (theta + 0.0).astype("<f8").tobytes()
    return np.frombuffer(hashlib.blake2b(message, digest_size=8).digest(), "<u4").astype(np.uint32)


class Engine:
    """Answers one plan at any number of priors. Make one with ``engine``."""

    def __init__(self, plan: Plan, seed: int, settings: Compute, pool: ThreadPoolExecutor, bar: tqdm) -> None:
        self.plan, self.seed, self.settings, self.pool, self.bar = plan, seed, settings, pool, bar
        self.dispatcher, self.clouds = Dispatcher(plan, settings, pool), Clouds(self._settle_clouds)

    def beside(self, plan: Plan, bar: tqdm) -> Self:
        """An engine for another plan, on the same threads."""
        return type(self)(plan, self.seed, self.settings, self.pool, bar)

    def prepare(self, jobs: int) -> None:
        """Start compiling the first sampler, so that other work can overlap with it."""
        (method, effort), theta = self.plan.ladder[0], self.plan.model.theta
        if method != "smc":
            self.dispatcher.prepare(self.plan.stages(method), Job(theta, stream_key(0, theta, 0, 0), effort), jobs)

    @property
    def block_length(self) -> int:
        """How many priors to pass to ``evaluate`` at a time so that memory stays flat."""
        question = self.plan.question
        entries = len(question.statistics) * (1 + len(question.directions)) + self.plan.model.space.size
        return int(np.clip(_BLOCK_ENTRIES // entries, 1, 4096))

    def evaluate(self, thetas: np.ndarray, precision: Precision, series: int | Sequence[int] = 0) -> Estimates:
        """Estimates at each row of ``thetas``. A prior that is invalid or fails is marked, and harms no other.

        Fits of one prior in different ``series`` are independent. Each row may have its own.
        """
        return self.climb(thetas, precision, series)[0]

    def sample(self, theta: np.ndarray) -> Given:
        """The draws of one round at one prior."""
        estimates, sampled = self.climb(theta[None], Precision(math.inf), extra=lambda outputs: outputs["sample"])
        draws, mixing = jax.tree.map(lambda array: array[0], sampled)
        method, converged = str(estimates.method[0]), bool(estimates.status[0] == OK)
        return Given(self.plan.model, draws, mixing, method, converged, draws.z)

    def reduce(self, theta: np.ndarray, given: Given) -> Estimates:
        """Estimates from draws that were made earlier."""
        plan, known = self.plan, {"sample": (given.draws, given.mixing)}
        job = Job(theta, stream_key(self.seed, theta, 0, 0), plan.ladder[0].effort, known)
        pipeline = Pipeline(plan.model, [plan.reduction()], job, self.pool)
        return given.estimates(plan.question, pipeline.run([job], lambda outputs: outputs["answer"]))

    def modes(self, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Without sampling: each prior's main posterior mode, NaN if none was found, and whether it has a rival."""
        jobs = [Job(theta, stream_key(self.seed, theta, 0, 0), self.plan.ladder[0].effort) for theta in thetas]
        found = self.dispatcher.run([self.plan.search()], jobs, lambda out: (out["start"].mode, out["start"].has_rival))
        modes, rivals = zip(*(kept for _, kept in found), strict=True)
        return np.concatenate(modes), np.concatenate(rivals)

    def climb(
        self,
        thetas: np.ndarray,
        precision: Precision,
        series: Any = 0,
        *,
        extra: Callable[[Any], Any] = lambda outputs: None,
        defer_smc: bool = False,
    ) -> tuple[Estimates, Any]:
        """Add rounds where precision is short, and move up the ladder where chains have not mixed.

        With ``defer_smc``, a prior that comes to SMC stops there, with the status ``DEFERRED``.
        """
        plan, valid = self.plan, self.plan.model.definition.valid(thetas)
        methods = np.array([rung.method for rung in plan.ladder])
        closed = (methods == "smc") & defer_smc
        if plan.ladder[0].method == "exact":
            precision = Precision(math.inf, max_rounds=1)
        tally, rungs = Tally(len(thetas), plan.question, plan.chains, plan.draws), np.zeros(len(thetas), int)
        wanted, last = np.where(valid & ~closed[0], precision.min_rounds, 0), None
        clouds: dict[int, np.ndarray] = {}
        self.bar.update(int((~valid).sum()))
        streams = np.broadcast_to(series, len(thetas)).tolist()

        def job(prior: int, index: int) -> Job:
            key = stream_key(self.seed, thetas[prior], rungs[prior], index, streams[prior])
            return Job(thetas[prior], key, plan.ladder[rungs[prior]].effort)

        def keep(outputs: dict[str, Any]) -> Any:
            return (outputs.get("answer"), outputs["sample"][1] if "sample" in outputs else None, extra(outputs))

        while (due := wanted - tally.rounds).max() > 0:
            work = [
                (prior, int(tally.rounds[prior]) + more)
                # A chunk takes as long as its slowest prior, so like efforts go together.
                for prior in sorted(np.flatnonzero(due > 0).tolist(), key=rungs.__getitem__)
                for more in range(due[prior])
            ]
            for method in dict.fromkeys(rung.method for rung in plan.ladder):
                mine = [(prior, index) for prior, index in work if plan.ladder[rungs[prior]].method == method]
                jobs = [job(*each) for each in mine]
                if method == "smc" and mine:
                    if new := [prior for prior, index in mine if index == 0]:
                        clouds.update(zip(new, self.clouds.find([job(prior, -1) for prior in new]), strict=True))
                    jobs = [job(prior, index)._replace(given={"cloud": clouds[prior]}) for prior, index in mine]
                stages = plan.stages(method, "given") if jobs else []
                for chunk, (answer, diagnostics, last) in self.dispatcher.run(stages, jobs, keep):  # noqa: B007
                    priors = np.array([prior for prior, _ in mine[chunk]])
                    tally.add(priors, answer, diagnostics)
                    self.bar.update(sum(index == 0 and rungs[prior] == 0 for prior, index in mine[chunk]))
            mixed = tally.mixed()
            wanted = np.where(valid & mixed, tally.rounds_wanted(precision), tally.rounds)
            found, after = tally.mixing, rungs.copy()
            # A density that is not finite gets one more try; poor mixing gets the whole ladder.
            for prior in np.flatnonzero(valid & ~closed[rungs] & (tally.sampled() | (rungs == 0))):
                agree, has_rival = not found.chain_time[prior] > MAX_CHAIN_TIME, bool(found.has_rival[prior] > 0)
                after[prior] = next_rung(
                    plan.ladder, rungs[prior], mixed=mixed[prior], agree=agree, has_rival=has_rival
                )
            retry = (after > rungs) & (after < len(plan.ladder))
            tally.reset(retry)
            rungs[retry], wanted[retry] = after[retry], precision.min_rounds
            wanted[closed[rungs]] = 0
            self.bar.set_postfix_str(f"refining {count}" if (count := int((wanted > tally.rounds).sum())) else "")
        estimates, deferred = tally.estimates(valid, methods[rungs]), valid & closed[rungs]
        self.bar.update(-int((deferred & (rungs > 0)).sum()))
        estimates.status[deferred] = DEFERRED
        return estimates, last

    def _settle_clouds(self, cloud: str, jobs: Sequence[Job]) -> Iterator[Any]:
        def particles(outputs: dict[str, Any]) -> Any:
            return outputs["sample"][0].z, outputs["sample"][0].log_evidence

        for _, found in self.dispatcher.run(self.plan.sampling("smc", cloud), jobs, particles):
            yield from zip(*found, strict=True)
