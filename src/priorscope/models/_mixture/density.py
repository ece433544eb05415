"""A mixture's likelihood, quantities and outcomes, with the indicators summed out."""

import math
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.density import Arrays
from priorscope.core.labels import Block
from priorscope.core.outcomes import Law
from priorscope.models._mixture.parts import Data, Layout

_UNROLLED = 4  # terms; up to this many, plain arithmetic that XLA can fuse beats a matrix product


class Rows(NamedTuple):
    y: Any  # or None
    x: Any  # (terms, rows)


def _means(coefficients: jax.Array, x: jax.Array) -> list[jax.Array]:
    if len(x) > _UNROLLED:
        return list(coefficients @ x)
    return [reduce(jnp.add, (slope * term for slope, term in zip(own, x, strict=True))) for own in coefficients]


def relative_densities(layout: Layout, parameters: Arrays, rows: Rows | Data) -> tuple[jax.Array, list[jax.Array]]:
    """At each row, the greatest log of a component's weighted density, and every component's relative to it."""
    coefficients, variances, weights = layout.unpack(parameters)
    peaks, falls = jnp.log(weights) - jnp.log(2 * math.pi * variances) / 2, 0.5 / variances
    logs = [peaks[at] - falls[at] * (rows.y - mean) ** 2 for at, mean in enumerate(_means(coefficients, rows.x))]
    top = jax.lax.stop_gradient(reduce(jnp.maximum, logs))
    return top, [jnp.exp(each - top) for each in logs]


def _log_terms(layout: Layout, parameters: Arrays, rows: Rows | Data) -> jax.Array:
    top, shares = relative_densities(layout, parameters, rows)
    return top + jnp.log(reduce(jnp.add, shares))


def row_products(x: np.ndarray, residuals: np.ndarray) -> np.ndarray | None:
    """For few terms, ``Data.products``: a 1, and the product of each pair of (x, residual), for every row."""
    if len(x) > _UNROLLED:
        return None
    columns, (first, second) = np.vstack([x, residuals]), np.triu_indices(len(x) + 1)
    return np.column_stack([np.ones(len(residuals)), (columns[first] * columns[second]).T])


def moments(members: jax.Array, data: Data) -> tuple[jax.Array, jax.Array]:
    """Each component's count, and its cross-products of (x, residual), from weights shaped (components, rows)."""
    if data.products is None:
        columns = jnp.vstack([data.x, data.residuals])
        return members.sum(1), jnp.einsum("kin,jn->kij", members[:, None] * columns, columns)
    sums = members @ data.products
    return sums[:, 0], sums[:, 1 + Block.of_shape("", (len(data.x) + 1,) * 2, pattern="symmetric").slots]


def sums_of_squares(coefficients: jax.Array, products: jax.Array, data: Data) -> jax.Array:
    errors = jnp.pad(data.origin - coefficients, ((0, 0), (0, 1)), constant_values=1.0)
    return jnp.sum(products * errors[:, None] * errors[..., None], axis=(1, 2))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def log_likelihood(layout: Layout, parameters: Arrays, data: Data) -> jax.Array:
    return _log_terms(layout, parameters, data).sum()


@log_likelihood.defjvp
def _log_likelihood_tangent(layout: Layout, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """Fisher's identity: the score is that of the expected complete data, which takes one matrix product."""
    parameters, data = primals
    top, shares = relative_densities(layout, parameters, data)
    total = reduce(jnp.add, shares)
    counts, products = moments(jnp.stack([share / total for share in shares]), data)

    def complete(parameters: Arrays) -> jax.Array:
        coefficients, variances, weights = layout.unpack(parameters)
        misfit = sums_of_squares(coefficients, products, data) / variances
        return jnp.sum(counts * (jnp.log(weights) - jnp.log(variances) / 2) - misfit / 2)

    return jnp.sum(top + jnp.log(total)), jax.jvp(complete, (parameters,), (tangents[0],))[1]


def quantities(layout: Layout, membership: bool, parameters: Arrays, data: Data) -> Arrays:
    top, shares = relative_densities(layout, parameters, Rows(data.grid, data.centre[:, None]))
    found = {"density": jnp.exp(top) * reduce(jnp.add, shares)}
    if membership:
        shares = relative_densities(layout, parameters, data)[1]
        found["membership"] = jnp.stack(shares) / reduce(jnp.add, shares)
    return found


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
