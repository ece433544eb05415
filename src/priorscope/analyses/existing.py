"""A fit that the user already has: ours, a NumPyro ``MCMC``, or ArviZ draws with their model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpyro.infer import MCMC

from priorscope.analyses.fit import Fit
from priorscope.analyses.groups import variable_name
from priorscope.core.labels import Block
from priorscope.core.model import Model, require_model
from priorscope.core.numpyro_import.convert import from_numpyro
from priorscope.engine.given import Given, adopt
from priorscope.engine.ladder import APPROXIMATIONS
from priorscope.engine.question import Question
from priorscope.engine.run import make_plan

MIN_DRAWS = 256


def is_fit(candidate: Any) -> bool:
    return isinstance(candidate, Fit | MCMC | Given | xr.Dataset) or hasattr(candidate, "posterior")


def existing_draws(fit: Any, model: Model | None, *, approximate: bool = False) -> Given:
    """The draws of ``fit``, in the coordinates of ``model`` if there is one and else of its own."""
    if isinstance(fit, Given):
        return fit
    if isinstance(fit, Fit) and fit.source and (model is None or _only_adds_quantities(model, fit.source)):
        if fit.source.method in APPROXIMATIONS and not approximate:
            raise ValueError(
                f"A {fit.source.method} fit holds draws of an approximation, not of the posterior. Pass the model "
                f"instead; with method={fit.source.method!r} its draws are then corrected by their weights."
            )
        return fit.source._replace(model=model or fit.source.model)
    if not is_fit(fit):
        raise TypeError(
            f"Expected a fit: one from ps.fit, a NumPyro MCMC, or ArviZ draws with model=; got {type(fit).__name__}."
        )
    is_own = isinstance(fit, MCMC) and model is None
    posterior, diverging = _from_mcmc(fit) if isinstance(fit, MCMC) else _from_arviz(fit)
    if is_own:
        model = _model_of(fit)
    if model is None:
        kind = "A loaded fit has" if isinstance(fit, Fit) else "ArviZ draws have"
        raise ValueError(f"{kind} no model to differentiate. Pass the one that was fitted as model=.")
    require_model(model, "model=")
    parameters = {name: _parameter(posterior, model.quantities[name]) for name in model.density.shapes}
    chains, length = next(iter(parameters.values())).shape[:2]
    if chains * length < MIN_DRAWS or length < 16:
        raise ValueError(
            f"{chains} chain(s) of {length} draws are too few for error bars. Give {MIN_DRAWS} in all, and 16 a chain."
        )
    make_plan(model, Question(), chains=chains, draws=length)
    diverging = np.zeros((chains, length), bool) if diverging is None else np.asarray(diverging, bool)
    given, matches = adopt(model, parameters, diverging, "given draws")
    if outside := int((~np.isfinite(np.asarray(given.draws.log_density))).sum()):
        raise ValueError(
            f"{outside:,} draws are NaN, or on or outside the edge of the model's support. Check that this is the "
            "model that was fitted, and sample in float64."
        )
    if not (matches or is_own):
        raise ValueError(
            "These draws are not from this model's posterior: its gradient does not average to zero over them. "
            "Give the model with the same data and prior as the fit, or pass the model alone to sample it afresh."
        )
    return given


def _only_adds_quantities(model: Any, given: Given) -> bool:
    """Whether the draws are already known to be this model's, so that its likelihood need not check them."""
    same = isinstance(model, Model) and model.definition is given.model.definition
    same = same and model.data is given.model.data and np.array_equal(model.theta, given.model.theta)
    return same and given.method not in APPROXIMATIONS


def _from_mcmc(mcmc: MCMC) -> tuple[Mapping[str, Any], Any]:
    if mcmc.last_state is None:
        raise ValueError("This MCMC has no draws yet. Call its run method first.")
    return mcmc.get_samples(group_by_chain=True), mcmc.get_extra_fields(group_by_chain=True).get("diverging")


def _model_of(mcmc: MCMC) -> Model:
    if (function := getattr(mcmc.sampler, "model", None)) is None:
        raise ValueError("This MCMC was run on a potential function, not a model. Pass one as model=.")
    return from_numpyro(function, mcmc._args, mcmc._kwargs)


def _from_arviz(fit: Any) -> tuple[Mapping[str, Any], Any]:
    tree = fit.draws if isinstance(fit, Fit) else fit
    posterior = tree if isinstance(tree, xr.Dataset) else tree.posterior
    if not {"chain", "draw"} <= set(posterior.sizes):
        raise ValueError(f"The draws need the dimensions chain and draw; they have {list(posterior.sizes)}.")
    arrays = {
        str(name): array.transpose("chain", "draw", ...)
        for name, array in posterior.data_vars.items()
        if {"chain", "draw"} <= set(array.dims)
    }
    diverging = getattr(getattr(tree, "sample_stats", None), "diverging", None)
    return arrays, None if diverging is None else diverging.transpose("chain", "draw")


def _parameter(posterior: Mapping[str, Any], block: Block) -> np.ndarray:
    """One parameter's draws, with labelled axes put in the model's order."""
    array = posterior.get(block.name, posterior.get(variable_name(block.name)))
    if array is None:
        raise ValueError(f"The draws have no {block.name!r}, which the model needs; they have {list(posterior)[:12]}.")
    if array.shape[2:] != block.shape:
        raise ValueError(f"A draw of {block.name!r} has shape {array.shape[2:]}, but the model's is {block.shape}.")
    for dim, wanted in zip(getattr(array, "dims", ())[2:], block.axes, strict=False):
        names = list(map(str, array[dim].values))
        if sorted(names) == sorted(map(str, wanted)):
            array = array.isel({dim: [names.index(str(name)) for name in wanted]})
    return np.asarray(array, np.float64)
