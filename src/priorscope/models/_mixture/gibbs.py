"""A mixture's Gibbs sampler, which draws the indicators."""

from functools import partial
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.density import Arrays
from priorscope.models._mixture.density import moments, relative_densities, sums_of_squares
from priorscope.models._mixture.leaps import from_point, to_point
from priorscope.models._mixture.parts import Data, Layout
from priorscope.numerics.gibbs import Gibbs
from priorscope.numerics.small import cholesky, draw_by_precision
from priorscope.numerics.sweep_noise import gamma, gamma_noise, uniforms

_CONFLICT = 3.0  # prior sds between a mode of the likelihood and the prior's mean
_NO_WEIGHT = 1e-12


def _allocate(layout: Layout, parameters: Arrays, seed: jax.Array, hypers: Arrays, data: Data) -> Any:
    """Draw the indicators. Their ``moments``, and the log posterior kernel in the coordinates of ``to_point``."""
    top, shares = relative_densities(layout, parameters, data)
    *edges, total = accumulate(shares, jnp.add)
    level = total * uniforms(seed, len(top))
    indicators = sum((level >= edge for edge in edges), jnp.zeros_like(top))
    members = (indicators == np.arange(layout.components)[:, None]).astype(float)
    terms = [term for part in layout.parts for term in part.log_prior(parameters, hypers, data).values()]
    terms += [jnp.sum(jnp.log(parameters[name])) for name in ("sigma2", "weight")]
    return *moments(members, data), sum(terms, jnp.sum(top + jnp.log(total)))


def _leap_noise(layout: Layout, key: jax.Array, data: Data) -> Any:
    """A proposal, and the excess of its log weight that it needs; one that is out of order is never taken."""
    point_key, key = jax.random.split(key)
    point = data.leaps.draw(point_key)
    parameters = from_point(layout, point)
    ordered = jnp.all(jnp.diff(layout.ranked(parameters)) > 0)
    return parameters, jnp.where(ordered, data.leaps.log_density(point) - jax.random.exponential(key), np.inf)


def _leap_and_allocate(layout: Layout, state: Arrays, seed: jax.Array, leap: Any, hypers: Arrays, data: Data) -> Any:
    """An independence Metropolis step with the indicators summed out, and then ``_allocate``."""
    if leap is None:
        return state, *_allocate(layout, state, seed, hypers, data)
    both = jax.tree.map(lambda *pair: jnp.stack(pair), state, leap[0])
    found = jax.vmap(lambda each: (each, *_allocate(layout, each, seed, hypers, data)))(both)
    taken = found[-1][1] - found[-1][0] + data.leaps.log_density(to_point(layout, state)) > leap[1]
    return jax.tree.map(lambda pair: jnp.where(taken, pair[1], pair[0]), found)


def _normal(gram: jax.Array, pull: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A draw under a standard normal prior, and the log of the conditional's volume."""
    factor = cholesky(gram + np.eye(len(gram)))
    return draw_by_precision(factor, pull, noise), -jnp.sum(jnp.log(jnp.diag(factor)))


def _draw_coefficients(
    layout: Layout, products: jax.Array, noise: jax.Array, hypers: Arrays, data: Data
) -> tuple[Arrays, jax.Array]:
    """All coefficients at once, from cross-products that are divided by their variances."""
    loc, scale, places = layout.by_term(hypers, "loc"), layout.by_term(hypers, "scale"), layout.places
    grams = products[:, :-1, :-1] * scale * scale[:, None]
    pulls = scale * jnp.sum(products[:, :-1] * jnp.append(data.origin - loc, 1.0), axis=-1)
    if layout.shared:
        gram = jnp.zeros(2 * noise.shape).at[places[:, :, None], places[:, None]].add(grams)
        standard, volume = _normal(gram, jnp.zeros_like(noise).at[places].add(pulls), noise)
    else:
        standard, volume = jax.vmap(_normal)(grams, pulls, noise.reshape(places.shape))
    terms = layout.terms
    return layout.name(loc[terms] + scale[terms] * standard.ravel()), volume.sum()


def _conflict(layout: Layout, mode: Arrays, hypers: Arrays) -> jax.Array:
    """Whether a coefficient or a variance is as far out in its prior as ``_CONFLICT`` sds are in a normal."""
    gaps = (layout.unpack(mode)[0] - layout.by_term(hypers, "loc")) / layout.by_term(hypers, "scale")
    deviance = jnp.max(gaps**2)
    if layout.variance.is_conjugate:
        concentration, rate = layout.variance.inverse_gamma(hypers)
        ratio = rate / (concentration * mode["sigma2"])
        deviance = jnp.maximum(deviance, jnp.max(2 * concentration * (ratio - 1 - jnp.log(ratio))))
    return deviance > _CONFLICT**2


def gibbs(layout: Layout, preferred: bool) -> Gibbs:
    """The conditionals ignore the ordering, and each draw is sorted, so no component is held back by its neighbour."""
    variance, components = layout.variance, layout.components

    def start(chain: jax.Array, hypers: Arrays, data: Data) -> Arrays:
        # The chains that never leave their mode have the best ones.
        place = chain % 2 + 2 * (chain // 4 % 2) + 4 * (chain // 2 % 2)
        mode = {name: jnp.asarray(modes)[place] for name, modes in data.starts.items()}
        # Where prior and data conflict there may be a mode near each, and one in which a component is spared the data.
        loc = layout.by_term(hypers, "loc")
        at_prior = mode | layout.name(loc[layout.terms])
        at_prior["sigma2"] = jnp.full(variance.shape, jnp.mean((data.y - loc @ data.x) ** 2))
        weights = mode["weight"].at[-(chain // 4 % 2)].set(_NO_WEIGHT)
        emptied = mode | {"sigma2": at_prior["sigma2"], "weight": weights / weights.sum()}
        kind = jnp.where(_conflict(layout, mode, hypers), chain % 4, 0)
        return jax.tree.map(lambda *each: jnp.stack(each)[kind], mode, mode, emptied, at_prior)

    def noise(key: jax.Array, shape: tuple[int, ...], hypers: Arrays, data: Data) -> Any:
        keys = jax.random.split(key, 5)
        leap: Any = partial(_leap_noise, layout, data=data)
        for _ in shape:
            leap = jax.vmap(leap)
        return (
            jax.random.bits(keys[0], shape, np.uint64),
            jax.random.normal(keys[1], (*shape, len(layout.terms))),
            variance.noise_for_any_count(keys[2], shape, hypers),
            gamma_noise(keys[3], (*shape, components)),
            None if data.leaps is None else leap(jax.random.split(keys[4], shape)),
        )

    def sweep(state: Arrays, noise: Any, hypers: Arrays, data: Data) -> tuple[Arrays, Arrays, jax.Array]:
        state, counts, products, height = _leap_and_allocate(layout, state, noise[0], noise[4], hypers, data)
        scaled = products / layout.unpack(state)[1][:, None, None]
        new, volume = _draw_coefficients(layout, scaled, noise[1], hypers, data)
        squares = jnp.maximum(sums_of_squares(layout.unpack(state | new)[0], products, data), 0.0)
        totals = (counts.sum(), squares.sum()) if layout.common_variance else (counts, squares)
        new["sigma2"] = variance.redraw(state["sigma2"], *totals, noise[2], hypers)
        masses = gamma(hypers["weight.concentration"] + counts, noise[3])
        new = layout.sort(new | {"weight": masses / masses.sum()})
        # The density times a rough volume, so that a broad mode is not taken for a slight one.
        return new, new, height + volume - jnp.sum(jnp.log1p(counts))

    return Gibbs(start, noise, sweep, smooth=False, preferred=preferred)
