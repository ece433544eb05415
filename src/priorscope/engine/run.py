"""The engine: give every prior in a batch as much effort as it needs, within limits."""

import hashlib
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from priorscope.core.checks import whole_number
from priorscope.core.model import Model
from priorscope.core.runtime import float64
from priorscope.engine.given import Given
from priorscope.engine.ladder import APPROXIMATIONS, choose_ladder, next_rung
from priorscope.engine.methods import Plan, Stage
from priorscope.engine.programs import Pipeline, cores, workers
from priorscope.engine.question import Question
from priorscope.engine.samplers import Job
from priorscope.engine.tally import MAX_CHAIN_TIME, OK, Estimates, Precision, Tally
from priorscope.numerics.batching import STEP_ENTRIES
from priorscope.numerics.chains import OVERSAMPLING

# One round of sampling. More precision means more rounds of the same compiled program.
ROUND_CHAINS, ROUND_DRAWS = 8, 256
MAX_DRAW_ENTRIES = 2**28  # draws times parameters or statistics, for one prior
MAX_JACOBIAN_ENTRIES = 2**22
MAX_BRIDGED = 1000  # parameters; half a round's draws must fit a covariance
_BLOCK_ENTRIES = 2**22  # of the running sums over a block of priors


def make_plan(
    model: Model,
    question: Question,
    method: str = "auto",
    estimator: str = "auto",
    chains: int = ROUND_CHAINS,
    draws: int = ROUND_DRAWS,
) -> Plan:
    """Choose the samplers, and refuse a request that is too large before anything is allocated."""
    ladder = choose_ladder(model, question, method, estimator)
    statistics, columns = len(question.statistics), 1 + len(question.directions)
    if statistics * columns > MAX_JACOBIAN_ENTRIES:
        raise ValueError(
            f"{statistics:,} statistics by {columns - 1:,} hyperparameters is more than the limit of "
            f"{MAX_JACOBIAN_ENTRIES:,} entries. Name fewer statistics or hyperparameters."
        )
    needs_normal = question.select("log_evidence") and not (model.density.closed_form and question.evidence == "auto")
    if needs_normal and not model.density.indicators and model.density.size > MAX_BRIDGED:
        raise ValueError(
            f"The evidence is estimated against a normal with a full covariance, for up to {MAX_BRIDGED:,} parameters. "
            f"This model has {model.density.size:,}."
        )
    copies = columns if estimator == "pathwise" else OVERSAMPLING if method in ("importance", *APPROXIMATIONS) else 1
    width = max(model.density.size * copies, statistics, columns)
    if chains * draws * width > MAX_DRAW_ENTRIES:
        raise ValueError(
            f"{chains * draws:,} draws of {width:,} numbers each would take {chains * draws * width / 2**27:,.1f} GB; "
            f"the limit is {MAX_DRAW_ENTRIES / 2**27:g} GB. Ask for fewer draws, statistics or hyperparameters."
        )
    return Plan(model, question, ladder, "score" if estimator == "auto" else estimator, chains, draws)


def stream_key(seed: int, theta: np.ndarray, rung: int, round_index: int, series: int = 0) -> np.ndarray:
    """The random stream of one round. It depends on the prior and the seed, not on a place in the batch."""
    rung += 1000 * series
    # Adding zero turns -0.0 into 0.0.
    message = f"{seed},{rung},{round_index},".encode() + (theta + 0.0).astype("<f8").tobytes()
    return np.frombuffer(hashlib.blake2b(message, digest_size=8).digest(), "<u4").astype(np.uint32)


def rounds_for(draws: int | None, default: Precision) -> Precision:
    """``default``, or a fixed effort of at least ``draws`` draws per prior."""
    if draws is None:
        return default
    rounds = math.ceil(whole_number(draws, "draws", 1, 10**8) / (ROUND_CHAINS * ROUND_DRAWS))
    return Precision(default.target, min_rounds=rounds, max_rounds=rounds)


class Engine:
    """Answers one plan at any number of priors. Make one with ``engine``."""

    def __init__(self, plan: Plan, seed: int, batch_size: int | None, pool: ThreadPoolExecutor, bar: tqdm) -> None:
        self.plan, self.pool, self.bar = plan, pool, bar
        self._seed, self._batch_size = seed, batch_size
        self._pipelines: dict[tuple[Any, ...], Pipeline] = {}

    def beside(self, plan: Plan, bar: tqdm) -> "Engine":
        """An engine for another plan, on the same threads."""
        return Engine(plan, self._seed, self._batch_size, self.pool, bar)

    def prepare(self, jobs: int) -> None:
        """Start compiling the first sampler, so that other work can overlap with it."""
        (method, effort), theta = self.plan.ladder[0], self.plan.model.theta
        if method != "smc":
            self._pipeline(
                self.plan.stages(method), Job(theta, stream_key(0, theta, 0, 0), effort), self._chunk_size(jobs)
            )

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
        return self._climb(thetas, precision, lambda outputs: None, series)[0]

    def sample(self, theta: np.ndarray) -> Given:
        """The draws of one round at one prior."""
        estimates, sampled = self._climb(theta[None], Precision(math.inf), lambda outputs: outputs["sample"])
        draws, mixing = jax.tree.map(lambda array: array[0], sampled)
        method, converged = str(estimates.method[0]), bool(estimates.status[0] == OK)
        return Given(self.plan.model, draws, mixing, method, converged, draws.z)

    def reduce(self, theta: np.ndarray, given: Given) -> Estimates:
        """Estimates from draws that were made earlier."""
        plan, known = self.plan, {"sample": (given.draws, given.mixing)}
        job = Job(theta, stream_key(self._seed, theta, 0, 0), plan.ladder[0].effort, known)
        pipeline = Pipeline(plan.model, [plan.reduction()], job, 1, self.pool)
        tally = Tally(1, plan.question, plan.chains, plan.draws)
        answer = pipeline.run([job], lambda outputs: outputs["answer"])
        tally.add(np.zeros(1, int), answer, jax.tree.map(np.atleast_1d, given.mixing))
        return tally.estimates(np.ones(1, bool), np.array([given.method]), np.array([given.converged]))

    def modes(self, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Without sampling: each prior's main posterior mode, NaN if none was found, and whether it has a rival."""
        jobs = [Job(theta, stream_key(self._seed, theta, 0, 0), self.plan.ladder[0].effort) for theta in thetas]
        pipeline = Pipeline(self.plan.model, [self.plan.search()], jobs[0], 1, self.pool)

        def search(job: Job) -> Any:
            return pipeline.run([job], lambda outputs: (outputs["start"].mode, outputs["start"].has_rival))

        modes, rivals = zip(*self.pool.map(search, jobs), strict=True)
        return np.concatenate(modes), np.concatenate(rivals)

    def _climb(
        self, thetas: np.ndarray, precision: Precision, extra: Callable[[Any], Any], series: int | Sequence[int] = 0
    ) -> tuple[Estimates, Any]:
        """Add rounds where precision is short, and move up the ladder where chains have not mixed."""
        plan, definition = self.plan, self.plan.model.definition
        valid = plan.model.space.valid(thetas)
        if not definition.domains_complete:
            valid[valid] = [definition.fault(theta) is None for theta in thetas[valid]]
        if plan.ladder[0].method == "exact":
            precision = Precision(math.inf, max_rounds=1)
        tally, rungs = Tally(len(thetas), plan.question, plan.chains, plan.draws), np.zeros(len(thetas), int)
        wanted, last = np.where(valid, precision.min_rounds, 0), None
        clouds: dict[int, np.ndarray] = {}
        self.bar.update(int((~valid).sum()))
        streams = np.broadcast_to(series, len(thetas)).tolist()

        def job(prior: int, index: int) -> Job:
            key = stream_key(self._seed, thetas[prior], rungs[prior], index, streams[prior])
            return Job(thetas[prior], key, plan.ladder[rungs[prior]].effort)

        def keep(outputs: dict[str, Any]) -> Any:
            return (outputs.get("answer"), outputs["sample"][1] if "sample" in outputs else None, extra(outputs))

        while (due := wanted - tally.rounds).max() > 0:
            work = [
                (prior, int(tally.rounds[prior]) + more)
                for prior in np.flatnonzero(due > 0).tolist()
                for more in range(due[prior])
            ]
            for method in dict.fromkeys(rung.method for rung in plan.ladder):
                mine = [(prior, index) for prior, index in work if plan.ladder[rungs[prior]].method == method]
                jobs = [job(*each) for each in mine]
                if method == "smc" and mine:
                    if new := [prior for prior, index in mine if index == 0]:
                        clouds.update(zip(new, self._clouds.find([job(prior, -1) for prior in new]), strict=True))
                    jobs = [job(prior, index)._replace(given={"cloud": clouds[prior]}) for prior, index in mine]
                stages = plan.stages(method, "given") if jobs else []
                for chunk, (answer, diagnostics, last) in self._dispatch(stages, jobs, keep):  # noqa: B007
                    priors = np.array([prior for prior, _ in mine[chunk]])
                    tally.add(priors, answer, diagnostics)
                    self.bar.update(sum(index == 0 and rungs[prior] == 0 for prior, index in mine[chunk]))
            mixed = tally.mixed()
            wanted = np.where(valid & mixed, tally.rounds_wanted(precision), tally.rounds)
            found, after = tally.mixing, rungs.copy()
            # A density that is not finite gets one more try; poor mixing gets the whole ladder.
            for prior in np.flatnonzero(valid & (tally.sampled() | (rungs == 0))):
                agree, has_rival = not found.chain_time[prior] > MAX_CHAIN_TIME, bool(found.has_rival[prior] > 0)
                after[prior] = next_rung(
                    plan.ladder, rungs[prior], mixed=mixed[prior], agree=agree, has_rival=has_rival
                )
            retry = (after > rungs) & (after < len(plan.ladder))
            tally.reset(retry)
            rungs[retry], wanted[retry] = after[retry], precision.min_rounds
            self.bar.set_postfix_str(f"refining {count}" if (count := int((wanted > tally.rounds).sum())) else "")
        return tally.estimates(valid, np.array([rung.method for rung in plan.ladder])[rungs]), last

    @cached_property
    def _clouds(self) -> Any:
        from priorscope.engine.clouds import Clouds

        def particles(outputs: dict[str, Any]) -> Any:
            return outputs["sample"][0].z, outputs["sample"][0].log_evidence

        def settle(cloud: str, jobs: Sequence[Job]) -> Iterator[Any]:
            for _, found in self._dispatch(self.plan.sampling("smc", cloud), jobs, particles):
                yield from zip(*found, strict=True)

        return Clouds(settle)

    def _pipeline(self, stages: list[Stage], example: Job, size: int) -> Pipeline:
        if (key := (size, *(stage.identity for stage in stages))) not in self._pipelines:
            self._pipelines[key] = Pipeline(self.plan.model, stages, example, size, self.pool)
        return self._pipelines[key]

    def _dispatch(
        self, stages: list[Stage], jobs: Sequence[Job], keep: Callable[[Any], Any]
    ) -> Iterator[tuple[slice, Any]]:
        """Run jobs in chunks, in order, with only a few chunks in flight."""
        if not jobs:
            return
        size = self._chunk_size(len(jobs))
        pipeline = self._pipeline(stages, jobs[0], size)
        limit = 8 * cores() if jax.default_backend() == "cpu" else 2
        flying: deque[tuple[slice, Future[Any]]] = deque()
        for start in range(0, len(jobs), size):
            chunk = slice(start, start + size)
            flying.append((chunk, self.pool.submit(pipeline.run, jobs[chunk], keep)))
            while flying and (len(flying) >= limit or chunk.stop >= len(jobs)):
                done, future = flying.popleft()
                yield done, future.result()

    def _chunk_size(self, jobs: int) -> int:
        """Priors per compiled call. A CPU core is kept busy by one prior's chains; a GPU needs many priors."""
        if self._batch_size:
            return self._batch_size
        if jax.default_backend() == "cpu":
            return 1
        plan = self.plan
        draws, question = plan.chains * plan.draws, plan.question
        held = draws * (plan.model.density.size + 3 * len(question.statistics) + len(question.directions))
        working = min(STEP_ENTRIES, draws * plan.model.footprint.per_draw)
        memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**33)
        # Powers of four keep the number of compiled sizes small.
        fits = 4 ** int(math.log(max(memory / (64 * (held + working)), 1), 4))
        return min(fits, 4 ** math.ceil(math.log(max(jobs, 16), 4)), 4096)


@contextmanager
def engine(
    plan: Plan, *, seed: int, progress: bool | None, title: str, total: int | None = None, batch_size: int | None = None
) -> Iterator[Engine]:
    """An engine with its threads and its progress bar, which by default shows on a terminal or in a notebook."""
    seed = whole_number(seed, "seed", 0, 2**64)
    batch_size = None if batch_size is None else whole_number(batch_size, "batch_size", 1, 2**16)
    hidden = None if progress is None else not progress
    with float64(), workers() as pool, tqdm(total=total, desc=title, unit="prior", disable=hidden, leave=False) as bar:
        yield Engine(plan, seed, batch_size, pool, bar)
