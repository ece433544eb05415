"""``with_hyperprior``: give a hyperparameter a prior of its own, and so integrate it out."""

from collections.abc import Mapping
from typing import Any

from priorscope.core.hyperpriors import with_hyperpriors
from priorscope.core.model import Model, require_model
from priorscope.core.runtime import float64
from priorscope.engine.constants import require_normalised


@float64()
def with_hyperprior(model: Model, priors: Mapping[str, Any]) -> Model:
    """A new model in which these hyperparameters are parameters.

    Each keeps its label as a quantity, and its prior's arguments become hyperparameters: after
    ``{"beta.scale[x]": dist.HalfNormal(5)}`` there are ``mean(beta.scale[x])`` and ``beta.scale[x].scale``.

    Parameters
    ----------
    priors
        NumPyro distributions by label. An array's name with a scalar distribution gives all its entries one
        shared value; with a distribution of its shape, one each.
    """
    hierarchy = with_hyperpriors(require_model(model, "with_hyperprior"), priors)
    require_normalised(model, [int(at) for label in priors for at in model.space.indices(label)])
    return hierarchy
