"""Built-in models. Each takes a data frame, and ``prior={...}`` over defaults that follow the data's units."""

from priorscope.models._additive.model import additive
from priorscope.models._bma.model import BMA, bma
from priorscope.models._bvar.model import BVAR, bvar
from priorscope.models._choice.conjoint import MultinomialProbit
from priorscope.models._choice.model import multinomial_probit
from priorscope.models._demand.model import Demand, demand
from priorscope.models._linear import linear
from priorscope.models._mixture.model import mixture
from priorscope.models._multivariate.hierarchy import hierarchical_regression
from priorscope.models._multivariate.model import multivariate_regression, sur
from priorscope.models._multivariate.probit import multivariate_probit
from priorscope.models._panel.frontier import frontier
from priorscope.models._panel.model import panel
from priorscope.models._regression.limited import logit, ordered_probit, probit, tobit
from priorscope.models._regression.nonlinear import nonlinear_regression
from priorscope.models._regression.quantile import quantile_regression
from priorscope.models._state_space.custom import state_space
from priorscope.models._state_space.dsge import DSGE, dsge
from priorscope.models._state_space.latent import StateSpace
from priorscope.models._state_space.new_keynesian import new_keynesian
from priorscope.models._state_space.nonlinear import NonlinearStateSpace, nonlinear_state_space
from priorscope.models._state_space.structural import local_level, local_linear_trend, tvp_regression
from priorscope.models._volatility.returns import stochastic_volatility
from priorscope.models._volatility.tvp_var import tvp_var, var_sv

__all__ = [
    "BMA",
    "BVAR",
    "DSGE",
    "Demand",
    "MultinomialProbit",
    "NonlinearStateSpace",
    "StateSpace",
    "additive",
    "bma",
    "bvar",
    "demand",
    "dsge",
    "frontier",
    "hierarchical_regression",
    "linear",
    "local_level",
    "local_linear_trend",
    "logit",
    "mixture",
    "multinomial_probit",
    "multivariate_probit",
    "multivariate_regression",
    "new_keynesian",
    "nonlinear_regression",
    "nonlinear_state_space",
    "ordered_probit",
    "panel",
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
