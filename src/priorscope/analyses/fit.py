"""``fit``: posterior draws at the baseline prior."""

import math
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
import xarray as xr

from priorscope.analyses.result import Result, describe_run, diagnostics, record
from priorscope.analyses.text import MAX_ROWS, number, table
from priorscope.core.checks import whole_number
from priorscope.core.labels import Block
from priorscope.core.model import Model, require_model
from priorscope.engine.given import Given
from priorscope.engine.programs import kept_program
from priorscope.engine.question import Question
from priorscope.engine.run import MAX_DRAW_ENTRIES, engine, make_plan
from priorscope.numerics.batching import bounded_map
from priorscope.numerics.chains import Draws, batches_per_chain

# Diagnostics need this many draws, in all and per chain; a shorter request is cut from such a run.
_MIN_TOTAL, _MIN_LENGTH = 1024, 64
# Minor quantities, such as fitted values, are left out of the draws past this many numbers.
_MAX_MINOR_ENTRIES = 2**24


class Fit(Result):
    """Posterior draws.

    Attributes
    ----------
    draws
        An ArviZ ``DataTree`` with ``posterior`` and ``sample_stats`` groups.
    data
        ``mean`` and ``sd`` (quantity), and the run's diagnostics.
    """

    kind = "fit"

    def __init__(self, data: xr.Dataset, draws: xr.DataTree, source: Given | None = None) -> None:
        super().__init__(data)
        self.draws = draws
        self.source = source  # the model and its unconstrained draws; a loaded fit has none

    def _series(self, rows: slice = slice(None)) -> np.ndarray:
        """The draws of the summarised quantities, shaped (chain, draw, quantity)."""
        posterior = self.draws["posterior"]
        shape = (posterior.sizes["chain"], posterior.sizes["draw"], -1)
        places = zip(self.data["array"].values[rows], self.data["entry"].values[rows], strict=True)
        flat = {name: array.values.reshape(shape) for name, array in posterior.data_vars.items()}
        return np.stack([flat[name][..., entry] for name, entry in places], axis=-1)

    def summary(self, probability: float = 0.95) -> pd.DataFrame:
        """Means, sds, equal-tailed intervals, effective sample sizes, R-hat and Monte Carlo errors, by ArviZ."""
        return self._summary(slice(None), probability)

    def _summary(self, rows: slice, probability: float = 0.95) -> pd.DataFrame:
        from arviz_stats import summary

        series = xr.Dataset({"q": (("chain", "draw", "quantity"), self._series(rows))})
        with np.errstate(divide="ignore", invalid="ignore"):
            frame = summary(series, ci_prob=probability, ci_kind="eti", round_to="none")
        return pd.DataFrame(frame).set_axis(pd.Index(self.data["quantity"].values[rows], name="quantity"))

    def plot(self) -> Any:
        """Densities and traces of the first quantities, as a matplotlib figure."""
        from priorscope.plots.draws import plot_draws

        rows = slice(MAX_ROWS)
        return plot_draws(self._series(rows), list(self.data["quantity"].values[rows]), self.converged)

    def __str__(self) -> str:
        columns = ["mean", "mcse_mean", "sd", "eti95_lb", "eti95_ub", "ess_bulk", "r_hat"]
        rows = [
            [str(label), *map(number, row)] for label, row in self._summary(slice(2 * MAX_ROWS))[columns].iterrows()
        ]
        header = ["quantity", "mean", "mcse", "sd", "2.5%", "97.5%", "ess", "R-hat"]
        body = table(header, rows, "<>>>>>>>", self.data.sizes["quantity"])
        return f"Posterior of {self.data.attrs['model']}\n{describe_run(self.data)}\n\n{body}"

    def _groups(self) -> dict[str, xr.Dataset]:
        return super()._groups() | {f"/draws/{name}": group.to_dataset() for name, group in self.draws.children.items()}

    @classmethod
    def _from_tree(cls, tree: xr.DataTree) -> Self:
        groups = {name: group.to_dataset() for name, group in tree["draws"].children.items()}
        return cls(tree["data"].to_dataset(), xr.DataTree.from_dict(groups))


def fit(
    model: Model,
    draws: int = 1000,
    chains: int = 4,
    method: str = "auto",
    *,
    seed: int = 0,
    progress: bool | None = None,
) -> Fit:
    """Sample the posterior at the model's prior.

    Parameters
    ----------
    draws, chains
        Draws kept per chain, and the number of chains. Chains that mix poorly are run longer and thinned.
    method
        ``"auto"``, ``"gibbs"`` (a built-in model's own sampler), ``"hmc"``, ``"nuts"`` or ``"metropolis"``.
    """
    require_model(model, "fit")
    draws, chains = whole_number(draws, "draws", 4, 10**8), whole_number(chains, "chains", 1, 4096)
    multiple = batches_per_chain(chains)
    length = math.ceil(max(draws, _MIN_LENGTH, _MIN_TOTAL / chains) / multiple) * multiple
    plan = make_plan(model, Question(), method, chains=chains, draws=length)
    blocks = {
        name: block
        for name, block in model.quantities.items()
        if name not in model.definition.minor or chains * length * math.prod(block.shape) <= _MAX_MINOR_ENTRIES
    }
    if (entries := chains * length * sum(math.prod(block.shape) for block in blocks.values())) > MAX_DRAW_ENTRIES:
        raise ValueError(
            f"These draws would hold {entries:,} numbers; the limit is {MAX_DRAW_ENTRIES:,}. Ask for fewer."
        )
    with engine(plan, seed=seed, progress=progress, title="fit", total=1) as running:
        estimates, source = running.sample(model.theta)
        sampled = source.draws
        values = {name: array[:, :draws] for name, array in _values(model, tuple(blocks), sampled.z).items()}

    headline = [
        (block, at) for name, block in blocks.items() if name not in model.definition.minor for at in block.distinct
    ]
    series = np.stack([values[block.name].reshape(chains * draws, -1)[:, at] for block, at in headline])
    data = record(
        model,
        seed,
        {"mean": ("quantity", series.mean(1)), "sd": ("quantity", series.std(1, ddof=1)), **diagnostics(estimates)},
        {
            "quantity": [block.label(at) for block, at in headline],
            "array": ("quantity", [variable_name(block.name) for block, _ in headline]),
            "entry": ("quantity", [at for _, at in headline]),
        },
    )
    data["draws"] = float(chains * draws)
    return Fit(data, _to_arviz(values, blocks, sampled, draws), source._replace(shown=sampled.z[:, :draws]))


def _values(model: Model, names: tuple[str, ...], z: Any) -> dict[str, np.ndarray]:
    """The named quantities of every draw."""

    def constrain(z: jax.Array, theta: jax.Array, data: Any) -> dict[str, jax.Array]:
        values = bounded_map(lambda z: model.values(z, model.space.unflatten(theta), data), z, model.footprint.per_draw)
        return {name: values[name] for name in names}

    program = kept_program(model, ("values", names, model.derived), constrain)
    values = jax.device_get(program(z, model.theta, model.data))
    return {name: np.array(values[name]) for name in names}


def variable_name(name: str) -> str:
    """A name that xarray accepts; NumPyro's scopes put slashes in them."""
    return name.replace("/", ".")


def _to_arviz(values: dict[str, np.ndarray], blocks: dict[str, Block], sampled: Draws, draws: int) -> xr.DataTree:
    from arviz_base import from_dict

    dims = {
        name: [f"{variable_name(name)}_dim_{at}" for at in range(len(block.axes))] for name, block in blocks.items()
    }
    coords = {
        dim: [",".join(name) if isinstance(name, tuple) else name for name in axis]
        for name, block in blocks.items()
        for dim, axis in zip(dims[name], block.axes, strict=True)
    }
    statistics = {"lp": np.array(sampled.log_density[:, :draws]), "diverging": np.array(sampled.diverging[:, :draws])}
    return from_dict(
        {"posterior": {variable_name(name): array for name, array in values.items()}, "sample_stats": statistics},
        coords=coords,
        dims={variable_name(name): axes for name, axes in dims.items()},
        check_conventions=False,
    )
