"""``from_numpyro``: find a NumPyro model's parameters and hyperparameters."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from priorscope.core.dataflow import Dataflow
from priorscope.core.definition import (
    Coords,
    Definition,
    check_start,
    declared_domain,
    infer_domain,
    labelled_block,
    lay_out,
    support_pattern,
)
from priorscope.core.density import Arrays
from priorscope.core.hypers import REAL, Domain, as_floats
from priorscope.core.inputs import Rebuild, blaming_pandas, fingerprint, non_finite, with_traced_data
from priorscope.core.labels import Pattern, unknown
from priorscope.core.model import Model
from priorscope.core.numpyro_import.arguments import arguments_of, moment
from priorscope.core.numpyro_import.density import NumPyroDensity, Program, Site, is_latent, site_log_prob
from priorscope.core.numpyro_import.noncentred import noncentred_sites
from priorscope.core.numpyro_import.outcomes import NumPyroOutcomes
from priorscope.core.runtime import float64, once

# Larger deterministic sites, such as fitted values, are quantities but not default statistics.
MAX_HEADLINE_SIZE = 100
_LOCATION_SCALE = (dist.Normal, dist.StudentT, dist.Cauchy, dist.Laplace, dist.Logistic)


@float64()
def from_numpyro(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    hypers: Mapping[str, Any] | None = None,
    exclude: Iterable[str] = (),
    *,
    constraints: Mapping[str, Any] | None = None,
    coords: Coords | None = None,
) -> Model:
    """Make a model from an unchanged NumPyro model.

    Each constant argument of a latent site's distribution becomes a hyperparameter, ``<site>.<argument>``,
    in the shape in which it was written. Deterministic sites become quantities.

    Parameters
    ----------
    fn, args, kwargs
        The model and what you would pass to ``MCMC.run``.
    hypers
        Keyword arguments of ``fn`` that are hyperparameters, with their baseline values. Distribution
        arguments computed from them are not counted again.
    exclude
        Sites whose arguments stay fixed.
    constraints
        NumPyro constraints for the names in ``hypers``. Without one, the valid range is inferred from
        how the density responds to the name.
    coords
        Names along each axis of a site, such as ``{"beta": ["Intercept", "lotsize"]}``.
    """
    if not callable(fn):
        raise TypeError(f"fn must be a NumPyro model function; got {fn!r}.")
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, such as args=(x,); got {type(args).__name__}.")
    kwargs, constraints, coords = dict(kwargs or {}), constraints or {}, coords or {}
    keywords = {name: as_floats(value, f"hypers[{name!r}]") for name, value in (hypers or {}).items()}
    _check_call(fn, args, kwargs | keywords)

    def build(arrays: list[np.ndarray], rebuild: Rebuild) -> tuple[Program, list[np.ndarray], _Survey]:
        program = Program(fn, rebuild, tuple(keywords))
        return program, arrays, _survey(program, keywords, arrays)

    with blaming_pandas(args=args, kwargs=kwargs):
        program, data, survey = with_traced_data((tuple(args), kwargs), build)
    excluded = [exclude] if isinstance(exclude, str) else list(exclude)
    for kind, names, known in (
        ("site in exclude:", excluded, survey.shapes),
        ("name in constraints:", constraints, keywords),
        ("site in coords:", coords, survey.shapes | keywords),
    ):
        for name in set(names) - known.keys():
            raise unknown(kind, name, known)

    density = NumPyroDensity(program, {name: free.shape for name, free in survey.start.items()}, survey.prior_factors)
    start = np.concatenate([free.reshape(-1) for free in survey.start.values()])
    found = {name: value for name, value in survey.constants.items() if name.rpartition(".")[0] not in excluded}
    prior = found | keywords
    bad_data = non_finite(tuple(args), "args") or non_finite(kwargs, "kwargs")
    try:
        with blaming_pandas(args=args, kwargs=kwargs):
            check_start(density, (start, prior, data), bad_data, "")
    except ValueError as error:
        raise ValueError(f"{str(error).strip()} {_blame(program, survey.start, prior, data)}".strip()) from None

    domains = survey.domains | {
        name: declared_domain(name, constraints[name])
        if name in constraints
        else infer_domain(name, prior, start, lambda z, at: density.checked_height(z, at, data))
        for name in keywords
    }
    space, theta = lay_out(prior, domains, coords)
    noncentred = [name for name in survey.noncentred if name not in excluded]
    notes = list(survey.notes)
    if noncentred:
        notes.append(
            f"{', '.join(noncentred)}: standardised and only part of a non-centred form, so structure rather "
            "than prior, and left out of the rankings."
        )
    return Model.from_definition(
        Definition(
            f"NumPyro model {getattr(fn, '__name__', '')}".strip(),
            density,
            data,
            space,
            theta,
            start,
            {
                name: labelled_block(name, shape, coords, survey.patterns.get(name, "full"))
                for name, shape in survey.shapes.items()
            },
            fingerprint((tuple(args), kwargs, survey.observed)),
            (*survey.laws, *(f"{name}: a factor in the prior" for name in survey.prior_factors)),
            NumPyroOutcomes(program, data, prior, survey.centres, survey.observed, survey.prior_factors),
            minor=frozenset(
                name
                for name, shape in survey.shapes.items()
                if name not in survey.start and np.prod(shape) > MAX_HEADLINE_SIZE
            ),
            structural=frozenset(f"{site}.{argument}" for site in noncentred for argument in ("loc", "scale")),
            notes=tuple(notes),
        )
    )


@dataclass
class _Survey:
    """What tracing reveals about a model."""

    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of latent and deterministic sites
    patterns: dict[str, Pattern] = field(default_factory=dict)
    start: dict[str, np.ndarray] = field(default_factory=dict)
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    domains: dict[str, Domain] = field(default_factory=dict)
    prior_factors: list[str] = field(default_factory=list)
    noncentred: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    laws: list[str] = field(default_factory=list)
    observed: dict[str, np.ndarray] = field(default_factory=dict)
    centres: dict[str, np.ndarray] = field(default_factory=dict)  # the start, in natural coordinates


def _survey(program: Program, keywords: dict[str, np.ndarray], data: list[np.ndarray]) -> _Survey:
    survey = _Survey()
    domains: dict[str, Domain | None] = {}
    located: list[str] = []
    constrained: list[str] = []
    looped: list[str] = []

    def arguments(trace: Mapping[str, Site]) -> Arrays:
        found = {
            f"{name}.{argument.name}": argument
            for name, site in trace.items()
            if is_latent(site) and name not in looped
            for argument in arguments_of(site["fn"])
        }
        domains.update((name, argument.domain) for name, argument in found.items())
        return {name: jnp.asarray(argument.value, float) for name, argument in found.items()}

    def at_centre(hypers: Arrays, data: Any) -> tuple[Arrays, ...]:
        trace = program.trace(_centre, hypers, data)
        latent = {name: site for name, site in trace.items() if is_latent(site)}
        for name, site in trace.items():
            if name in latent or site["type"] == "deterministic":
                survey.shapes[name] = jnp.shape(site["value"])
        for name, site in latent.items():
            survey.patterns[name] = support_pattern(site["fn"].support)
            names = ", ".join(argument.name for argument in arguments_of(site["fn"]))
            survey.laws.append(f"{name} ~ {_family(site['fn'])}({names})")
            looped.extend([name] if site.get("_control_flow_done") else [])
            located.extend([name] if type(_innermost(site["fn"])) in _LOCATION_SCALE else [])
            constrained.extend([] if Domain.of(site["fn"].support) == REAL else [name])
        free = {name: dist.biject_to(site["fn"].support).inv(site["value"]) for name, site in latent.items()}
        observed = {name: site["value"] for name, site in trace.items() if site.get("is_observed")}
        return {name: site["value"] for name, site in latent.items()}, free, arguments(trace), observed

    centres, free, values, survey.observed = once(at_centre)(keywords, data)
    if not centres:
        raise ValueError("The model has no latent site: every numpyro.sample in it is observed.")
    survey.start, survey.centres = {name: free[name] for name in survey.patterns}, centres

    def uses(tagged: Arrays, data: Any) -> tuple[Arrays, Arrays, list[Any]]:
        hypers = {name: tagged[f"keyword {name}"] for name in keywords}
        trace = program.trace(lambda site: tagged[site["name"]], hypers, data)
        factors = {name: site["fn"].log_factor for name, site in trace.items() if isinstance(site.get("fn"), dist.Unit)}
        downstream = [site["fn"] if site["type"] == "sample" else site["value"] for site in trace.values()]
        return (
            arguments(trace),
            factors,
            [leaf for leaf in jax.tree.leaves(downstream) if isinstance(leaf, jax.Array)],
        )

    tagged_keywords = {f"keyword {name}": value for name, value in keywords.items()}
    flow = Dataflow(uses, centres | tagged_keywords, data)
    argument_nodes, factor_nodes, used = flow.outputs
    # Beside observed sites, a factor that reads no array but the parameters is a restriction or a penalty.
    has_observations = bool(survey.observed.keys() - factor_nodes.keys())
    survey.prior_factors = [
        name
        for name, node in factor_nodes.items()
        if node.sources & tagged_keywords.keys()
        or (has_observations and all(each.sources or each.operands or each.size <= 1 for each in node.lineage()))
    ]
    fixed = []
    for name, domain in domains.items():
        if argument_nodes[name].sources or not np.isfinite(values[name]).all():
            continue
        if domain is None:
            fixed.append(name)
            continue
        # An affine transform may flip the sign.
        flipped = name.endswith("affine_scale") and np.any(values[name] < 0)
        survey.constants[name], survey.domains[name] = values[name], REAL if flipped else domain
    standard = [
        name for name in located if np.all(values.get(f"{name}.loc", 1) == 0) and np.all(values[f"{name}.scale"] == 1)
    ]
    survey.noncentred = noncentred_sites(flow, standard, [*constrained, *tagged_keywords], used)
    if fixed:
        survey.notes.append(f"{', '.join(fixed)}: held fixed, as the entries cannot be varied one at a time.")
    if looped:
        survey.notes.append(f"{', '.join(looped)}: sampled inside a loop; pass its constants in hypers= to vary them.")
    return survey


def _innermost(distribution: Any) -> Any:
    while isinstance(distribution, dist.ExpandedDistribution | dist.Independent):
        distribution = distribution.base_dist
    return distribution


def _family(distribution: Any) -> str:
    """The distribution's class, with that of the one it truncates or transforms."""
    distribution = _innermost(distribution)
    name = type(distribution).__name__
    return (
        f"{name}[{_family(distribution.base_dist)}]"
        if name.endswith("Distribution") and hasattr(distribution, "base_dist")
        else name
    )


def _centre(site: Site) -> jax.Array:
    """A starting value: the prior's mean where that is inside its support, else the support's own middle."""
    distribution = site["fn"]
    if distribution.support.is_discrete:
        raise ValueError(
            f"Latent site {site['name']!r} is discrete ({type(_innermost(distribution)).__name__}). If it is data, "
            "pass its values; otherwise sum it out, for example with a Mixture distribution."
        )
    transform = dist.biject_to(distribution.support)
    shape = distribution.shape(site["kwargs"].get("sample_shape", ()))
    free = transform.inv(jnp.broadcast_to(jnp.asarray(moment(distribution, "mean"), float), shape))
    return transform(jnp.where(jnp.isfinite(free), free, 0.0))


def _check_call(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    try:
        inspect.signature(fn).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"The model cannot be called with these args, kwargs and hypers: {error}.") from None


def _blame(program: Program, free: Mapping[str, np.ndarray], hypers: Mapping[str, Any], data: Any) -> str:
    """Name the sites whose log density is not finite at the start."""

    def log_probs(free: Arrays, hypers: Arrays, data: Any) -> Arrays:
        trace = program.trace_unconstrained(free, hypers, data)
        return {name: site_log_prob(site) for name, site in trace.items() if site["type"] == "sample"}

    sites = [repr(name) for name, value in once(log_probs)(free, hypers, data).items() if not np.isfinite(value)]
    if not sites:
        return ""
    return f"See site {', '.join(sites)}: look for NaN, values outside the support, or invalid arguments."
