"""Steepest paths and the region of high sensitivity."""

import numpy as np
import pytest
import zoo
from zoo import assert_within

import priorscope as ps
from priorscope.analyses.region import read_region
from priorscope.analyses.ruler import Ruler


def test_the_trajectory_follows_the_exact_gradient():
    def gradient(m, log_s):
        variance = np.exp(2 * log_s)
        return np.array([1 / (1 + variance), 2 * variance * (2 - m) / (1 + variance) ** 2])

    def walk(sign):
        points = [np.zeros(2)]
        for _ in range(3):
            points.append(points[-1] + sign * 0.5 * gradient(*points[-1]) / np.linalg.norm(gradient(*points[-1])))
        return points

    exact = np.array(walk(-1)[:0:-1] + walk(1))
    result = ps.explore(zoo.normal_mean(), "mean(theta)", steps=3)
    gradients = np.array([gradient(*point) for point in exact]) / 0.5**0.5
    np.testing.assert_allclose(result.data["offset"], exact, atol=1e-4)
    np.testing.assert_allclose(result.data["max_norm"], gradients.max(1), rtol=0.02)
    aggregate = result.aggregate.data
    np.testing.assert_allclose(aggregate["scaled"][0], gradients.mean(0), rtol=0.02)
    np.testing.assert_allclose(result.region["m"], exact[[0, -1], 0], atol=0.01)
    np.testing.assert_allclose(result.region["s"], np.exp(exact[[0, -1], 1]), rtol=0.02)


def test_the_region_holds_the_influential_hyperparameters():
    result = ps.explore(zoo.windsor(), axes=3)
    assert result.converged
    assert len(result.region) == 3
    assert not any(label.startswith("sigma2") for label in result.region)
    last = result.data.sel(step=5)
    assert_within(last["value"][:5], zoo.exact_windsor(last["priors"].values).mean, last["mcse"][:5])


def test_steps_keep_matrices_definite_and_degrees_of_freedom_proper():
    model = zoo.zellner()
    result = ps.explore(
        model, "mean(Sigma[invest_ge,invest_we])", step_size=3, hypers=["Sigma.scale_matrix", "Sigma.concentration"]
    )
    priors = result.data["priors"].to_pandas()
    assert model.space.valid(model.space.assign(np.tile(model.theta, (11, 1)), priors.to_dict("list"))).all()
    assert np.ptp(priors["Sigma.scale_matrix[invest_ge,invest_we]"]) > 0
    assert read_region(model, result.region).region.labels


@pytest.mark.parametrize("seed", range(5))
def test_any_step_and_any_box_are_valid(seed):
    model, random = zoo.demand(), np.random.default_rng(seed)
    ruler, move = Ruler(model), 5 * random.standard_normal(model.space.size)
    assert model.definition.fault(ruler.step(model.theta, move)) is None
    np.testing.assert_allclose(ruler.offsets(ruler.prior(move)), move)
    region = ruler.box(range(model.space.size - 6, model.space.size), -np.abs(move[-6:]), np.abs(move[:6]))
    assert len(read_region(model, region).directions) == 6
