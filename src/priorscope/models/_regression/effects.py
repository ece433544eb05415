"""Average marginal effects, variable by variable, through every term that a variable enters."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from priorscope.core.formula_code import show_names
from priorscope.core.frames import Equation, variables

MAX_LEVELS = 12  # a category with more is a control, and each level would cost a pass over the data
_STEP = 1e-6


class Changes(NamedTuple):
    """Changes to the design: case c adds ``values[:, p]`` to term ``terms[p]`` wherever ``cases[p, c]`` is 1."""

    values: Any
    terms: Any
    cases: Any

    def weights(self, beta: jax.Array) -> jax.Array:
        return beta[self.terms][:, None] * self.cases


class Effects(NamedTuple):
    slopes: Changes  # the design's derivative in each continuous variable
    levels: Changes  # from each row's own level of a discrete variable to each of its levels
    contrasts: Any  # from the slopes and then the levels to the effects


def average_effects(
    target: Callable[[jax.Array], jax.Array], index: jax.Array, beta: jax.Array, effects: Effects
) -> jax.Array:
    """The effects on ``target(index)``, whose last axis, the rows, becomes the variables."""
    slopes, levels, contrasts = effects
    rate = jax.jvp(target, (index,), (jnp.ones_like(index),))[1]
    continuous = rate @ slopes.values @ slopes.weights(beta) / len(index)
    moved = index + (levels.values @ levels.weights(beta)).T
    return jnp.concatenate([continuous, jax.vmap(target, out_axes=-2)(moved).mean(-1)], axis=-1) @ contrasts


def read_effects(equation: Equation, frame: pd.DataFrame) -> tuple[tuple[str, ...], Effects]:
    """A derivative for each continuous variable; for a discrete one, the change from its first level to each other."""
    spec, labels = equation.specs[1], []
    slopes: list[tuple[np.ndarray, list[int], list[int]]] = []
    levels: list[tuple[np.ndarray, list[int], list[int]]] = []
    pairs: list[tuple[int, int | None]] = []
    count = 0
    # Variables that enter the same terms go in the data's order.
    used = sorted(
        spec.required_variables & spec.variable_indices.keys(), key=lambda each: frame.columns.get_loc(show_names(each))
    )
    for variable in sorted(used, key=spec.variable_indices.get):
        name, terms = show_names(variable), spec.variable_indices[variable]
        if equation.relative.intersection(spec.column_names[at] for at in terms):
            continue
        design, values = _design(equation, frame, variable), _levels(spec, frame[name], variable)
        if values is None:
            if (slope := _slope(design, frame[name].to_numpy(float), equation.x[:, terms])) is not None:
                labels.append(name)
                pairs.append((len(slopes), None))
                slopes.append((slope, terms, [len(slopes)]))
        elif 2 <= len(values) <= MAX_LEVELS:
            base, *others = (design(pd.Series(value, frame.index, frame[name].dtype)) for value in values)
            levels.append((base - equation.x[:, terms], terms, list(range(count, count + len(values)))))
            for at, (value, other) in enumerate(zip(values[1:], others, strict=True), count + 1):
                labels.append(name if len(values) == 2 else f"{name}[{value}]")
                pairs.append((at, count))
                levels.append((other - base, terms, [at]))
            count += len(values)
    contrasts = np.zeros((len(slopes) + count, len(pairs)))
    for effect, (case, base_case) in enumerate(pairs):
        if base_case is None:
            contrasts[case, effect] = 1.0
        else:
            contrasts[[len(slopes) + case, len(slopes) + base_case], effect] = 1.0, -1.0
    return tuple(labels), Effects(
        _changes(slopes, len(frame), len(slopes)), _changes(levels, len(frame), count), contrasts
    )


def _design(equation: Equation, frame: pd.DataFrame, name: str) -> Callable[[Any], np.ndarray]:
    """From other values of a variable to the columns that it enters."""
    spec = equation.specs[1]
    columns = [spec.column_names[at] for at in spec.variable_indices[name]]
    if columns == [name]:
        return lambda values: np.asarray(values, float)[:, None]
    own = spec.subset([term for term in spec.terms if term in spec.variable_terms[name]])
    used = frame[variables(own)]
    return lambda values: equation.encode(own, used.assign(**{show_names(name): values}))[
        :, [*map(own.column_names.index, columns)]
    ]


def _levels(spec: Any, column: pd.Series, name: str) -> list[Any] | None:
    """A discrete variable's values in order, or None for a continuous one."""
    kinds = [
        spec.encoder_state[str(factor)][0].value for factor, names in spec.factor_variables.items() if name in names
    ]
    if pd.api.types.is_numeric_dtype(column) and "categorical" not in kinds and column.nunique() > 2:
        return None
    return list(column.drop_duplicates().sort_values())


def _slope(design: Callable[[Any], np.ndarray], values: np.ndarray, here: np.ndarray) -> np.ndarray | None:
    """The derivative of the columns, by steps toward the data's middle. None if they jump or never move."""
    step = _STEP * np.where(values == 0, values.std(), np.abs(values).clip(max=values.std()))
    step = np.maximum(step, 1e-11 * np.abs(values)) * np.where(values < values.mean(), 1, -1)

    def differences() -> Iterator[np.ndarray]:
        for moved in (values + step, values + 2 * step):
            yield (design(moved) - here) / (moved - values)[:, None]

    near, far = differences()
    smooth = np.abs(near - far).mean(0) < 0.01 * np.abs(near).mean(0)
    return 2 * near - far if np.all(smooth | (np.ptp(here, axis=0) == 0)) else None


def _changes(groups: list[tuple[np.ndarray, list[int], list[int]]], rows: int, count: int) -> Changes:
    kept = [
        (column, term, np.isin(np.arange(count), cases))
        for columns, terms, cases in groups
        for column, term in zip(columns.T, terms, strict=True)
        if column.any()
    ]
    values, terms, cases = zip(*kept, strict=True) if kept else ((), (), ())
    shaped = np.reshape(values, (len(kept), rows)).T, np.array(terms, int), np.reshape(cases, (len(kept), count)) * 1.0
    return Changes(*shaped)
