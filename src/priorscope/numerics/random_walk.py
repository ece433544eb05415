"""Coefficients that are constant, or follow a random walk whose innovations have an inverse Wishart covariance.

Both are in standard units: the first value is ``Normal(0, start_variance × I)``, and each diagonal block of the
innovations' covariance is ``InverseWishart(freedom, k² × freedom × I)``.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jax.scipy.stats import norm

from priorscope.numerics import kalman
from priorscope.numerics.small import cholesky, draw_by_precision, solve_lower, solve_upper

_STRIDES = (1, 4, 16, 64)


class Prior(NamedTuple):
    start_variance: Any
    k: Any = None
    freedom: Any = None  # of each row's block


class Path(NamedTuple):
    values: jax.Array  # (periods, size); or (size,) if constant
    root: Any = None  # the Cholesky factor of the innovations' covariance


def log_fit(design: jax.Array, y: jax.Array, values: jax.Array) -> jax.Array:
    """The log likelihood of ``y[t] = design[t] @ values[t] + standard normals``, up to a constant."""
    return -jnp.sum((y - jnp.sum(design * values[..., None, :], axis=-1)) ** 2) / 2


@dataclass(frozen=True)
class Constant:
    """The methods of ``Walk``, for coefficients that do not move."""

    size: int

    def build(self, prior: Prior, values: jax.Array) -> tuple[Path, jax.Array]:
        return Path(values), norm.logpdf(values, 0.0, jnp.sqrt(prior.start_variance)).sum()

    def standardise(self, prior: Prior, path: Path) -> tuple[jax.Array, ...]:
        return (path.values,)

    def draw_prior(self, key: jax.Array, prior: Prior) -> Path:
        return Path(jnp.sqrt(prior.start_variance) * jax.random.normal(key, (self.size,)))

    def noise_freedom(self, prior: Prior) -> jax.Array:
        return jnp.zeros(0)

    def noise(self, key: jax.Array, chi_squared: jax.Array, series: int) -> jax.Array:
        return jax.random.normal(key, (*chi_squared.shape[:-1], self.size))

    def update(self, prior: Prior, path: Path, design: jax.Array, y: jax.Array, noise: Any) -> Path:
        design = design.reshape(-1, self.size)
        factor = cholesky(design.T @ design + np.eye(self.size) / prior.start_variance)
        return Path(draw_by_precision(factor, y.ravel() @ design, noise))


@dataclass(frozen=True)
class Walk:
    """A random walk whose innovations are independent between ``blocks`` of these sizes.

    The free coordinates of the path are its mean and its whitened innovations. Those of the covariance are the entries
    of Bartlett's factor, which is as the prior draws it unless ``centred``. In that way a change of ``k`` stretches
    the whole path, and its score is quiet if the data say less than the prior does. Centre it where they say more.
    """

    periods: int
    blocks: tuple[int, ...]
    centred: bool

    @property
    def size(self) -> int:
        return sum(self.blocks)

    @cached_property
    def mask(self) -> np.ndarray:
        """The entries that lie in a block."""
        owner = np.repeat(np.arange(len(self.blocks)), self.blocks)
        return owner[:, None] == owner

    @cached_property
    def lower(self) -> tuple[np.ndarray, ...]:
        return np.nonzero(np.tril(self.mask))

    def _chi_freedom(self, freedom: Any) -> jax.Array:
        """Of the diagonal of Bartlett's lower triangular factor A, where ``A.T @ A`` is a standard Wishart matrix."""
        return freedom - np.triu(self.mask, 1).sum(1)

    def _bartlett(self, key: jax.Array, chi_squared: jax.Array) -> jax.Array:
        below = self.triangle(jax.random.normal(key, (*chi_squared.shape[:-1], len(self.lower[0]))))
        return jnp.where(np.eye(self.size, dtype=bool), jnp.sqrt(chi_squared)[..., None], below)

    def triangle(self, entries: jax.Array) -> jax.Array:
        """The matrix with these entries at ``lower``."""
        slots = np.zeros((self.size, self.size), int)
        slots[self.lower] = np.arange(len(self.lower[0]))
        return entries[..., slots] * np.tril(self.mask)

    def _scale(self, prior: Prior) -> jax.Array:
        """The root of the scale matrix's diagonal."""
        return jnp.full(self.size, prior.k * jnp.sqrt(prior.freedom))

    def _units(self, prior: Prior) -> tuple[Any, Any, Any]:
        """The coordinates are those of ``unit / root``, with the logarithms of its diagonal as offset + slope × z."""
        if self.centred:
            return np.ones(self.size), 0.0, 1.0
        freedom = self._chi_freedom(prior.freedom)
        return self._scale(prior), jnp.log(freedom) / 2, jax.lax.rsqrt(2 * freedom)

    def build(self, prior: Prior, free: jax.Array, entries: jax.Array) -> tuple[Path, jax.Array]:
        """The path, and the log prior density of its coordinates."""
        (unit, offset, slope), triangle = self._units(prior), self.triangle(entries)
        log_diagonal, half = offset + slope * jnp.diag(triangle), self._chi_freedom(prior.freedom) / 2
        factor = jnp.where(np.eye(self.size, dtype=bool), jnp.exp(log_diagonal), triangle)
        stretch = self._scale(prior) if self.centred else 1.0  # from the factor to Bartlett's
        log_prior = jnp.sum(
            2 * half * (log_diagonal + jnp.log(stretch))
            - (half - 1) * math.log(2)
            - gammaln(half)
            + jnp.log(slope)
            + np.tril(self.mask, -1).sum(0) * jnp.log(stretch / math.sqrt(2 * math.pi))
            - stretch**2 * jnp.sum(factor**2, axis=0) / 2
        )
        root = unit[:, None] * solve_lower(factor, jnp.eye(self.size))
        moves = _accumulated(free[1:] @ root.T)
        values = free[0] + moves - moves.mean(0)
        log_prior += norm.logpdf(values[0], 0.0, jnp.sqrt(prior.start_variance)).sum() + norm.logpdf(free[1:]).sum()
        return Path(values, root), log_prior

    def standardise(self, prior: Prior, path: Path) -> tuple[jax.Array, ...]:
        """The inverse of ``build``."""
        (unit, offset, slope), inverse = self._units(prior), solve_lower(path.root, jnp.eye(self.size))
        diagonal = (jnp.log(unit * jnp.diag(inverse)) - offset) / slope
        free = jnp.concatenate([path.values.mean(0, keepdims=True), jnp.diff(path.values, axis=0) @ inverse.T])
        return free, jnp.where(np.eye(self.size, dtype=bool), diagonal, inverse * unit)[self.lower]

    def draw_prior(self, key: jax.Array, prior: Prior) -> Path:
        path_key, chi_key, key = jax.random.split(key, 3)
        chi_squared = jax.random.chisquare(chi_key, self._chi_freedom(prior.freedom))
        root = solve_lower(self._bartlett(key, chi_squared), jnp.diag(self._scale(prior)))
        normals = jax.random.normal(path_key, (self.periods, self.size))
        return Path(jnp.sqrt(prior.start_variance) * normals[0] + _accumulated(normals[1:] @ root.T), root)

    @cached_property
    def _knots(self) -> tuple[np.ndarray, ...]:
        """By stride and period: the knots on either side, and the share of the way between them."""
        strides, at = np.array([stride for stride in _STRIDES if stride < 2 * self.periods]), np.arange(self.periods)
        before = at // strides[:, None] * strides[:, None]
        after = np.minimum(before + strides[:, None], self.periods - 1)
        return before, after, (at - before) / np.maximum(after - before, 1), np.ceil((self.periods - 1) / strides)

    def noise_freedom(self, prior: Prior) -> jax.Array:
        """The degrees of freedom of the chi-squared variables that ``noise`` takes."""
        return self._chi_freedom(prior.freedom + self._knots[3][:, None]).ravel()

    def noise(self, key: jax.Array, chi_squared: jax.Array, series: int) -> Any:
        """For ``draw_values`` and for ``draw_root``. The leading axes of ``chi_squared`` run over the sweeps."""
        keys, shape = jax.random.split(key, 3), chi_squared.shape[:-1]
        bartlett = self._bartlett(keys[0], chi_squared.reshape(*shape, -1, self.size))
        return (
            kalman.draw_noise(keys[1], shape, self.periods, series, self.size, self.size),
            (bartlett, jnp.log(jax.random.uniform(keys[2], bartlett.shape[:-2]))),
        )

    def draw_values(self, prior: Prior, path: Path, design: jax.Array, y: jax.Array, noise: kalman.Noise) -> jax.Array:
        """The path given its innovations' covariance, and observations as in ``log_fit``."""
        first = jnp.sqrt(prior.start_variance) * np.eye(self.size)
        system = kalman.System(design, jnp.ones(y.shape[1]), None, path.root, jnp.zeros(self.size), first)
        return kalman.simulation_smoother(system, y, noise)

    def draw_root(self, prior: Prior, path: Path, log_likelihood: Any, noise: Any) -> Path:
        """Redraw the covariance given the path at every period, then at ever sparser knots.

        Given the whole path the covariance can barely move, although the data hardly see the path's fine detail. So
        the detail between knots is rescaled with the covariance, and the change in likelihood decides.
        """
        scale_matrix = jnp.diag(self._scale(prior) ** 2)

        def attempt(current: tuple[Path, jax.Array], inputs: Any) -> tuple[Any, None]:
            ((values, root), height), (before, after, share, bartlett, log_uniform) = current, inputs
            line = values[before] + share[:, None] * (values[after] - values[before])
            steps = jnp.diff(line, axis=0)
            new_root = solve_upper(bartlett.T, cholesky(scale_matrix + steps.T @ steps * self.mask).T).T
            new = line + (values - line) @ solve_upper(root.T, new_root.T)
            candidate = (Path(new, new_root), log_likelihood(new))
            accepted = candidate[1] - height > log_uniform
            return jax.tree.map(lambda *both: jnp.where(accepted, *both), candidate, current), None

        return jax.lax.scan(attempt, (path, log_likelihood(path.values)), (*self._knots[:3], *noise))[0][0]

    def update(self, prior: Prior, path: Path, design: jax.Array, y: jax.Array, noise: Any) -> Path:
        """Redraw the path and then its covariance."""
        path = path._replace(values=self.draw_values(prior, path, design, y, noise[0]))
        return self.draw_root(prior, path, lambda values: log_fit(design, y, values), noise[1])


def _accumulated(steps: jax.Array) -> jax.Array:
    """Partial sums from zero."""
    zero = jnp.zeros_like(steps[0])
    return jnp.concatenate([zero[None], jax.lax.scan(lambda total, step: (total + step,) * 2, zero, steps)[1]])
