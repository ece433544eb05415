"""The rational expectations solver against QZ, and DSGE models against closed forms and published values."""

import jax
import latent
import numpy as np
import pandas as pd
import pytest
import zoo
from latent import AR_PRIORS, asset, asset_equations
from numpy.testing import assert_allclose
from scipy import linalg, stats
from typer.testing import CliRunner
from zoo import assert_within

import priorscope as ps
from priorscope.cli.main import app
from priorscope.core.runtime import once
from priorscope.models._state_space.new_keynesian import PRIORS
from priorscope.numerics.expectations import Equations, solve, stationary_covariance

slow = pytest.mark.slow
solve_many = once(jax.vmap(solve))


def by_qz(ahead, now, past, shocks):
    """Klein's solution, or None if there is not exactly one stable one."""
    size, zero, one = len(now), np.zeros_like(now), np.eye(len(now))
    pencil = np.block([[zero, one], [-past, -now]]), np.block([[one, zero], [zero, ahead]])
    *_, top, bottom, _, basis = linalg.ordqz(*pencil, sort="iuc", output="complex")
    if np.sum(np.abs(top) < np.abs(bottom)) != size or np.linalg.cond(basis[:size, :size]) > 1e10:
        return None
    transition = (basis[size:, :size] @ np.linalg.inv(basis[:size, :size])).real
    return transition, -np.linalg.solve(ahead @ transition + now, shocks)


def random_equations(count, size):
    """Sparse leads and lags, and in every other model a singular ``now``."""
    random = np.random.default_rng(0)
    ahead, now, past = random.standard_normal((3, count, size, size))
    ahead, past = (0.6 * matrix * (random.random((count, 1, size)) < 0.6) for matrix in (ahead, past))
    now[::2, 0] = now[::2, 1]
    ahead[:, :, 0] += 0.3 * random.standard_normal((count, size))
    return Equations(ahead, now, past, random.standard_normal((count, size, 2)))


@pytest.mark.parametrize("size", [4, pytest.param(16, marks=slow)])
def test_the_solver_agrees_with_qz(size):
    equations = random_equations(300, size)
    ours, truths = solve_many(equations), [by_qz(*model) for model in zip(*equations, strict=True)]
    determinate = np.array([truth is not None for truth in truths])
    assert 30 < determinate.sum() < 270
    assert np.isfinite(ours.transition).all((1, 2)).tolist() == determinate.tolist()
    for at in np.flatnonzero(determinate):
        for found, truth in zip(ours, truths[at], strict=True):
            assert_allclose(found[at], truth, atol=1e-7 * np.abs(truth).max() + 1e-12)


def test_the_solution_does_not_depend_on_units():
    equations, (rows, columns) = random_equations(300, 4), 10.0 ** np.array([[6, -5, 0, 2], [-4, 0, 5, 1]])
    scaled = Equations(
        *(rows[:, None] * matrix * columns for matrix in equations[:3]), rows[:, None] * equations.shocks
    )
    assert_allclose(columns[:, None] * solve_many(scaled).impact, solve_many(equations).impact, rtol=1e-5, atol=1e-7)


def test_the_right_count_of_roots_is_not_enough():
    """One variable explodes and the other is indeterminate. A unit root has no stable solution either."""
    ahead, now = np.diag([0.0, 1, 0, 0]), np.diag([1.0, -0.5, 1, 1])
    models = [(ahead, now, np.diag([-2.0, 0, 0, 0])), (0 * ahead, now, np.diag([-1.0, 0, 0, 0]))]
    equations = Equations(*(np.repeat(part, 150, 0) for part in zip(*models, strict=True)), np.ones((300, 4, 2)))
    assert np.isnan(solve_many(equations).transition).all()


def test_derivatives_of_the_solution_equal_differences_of_qz():
    models = (Equations(*model) for model in zip(*random_equations(300, 4), strict=True))
    point = next(model for model in models if by_qz(*model))
    direction = Equations(*(np.random.default_rng(1).standard_normal(matrix.shape) for matrix in point))

    def moved(step):
        return jax.tree.map(lambda matrix, change: matrix + step * change, point, direction)

    def ours(step):
        transition, impact = solve(moved(step))
        return stationary_covariance(transition, impact @ impact.T).trace()

    def truth(step):
        transition, impact = by_qz(*moved(step))
        return linalg.solve_discrete_lyapunov(transition, impact @ impact.T).trace()

    slope, bend = once(lambda: jax.jvp(jax.grad(ours), (0.0,), (1.0,)))()
    assert slope == pytest.approx((truth(1e-6) - truth(-1e-6)) / 2e-6, rel=1e-6)
    assert bend == pytest.approx((truth(1e-5) - 2 * truth(0) + truth(-1e-5)) / 1e-10, rel=1e-4)


def test_a_present_value_has_its_closed_form():
    model, values = latent.present_value(), {"rho": 0.7, "sigma": 0.6, "discount": 0.5}
    _, hypers, data = model.origin
    found = once(model.density.evaluate)(model.density.locate(values, hypers, data), hypers, data)
    impact, lags = 0.6 / (1 - 0.35), np.abs(np.subtract.outer(*[np.arange(80)] * 2))
    prices = impact**2 / (1 - 0.49) * 0.7**lags
    y, covariance = data.y[:, 0], prices + 0.25 * np.eye(80)
    price = prices @ np.linalg.solve(covariance, y)
    assert found.log_likelihood == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(y))
    assert_allclose(found.values["irf"][:, 0], np.outer([impact, 0.6, impact], 0.7 ** np.arange(21)))
    assert_allclose(found.values["state_mean"][0], price)
    assert_allclose(found.values["shock_mean"][0, 1:], (price[1:] - 0.7 * price[:-1]) / impact)
    assert model.statistics("mean(irf[y,news,4])")
    assert model.solve(values)["impact"].sel(variable="price", shock="news") == pytest.approx(impact)
    assert not model.solve(values | {"discount": 1.1})["determinate"]


def herbst_schorfheide(**options):
    return ps.models.new_keynesian(
        pd.read_csv(zoo.shared_file("us_nk_herbst_schorfheide.csv")), "ygr", "infl", "int", **options
    )


ERRORS = {"ygr": 0.2 * 0.579923, "infl": 0.2 * 1.470832, "int": 0.2 * 2.237937}
POINTS = [
    [2.09, 0.98, 2.25, 0.65, 0.34, 3.16, 0.51, 0.81, 0.98, 0.93, 0.19, 0.65, 0.24],
    [3.26, 0.89, 1.88, 0.53, 0.19, 3.29, 0.73, 0.76, 0.98, 0.89, 0.20, 0.58, 0.29],
    [2.83, 0.78, 1.80, 0.63, 0.42, 3.30, 0.52, 0.77, 0.98, 0.88, 0.22, 0.71, 0.31],
]


def parts(model, point):
    _, hypers, data = model.origin
    z = model.density.locate(dict(zip(PRIORS, np.array(point), strict=True)), hypers, data)
    return model.density.log_parts(z, hypers, data)


@pytest.mark.parametrize(
    ("noise", "truths"),
    [(None, [-292.229865, -303.533009, -304.239741]), (ERRORS, [-306.206748, -313.897278, -315.915572])],
)
def test_new_keynesian_likelihoods_and_prior(noise, truths):
    model = herbst_schorfheide(noise=noise)
    assert [parts(model, point)[1] for point in POINTS] == pytest.approx(truths, abs=2e-6)
    if noise is None:
        joint = once(jax.vmap(model.log_density))(dict(zip(PRIORS, np.transpose(POINTS), strict=True)))
        assert joint - truths == pytest.approx([-11.779636, -10.460483, -6.000334], abs=2e-6)


def test_the_likelihood_is_zero_just_where_the_taylor_principle_fails():
    data = pd.DataFrame(np.random.default_rng(0).normal(3, 1, (80, 3)), columns=["ygr", "infl", "int"])
    model, point = ps.models.new_keynesian(data, *data), POINTS[0]
    edge = 1 - (1 - 1 / (1 + point[4] / 400)) * point[3] / point[1]
    heights = [parts(model, [*point[:2], psi1, *point[3:]])[1] for psi1 in (0.3, edge - 1e-6, edge + 1e-6)]
    assert heights[:2] == [-np.inf, -np.inf]
    assert np.isfinite(heights[2])


SDS = np.array([0.53, 0.119, 0.24, 0.29, 0.27, 0.38, 0.141, 0.029, 0.016, 0.022, 0.020, 0.057, 0.021])
SHIFTED = {"sigma_R.scale": 0.5, "sigma_g.scale": 0.4, "sigma_z.scale": 1.0}
POSTERIORS = {
    "plain": ({}, "2.44 0.846 1.95 0.61 0.43 3.40 0.591 0.807 0.978 0.932 0.194 0.675 0.193 -321.13"),
    "errors": ({"noise": ERRORS}, "2.39 0.846 1.92 0.60 0.44 3.38 0.596 0.774 0.978 0.925 0.217 0.654 0.199 -334.74"),
    "shifted": ({"prior": SHIFTED}, "2.75 0.80 1.89 0.65 0.41 3.35 0.59 0.788 0.983 0.890 0.212 0.707 0.311 -346.23"),
}


@slow
@pytest.mark.parametrize(
    ("case", "method"),
    [*((case, "auto") for case in POSTERIORS), ("plain", "smc"), ("plain", "metropolis"), ("plain", "nuts")],
)
def test_new_keynesian_posterior_and_marginal_data_density(case, method):
    """The references come from importance sampling, with errors of 0.03 sd and of 0.03 in the density."""
    options, printed = POSTERIORS[case]
    model, printed = herbst_schorfheide(**options), printed.split()
    statistics = [*(f"mean({name})" for name in PRIORS), "log_evidence"]
    result = ps.sweep(model, {"tau.mean": [2.0]}, statistics, method=method, draws=2048).data.squeeze("prior")
    rounding = [0.5 * 10.0 ** -len(text.partition(".")[2]) for text in printed]
    assert result["ok"]
    assert_within(
        result["value"], np.array(printed, float), np.hypot(result["mcse"].values, 0.03 * np.append(SDS, 1)), rounding
    )


@slow
def test_a_prior_that_straddles_indeterminacy():
    """The data barely inform the discount, so its posterior runs up to the wall at 1."""
    model = asset(parameters=AR_PRIORS | {"discount": ("normal", 0.9, 0.3)})
    grid = np.stack(
        np.meshgrid(
            *(low + (high - low) * (np.arange(60) + 0.5) / 60 for low, high in [(0.2, 1), (0.1, 1.6), (-0.6, 1)])
        )
    )
    points = dict(zip(model.density.shapes, grid.reshape(3, -1), strict=True))
    weights = np.exp(once(lambda points: jax.lax.map(model.log_density, points, batch_size=600))(points))
    truth = [weights @ points["discount"] / weights.sum(), np.log(weights.mean() * 0.8 * 1.5 * 1.6)]
    for method in ("auto", "smc"):
        result = ps.sweep(model, {"rho.mean": [0.6]}, ["mean(discount)", "log_evidence"], method=method).data
        assert result["ok"].all()
        assert_within(result["value"][0], truth, result["mcse"][0])


def test_a_study_builds_the_new_keynesian_model(tmp_path):
    data = pd.DataFrame(np.random.default_rng(0).normal(3, 1, (80, 3)), columns=["ygr", "infl", "int"])
    data.assign(quarter=pd.period_range("1983Q1", periods=80, freq="Q")).to_csv(tmp_path / "us.csv", index=False)
    (tmp_path / "study.toml").write_text(
        'data = "us.csv"\n[model]\nname = "new_keynesian"\ngrowth = "ygr"\ninflation = "infl"\nrate = "int"\n'
        'noise = {ygr = 0.1}\nparameters = {kappa = ["gamma", 0.3, 0.1]}\n[prior]\n"psi1.mean" = 2\n'
    )
    listing = CliRunner().invoke(app, ["describe", str(tmp_path / "study.toml")])
    assert listing.exit_code == 0, listing.output
    assert "kappa.sd" in listing.output


def changed(first):
    """The present value with another first equation."""
    return lambda *args: [first(*args), asset_equations(*args)[1]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: asset(variables=["price", "dividend", "spare"]), "2 equations for 3 variables"),
        (lambda: asset(variables=["price", "dividends"]), "Unknown variable 'dividend'. Did you mean 'dividends'"),
        (lambda: asset(variables=2), "must be a list of names"),
        (lambda: asset(shocks=["news", "news"]), "'news' occurs twice"),
        (lambda: asset(parameters=AR_PRIORS), "Unknown parameter 'discount'"),
        (lambda: asset(observe=lambda p, past, now: now.price), "must return a dict"),
        (lambda: asset(observe=lambda p, past, now: {"z": now.price}), "Unknown column 'z'"),
        (lambda: asset(noise={"y": -1}), "sd in noise must be above 0"),
        (lambda: asset(noise={"y": "sigm"}), "Did you mean 'sigma'"),
        (lambda: asset(horizon=10**6), "horizon must be between"),
        (
            lambda: asset(changed(lambda p, past, now, ahead, e: now.price - now.dividend**2)),
            "Equation 1 is not linear",
        ),
        (lambda: asset(changed(lambda p, past, now, ahead, e: now.price - now.dividend - 1)), "has a constant term"),
        (lambda: ps.models.new_keynesian(latent.ar_data().eval("a = y\nb = y") / 100, "y", "a", "b"), "fractions"),
        pytest.param(lambda: asset(init={"discount": 2}), "indeterminate, with 1 stable root", marks=slow),
        pytest.param(lambda: asset(init={"rho": 1.2}), "no stable solution", marks=slow),
        pytest.param(lambda: asset(init={"rho": 1}), "unit root", marks=slow),
        pytest.param(
            lambda: asset(changed(lambda *args: asset_equations(*args)[1])), "'price' is in no equation", marks=slow
        ),
        pytest.param(
            lambda: asset(
                observe=lambda p, past, now: {"y": now.price, "d": now.dividend},
                data=latent.ar_data().eval("d = y"),
                noise=None,
            ),
            "singular: it predicts 'd'",
            marks=slow,
        ),
    ],
)
def test_wrong_input_is_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


@slow
@pytest.mark.parametrize(
    ("make", "values"),
    [
        (latent.present_value, {"rho": 0.7, "sigma": 0.6, "discount": 0.5}),
        (latent.drifting, {"sigma": 0.5, "sigma_beta": np.array([0.1])}),
    ],
)
def test_the_density_runs_in_the_callers_float32(make, values):
    both = jax.value_and_grad(make().log_density)
    assert_allclose(*(np.hstack(jax.tree.leaves(run(both)(values))) for run in (jax.jit, once)), rtol=2e-3)
