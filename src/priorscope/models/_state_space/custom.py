"""A linear Gaussian state space model from a user's own system matrices."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from priorscope.core.dates import read_series
from priorscope.core.density import Arrays
from priorscope.core.frames import numeric_columns
from priorscope.core.labels import unknown
from priorscope.core.runtime import float64
from priorscope.models._state_space.latent import (
    Path,
    StateSpace,
    Structure,
    assemble_latent,
    check_filter,
    check_size,
    read_setup,
)
from priorscope.models._state_space.periods import Form, Sample, values_or_gaps
from priorscope.models._written import Named, distinct_names, require_function
from priorscope.numerics.expectations import stationary_covariance
from priorscope.numerics.fusible import inverse, product, rounding
from priorscope.numerics.kalman import System, unit_triangular

# The axes of each matrix in one period.
_AXES = {
    "design": ("series", "states"),
    "transition": ("states", "states"),
    "state_covariance": ("states", "states"),
    "noise_covariance": ("series", "series"),
    "intercept": ("series",),
    "drift": ("states",),
    "start_mean": ("states",),
    "start_covariance": ("states", "states"),
}
_REQUIRED = ("design", "transition", "state_covariance")


@float64()
def state_space(
    system: Callable[..., Mapping[str, Any]],
    data: Any,
    states: Sequence[str],
    parameters: Mapping[str, Any],
    prior: Mapping[str, Any] | None = None,
    *,
    series: Sequence[str] | None = None,
    exogenous: Sequence[str] = (),
    diffuse: bool | Sequence[str] = False,
    init: Mapping[str, Any] | None = None,
    date: Any = None,
    forecast: int = 0,
) -> StateSpace:
    """``y[t] = intercept + design @ x[t] + e[t]`` and ``x[t+1] = drift + transition @ x[t] + u[t]``.

    ``state[<name>,<date>]`` is a draw of the states, and ``state_mean`` their mean given the parameters.

    Parameters
    ----------
    system
        A JAX function of the parameters, and of the exogenous columns if there are any. It returns a dict with
        ``design``, ``transition`` and ``state_covariance``, and any of ``noise_covariance``, ``intercept``,
        ``drift``, ``start_mean`` and ``start_covariance``. A covariance may be singular, or a vector of variances.
        All but the start may have a leading axis of periods. By default the start is stationary.
    data, series
        A data frame in time order, and the observed series; by default all. They may have gaps.
    states
        The states' names.
    parameters
        Each parameter's prior, such as ``{"rho": ("beta", 0.5, 0.2), "sigma": ("half_normal", 1)}``.
    exogenous
        Columns that ``system`` reads.
    diffuse
        The states that start from a flat prior, or True for all.
    init
        Values to start the search from, where those typical of the prior will not do.
    prior, date, forecast
        As for `local_level`.
    """
    require_function(system, "system")
    states, exogenous = distinct_names(states, "states"), distinct_names(exogenous, "exogenous")
    flat = states[: len(states) * diffuse] if isinstance(diffuse, bool) else distinct_names(diffuse, "diffuse")
    for name in set(flat) - set(states):
        raise unknown("state in diffuse:", name, states)
    if forecast and exogenous:
        raise ValueError("A forecast needs the exogenous columns' next values. Give them to model.with_prediction.")
    source = read_series(data, series, date=date, missing=True, exclude=exogenous)
    setup = read_setup(parameters, prior, init)
    check_size(len(source.values), max(len(states), len(source.names)) if states else 0, setup)
    is_flat = np.isin(states, flat)

    def read(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return values_or_gaps(frame, source.names), numeric_columns(frame, exogenous, "exogenous")

    def build(values: Arrays, sample: Sample) -> Form:
        own = Named("parameter", {name: values[name] for name in setup.blocks})
        inputs = [Named("exogenous column", dict(zip(exogenous, sample.x.T, strict=True)))] if exogenous else []
        sizes = {"periods": len(sample.y), "series": len(source.names), "states": len(states)}
        return _form(_checked(system(own, *inputs), sizes), is_flat)

    sample = Sample(source.values, numeric_columns(source.frame, exogenous, "exogenous"))
    check_filter(build, setup, source, sample, _fault)
    return assemble_latent(
        StateSpace,
        f"state space model of {', '.join(source.names)}",
        Structure(build, (Path("state", 0, states),)),
        setup,
        source,
        sample,
        diffuse=bool(flat),
        forecast=forecast,
        read=read,
    )


def _checked(matrices: Any, sizes: Mapping[str, int]) -> Arrays:
    if not isinstance(matrices, Mapping):
        raise TypeError(f"system must return a dict with {', '.join(_REQUIRED)}; got {type(matrices).__name__}.")
    for name in matrices.keys() - _AXES.keys():
        raise unknown("system matrix", name, _AXES)
    if lacking := [name for name in _REQUIRED if name not in matrices]:
        raise ValueError(f"system must return {' and '.join(lacking)} too.")
    arrays = {}
    for name, value in matrices.items():
        shape, array = tuple(sizes[axis] for axis in _AXES[name]), jnp.asarray(value, float)
        allowed = [shape] if name.startswith("start") else [shape, (sizes["periods"], *shape)]
        if name.endswith("covariance"):
            allowed.append(shape[:1])
        if array.ndim == 0 and max(shape) == 1:
            array = array.reshape(shape)
        if array.shape not in allowed:
            wanted = " or ".join(map(str, allowed))
            raise ValueError(f"{name} is {' by '.join(_AXES[name])}, so its shape must be {wanted}; got {array.shape}.")
        arrays[name] = array
    return arrays


def _sd(variances: jax.Array) -> jax.Array:
    """A root whose derivative is finite at zero."""
    return jnp.where(variances == 0, 0.0, jnp.sqrt(jnp.where(variances == 0, 1.0, variances)))


def _root(covariance: jax.Array) -> jax.Array:
    """NaN unless the matrix is symmetric and positive semidefinite."""
    if covariance.ndim == 1:
        return _sd(covariance) * np.eye(len(covariance))
    if covariance.ndim == 3:
        return jax.vmap(_root)(covariance)
    root, sd = jnp.multiply(*unit_triangular(covariance)), _sd(jnp.diagonal(covariance))
    return jnp.where(
        jnp.all(jnp.abs(product(root, root.T) - covariance) <= 100 * rounding() ** 0.5 * sd * sd[:, None]), root, np.nan
    )


def _form(matrices: Arrays, is_flat: np.ndarray) -> Form:
    shocks, series, proper = _root(matrices["state_covariance"]), matrices["design"].shape[-2], ~is_flat

    def at_first(array: jax.Array, rank: int) -> jax.Array:
        return array[0] if array.ndim > rank else array

    # The states that are not diffuse start from their own stationary law, under the first period's matrices.
    transition = at_first(matrices["transition"], 2) * np.outer(proper, proper)
    mean, root, covariance = matrices.get("start_mean", np.zeros(len(proper))), None, None
    if "start_covariance" in matrices or is_flat.all():
        root = _root(matrices.get("start_covariance", jnp.zeros(len(proper))))
    else:
        own = at_first(shocks, 2) * proper[:, None]
        covariance = stationary_covariance(transition, product(own, own.T))
        if "drift" in matrices and "start_mean" not in matrices:
            mean = product(inverse(np.eye(len(proper)) - transition), at_first(matrices["drift"], 1) * proper)
    noise = matrices.get("noise_covariance", jnp.zeros(series))
    noise = noise[..., 0] if series == 1 and noise.ndim > 1 else noise
    independent = series == 1 or noise.ndim == 1
    system = System(
        matrices["design"],
        _sd(noise) if independent else np.zeros(series),
        matrices["transition"],
        shocks,
        mean,
        root,
        matrices.get("intercept"),
        matrices.get("drift"),
        np.eye(len(proper))[:, is_flat] if is_flat.any() else None,
        covariance,
    )
    return Form(system, None if independent else _root(noise))


def _fault(form: Form) -> str:
    system, semidefinite = form.system, "is not symmetric and positive semidefinite"
    suspects = {
        **{f"{name} is not finite": getattr(system, name) for name in ("design", "transition", "intercept", "drift")},
        f"state_covariance {semidefinite}": system.shocks,
        f"noise_covariance {semidefinite}": (system.noise_sd, form.noise_root),
        f"start_covariance {semidefinite}": system.start_root,
        "The states that are not listed in diffuse= have no stationary distribution": system.start_covariance,
        "start_mean is not finite": system.start_mean,
    }
    return next(
        fault for fault, part in suspects.items() if not all(np.isfinite(a).all() for a in jax.tree.leaves(part))
    )
