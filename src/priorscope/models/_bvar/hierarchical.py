"""The conjugate prior with gamma priors on its tightnesses (Giannone, Lenza and Primiceri, 2015).

The coefficients are integrated out, which leaves Metropolis steps in at most three dimensions.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import gamma

from priorscope.core.density import Arrays
from priorscope.models import _system
from priorscope.models._bvar import conjugate
from priorscope.models._bvar.layout import Data, Family, Sizes
from priorscope.numerics import variates
from priorscope.numerics.gibbs import Gibbs

_NEWTON_STEPS = 12
_PROPOSAL_DF, _PROPOSAL_WIDTH = 6, 1.1


class _State(NamedTuple):
    logs: jax.Array  # of the tightnesses
    height: jax.Array
    posterior: conjugate.NormalWishart
    mode: jax.Array
    root: jax.Array  # of the covariance at the mode


def _fit_peak(height: Callable[[jax.Array], jax.Array], origin: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A mode and the root of its covariance, by Newton's method on quadratics through a stencil.

    Differences compile far faster than a Hessian through the QR decomposition.
    """
    size = len(origin)
    stencil = np.array([point for point in itertools.product((-1.0, 0, 1), repeat=size) if np.abs(point).sum() < 3])
    squares = (stencil[:, :, None] * stencil[:, None]).reshape(len(stencil), -1)
    fitter = np.linalg.pinv(np.hstack([np.ones((len(stencil), 1)), stencil, squares / 2]))[1:]

    def improve(count: jax.Array, peak: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        centre, root = peak
        slope, bend = jnp.split(fitter @ jax.lax.map(height, centre + stencil @ root.T), [size])
        curvatures, axes = jnp.linalg.eigh(-bend.reshape(size, size))
        # Where the surface is flat or convex, the stencil may at most double.
        widths = jax.lax.rsqrt(curvatures.clip(0.25))
        step = root @ (axes @ (widths**2 * (slope @ axes)))
        root = root @ axes * widths
        return centre + step / jnp.abs(step).max().clip(1.0), root / jnp.linalg.norm(root, axis=0).clip(1.0)

    return jax.lax.fori_loop(0, _NEWTON_STEPS, improve, (origin, 0.3 * jnp.eye(size)))


def family(sizes: Sizes, names: tuple[str, ...], dummy_rows: int) -> Family:
    """``names`` are the tightnesses, which are parameters here and hyperparameters of the conjugate prior."""
    size = len(names)

    def laws(hypers: Arrays) -> tuple[jax.Array, jax.Array]:
        shapes, rates = (jnp.stack([hypers[f"{name}.{part}"] for name in names]) for part in ("concentration", "rate"))
        return shapes, rates

    def named(values: jax.Array) -> Arrays:
        return dict(zip(names, values, strict=True))

    def log_hyperprior(values: jax.Array, hypers: Arrays) -> jax.Array:
        shapes, rates = laws(hypers)
        return gamma.logpdf(values, shapes, scale=1 / rates)

    def log_prior(parameters: Arrays, hypers: Arrays) -> Arrays:
        values = jnp.stack([parameters[name] for name in names])
        given = conjugate.log_prior(sizes, parameters, hypers | named(values))
        return named(log_hyperprior(values, hypers)) | {"beta": given}

    def draw_prior(key: jax.Array, hypers: Arrays) -> Arrays:
        (first, second), (shapes, rates) = jax.random.split(key), laws(hypers)
        drawn = named(variates.gamma(first, shapes, (size,)) / rates)
        return drawn | conjugate.draw_prior(sizes, second, hypers | drawn)

    @jax.jit
    def collapsed(logs: jax.Array, hypers: Arrays, data: Data) -> tuple[jax.Array, conjugate.NormalWishart]:
        given = hypers | named(jnp.exp(logs))
        posterior = conjugate.update(sizes, given, data.system)
        height = conjugate.log_evidence(sizes, given, posterior) + jnp.sum(log_hyperprior(jnp.exp(logs), hypers) + logs)
        return height, posterior

    def start(chain: jax.Array, hypers: Arrays, data: Data) -> _State:
        origin = jnp.log(jnp.divide(*laws(hypers)))
        mode, root = _fit_peak(lambda logs: collapsed(logs, hypers, data)[0], origin)
        # Odd chains begin at the prior's mean, which may be near another mode.
        logs = jnp.where(chain % 2 == 1, origin, mode)
        height, posterior = collapsed(logs, hypers, data)
        return _State(logs, height, posterior, mode, _PROPOSAL_WIDTH * root)

    def noise(key: jax.Array, shape: tuple[int, ...], hypers: Arrays, data: Data) -> tuple[Any, ...]:
        keys, df = jax.random.split(key, 3), hypers["Sigma.concentration"] + dummy_rows + data.system.rows
        normal = jax.random.normal(keys[0], (*shape, 2, size + _PROPOSAL_DF))
        student = normal[..., :size] * jax.lax.rsqrt(jnp.mean(normal[..., size:] ** 2, axis=-1, keepdims=True))
        exact = _system.draw_noise(keys[1], shape, df, sizes.series, sizes.series * sizes.regressors)
        return student, jax.random.exponential(keys[2], (*shape, 2)), exact

    def sweep(state: _State, noise: tuple[Any, ...], hypers: Arrays, data: Data) -> tuple[_State, Arrays, jax.Array]:
        def log_proposal(logs: jax.Array) -> jax.Array:
            distance = jnp.sum(jnp.linalg.solve(state.root, logs - state.mode) ** 2)
            return -(_PROPOSAL_DF + size) / 2 * jnp.log1p(distance / _PROPOSAL_DF)

        def step(now: _State, inputs: tuple[Any, ...]) -> tuple[_State, None]:
            is_walk, student, slack = inputs
            logs = jnp.where(is_walk, now.logs, now.mode) + now.root @ student * jnp.where(is_walk, 2 / size**0.5, 1.0)
            height, posterior = collapsed(logs, hypers, data)
            proposed = now._replace(logs=logs, height=height, posterior=posterior)
            bias = jnp.where(is_walk, 0.0, log_proposal(logs) - log_proposal(now.logs))
            accepted = proposed.height - now.height - bias > -slack
            return jax.tree.map(lambda new, old: jnp.where(accepted, new, old), proposed, now), None

        # An independent proposal does the mixing, and a random walk escapes where that one fits poorly.
        state, _ = jax.lax.scan(step, state, (np.array([False, True]), *noise[:2]))
        return state, named(jnp.exp(state.logs)) | state.posterior.draw(*noise[2]), state.height

    return Family(
        log_prior,
        draw_prior,
        Gibbs(start, noise, sweep, smooth=False),
        lambda hypers: hypers["tightness.concentration"] / hypers["tightness.rate"],
        dict.fromkeys(names, ()),
    )
