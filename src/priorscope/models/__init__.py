"""Built-in models. Each takes a data frame, and ``prior={...}`` over defaults that follow the data's units."""

from priorscope.models._bvar.model import BVAR, bvar
from priorscope.models._demand import Demand, demand
from priorscope.models._linear import linear
from priorscope.models._sur import sur

__all__ = ["Demand", "demand", "linear", "sur"]
__all__ += ["BVAR", "bvar"]
