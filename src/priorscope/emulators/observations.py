"""What an emulator learns from, and what it offers."""

from typing import Any, NamedTuple, Protocol

import numpy as np


class Observations(NamedTuple):
    """A function's values, and perhaps its gradients, at points of the unit cube."""

    x: np.ndarray  # (n, p)
    y: np.ndarray  # (n, 1) or (n, 1 + p): the value, then the gradient
    noise: np.ndarray  # (n, columns, columns): each point's error covariance


class Emulator(Protocol):
    """A posterior over functions. ``settings`` is plain JSON, and with the observations it rebuilds one."""

    settings: dict[str, Any]
    typicality: np.ndarray  # per observation, at most 1: how far its error speaks for the whole region

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance at each row of ``x``."""

    def mean(self, x: np.ndarray) -> np.ndarray:
        """The mean alone."""

    def mean_and_gradient(self, x: np.ndarray) -> np.ndarray:
        """Shaped (rows, 1 + p)."""

    def covariance(self, x: np.ndarray) -> np.ndarray:
        """The joint posterior covariance of the values at ``x``."""

    def left_out_errors(self) -> np.ndarray:
        """Each observed value's standardised error, when predicted without its own point."""
