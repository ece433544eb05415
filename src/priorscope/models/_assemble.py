"""Put a built-in model together from its density, labels and default prior."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from priorscope.core.definition import Definition
from priorscope.core.density import Density
from priorscope.core.hypers import DEFINITE, POSITIVE, REAL, Domain, HyperSpace
from priorscope.core.inputs import fingerprint
from priorscope.core.labels import Block
from priorscope.core.model import Model
from priorscope.core.outcomes import Outcomes

Default = tuple[Block, Domain, Any]


INVERSE_WISHART_LAW = "Sigma ~ InverseWishart(concentration, scale_matrix), with concentration the degrees of freedom"


def normal_law(name: str) -> str:
    return f"{name} ~ Normal(loc, scale), independently, with scale the sd"


def normal_prior(block: Block, loc: Any, scale: Any) -> list[Default]:
    """``<name>.loc`` and ``<name>.scale``, labelled like the parameter."""
    return [
        (Block(f"{block.name}.loc", block.axes, block.pattern), REAL, loc),
        (Block(f"{block.name}.scale", block.axes, block.pattern), POSITIVE, scale),
    ]


def inverse_wishart_prior(block: Block, residual_covariance: np.ndarray) -> list[Default]:
    """The weakest inverse Wishart with a mean, and that mean is the residual variances."""
    size = len(residual_covariance)
    return [
        (Block(f"{block.name}.concentration"), Domain(low=size - 1.0), size + 2.0),
        (Block(f"{block.name}.scale_matrix", block.axes, "symmetric"), DEFINITE, np.diag(np.diag(residual_covariance))),
    ]


def assemble[M: Model](
    cls: type[M],
    title: str,
    density: Density,
    data: Any,
    quantities: Sequence[Block],
    defaults: Sequence[Default],
    start: Mapping[str, Any],
    *,
    observations: Any,
    laws: Sequence[str],
    outcomes: Callable[[Any], Outcomes],
    minor: Sequence[str] = (),
    domains_complete: bool = True,
) -> M:
    """The model under its default prior, which must be normalised.

    ``start`` holds a typical value of each parameter, ``observations`` the arrays that ``data`` was made from,
    ``laws`` a line on each prior's parameterisation, and the rest are as in ``Definition``.
    """
    density.normalised = True
    space = HyperSpace([(block, domain) for block, domain, _ in defaults])
    theta = space.flatten({block.name: value for block, _, value in defaults})
    origin = density.locate(start, space.unflatten(theta), data)
    blocks = {block.name: block for block in quantities}
    parts = (title, density, data, space, theta, origin, blocks, fingerprint(observations), tuple(laws), outcomes)
    definition = Definition(*parts, minor=frozenset(minor), domains_complete=domains_complete, proper=True)
    return cls.from_definition(definition)


def finish[M: Model](model: M, prior: Mapping[str, Any] | None, **changes: Any) -> M:
    """A new model with the user's ``prior``, after ``changes`` to its definition."""
    model.definition = replace(model.definition, **changes)
    return model.with_prior({} if prior is None else prior)
