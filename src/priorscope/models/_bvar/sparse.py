"""Priors that give each lag's coefficient a scale of its own: SSVS and the horseshoe.

Both are centred on the Minnesota mean. A coefficient's scale is relative to the ratio of two residual sds, that of
its equation over that of its regressor, so it is free of units.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.density import Arrays
from priorscope.models import _system
from priorscope.models._bvar.independent import draw_covariance, draw_independent_prior, sweep_noise
from priorscope.models._bvar.layout import Coordinates, Data, Family, Sizes, independent_prior
from priorscope.models._shrinkage import Horseshoe, Shrinkage, SpikeAndSlab
from priorscope.models._system import Prior, System
from priorscope.numerics.gibbs import Gibbs
from priorscope.numerics.small import cholesky, draw_by_precision

# Past this many coefficients, they are drawn an equation at a time.
MAX_JOINT_COEFFICIENTS = 128

Rescale = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


def regression_sweep(
    system: System, prior: Prior, beta: jax.Array, noise: Any, block: int, rescale: Rescale | None = None
) -> tuple[Arrays, jax.Array]:
    """Draw Σ, then the coefficients of ``block`` equations at a time given the others'. Σ's inverse comes too.

    ``rescale`` gives a block's prior sds from the likelihood of its departures from the prior's mean.
    """
    sigma, precision = draw_covariance(system, prior, beta, noise[1])
    normal, gram = noise[0][: beta.size].reshape(beta.shape), system.design.T @ system.design

    def draw_block(beta: jax.Array, rows: jax.Array) -> tuple[jax.Array, None]:
        beta, own = beta.at[rows].set(prior.loc[rows]), jnp.kron(precision[rows][:, rows], gram)
        pull = jnp.ravel(precision[rows] @ (system.response - system.design @ beta.T).T @ system.design)
        scale = rescale(rows, own, pull) if rescale else prior.scale[rows].ravel()
        factor = cholesky(own * jnp.outer(scale, scale) + np.eye(len(scale)))
        departure = scale * draw_by_precision(factor, scale * pull, normal[rows].ravel())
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


def _family(sizes: Sizes, shrinkage: Shrinkage, sweep: Callable[..., Arrays], noise: Any, **fields: Any) -> Family:
    """``sweep`` maps parameters to parameters, and gets the regression's noise and that of ``noise(key, sweeps)``."""

    def log_prior(parameters: Arrays, hypers: Arrays) -> Arrays:
        beta, prior = parameters["beta"], independent_prior(sizes, hypers, 1.0)
        terms = shrinkage.log_prior(_departures(sizes, beta, hypers), parameters, hypers)
        others = prior._replace(loc=prior.loc[:, sizes.lagged :], scale=prior.scale[:, sizes.lagged :])
        rest = _system.log_prior(others, beta[:, sizes.lagged :], parameters["Sigma"])
        return terms | {"beta": terms["beta"] - jnp.sum(jnp.log(prior.scale[:, : sizes.lagged])) + rest}

    def draw_prior(key: jax.Array, hypers: Arrays) -> Arrays:
        first, second = jax.random.split(key)
        own, sds = shrinkage.draw(first, hypers)
        return own | draw_independent_prior(second, independent_prior(sizes, hypers, sds))

    def start(chain: jax.Array, hypers: Arrays, data: Data) -> Arrays:
        return {"beta": _first_coefficients(sizes, chain, hypers, data)} | shrinkage.start(hypers)

    def both_noises(key: jax.Array, sweeps: tuple[int, ...], hypers: Arrays, data: Data) -> tuple[Any, Any]:
        first, second = jax.random.split(key)
        return sweep_noise(sizes, first, sweeps, hypers, data), noise(second, sweeps)

    def step(state: Arrays, noise: Any, hypers: Arrays, data: Data) -> tuple[Arrays, Arrays, jax.Array]:
        parameters = sweep(state, *noise, hypers, data)
        return {name: parameters[name] for name in state}, parameters, jnp.zeros(())

    gibbs = Gibbs(start, both_noises, step, smooth=False)
    return Family(log_prior, draw_prior, gibbs, positive=shrinkage.positive, **fields)


def ssvs(sizes: Sizes) -> Family:
    """George, Sun and Ni's (2008) prior. Each block's indicators move with its coefficients integrated out."""
    block = _block(sizes)
    whole, part = SpikeAndSlab((sizes.series, sizes.lagged)), SpikeAndSlab((block, sizes.lagged))
    places = np.arange(block * sizes.regressors).reshape(block, -1)[:, : sizes.lagged].ravel()

    def noise(key: jax.Array, sweeps: tuple[int, ...]) -> Any:
        return part.noise(key, (*sweeps, sizes.series // block))

    def sweep(state: Arrays, regression: Any, noise: Any, hypers: Arrays, data: Data) -> Arrays:
        prior, departures = independent_prior(sizes, hypers, 1.0), _departures(sizes, state["beta"], hypers)

        def rescale(rows: jax.Array, gram: jax.Array, pull: jax.Array) -> jax.Array:
            own, unit = jax.tree.map(lambda array: array[rows[0] // block], noise), prior.scale[rows].ravel()
            sds = jnp.ones_like(unit).at[places].set(part.update(departures[rows], state, own, hypers)[1].ravel())
            return unit * part.collapse(sds, places, gram * jnp.outer(unit, unit), unit * pull, own, hypers)

        return regression_sweep(data.system, prior, state["beta"], regression, block, rescale)[0]

    return _family(
        sizes,
        whole,
        sweep,
        noise,
        own_lag_sd=lambda hypers: hypers["slab_scale"] * jnp.sqrt(hypers["inclusion_probability"]),
        quantities=lambda parameters, hypers: whole.quantities(_departures(sizes, parameters["beta"], hypers), hypers),
    )


def horseshoe(sizes: Sizes) -> Family:
    shrinkage, block = Horseshoe((sizes.series, sizes.lagged)), _block(sizes)

    def sweep(state: Arrays, regression: Any, noise: Any, hypers: Arrays, data: Data) -> Arrays:
        own, sds = shrinkage.update(_departures(sizes, state["beta"], hypers), state, noise, hypers)
        system, prior = data.system, independent_prior(sizes, hypers, sds)
        drawn, precision = regression_sweep(system, prior, state["beta"], regression, block)
        direction = (drawn["beta"] - prior.loc) * (np.arange(sizes.regressors) < sizes.lagged)
        fitted, residuals = system.design @ direction.T, system.response - system.design @ drawn["beta"].T
        slope, curvature = (jnp.sum(each @ precision * fitted) for each in (residuals, fitted))
        stretch = shrinkage.stretch(own["tightness"], slope, curvature, noise, hypers)
        moved = {"beta": drawn["beta"] + (stretch - 1) * direction, "tightness": jnp.abs(stretch) * own["tightness"]}
        return drawn | own | moved

    # Non-centred coordinates: in the centred ones, the density's gradient has no variance to control with.
    def forward(standard: Arrays, hypers: Arrays, data: Data) -> tuple[Arrays, jax.Array]:
        prior = independent_prior(sizes, hypers, shrinkage.stretching(standard))
        loc, scale = prior.loc[:, : sizes.lagged], prior.scale[:, : sizes.lagged]
        lags, others = jnp.split(standard["beta"], [sizes.lagged], axis=1)
        return {"beta": jnp.hstack([loc + scale * lags, others])}, jnp.log(scale).sum()

    def inverse(parameters: Arrays, hypers: Arrays, data: Data) -> Arrays:
        lags = _departures(sizes, parameters["beta"], hypers) / shrinkage.stretching(parameters)
        return {"beta": jnp.hstack([lags, parameters["beta"][:, sizes.lagged :]])}

    return _family(
        sizes,
        shrinkage,
        sweep,
        shrinkage.noise,
        own_lag_sd=lambda hypers: hypers["tightness.scale"],
        coordinates=Coordinates(forward, inverse),
    )
