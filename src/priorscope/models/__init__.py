"""Built-in models. Each takes a data frame, and ``prior={...}`` over defaults that follow the data's units."""

from priorscope.models._bvar.model import BVAR, bvar
from priorscope.models._demand import Demand, demand
from priorscope.models._dsge import DSGE, dsge
from priorscope.models._latent import StateSpace
from priorscope.models._linear import linear
from priorscope.models._new_keynesian import new_keynesian
from priorscope.models._nonlinear import NonlinearStateSpace, nonlinear_state_space
from priorscope.models._regression.limited import logit, ordered_probit, probit, tobit
from priorscope.models._regression.nonlinear import nonlinear_regression
from priorscope.models._regression.quantile import quantile_regression
from priorscope.models._state_space import state_space
from priorscope.models._structural import local_level, local_linear_trend, tvp_regression
from priorscope.models._sur import sur
from priorscope.models._tvp_var import tvp_var, var_sv
from priorscope.models._volatility import stochastic_volatility

__all__ = [
    "BVAR",
    "DSGE",
    "Demand",
    "NonlinearStateSpace",
    "StateSpace",
    "bvar",
    "demand",
    "dsge",
    "linear",
    "local_level",
    "local_linear_trend",
    "logit",
    "new_keynesian",
    "nonlinear_regression",
    "nonlinear_state_space",
    "ordered_probit",
    "probit",
    "quantile_regression",
    "state_space",
    "stochastic_volatility",
    "sur",
    "tobit",
    "tvp_regression",
    "tvp_var",
    "var_sv",
]
