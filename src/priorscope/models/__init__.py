"""Built-in models. Each takes a data frame, and ``prior={...}`` over defaults that follow the data's units."""

from priorscope.models._bvar.model import BVAR, bvar
from priorscope.models._demand import Demand, demand
from priorscope.models._linear import linear
from priorscope.models._nonlinear import NonlinearStateSpace, nonlinear_state_space
from priorscope.models._sur import sur
from priorscope.models._tvp_var import tvp_var, var_sv
from priorscope.models._volatility import stochastic_volatility

__all__ = ["Demand", "demand", "linear", "sur"]
__all__ += ["BVAR", "bvar"]
__all__ += ["NonlinearStateSpace", "nonlinear_state_space", "stochastic_volatility", "tvp_var", "var_sv"]
