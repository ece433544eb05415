"""Each prior's hyperparameters, with defaults that follow the data's units, and a point to start from."""

import math
from typing import Any, NamedTuple

import numpy as np

from priorscope.core.columns import column_spread
from priorscope.core.hypers import POSITIVE, REAL, Domain
from priorscope.core.labels import Block
from priorscope.models import _system
from priorscope.models._assemble import Default
from priorscope.models._bvar.layout import Sizes
from priorscope.models._bvar.sample import Sample

_TIGHTNESS = 0.2
# The mode and sd of each gamma prior, from Giannone, Lenza and Primiceri.
_HYPERPRIORS = {"tightness": (_TIGHTNESS, 0.4), "sum_tightness": (1.0, 1.0), "initial_tightness": (1.0, 1.0)}
_MINNESOTA = "tightness * lag^-lag_decay"
_SD_RATIO = "sqrt(residual_variance[i] / residual_variance[j])"
_LAG_SDS = {
    "conjugate": f"{_MINNESOTA} * sqrt(Sigma[i,i] / residual_variance[j]), correlated across equations as Sigma is",
    "independent": f"{_MINNESOTA} for i = j, and else that times cross_tightness * {_SD_RATIO}, independently",
    "ssvs": f"{_SD_RATIO} times slab_scale with probability inclusion_probability, and else times spike_scale",
    "horseshoe": f"{_SD_RATIO} * tightness * local_scale, with local_scale ~ HalfCauchy(1)",
}
SHRINKAGES = (*_LAG_SDS, "hierarchical")


class Baseline(NamedTuple):
    hypers: list[Default]
    laws: list[str]
    start: dict[str, Any]  # a typical value of each parameter


def _gamma(mode: float, sd: float) -> tuple[float, float]:
    """The concentration and rate."""
    rate = (mode + math.hypot(mode, 2 * sd)) / (2 * sd**2)
    return 1 + mode * rate, rate


def _residual_variances(sizes: Sizes, sample: Sample) -> np.ndarray:
    """Of each series' own autoregression, with an intercept."""

    def of(at: int) -> float:
        # Centring keeps the digits of a series whose level is far above its noise.
        y, lags = sample.y[:, [at]], sample.x[:, at : sizes.lagged : sizes.series]
        x = np.column_stack([lags - lags.mean(0), np.ones(len(y))])
        return _system.residual_covariance(_system.compress(y - y.mean(), x, np.eye(sizes.lags + 1)[:, None]), y).item()

    return np.array([of(at) for at in range(sizes.series)])


def baseline(
    sizes: Sizes, sample: Sample, system: _system.System, shrinkage: str, dummies: tuple[str, ...]
) -> Baseline:
    """``dummies`` names the tightnesses of the dummy observations in use."""
    series, variances = (sample.names,), _residual_variances(sizes, sample)
    scalars: dict[str, float] = {}
    start: dict[str, Any] = {"Sigma": np.diag(variances)}
    laws = [
        "beta[i, a lag of j] ~ Normal with mean persistence[i] on the own first lag, else 0, and sd "
        + _LAG_SDS.get(shrinkage, _LAG_SDS["conjugate"]),
        "the other entries of beta ~ Normal(0, intercept_scale or exogenous_scale), in residual sds",
        "Sigma ~ InverseWishart(concentration, diag(residual_variance)), with concentration the degrees of freedom",
    ]
    if dummies:
        laws.append(f"dummy observations at initial_mean, divided by {' and '.join(dummies)}")
    if shrinkage == "hierarchical":
        for name in ("tightness", *dummies):
            scalars[f"{name}.concentration"], scalars[f"{name}.rate"] = _gamma(*_HYPERPRIORS[name])
            start[name] = np.array(_HYPERPRIORS[name][0])
            laws.append(f"{name} ~ Gamma(concentration, rate)")
    elif shrinkage == "ssvs":
        scalars = {"spike_scale": 0.02, "slab_scale": 0.4}
    elif shrinkage == "horseshoe":
        scalars = {"tightness.scale": 0.1}
        start |= {"tightness": np.array(0.1), "local_scale": np.ones((sizes.series, sizes.lagged))}
        laws.append("tightness ~ HalfCauchy(scale)")
    else:
        scalars = {"tightness": _TIGHTNESS, **dict.fromkeys(dummies, 1.0)}
    scalars |= {"cross_tightness": 0.5} if shrinkage == "independent" else {}
    scalars |= {} if shrinkage in ("ssvs", "horseshoe") else {"lag_decay": 1.0}
    scalars |= {"intercept_scale": 1000.0} if sizes.intercept else {}

    hypers: list[Default] = [(Block(name), POSITIVE, value) for name, value in scalars.items()]
    if shrinkage == "ssvs":
        hypers.append((Block("inclusion_probability"), Domain(0.0, 1.0), 0.5))
    hypers.append((Block("persistence", series), REAL, 1.0))
    exogenous_scale = 100 / column_spread(sample.x[:, sizes.regressors - sizes.exogenous :])
    if sizes.exogenous:
        hypers.append((Block("exogenous_scale", (sample.exogenous,)), POSITIVE, exogenous_scale))
    if dummies:
        hypers.append((Block("initial_mean", (sample.names + sample.exogenous,)), REAL, sample.initial_mean))
    hypers.append((Block("residual_variance", series), POSITIVE, variances))
    hypers.append((Block("Sigma.concentration"), Domain(low=sizes.series - 1.0), sizes.series + 2.0))

    # A ridge regression towards random walks, which exists whatever the rank of the regressors.
    lag_scales = np.tile(_TIGHTNESS / np.sqrt(variances), sizes.lags)
    scales, walk = (
        np.r_[lag_scales, [1000.0] * sizes.intercept, exogenous_scale],
        np.eye(sizes.regressors, sizes.series),
    )
    left, singular, right = np.linalg.svd(system.design * scales, full_matrices=False)
    departure = right.T * (singular / (1 + singular**2)) @ left.T @ (system.response - system.design @ walk)
    return Baseline(hypers, laws, start | {"beta": (walk + scales[:, None] * departure).T})
