"""The outcomes of a NumPyro model, at its own arguments or at new ones."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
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


@dataclass(frozen=True, eq=False)
class NumPyroOutcomes:
    """Called with new data, a mapping of the model function's arguments; or with None for its own."""

    program: Program
    data: list[np.ndarray]
    hypers: Mapping[str, np.ndarray]
    parameters: Mapping[str, np.ndarray]  # any valid values
    observed: Mapping[str, np.ndarray]
    prior_factors: Collection[str]

    def __call__(self, new: Any) -> Outcomes:
        if new is None:
            return self._own
        return with_traced_data(self._arguments(new), self._at)

    @cached_property
    def _own(self) -> Outcomes:
        return self._at(self.data, self.program.rebuild)

    def _arguments(self, new: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Arguments that are left out keep their values, but for the outcomes, which become None."""
        args, kwargs = self.program.rebuild(self.data)
        signature = inspect.signature(self.program.fn)
        if not hasattr(new, "keys"):
            raise TypeError(
                f"New data for a NumPyro model map its arguments' names to values, such as "
                f"{{{next(iter(signature.parameters), 'x')!r}: ...}}; got {type(new).__name__}."
            )
        new = {name: np.asarray(new[name]) if isinstance(new[name], list) else new[name] for name in new}
        if fault := non_finite(new, "data"):
            raise ValueError(f"The new data are not finite: {fault}. Drop or impute those values.")
        named = dict(zip(signature.parameters, args, strict=False)) | kwargs
        for name in new.keys() - named.keys() - signature.parameters.keys():
            raise unknown("argument of the model", name, signature.parameters)
        outcomes = {fingerprint(values) for values in self.observed.values()}
        named = {name: None if fingerprint(value) in outcomes else value for name, value in named.items()} | new
        positional = list(signature.parameters)[: len(args)]
        return tuple(named.pop(name) for name in positional), named

    def _at(self, arrays: list[np.ndarray], rebuild: Rebuild) -> Outcomes:
        program = replace(self.program, rebuild=rebuild)

        def sites(key: Any, parameters: Mapping[str, Any], hypers: Mapping[str, Any], data: Any) -> list[Site]:
            def choose(site: Site) -> Any:
                name, wanted = site["name"], site["fn"].shape(site["kwargs"].get("sample_shape", ()))
                if name not in self.parameters and name in self.observed:
                    return None
                looped = "_scan_current_index" in site["infer"]
                if name not in self.parameters or not (looped or wanted == self.parameters[name].shape):
                    raise ValueError(
                        f"At the new data, the latent site {name!r} is new or has another shape, so the fit says "
                        "nothing about it. Keep its size, and index it by the new rows."
                    )
                return parameters[name]

            trace = replace(program, fn=handlers.seed(program.fn, key)).trace(choose, hypers, data)
            return [site for name, site in trace.items() if name in self.observed and name not in self.prior_factors]

        def log_terms(parameters: Arrays, hypers: Arrays, data: Any) -> jax.Array:
            return as_vector(map(site_log_terms, sites(jax.random.key(0), parameters, hypers, data)))

        def simulate(key: jax.Array, parameters: Arrays, hypers: Arrays, data: Any) -> jax.Array:
            return as_vector(
                _whole(site).sample(jax.random.fold_in(key, at)) if site["is_observed"] else site["value"]
                for at, site in enumerate(sites(key, parameters, hypers, data))
            )

        def expect(parameters: Arrays, hypers: Arrays, data: Any) -> jax.Array:
            laws = map(_whole, sites(jax.random.key(0), parameters, hypers, data))
            return as_vector(jnp.broadcast_to(moment(law, "mean"), law.shape()) for law in laws)

        law = Law(log_terms, simulate, expect)
        blocks: list[Block] = []

        def survey(parameters: Arrays, hypers: Arrays, data: Any) -> jax.Array | None:
            nonlocal law
            found = sites(jax.random.key(0), parameters, hypers, data)
            if not found:
                law = Law(*["The model has no observed site."] * 3)
                return None
            if factors := [site["name"] for site in found if wraps(site["fn"], dist.Unit)]:
                why = f"The likelihood has the factor {factors[0]!r}, which cannot be simulated. Use an observed site."
                law = law._replace(simulate=why, expect=why)
                if any(not site["fn"].batch_shape for site in found if site["name"] in factors):
                    law = law._replace(
                        log_terms="A factor of the likelihood is summed. Give it a term per observation."
                    )
                return None
            blocks.extend(Block.of_shape(site["name"], _whole(site).shape()) for site in found)
            if any(moment(site["fn"], "mean") is jnp.nan for site in found):
                law = law._replace(expect="The outcome's distribution states no mean.")
            if not all(site["is_observed"] for site in found):
                law = law._replace(log_terms=NO_OUTCOMES)
                return None
            return as_vector(jnp.broadcast_to(site["value"], _whole(site).shape()) for site in found)

        observed = once(survey)(dict(self.parameters), dict(self.hypers), arrays)
        return Outcomes(law, arrays, tuple(blocks), observed)


def _whole(site: Site) -> Any:
    """The site's distribution over all its observations, which a model with no plate leaves to broadcasting."""
    distribution, shape = site["fn"], jnp.shape(site["value"])
    batch = shape[: len(shape) - distribution.event_dim]
    return distribution.expand(jnp.broadcast_shapes(batch, distribution.batch_shape))
