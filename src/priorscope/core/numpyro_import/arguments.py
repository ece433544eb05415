"""Find the arguments of a NumPyro distribution, and rebuild it with others."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from priorscope.core.hypers import POSITIVE, REAL, Domain


class Argument(NamedTuple):
    """One numeric argument, in the shape in which it was written."""

    name: str
    value: Any
    domain: Domain | None  # None if its entries cannot be varied one at a time
    owner: Any  # the distribution whose spread is a unit for it


Visit = Callable[[Argument], Any]

_WRAPPERS = (dist.ExpandedDistribution, dist.Independent, dist.MaskedDistribution)
_TRUNCATED = (dist.LeftTruncatedDistribution, dist.RightTruncatedDistribution, dist.TwoSidedTruncatedDistribution)
_WISHARTS = (dist.Wishart, dist.InverseWishart, dist.WishartCholesky, dist.InverseWishartCholesky)
# A distribution keeps the form that it was given, and derives the last of these from it.
_MATRIX_FORMS = ("covariance_matrix", "precision_matrix", "scale_matrix", "rate_matrix", "scale_tril")


def arguments_of(distribution: Any) -> list[Argument]:
    """Every numeric argument of ``distribution``, those of its parts included."""
    found: list[Argument] = []
    replace_arguments(distribution, found.append)
    return found


def replace_arguments(distribution: Any, visit: Visit) -> Any:
    """Rebuild ``distribution`` with ``visit(argument)`` for each argument; None keeps one as it is."""
    taken: set[str] = set()

    def visit_uniquely(argument: Argument) -> Any:
        name, count = argument.name, 1
        while name in taken:
            count += 1
            name = f"{argument.name}{count}"
        taken.add(name)
        return visit(argument._replace(name=name))

    return _rebuild(distribution, visit_uniquely)


def _rebuild(part: Any, visit: Visit) -> Any:
    if isinstance(part, _WRAPPERS):
        wrapper = copy.copy(part)
        wrapper.base_dist = _rebuild(part.base_dist, visit)
        return part if wrapper.base_dist is part.base_dist else wrapper
    if type(part) is dist.TransformedDistribution:
        base, steps = (_rebuild(part.base_dist, visit), [_rebuild_transform(step, visit) for step in part.transforms])
        unchanged = base is part.base_dist and all(new is old for new, old in zip(steps, part.transforms, strict=True))
        return part if unchanged else dist.TransformedDistribution(base, steps)
    given = _constructor_arguments(part)
    if given is None:
        return part
    changes = {name: _rebuild_argument(part, name, value, visit) for name, value in given.items()}
    if all(changes[name] is value for name, value in given.items()):
        return part
    return type(part)(**changes)


def _constructor_arguments(part: Any) -> dict[str, Any] | None:
    """What to call the class with to get ``part`` again; None if it does not keep them."""
    holder = part.base_dist if isinstance(part, dist.Wishart | dist.InverseWishart) else part
    matrix_form = next((name for name in _MATRIX_FORMS if vars(holder).get(name) is not None), None)
    given = {}
    for name, parameter in inspect.signature(type(part).__init__).parameters.items():
        if name in {"self", "validate_args"} or (name in _MATRIX_FORMS and name != matrix_form):
            continue
        if not hasattr(holder, name):
            return None
        if parameter.default is not None or getattr(holder, name) is not None:
            given[name] = getattr(holder, name)
    return given


def _rebuild_argument(part: Any, name: str, value: Any, visit: Visit) -> Any:
    if name == "mixing_distribution" and isinstance(value, dist.CategoricalProbs):
        # Weights are varied freely and normalised, as one of them cannot move alone.
        weights = visit(Argument("probs", value.probs, POSITIVE, part))
        return value if weights is None else dist.CategoricalProbs(weights / weights.sum(-1, keepdims=True))
    if isinstance(value, dist.Distribution):
        owned = isinstance(part, _TRUNCATED)
        return _rebuild(value, (lambda argument: visit(argument._replace(owner=part))) if owned else visit)
    if name == "component_distributions":
        components = [
            _rebuild(component, lambda argument, at=at: visit(argument._replace(name=f"{argument.name}_{at}")))  # type: ignore[misc]
            for at, component in enumerate(value)
        ]
        return value if all(new is old for new, old in zip(components, value, strict=True)) else components
    constraint = part.arg_constraints.get(name)
    if constraint is None:
        return value
    if isinstance(part, _WISHARTS) and name == "concentration":
        domain: Domain | None = Domain(low=part.event_shape[-1] - 1.0)
    else:
        domain = Domain.of(constraint)
    written = _as_written(value, 0 if constraints.is_dependent(constraint) else constraint.event_dim, part)
    new = visit(Argument(name, written, domain, part))
    return value if new is None else jnp.reshape(new, jnp.shape(value))


def _as_written(value: Any, event_dim: int, part: Any) -> Any:
    """Undo NumPyro's padding of an argument with leading axes of length one."""
    shape, full = jnp.shape(value), part.batch_shape + part.event_shape
    while 0 < len(shape) <= len(full) and shape[0] == 1 and (len(shape) > event_dim or event_dim == 1):
        aligned = (part.batch_shape + part.event_shape[:event_dim])[-len(shape) :]
        if aligned == shape:
            break
        shape = shape[1:]
    return value if shape == jnp.shape(value) else jnp.reshape(value, shape)


def _rebuild_transform(step: Any, visit: Visit) -> Any:
    if type(step) is not transforms.AffineTransform:
        return step
    owner = dist.Normal(0.0, jnp.abs(step.scale), validate_args=False)
    loc = visit(Argument("affine_loc", step.loc, REAL, owner))
    scale = visit(Argument("affine_scale", step.scale, POSITIVE, owner))
    if loc is None and scale is None:
        return step
    return transforms.AffineTransform(
        step.loc if loc is None else loc, step.scale if scale is None else scale, step.domain
    )


def spread_of(argument: Argument) -> Any:
    """The sd of the prior that a location or bound belongs to, or its scale where it has no sd."""
    owner = argument.owner
    base = owner.base_dist if isinstance(owner, _TRUNCATED) else owner
    spread = getattr(base, "scale", jnp.nan)
    # The location of a log-normal and its kin is not on the scale of its values.
    if not isinstance(owner, dist.TransformedDistribution):
        variance = moment(owner, "variance", "var")
        spread = jnp.where(jnp.isfinite(variance), jnp.sqrt(variance), spread)
    shape = jnp.shape(argument.value)
    spread = jnp.broadcast_to(spread, jnp.broadcast_shapes(jnp.shape(spread), shape))
    spread = spread.mean(axis=tuple(range(spread.ndim - len(shape))))
    return spread.mean(axis=tuple(at for at, length in enumerate(shape) if length == 1), keepdims=True)


def moment(distribution: Any, *names: str) -> Any:
    """The first of these moments that the distribution implements, else NaN."""
    for name in names:
        try:
            return getattr(distribution, name)
        except NotImplementedError, AttributeError:
            continue
    return jnp.nan
