"""Linearised DSGE models: from equations, through their stable solution, to a state space model."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from priorscope.core.checks import between, whole_number
from priorscope.core.dates import Series, read_series
from priorscope.core.density import Arrays
from priorscope.core.labels import Block, unknown
from priorscope.core.runtime import float64, once
from priorscope.models._state_space.latent import (
    Path,
    Setup,
    StateSpace,
    Structure,
    assemble_latent,
    check_filter,
    check_size,
    read_setup,
)
from priorscope.models._state_space.periods import Form, Sample
from priorscope.models._written import Named, distinct_names, looked_up, require_function
from priorscope.numerics.expectations import Equations, Solution, solve, stationary_covariance
from priorscope.numerics.fusible import product
from priorscope.numerics.kalman import System
from priorscope.numerics.var import impulse_responses

MAX_HORIZON = 1000
_NOTE = "Parameters without a unique stable solution have zero likelihood. The prior is not rescaled for them."


class Economy(NamedTuple):
    """A user's two functions and the names that they use."""

    equations: Callable[..., Any]
    observe: Callable[..., Any]
    variables: tuple[str, ...]
    shocks: tuple[str, ...]
    parameters: tuple[str, ...]

    def _named(self, parameters: Arrays, *vectors: Any) -> list[Named]:
        kinds = [("variable", self.variables)] * 3 + [("shock", self.shocks)]
        named = [
            Named(kind, dict(zip(names, v, strict=True))) for (kind, names), v in zip(kinds, vectors, strict=False)
        ]
        return [Named("parameter", {name: parameters[name] for name in self.parameters}), *named]

    def origin(self) -> list[jax.Array]:
        """The steady state, as ``past``, ``now``, ``ahead`` and the shocks."""
        return [jnp.zeros(len(names)) for names in (*[self.variables] * 3, self.shocks)]

    def residuals(self, parameters: Arrays, *vectors: jax.Array) -> jax.Array:
        found = self.equations(*self._named(parameters, *vectors))
        if not isinstance(found, list | tuple) or any(jnp.shape(entry) for entry in found):
            raise TypeError("equations must return a list with one number, left side minus right, for each equation.")
        if len(found) != len(self.variables):
            raise ValueError(f"There are {len(found)} equations for {len(self.variables)} variables.")
        return jnp.asarray(found, float)

    def observed(self, columns: Sequence[str], parameters: Arrays, *vectors: jax.Array) -> jax.Array:
        found = self.observe(*self._named(parameters, *vectors))
        return jnp.asarray([found[name] for name in columns], float)

    def linearised(self, parameters: Arrays) -> Equations:
        past, now, ahead, shocks = _slopes(lambda *vectors: self.residuals(parameters, *vectors), self.origin())[0]
        return Equations(ahead, now, past, shocks)


def _slopes(fn: Callable[..., jax.Array], point: list[jax.Array]) -> tuple[list[jax.Array], jax.Array]:
    """The Jacobian in each vector, and the value."""
    cuts = np.cumsum(list(map(len, point)))[:-1]
    slopes, value = jax.jacfwd(lambda flat: (fn(*jnp.split(flat, cuts)),) * 2, has_aux=True)(jnp.concatenate(point))
    return jnp.split(slopes, cuts, axis=1), value


class Usage(NamedTuple):
    """The observed columns, and the places of the variables that the filter cannot do without."""

    columns: tuple[str, ...]
    needed: tuple[int, ...]  # lagged in an equation, or observed
    lagged: tuple[int, ...]  # observed with a lag


@lru_cache(maxsize=32)
def _usage(economy: Economy, shapes: tuple[tuple[int, ...], ...]) -> Usage:
    """Read off the names that the functions look up; a coefficient's value could be zero by chance."""
    found = []

    def trace(parameters: Arrays) -> None:
        dynamics, measures = (
            economy._named(parameters, *economy.origin()),
            economy._named(parameters, *economy.origin()),
        )
        economy.equations(*dynamics)
        observed = economy.observe(*measures[:3])
        if not (isinstance(observed, Mapping) and observed) or any(map(jnp.shape, observed.values())):
            raise TypeError("observe must return a dict with one number for each observed column of the data.")
        lagged = looked_up(measures[1])
        groups = (looked_up(dynamics[1]) | looked_up(measures[2]) | lagged, lagged)
        found.append(Usage(tuple(observed), *(tuple(sorted(map(economy.variables.index, names))) for names in groups)))

    jax.eval_shape(trace, {name: np.zeros(shape) for name, shape in zip(economy.parameters, shapes, strict=True)})
    return found[0]


class DSGE(StateSpace):
    """A linearised DSGE model. Besides all that a state space model does, it reports its solution."""

    _economy: Economy

    @float64()
    def solve(self, parameters: Mapping[str, Any]) -> xr.Dataset:
        """``x[t] = transition @ x[t-1] + impact @ e[t]`` at one value of the parameters.

        Both are NaN unless ``determinate``: unless there is exactly one stable solution.
        """
        economy = self._economy
        solution = _solver(economy)(self._read_parameters(parameters))
        arrays = {
            "transition": (("variable", "past"), solution.transition),
            "impact": (("variable", "shock"), solution.impact),
            "determinate": np.isfinite(np.asarray(solution.transition)).all(),
        }
        names = list(economy.variables)
        return xr.Dataset(arrays, {"variable": names, "past": names, "shock": list(economy.shocks)})


@lru_cache(maxsize=32)
def _solver(economy: Economy) -> Callable[[Any], Solution]:
    return once(lambda parameters: solve(economy.linearised(parameters)))


@float64()
def dsge(
    equations: Callable[..., Sequence[Any]],
    observe: Callable[..., Mapping[str, Any]],
    data: Any,
    variables: Sequence[str],
    shocks: Sequence[str],
    parameters: Mapping[str, Any],
    prior: Mapping[str, Any] | None = None,
    *,
    noise: Mapping[str, Any] | None = None,
    init: Mapping[str, Any] | None = None,
    horizon: int = 20,
    date: Any = None,
    forecast: int = 0,
) -> DSGE:
    """A linear rational expectations model, with the Kalman likelihood from its stationary distribution.

    ``irf[<response>,<shock>,<horizon>]`` is the response of a variable or an observed column to a one-sd shock.
    ``state[<variable>,<date>]`` and ``shock[<shock>,<date>]`` are draws given the data; each has a ``_mean`` too.

    Parameters
    ----------
    equations
        ``f(p, past, now, ahead, e)``: a list with each equation's left side minus its right, in deviations from the
        steady state. ``p.tau`` is a parameter, ``ahead.y`` an expectation and ``e.policy`` a standard normal shock.
    observe
        ``g(p, past, now)``: a dict with the model's value of each observed column.
    data
        A data frame in time order. It may have gaps.
    variables, shocks
        Their names.
    parameters
        Each parameter's prior, such as ``{"tau": ("gamma", 2, 0.5), "rho": ("beta", 0.5, 0.2)}``.
    noise
        The sd of the measurement error in some columns: a number, or the name of a parameter.
    init
        Values to start the search from, if the model is not determinate at those typical of the prior.
    horizon
        The last period of the impulse responses.
    prior, date, forecast
        As for `local_level`.
    """
    require_function(equations, "equations")
    require_function(observe, "observe")
    setup = read_setup(parameters, prior, init)
    names = distinct_names(variables, "variables"), distinct_names(shocks, "shocks"), tuple(setup.blocks)
    check_size(1, len(names[0]) + len(names[1]), setup)
    # New function objects, so that no cached trace outlives what the user's functions close over.
    economy = Economy(lambda *args: equations(*args), lambda *args: observe(*args), *names)
    series = read_series(data, usage_of(economy, setup).columns, date=date, missing=True)
    return define_dsge("DSGE model", economy, setup, series, noise, horizon, forecast)


def usage_of(economy: Economy, setup: Setup) -> Usage:
    return _usage(economy, tuple(setup.priors.shapes.values()))


@float64()
def define_dsge(
    kind: str, economy: Economy, setup: Setup, series: Series, noise: Any, horizon: Any, forecast: Any
) -> DSGE:
    """Check the model at its start, and assemble it."""
    usage, horizon = usage_of(economy, setup), whole_number(horizon, "horizon", 0, MAX_HORIZON)
    if not (economy.shocks and usage.needed):
        raise ValueError("The model needs at least one shock, and an observed column that depends on a variable.")
    check_size(len(series.values), len(usage.needed) + len(usage.lagged), setup)
    sds, estimated = _read_noise({} if noise is None else noise, series.names, setup)
    structure, sample = _structure(economy, usage, estimated, horizon), Sample(series.values, None, sds)
    assert structure.reduced is not None
    _check_linear(economy, usage, setup)
    check_filter(structure.reduced, setup, series, sample, lambda _: _fault(economy, setup))
    responses = (*economy.variables, *(name for name in series.names if name not in economy.variables))
    model = assemble_latent(
        DSGE,
        f"{kind} of {', '.join(series.names)}",
        structure,
        setup,
        series,
        sample,
        diffuse=False,
        forecast=forecast,
        extras=[Block("irf", (responses, economy.shocks, range(horizon + 1)))],
        notes=[_NOTE],
    )
    model._economy = economy
    return model


def _read_noise(noise: Any, columns: tuple[str, ...], setup: Setup) -> tuple[np.ndarray, tuple[str | None, ...]]:
    """Each column's fixed sd, and the parameter that takes its place."""
    if not isinstance(noise, Mapping):
        raise TypeError(f"noise must map columns to sds, as in {{{columns[0]!r}: 0.1}}; got {noise!r}.")
    scalars = [name for name, shape in setup.priors.shapes.items() if not shape]
    for column, sd in noise.items():
        if column not in columns:
            raise unknown("column in noise:", column, columns)
        if isinstance(sd, str) and sd not in scalars:
            raise unknown("parameter in noise:", sd, scalars)
    entries = [noise.get(column, 0) for column in columns]
    fixed = [
        0.0 if isinstance(sd, str) or np.array_equal(sd, 0) else between(sd, "An sd in noise", 0) for sd in entries
    ]
    return np.array(fixed), tuple(sd if isinstance(sd, str) else None for sd in entries)


@lru_cache(maxsize=32)
def _structure(economy: Economy, usage: Usage, estimated: tuple[str | None, ...], horizon: int) -> Structure:
    count, shocks, lagged = len(economy.variables), len(economy.shocks), np.array(usage.lagged, int)

    def full(parameters: Arrays) -> tuple[jax.Array, ...]:
        """The system whose states are the variables, the shocks, and the lags that are observed."""
        transition, impact = solve(economy.linearised(parameters))
        measured = _slopes(lambda *vectors: economy.observed(usage.columns, parameters, *vectors), economy.origin()[:2])
        (past, now), intercept = measured
        rows = jnp.concatenate([transition, np.zeros((shocks, count)), np.eye(count)[lagged]])
        return (
            jnp.concatenate([now, np.zeros((len(now), shocks)), past[:, lagged]], axis=1),
            jnp.pad(rows, ((0, 0), (0, shocks + len(lagged)))),
            jnp.concatenate([impact, np.eye(shocks + len(lagged), shocks)]),
            intercept,
        )

    def form(kept: np.ndarray) -> Callable[[Arrays, Sample], Form]:
        def build(parameters: Arrays, sample: Sample) -> Form:
            design, transition, impact, intercept = full(parameters)
            design, transition, impact = design[:, kept], transition[kept][:, kept], impact[kept]
            sds = [
                fixed if name is None else parameters[name] for name, fixed in zip(estimated, sample.fixed, strict=True)
            ]
            start = stationary_covariance(transition, product(impact, impact.T))
            mean = np.zeros(len(kept))
            return Form(
                System(design, jnp.stack(sds), transition, impact, mean, None, intercept, start_covariance=start)
            )

        return build

    def responses(parameters: Arrays, sample: Sample) -> Arrays:
        design, transition, impact, _ = full(parameters)
        path = impulse_responses(transition, impact, horizon)
        own = np.flatnonzero(~np.isin(usage.columns, economy.variables))
        return {"irf": jnp.concatenate([path[:count], jnp.tensordot(design[own], path, 1)])}

    every = np.arange(count + shocks + len(lagged))
    paths = (Path("state", 0, economy.variables), Path("shock", count, economy.shocks))
    return Structure(form(every), paths, form(np.r_[usage.needed, every[count + shocks :]]), responses)


def _check_linear(economy: Economy, usage: Usage, setup: Setup) -> None:
    """Compare both functions with their tangents at an arbitrary point."""
    random = np.random.default_rng(0)
    point = [random.uniform(0.5, 1.5, len(names)) for names in (*[economy.variables] * 3, economy.shocks)]

    def misses(fn: Callable[..., jax.Array], count: int) -> tuple[jax.Array, jax.Array]:
        constant, slope = jax.jvp(fn, economy.origin()[:count], point[:count])
        return constant, jnp.abs(fn(*point[:count]) - constant - slope) > 1e-9 * (jnp.abs(constant) + jnp.abs(slope))

    def run(parameters: Arrays) -> Any:
        dynamics = misses(lambda *vectors: economy.residuals(parameters, *vectors), 4)
        return *dynamics, misses(lambda *vectors: economy.observed(usage.columns, parameters, *vectors), 2)[1]

    constants, curved, curved_columns = once(run)(setup.start)
    if curved.any() or curved_columns.any():
        which = (
            f"Equation {curved.argmax() + 1}" if curved.any() else f"Column {usage.columns[curved_columns.argmax()]!r}"
        )
        raise ValueError(f"{which} is not linear in the variables and shocks. Linearise it.")
    if (shifted := np.abs(constants) > 1e-12).any():
        raise ValueError(
            f"Equation {shifted.argmax() + 1} has a constant term. Write the equations in deviations from the steady "
            "state, and put the constants in observe."
        )


def _fault(economy: Economy, setup: Setup) -> str:
    """Why there is no solution, by a count of the roots."""
    from scipy.linalg import eigvals

    ahead, now, past, shocks = once(economy.linearised)(setup.start)
    if not all(np.isfinite(matrix).all() for matrix in (ahead, now, past, shocks)):
        return "The equations are not finite"
    if np.isfinite(np.asarray(_solver(economy)(setup.start).transition)).all():
        return "The observed columns are not finite"
    if not (used := np.abs([ahead, now, past]).any((0, 1))).all():
        return f"The variable {economy.variables[used.argmin()]!r} is in no equation"
    if np.linalg.matrix_rank(0.49 * ahead + 0.7 * now + past) < len(now):
        return "The equations are not independent"
    zero, one = np.zeros_like(now), np.eye(len(now))
    pencil = np.block([[zero, one], [-past, -now]]), np.block([[one, zero], [zero, ahead]])
    top, bottom = np.abs(eigvals(*pencil, homogeneous_eigvals=True))
    if np.isclose(top, bottom, rtol=1e-8, atol=0).any():
        return "The model has a unit root, and so no stationary distribution,"
    if (excess := int((top < bottom).sum()) - len(now)) > 0:
        return f"The model is indeterminate, with {excess} stable root(s) too many,"
    return "The model has no stable solution"
