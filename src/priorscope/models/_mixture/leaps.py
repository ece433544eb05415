"""Proposals from Laplace approximations at a mixture's modes.

Gibbs sampling crosses between modes only by luck, and crawls where components overlap. A leap does both at once.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from priorscope.core.density import Arrays
from priorscope.models._mixture.parts import CONCENTRATION, Layout
from priorscope.numerics.gaussian import Gaussian
from priorscope.numerics.mixture import Mixture

MAX_PARAMETERS = 60  # past this, no leap would be accepted


class Laplace(NamedTuple):
    gaussian: Gaussian
    informed: float  # the least share of the complete data's information that is left without the indicators


def to_point(layout: Layout, parameters: Arrays) -> jax.Array:
    """The coefficients, the log variances, and each weight's log ratio to the first."""
    coefficients = [jnp.ravel(parameters[part.name]) for part in layout.coefficient_parts]
    logs = jnp.log(parameters["weight"])
    return jnp.concatenate([*coefficients, jnp.log(parameters["sigma2"]).ravel(), logs[1:] - logs[0]])


def from_point(layout: Layout, point: jax.Array) -> Arrays:
    vector, logs, ratios = jnp.split(point, [len(layout.terms), len(point) - layout.components + 1])
    sigma2, weight = jnp.exp(logs).reshape(layout.variance.shape), jax.nn.softmax(jnp.append(0.0, ratios))
    return layout.name(vector) | {"sigma2": sigma2, "weight": weight}


def laplace(layout: Layout, mode: Any, y: np.ndarray, x: np.ndarray, scale: np.ndarray, rate: float) -> Laplace:
    """Near the default prior's posterior, in the coordinates of ``to_point``, with Louis's (1982) information."""
    vector = np.concatenate([np.ravel(mode[part.name]) for part in layout.coefficient_parts])
    count, variances, weights = layout.components, np.broadcast_to(mode["sigma2"], layout.components), mode["weight"]
    errors = y - vector[layout.places] @ x.T
    shares = special.softmax(np.log(weights / np.sqrt(variances))[:, None] - errors**2 / (2 * variances[:, None]), 0)
    owners = np.zeros(count, int) if layout.common_variance else np.arange(count)
    shapes = CONCENTRATION + np.bincount(owners, shares.sum(1)) / 2
    rates = rate + np.bincount(owners, np.sum(shares * errors**2, axis=1)) / 2
    centre: Any = np.concatenate([vector, np.log(rates / shapes), np.log(weights[1:] / weights[0])])

    ratios = slice(len(centre) - count + 1, None)
    complete = np.diag(np.concatenate([scale[layout.terms] ** -2, shapes, (len(y) + count) * weights[1:]]))
    complete[ratios, ratios] -= (len(y) + count) * np.outer(weights[1:], weights[1:])
    scores = np.zeros((count, len(y), len(centre)))
    for at, (own, variance) in enumerate(zip(layout.places, (rates / shapes)[owners], strict=True)):
        complete[np.ix_(own, own)] += (x.T * shares[at]) @ x / variance
        scores[at][:, own] = x * errors[at, :, None] / variance
        scores[at][:, len(vector) + owners[at]] = (errors[at] ** 2 / variance - 1) / 2
        scores[at][:, ratios] = np.arange(1, count) == at
    scatter = np.sqrt(shares)[..., None] * (scores - np.einsum("kn,knd->nd", shares, scores))

    factor = np.linalg.cholesky(complete + 1e-12 * np.diag(np.diag(complete)))
    whitener = np.linalg.inv(factor / np.diag(factor)[:, None]) / np.diag(factor)
    missing = scatter.reshape(-1, len(centre)) @ whitener.T
    lost, axes = np.linalg.eigh(missing.T @ missing)
    # Along a flat ridge the approximation is of no use beyond what a single row could tell.
    kept = np.abs(1 - lost).clip(4 / len(y), 1.0)
    root, inverse = whitener.T @ axes / np.sqrt(kept), (factor @ axes * np.sqrt(kept)).T
    return Laplace(Gaussian(centre, root, inverse, -np.sum(np.log(np.diag(factor) * np.sqrt(kept)))), kept.min())


def proposal(approximations: list[Laplace], size: int) -> Mixture:
    """The approximations in turn, as ``size`` parts."""
    parts = [approximations[at % len(approximations)].gaussian for at in range(size)]
    log_weights: Any = np.full(size, -np.log(size))
    return Mixture(log_weights, jax.tree.map(lambda *each: np.stack(each), *parts))
