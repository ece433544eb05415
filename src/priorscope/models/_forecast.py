"""What the time series models share in looking ahead: forecasts and impulse responses."""

from typing import Any

from priorscope.core.checks import whole_number
from priorscope.core.dates import MAX_AHEAD
from priorscope.core.model import Model

MAX_HEADLINE_RESPONSES = 400  # an irf with more entries is left out of the default statistics


def with_forecast[M: Model](model: M, forecast: Any) -> M:
    """The model with the quantity ``forecast`` over that many periods, if there are any."""
    periods = whole_number(forecast, "forecast", 0, MAX_AHEAD)
    return model.with_prediction(periods, "forecast") if periods else model
