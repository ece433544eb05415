"""Random keys from given bits, so that noise can be a function of a prior or of a posterior draw."""

import jax
import jax.numpy as jnp


def as_key(words: jax.Array) -> jax.Array:
    """The key of two uint32 words, whatever generator the user has made JAX's default."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def key_of(draw: jax.Array) -> jax.Array:
    """A random key from the bits of a float64 array."""
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(draw).ravel(), jnp.uint32)
    return as_key(bits.sum(0, dtype=jnp.uint32))
