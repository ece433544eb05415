"""The density of a NumPyro model whose constant prior arguments are replaced by hyperparameters."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import MaskedDistribution, biject_to

from priorscope.core.density import Arrays, Density, Evaluation, curvature_spread
from priorscope.core.hypers import POSITIVE
from priorscope.core.inputs import Rebuild
from priorscope.core.numpyro_import.arguments import arguments_of, replace_arguments, spread_of
from priorscope.core.runtime import once

Site = dict[str, Any]


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def wraps(distribution: Any, kind: type) -> bool:
    """Whether the distribution, or one that it is built on, is of this kind."""
    inner = getattr(distribution, "base_dist", None)
    return isinstance(distribution, kind) or (inner is not None and wraps(inner, kind))


def site_log_terms(site: Site) -> jax.Array:
    """The log density of each observation of one sample site."""
    log_prob = site["fn"].log_prob(site["value"])
    return log_prob if site["scale"] is None else site["scale"] * log_prob


def site_log_prob(site: Site) -> jax.Array:
    return jnp.sum(site_log_terms(site))


@dataclass(frozen=True)
class Program:
    """A NumPyro model with its arguments, and the keyword arguments that are hyperparameters."""

    fn: Callable[..., Any]
    rebuild: Rebuild
    keywords: tuple[str, ...]

    def trace(self, choose: Callable[[Site], Any], hypers: Mapping[str, Any], data: Any) -> dict[str, Site]:
        """Run the model under ``hypers``, with ``choose(site)`` as the value of each latent site."""

        def substitute(site: Site) -> Any:
            if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
                raise ValueError(f"Plate {site['name']!r} subsamples, which MCMC cannot. Remove subsample_size.")
            if site["type"] != "sample":
                return None
            if site["is_observed"]:
                # NumPyro cannot score NumPy values against traced bounds.
                return jnp.asarray(site["value"] if isinstance(site["value"], jax.Array) else np.asarray(site["value"]))
            site["fn"] = replace_arguments(site["fn"], lambda argument: replacement(site["name"], argument.name))
            return choose(site)

        def replacement(site: str, argument: str) -> Any:
            name = f"{site}.{argument}"
            return None if name in self.keywords else hypers.get(name)

        args, kwargs = self.rebuild(data)
        keywords = {name: hypers[name] for name in self.keywords}
        return handlers.trace(handlers.substitute(self.fn, substitute_fn=substitute)).get_trace(
            *args, **(kwargs | keywords)
        )

    def trace_unconstrained(self, free: Arrays, hypers: Mapping[str, Any], data: Any) -> dict[str, Site]:
        """Run the model at unconstrained values."""

        def constrain(site: Site) -> jax.Array:
            transform, value = biject_to(site["fn"].support), free[site["name"]]
            step = site["infer"].get("_scan_current_index")
            return transform(value if step is None else value[step])

        return self.trace(constrain, hypers, data)


class NumPyroDensity(Density):
    """``prior_factors`` names the ``numpyro.factor`` sites that belong to the prior."""

    def __init__(self, program: Program, shapes: Mapping[str, tuple[int, ...]], prior_factors: Collection[str]) -> None:
        super().__init__(shapes)
        self._program, self._prior_factors = program, prior_factors
        self.normalised = None if prior_factors else True
        self.checked_height = once(self._checked_height)

    def _checked_height(self, z: jax.Array, hypers: Arrays, data: Any) -> jax.Array:
        """The log posterior, or NaN if some distribution has an invalid argument, which it may score regardless."""
        valid = jnp.ones((), bool)
        for site in self._program.trace_unconstrained(self.split(z), hypers, data).values():
            for argument in arguments_of(site["fn"]) if site["type"] == "sample" else ():
                if domain := argument.domain or (POSITIVE if argument.name == "probs" else None):
                    valid &= ~jnp.any((argument.value < domain.low) | (argument.value > domain.high))
        return jnp.where(valid, self.log_posterior(z, hypers, data), np.nan)

    def prior_terms(self, free: Arrays, hypers: Arrays, data: Any) -> Arrays:
        sites = self._program.trace_unconstrained(free, hypers, data).items()
        return {name: site_log_prob(site) for name, site in sites if is_latent(site) or name in self._prior_factors}

    def _evaluate(self, z: jax.Array, hypers: Arrays, data: Any) -> Evaluation:
        free = self.split(z)
        log_prior, log_likelihood, values = jnp.zeros(()), jnp.zeros(()), {}
        for name, site in self._program.trace_unconstrained(free, hypers, data).items():
            if is_latent(site):
                log_jacobian = biject_to(site["fn"].support).log_abs_det_jacobian(free[name], site["value"])
                log_prior += site_log_prob(site) + jnp.sum(log_jacobian)
            elif name in self._prior_factors:
                log_prior += site_log_prob(site)
            elif site["type"] == "sample":
                log_likelihood += site_log_prob(site)
            if is_latent(site) or site["type"] == "deterministic":
                values[name] = jnp.asarray(site["value"], z.dtype)
        return Evaluation(log_prior, log_likelihood, values)

    def _spreads(self, z: jax.Array, hypers: Arrays, data: Any) -> Arrays:
        trace = self._program.trace_unconstrained(self.split(z), hypers, data)
        parameters = {name: trace[name]["value"] for name in self.shapes}
        spreads = {
            f"{name}.{argument.name}": spread_of(argument)
            for name in self.shapes
            for argument in arguments_of(trace[name]["fn"])
            if f"{name}.{argument.name}" in hypers
            and argument.domain
            and argument.domain.low < 0
            and not argument.domain.matrix
        }
        return spreads | {
            name: curvature_spread(lambda varied: self.log_density(parameters, varied, data), hypers, name)
            for name in self._program.keywords
        }

    def draw_prior(self, key: jax.Array, hypers: Arrays, data: Any) -> jax.Array:
        trace = replace(self._program, fn=handlers.seed(self._program.fn, key)).trace(lambda site: None, hypers, data)
        latent = [trace[name] for name in self.shapes]
        if self._prior_factors or any(
            site["scale"] is not None or wraps(site["fn"], MaskedDistribution) for site in latent
        ):
            raise NotImplementedError
        return jnp.concatenate([jnp.ravel(biject_to(site["fn"].support).inv(site["value"])) for site in latent])

    def _trace_at(self, parameters: Arrays, hypers: Arrays, data: Any) -> dict[str, Site]:
        return self._program.trace(lambda site: parameters[site["name"]], hypers, data)

    def log_density(self, parameters: Arrays, hypers: Arrays, data: Any) -> jax.Array:
        sites = self._trace_at(parameters, hypers, data).values()
        return sum((site_log_prob(site) for site in sites if site["type"] == "sample"), jnp.zeros(()))

    def unconstrain(self, parameters: Arrays, hypers: Arrays, data: Any) -> jax.Array:
        trace = self._trace_at(parameters, hypers, data)
        return jnp.concatenate(
            [jnp.ravel(biject_to(trace[name]["fn"].support).inv(parameters[name])) for name in self.shapes]
        )
