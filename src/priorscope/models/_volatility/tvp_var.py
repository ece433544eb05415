"""VARs with stochastic volatility, with drifting or constant coefficients, under Primiceri's training-sample prior."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import linalg

from priorscope.core.checks import whole_number
from priorscope.core.dates import Series, following, read_series
from priorscope.core.density import Arrays
from priorscope.core.frames import row_names
from priorscope.core.hypers import POSITIVE, Domain
from priorscope.core.labels import Block, choose, unknown
from priorscope.core.model import MAX_PARAMETERS, Model
from priorscope.core.outcomes import Law, Outcomes
from priorscope.models._assemble import Default, assemble, finish
from priorscope.models._forecast import MAX_HEADLINE_RESPONSES, with_forecast
from priorscope.models._volatility.drifting import (
    GROUPS,
    Data,
    DriftingDensity,
    Shape,
    Units,
    by_period,
    fitted,
    impacts,
    log_terms,
)
from priorscope.models._volatility.returns import MIN_PERIODS, UNSCORED
from priorscope.models._written import reported_shocks
from priorscope.numerics.var import lag_matrix, lag_names, upper_factor

MAX_DRIFTING, MAX_CONSTANT = 120, 500  # coefficients
MAX_DESIGN_ENTRIES, MAX_RESPONSES = 2**22, 2**18
_SHOCK_SIZES = ("sd", "unit")
_K = {"k_B": 4.0, "k_A": 4.0, "k_sigma": 1.0, "k_Q": 0.01, "k_S": 0.1, "k_W": 0.01}

_density = lru_cache(maxsize=32)(DriftingDensity)


def tvp_var(
    data: Any,
    lags: int = 2,
    prior: Mapping[str, Any] | None = None,
    *,
    series: Sequence[str] | None = None,
    date: str | Sequence[str] | None = None,
    training: int | None = None,
    at: Any = None,
    horizon: int = 20,
    shocks: Sequence[str] | None = None,
    shock_size: str = "sd",
    forecast: int = 0,
) -> Model:
    """Primiceri's (2005) VAR: ``A_t (y_t − beta_t x_t) = exp(log_sigma_t) × standard normals``.

    ``beta``, the entries ``a`` below the unit diagonal of ``A``, and ``log_sigma`` are random walks, with innovation
    covariances ``Q``, ``S`` and ``W``. The hyperparameters ``k_Q``, ``k_S`` and ``k_W`` set how fast they may drift.
    The responses to recursively identified shocks are ``irf[<response>,<shock>,<horizon>,<date>]``.

    Parameters
    ----------
    data, lags
        A data frame with one column per series, oldest row first. The first ``lags`` rows only supply lags.
    prior
        Changes to the default prior, as for ``Model.with_prior``; for example ``{"k_Q": 0.05}``.
    series, date
        The columns to model, by default all but the dates; and the column of dates, if it is not found by itself.
    training
        The periods after the first ``lags`` that set the prior and are not used again. By default 40, or twice an
        equation's regressors if that is more.
    at
        The dates of the impulse responses, by default the last. Coefficients stay at their values of that date.
    horizon
        The last horizon of ``irf``.
    shocks
        The shocks to report, if not all.
    shock_size
        ``"sd"`` for a shock of one sd at that date; ``"unit"`` for one that moves its own series by 1 on impact.
    forecast
        The number of periods in ``forecast[<series>,<date>]``, over which everything goes on drifting.
    """
    source = read_series(data, series, date=date)
    return with_forecast(_build(True, source, lags, prior, training, at, horizon, shocks, shock_size), forecast)


def var_sv(
    data: Any,
    lags: int = 2,
    prior: Mapping[str, Any] | None = None,
    *,
    series: Sequence[str] | None = None,
    date: str | Sequence[str] | None = None,
    training: int | None = None,
    at: Any = None,
    horizon: int = 20,
    shocks: Sequence[str] | None = None,
    shock_size: str = "sd",
    forecast: int = 0,
) -> Model:
    """A VAR with stochastic volatility: ``tvp_var`` with constant ``beta`` and ``a``, and the same arguments."""
    source = read_series(data, series, date=date)
    return with_forecast(_build(False, source, lags, prior, training, at, horizon, shocks, shock_size), forecast)


def _build(
    drifting: bool, source: Series, lags: Any, prior: Any, training: Any, at: Any, horizon: Any, shocks: Any, size: Any
) -> Model:
    if size not in _SHOCK_SIZES:
        raise unknown("shock_size", size, _SHOCK_SIZES)
    lags, horizon, names = whole_number(lags, "lags", 1, 100), whole_number(horizon, "horizon", 0, 1000), source.names
    regressors = 1 + lags * len(names)
    least = regressors + len(names)
    training = max(40, 2 * regressors) if training is None else whole_number(training, "training", least, 10**6)
    kept = reported_shocks(shocks, names)
    shape = Shape(len(source.values) - lags - training, len(names), lags, drifting, horizon, kept, size == "unit")
    dates = source.labels[lags + training :]
    _check_size(shape, training)
    chosen = _chosen_dates(at, source.frame.index[lags + training :], dates)
    if (responses := len(names) * len(kept) * (horizon + 1) * len(chosen)) > MAX_RESPONSES:
        raise ValueError(
            f"irf would have {responses:,} entries, and the limit is {MAX_RESPONSES:,}. Choose fewer dates or shocks."
        )

    y, x = source.values[lags:], np.column_stack([lag_matrix(source.values, lags), np.ones(shape.periods + training)])
    units = _training_units(y[:training], x[:training], names)
    y, x = y[training:], x[training:]
    loadings = np.einsum("tr,ird->tid", x, units["beta"].root.reshape(len(names), regressors, -1))
    data, density = Data(y, x, units, loadings, _rough_log_variances(y, x), np.array(chosen)), _density(shape)

    start = {name: np.broadcast_to(units[name].centre, density.shapes[name]).T for name in density.groups}
    start["beta"] = start["beta"].reshape(len(names), regressors, *start["beta"].shape[1:])
    for name, walk in density.walks.items():
        covariance = _K[f"k_{GROUPS[name][1]}"] ** 2 * units[name].root @ units[name].root.T
        start[GROUPS[name][1]] = covariance[walk.lower] if name == "a" else covariance
    quantities = _blocks(density, names, dates, chosen)
    headline = {"S", "W", "drift", *density.groups.keys() - density.walks.keys()}
    headline |= {"irf"} if responses <= MAX_HEADLINE_RESPONSES else set()

    def outcomes(new: Any) -> Outcomes:
        if new is None:
            return Outcomes(_OWN, data, tuple(Block(name, (dates,)) for name in names), y.T.flatten())
        ahead = row_names(following(new, source).index)
        return Outcomes(_ahead(density), (data, np.zeros(len(ahead))), tuple(Block(n, (ahead,)) for n in names), None)

    model = assemble(
        Model,
        f"{'TVP-' if drifting else ''}VAR({lags}) with stochastic volatility of {', '.join(names)}",
        density,
        data,
        quantities,
        _defaults(density, training),
        start,
        observations=(source.values, training),
        laws=_laws(density),
        outcomes=outcomes,
        minor=[block.name for block in quantities if block.name not in headline],
    )
    return finish(model, prior)


def _check_size(shape: Shape, training: int) -> None:
    if shape.periods < MIN_PERIODS:
        raise ValueError(
            f"data has {shape.periods + shape.lags + training:,} rows: {shape.lags} supply lags and {training:,} set "
            f"the prior, and at least {MIN_PERIODS} more are needed. Lower training= or lags=."
        )
    count = shape.series * (1 + shape.series * shape.lags)
    if count > (limit := MAX_DRIFTING if shape.drifting else MAX_CONSTANT):
        raise ValueError(f"The VAR has {count:,} coefficients, and the limit is {limit}. Use fewer series or lags.")
    moving = shape.series + shape.drifting * (count + math.comb(shape.series, 2))
    if shape.periods > (most := min((MAX_PARAMETERS - 10_000) // moving, MAX_DESIGN_ENTRIES // (shape.series * count))):
        raise ValueError(f"There are {shape.periods:,} periods, and the limit for a VAR of this size is {most:,}.")


def _chosen_dates(at: Any, index: pd.Index, labels: Sequence[Any]) -> list[int]:
    if at is None:
        return [len(index) - 1]
    wanted = list(at) if pd.api.types.is_list_like(at) else [at]
    if not wanted:
        raise ValueError("at needs at least one date.")
    texts = (
        labels[index.get_loc(date)] if isinstance(date, pd.Timestamp) and date in index else date for date in wanted
    )
    kind = f"date (after training they run from {labels[0]} to {labels[-1]}):"
    return list(dict.fromkeys(choose(map(str, texts), list(map(str, labels)), kind)))


def _regression(y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Upper Cholesky factors of the regressors' and the residuals' cross-products, and y in the first's basis."""
    count = x.shape[1]
    triangle = upper_factor(np.hstack([x, y]), np)
    return triangle[:count, :count], triangle[count:, count:], triangle[:count, count:]


def _training_units(y: np.ndarray, x: np.ndarray, names: Sequence[str]) -> dict[str, Units]:
    """Least-squares estimates from the training sample, and roots of their covariances."""
    design, scatter, projected = _regression(y, x)
    pivots = np.append(np.diag(design), np.diag(scatter)) > 1e-9 * np.linalg.norm(np.hstack([x, y]), axis=0)
    if not pivots.all():
        culprits = [*names * ((x.shape[1] - 1) // len(names)), None, *names]
        culprit = culprits[pivots.argmin()] or names[int(np.ptp(y, axis=0).argmin())]
        raise ValueError(
            f"Over the {len(y)} training periods, {culprit!r} is constant or an exact "
            "linear function of the series and their lags. Drop it, or lengthen training=."
        )
    factor, beta = scatter.T / math.sqrt(len(y)), linalg.solve_triangular(design, projected).T
    sigma, whitener = np.diag(factor), linalg.solve_triangular(factor, np.eye(len(names)), lower=True)
    units = {
        "beta": Units(beta.ravel(), np.kron(factor, _inverse(design)), np.kron(whitener, design)),
        "log_sigma": Units(np.log(sigma), np.eye(len(names)), np.eye(len(names))),
    }
    if len(names) > 1:
        # Each row of A regresses one residual on the earlier ones.
        inverse = linalg.block_diag(*(scatter[:row, :row] / sigma[row] for row in range(1, len(names))))
        units["a"] = Units((sigma[:, None] * whitener)[np.tril_indices(len(names), -1)], _inverse(inverse), inverse)
    return units


def _inverse(upper: np.ndarray) -> np.ndarray:
    return linalg.solve_triangular(upper, np.eye(len(upper)))


def _rough_log_variances(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Where the sampler starts: moving averages of a constant VAR's squared recursive residuals."""
    from scipy import ndimage

    columns = np.hstack([x, y]) / np.linalg.norm(np.hstack([x, y]), axis=0).clip(1e-300)
    squares = np.empty_like(y)
    for at, series in enumerate(y.T):
        earlier = columns[:, : min(x.shape[1] + at, len(y) // 2)]
        squares[:, at] = (series - earlier @ np.linalg.lstsq(earlier, series)[0]) ** 2
    return np.log(ndimage.uniform_filter1d(squares, 15, axis=0) + 1e-3 * squares.mean(0) + 1e-300)


def _defaults(density: DriftingDensity, training: int) -> list[Default]:
    names = [f"k_{GROUPS[name][1]}" for name in density.walks] + [GROUPS[name][0] for name in density.groups]
    defaults: list[Default] = [(Block(name), POSITIVE, _K[name]) for name in names]
    for name, walk in density.walks.items():
        size = walk.blocks[0]
        freedom = max(training, size + 2) if name == "beta" else size + 1
        defaults.append((Block(f"{GROUPS[name][1]}.concentration"), Domain(low=size - 1.0), freedom))
    return defaults


def _laws(density: DriftingDensity) -> list[str]:
    laws = []
    for name in density.groups:
        (first, matrix), spread = GROUPS[name], "I" if name == "log_sigma" else f"V({name})"
        law = f"Normal(its training-sample estimate, covariance {first} {spread})"
        if name not in density.walks:
            laws.append(f"{name} ~ {law}")
            continue
        blocks = ", for each equation's block, with one more degree of freedom for each" if name == "a" else ""
        laws += [
            f"{name} is a random walk with innovation covariance {matrix}, from {law}",
            f"{matrix} ~ InverseWishart(concentration, k_{matrix}^2 concentration {spread}){blocks}",
        ]
    return [*laws, "V is the covariance of the training sample's least-squares estimate"]


def _blocks(density: DriftingDensity, names: tuple[str, ...], dates: Any, chosen: list[int]) -> list[Block]:
    shape = density.shape
    terms = (*lag_names(names, shape.lags), "Intercept")
    pairs = tuple(f"{names[row]}~{earlier}" for row in range(len(names)) for earlier in names[:row])
    shocks = tuple(names[at] for at in shape.shocks)
    when = (dates,) if shape.drifting else ()
    blocks = [Block("beta", (names, terms, *when)), *([Block("a", (pairs, *when))] if pairs else [])]
    if shape.drifting:
        coefficients = tuple(f"{name}~{term}" for name in names for term in terms)
        blocks += [Block("drift"), Block("Q", (coefficients, coefficients), "symmetric")]
    if walk := density.walks.get("a"):
        blocks.append(Block("S", (tuple((pairs[j], pairs[i]) for i, j in zip(*walk.lower, strict=True)),)))
    return [
        *blocks,
        Block("W", (names, names), "symmetric"),
        Block("log_sigma", (names, dates)),
        Block("volatility", (names, dates)),
        Block("irf", (names, shocks, range(shape.horizon + 1), tuple(str(dates[at]) for at in chosen))),
    ]


def _errors(key: jax.Array, parameters: Arrays) -> jax.Array:
    paths = by_period(parameters)
    normals = jax.random.normal(key, paths["log_sigma"].shape)
    return impacts(paths.get("a"), jnp.exp(paths["log_sigma"]) * normals).sum(-1)


def _expect(parameters: Arrays, hypers: Arrays, data: Data) -> jax.Array:
    return fitted(by_period(parameters)["beta"], data.x).T.ravel()


# The model's own periods are each drawn given the observed lags.
_OWN = Law(
    lambda parameters, hypers, data: log_terms(parameters, data),
    lambda key, parameters, hypers, data: _expect(parameters, hypers, data) + _errors(key, parameters).T.ravel(),
    _expect,
)


@lru_cache(maxsize=32)
def _ahead(density: DriftingDensity) -> Law:
    """The law of later periods, over which everything goes on drifting."""

    def simulate(key: jax.Array, parameters: Arrays, hypers: Arrays, rows: tuple[Data, Any]) -> jax.Array:
        (data, steps), (key, *keys), paths = rows, jax.random.split(key, 1 + len(density.groups)), {}
        for name, own in zip(density.groups, keys, strict=True):
            paths[name] = values, root = density.path(name, parameters, data)
            if root is not None:
                moves = jax.random.normal(own, (len(steps), len(root))) @ root.T
                paths[name] = paths[name]._replace(values=values[-1] + jnp.cumsum(moves, axis=0))
        later = density.natural(paths, data)
        beta = jnp.broadcast_to(by_period(later)["beta"], (len(steps), *later["beta"].shape[:2]))

        def regressors(y: jax.Array, x: jax.Array) -> jax.Array:
            return jnp.append(jnp.append(y, x)[: len(x) - 1], 1.0)

        def period(x: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            y = now[0] @ x + now[1]
            return regressors(y, x), y

        return jax.lax.scan(period, regressors(data.y[-1], data.x[-1]), (beta, _errors(key, later)))[1].T.ravel()

    return Law(UNSCORED, simulate, "Later periods have no mean in closed form.")
