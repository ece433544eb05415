"""Built-in models. Each takes a data frame, and ``prior={...}`` over defaults that follow the data's units."""

from priorscope.models._demand import Demand, demand
from priorscope.models._dsge import DSGE, dsge
from priorscope.models._latent import StateSpace
from priorscope.models._linear import linear
from priorscope.models._new_keynesian import new_keynesian
from priorscope.models._state_space import state_space
from priorscope.models._structural import local_level, local_linear_trend, tvp_regression
from priorscope.models._sur import sur

__all__ = ["Demand", "demand", "linear", "sur"]
__all__ += [
    "DSGE",
    "StateSpace",
    "dsge",
    "local_level",
    "local_linear_trend",
    "new_keynesian",
    "state_space",
    "tvp_regression",
]
