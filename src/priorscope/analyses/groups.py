"""A fit's draws as the groups of an ArviZ tree."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from priorscope.core.labels import Block, choose
from priorscope.core.memory import gigabytes, require_memory
from priorscope.core.model import Model
from priorscope.engine.drawwise import apply_law, quantities
from priorscope.engine.given import Given
from priorscope.engine.run import MAX_DRAW_ENTRIES
from priorscope.engine.sampling import prior_draws
from priorscope.engine.tally import OK

_MORE = ("prior", "log_likelihood", "posterior_predictive", "prior_predictive", "observed_data")
# Minor quantities, such as fitted values, are kept in order while they fit in this many numbers.
_MAX_MINOR_ENTRIES = 2**26


def variable_name(name: str) -> str:
    """A name that xarray accepts; NumPyro's scopes put slashes in them."""
    return name.replace("/", ".")


def _check_size(entries: int) -> None:
    if entries > MAX_DRAW_ENTRIES:
        raise ValueError(
            f"These draws would hold {entries:,} numbers, or {gigabytes(8 * entries)}; the limit is "
            f"{MAX_DRAW_ENTRIES / 2**27:g} GB. Ask for fewer."
        )
    require_memory(2 * 8 * entries, "These draws", "Ask for fewer.")  # JAX's copy, and ours


def kept_quantities(model: Model, draws: int) -> dict[str, Block]:
    """The quantities that a fit of this many draws holds."""
    blocks, room = {}, _MAX_MINOR_ENTRIES
    for name, block in model.quantities.items():
        if (entries := draws * math.prod(block.shape) * (name in model.definition.minor)) <= room:
            blocks[name], room = block, room - entries
    _check_size(draws * sum(math.prod(block.shape) for block in blocks.values()))
    return blocks


def as_group(values: Mapping[str, np.ndarray], blocks: Mapping[str, Block]) -> xr.Dataset:
    """Arrays shaped (chain, draw, ...), labelled by their blocks where they have one."""
    # ArviZ's own converter takes as long as a small model's sampler.
    variables: dict[str, Any] = {}
    coords: dict[str, Any] = {}
    for name, array in values.items():
        axes = blocks[name].axes if name in blocks else map(range, array.shape[2:])
        own = {
            f"{variable_name(name)}_dim_{at}": [",".join(each) if isinstance(each, tuple) else each for each in axis]
            for at, axis in enumerate(axes)
        }
        variables[variable_name(name)] = ("chain", "draw", *own), array
        coords |= {"chain": np.arange(array.shape[0]), "draw": np.arange(array.shape[1]), **own}
    return xr.Dataset(variables, coords, {"sample_dims": ["chain", "draw"]})


def more_groups(given: Given, names: Iterable[str], seed: int) -> dict[str, xr.Dataset]:
    """The named groups, with as many draws as the fit has."""
    model, shape, wanted = given.model, given.shown.shape[:2], [_MORE[at] for at in choose(names, _MORE, "group")]
    z, groups = {"posterior": given.shown}, {}
    if any(name.startswith("prior") for name in wanted):
        z["prior"], run = prior_draws(model, shape[0], shape[1], seed, None)
        if run.status[0] != OK:
            raise ValueError("This prior cannot be drawn from directly, and chains on it did not converge.")
    for name in wanted:
        model = given.model.before_data() if name.startswith("prior") else given.model
        if name == "prior":
            blocks = kept_quantities(model, math.prod(shape))
            groups[name] = as_group(quantities(model, tuple(blocks), z["prior"]), blocks)
            continue
        outcomes = model.outcomes()
        blocks = {block.name: block for block in outcomes.blocks}
        if name == "observed_data":
            if outcomes.observed is None:
                raise ValueError("This model does not say which of its data are the outcomes.")
            whole = as_group(outcomes.split(outcomes.observed[None, None]), blocks)
            groups[name] = whole.isel(chain=0, draw=0, drop=True).drop_attrs()
            continue
        rows = z["prior" if name.startswith("prior") else "posterior"].reshape(math.prod(shape), -1)
        chunks = apply_law(model, outcomes, "log_terms" if name == "log_likelihood" else "simulate", rows, seed)
        _check_size(len(rows) * (first := next(chunks)).shape[1])
        values = np.vstack([first, *chunks]).reshape(*shape, -1)
        # The terms of several outcomes are one series, as they may share an observation.
        apart = name != "log_likelihood" or [math.prod(block.shape) for block in blocks.values()] == [values.shape[-1]]
        groups[name] = as_group(outcomes.split(values), blocks) if apart else as_group({"observation": values}, {})
    return groups
