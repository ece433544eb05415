"""The emulators' algebra against finite differences and brute force."""

import numpy as np
import pytest
from references import central_jacobian

from priorscope.emulators.matern import MaternProcess, _objective, matern_blocks
from priorscope.emulators.observations import Observations
from priorscope.emulators.polynomial import SparsePolynomial

LENGTHS = np.array([0.4, 1.3])


def observe(count, size, noise=1e-3):
    random = np.random.default_rng(0)
    x = random.random((count, size))
    y = np.zeros((count, 1 + size))
    y[:, 0], y[:, 1], y[:, 2] = (np.sin(3 * x[:, 0]) * x[:, 1], 3 * np.cos(3 * x[:, 0]) * x[:, 1], np.sin(3 * x[:, 0]))
    return Observations(
        x, y + noise * random.standard_normal(y.shape), np.tile(noise**2 * np.eye(1 + size), (count, 1, 1))
    )


def test_matern_blocks_at_a_training_point():
    point = np.array([[0.3, 0.6]])
    np.testing.assert_allclose(
        matern_blocks(point, point, LENGTHS, 3, 3)[0, :, 0], np.diag([1, *(5 / (3 * LENGTHS**2))])
    )


def test_matern_blocks_are_the_kernels_derivatives():
    a, b = np.array([0.3, 0.6]), np.array([0.5, 0.1])

    def kernel(a, b):
        s = np.sqrt(5) * np.linalg.norm((a - b) / LENGTHS)
        return (1 + s + s**2 / 3) * np.exp(-s)

    def row(a):
        return np.append(kernel(a, b), central_jacobian(lambda b: [kernel(a, b)], b))

    np.testing.assert_allclose(
        matern_blocks(a[None], b[None], LENGTHS, 3, 3)[0, :, 0], [row(a), *central_jacobian(row, a).T], rtol=1e-5
    )


@pytest.mark.parametrize("columns", [1, 3])
def test_the_tuning_objective_has_the_right_gradient(columns):
    x, y, noise = observe(8, 2, 0.05)
    observed, logs = Observations(x, y[:, :columns], noise[:, :columns, :columns]), np.log([0.7, *LENGTHS])
    np.testing.assert_allclose(
        _objective(logs, observed)[1],
        central_jacobian(lambda logs: [_objective(logs, observed)[0]], logs)[0],
        rtol=1e-5,
    )


def test_a_few_values_of_a_smooth_curve_are_not_taken_for_a_jump():
    counts = np.array([[0.1], [5], [20], [30]])
    y = (7 + counts) / (11 + 2 * counts)
    observed = Observations(counts / 30, (y - np.median(y)) / y.std(), np.full((4, 1, 1), 1e-8))
    assert MaternProcess.fit(observed).settings["zoom"] is None


@pytest.mark.parametrize(
    ("kind", "size", "zoom"),
    [(MaternProcess, 2, None), (MaternProcess, 2, [0, 0.4, 0.1]), (SparsePolynomial, 12, None)],
)
def test_gradients_and_left_out_errors_against_brute_force(kind, size, zoom):
    observed = observe(30, size, noise=0.01)
    emulator = kind(observed, kind.fit(observed).settings | {"zoom": zoom})
    point = np.full(size, 0.37)
    np.testing.assert_allclose(emulator.predict(point[None])[0], np.sin(1.11) * 0.37, atol=0.02)
    slopes = central_jacobian(lambda x: emulator.predict(x[None])[0], point)
    np.testing.assert_allclose(emulator.mean_and_gradient(point[None])[:, 1:], slopes, atol=1e-5)
    settings = emulator.settings | {"inflation": emulator.settings.get("inflation", [])[1:]}
    mean, variance = kind(Observations(*(array[1:] for array in observed)), settings).predict(observed.x[:1])
    np.testing.assert_allclose(emulator.mean(observed.x), emulator.predict(observed.x)[0], atol=1e-9)
    expected = (observed.y[0, 0] - mean) / np.sqrt(variance + observed.noise[0, 0, 0])
    np.testing.assert_allclose(emulator.left_out_errors()[0], expected, rtol=1e-3)
