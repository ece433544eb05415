"""The engine for a set of models: each member's evidence, combined into Bayes factors and probabilities."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special
from tqdm.auto import tqdm

from priorscope.core.checks import within
from priorscope.core.model_set import ModelSet, Subject
from priorscope.core.statistics import LOG_EVIDENCE, Statistic, statistic_units
from priorscope.engine.constants import require_constant_mass, require_normalised
from priorscope.engine.methods import Plan
from priorscope.engine.question import Question
from priorscope.engine.rounds import Engine, stream_key
from priorscope.engine.run import ROUND_CHAINS, ROUND_DRAWS, engine, make_plan
from priorscope.engine.tally import Estimates, Precision, probit_unit_error


@dataclass(frozen=True)
class SetPlan:
    """``members`` holds the plan of each model that is needed, and its own column for each that moves it."""

    model: ModelSet
    question: Question
    members: dict[int, tuple[Plan, dict[int, int]]]
    draws: int
    chains: int = ROUND_CHAINS


def plan_for(
    subject: Subject, question: Question, method: str = "auto", estimator: str = "auto", draws: int = ROUND_DRAWS
) -> Plan | SetPlan:
    """As ``make_plan``, for a model or a set."""
    if not isinstance(subject, ModelSet):
        return make_plan(subject, question, method, estimator, draws=draws)
    members = {}
    for at, (name, model) in enumerate(subject.models.items()):
        if any(at in statistic.models or statistic.kind == "model_probability" for statistic in question.statistics):
            part = subject.space.parts[name]
            own = [
                tuple(entry - part.start for entry in entries if part.start <= entry < part.stop)
                for entries in question.directions
            ]
            asked = Question((LOG_EVIDENCE,), tuple(dict.fromkeys(filter(None, own))), question.covariance)
            places = {entries: column for column, entries in enumerate(asked.directions, 1)}
            moving = {column: places[entries] for column, entries in enumerate(own, 1) if entries}
            with within(name):
                members[at] = make_plan(model, asked, method, estimator, draws=draws), moving
                require_normalised(model)
    return SetPlan(subject, question, members, draws)


def transform(y: np.ndarray, noise: np.ndarray, value: Any, rate: np.ndarray, bend: np.ndarray) -> tuple[Any, Any]:
    """A function of values with gradients (priors, columns), and of their error covariance.

    ``value``, ``rate`` and ``bend`` are the function and its first two derivatives.
    """
    mixing = rate[:, None, None] * np.eye(y.shape[1])
    mixing[:, 1:, 0] = bend[:, None] * y[:, 1:]
    return np.column_stack([value, rate[:, None] * y[:, 1:]]), mixing @ noise @ mixing.swapaxes(1, 2)


@np.errstate(invalid="ignore", over="ignore")
def combine(statistic: Statistic, y: np.ndarray, noise: np.ndarray, log_priors: np.ndarray) -> tuple[Any, Any]:
    """A statistic with its gradient and their covariance, from log evidences shaped (priors, models, columns)."""
    first, *second = statistic.models
    chosen = np.arange(y.shape[1]) == first
    rivals = np.zeros(y.shape[:2])
    if is_odds := statistic.kind in ("model_probability", "log_odds"):
        heights = np.where(chosen, -np.inf, y[..., 0] + log_priors)
        rivals, level = special.softmax(heights, 1), special.logsumexp(heights, 1) - log_priors[first]
    else:
        rivals[:, second], level = 1.0, y[:, second, 0].sum(1)
    used = np.arange(y.shape[1]) if is_odds else list(statistic.models)
    weights, rivals, slopes = (chosen - rivals)[:, used], rivals[:, used], y[:, used, 1:]
    found = np.column_stack([y[:, first, 0] - level, np.einsum("pm,pmc->pc", weights, slopes)])
    mixing = weights[..., None, None] * np.eye(y.shape[2])
    # An error in one rival's evidence also shifts its share in the rivals' gradient.
    mixing[..., 1:, 0] = -rivals[..., None] * (slopes - np.einsum("pm,pmc->pc", rivals, slopes)[:, None])
    covariance = (mixing @ noise[:, used] @ mixing.swapaxes(2, 3)).sum(1)
    if statistic.kind != "model_probability":
        return found, covariance
    chance, against = special.expit(found[:, 0]), special.expit(-found[:, 0])
    return transform(found, covariance, chance, chance * against, chance * against * (against - chance))


class SetEngine:
    """Answers a set's plan at any number of priors, as an ``Engine`` does a model's."""

    def __init__(self, plan: SetPlan, engines: dict[int, Engine]) -> None:
        self.plan, self._engines = plan, engines
        self.block_length = min(each.block_length for each in engines.values())

    def evaluate(self, thetas: np.ndarray, precision: Precision, series: int = 0) -> Estimates:
        question, parts = self.plan.question, list(self.plan.model.space.parts.values())
        shape = (len(thetas), len(parts), 1 + len(question.directions))
        y, noise, runs = np.zeros(shape), np.zeros(shape + shape[2:]), []
        for at, running in self._engines.items():
            model, directions = running.plan.model, running.plan.question.directions
            varied = np.flatnonzero((thetas[:, parts[at]] != model.theta).any(0)).tolist()
            with within(list(self.plan.model.models)[at]):
                require_constant_mass(model, [*varied, *(entry for direction in directions for entry in direction)])
            running.prepare(len(thetas))
        for at, running in self._engines.items():
            moving, own = self.plan.members[at][1], thetas[:, parts[at]]
            columns, sources, units = np.array([0, *moving]), np.array([0, *moving.values()]), None
            if precision.hyper_units is not None:
                np.maximum.at(units := np.zeros(sources.max()), sources[1:] - 1, precision.hyper_units[columns[1:] - 1])
            effort = replace(precision, target=precision.target / np.sqrt(2), hyper_units=units)
            if question.covariance:
                # An emulator takes its fits' errors for independent, so even a model that stays put is fitted anew.
                found = running.evaluate(
                    own, effort, [int(stream_key(0, row, series, 0)[0]) * len(parts) + at for row in thetas]
                )
            else:
                distinct, places = np.unique(own, axis=0, return_inverse=True)
                found = running.evaluate(distinct, effort, series * len(parts) + at).take(places.ravel())
            y[:, at, columns] = found.estimate[:, 0, sources]
            covariance = (
                found.mcse[..., None] ** 2 * np.eye(1 + sources.max()) if found.covariance is None else found.covariance
            )
            noise[:, at, columns[:, None], columns] = covariance[:, 0, sources[:, None], sources]
            runs.append(found)
        combined = [combine(each, y, noise, self.plan.model.log_probabilities) for each in question.statistics]
        estimate, covariance = (np.stack(field, 1) for field in zip(*combined, strict=True))
        mcse, kinds = np.sqrt(np.einsum("pscc->psc", covariance)), [each.kind for each in question.statistics]
        ones = np.ones(estimate.shape[:2])
        unit = statistic_units(kinds, estimate[..., 0], ones)
        unit_error = probit_unit_error(estimate[..., 0], mcse[..., 0], unit) * (np.array(kinds) == "model_probability")
        kept = covariance if question.covariance else None
        return (
            runs[0]
            .with_runs(runs)
            ._replace(estimate=estimate, mcse=mcse, covariance=kept, sd=ones, unit=unit, unit_error=unit_error)
        )


@contextmanager
def engine_for(plan: Plan | SetPlan, **options: Any) -> Iterator[Engine | SetEngine]:
    """As ``engine``, for either kind of plan."""
    if isinstance(plan, Plan):
        with engine(plan, **options) as running:
            yield running
        return
    plans = {at: member for at, (member, _) in plan.members.items()}
    shown = max(plans, key=lambda at: len(plan.members[at][1]))
    with engine(plans[shown], **options) as running:
        silent = tqdm(disable=True)
        yield SetEngine(
            plan, {at: running if at == shown else running.beside(each, silent) for at, each in plans.items()}
        )
