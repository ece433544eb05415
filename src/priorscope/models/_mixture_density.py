"""A mixture's likelihood, with the indicators summed out, and its Gibbs sampler, which draws them."""

import math
from functools import lru_cache, partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.density import Arrays
from priorscope.core.labels import Block
from priorscope.core.outcomes import Law
from priorscope.models._mixture_parts import Data, Layout
from priorscope.models._parts import PartsDensity
from priorscope.numerics.gibbs import Gibbs
from priorscope.numerics.small import cholesky, solve_lower, solve_upper
from priorscope.numerics.sweep_noise import gamma, gamma_noise, uniforms

_UNROLLED = 4  # terms; up to this many, plain arithmetic that XLA can fuse beats a matrix product
_CONFLICT = 3.0  # prior sds between a mode of the likelihood and the prior's mean


class Rows(NamedTuple):
    y: Any  # or None
    x: Any  # (terms, rows)


def _means(coefficients: jax.Array, x: jax.Array) -> list[jax.Array]:
    if len(x) > _UNROLLED:
        return list(coefficients @ x)
    return [reduce(jnp.add, (slope * term for slope, term in zip(own, x, strict=True))) for own in coefficients]


def _shares(layout: Layout, parameters: Arrays, rows: Rows | Data) -> tuple[jax.Array, list[jax.Array]]:
    """At each row, the greatest log of a component's weighted density, and every component's relative to it."""
    coefficients, variances, weights = layout.unpack(parameters)
    peaks, falls = jnp.log(weights) - jnp.log(2 * math.pi * variances) / 2, 0.5 / variances
    logs = [peaks[at] - falls[at] * (rows.y - mean) ** 2 for at, mean in enumerate(_means(coefficients, rows.x))]
    top = jax.lax.stop_gradient(reduce(jnp.maximum, logs))
    return top, [jnp.exp(each - top) for each in logs]


def _log_terms(layout: Layout, parameters: Arrays, rows: Rows | Data) -> jax.Array:
    top, shares = _shares(layout, parameters, rows)
    return top + jnp.log(reduce(jnp.add, shares))


def row_products(x: np.ndarray, residuals: np.ndarray) -> np.ndarray | None:
    """For few terms, ``Data.products``: a 1, and the product of each pair of (x, residual), for every row."""
    if len(x) > _UNROLLED:
        return None
    columns, (first, second) = np.vstack([x, residuals]), np.triu_indices(len(x) + 1)
    return np.column_stack([np.ones(len(residuals)), (columns[first] * columns[second]).T])


def _moments(members: jax.Array, data: Data) -> tuple[jax.Array, jax.Array]:
    """Each component's count, and its cross-products of (x, residual), from weights shaped (components, rows)."""
    if data.products is None:
        columns = jnp.vstack([data.x, data.residuals])
        return members.sum(1), jnp.einsum("kin,jn->kij", members[:, None] * columns, columns)
    sums = members @ data.products
    return sums[:, 0], sums[:, 1 + Block.of_shape("", (len(data.x) + 1,) * 2, pattern="symmetric").slots]


def _squares(coefficients: jax.Array, products: jax.Array, data: Data) -> jax.Array:
    errors = jnp.pad(data.origin - coefficients, ((0, 0), (0, 1)), constant_values=1.0)
    return jnp.sum(products * errors[:, None] * errors[..., None], axis=(1, 2))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_likelihood(layout: Layout, parameters: Arrays, data: Data) -> jax.Array:
    return _log_terms(layout, parameters, data).sum()


@_log_likelihood.defjvp
def _log_likelihood_tangent(layout: Layout, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """Fisher's identity: the score is that of the expected complete data, which takes one matrix product."""
    parameters, data = primals
    top, shares = _shares(layout, parameters, data)
    total = reduce(jnp.add, shares)
    counts, products = _moments(jnp.stack([share / total for share in shares]), data)

    def complete(parameters: Arrays) -> jax.Array:
        coefficients, variances, weights = layout.unpack(parameters)
        misfit = _squares(coefficients, products, data) / variances
        return jnp.sum(counts * (jnp.log(weights) - jnp.log(variances) / 2) - misfit / 2)

    return jnp.sum(top + jnp.log(total)), jax.jvp(complete, (parameters,), (tangents[0],))[1]


@lru_cache(maxsize=32)
def density(layout: Layout, membership: bool) -> PartsDensity:
    def quantities(parameters: Arrays, data: Data) -> Arrays:
        top, shares = _shares(layout, parameters, Rows(data.grid, data.centre[:, None]))
        found = {"density": jnp.exp(top) * reduce(jnp.add, shares)}
        if membership:
            shares = _shares(layout, parameters, data)[1]
            found["membership"] = jnp.stack(shares) / reduce(jnp.add, shares)
        return found

    return PartsDensity(
        layout.parts,
        partial(_log_likelihood, layout),
        quantities=quantities,
        gibbs=_gibbs(layout),
    )


@lru_cache(maxsize=32)
def law(layout: Layout) -> Law:
    def simulate(key: jax.Array, parameters: Arrays, hypers: Arrays, rows: Rows) -> jax.Array:
        (coefficients, variances, weights), keys = layout.unpack(parameters), jax.random.split(key)
        members = jax.random.choice(keys[0], layout.components, rows.x.shape[1:], p=weights)
        noise = jnp.sqrt(variances[members]) * jax.random.normal(keys[1], members.shape)
        return jnp.sum(coefficients[members].T * rows.x, axis=0) + noise

    def expect(parameters: Arrays, hypers: Arrays, rows: Rows) -> jax.Array:
        coefficients, _, weights = layout.unpack(parameters)
        return weights @ coefficients @ rows.x

    return Law(lambda parameters, hypers, rows: _log_terms(layout, parameters, rows), simulate, expect)


def _allocate(layout: Layout, parameters: Arrays, data: Data, seed: jax.Array) -> tuple[Any, Any, jax.Array]:
    """Draw the indicators. Their ``_moments``, and the log likelihood."""
    top, shares = _shares(layout, parameters, data)
    *edges, total = accumulate(shares, jnp.add)
    level = total * uniforms(seed, len(top))
    indicators = sum((level >= edge for edge in edges), jnp.zeros_like(top))
    members = (indicators == np.arange(layout.components)[:, None]).astype(float)
    return *_moments(members, data), jnp.sum(top + jnp.log(total))


def _normal(gram: jax.Array, pull: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A draw under a standard normal prior, and the log of the conditional's volume."""
    factor = cholesky(gram + np.eye(len(gram)))
    return solve_upper(factor.T, solve_lower(factor, pull) + noise), -jnp.sum(jnp.log(jnp.diag(factor)))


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


def _gibbs(layout: Layout) -> Gibbs:
    """The chain ignores the ordering, and each draw is sorted, so no component is held back by its neighbour."""
    variance, components = layout.variance, layout.components

    def start(chain: jax.Array, hypers: Arrays, data: Data) -> Arrays:
        mode = {name: jnp.asarray(modes)[chain % len(modes)] for name, modes in data.starts.items()}
        # Where prior and data conflict there may be a mode near each.
        loc, scale = layout.by_term(hypers, "loc"), layout.by_term(hypers, "scale")
        leaves = (chain % 4 == 3) & (jnp.max(jnp.abs(layout.unpack(mode)[0] - loc) / scale) > _CONFLICT)
        at_prior = mode | layout.name(loc[layout.terms])
        at_prior["sigma2"] = jnp.full(variance.shape, jnp.mean((data.y - loc @ data.x) ** 2))
        return jax.tree.map(lambda prior, own: jnp.where(leaves, prior, own), at_prior, mode)

    def noise(key: jax.Array, shape: tuple[int, ...], hypers: Arrays, data: Data) -> Any:
        keys = jax.random.split(key, 4)
        return (
            jax.random.bits(keys[0], shape, np.uint64),
            jax.random.normal(keys[1], (*shape, len(layout.terms))),
            variance.noise_for_any_count(keys[2], shape, hypers),
            gamma_noise(keys[3], (*shape, components)),
        )

    def sweep(state: Arrays, noise: Any, hypers: Arrays, data: Data) -> tuple[Arrays, Arrays, jax.Array]:
        counts, products, log_likelihood = _allocate(layout, state, data, noise[0])
        scaled = products / layout.unpack(state)[1][:, None, None]
        new, volume = _draw_coefficients(layout, scaled, noise[1], hypers, data)
        squares = jnp.maximum(_squares(layout.unpack(state | new)[0], products, data), 0.0)
        totals = (counts.sum(), squares.sum()) if layout.common_variance else (counts, squares)
        new["sigma2"] = variance.redraw(state["sigma2"], *totals, noise[2], hypers)
        masses = gamma(hypers["weight.concentration"] + counts, noise[3])
        new["weight"] = masses / masses.sum()

        # The density times a rough volume, so that a broad mode is not taken for a slight one.
        volume += jnp.sum(jnp.log(state["sigma2"])) + jnp.sum(jnp.log(state["weight"] / (1 + counts)))
        log_prior = sum(term for part in layout.parts for term in part.log_prior(state, hypers, data).values())
        return new, layout.sort(new, data.axis), log_likelihood + log_prior + volume

    return Gibbs(start, noise, sweep, smooth=False)
