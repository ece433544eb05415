"""Small-matrix algebra in plain arithmetic, which XLA can fuse. A library call would cost more than the work."""

import jax
import jax.numpy as jnp

_SMALL = 12  # the order of matrices past which the libraries win


def rounding() -> float:
    """The relative rounding error of the precision in force. A user's own ``jit`` may run in float32."""
    return float(jnp.finfo(jnp.result_type(float)).eps)


def product(left: jax.Array, right: jax.Array) -> jax.Array:
    """``left @ right``. If both are matrices, they may have leading axes."""
    if right.ndim == 1:
        return jnp.sum(left * right, axis=-1)
    if left.ndim == 1:
        return jnp.sum(left[:, None] * right, axis=0)
    if left.shape[-2] * left.shape[-1] * right.shape[-1] > 2 * _SMALL**3:
        return left @ right
    return jnp.sum(left[..., None] * right[..., None, :, :], axis=-2)


@jax.custom_jvp
def inverse(matrix: jax.Array) -> jax.Array:
    """The inverse, by Gauss-Jordan elimination with partial pivoting. It is not finite if there is none."""
    size = len(matrix)
    if size > _SMALL:
        return jnp.linalg.inv(matrix)
    index = jnp.arange(size)

    def eliminate(at: jax.Array, rows: jax.Array) -> jax.Array:
        best = jnp.argmax(jnp.where(index >= at, jnp.abs(rows[:, at]), -1.0))
        pivot, rest = rows[best] / rows[best, at], jnp.where((index == best)[:, None], rows[at], rows)
        return jnp.where((index == at)[:, None], pivot, rest - rest[:, at, None] * pivot)

    return jax.lax.fori_loop(0, size, eliminate, jnp.concatenate([matrix, jnp.eye(size)], axis=1))[:, size:]


@inverse.defjvp
def _inverse_tangent(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    result = inverse(*primals)
    return result, -product(result, product(tangents[0], result))
