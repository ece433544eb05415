"""An expert's opinion on a demand system, as a prior on its free coefficients."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from priorscope.core.checks import between
from priorscope.core.hypers import as_floats, in_label_order
from priorscope.core.labels import Block, unknown

_RANKS = {"alpha": 1, "gamma": 2, "beta": 1, "price_elasticity": 2, "expenditure_elasticity": 1}


def expert_prior(
    expert: Mapping[str, Any],
    confidence: float,
    spread: str,
    goods: Sequence[str],
    mean_shares: np.ndarray,
    estimate: Mapping[str, np.ndarray],
    se: Mapping[str, np.ndarray],
) -> dict[str, np.ndarray]:
    """``.loc`` and ``.scale`` of each coefficient that the expert speaks of. See ``Demand.expert_prior``."""
    ratio = 1 / between(confidence, "confidence", 0, 1) - 1
    if spread not in ("se", "cv"):
        raise unknown("spread", spread, ("se", "cv"))
    if not isinstance(expert, Mapping) or not expert:
        raise ValueError(f"expert must map some of {', '.join(_RANKS)} to arrays; got {expert!r}.")
    opinion = {name: _checked(name, value, goods) for name, value in expert.items()}
    if any(name.endswith("elasticity") for name in opinion):
        opinion = _from_elasticities(opinion, mean_shares)
    prior: dict[str, np.ndarray] = {}
    for name, value in opinion.items():
        loc = _restricted(name, value, len(goods))
        if spread == "cv" and np.any(loc == 0):
            raise ValueError(f"spread='cv' gives no spread to the expert's zero in {name!r}. Use spread='se'.")
        reference = se[name] * (np.abs(loc / estimate[name]) if spread == "cv" else 1.0)
        prior |= {f"{name}.loc": loc, f"{name}.scale": ratio * reference}
    return prior


def _checked(name: str, value: Any, goods: Sequence[str]) -> np.ndarray:
    if name not in _RANKS:
        raise unknown("entry of expert:", name, _RANKS)
    shape, label = as_floats(value, f"expert[{name!r}]").shape, f"expert[{name!r}]"
    shapes = [(count,) * _RANKS[name] for count in (len(goods), len(goods) - 1)]
    if shape not in shapes:
        raise ValueError(f"{label} must have shape {shapes[0]}, or {shapes[1]} without the last good; got {shape}.")
    array = as_floats(in_label_order(value, Block(name, (goods[: shape[0]],) * len(shape)), label), label)
    if not np.isfinite(array).all():
        raise ValueError(f"{label} has NaN or infinite values.")
    return array


def _from_elasticities(opinion: dict[str, np.ndarray], shares: np.ndarray) -> dict[str, np.ndarray]:
    """Invert the elasticity formulas at the mean shares."""
    if "expenditure_elasticity" not in opinion or opinion.keys() & {"gamma", "beta"}:
        raise ValueError(
            "Give the expert's opinion as gamma and beta, or as elasticities including expenditure_elasticity."
        )
    count = min(len(value) for name, value in opinion.items() if name != "alpha")
    shares = shares[:count]
    coefficients = {"beta": (opinion["expenditure_elasticity"][:count] - 1) * shares}
    if "price_elasticity" in opinion:
        price = opinion["price_elasticity"][:count, :count]
        coefficients["gamma"] = shares[:, None] * (price + np.eye(count)) + np.outer(coefficients["beta"], shares)
    return coefficients | {name: opinion[name] for name in opinion.keys() & {"alpha"}}


def _restricted(name: str, value: np.ndarray, goods: int) -> np.ndarray:
    """The free part of the nearest coefficients, by least squares, that meet the restrictions."""
    if name == "gamma":
        value = (value + value.T) / 2
    if len(value) == goods:
        for axis in range(value.ndim):
            value = value - value.mean(axis, keepdims=True) + (1 / goods if name == "alpha" else 0.0)
    return value[(slice(goods - 1),) * value.ndim]
