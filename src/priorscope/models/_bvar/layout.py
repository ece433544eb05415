"""What every VAR shares: its sizes, its data, the Minnesota moments, and the form that a prior takes.

``beta`` is shaped (series, regressors). The regressors are every series at lag 1, then at lag 2 and so on, then the
intercept and the exogenous ones.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.density import Arrays
from priorscope.models._system import Prior, System
from priorscope.numerics.gibbs import Gibbs
from priorscope.numerics.marginals import ClosedForm


class Sizes(NamedTuple):
    series: int
    lags: int
    intercept: bool
    exogenous: int

    @property
    def lagged(self) -> int:
        return self.series * self.lags

    @property
    def regressors(self) -> int:
        return self.lagged + self.intercept + self.exogenous

    @property
    def own(self) -> np.ndarray:
        """Which of the lags' coefficients are on the equation's own series."""
        return np.tile(np.eye(self.series, dtype=bool), self.lags)


class Data(NamedTuple):
    system: System  # its design is (pseudo-rows, regressors)
    recent: Any  # (lags, series): the last observations
    future: Any  # (forecast steps, intercept and exogenous regressors)
    rows: tuple[Any, Any] | None = None  # y and x, which only the historical quantities need


class Coordinates(NamedTuple):
    """A bijection of the parameters that moves with the prior. Its functions take (values, hypers, data)."""

    forward: Callable[[Arrays, Arrays, Data], tuple[Arrays, jax.Array]]  # the parameters, and the log Jacobian
    inverse: Callable[[Arrays, Arrays, Data], Arrays]
    log_joint: Callable[[Arrays, Arrays, Data], jax.Array] | None = None  # before the map, if that is far simpler
    draw: Callable[..., Arrays] | None = None  # (key, count, hypers, data): posterior draws before the map


class Family(NamedTuple):
    """A prior on ``beta`` and ``Sigma``, with its sampler. The fields are as for ``FunctionDensity``."""

    log_prior: Callable[[Arrays, Arrays], Any]
    draw_prior: Callable[[jax.Array, Arrays], Arrays]
    gibbs: Gibbs
    own_lag_sd: Callable[[Arrays], jax.Array]  # the unit of ``persistence``
    positive: Mapping[str, tuple[int, ...]] = {}  # the shapes of further parameters, all of them scales
    closed_form: ClosedForm | None = None
    coordinates: Coordinates | None = None
    quantities: Callable[[Arrays, Arrays], Arrays] | None = None  # of (parameters, hypers)


def prior_mean(sizes: Sizes, hypers: Arrays) -> jax.Array:
    """Each series is an AR(1) with coefficient ``persistence``."""
    return hypers["persistence"][:, None] * np.eye(sizes.series, sizes.regressors)


def regressor_scales(sizes: Sizes, hypers: Arrays, tightness: Any) -> jax.Array:
    """The prior sd of each regressor's coefficient, per unit of the equation's residual sd."""
    decay = jnp.exp(-hypers.get("lag_decay", 0.0) * np.log(np.arange(1.0, sizes.lags + 1)))
    lags = tightness * decay[:, None] / jnp.sqrt(hypers["residual_variance"])
    others = [hypers[name] for name in ("intercept_scale", "exogenous_scale") if name in hypers]
    return jnp.concatenate([jnp.ravel(part) for part in (lags, *others)])


def independent_prior(sizes: Sizes, hypers: Arrays, relative: Any) -> Prior:
    """Independent normals, shaped like ``beta``. ``relative`` is the unit-free sd of each lag's coefficient."""
    variances = hypers["residual_variance"]
    scale = jnp.sqrt(variances)[:, None] * regressor_scales(sizes, hypers, 1.0)
    scale = jnp.concatenate([scale[:, : sizes.lagged] * relative, scale[:, sizes.lagged :]], axis=1)
    return Prior(prior_mean(sizes, hypers), scale, hypers["Sigma.concentration"], jnp.diag(variances))


def flat(prior: Prior) -> Prior:
    return prior._replace(loc=prior.loc.ravel(), scale=prior.scale.ravel())
