"""Random numbers that are cheap inside a Gibbs sweep, where JAX's own generators would run loops of their own."""

import jax
import jax.numpy as jnp
import numpy as np

# Each is accepted with probability above 0.95, so all fail less than once in 10^7 draws; the last then stands.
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
    return jax.random.normal(first, (*shape, _TRIES)), jax.random.exponential(second, (*shape, _TRIES + 1))


def gamma(concentration: jax.Array, noise: tuple[jax.Array, jax.Array]) -> jax.Array:
    """Marsaglia and Tsang's (2000) draw at the concentration plus 1, brought down by a power of a uniform."""
    (normal, exponential), centre = noise, concentration[..., None] + 2 / 3
    cube = jnp.maximum(1 + normal / jnp.sqrt(9 * centre), 1e-100) ** 3
    accepted = -exponential[..., :-1] < normal**2 / 2 + centre * (1 - cube + jnp.log(cube))
    chosen = cube[..., -1]
    for at in reversed(range(_TRIES - 1)):
        chosen = jnp.where(accepted[..., at], cube[..., at], chosen)
    return centre[..., 0] * chosen * jnp.exp(-exponential[..., -1] / concentration)
