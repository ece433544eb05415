"""The simulations of Zeithammer and Lenk, and orange juice with cells deleted."""

import absent_designs as designs
import numpy as np
import pandas as pd
import pytest
import systems
import zoo
from scipy import special, stats
from zoo import assert_within

import priorscope as ps
from priorscope.models._multivariate import model as assembly
from priorscope.models._multivariate import pooled, unit_sums
from priorscope.models._multivariate.cells import read_wide

slow = pytest.mark.slow


def moments(fit, name):
    draws = fit.draws["posterior"][name].values
    return draws.mean((0, 1)), draws.std((0, 1))


@pytest.mark.parametrize("name", [pytest.param("A", marks=slow), "B"])
def test_the_simulations_recover_what_is_observed(name):
    fit, seen = ps.fit(systems.simulation(name)), np.ones((3, 3), bool)
    seen[0, 2] = seen[2, 0] = name == "A"
    (beta, beta_sd), (sigma, sigma_sd) = moments(fit, "beta"), moments(fit, "Sigma")
    assert fit.converged
    assert_within(beta, designs.BETA, beta_sd, errors=3)
    assert_within(sigma[seen], designs.SIGMA[seen], sigma_sd[seen], errors=3)
    assert max(beta_sd.max(), sigma_sd[seen].max()) < 0.12
    assert (sigma_sd[~seen] > 0.4).all()


@slow
def test_the_unseen_covariance_tops_the_ranking():
    scaled = {name: abs(ps.sensitivity(systems.simulation(name)).data["scaled"]).to_pandas() for name in "AB"}
    assert scaled["B"].stack().idxmax() == ("mean(Sigma[1,3])", "Sigma.scale_matrix[1,3]")
    assert scaled["B"].loc["mean(Sigma[1,3])"].max() > 5 * scaled["B"].drop("mean(Sigma[1,3])").max(axis=None)
    assert scaled["A"].max(axis=None) < 0.3


def weighted_draws_of_b(prior, count=2_000_000):
    """Importance sampling in NumPy, with the unseen partial correlation uniform: Sigma, its inverse, log weights."""
    random, rows = np.random.default_rng(0), designs.simulation("B")
    frame = systems.wide(rows, "unit", "dimension", ("x1", "x2", "y"))
    summary = ps.fit(systems.simulation("B")).summary().drop("Sigma[1,3]")
    correlations = np.eye(7)
    correlations[[2, 3, 3, 4], [3, 2, 4, 3]] = 0.5
    sds = summary["sd"].to_numpy()
    proposal = stats.multivariate_t(summary["mean"], correlations * np.outer(sds, sds), df=8)
    points = proposal.rvs(count, random_state=random)
    s11, s12, s22, s23, s33 = points[:, 2:].T
    points = points[(points[:, [2, 4, 6]] > 0).all(1) & (s11 * s22 > s12**2) & (s22 * s33 > s23**2)]
    beta, (s11, s12, s22, s23, s33) = points[:, :2], points[:, 2:].T
    room = np.sqrt((s11 - s12**2 / s22) * (s33 - s23**2 / s22))
    s13 = s12 * s23 / s22 + room * random.uniform(-1, 1, len(room))
    sigma = np.array([[s11, s12, s13], [s12, s22, s23], [s13, s23, s33]]).T
    inverse, df, scale = np.linalg.inv(sigma), prior["Sigma.concentration"], prior["Sigma.scale_matrix"]
    logs = np.log(2 * room) - proposal.logpdf(points) + stats.norm.logpdf(beta, 0, prior["beta.scale"]).sum(1)
    logs += stats.invwishart.logpdf(np.eye(3), df, scale) + np.trace(scale) / 2
    logs -= ((df + 4) * np.linalg.slogdet(sigma)[1] + np.sum(inverse * scale, axis=(1, 2))) / 2
    weights = np.column_stack([-beta, np.ones(len(beta))])
    for pair in ([0, 1], [1, 2]):
        own = frame[[f"{name}{at + 1}" for at in pair for name in ("x1", "x2", "y")]].dropna().to_numpy()
        products = np.einsum("na,iajb,nb->nij", weights, (own.T @ own).reshape(2, 3, 2, 3), weights, optimize=True)
        part = sigma[:, pair][:, :, pair]
        logs -= (len(own) * np.linalg.slogdet(2 * np.pi * part)[1] + np.sum(np.linalg.inv(part) * products, (1, 2))) / 2
    return sigma, inverse, logs - np.log(count)


@slow
def test_the_errors_cover_in_simulation_b():
    model = systems.simulation("B")
    sigma, inverse, logs = weighted_draws_of_b(model.prior)
    weights, unseen = special.softmax(logs), sigma[:, 0, 2]
    gap = unseen - weights @ unseen
    series = np.array([unseen, gap**2, -gap * (inverse[:, 0, 2] - weights @ inverse[:, 0, 2])])
    exact = np.append(series @ weights, special.logsumexp(logs))
    noise = np.sqrt(np.append((series - exact[:3, None]) ** 2 @ weights**2, weights @ weights))

    def found(seed):
        statistics = ["mean(Sigma[1,3])", "var(Sigma[1,3])", "log_evidence"]
        data = ps.sensitivity(model, statistics, seed=seed).data.sel(hyper="Sigma.scale_matrix[1,3]")
        assert data["ok"]
        return [np.insert(data[a].values, 2, data[b][0]) for a, b in (("value", "jacobian"), ("mcse", "jacobian_mcse"))]

    values, errors = np.swapaxes([found(seed) for seed in range(30)], 0, 1)
    assert_within(values.mean(0), exact, np.hypot(noise, errors.mean(0) / np.sqrt(len(values))))
    assert (values.std(0, ddof=1) < 1.45 * errors.mean(0)).all()


@slow
def test_the_sampler_for_absences_gives_surs_answer_on_complete_data():
    frame = systems.wide(systems.long_data({"abcd": 40}))
    plain, cells = ps.models.sur(systems.FORMULAS, frame), read_wide(systems.FORMULAS, frame, "absent", None).cells
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assembly, "_compress", lambda _: pooled.summarise(cells, assembly.rough_fit(cells)[0]))
        forced = ps.models.sur(systems.FORMULAS, frame)
    assert forced.density is not plain.density
    one, other = (ps.sensitivity(model).data for model in (plain, forced))
    for name, error in (("value", "mcse"), ("jacobian", "jacobian_mcse")):
        assert_within(one[name], other[name].values, np.hypot(one[error], other[error]), errors=4.5)


@slow
def test_the_hierarchical_simulation():
    rows, truth = designs.hierarchy()
    fit = ps.fit(ps.models.hierarchical_regression(data=rows, **designs.HIERARCHY))
    assert fit.converged
    for name, exact in (("Theta", designs.THETA), ("Lambda", designs.LAMBDA), ("Sigma", designs.UNIT_SIGMA)):
        assert_within(*np.insert(moments(fit, name), 1, exact, axis=0), errors=3.5)
    mean, sd = moments(fit, "beta")
    correlations = np.diag(np.corrcoef(mean.T, truth.T), 6)
    # Theirs, but for the first slope's 0.998, which rests on a spread of x1 that they do not give.
    assert (correlations > [0.972, 0.732, 0.692, 0.864, 0.99, 0.969]).all()
    assert_within(np.mean(np.abs(mean - truth) < 1.96 * sd), 0.95, np.sqrt(0.95 * 0.05 / 1000))


@slow
def test_orange_juice_with_cells_deleted():
    stores = pd.read_csv(zoo.shared_file("orange_juice_stores.csv"))
    rows = pd.wide_to_long(stores, ["move", "deal", "feat", "price"], ["store", "week"], "brand").reset_index()
    kept = rows[np.random.default_rng(0).random(len(rows)) > 0.15]
    formula = "log(move) ~ 0 + C(brand) + C(brand):(log(price) + deal + feat)"
    models = [ps.models.multivariate_regression(formula, each, ["store", "week"], "brand") for each in (rows, kept)]
    whole, part = (ps.fit(model).summary() for model in models)
    assert len(models[1].data.absence.counts) > 300
    assert part["r_hat"].max() < 1.01
    # Deleting cells moves each estimate within its own error, and widens that a little.
    assert_within(part["mean"], whole["mean"], part["sd"], errors=2)
    assert 1.03 < (part["sd"] / whole["sd"]).median() < 1.2


def one_way_means(y, prior):
    """The posterior means of Theta, Lambda and Sigma for balanced units with one response, by quadrature."""
    (units, occasions), logs = y.shape, np.linspace(-14, 12, 1500)
    spread, sigma = np.exp(logs)[:, None], np.exp(logs)
    loc, scale, of_mean = prior["Theta.loc"].item(), prior["Theta.scale"].item(), spread + sigma / occasions
    heights = stats.norm.logpdf(y.mean(), loc, np.sqrt(scale**2 + of_mean / units))
    heights -= ((units - 1) * np.log(of_mean) + units * y.mean(1).var() / of_mean) / 2
    heights -= (units * (occasions - 1) * np.log(sigma) + y.size * y.var(1).mean() / sigma) / 2
    for name, variance in (("Lambda", spread), ("Sigma", sigma)):
        heights -= (prior[f"{name}.concentration"] * np.log(variance) + prior[f"{name}.scale_matrix"] / variance) / 2
    theta = loc + (y.mean() - loc) * scale**2 / (scale**2 + of_mean / units)
    return [np.sum(special.softmax(heights) * value) for value in (theta, spread, sigma)]


CONFLICTS = {
    "the data's mode": {"Theta.loc": 100.0, "Theta.scale": 12.0},
    "Lambda takes the gap": {"Theta.loc": 100.0, "Theta.scale": 3.0},
    "Sigma takes the gap": {"Theta.loc": 100.0, "Theta.scale": 1.0, "Lambda.concentration": 200.0},
    "Sigma takes the units": {"Lambda.concentration": 100.0, "Lambda.scale_matrix": [[0.1]]},
    "two modes": {"Theta.loc": 100.0, "Theta.scale": 8.8},
}


@slow
@pytest.mark.parametrize("conflict", CONFLICTS)
def test_a_hierarchy_in_conflict_finds_its_mode(conflict):
    random = np.random.default_rng(0)
    y = 5 * random.standard_normal((20, 1)) + 0.1 * random.standard_normal((20, 4))
    rows = pd.DataFrame({"y": y.ravel(), "unit": np.arange(80) // 4, "occasion": np.arange(80) % 4, "brand": "a"})
    model = ps.models.hierarchical_regression("y ~ 1", rows, **systems.KEYS, prior=CONFLICTS[conflict])
    fit = ps.fit(model)
    found = fit.summary().iloc[:3]
    assert fit.converged
    assert_within(found["mean"], one_way_means(y, model.prior), found["mcse_mean"])


@slow
def test_a_hierarchy_gives_one_answer_by_pattern_and_by_case(monkeypatch):
    by_pattern = systems.hierarchy()
    monkeypatch.setattr(unit_sums, "MAX_SUMS", 0)
    by_case = systems.hierarchy_in_units(1.0)
    assert type(by_case.data.sums) is not type(by_pattern.data.sums)
    one, other = (ps.sensitivity(model).data for model in (by_pattern, by_case))
    for name, error in (("value", "mcse"), ("jacobian", "jacobian_mcse")):
        assert_within(one[name], other[name].values, np.hypot(one[error], other[error]), errors=4.5)
