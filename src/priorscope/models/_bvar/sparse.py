"""Priors that give each lag's coefficient a scale of its own: SSVS and the horseshoe.

Both are centred on the Minnesota mean. A coefficient's scale is relative to the ratio of two residual sds, that of
its equation over that of its regressor, so it is free of units.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import cauchy, norm

from priorscope.core.density import Arrays
from priorscope.models import _system
from priorscope.models._bvar.independent import draw_covariance, draw_independent_prior, sweep_noise
from priorscope.models._bvar.layout import Coordinates, Data, Family, Sizes, independent_prior
from priorscope.models._system import Prior, System
from priorscope.numerics.gibbs import Gibbs
from priorscope.numerics.small import cholesky, solve_lower, solve_upper

# Past this many coefficients, they are drawn an equation at a time.
MAX_JOINT_COEFFICIENTS = 128


def regression_sweep(system: System, prior: Prior, beta: jax.Array, noise: Any, block: int) -> tuple[Arrays, jax.Array]:
    """Draw Σ, then the coefficients of ``block`` equations at a time given the others'. Σ's inverse comes too."""
    sigma, precision = draw_covariance(system, prior, beta, noise[1])
    normal, gram = noise[0][: beta.size].reshape(beta.shape), system.design.T @ system.design

    def draw_block(beta: jax.Array, rows: jax.Array) -> tuple[jax.Array, None]:
        beta, scale = beta.at[rows].set(prior.loc[rows]), prior.scale[rows].ravel()
        pull = scale * jnp.ravel(precision[rows] @ (system.response - system.design @ beta.T).T @ system.design)
        factor = cholesky(jnp.kron(precision[rows][:, rows], gram) * jnp.outer(scale, scale) + np.eye(len(scale)))
        departure = scale * solve_upper(factor.T, solve_lower(factor, pull) + normal[rows].ravel())
        return beta.at[rows].add(departure.reshape(block, -1)), None

    beta, _ = jax.lax.scan(draw_block, beta, jnp.arange(len(beta)).reshape(-1, block))
    return {"beta": beta, "Sigma": sigma}, precision


def _block(sizes: Sizes) -> int:
    return sizes.series if sizes.series * sizes.regressors <= MAX_JOINT_COEFFICIENTS else 1


def _departures(sizes: Sizes, beta: jax.Array, hypers: Arrays) -> jax.Array:
    """The lags' coefficients less their prior mean, free of units."""
    prior = independent_prior(sizes, hypers, 1.0)
    return ((beta - prior.loc) / prior.scale)[:, : sizes.lagged]


def _first_coefficients(sizes: Sizes, chain: jax.Array, hypers: Arrays, data: Data) -> jax.Array:
    """Odd chains begin at the prior's mean, where nothing is selected, and even ones near least squares."""
    prior = independent_prior(sizes, hypers, jnp.where(chain % 2 == 1, 1e-3, 1.0))
    quiet = (jnp.zeros(prior.loc.size), jnp.sqrt(prior.df + data.system.rows) * np.eye(sizes.series))
    return regression_sweep(data.system, prior, prior.loc, quiet, _block(sizes))[0]["beta"]


def ssvs(sizes: Sizes) -> Family:
    """A mixture of a narrow and a wide normal (George, Sun and Ni, 2008). The density sums the indicators out."""
    shape, block = (sizes.series, sizes.lagged), _block(sizes)

    def log_odds(beta: jax.Array, hypers: Arrays) -> jax.Array:
        departures = _departures(sizes, beta, hypers)
        spike, slab = (norm.logpdf(departures, scale=hypers[name]) for name in ("spike_scale", "slab_scale"))
        return jax.scipy.special.logit(hypers["inclusion_probability"]) + slab - spike

    def given(included: Any, hypers: Arrays) -> Prior:
        return independent_prior(sizes, hypers, jnp.where(included, hypers["slab_scale"], hypers["spike_scale"]))

    def log_prior(parameters: Arrays, hypers: Arrays) -> jax.Array:
        # The joint density with every coefficient in the slab, over the probability of that given the coefficients.
        joint = _system.log_prior(given(True, hypers), parameters["beta"], parameters["Sigma"])
        chance = jax.nn.log_sigmoid(log_odds(parameters["beta"], hypers))
        return joint + jnp.sum(jnp.log(hypers["inclusion_probability"]) - chance)

    def draw_prior(key: jax.Array, hypers: Arrays) -> Arrays:
        first, second = jax.random.split(key)
        included = jax.random.bernoulli(first, hypers["inclusion_probability"], shape)
        return draw_independent_prior(second, given(included, hypers))

    def noise(key: jax.Array, sweeps: tuple[int, ...], hypers: Arrays, data: Data) -> tuple[Any, jax.Array]:
        first, second = jax.random.split(key)
        return sweep_noise(sizes, first, sweeps, hypers, data, 0), jax.random.logistic(second, (*sweeps, *shape))

    def sweep(beta: jax.Array, noise: Any, hypers: Arrays, data: Data) -> tuple[jax.Array, Arrays, jax.Array]:
        prior = given(noise[1] < log_odds(beta, hypers), hypers)
        parameters, _ = regression_sweep(data.system, prior, beta, noise[0], block)
        return parameters["beta"], parameters, jnp.zeros(())

    return Family(
        log_prior,
        draw_prior,
        Gibbs(lambda *args: _first_coefficients(sizes, *args), noise, sweep, smooth=False),
        lambda hypers: hypers["slab_scale"] * jnp.sqrt(hypers["inclusion_probability"]),
        quantities=lambda parameters, hypers: {"included": jax.nn.sigmoid(log_odds(parameters["beta"], hypers))},
    )


def horseshoe(sizes: Sizes) -> Family:
    """Half-Cauchy local and global scales (Carvalho, Polson and Scott, 2010), sampled after Makalic and Schmidt."""
    shape, block = (sizes.series, sizes.lagged), _block(sizes)

    def given(parameters: Arrays, hypers: Arrays) -> Prior:
        return independent_prior(sizes, hypers, parameters["tightness"] * parameters["local_scale"])

    def log_prior(parameters: Arrays, hypers: Arrays) -> Arrays:
        return {
            "tightness": math.log(2) + cauchy.logpdf(parameters["tightness"], scale=hypers["tightness.scale"]),
            "local_scale": math.log(2) + cauchy.logpdf(parameters["local_scale"]),
            "beta": _system.log_prior(given(parameters, hypers), parameters["beta"], parameters["Sigma"]),
        }

    def draw_prior(key: jax.Array, hypers: Arrays) -> Arrays:
        keys = jax.random.split(key, 3)
        scales = {
            "tightness": hypers["tightness.scale"] * jnp.abs(jax.random.cauchy(keys[0])),
            "local_scale": jnp.abs(jax.random.cauchy(keys[1], shape)),
        }
        return scales | draw_independent_prior(keys[2], given(scales, hypers))

    def start(chain: jax.Array, hypers: Arrays, data: Data) -> Arrays:
        beta = _first_coefficients(sizes, chain, hypers, data)
        return {"beta": beta, "tightness": hypers["tightness.scale"], "local_scale": jnp.ones(shape)}

    def noise(key: jax.Array, sweeps: tuple[int, ...], hypers: Arrays, data: Data) -> tuple[Any, ...]:
        keys = jax.random.split(key, 4)
        return (
            sweep_noise(sizes, keys[0], sweeps, hypers, data, 1),
            jax.random.exponential(keys[1], (*sweeps, 2, *shape)),
            jax.random.exponential(keys[2], (*sweeps, 2)),
            jax.random.gamma(keys[3], (math.prod(shape) + 1) / 2, sweeps),
        )

    def sweep(state: Arrays, noise: Any, hypers: Arrays, data: Data) -> tuple[Arrays, Arrays, jax.Array]:
        regression, (local_mixing, local_draw), (global_mixing, slack), global_draw = noise
        system, tightness, scale = data.system, state["tightness"], hypers["tightness.scale"]
        halves = _departures(sizes, state["beta"], hypers) ** 2 / 2
        # A half-Cauchy's square is an inverse gamma whose rate is a gamma variable, drawn afresh here.
        local = (local_mixing / (1 + state["local_scale"] ** -2) + halves / tightness**2) / local_draw
        tightness = jnp.sqrt((global_mixing / (scale**-2 + tightness**-2) + jnp.sum(halves / local)) / global_draw)
        scales = {"tightness": tightness, "local_scale": jnp.sqrt(local)}
        prior = given(scales, hypers)
        drawn, precision = regression_sweep(system, prior, state["beta"], regression, block)

        # Given the coefficients the tightness hardly moves, so stretch both by a factor that the likelihood proposes.
        direction = (drawn["beta"] - prior.loc) * (np.arange(sizes.regressors) < sizes.lagged)
        fitted, residuals = system.design @ direction.T, system.response - system.design @ drawn["beta"].T
        curvature = jnp.sum(fitted @ precision * fitted)
        stretch = 1 + (jnp.sum(residuals @ precision * fitted) + jnp.sqrt(curvature) * regression[0][-1]) / curvature
        gain = cauchy.logpdf(stretch * tightness / scale) - cauchy.logpdf(tightness / scale)
        stretch = jnp.where(gain > -slack, stretch, 1.0)
        state = scales | {"beta": drawn["beta"] + (stretch - 1) * direction, "tightness": jnp.abs(stretch) * tightness}
        return state, drawn | state, jnp.zeros(())

    # Non-centred coordinates: in the centred ones, the density's gradient has no variance to control with.
    def forward(standard: Arrays, hypers: Arrays, data: Data) -> tuple[Arrays, jax.Array]:
        prior = given(standard, hypers)
        loc, scale = prior.loc[:, : sizes.lagged], prior.scale[:, : sizes.lagged]
        lags, others = jnp.split(standard["beta"], [sizes.lagged], axis=1)
        return {"beta": jnp.hstack([loc + scale * lags, others])}, jnp.log(scale).sum()

    def inverse(parameters: Arrays, hypers: Arrays, data: Data) -> Arrays:
        lags = _departures(sizes, parameters["beta"], hypers) / (parameters["tightness"] * parameters["local_scale"])
        return {"beta": jnp.hstack([lags, parameters["beta"][:, sizes.lagged :]])}

    return Family(
        log_prior,
        draw_prior,
        Gibbs(start, noise, sweep, smooth=False),
        lambda hypers: hypers["tightness.scale"],
        {"tightness": (), "local_scale": shape},
        coordinates=Coordinates(forward, inverse),
    )
