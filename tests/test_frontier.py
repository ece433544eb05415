"""Stochastic frontiers against quadrature, published estimates and their own prior predictive law."""

import jax
import numpy as np
import pandas as pd
import panels
import pytest
import zoo
from scipy import optimize, special, stats
from zoo import assert_within

import priorscope as ps
from priorscope.core.runtime import once
from priorscope.engine.drawwise import draw_prior
from priorscope.models._panel.inefficiency import INEFFICIENCIES, mean_decay
from priorscope.numerics.truncated import positive_normal

slow = pytest.mark.slow
LAWS = {"exponential": stats.expon, "half_normal": stats.halfnorm}
PARAMETERS = {"beta": [1.1, 0.45], "sigma2": 0.05, "sigma_u": 0.35}
NODES, WEIGHTS = special.roots_legendre(400)
U = 5 * (NODES + 1)


class Case:
    """A model at PARAMETERS, and integrals over the inefficiency on (0, 10)."""

    def __init__(self, name):
        self.grouped = name == "firms"
        self.model = panels.firm_frontier() if self.grouped else panels.row_frontier()
        self.frame = panels.farms() if self.grouped else panels.farms([1] * 80, -1).assign(g=range(80))
        self.law, self.sign = (stats.expon(scale=0.35), 1) if self.grouped else (stats.halfnorm(scale=0.35), -1)
        self.z = panels.at(self.model, PARAMETERS)

    def masses(self, rows):
        """The joint density of one firm's rows and each node, times the node's weight."""
        means = 1.1 + 0.45 * rows["x"].to_numpy() - self.sign * U[:, None]
        return 5 * WEIGHTS * self.law.pdf(U) * stats.norm.pdf(rows["y"].to_numpy(), means, 0.05**0.5).prod(1)

    def log_density(self, rows):
        return sum(np.log(self.masses(firm).sum()) for _, firm in rows.groupby("g"))

    def expectation(self, values, firm):
        return np.average(values, weights=self.masses(self.frame[self.frame["g"] == firm]))


@pytest.fixture(scope="module", params=["firms", "rows"])
def case(request):
    return Case(request.param)


def test_the_likelihood_matches_quadrature(case):
    assert panels.log_likelihood(case.model, PARAMETERS) == pytest.approx(case.log_density(case.frame), rel=1e-9)


@slow
def test_each_row_is_scored_given_all_the_others(case):
    whole = case.log_density(case.frame)
    expected = [whole - case.log_density(case.frame.drop(at)) for at in range(12)]
    np.testing.assert_allclose(panels.law(case.model, "log_terms", case.z)[0, :12], expected, atol=1e-8)


@slow
def test_efficiencies_follow_their_conditional_law(case):
    names, points = (
        ["efficiency", "efficiency_mean", "mean_efficiency", "population_efficiency"],
        panels.around(case.z, 20_000),
    )
    drawn, means, average, population = panels.latent(case.model, names, points)
    first, second = ([case.expectation(np.exp(-power * U), firm) for firm in range(12)] for power in (1, 2))
    np.testing.assert_allclose(means[0, :12], first, rtol=1e-7)
    assert_within(drawn[:, :12].mean(0), first, stats.sem(drawn[:, :12]))
    assert_within((drawn[:, :12] ** 2).mean(0), second, stats.sem(drawn[:, :12] ** 2))
    np.testing.assert_allclose(average, drawn.mean(1))
    assert population[0] == pytest.approx(case.law.expect(lambda u: np.exp(-u)), rel=1e-7)


@slow
def test_predictions_for_known_and_new_firms(case):
    new = pd.DataFrame({"y": [1.0, 2.2, 1.5], "x": [1.0, 3, 2], "g": [5 if case.grouped else 100, 101, 102]})
    shortfall, square = (np.array([case.expectation(U**power, firm) for firm in new["g"]]) for power in (1, 2))
    mean = 1.1 + 0.45 * new["x"].to_numpy() - case.sign * shortfall
    np.testing.assert_allclose(panels.law(case.model, "expect", case.z, new)[0], mean, rtol=1e-8)
    scores = [
        case.log_density(pd.concat([case.frame, new.loc[[at]]])) - case.log_density(case.frame) for at in new.index
    ]
    np.testing.assert_allclose(panels.law(case.model, "log_terms", case.z, new)[0], scores, atol=1e-8)
    errors = panels.law(case.model, "simulate", panels.around(case.z, 20_000), new) - mean
    assert_within(errors.mean(0), 0.0, stats.sem(errors))
    assert_within((errors**2).mean(0), 0.05 + square - shortfall**2, stats.sem(errors**2))


def test_conditional_draws_are_right_far_into_the_tail():
    centre, uniform = np.array([[-3e3], [-35.1], [-34.9], [-5], [0], [4], [50]]), np.array([1e-3, 0.3, 0.9, 1 - 1e-9])
    drawn = once(positive_normal)(uniform, centre)
    fall = special.log_ndtr(centre - drawn) - special.log_ndtr(centre)
    np.testing.assert_allclose(fall, np.log1p(-uniform) + 0 * centre, rtol=1e-4)
    assert np.isfinite(once(positive_normal)(np.zeros(1), centre)).all()
    expected = np.exp(special.log_ndtr(centre - 0.3) - special.log_ndtr(centre) + 0.3 * (0.15 - centre))
    np.testing.assert_allclose(once(mean_decay)(centre, 0.3), expected, rtol=1e-8)


@pytest.mark.parametrize("concentration", [0.51, 1.0, 5.0, 1000.0])
def test_the_median_of_a_half_t(concentration):
    found = np.exp(once(INEFFICIENCIES["half_normal"].log_median)(concentration))
    assert found == pytest.approx(stats.t.ppf(0.75, 2 * concentration, scale=concentration**-0.5), rel=1e-9)


@slow
@pytest.mark.parametrize("concentration", [1.0, 4.0])
def test_the_prior_median_efficiency_is_as_stated(case, concentration):
    model = case.model.with_prior({"median_efficiency": 0.7, "sigma_u.concentration": concentration})
    z = draw_prior(model, 40_000, 0)
    (drawn,) = panels.latent(model.before_data(), ["efficiency"], z)
    assert_within(np.mean(drawn[:, 0] < 0.7), 0.5, 0.5 / 200)

    # The score of a normalised density has mean zero under its own draws.
    def score(z, hypers, data):
        return jax.grad(lambda hypers: model.density.prior_and_likelihood(z, hypers, data)[0])(hypers)

    for values in once(jax.vmap(score, (0, None, None)))(z, *model.origin[1:]).values():
        assert_within(values.mean(0), 0.0, stats.sem(values))


RICE = {
    "FMERCODE": (-86.430428, [-0.83216, 0.45390, 0.28892, 0.22754, 0.28850, 0.26860]),
    None: (-86.202690, [-1.04325, 0.35551, 0.33330, 0.27128, 0.16538, 0.45965]),
}


@slow
@pytest.mark.parametrize("group", RICE)
def test_the_rice_frontiers_give_the_published_estimates(group):
    frame, (height, estimates) = pd.read_csv(zoo.shared_file("rice_philippines.csv")), RICE[group]
    model = ps.models.frontier("log(PROD) ~ log(AREA) + log(LABOR) + log(NPK)", frame, group, "half_normal")
    loss = once(jax.value_and_grad(lambda z: -model.density.prior_and_likelihood(z, *model.origin[1:])[1]))
    best = optimize.minimize(loss, model.definition.start, jac=True, options={"gtol": 1e-7})
    beta, sigma2, sigma_u = panels.latent(model, PARAMETERS, best.x)
    assert -best.fun == pytest.approx(height, abs=1e-6)
    np.testing.assert_allclose(np.hstack([beta[0], sigma2**0.5, sigma_u]), estimates, atol=1e-5)
    posterior = ps.fit(model.with_quantities(sigma=lambda p: p["sigma2"] ** 0.5)).summary()
    rows = posterior.loc[[*posterior.index[:4], "sigma", "sigma_u"]]
    assert_within(rows["mean"], estimates, rows["sd"], errors=0.25)


def exact(y, hypers, inefficiency):
    """For "y ~ 1" by row: means of the intercept, σ² and σ_u, and the log evidence, on a grid."""
    axes = np.linspace(-1.5, 2.5, 161), np.linspace(-7, 1, 54), np.linspace(-5.5, 1.5, 94)
    beta, log_sigma2, log_scale = np.meshgrid(*axes, indexing="ij", sparse=True)
    sd, scale, shape = np.exp(log_sigma2 / 2), np.exp(log_scale), hypers["sigma_u.concentration"]
    median, power = -np.log(hypers["median_efficiency"]), 1 if inefficiency == "exponential" else 2
    rate = median / stats.lomax.median(shape) if power == 1 else shape * (median / stats.t.ppf(0.75, 2 * shape)) ** 2
    heights = (
        stats.norm.logpdf(beta, hypers["beta.loc"], hypers["beta.scale"])
        + stats.invgamma.logpdf(sd**2, hypers["sigma2.concentration"], scale=hypers["sigma2.rate"])
        + stats.invgamma.logpdf(scale**power, shape, scale=rate)
        + np.log(sd**2 * power * scale**power * np.prod([axis[1] - axis[0] for axis in axes]))
    )
    for value in y:
        if power == 1:
            heights = heights + stats.exponnorm.logpdf(beta - value, scale / sd, scale=sd)
        else:
            heights = heights + stats.skewnorm.logpdf(beta - value, scale / sd, scale=np.hypot(sd, scale))
    weights = np.exp(heights - heights.max())
    means = (np.sum(weights * each) / weights.sum() for each in (beta, sd**2, scale))
    return np.array([*means, heights.max() + np.log(weights.sum())])


@slow
@pytest.mark.parametrize(("inefficiency", "sign"), [("exponential", 1), ("half_normal", 1), ("exponential", -1)])
def test_values_jacobians_and_evidence_match_quadrature(inefficiency, sign):
    """The last case has the wrong skew."""
    y = panels.farms([1] * 25, sign).eval("y - 0.5 * x - 0.5")
    model = ps.models.frontier("y ~ 1", {"y": y}, None, inefficiency, {"sigma2.rate": 0.05})
    assert any("skewed the wrong way" in note for note in model.definition.notes) == (sign < 0)
    found = ps.sensitivity(model, ["mean(beta)", "mean(sigma2)", "mean(sigma_u)", "log_evidence"]).data
    assert found["ok"]
    assert_within(found["value"], exact(y, model.prior, inefficiency), found["mcse"], rounding=1e-5)
    for label in ("median_efficiency", "sigma_u.concentration"):
        above, below = (
            exact(y, model.prior | {label: model.prior[label] + step}, inefficiency) for step in (1e-4, -1e-4)
        )
        slope = found.sel(hyper=label)
        assert_within(slope["jacobian"], (above - below) / 2e-4, slope["jacobian_mcse"], 1e-4)


@slow
@pytest.mark.parametrize(("inefficiency", "group"), [("exponential", None), ("half_normal", "g")])
def test_it_is_calibrated(inefficiency, group):
    random, frame, shares = np.random.default_rng(0), panels.farms(), []
    codes = frame["g"].to_numpy() if group else np.arange(len(frame))
    prior = {"beta.loc": 0.0, "beta.scale": 1.0, "sigma2.concentration": 3.0, "sigma2.rate": 0.1}
    prior |= {"median_efficiency": 0.8, "sigma_u.concentration": 3.0}
    median = stats.t.ppf(0.75, 6) / 3**0.5 if group else stats.lomax.median(3)
    for seed in range(150):
        beta, sigma2 = random.standard_normal(2), 0.1 / random.gamma(3.0)
        scale = -np.log(0.8) / median / random.gamma(3.0) ** (0.5 if group else 1)
        u = LAWS[inefficiency].rvs(scale=scale, size=codes.max() + 1, random_state=random)
        y = beta[0] + beta[1] * frame["x"] + np.sqrt(sigma2) * random.standard_normal(len(frame)) - u[codes]
        fit = ps.fit(ps.models.frontier("y ~ x", frame.assign(y=y), group, inefficiency, prior), 256, seed=seed)
        assert fit.converged
        truths = {"beta": beta, "sigma2": sigma2, "sigma_u": scale, "mean_efficiency": np.exp(-u).mean()}
        shares.append(panels.ranks(fit, truths | {"efficiency": np.exp(-u)})[:12])
    panels.assert_uniform(shares)


@slow
def test_a_large_cost_frontier_recovers_its_parameters():
    found = ps.fit(ps.models.frontier("y ~ x", panels.farms(panels.SIZES * 100, -1), "g", cost=True)).summary()
    assert_within(
        found["mean"].drop("mean_efficiency"), [1, 0.5, 0.04, 0.4, 1 / 1.4], found["sd"].drop("mean_efficiency")
    )
    assert (found["sd"] < 0.02).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inefficiency": "halfnormal"}, "Did you mean 'half_normal'"),
        ({"group": "one"}, "single group"),
        ({"formula": "I(100 * exp(y)) ~ x"}, "no logarithm"),
        ({"cost": "yes"}, "True or False"),
        ({"prior": {"median_efficiency": 1.0}}, "below 1"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ps.models.frontier(**{"formula": "y ~ x", "data": panels.farms().assign(one=1), "group": "g"} | changes)
