"""Stretch one axis around a near jump, so that a stationary kernel suits both the jump and the rest."""

from typing import NamedTuple

import numpy as np

from priorscope.emulators.observations import Observations

_WIDTHS = (0.1, 0.03, 0.01, 0.003)
_TUNED = 6  # numbers along one axis: the trend's two, the kernel's two and the zoom's two


class Zoom(NamedTuple):
    """Maps ``axis`` through asinh((x − centre) / width) and back onto [0, 1]."""

    axis: int
    centre: float
    width: float

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mapped points, and per point the derivative of (1, mapped x) in (1, x)."""
        low, high = np.arcsinh((np.array([0, 1]) - self.centre) / self.width)
        offset, mapped, rates = x[:, self.axis] - self.centre, x.copy(), np.ones((len(x), 1 + x.shape[1]))
        mapped[:, self.axis] = (np.arcsinh(offset / self.width) - low) / (high - low)
        rates[:, 1 + self.axis] = 1 / (np.hypot(offset, self.width) * (high - low))
        return mapped, rates

    def observations(self, observed: Observations) -> tuple[Observations, float]:
        """The same data in the mapped coordinates, and the log Jacobian of the change in their gradients."""
        x, rates = self(observed.x)
        rates = rates[:, : observed.y.shape[1]]
        noise = observed.noise / rates[:, None] / rates[..., None]
        return Observations(x, observed.y / rates, noise), -float(np.log(rates).sum())


def zooms_to_try(observed: Observations, axis: int) -> list[Zoom]:
    """Zooms on the steepest step between neighbours along ``axis``, and on the steepest gradient."""
    known = observed.noise[:, 0, 0] < 1.0
    x, y = observed.x[known], observed.y[known]
    if len(x) < 4 or y.size <= _TUNED:
        return []
    offsets = x[:, None] - x
    steepness = np.abs((y[:, None, 0] - y[:, 0]) * offsets[..., axis]) / (np.sum(offsets**2, axis=-1) + 1e-6)
    centres = [x[[*np.unravel_index(steepness.argmax(), steepness.shape)], axis].mean()]
    centres += [x[np.abs(y[:, 1 + axis]).argmax(), axis]] if y.shape[1] > 1 else []
    return [Zoom(axis, float(centre), width) for centre in centres for width in _WIDTHS]
