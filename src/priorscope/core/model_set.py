"""Named models as one subject, whose statistics are Bayes factors and model probabilities."""

import copy
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np

from priorscope.core.checks import between, within
from priorscope.core.hypers import HyperSpace
from priorscope.core.inputs import fingerprint
from priorscope.core.labels import choose, quote, split_commas, unknown
from priorscope.core.model import Model, require_model
from priorscope.core.statistics import Kind, Statistic

MAX_MODELS = 256
_FORMS: dict[str, tuple[Kind, int]] = {
    "log_bayes_factor": ("log_bayes_factor", 2),
    "model_probability": ("model_probability", 1),
    "log_evidence": ("log_evidence", 1),
}


def named(members: Any, verb: str) -> dict[str, Any]:
    """A mapping of two or more things by name."""
    if not isinstance(members, Mapping) or not 2 <= len(members) <= MAX_MODELS:
        got = f"{len(members)} of them" if isinstance(members, Mapping) else type(members).__name__
        raise ValueError(f"{verb} needs 2 to {MAX_MODELS} models by name, as in {{'small': a, 'large': b}}; got {got}.")
    if not all(isinstance(name, str) and name for name in members):
        raise TypeError(f"Models are named by strings; got {list(members)}.")
    return dict(members)


def log_prior_probabilities(names: Iterable[str], given: Mapping[str, float] | None) -> np.ndarray:
    """Equal ones by default; given ones need not sum to 1."""
    names = list(names)
    given = dict.fromkeys(names, 1.0) if given is None else given
    if not isinstance(given, Mapping) or given.keys() != set(names):
        raise ValueError(f"probabilities must give a number for each of {names}; got {given!r}.")
    weights = np.array([between(given[name], f"probabilities[{name!r}]", 0) for name in names])
    return np.log(weights / weights.sum())


def require_same_outcomes(models: Mapping[str, Model]) -> None:
    """Models are comparable only if they explain the same numbers. Their order does not matter to the evidence."""
    outcomes = {name: model.outcomes().observed for name, model in models.items()}
    known = {name: observed[~np.isnan(observed)] for name, observed in outcomes.items() if observed is not None}
    for (one, first), (other, second) in zip(known.items(), list(known.items())[1:], strict=False):
        if first.size != second.size or not np.allclose(np.sort(first), np.sort(second), 1e-6, 0):
            sizes = f"{first.size:,} and {second.size:,} of them" if first.size != second.size else "with other values"
            raise ValueError(
                f"{one!r} and {other!r} explain different outcomes ({sizes}), so they cannot be compared. Fit both to "
                "the same rows, and to the same transformation of the response. With fewer lags, start later."
            )


def _has_default_spread(model: Model) -> bool:
    scales = np.array([owner.endswith(".scale") for owner in model.space.owners], bool)
    return model.definition.domains_complete and bool(np.any(scales & (model.theta == model.definition.theta)))


class _SetSpace(HyperSpace):
    """``a:beta.scale`` is model a's alone, and ``beta.scale`` that of every model that has one."""

    def __init__(self, spaces: Mapping[str, HyperSpace]) -> None:
        super().__init__(
            [
                (replace(block, name=f"{member}:{name}"), space.domains[name])
                for member, space in spaces.items()
                for name, block in space.blocks.items()
            ]
        )
        edges = np.cumsum([0, *(space.size for space in spaces.values())])
        self._spaces, self.parts = spaces, {name: slice(*edges[at : at + 2]) for at, name in enumerate(spaces)}

    def _holders(self, label: str) -> dict[str, str]:
        """The label in the terms of each model that it applies to."""
        member, _, rest = str(label).partition(":")
        candidates = {member.strip(): rest} if member.strip() in self._spaces else dict.fromkeys(self._spaces, label)
        holders = {}
        for name, own in candidates.items():
            try:
                self._spaces[name].indices(own)
            except ValueError:
                continue
            holders[name] = own
        if not holders:
            raise unknown("hyperparameter", label, [*self.blocks, *self.labels])
        return holders

    def indices(self, label: str) -> np.ndarray:
        places = [
            self.parts[name].start + self._spaces[name].indices(own) for name, own in self._holders(label).items()
        ]
        return np.concatenate(places)

    def columns(
        self, theta: np.ndarray, units: np.ndarray, labels: Iterable[str] | None
    ) -> dict[str, tuple[tuple[int, ...], bool]]:
        """For a Jacobian: the entries that each label moves, and whether it stays out of the rankings.

        By default, priors that are within a unit of each other are ranked as one, as their own effects mostly cancel.
        """
        shared: dict[str, list[int]] = {}
        for name, space in self._spaces.items():
            for at, label in enumerate(space.labels, self.parts[name].start):
                shared.setdefault(label, []).append(at)
        found = {
            label: (tuple(entries), bool(np.ptp(theta[entries]) > units[entries].min()))
            for label, entries in shared.items()
        }
        owner = {at: label for label, entries in shared.items() for at in entries}
        if labels is None:
            return found | {self.labels[at]: ((at,), not found[owner[at]][1]) for at in range(self.size)}
        chosen = {}
        for label in labels:
            alone = str(label).partition(":")[0].strip() in self._spaces
            for at in self.indices(label).tolist():
                chosen[self.labels[at] if alone else owner[at]] = ((at,) if alone else found[owner[at]][0], False)
        return chosen

    def assign(self, theta: np.ndarray, changes: Mapping[str, Any]) -> np.ndarray:
        if not isinstance(changes, Mapping):
            return super().assign(theta, changes)
        theta, holders = theta.copy(), {label: self._holders(label) for label in changes}
        for name, space in self._spaces.items():
            # One model's own label refines a shared one.
            for shared in (True, False):
                mine = {
                    own[name]: changes[label]
                    for label, own in holders.items()
                    if name in own and (own[name] == label) == shared
                }
                with within(name):
                    theta[..., self.parts[name]] = space.assign(theta[..., self.parts[name]], mine)
        return theta


@dataclass(frozen=True)
class _Description:
    """What the analyses read from a model's definition."""

    title: str
    parameterisation: tuple[str, ...]
    notes: tuple[str, ...]
    data_hash: str
    structural: frozenset[str]
    members: Mapping[str, tuple[Model, slice]]

    def fault(self, theta: np.ndarray) -> str | None:
        faults = ((name, model.definition.fault(theta[part])) for name, (model, part) in self.members.items())
        return next((f"in {name}, {fault}" for name, fault in faults if fault), None)


class ModelSet:
    """Rival models of the same data. Verbs take a plain mapping too; make one of these to set ``probabilities``.

    Parameters
    ----------
    models
        Models by name.
    probabilities
        Each model's prior probability, by name. They are equal by default.
    """

    def __init__(self, models: Mapping[str, Model], probabilities: Mapping[str, float] | None = None) -> None:
        self.models = {name: require_model(model, repr(name)) for name, model in named(models, "A set").items()}
        self.log_probabilities = log_prior_probabilities(self.models, probabilities)
        self.space = _SetSpace({name: model.space for name, model in self.models.items()})
        self.theta = np.concatenate([model.theta for model in self.models.values()])
        definitions = {name: model.definition for name, model in self.models.items()}
        notes = [f"{name}: {note}" for name, each in definitions.items() for note in each.notes]
        if vague := [name for name, model in self.models.items() if _has_default_spread(model)]:
            notes.append(
                f"Default priors are vague on purpose, and in use in {', '.join(vague)}. A Bayes factor falls without "
                "end as a prior widens, so set the scales that differ between the models, or vary them."
            )
        if probabilities is not None:
            shares = zip(self.models, np.exp(self.log_probabilities), strict=True)
            notes.append(f"Prior model probabilities: {', '.join(f'{name} {share:.3g}' for name, share in shares)}.")
        self.definition = _Description(
            f"the models {', '.join(self.models)}",
            tuple(
                f"{name}: {law}" for name, each in definitions.items() for law in (each.title, *each.parameterisation)
            ),
            tuple(notes),
            fingerprint([each.data_hash for each in definitions.values()]),
            frozenset(f"{name}:{hyper}" for name, each in definitions.items() for hyper in each.structural),
            {name: (model, self.space.parts[name]) for name, model in self.models.items()},
        )

    def with_prior(self, changes: Mapping[str, Any]) -> Self:
        """A new set with these hyperparameters. A label without a model's name sets every model that has it."""
        changed = copy.copy(self)
        changed.theta = self.space.assign(self.theta, changes)
        if fault := self.definition.fault(changed.theta):
            raise ValueError(f"The prior is not valid: {fault}.")
        changed.models = {name: model.at(changed.theta[self.space.parts[name]]) for name, model in self.models.items()}
        return changed

    def hyper_units(self) -> np.ndarray:
        return np.concatenate([model.hyper_units() for model in self.models.values()])

    def statistics(self, requests: str | Iterable[str] | None = None) -> tuple[Statistic, ...]:
        """Parse statistics. The default is each model's probability, and its Bayes factor against the later ones."""
        for name, model in self.models.items():
            if quote(name) != name or ":" in name:
                raise ValueError(f"The name {name!r} cannot stand in a label. Leave out commas, colons, < and >.")
            with within(name):
                model.statistics("log_evidence")
        require_same_outcomes(self.models)
        if requests is None:
            requests = [f"log_bayes_factor({one},{other})" for one, other in combinations(self.models, 2)]
            requests = requests[: max(len(self.models) - 1, 6)] + [f"model_probability({name})" for name in self.models]
        found = tuple(map(self._parse, dict.fromkeys([requests] if isinstance(requests, str) else requests)))
        if not found:
            raise ValueError("No statistics were given. Name at least one, such as model_probability(<name>).")
        return found

    def _parse(self, request: str) -> Statistic:
        call = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", str(request), re.DOTALL)
        if not call or call[1] not in _FORMS or len(names := split_commas(call[2])) != _FORMS[call[1]][1]:
            one, other, *_ = self.models
            raise ValueError(
                f"Cannot read {request!r} as a statistic of several models. Write log_bayes_factor({one},{other}), "
                f"model_probability({one}) or log_evidence({one}); for a posterior statistic, pass one model."
            )
        places = choose(names, list(self.models), "model")
        if len(set(places)) < len(places):
            raise ValueError(f"{request!r} compares a model with itself. Name two.")
        return Statistic(request, _FORMS[call[1]][0], models=tuple(places))

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {model!r}" for name, model in self.models.items())


Subject = Model | ModelSet


def as_subject(subject: Any, verb: str) -> Subject:
    """A model, or a set made from a mapping of named models."""
    if isinstance(subject, Mapping):
        return ModelSet(subject)
    return subject if isinstance(subject, ModelSet) else require_model(subject, verb)
