"""The inverse Wishart as a family of priors. NumPyro's own tests its support by eigenvalues, which depend on units."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpyro.distributions import constraints
from numpyro.distributions.transforms import Transform

from priorscope.models import _system
from priorscope.models._panel.effects import InverseWishart
from priorscope.numerics.small import cholesky


class CovarianceLaw(NamedTuple):
    concentration: jax.Array
    scale_matrix: jax.Array

    def support(self, covariance: jax.Array) -> jax.Array:
        return jnp.all(jnp.diag(cholesky(covariance)) > 0)

    def log_prob(self, covariance: jax.Array) -> jax.Array:
        return _system.log_inverse_wishart(*self, covariance)

    def sample(self, key: jax.Array) -> jax.Array:
        hypers = {f"Sigma.{name}": value for name, value in self._asdict().items()}
        return InverseWishart(len(self.scale_matrix)).draw(key, {}, hypers, None)["Sigma"]


class CovarianceTransform(Transform):
    """From log variances and partial correlations, in one vector."""

    domain = constraints.real_vector
    codomain = constraints.positive_definite

    def __init__(self, size: int) -> None:
        self.size = size

    def __call__(self, x: jax.Array) -> jax.Array:
        return InverseWishart(self.size).constrain({"Sigma": x}, {}, {}, None)[0]["Sigma"]

    def _inverse(self, y: jax.Array) -> jax.Array:
        return InverseWishart(self.size).unconstrain({"Sigma": y}, {}, None)["Sigma"]

    def log_abs_det_jacobian(self, x: jax.Array, y: jax.Array, intermediates: None = None) -> jax.Array:
        return InverseWishart(self.size).constrain({"Sigma": x}, {}, {}, None)[1]

    def tree_flatten(self) -> tuple[Any, ...]:
        return (), ((), {"size": self.size})
