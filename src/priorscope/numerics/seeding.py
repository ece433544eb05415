"""Noise that is a function of a posterior draw, like any other quantity."""

import jax
import jax.numpy as jnp


def key_of(draw: jax.Array) -> jax.Array:
    """A random key from the bits of a float64 array."""
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(draw).ravel(), jnp.uint32)
    return jax.random.wrap_key_data(bits.sum(0, dtype=jnp.uint32), impl="threefry2x32")
