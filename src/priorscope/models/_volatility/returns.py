"""Stochastic volatility: returns whose log variance is a stationary AR(1)."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

from priorscope.core.checks import flag
from priorscope.core.dates import following, read_one_series
from priorscope.core.density import Arrays
from priorscope.core.frames import row_names
from priorscope.core.hypers import POSITIVE
from priorscope.core.labels import Block
from priorscope.core.model import Model
from priorscope.core.outcomes import Law, Outcomes
from priorscope.models._assemble import assemble, finish, normal_prior
from priorscope.models._forecast import with_forecast
from priorscope.models._volatility.noncentred import NoncentredDensity
from priorscope.numerics import log_variance, volatility

MIN_PERIODS, MAX_PERIODS = 10, 50_000
UNSCORED = "Later periods cannot be scored, as their volatility is not among the draws. Predict them instead."

_HYPERS = ("mu.loc", "mu.scale", "phi.concentration1", "phi.concentration0", "sigma2.concentration", "sigma2.rate")
_LAWS = (
    "mu ~ Normal(loc, scale), with scale the sd",
    "(phi + 1) / 2 ~ Beta(concentration1, concentration0)",
    "sigma2 ~ Gamma(concentration, rate), with mean concentration / rate",
    "h[t] ~ Normal(mu + phi (h[t-1] - mu), sqrt(sigma2)), from a stationary start",
)


def stochastic_volatility(
    data: Any,
    series: str | None = None,
    prior: Mapping[str, Any] | None = None,
    *,
    date: Any = None,
    demean: bool = False,
    forecast: int = 0,
) -> Model:
    """Returns ``y[t] ~ Normal(0, exp(h[t]))``, where ``h[t] = mu + phi (h[t−1] − mu) + sigma e[t]``.

    ``mu ~ Normal(mu.loc, mu.scale)``, ``(phi + 1) / 2 ~ Beta(phi.concentration1, phi.concentration0)`` and
    ``sigma2 ~ Gamma(sigma2.concentration, sigma2.rate)``. ``volatility[<date>]`` is ``exp(h / 2)``.

    Parameters
    ----------
    data, series
        A pandas series of returns; or a data frame and, if it has several columns, the one to use.
    prior
        Changes to the default prior, as for ``Model.with_prior``.
    date
        The column of dates, if it is not found by itself.
    demean
        Whether to subtract the sample mean first.
    forecast
        The number of periods in ``forecast[<date>]``, a draw of the returns to come.
    """
    source = read_one_series(data, series, date=date)
    name, y = source.names[0], source.values[:, 0]
    _check_returns(name, y, demean)
    level = y.mean() if demean else 0.0
    squares = (y - level) ** 2
    typical = np.log(squares.mean())
    defaults = [
        *normal_prior(Block("mu"), typical, 3.0),
        *((Block(hyper), POSITIVE, value) for hyper, value in zip(_HYPERS[2:], (20.0, 1.5, 0.5, 0.5), strict=True)),
    ]

    def outcomes(new: Any) -> Outcomes:
        if new is None:
            return Outcomes(_OWN, (squares, np.array(level)), (Block(name, (source.labels,)),), y)
        dates = row_names(following(new, source).index)
        return Outcomes(_AHEAD, (np.zeros(len(dates)), np.array(level)), (Block(name, (dates,)),), None)

    paths = ("h", "volatility")
    model = assemble(
        Model,
        f"stochastic volatility of {name}",
        _density(len(y)),
        squares,
        [*map(Block, ("mu", "phi", "sigma2", "sigma")), *(Block(path, (source.labels,)) for path in paths)],
        defaults,
        {"mu": typical, "phi": 0.9, "sigma2": 0.05, "h": np.full(len(y), typical)},
        observations=y - level,
        laws=_LAWS,
        outcomes=outcomes,
        minor=paths,
    )
    return with_forecast(finish(model, prior), forecast)


def _check_returns(name: str, y: np.ndarray, demean: bool) -> None:
    flag(demean, "demean")
    if not MIN_PERIODS <= len(y) <= MAX_PERIODS:
        raise ValueError(f"{name!r} has {len(y):,} periods; there must be {MIN_PERIODS} to {MAX_PERIODS:,}.")
    if np.ptp(y) == 0:
        raise ValueError(f"{name!r} is constant, so it has no volatility.")
    if demean:
        return
    if abs(y.mean()) > 2 * y.std():
        raise ValueError(
            f"{name!r} has a mean of {y.mean():.3g} and an sd of {y.std():.3g}, but the model's mean is zero. "
            "If these are prices, pass their log differences. Otherwise set demean=True."
        )
    # The likelihood of a zero grows without bound as its variance falls.
    if np.mean(y == 0) > 0.1:
        raise ValueError(
            f"{np.mean(y == 0):.0%} of {name!r} are exact zeros, which a continuous model cannot fit; the limit is "
            "10%. Drop the periods without trade, or use longer periods."
        )


def _prior(hypers: Arrays) -> volatility.Prior:
    return volatility.Prior(*(hypers[name] for name in _HYPERS))


def _free(parameters: Arrays) -> jax.Array:
    return jnp.stack([2 * jnp.arctanh(parameters["phi"]), jnp.log(parameters["sigma2"])])


class _Volatility(NoncentredDensity):
    """The coordinates of ``h`` are its standardised innovations."""

    def __init__(self, periods: int) -> None:
        super().__init__({"mu": (), "phi": (), "sigma2": (), "h": (periods,)})
        self.gibbs = volatility.volatility_gibbs(_prior)

    def build(self, free: Arrays, hypers: Arrays, data: Any) -> tuple[Arrays, jax.Array]:
        mu, pair = free["mu"], jnp.stack([free["phi"], free["sigma2"]])
        phi, sigma2 = volatility.natural(pair)
        parameters = {"mu": mu, "phi": phi, "sigma2": sigma2, "h": volatility.path(mu, pair, free["h"])}
        return parameters, sum(volatility.log_priors(_prior(hypers), mu, pair), norm.logpdf(free["h"]).sum())

    def standardise(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        mu, pair = parameters["mu"], _free(parameters)
        return {"mu": mu, "phi": pair[0], "sigma2": pair[1], "h": volatility.innovations(mu, pair, parameters["h"])}

    def natural_terms(self, parameters: Arrays, hypers: Arrays, data: Any) -> Arrays:
        pair = _free(parameters)
        mu, phi, sigma2 = volatility.log_priors(_prior(hypers), parameters["mu"], pair)
        return {
            "mu": mu,
            "phi": phi - jnp.log((1 - parameters["phi"] ** 2) / 2),
            "sigma2": sigma2 - pair[1],
            "h": volatility.log_path_prior(parameters["mu"], pair, parameters["h"]),
        }

    def log_terms(self, parameters: Arrays, data: Any) -> jax.Array:
        return log_variance.log_likelihood(data, parameters["h"])

    def quantities(self, parameters: Arrays, data: Any) -> Arrays:
        return {"sigma": jnp.sqrt(parameters["sigma2"]), "volatility": jnp.exp(parameters["h"] / 2)}

    def draw_prior(self, key: jax.Array, hypers: Arrays, data: Any) -> jax.Array:
        prior, (normal_key, gamma_key) = _prior(hypers), jax.random.split(key)
        normals = jax.random.normal(normal_key, (self.size - 2,))
        logs = jax.random.loggamma(
            gamma_key, jnp.stack([prior.concentration1, prior.concentration0, prior.concentration])
        )
        top = jnp.stack([prior.loc + prior.scale * normals[0], logs[0] - logs[1], logs[2] - jnp.log(prior.rate)])
        return jnp.concatenate([top, normals[1:]])


_density = lru_cache(maxsize=32)(_Volatility)


# A law's rows are the squared returns, and the mean that was subtracted from them.
def _returns(key: jax.Array, parameters: Arrays, hypers: Arrays, rows: Any) -> jax.Array:
    return rows[1] + jnp.exp(parameters["h"] / 2) * jax.random.normal(key, rows[0].shape)


def _later_returns(key: jax.Array, parameters: Arrays, hypers: Arrays, rows: Any) -> jax.Array:
    path_key, key = jax.random.split(key)
    shocks = jnp.sqrt(parameters["sigma2"]) * jax.random.normal(path_key, rows[0].shape)
    h = volatility.continued(parameters["mu"], parameters["phi"], parameters["h"][-1], shocks)
    return _returns(key, {"h": h}, hypers, rows)


_OWN = Law(
    lambda parameters, hypers, rows: log_variance.log_likelihood(rows[0], parameters["h"]),
    _returns,
    lambda parameters, hypers, rows: jnp.full(rows[0].shape, rows[1]),
)
_AHEAD = _OWN._replace(log_terms=UNSCORED, simulate=_later_returns, expect="The mean of later returns is a constant.")
