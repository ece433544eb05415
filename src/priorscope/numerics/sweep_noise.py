"""Random numbers that are cheap inside a Gibbs sweep, where JAX's own generators would run loops of their own."""

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.numerics.variates import propose_gamma

# Each is accepted with probability above 0.95, so all fail less than once in 10^7 draws; the mean then stands in.
_TRIES = 6


def uniforms(seed: jax.Array, count: int) -> jax.Array:
    """The SplitMix64 stream of a random uint64 ``seed``, on [0, 1). XLA fuses it with whatever reads it."""
    bits = seed + np.uint64(0x9E3779B97F4A7C15) * (jax.lax.iota(np.uint64, count) + np.uint64(1))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return ((bits ^ bits >> np.uint64(31)) >> np.uint64(11)).astype(np.int64) * 2.0**-53


def gamma_noise(key: jax.Array, shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """For ``gamma``, whose concentration need not be known yet."""
    first, second = jax.random.split(key)
    return jax.random.normal(first, (*shape, _TRIES)), jax.random.exponential(second, (*shape, _TRIES))


def gamma(concentration: jax.Array, noise: tuple[jax.Array, jax.Array]) -> jax.Array:
    """The first proposal that is accepted."""
    (values, rejected), chosen = propose_gamma(concentration[..., None], noise[0], -noise[1]), concentration
    for at in reversed(range(_TRIES)):
        chosen = jnp.where(rejected[..., at], chosen, values[..., at])
    return chosen
