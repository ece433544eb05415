"""What all linear Gaussian state space models share.

The filter integrates the states out, so the general samplers see only a few parameters and a smooth density. Each
posterior draw then carries one exact draw of the states as a quantity.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from priorscope.core.dates import Series
from priorscope.core.definition import Definition
from priorscope.core.density import Arrays, Evaluation, FunctionDensity
from priorscope.core.inputs import fingerprint
from priorscope.core.labels import Block
from priorscope.core.model import Model
from priorscope.core.runtime import float64, once
from priorscope.models._families import Priors, PriorSpace, read_priors
from priorscope.models._forecast import with_forecast
from priorscope.models._state_space.periods import Build, Read, Sample, period_outcomes, values_or_gaps
from priorscope.models._written import read_values
from priorscope.numerics import kalman
from priorscope.numerics.chains import FEW_PARAMETERS
from priorscope.numerics.condensed import condensed
from priorscope.numerics.seeding import key_of
from priorscope.numerics.state_moments import state_moments

MAX_STATES = 200
MAX_WORK = 2**25  # periods times states squared times parameters: the numbers that a Hessian keeps


class Path(NamedTuple):
    """A quantity that holds one state through time, or the states from ``first`` on that have these names."""

    name: str
    first: int
    names: tuple[str, ...] | None = None

    def of(self, states: jax.Array) -> jax.Array:
        return states[:, self.first] if self.names is None else states[:, self.first :][:, : len(self.names)].T


class Structure(NamedTuple):
    """A model without its numbers. Equal structures share their compiled programs."""

    build: Build
    paths: tuple[Path, ...]
    reduced: Build | None = None  # the same likelihood from fewer states
    extras: Callable[[Arrays, Sample], Arrays] | None = None  # further quantities
    scalar: bool = False  # whether there is one state, one series and nothing to solve


class StateSpace(Model):
    """A linear Gaussian state space model. Besides all that a model does, it filters and smooths."""

    _structure: Structure
    _series: Series

    def _read_parameters(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return read_values(given, {name: self.quantities[name].shape for name in self.density.shapes}, "parameters")

    @float64()
    def smooth(self, parameters: Mapping[str, Any]) -> xr.Dataset:
        """The Kalman filter and smoother at one value of the parameters.

        Returns
        -------
        ``filtered_mean``, ``filtered_sd``, ``smoothed_mean`` and ``smoothed_sd`` (period, state), and each period's
        ``log_likelihood`` given the past.
        """
        moments, terms = _smoother(self._structure.build)(self._read_parameters(parameters), self.data)
        if not np.isfinite(terms).all():
            raise ValueError("The likelihood is zero at these parameters, so there are no states to report.")
        names = [name for path in self._structure.paths for name in path.names or [path.name]]
        arrays = {key: (("period", "state"), array[:, : len(names)]) for key, array in moments._asdict().items()}
        coords = {"period": list(self._series.labels), "state": names}
        return xr.Dataset(arrays | {"log_likelihood": ("period", terms)}, coords)


_DIFFUSE = (
    "A diffuse start is an improper prior, so there is no evidence. Give the first states a proper prior: "
    "build the model with diffuse=False."
)


@lru_cache(maxsize=32)
def _smoother(build: Build) -> Callable[..., Any]:
    def run(parameters: Arrays, sample: Sample) -> Any:
        problem = build(parameters, sample).problem(sample.y)
        return state_moments(*problem), kalman.log_likelihood(*problem)

    return once(run)


class _LatentDensity(FunctionDensity):
    """The states' noise is seeded by z. The parameters would not do, as they move with a uniform prior's bounds."""

    normalised = True

    def __init__(self, structure: Structure, priors: Priors) -> None:
        @partial(condensed, tiny=structure.scalar)
        def total(parameters: Arrays, sample: Sample) -> jax.Array:
            form = (structure.reduced or structure.build)(parameters, sample)
            return kalman.log_likelihood(*form.problem(sample.y)).sum()

        def log_likelihood(parameters: Arrays, sample: Sample) -> jax.Array:
            value = total({name: jnp.asarray(parameters[name], float) for name in priors.shapes}, sample)
            return jnp.where(value > -np.inf, value, -np.inf)  # never NaN

        parts = (priors.log_terms, log_likelihood, priors.free_shapes, priors.supports())
        super().__init__(*parts, spreads=priors.spreads, draw_prior=priors.draw)
        self.weighed_in_batches = self.size <= FEW_PARAMETERS
        self._states = jax.jit(partial(_states, structure))

    def values(self, z: jax.Array, hypers: Arrays, data: Sample, seed: jax.Array) -> Arrays:
        parameters = self._bare(z, hypers, data).values
        return parameters | self._states(parameters, data, seed)

    def _evaluate(self, z: jax.Array, hypers: Arrays, data: Sample) -> Evaluation:
        return self._bare(z, hypers, data)._replace(values=self.values(z, hypers, data, z))


def _states(structure: Structure, parameters: Arrays, sample: Sample, seed: jax.Array) -> Arrays:
    form = structure.build(parameters, sample)
    draw, mean = kalman.draw_and_mean(*form.problem(sample.y), form.noise(key_of(seed), sample.y))
    both = {"": draw, "_mean": mean}
    paths = {path.name + suffix: path.of(states) for path in structure.paths for suffix, states in both.items()}
    return paths | (structure.extras(parameters, sample) if structure.extras else {})


_density = lru_cache(maxsize=32)(_LatentDensity)


class Setup(NamedTuple):
    """The parameters' priors, read and checked, and the values that searches start from."""

    priors: Priors
    blocks: dict[str, Block]
    space: PriorSpace
    theta: np.ndarray
    start: dict[str, np.ndarray]


def read_setup(parameters: Any, prior: Any, init: Any = None, blocks: Sequence[Block] = ()) -> Setup:
    """``init`` holds starting values; the others are typical of their priors."""
    priors, named, hypers = read_priors(parameters, blocks)
    space = PriorSpace(priors, named)
    theta = space.assign(space.flatten(hypers), {} if prior is None else prior)
    if fault := space.fault(theta):
        raise ValueError(f"The prior is not valid: {fault}.")
    start = read_values({} if init is None else init, priors.shapes, "init", priors.typical(space.unflatten(theta)))
    return Setup(priors.with_knees(space.unflatten(theta)), named, space, theta, start)


def check_size(periods: int, states: int, setup: Setup) -> None:
    count = sum(map(math.prod, setup.priors.shapes.values()))
    if not 0 < states <= MAX_STATES:
        raise ValueError(f"The model has {states:,} states; there must be 1 to {MAX_STATES}.")
    if periods * states**2 * count > MAX_WORK:
        raise ValueError(
            f"{periods:,} periods times {states}² states times {count} parameters is over the limit of {MAX_WORK:,}. "
            "Use fewer periods or states."
        )


def check_filter(build: Build, setup: Setup, series: Series, sample: Sample, invalid: Callable[..., str]) -> None:
    """Refuse a user's system that cannot explain the data at the start. ``invalid(form)`` says why it is NaN."""

    def run(parameters: Arrays, sample: Sample) -> Any:
        form = build(parameters, sample)
        return form, kalman.kalman_filter(*form.problem(sample.y))[1]

    form, updates = once(run)(setup.start, sample)
    if not all(np.isfinite(array).all() for array in jax.tree.leaves(form)):
        at = ", ".join(f"{name} = {np.round(value, 4)}" for name, value in setup.start.items())
        raise ValueError(f"{invalid(form)} at the starting values ({at}). Mend the model, or give others with init=.")
    spent = np.zeros(sample.y.shape, bool) if form.system.diffuse is None else updates.diffuse_precision > 0
    if (determined := ~np.isnan(sample.y) & (updates.precision == 0) & ~spent).any():
        period, column = np.argwhere(determined)[0].tolist()
        raise ValueError(
            f"The model is singular: it predicts {series.names[column]!r} in {series.labels[period]} without error. "
            "Add a shock or measurement noise, or leave that series out."
        )
    if form.system.diffuse is not None and spent.sum() < form.system.diffuse.shape[1]:
        raise ValueError(
            f"The data determine only {spent.sum()} of the {form.system.diffuse.shape[1]} diffuse states. "
            "Give the others a proper start."
        )


@float64()
def assemble_latent[M: StateSpace](
    cls: type[M],
    title: str,
    structure: Structure,
    setup: Setup,
    series: Series,
    sample: Sample,
    *,
    diffuse: bool,
    forecast: Any = 0,
    read: Read | None = None,
    extras: Sequence[Block] = (),
    notes: Sequence[str] = (),
) -> M:
    """The model. Its states and ``extras`` are minor quantities; ``read`` is needed if the sample has an ``x``."""
    labels = series.labels
    minor = {block.name: block for block in extras} | {
        path.name + suffix: Block(path.name + suffix, (labels,) if path.names is None else (path.names, labels))
        for path in structure.paths
        for suffix in ("", "_mean")
    }
    for name in minor.keys() & setup.blocks.keys():
        raise ValueError(f"The name {name!r} is taken by a quantity. Call the parameter something else.")
    density = _density(structure, setup.priors)
    origin = density.locate(setup.start, setup.space.unflatten(setup.theta), sample)
    for name, array in density.split(origin).items():
        family, free = setup.priors.families[name], np.asarray(array)
        if not np.isfinite(free).all() or (np.abs(free).max() > 35 and family.rule and not family.is_matrix):
            raise ValueError(f"init[{name!r}] = {setup.start[name]} is not strictly inside its prior's support.")
    outcomes = period_outcomes(
        structure.reduced or structure.build,
        series,
        sample,
        read or (lambda frame: (values_or_gaps(frame, series.names), None)),
    )
    laws = [*setup.priors.laws(), *["The diffuse states start from a flat prior"] * diffuse]
    parts = (setup.space, setup.theta, origin, setup.blocks | minor, fingerprint(sample[:2]), tuple(laws), outcomes)
    definition = Definition(
        title, density, sample, *parts, frozenset(minor), notes=tuple(notes), domains_complete=True, proper=True
    )
    model = cls.from_definition(replace(definition, no_evidence=_DIFFUSE * diffuse))
    model._structure, model._series = structure, series
    return with_forecast(model, forecast)
