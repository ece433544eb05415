"""VARs with stochastic volatility: the prior, the density, the sampler and the quantities."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import volatile
import zoo
from scipy import linalg, stats
from zoo import assert_within

import priorscope as ps
from priorscope.models._volatility import drifting
from priorscope.numerics.continuity import evaluate_and_probe
from priorscope.numerics.factorisations import suited_to_device

slow = pytest.mark.slow
PRIOR = {"k_Q": 0.2, "k_S": 0.3, "k_W": 0.15, "k_B": 2, "k_A": 3, "k_sigma": 0.5, "S.concentration": 4}


def three_series(make=ps.models.tvp_var, frame=None, **options):
    model = make(volatile.economy(32, 3) if frame is None else frame, 2, training=20, horizon=3, **options)
    return model.with_prior({name: value for name, value in PRIOR.items() if name in model.prior})


def prior_draw(model):
    def draw(hypers, data):
        z = model.density.draw_prior(jax.random.key(0), hypers, data)
        return z, model.density.evaluate(z, hypers, data)

    with jax.enable_x64(True):
        return jax.device_get(jax.jit(draw)(*model.origin[1:]))


@pytest.fixture(scope="module")
def drawn():
    model = three_series(at=["1996Q1", pd.Period("1997Q4")])
    return model, *prior_draw(model)


def training_estimates(y, x):
    """Least squares, and the estimates' covariances: of beta, of each row of A, and the log sds."""
    beta = np.linalg.lstsq(x, y)[0].T
    errors = y - x @ beta.T
    rows, log_sds = [], [np.log(np.mean(errors[:, 0] ** 2)) / 2]
    for row in range(1, y.shape[1]):
        earlier = errors[:, :row]
        slopes, squares = np.linalg.lstsq(earlier, errors[:, row])[:2]
        rows.append((-slopes, squares[0] / len(y) * np.linalg.inv(earlier.T @ earlier)))
        log_sds.append(np.log(squares[0] / len(y)) / 2)
    return (beta.ravel(), np.kron(errors.T @ errors / len(y), np.linalg.inv(x.T @ x))), rows, log_sds


def test_the_density_is_primiceris(drawn):
    model, _, (_, log_likelihood, values) = drawn
    series = volatile.economy(32, 3).to_numpy()
    y, x = series[2:], np.column_stack([series[1:-1], series[:-2], np.ones(30)])
    beta, rows, log_sds = training_estimates(y[:20], x[:20])

    def walk(path, matrix, centre, covariance, first, k, freedom):
        return (
            stats.multivariate_normal.logpdf(path[0], centre, first * covariance)
            + stats.norm.logpdf(np.linalg.solve(np.linalg.cholesky(matrix), np.diff(path, axis=0).T)).sum()
            - (len(path) - 1) * np.linalg.slogdet(matrix)[1] / 2
            + stats.invwishart.logpdf(matrix, freedom, k**2 * freedom * covariance)
        )

    s, fit = values["S"], 0.0
    log_prior = (
        walk(values["beta"].reshape(-1, 10).T, values["Q"], *beta, 2, 0.2, 23)
        + walk(values["a"][:1].T, s[None, :1], *rows[0], 3, 0.3, 4)
        + walk(values["a"][1:].T, s[[[1, 2], [2, 3]]], *rows[1], 3, 0.3, 5)
        + walk(values["log_sigma"].T, values["W"], log_sds, np.eye(3), 0.5, 0.15, 4)
    )
    for at in range(10):
        root = impact(values, at)
        fit += stats.multivariate_normal.logpdf(y[20 + at], values["beta"][..., at] @ x[20 + at], root @ root.T)
    with jax.enable_x64(True):
        found = float(jax.jit(model.log_density)(values))
    assert log_likelihood == pytest.approx(fit, rel=1e-9)
    assert found - log_likelihood == pytest.approx(log_prior, rel=1e-8)


def impact(values, at):
    matrix = np.eye(3)
    matrix[np.tril_indices(3, -1)] = values["a"][:, at]
    return np.linalg.solve(matrix, np.diag(values["volatility"][:, at]))


def test_responses_use_their_dates_coefficients(drawn):
    model, _, (_, _, values) = drawn
    assert model.quantities["irf"].label(1) == "irf[p,p,0,1997Q4]"
    for place, at in enumerate([2, 9]):
        companion = np.vstack([values["beta"][:, :-1, at], np.eye(3, 6)])
        for horizon in range(4):
            expected = np.linalg.matrix_power(companion, horizon)[:3, :3] @ impact(values, at)
            np.testing.assert_allclose(values["irf"][:, :, horizon, place], expected, atol=1e-10)


@slow
@pytest.mark.parametrize("make", [ps.models.tvp_var, ps.models.var_sv])
def test_the_free_coordinates_carry_the_same_prior(make):
    model = three_series(make)
    (z, (log_prior, _, values)), (_, hypers, data), density = prior_draw(model), model.origin, model.density

    def distinct(z):
        found = density.evaluate(z, hypers, data).values
        return jnp.concatenate([found[name].ravel()[model.quantities[name].distinct] for name in density.shapes])

    def parts(z):
        terms = density.prior_terms(density.split(z), hypers, data)
        return jax.jacfwd(distinct)(z), sum(terms.values()), density.unconstrain(values, hypers, data)

    with jax.enable_x64(True):
        jacobian, natural, back = jax.device_get(jax.jit(parts)(z))
    assert log_prior == pytest.approx(natural + np.linalg.slogdet(jacobian)[1], rel=1e-7)
    np.testing.assert_allclose(back, z, atol=1e-6)


@slow
def test_the_prior_follows_the_units(drawn):
    model, _, (log_prior, log_likelihood, values) = drawn
    frame = volatile.economy(32, 3) * [1, 100, 1]
    other = three_series(frame=frame, at=["1996Q1", "1997Q4"])
    _, (other_prior, other_likelihood, scaled) = prior_draw(other)
    assert other.prior == model.prior
    assert other_prior == pytest.approx(log_prior)
    assert other_likelihood == pytest.approx(log_likelihood - 10 * np.log(100))
    np.testing.assert_allclose(scaled["irf"], values["irf"] * np.reshape([1, 100, 1], (3, 1, 1, 1)), atol=1e-7)


@slow
@pytest.mark.parametrize(
    ("make", "series"), [*((ps.models.tvp_var, series) for series in (1, 2, 3)), (ps.models.var_sv, 3)]
)
def test_the_sampler_leaves_the_joint_distribution_invariant(make, series):
    """Geweke's test, at fixed regressors. The chains start from SciPy's draws of the prior, and must keep its laws."""
    model = make(volatile.economy(25, series), 1, training=14)
    model = model.with_prior({name: value for name, value in PRIOR.items() if name in model.prior})
    # Under the default, some of these draws would have variances that span more than floating point can hold.
    model = model.with_prior({"W.concentration": 8})
    density, (_, hypers, data), (chains, sweeps) = model.density, model.origin, (1000, 4) if series == 2 else (3000, 30)
    simulate = model.outcomes().law.simulate

    def step(state, key):
        data_key, sweep_key = jax.random.split(key)
        y = simulate(data_key, density.natural(state.paths, data), hypers, data).reshape(series, -1).T
        noise = density.gibbs.noise(sweep_key, (), hypers, data)
        return density.gibbs.sweep(state, noise, hypers, data._replace(y=y))[0], None

    def run(normals, roots, keys):
        paths = {
            name: drifting.Path(jnp.cumsum(normals[name], axis=0), roots[name])
            if name in roots
            else drifting.Path(normals[name][0])
            for name in normals
        }
        state = drifting.State(paths, jnp.zeros((10, series)), jnp.array(float(drifting.SETTLING)))
        return jax.lax.scan(step, state, keys)[0].paths

    random, steps, roots, laws = np.random.default_rng(0), {}, {}, {}
    for name, group in density.groups.items():
        first, matrix = drifting.GROUPS[name]
        steps[name] = random.standard_normal((chains, 10, group.size))
        steps[name][:, 0] *= np.sqrt(hypers[first])
        if name in density.walks:
            freedoms = hypers[f"{matrix}.concentration"] + np.arange(len(group.blocks))
            laws[name] = [
                (nu, hypers[f"k_{matrix}"] ** 2 * nu, size) for nu, size in zip(freedoms, group.blocks, strict=True)
            ]
            blocks = [
                stats.invwishart.rvs(nu, s * np.eye(size), chains, random).reshape(-1, size, size)
                for nu, s, size in laws[name]
            ]
            roots[name] = np.linalg.cholesky([linalg.block_diag(*parts) for parts in zip(*blocks, strict=True)])
            steps[name][:, 1:] = steps[name][:, 1:] @ roots[name].mT
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(0), (chains, sweeps))
        paths = jax.device_get(jax.jit(suited_to_device(jax.vmap(run)))(steps, roots, keys))

    checks = []
    for name, (values, root) in paths.items():
        first = (values if root is None else values[:, 0]) / np.sqrt(hypers[drifting.GROUPS[name][0]])
        checks += [(column, stats.norm) for column in first.T]
        if root is not None:
            assert np.mean(root[:, 0, 0] != roots[name][:, 0, 0]) > 0.99
            white = np.linalg.solve(root, np.diff(values, axis=1).mT)
            checks += [((white**2).sum((1, 2)), stats.chi2(white[0].size)), (white.sum(2)[:, -1] / 3, stats.norm)]
            start = 0
            for nu, s, size in laws[name]:
                block, start = root[:, start : start + size, start : start + size], start + size
                checks.append((s * (np.linalg.inv(block) ** 2).sum((1, 2)), stats.chi2(nu * size)))
                checks.append((s * size / (block.sum(1) ** 2).sum(1), stats.chi2(nu - size + 1)))
    assert all(stats.kstest(draws, law.cdf).pvalue > 1e-4 for draws, law in checks)


def test_forecasts_carry_the_lags_and_the_drift():
    model = ps.models.tvp_var(volatile.economy(30, 1).assign(p=lambda frame: [*frame["p"][:-2], 2, 1]), training=18)
    later = model.outcomes(pd.DataFrame(index=range(3), data={"p": np.nan}))
    parameters = {
        "beta": np.tile([0.5, 0.3, 0], (10, 1, 1)).transpose(1, 2, 0),
        "Q": np.diag([1e-12, 1e-12, 1.0]),
        "log_sigma": np.full((1, 10), np.log(2)),
        "W": np.array([[1e-12]]),
    }
    with jax.enable_x64(True):
        draw = jax.vmap(lambda key: later.law.simulate(key, parameters, None, later.data))
        draws = np.array(jax.jit(draw)(jax.random.split(jax.random.key(0), 20000)))
    squares = (draws - [1.1, 0.85, 0.755]) ** 2
    assert later.blocks[0].axes == (("1997Q3", "1997Q4", "1998Q1"),)
    assert_within(draws.mean(0), [1.1, 0.85, 0.755], stats.sem(draws))
    assert_within(
        squares.mean(0),
        np.cumsum(4 * np.array([1, 0.5, 0.55]) ** 2 + np.array([1, 1.5, 2.05]) ** 2),
        stats.sem(squares),
    )


@slow
def test_options_and_figures_go_by_series_and_date():
    model = ps.models.var_sv(volatile.economy(), 1, training=20, horizon=2, shocks=["u"], forecast=2)
    fit = ps.fit(model, draws=256)
    assert model.quantities["irf"].labels()[::3] == ["irf[p,u,0,2001Q1]", "irf[u,u,0,2001Q1]"]
    assert (fit.draws["posterior"]["irf"][:, :, 0, 0, 0] == 0).all()
    titles = [axes.get_title("left") for axes in fit.plot("path", ["volatility", "forecast[u]"]).axes]
    assert titles == ["volatility[p]", "volatility[u]", "forecast[u]"]
    with pytest.raises(ValueError, match="Unknown path 'beta'"):
        fit.plot("path", "beta")


def test_a_steep_function_of_a_path_is_not_taken_for_a_jump():
    def quantities(z):
        return jnp.stack([jnp.exp(z.sum()) * (z.sum() - 50), 1.0 * (z[7] > 1)])

    with jax.enable_x64(True):
        z = np.random.default_rng(0).standard_normal((4, 50, 40))
        assert jax.jit(lambda z: evaluate_and_probe(quantities, z, 40)[1])(z).tolist() == [True, False]


@slow
def test_derivatives_in_the_drift_match_refits():
    model, statistics = (
        volatile.tvp_var(),
        ["mean(drift)", "mean(W[p,p])", "mean(S[u~p,u~p])", "mean(irf[u,p,1,2001Q1])"],
    )
    names = ["k_Q", "k_S", "k_W", "Q.concentration"]
    found = ps.sensitivity(model, statistics, hypers=names, draws=16384).data
    base = np.array([model.prior[name] for name in names])
    points = base * (1 + 0.15 * np.vstack([np.eye(4), -np.eye(4)]))
    swept = ps.sweep(model, dict(zip(names, points.T, strict=True)), statistics, draws=16384).data
    values, errors, width = swept["value"].values, swept["mcse"].values, 0.3 * base[:, None]
    error = np.hypot(found["jacobian_mcse"].values.T, np.hypot(errors[:4], errors[4:]) / width)
    assert found["ok"]
    assert_within(found["jacobian"].T, (values[:4] - values[4:]) / width, error)


@slow
def test_levels_and_an_outlier_leave_the_sampler_sound():
    frame = volatile.economy()
    frame.iloc[38] += [0, 30]
    fits = [ps.fit(ps.models.tvp_var(frame + level, 1, training=32, horizon=2)) for level in (0, 400)]
    first, second = (fit.summary() for fit in fits)
    assert all(fit.converged for fit in fits)
    assert_within(first["mean"], second["mean"].to_numpy(), np.hypot(first["mcse_mean"], second["mcse_mean"]))


@slow
def test_primiceris_data_give_usable_derivatives():
    model = ps.models.tvp_var(pd.read_csv(zoo.shared_file("us_macro_primiceri.csv")), at="1975Q1", shock_size="unit")
    statistics = ["mean(irf[inf,tbi,12,1975Q1])", *(f"mean(volatility[tbi,{date}])" for date in ("1981Q1", "1996Q1"))]
    result = ps.sensitivity(model, statistics, hypers=["k_Q", "k_S", "k_W"], draws=8192)
    assert result.converged
    assert result.data["scaled_mcse"].max() < 0.1
    # Primiceri's findings: policy shocks were far larger around 1981, and a tightening lowers inflation in the end.
    assert result.data["value"][0] < 0
    assert result.data["value"][1] > 4 * result.data["value"][2]


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        (lambda y: y, {"training": 40}, ValueError, "at least 10 more"),
        (lambda y: y, {"training": 3}, ValueError, "training must be between 7"),
        (lambda y: y, {"lags": 1.5}, TypeError, "whole number"),
        (lambda y: y, {"at": "1991Q1"}, ValueError, "run from 1995Q3 to 2001Q1"),
        (lambda y: y, {"at": []}, ValueError, "at least one"),
        (lambda y: y, {"shock_size": "units"}, ValueError, "'unit'"),
        (lambda y: y, {"shocks": ["r"]}, ValueError, "Unknown shock 'r'"),
        (lambda y: y, {"prior": {"Q.concentration": 9}}, ValueError, "above 9"),
        (lambda y: y.assign(u=np.arange(45) > 30), {}, ValueError, "training periods, 'u' is constant"),
        (lambda y: y.drop(y.index[9]), {}, ValueError, "gap"),
        (lambda y: volatile.economy(400), {"lags": 31, "training": None}, ValueError, "limit is 120"),
        (lambda y: pd.concat([y] * 200, ignore_index=True), {}, ValueError, "limit for a VAR"),
    ],
)
def test_bad_input_is_named(change, options, error, message):
    with pytest.raises(error, match=message):
        ps.models.tvp_var(change(volatile.economy()), **{"training": 20} | options)
