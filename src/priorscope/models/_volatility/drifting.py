"""The density and sampler of a VAR whose volatilities drift, and perhaps its coefficients too (Primiceri, 2005).

``A_t (y_t − beta_t x_t) = exp(log_sigma_t) × standard normals``, where ``a_t`` lies below the unit diagonal of ``A_t``.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

from priorscope.core.density import Arrays
from priorscope.models._system import log_inverse_wishart
from priorscope.models._volatility.noncentred import NoncentredDensity
from priorscope.numerics import log_variance
from priorscope.numerics.gibbs import Gibbs
from priorscope.numerics.random_walk import Constant, Path, Prior, Walk
from priorscope.numerics.small import cholesky, solve_lower
from priorscope.numerics.var import impulse_responses
from priorscope.numerics.variates import gamma
from priorscope.numerics.volatility_walk import draw_volatility, volatility_noise

# For each group of coefficients: the hyperparameter of its first value's variance, and its innovations' covariance.
GROUPS = {"beta": ("k_B", "Q"), "a": ("k_A", "S"), "log_sigma": ("k_sigma", "W")}
_PASSES = 2  # over the blocks, in a sweep: a draw costs more to store and differentiate than a pass does
_VOLATILITY_DRAWS = 3  # in a pass: they are cheap, and W is the slowest to mix
# The first passes find a typical volatility path for the mixture, and are not exact. Every warm-up is longer.
SETTLING = 48


class Units(NamedTuple):
    """A group's coefficients are ``centre + root @ (their value in standard units)``."""

    centre: Any
    root: Any
    inverse: Any


class Data(NamedTuple):
    y: Any  # (periods, series)
    x: Any  # (periods, regressors): the lags, then a one
    units: dict[str, Units]
    loadings: Any  # (periods, series, coefficients): the effect on y of beta in standard units
    anchor: Any  # (periods, series): a rough path of the log variances
    dates: Any  # the periods of the impulse responses


class Shape(NamedTuple):
    """All that the compiled programs depend on."""

    periods: int
    series: int
    lags: int
    drifting: bool
    horizon: int
    shocks: tuple[int, ...]  # those to report, by position
    unit_shocks: bool


class State(NamedTuple):
    paths: dict[str, Path]
    anchor: jax.Array  # a typical path of the log variances, in standard units
    age: jax.Array  # in passes


def structural(a: Any, residuals: jax.Array) -> jax.Array:
    """``A`` times the residuals, which are shaped (periods, series, ...)."""
    if a is None:
        return residuals
    matrix = contemporaneous(a, residuals.shape[1])
    return jnp.sum(matrix.reshape(matrix.shape + (1,) * (residuals.ndim - 2)) * residuals[:, None], axis=2)


def contemporaneous(a: Any, series: int) -> jax.Array:
    """``A``, shaped (periods or 1, series, series). One series has no ``a``."""
    if a is None:
        return jnp.ones((1, 1, 1))
    slots = np.zeros((series, series), int)
    slots[np.tril_indices(series, -1)] = np.arange(a.shape[-1])
    return jnp.atleast_2d(a)[:, slots] * np.tri(series, k=-1) + np.eye(series)


def impacts(a: Any, sigma: jax.Array) -> jax.Array:
    """``A⁻¹ diag(sigma)`` for each row of ``sigma``."""
    matrices = jnp.broadcast_to(contemporaneous(a, sigma.shape[1]), (*sigma.shape, sigma.shape[1]))
    return jax.vmap(solve_lower)(matrices, sigma[:, None] * np.eye(sigma.shape[1]))


def by_period(parameters: Arrays) -> Arrays:
    """The coefficients, with the periods first. In the parameters they come last, as in a label."""
    constant = {"beta": 2, "a": 1, "log_sigma": 1}  # each group's axes in one period
    return {
        name: jnp.moveaxis(parameters[name], -1, 0) if parameters[name].ndim > rank else parameters[name]
        for name, rank in constant.items()
        if name in parameters
    }


def fitted(beta: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.sum(beta * x[:, None], axis=-1)


def log_terms(parameters: Arrays, data: Data) -> jax.Array:
    """The log density of each period, given the earlier ones."""
    paths = by_period(parameters)
    shocks = structural(paths.get("a"), data.y - fitted(paths["beta"], data.x))
    return log_variance.log_likelihood(shocks**2, 2 * paths["log_sigma"]).sum(1)


class DriftingDensity(NoncentredDensity):
    """``S`` is block diagonal, so that parameter holds only its blocks' lower triangles."""

    def __init__(self, shape: Shape) -> None:
        periods, series = shape.periods, shape.series
        blocks = {"beta": (series * (1 + series * shape.lags),), "a": tuple(range(1, series)), "log_sigma": (series,)}
        self.shape = shape
        # Q has so many entries that its prior outweighs the data; the small S and W learn from them.
        self.groups: dict[str, Constant | Walk] = {
            name: Walk(periods, sizes, name != "beta")
            if shape.drifting or name == "log_sigma"
            else Constant(sum(sizes))
            for name, sizes in blocks.items()
            if sizes
        }
        self.walks = {name: group for name, group in self.groups.items() if isinstance(group, Walk)}
        super().__init__(
            {GROUPS[name][1]: (len(walk.lower[0]),) for name, walk in self.walks.items()}
            | {name: (periods,) * (name in self.walks) + (group.size,) for name, group in self.groups.items()}
        )
        self.gibbs = Gibbs(self._start, self._noise, self._sweep, smooth=False)

    def _names(self, name: str) -> tuple[str, ...]:
        return (name, GROUPS[name][1]) if name in self.walks else (name,)

    def _prior(self, name: str, hypers: Arrays) -> Prior:
        first, matrix = GROUPS[name]
        if name not in self.walks:
            return Prior(hypers[first])
        # Each equation's block of S has one more row, and one more degree of freedom, than the one before.
        blocks = self.walks[name].blocks
        freedom = hypers[f"{matrix}.concentration"] + np.repeat(np.arange(len(blocks)), blocks)
        return Prior(hypers[first], hypers[f"k_{matrix}"], freedom)

    def natural(self, paths: dict[str, Path], data: Data) -> Arrays:
        """The parameters, from paths in standard units."""
        parameters = {}
        for name, path in paths.items():
            units = data.units[name]
            parameters[name] = (units.centre + path.values @ units.root.T).T
            if name in self.walks:
                covariance = (root := units.root @ path.root) @ root.T
                parameters[GROUPS[name][1]] = covariance[self.walks[name].lower] if name == "a" else covariance
        beta = parameters["beta"]
        return parameters | {"beta": beta.reshape(self.shape.series, -1, *beta.shape[1:])}

    def path(self, name: str, parameters: Arrays, data: Data) -> Path:
        """The inverse of ``natural``, for one group."""
        units = data.units[name]
        values = (parameters[name].reshape(self.shapes[name][::-1]).T - units.centre) @ units.inverse.T
        if name not in self.walks:
            return Path(values)
        covariance = parameters[GROUPS[name][1]]
        if name == "a":
            lower = self.walks[name].triangle(covariance)
            covariance = lower + jnp.tril(lower, -1).T
        return Path(values, cholesky(units.inverse @ covariance @ units.inverse.T))

    def build(self, free: Arrays, hypers: Arrays, data: Data) -> tuple[Arrays, jax.Array]:
        built = {
            name: group.build(self._prior(name, hypers), *(free[part] for part in self._names(name)))
            for name, group in self.groups.items()
        }
        paths = {name: path for name, (path, _) in built.items()}
        return self.natural(paths, data), sum((log_prior for _, log_prior in built.values()), jnp.zeros(()))

    def _free(self, paths: dict[str, Path], hypers: Arrays) -> Arrays:
        free: Arrays = {}
        for name, group in self.groups.items():
            free |= zip(self._names(name), group.standardise(self._prior(name, hypers), paths[name]), strict=True)
        return free

    def standardise(self, parameters: Arrays, hypers: Arrays, data: Data) -> Arrays:
        return self._free({name: self.path(name, parameters, data) for name in self.groups}, hypers)

    def draw_prior(self, key: jax.Array, hypers: Arrays, data: Data) -> jax.Array:
        keys = dict(zip(GROUPS, jax.random.split(key, 3), strict=True))
        paths = {name: group.draw_prior(keys[name], self._prior(name, hypers)) for name, group in self.groups.items()}
        return self.join(self._free(paths, hypers))

    def natural_terms(self, parameters: Arrays, hypers: Arrays, data: Data) -> Arrays:
        terms = {}
        for name in self.groups:
            prior, (values, root), inverse = (
                self._prior(name, hypers),
                self.path(name, parameters, data),
                data.units[name].inverse,
            )
            first = norm.logpdf(jnp.atleast_2d(values)[0], 0.0, jnp.sqrt(prior.start_variance)).sum()
            # The units' roots are triangular, so their diagonals give the Jacobians.
            log_dets = jnp.log(jnp.abs(jnp.diag(inverse)))
            if name not in self.walks:
                terms[name] = first + log_dets.sum()
                continue
            walk, steps = self.walks[name], jnp.diff(values, axis=0)
            terms[f"first_{name}"] = first + log_dets.sum()
            terms[name] = norm.logpdf(solve_lower(root, steps.T)).sum()
            terms[name] += len(steps) * jnp.sum(log_dets - jnp.log(jnp.diag(root)))
            term, covariance = jnp.sum((walk.mask.sum(1) + 1) * log_dets), root @ root.T
            for end, size in zip(np.cumsum(walk.blocks), walk.blocks, strict=True):
                block, freedom = slice(end - size, end), prior.freedom[end - 1]
                term += log_inverse_wishart(freedom, prior.k**2 * freedom * np.eye(size), covariance[block, block])
            terms[GROUPS[name][1]] = term
        return terms

    def log_terms(self, parameters: Arrays, data: Data) -> jax.Array:
        return log_terms(parameters, data)

    def quantities(self, parameters: Arrays, data: Data) -> Arrays:
        paths = by_period(parameters)
        beta, a, volatility = paths["beta"], paths.get("a"), jnp.exp(paths["log_sigma"])
        found = {"volatility": volatility.T}
        if self.shape.drifting:
            found["drift"] = jnp.sqrt(self.path("beta", parameters, data).values.var(0).mean())
            beta, a = beta[data.dates], None if a is None else a[data.dates]
        sizes = jnp.ones_like(volatility) if self.shape.unit_shocks else volatility
        respond = jax.vmap(impulse_responses, (0 if self.shape.drifting else None, 0, None), -1)
        impact = impacts(a, sizes[data.dates])[..., np.array(self.shape.shocks)]
        return found | {"irf": respond(beta[..., :-1], impact, self.shape.horizon)}

    def _start(self, chain: jax.Array, hypers: Arrays, data: Data) -> State:
        paths = {name: Path(jnp.zeros(self.shapes[name])) for name in self.groups}
        paths["log_sigma"] = Path(data.anchor / 2 - data.units["log_sigma"].centre)
        for name, walk in self.walks.items():
            # Under a tight prior, W can have one mode at the prior's scale and one at the data's.
            k = hypers[f"k_{GROUPS[name][1]}"]
            sd = jnp.where((chain % 2 == 0) & (name == "log_sigma"), jnp.maximum(k, 0.1), k)
            paths[name] = paths[name]._replace(root=sd * np.eye(walk.size))
        return State(paths, 2 * paths["log_sigma"].values, jnp.zeros(()))

    def _noise(self, key: jax.Array, shape: tuple[int, ...], hypers: Arrays, data: Data) -> Any:
        (chi_key, volatility_key, *keys), shape = jax.random.split(key, 2 + len(self.groups)), (*shape, _PASSES)
        # One call serves all groups, as each is a loop to compile.
        freedoms = {name: group.noise_freedom(self._prior(name, hypers)) for name, group in self.groups.items()}
        freedoms["log_sigma"] = jnp.tile(freedoms["log_sigma"], (_VOLATILITY_DRAWS, 1))
        edges, flat = (
            np.cumsum([own.size for own in freedoms.values()]),
            jnp.hstack([*map(jnp.ravel, freedoms.values())]),
        )
        chi_squared = jnp.split(2 * gamma(chi_key, flat / 2, (*shape, edges[-1])), edges[:-1], -1)
        noise = {
            name: group.noise(key, own.reshape(shape + freedoms[name].shape), self.shape.series - (name == "a"))
            for (name, group), key, own in zip(self.groups.items(), keys, chi_squared, strict=True)
        }
        extra = volatility_noise(volatility_key, (*shape, _VOLATILITY_DRAWS), self.walks["log_sigma"])
        return noise | {"log_sigma": (noise["log_sigma"], extra)}

    def _sweep(self, state: State, noise: Any, hypers: Arrays, data: Data) -> tuple[State, Arrays, jax.Array]:
        state = jax.lax.scan(lambda state, noise: (self._pass(state, noise, hypers, data), None), state, noise)[0]
        return state, self.natural(state.paths, data), jnp.zeros(())

    def _pass(self, state: State, noise: Any, hypers: Arrays, data: Data) -> State:
        """The order is Del Negro and Primiceri's (2015): the mixture's components are drawn after the coefficients,
        just before the volatilities, and nothing else is conditioned on them."""
        paths, units = dict(state.paths), data.units
        weights = jnp.exp(-units["log_sigma"].centre - paths["log_sigma"].values)

        def a() -> Any:
            return units["a"].centre + paths["a"].values @ units["a"].root.T if "a" in paths else None

        def update(name: str, design: jax.Array, y: jax.Array, weights: jax.Array) -> Path:
            whitened = (design * weights[..., None], y * weights)
            return self.groups[name].update(self._prior(name, hypers), paths[name], *whitened, noise[name])

        gaps = data.y - data.x @ units["beta"].centre.reshape(self.shape.series, -1).T
        paths["beta"] = update("beta", structural(a(), data.loadings), structural(a(), gaps), weights)
        residuals = gaps - jnp.sum(data.loadings * paths["beta"].values[..., None, :], axis=-1)
        if "a" in paths:
            rows, columns = np.tril_indices(self.shape.series, -1)
            design = -residuals[:, None, columns] * (rows == np.arange(1, self.shape.series)[:, None])
            y = residuals[:, 1:] - design @ units["a"].centre
            paths["a"] = update("a", design @ units["a"].root, y, weights[:, 1:])
        squares = (structural(a(), residuals) * jnp.exp(-units["log_sigma"].centre)) ** 2
        mixture, settled = log_variance.Mixture.near(squares, state.anchor), state.age >= SETTLING
        walk, prior = self.walks["log_sigma"], self._prior("log_sigma", hypers)
        paths["log_sigma"] = jax.lax.scan(
            lambda path, noise: (draw_volatility(walk, prior, path, mixture, noise, settled), None),
            paths["log_sigma"],
            noise["log_sigma"],
        )[0]

        rate = jnp.where(settled, 0.0, 1 / jnp.maximum(state.age - SETTLING / 2, 2.0))
        return State(paths, state.anchor + rate * (2 * paths["log_sigma"].values - state.anchor), state.age + 1)
