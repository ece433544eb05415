"""The linear almost ideal demand system (Deaton and Muellbauer, 1980), as in Jacobi et al."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from priorscope.core.columns import column_spread
from priorscope.core.density import Arrays, FunctionDensity
from priorscope.core.frames import as_frame, numeric_columns, refuse_rows
from priorscope.core.labels import Block
from priorscope.core.model import Model
from priorscope.models import _system
from priorscope.models._assemble import (
    INVERSE_WISHART_LAW,
    assemble,
    finish,
    inverse_wishart_prior,
    normal_law,
    normal_prior,
)
from priorscope.models._demand.expert import expert_prior
from priorscope.models._rows import system_outcomes
from priorscope.models._system import Prior, System
from priorscope.numerics.transforms import SymmetricTransform

SHARE_TOLERANCE = 0.005
MAX_GOODS = 40


class _Data(NamedTuple):
    system: System
    mean_shares: Any


@dataclass(frozen=True)
class _Free:
    """The free coefficients as one vector: alpha, gamma's upper triangle, beta, and the shifters' delta."""

    equations: int
    shifters: int

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        size = self.equations
        return {"alpha": (size,), "gamma": (size, size), "beta": (size,)} | (
            {"delta": (size, self.shifters)} if self.shifters else {}
        )

    @property
    def count(self) -> int:
        return self.equations * (self.equations + 5) // 2 + self.equations * self.shifters

    def pack(self, arrays: Mapping[str, Any], suffix: str = "") -> jax.Array:
        """Arrays that include the last good are cut to the free ones."""
        parts = {name: arrays[name + suffix][: self.equations] for name in self.shapes}
        parts["gamma"] = parts["gamma"][np.triu_indices(self.equations)]
        return jnp.concatenate([part.reshape(-1) for part in parts.values()])

    def unpack(self, vector: Any) -> dict[str, Any]:
        arrays, start = {}, 0
        for name, shape in self.shapes.items():
            block = Block.of_shape(name, shape, pattern="symmetric" if name == "gamma" else "full")
            arrays[name] = vector[start + block.slots]
            start += len(block.distinct)
        return arrays

    def system(self, parameters: Arrays) -> tuple[jax.Array, jax.Array]:
        return self.pack(parameters), parameters["Sigma"]

    def parameters(self, vector: jax.Array, sigma: jax.Array) -> Arrays:
        return self.unpack(vector) | {"Sigma": sigma}

    def loadings(self) -> np.ndarray:
        """For the regressors (1, relative log prices, log real expenditure, shifters)."""
        basis = self.unpack(np.eye(self.count))
        rows = [basis["alpha"][None], basis["gamma"], basis["beta"][None]]
        return np.concatenate(rows + ([basis["delta"].swapaxes(0, 1)] if self.shifters else []))


class Demand(Model):
    """A demand system. Besides all that a model does, it turns expert opinion into a prior."""

    _free: _Free
    _covariance: np.ndarray

    def classical(self) -> dict[str, dict[str, np.ndarray]]:
        """One-step feasible GLS ``estimate`` and ``se`` of the free coefficients, by name."""
        estimate, se = _system.least_squares(self.data.system, self._covariance)
        return {"estimate": self._free.unpack(estimate), "se": self._free.unpack(se)}

    def expert_prior(
        self, expert: Mapping[str, Any], confidence: float = 0.5, spread: str = "se"
    ) -> dict[str, np.ndarray]:
        """The prior, for ``with_prior``, that is centred on an expert's opinion.

        Parameters
        ----------
        expert
            Any of ``alpha``, ``gamma`` and ``beta``; or ``price_elasticity`` and ``expenditure_elasticity``.
            Give them for every good, or for all but the last. Values that break symmetry, homogeneity or
            adding-up are replaced by the nearest that do not.
        confidence
            c in (0, 1). Each prior sd is (1 − c)/c times a reference, so 0.5 weighs expert and data alike.
        spread
            The reference: ``"se"``, the classical standard error; or ``"cv"``, the expert's value times the
            classical coefficient of variation.
        """
        goods = list(map(str, self.quantities["alpha"].axes[0]))
        return expert_prior(expert, confidence, spread, goods, self.data.mean_shares, **self.classical())


def demand(
    data: Any,
    shares: Sequence[str],
    prices: Sequence[str],
    expenditure: str,
    prior: Mapping[str, Any] | None = None,
    *,
    demographics: Sequence[str] = (),
    expert: Mapping[str, Any] | None = None,
    confidence: float = 0.5,
    spread: str = "se",
) -> Demand:
    """Budget shares under adding-up, homogeneity and symmetry.

    ``w_i = alpha_i + Σ_j gamma_ij log p_j + beta_i log(X/P) + Σ_k delta_ik d_k + e_i``, with Stone's index P.
    The last good's equation is dropped. The free coefficients have independent normal priors, and the errors'
    covariance ``Sigma`` an inverse Wishart. ``price_elasticity`` and ``expenditure_elasticity`` are Marshallian,
    at the mean shares, for every good.

    Parameters
    ----------
    shares, prices, expenditure
        Column names. Prices and expenditure are in levels. Shares that sum to 1 within 0.005 are renormalised.
    prior
        Changes to the default prior, or to the expert's, as for ``Model.with_prior``.
    demographics
        Columns that shift the shares. They are centred, so ``alpha`` is that of the mean household.
    expert, confidence, spread
        See ``Demand.expert_prior``.
    """
    frame = as_frame(data)
    weights, levels, spending, shifters = columns = _read(frame, shares, prices, expenditure, demographics)
    for name in np.array(shares, object)[~weights.any(0)]:
        raise ValueError(f"Share {name!r} is zero in every row, so it has no elasticities. Leave that good out.")
    free, goods, centre = _Free(len(shares) - 1, len(demographics)), tuple(map(str, shares)), shifters.mean(0)
    x = _regressors(*columns, centre)

    def read(new: Any) -> tuple[np.ndarray, np.ndarray]:
        columns = _read(new, shares, prices, expenditure, demographics)
        return columns[0][:, :-1], _regressors(*columns, centre)

    _system.check_size(x.shape[1], free.equations, free.count)
    system = _system.compress(weights[:, :-1], x, free.loadings())
    covariance = _system.residual_covariance(system, weights[:, :-1])

    def blocks(goods: tuple[str, ...]) -> dict[str, Block]:
        axes = {
            "alpha": (goods,),
            "gamma": (goods, goods),
            "beta": (goods,),
            "delta": (goods, tuple(map(str, demographics))),
        }
        return {name: Block(name, axes[name], "symmetric" if name == "gamma" else "full") for name in free.shapes}

    # A change of currency shifts alpha by a multiple of beta, so alpha's prior is wide enough to ignore that.
    scales = {
        "alpha": 100.0,
        "gamma": 1.0,
        "beta": 1.0,
        "delta": np.tile(1 / column_spread(shifters), (free.equations, 1)),
    }
    sigma = Block("Sigma", (goods[:-1], goods[:-1]), "symmetric")
    defaults = [
        default for name, block in blocks(goods[:-1]).items() for default in normal_prior(block, 0.0, scales[name])
    ]
    model = assemble(
        Demand,
        f"demand system for {', '.join(goods)}",
        _density(free),
        _Data(system, weights.mean(0)),
        [
            *blocks(goods).values(),
            sigma,
            Block("price_elasticity", (goods, goods)),
            Block("expenditure_elasticity", (goods,)),
        ],
        defaults + inverse_wishart_prior(sigma, covariance),
        free.unpack(_system.least_squares(system)[0]) | {"Sigma": np.diag(np.diag(covariance))},
        observations=(weights, levels, spending, shifters),
        outcomes=system_outcomes(
            free.system, goods, free.loadings(), frame.index, (weights[:, :-1], x), read, shares=True
        ),
        laws=[*map(normal_law, free.shapes), INVERSE_WISHART_LAW],
    )
    model._free, model._covariance = free, covariance
    if expert is not None:
        model = model.with_prior(model.expert_prior(expert, confidence, spread))
    elif (confidence, spread) != (0.5, "se"):
        raise ValueError("confidence and spread describe an expert's prior; pass expert= too.")
    return finish(model, prior)


def _read(
    frame: Any, shares: Sequence[str], prices: Sequence[str], expenditure: str, demographics: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    weights, levels = numeric_columns(frame, shares, "shares"), numeric_columns(frame, prices, "prices")
    spending = numeric_columns(frame, [expenditure], "expenditure")
    shifters = numeric_columns(frame, demographics, "demographics")
    if not 2 <= len(shares) <= MAX_GOODS or len(prices) != len(shares):
        raise ValueError(
            f"demand needs 2 to {MAX_GOODS} shares and a price for each; got {len(shares)} and {len(prices)}."
        )
    for name, column in zip([*prices, expenditure], np.hstack([levels, spending]).T, strict=True):
        refuse_rows(
            column <= 0, frame, f"Column {name!r} is not positive", "Give prices and expenditure in levels, not logs."
        )
    return _checked_shares(weights, shares, frame), levels, spending, shifters


def _regressors(
    weights: np.ndarray, levels: np.ndarray, spending: np.ndarray, shifters: np.ndarray, centre: np.ndarray
) -> np.ndarray:
    log_prices = np.log(levels)
    real_spending = np.log(spending[:, 0]) - np.sum(weights * log_prices, axis=1)
    relative = log_prices[:, :-1] - log_prices[:, -1:]
    return np.column_stack([np.ones(len(levels)), relative, real_spending, shifters - centre])


def _checked_shares(weights: np.ndarray, names: Sequence[str], frame: Any) -> np.ndarray:
    totals = weights.sum(1)
    off = np.abs(totals - 1) > SHARE_TOLERANCE + 1e-12
    problem = f"The shares do not sum to 1 (within {SHARE_TOLERANCE}); the sum is {totals[off.argmax()]:.4g}"
    refuse_rows(off, frame, problem, "Give every good's share as a fraction of expenditure.")
    for name, column in zip(names, weights.T, strict=True):
        refuse_rows(column < 0, frame, f"Share {name!r} is negative", "Drop or mend those rows.")
    return weights / totals[:, None]


@lru_cache(maxsize=32)
def _density(free: _Free) -> FunctionDensity:
    size = free.equations
    # Adding-up: the last good's coefficients are minus the sum of the others'.
    extend = np.vstack([np.eye(size), -np.ones(size)])

    def prior(hypers: Arrays) -> Prior:
        return Prior(
            free.pack(hypers, ".loc"),
            free.pack(hypers, ".scale"),
            hypers["Sigma.concentration"],
            hypers["Sigma.scale_matrix"],
        )

    def quantities(parameters: Arrays, data: _Data) -> Arrays:
        full: dict[str, Any] = {name: extend @ parameters[name] for name in free.shapes}
        shares = data.mean_shares
        gamma, beta = full["gamma"] @ extend.T, full["beta"]
        return full | {
            "alpha": full["alpha"] + np.eye(size + 1)[-1],
            "gamma": gamma,
            "price_elasticity": (gamma - beta[:, None] * shares) / shares[:, None] - np.eye(size + 1),
            "expenditure_elasticity": 1 + beta / shares,
        }

    triangle = (size * (size + 1) // 2,)
    return FunctionDensity(
        lambda parameters, hypers: _system.log_prior(prior(hypers), *free.system(parameters)),
        lambda parameters, data: _system.log_likelihood(data.system, *free.system(parameters)),
        free.shapes | {"gamma": triangle, "Sigma": triangle},
        {"gamma": SymmetricTransform(size), "Sigma": constraints.positive_definite},
        quantities=quantities,
        spreads=lambda hypers: {},
        gibbs=_system.two_block_gibbs(lambda data: data.system, prior, free.parameters, free.system),
        draw_prior=lambda key, hypers: free.parameters(*_system.draw_prior(key, prior(hypers))),
    )
