"""The outcomes of a NumPyro model, at its own arguments or at new ones."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers

from priorscope.core.density import Arrays
from priorscope.core.inputs import Rebuild, fingerprint, non_finite, with_traced_data
from priorscope.core.labels import Block, unknown
from priorscope.core.numpyro_import.arguments import moment
from priorscope.core.numpyro_import.density import Program, Site, site_log_terms, wraps
from priorscope.core.outcomes import NO_OUTCOMES, Law, Outcomes, as_vector
from priorscope.core.runtime import once
from priorscope.numerics.seeding import key_of


@dataclass(frozen=True, eq=False)
class NumPyroOutcomes:
    """Called with new data, a mapping of the model function's arguments; or with None for its own."""

    program: Program
    data: list[np.ndarray]
    hypers: dict[str, np.ndarray]
    parameters: dict[str, np.ndarray]  # any valid values
    observed: Mapping[str, np.ndarray]
    prior_factors: Collection[str]

    def __call__(self, new: Any) -> Outcomes:
        if new is None:
            return self._own
        arguments = self._arguments(new)
        try:
            return with_traced_data(arguments, partial(self._at, is_new=True))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The model fails at the new data: {error} (Give every argument that depends on the rows, a count "
                "included. An outcome that is left out becomes None.)"
            ) from None

    @cached_property
    def _own(self) -> Outcomes:
        return self._at(self.data, self.program.rebuild, is_new=False)

    def _arguments(self, new: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Arguments that are left out keep their values, but for the outcomes, which become None."""
        args, kwargs = self.program.rebuild(self.data)
        signature = inspect.signature(self.program.fn)
        if not hasattr(new, "keys"):
            raise TypeError(
                f"New data for a NumPyro model map its arguments' names to values, such as "
                f"{{{next(iter(signature.parameters), 'x')!r}: ...}}; got {type(new).__name__}."
            )
        named = dict(zip(signature.parameters, args, strict=False)) | kwargs
        for name in set(new) - named.keys() - signature.parameters.keys():
            raise unknown("argument of the model", name, signature.parameters)

        def like_the_old(name: str, value: Any) -> Any:
            is_table = isinstance(value, list) or hasattr(value, "iloc")
            return np.asarray(value) if is_table and not isinstance(named.get(name), type(value) | Mapping) else value

        new = {name: like_the_old(name, new[name]) for name in new}
        if fault := non_finite(new, "data"):
            raise ValueError(f"The new data are not finite: {fault}. Drop or impute those values.")
        outcomes = {fingerprint(values) for values in self.observed.values()}
        named = {name: None if fingerprint(value) in outcomes else value for name, value in named.items()} | new
        positional = list(signature.parameters)[: len(args)]
        return tuple(named.pop(name) for name in positional), named

    def _sites(self, program: Program, key: Any, parameters: Mapping[str, Any], *rest: Any) -> list[Site]:
        """The likelihood's sites. One that is given no outcome draws it."""

        def choose(site: Site) -> Any:
            name, wanted = site["name"], site["fn"].shape(site["kwargs"].get("sample_shape", ()))
            if name not in self.parameters and name in self.observed:
                return None
            looped = "_scan_current_index" in site["infer"]
            if name not in self.parameters or not (looped or wanted == self.parameters[name].shape):
                raise ValueError(
                    f"the latent site {name!r} is new or has another shape, so the fit says nothing about it. Keep "
                    "its size, and index it by the new rows."
                )
            return parameters[name]

        trace = replace(program, fn=handlers.seed(program.fn, key)).trace(choose, *rest)
        return [site for name, site in trace.items() if name in self.observed and name not in self.prior_factors]

    def _at(self, arrays: list[np.ndarray], rebuild: Rebuild, *, is_new: bool) -> Outcomes:
        sites, point = (
            partial(self._sites, replace(self.program, rebuild=rebuild)),
            (self.parameters, self.hypers, arrays),
        )
        stale: set[str] = set()
        if is_new:
            # The old outcome may reach its site by a way that no argument shows, such as a transform or a closure.
            given = once(lambda *point: {site["name"]: site["value"] for site in sites(jax.random.key(0), *point)})(
                *point
            )
            stale = {name for name, value in given.items() if fingerprint(value) == fingerprint(self.observed[name])}

        def whole(site: Site) -> Any:
            """The distribution of all a site's observations, which a model with no plate leaves to broadcasting."""
            distribution, shape = site["fn"], () if site["name"] in stale else jnp.shape(site["value"])
            batch = shape[: max(len(shape) - distribution.event_dim, 0)]
            return distribution.expand(jnp.broadcast_shapes(batch, distribution.batch_shape))

        def log_terms(*point: Any) -> jax.Array:
            return as_vector(map(site_log_terms, sites(jax.random.key(0), *point)))

        def simulate(key: jax.Array, *point: Any) -> jax.Array:
            return as_vector(
                whole(site).sample(jax.random.fold_in(key, at)) if site["is_observed"] else site["value"]
                for at, site in enumerate(sites(key, *point))
            )

        def expect(parameters: Arrays, *rest: Any) -> jax.Array:
            # An outcome that feeds another is drawn, afresh for each draw of the parameters.
            key = key_of(as_vector(parameters[name] for name in self.parameters))
            laws = map(whole, sites(key, parameters, *rest))
            return as_vector(jnp.broadcast_to(moment(law, "mean"), law.shape()) for law in laws)

        law = Law(log_terms, simulate, expect)
        blocks: list[Block] = []

        def survey(*point: Any) -> jax.Array | None:
            nonlocal law
            if not (found := sites(jax.random.key(0), *point)):
                law = Law(*["The model has no observed site."] * 3)
                return None
            if factors := [site for site in found if wraps(site["fn"], dist.Unit)]:
                why = f"The likelihood's factor {factors[0]['name']!r} cannot be simulated. Use an observed site."
                law = law._replace(simulate=why, expect=why)
                if any(not site["fn"].batch_shape for site in factors):
                    law = law._replace(
                        log_terms="A factor of the likelihood is summed. Give it a term per observation."
                    )
                return None
            blocks.extend(Block.of_shape(site["name"], whole(site).shape()) for site in found)
            if any(moment(site["fn"], "mean") is jnp.nan for site in found):
                law = law._replace(expect="The outcome's distribution states no mean.")
            if stale or not all(site["is_observed"] for site in found):
                law = law._replace(log_terms=NO_OUTCOMES)
                return None
            if (
                not is_new
                and all(not whole(site).batch_shape for site in found)
                and any(block.axes for block in blocks)
            ):
                law = law._replace(log_terms="Its outcomes are one event. Use a plate, not to_event, for a term each.")
            return as_vector(
                jnp.broadcast_to(_unmasked(site["fn"], site["value"]), whole(site).shape()) for site in found
            )

        observed = once(survey)(*point)
        return Outcomes(law, arrays, tuple(blocks), observed)


def _unmasked(distribution: Any, value: jax.Array) -> jax.Array:
    """NaN where a mask takes the value out of the likelihood."""
    while isinstance(distribution, dist.Distribution):
        if isinstance(distribution, dist.MaskedDistribution):
            kept = jnp.asarray(distribution._mask)
            value = jnp.where(kept.reshape(kept.shape + (1,) * distribution.event_dim), value, np.nan)
        distribution = getattr(distribution, "base_dist", None)
    return value
