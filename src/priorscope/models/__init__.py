"""Built-in models. Each takes a data frame, and ``prior={...}`` over defaults that follow the data's units."""

from priorscope.models._demand import Demand, demand
from priorscope.models._linear import linear
from priorscope.models._sur import sur
from priorscope.models._volatility import stochastic_volatility

__all__ = ["Demand", "demand", "linear", "sur"]
__all__ += ["stochastic_volatility"]
