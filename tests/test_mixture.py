"""Finite mixtures against sums over every allocation, published posteriors, and simulation."""

import itertools
import json
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flexible_models import bundled, geyser, switching, two_lines
from scipy import optimize, special, stats
from zoo import assert_within, shared_file

import priorscope as ps
from priorscope.core.runtime import once
from priorscope.engine.criteria import information
from priorscope.numerics import sweep_noise
from priorscope.plots.flexible import plot_density

slow = pytest.mark.slow
TINY = np.array([-1.9, -1.2, -0.8, 0.1, 1.6, 2.1, 4.0])
PRIOR = {"mu.loc": 0.5, "mu.scale": 2.0, "sigma2.concentration": 3.0, "sigma2.rate": 1.5, "weight.concentration": 2.0}
LOG_VARIANCES = np.linspace(-7, 9, 161)


def allocations(prior, components, y=TINY):
    """For every allocation and component: the log joint density on a grid of variances, and mu's mean and variance."""
    loc, scale, shape, rate, each = prior.values()
    members = (
        np.array(list(itertools.product(range(components), repeat=len(y))))[:, None] == np.arange(components)[:, None]
    )
    count, total, squares = (np.sum(members * (y - loc) ** power, -1)[..., None] for power in range(3))
    variance = np.exp(LOG_VARIANCES)
    spread = 1 / (count / variance + scale**-2)
    logs = (spread * (total / variance) ** 2 - squares / variance - count * np.log(2 * np.pi * variance)) / 2
    logs += np.log(np.sqrt(spread) / scale * variance * 0.1) + stats.invgamma.logpdf(variance, shape, scale=rate)
    dirichlet = special.gammaln(components * each) - special.gammaln(components * each + len(y))
    logs += special.gammaln(each + count) - special.gammaln(each) + dirichlet / components
    return logs, loc + spread * total / variance, spread


def exact_evidence(prior, components, y=TINY):
    return special.logsumexp(special.logsumexp(allocations(prior, components, y)[0], -1).sum(-1))


def exact_lower_mean(prior):
    """The posterior mean of the lesser of two components' means."""
    logs, mean, variance = allocations(prior, 2)
    weights = special.softmax(logs[:, 0, :, None] + logs[:, 1, None])
    gap, sd = mean[:, 0, :, None] - mean[:, 1, None], np.sqrt(variance[:, 0, :, None] + variance[:, 1, None])
    return np.sum(weights * (mean[:, 1, None] + gap * special.ndtr(-gap / sd) - sd * stats.norm.pdf(gap / sd)))


def slopes(exact):
    return [(exact(PRIOR | {name: at + 1e-4}) - exact(PRIOR | {name: at - 1e-4})) / 2e-4 for name, at in PRIOR.items()]


@cache
def tiny(components=2, order="mean"):
    return ps.models.mixture("y ~ 1", {"y": TINY}, components, PRIOR, order=order)


@pytest.mark.slow
def test_the_evidence_and_jacobian_match_a_sum_over_allocations():
    found = ps.sensitivity(tiny(), ["log_evidence", "mean(mu[0])"], draws=32768).data
    assert found["ok"]
    assert found["method"] == "gibbs"
    assert_within(found["value"], [exact_evidence(PRIOR, 2), exact_lower_mean(PRIOR)], found["mcse"])
    truth = [slopes(lambda prior: exact_evidence(prior, 2)), slopes(exact_lower_mean)]
    assert_within(found["jacobian"], truth, found["jacobian_mcse"])
    assert found["jacobian_mcse"].max() < 0.02


@slow
@pytest.mark.parametrize(("components", "order"), [(1, "mean"), (2, "variance"), (3, "mean"), (3, "weight")])
def test_every_ordering_has_the_same_evidence(components, order):
    found = ps.evidence(tiny(components, order), precision=0.01).data
    assert found["ok"]
    assert_within(found["log_evidence"], exact_evidence(PRIOR, components), found["mcse"], 1e-6)


@slow
def test_loo_matches_exact_refits_despite_an_outlier():
    y = np.append(TINY, 9.0)
    found = ps.compare({str(count): ps.models.mixture("y ~ 1", {"y": y}, count, PRIOR) for count in (1, 2)}).data
    assert found["refitted"].any()
    for count in (1, 2):
        truth = sum(exact_evidence(PRIOR, count, y) - exact_evidence(PRIOR, count, np.delete(y, at)) for at in range(8))
        loo = found.sel(criterion="loo", model=str(count))
        assert loo["reliable"]
        assert_within(loo["elpd"], truth, loo["elpd_mcse"])


@slow
def test_posteriordbs_two_normals():
    published = json.loads(shared_file("posteriordb/two_normal_mixture.json").read_text())
    prior = {"mu.loc": 0, "mu.scale": 2, "sigma.scale": 2, "weight.concentration": 5}
    model = ps.models.mixture("y ~ 1", {"y": published["data"]["y"]}, 2, prior, scale_prior="half_normal")
    names = dict(zip(published["reference"], ["mu[0]", "mu[1]", "sigma[0]", "sigma[1]", "weight[0]"], strict=True))
    found = ps.sensitivity(model, [f"{kind}({name})" for kind in ("mean", "sd") for name in names.values()]).data
    truth, error = (
        [published["reference"][name][prefix + kind] for kind in ("mean", "sd") for name in names]
        for prefix in ("", "mcse_")
    )
    assert found["ok"]
    assert_within(found["value"], truth, np.hypot(found["mcse"].values, error))


CASES = {
    "means": ("y ~ 1", 3, {}),
    "errors": ("y ~ x", 2, {"scale_prior": "half_cauchy", "order": "weight"}),
    "scales": ("y ~ x", 2, {"switching": "none", "scale_prior": "half_normal"}),
    "lines": ("y ~ x", 2, {"switching": "all", "common_variance": True}),
    "slopes": ("y ~ x + w + x:w + I(w**2)", 2, {"switching": ["Intercept", "x"], "order": "x"}),
}


@cache
def small(case):
    formula, components, options = CASES[case]
    model = ps.models.mixture(formula, two_lines(6) + 0.5, components, **options)
    return model.with_prior({name: 1.0 for name in model.prior if name.endswith((".scale", ".rate"))})


@slow
@pytest.mark.parametrize("case", CASES)
def test_the_joint_distribution_is_recovered(case):
    """Sweeps from the true parameters, on data drawn from them, must leave the joint law as it was."""
    model, count = small(case), 20_000
    density, outcomes = model.density, model.outcomes()

    def pair(seed, hypers, data):
        keys = jax.random.split(jax.random.key(seed), 3)
        truth = density.draw_parameters(keys[0], hypers, data)
        y = outcomes.law.simulate(keys[1], truth, hypers, outcomes.data)
        data = data._replace(y=y, residuals=y - data.origin @ data.x, products=None)
        noise = density.gibbs.noise(keys[2], (8,), hypers, data)
        last = jax.lax.scan(lambda state, each: density.gibbs.sweep(state, each, hypers, data)[:2], truth, noise)[0]
        points = [density.unconstrain(each, hypers, data) for each in (truth, last)]
        return [jnp.append(z, jnp.stack(density.prior_and_likelihood(z, hypers, data))) for z in points]

    with jax.enable_x64(True):
        truths, draws = jax.device_get(jax.jit(jax.vmap(pair, (0, None, None)))(np.arange(count), *model.origin[1:]))
    for truth, draw in zip(truths.T, draws.T, strict=True):
        assert stats.ks_2samp(truth, draw).pvalue > 1e-4
        assert stats.binomtest(int((draw > truth).sum()), count).pvalue > 1e-4


@slow
@pytest.mark.parametrize("case", CASES)
def test_the_coordinates_carry_their_jacobian_and_the_score_is_the_likelihoods(case):
    model = small(case)
    density, outcomes = model.density, model.outcomes()

    def parts(z, hypers, data):
        def natural(z):
            values = density.evaluate(z, hypers, data).values
            return jnp.concatenate([values[name].ravel() for name in density.shapes])[:-1]

        def summed(z):
            return outcomes.law.log_terms(density.evaluate(z, hypers, data).values, hypers, outcomes.data).sum()

        values = density.evaluate(z, hypers, data).values
        joint = density.log_density(values, hypers, data) + jnp.linalg.slogdet(jax.jacfwd(natural)(z))[1]
        curvature = jax.hessian(lambda z: density.prior_and_likelihood(z, hypers, data)[1])(z)
        found = density.log_posterior(z, hypers, data), density.unconstrain(values, hypers, data), curvature
        return found, (joint, z, jax.hessian(summed)(z))

    both = once(parts)(np.random.default_rng(0).standard_normal(density.size), *model.origin[1:])
    for found, expected in zip(*both, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-9)


def test_the_sweeps_variates_have_their_laws():
    concentrations = np.array([0.05, 1.0, 2.5, 400.0])

    def draw(seed):
        noise = sweep_noise.gamma_noise(jax.random.key(0), (50_000, 4))
        return sweep_noise.uniforms(seed, 50_000), sweep_noise.gamma(jnp.asarray(concentrations), noise)

    uniforms, gammas = once(draw)(np.uint64(1234567))
    assert uniforms[0] == (6457827717110365317 >> 11) / 2**53  # the generator's published first output
    for series in (uniforms, *stats.gamma.cdf(gammas, concentrations).T):
        assert stats.kstest(series, "uniform").pvalue > 1e-3


@slow
def test_switching_lines_are_recovered():
    level = -3 + two_lines().eval("2 * x + w").mean()
    truth = {"beta[w]": 1, "mu[0,Intercept]": level, "mu[0,x]": 2, "mu[1,x]": -1, "sigma[0]": 0.5, "weight[0]": 0.3}
    fit = ps.fit(switching())
    summary = fit.summary().loc[list(truth)]
    assert fit.converged
    assert_within(summary["mean"], list(truth.values()), summary["sd"], errors=3)


@slow
def test_information_criteria_rest_on_the_maximum_and_pick_two_geyser_components():
    y = bundled("faithful")["waiting"].values

    def loss(at):
        return -np.log(at[0] * stats.norm.pdf(y, *at[1:3]) + (1 - at[0]) * stats.norm.pdf(y, *at[3:])).sum()

    peak = -optimize.minimize(loss, [0.4, 55, 6, 80, 6], method="Nelder-Mead", options={"fatol": 1e-8}).fun
    models = {str(count): ps.models.mixture("y ~ 1", {"y": y}, count) for count in (1, 2, 3)}
    surplus = information(models.pop("3"), np.arange(272))
    found = ps.compare(models)
    deviance = found.data["deviance"].sel(criterion=["aic", "bic", "hq"])
    penalties = 5 * np.array([2, np.log(272), 2 * np.log(np.log(272))])
    assert found.converged
    np.testing.assert_allclose(deviance.sel(model="2"), penalties - 2 * peak, atol=1e-3)
    assert (deviance.idxmin("model") == "2").all()
    assert all(-2 * each.pointwise.sum() > deviance.sel(criterion=name, model="2") for name, each in surplus.items())
    assert found.data["probability"].idxmax() == "2"


@slow
def test_membership_density_and_predictions_agree():
    frame = bundled("faithful")
    model = ps.models.mixture("waiting ~ 1", frame, membership=True)
    fit = ps.fit(model)
    posterior = fit.draws["posterior"]
    mu, sigma2, weight = (posterior[name].values[0, 0, :, None] for name in ("mu", "sigma2", "weight"))
    parts = weight * stats.norm.pdf(frame["waiting"].values, mu, np.sqrt(sigma2))
    np.testing.assert_allclose(posterior["membership"][0, 0], parts / parts.sum(0))
    assert posterior["density"][0, 0].sel(density_dim_0="79") == pytest.approx(parts[:, 0].sum())

    grid, height = plot_density(fit, frame["waiting"]).axes[0].lines[0].get_data()
    assert np.trapezoid(height, grid) == pytest.approx(1, abs=0.02)
    drawn = ps.predict(fit, {"other": [0.0]}).data["predictions"].values[:, 0]
    below = np.trapezoid(height[grid <= 67], grid[grid <= 67])
    assert_within(np.mean(drawn < 67), below, np.sqrt(0.25 / len(drawn)))


@slow
def test_the_galaxies_two_modes_are_weighed_as_by_smc():
    model = ps.models.mixture("velocity ~ 1", bundled("galaxies"))
    statistics = ["P(mu[0] < 12000)", "mean(weight[0])", "log_evidence"]
    own, other = (
        ps.sweep(model, {"weight.concentration": [1.0]}, statistics, method=name, draws=8192).data
        for name in ("gibbs", "smc")
    )
    assert own["ok"].all()
    assert 0.005 < own["value"][0, 0] < 0.995
    assert_within(own["value"], other["value"].values, np.hypot(own["mcse"], other["mcse"]))
    assert "hardly tells components 0 and 1 apart" in model.definition.notes[0]


@slow
def test_chains_in_different_modes_are_marked():
    """Two components can split three equal clusters in two ways, and with so many rows the chains make no leaps."""
    noise = stats.norm.ppf((np.arange(1400) + 0.5) / 1400)
    model = ps.models.mixture("y ~ 1", {"y": np.concatenate([noise - 20, noise, noise + 20])})
    assert "2 fits of similar likelihood" in model.definition.notes[-1]
    assert not ps.fit(model, 256, method="gibbs").converged


@slow
def test_ties_and_an_empty_component_leave_a_sound_posterior():
    y = np.array([0.0, 0, 0, 0, 0, 2.5, 3.4, 5.1])
    model = ps.models.mixture("y ~ 1", {"y": y}, 3, {"sigma2.rate": 0.3})
    found = ps.evidence(model, precision=0.02).data
    assert any("sits on the tied value 0" in note for note in model.definition.notes)
    assert found["ok"]
    assert_within(found["log_evidence"], exact_evidence(model.prior, 3, y), found["mcse"])


@slow
def test_more_regressors_than_rows_leave_a_sound_posterior():
    columns = np.random.default_rng(0).standard_normal((7, 5))
    model = ps.models.mixture("y ~ a + b + c + d + e + f", dict(zip("yabcdef", columns, strict=True)))
    found = ps.evidence(model, precision=0.02).data
    prior, x, terms = model.prior, columns[1:].T - columns[1:].mean(1), []
    variances = np.exp(np.log(prior["sigma2.rate"]) + np.linspace(-5, 8, 53))
    masses = np.log(variances / 4) + stats.invgamma.logpdf(variances, 2.5, scale=prior["sigma2.rate"])
    pairs = np.array(list(itertools.product(range(53), repeat=2)))
    for members in map(np.array, itertools.product(range(2), repeat=5)):
        shared = (x * prior["beta.scale"] ** 2) @ x.T + prior["mu.scale"] ** 2 * (members == members[:, None])
        covariances, gap = shared + variances[pairs[:, members]][:, None] * np.eye(5), columns[0] - prior["mu.loc"]
        normal = np.linalg.slogdet(2 * np.pi * covariances)[1] + np.linalg.solve(covariances, gap) @ gap
        terms.append(masses[pairs].sum(1) - normal / 2 + special.betaln(1 + members.sum(), 6 - members.sum()))
    assert found["ok"]
    assert_within(found["log_evidence"], special.logsumexp(terms), found["mcse"])


def test_the_default_prior_leaves_distant_components_their_own_variances():
    noise = np.random.default_rng(0).standard_normal(200)
    model = ps.models.mixture("y ~ 1", {"y": noise + 1e4 * (np.arange(200) % 2)})
    assert model.prior["sigma2.rate"] == pytest.approx(2, rel=0.3)
    assert not model.definition.notes


@pytest.mark.parametrize("column", ["waiting", "eruptions"])
def test_the_default_prior_is_the_same_for_any_number_of_components(column):
    one, *others = (ps.models.mixture(f"{column} ~ 1", bundled("faithful"), count).prior for count in (1, 2, 3))
    assert others == [one, one]


def test_the_default_posterior_depends_on_neither_the_terms_origin_nor_the_order_of_rows():
    frame = two_lines(1200).assign(c=0.1)
    moved = frame.assign(x=frame["x"] + 2000, w=frame["w"] - 50).iloc[::-1]
    one, other = (ps.models.mixture("y ~ x + w + c", each, switching=["Intercept", "x"]) for each in (frame, moved))
    np.testing.assert_allclose(one.theta, other.theta, rtol=1e-7)
    np.testing.assert_allclose(one.origin[0], other.origin[0], atol=1e-6)
    np.testing.assert_allclose(one.outcomes(frame[:3]).data.x, other.outcomes(moved[::-1][:3]).data.x, atol=1e-9)


@slow
def test_a_check_without_a_region_stays_where_the_prior_suits_the_data():
    found = ps.check(geyser(), "mean(mu[0]) < 60")
    region = found.surface.data.sel(hyper="mu.loc")
    assert found.data["verdict"].item() == "holds"
    assert geyser().data.y.min() < region["low"] < region["high"] < geyser().data.y.max()


@slow
def test_a_prior_of_narrow_components_is_seen_to_empty_one():
    """A broad component costs this prior over 300 in log density, and a second gains the likelihood only 61."""
    y = bundled("faithful")["waiting"] + np.random.default_rng(0).random(272)  # a narrow one would sit on ties
    model = ps.models.mixture("y ~ 1", {"y": y}, 2, {"sigma2.concentration": 80, "sigma2.rate": 1})
    fit = ps.fit(model, method="gibbs")
    assert fit.converged
    assert np.mean(fit.draws["posterior"]["weight"].values.min(-1) < 0.05) > 0.99


def test_an_exact_fit_does_not_shrink_the_default_prior():
    assert ps.models.mixture("y ~ 1", {"y": np.arange(200) % 2}).prior["sigma2.rate"] == pytest.approx(1 / 16, 0.01)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("np.sign(y) ~ 1", {"components": 3}, "only 2 distinct"),
        ("np.round(y) ~ 1", {"scale_prior": "half_normal"}, "tied values.*improper"),
        ("y ~ 1", {"components": 0}, "components must be"),
        ("y ~ 1", {"components": 2.5}, "whole number"),
        ("y ~ 1", {"scale_prior": "cauchy"}, "half_cauchy"),
        ("y ~ x", {"switching": ["z"]}, "Unknown term in switching"),
        ("y ~ x", {"switching": True}, "switching must be"),
        ("y ~ x - 1", {}, "no intercept"),
        ("y ~ x", {"switching": "none", "common_variance": True}, "Nothing differs"),
        ("y ~ x", {"switching": "none", "order": "mean"}, "share their intercept"),
        ("y ~ x", {"common_variance": True, "order": "variance"}, "share their variance"),
        ("y ~ x", {"order": "x"}, "Unknown order"),
        ("y ~ C(x)", {"switching": "all", "components": 3}, "limits are 300"),
    ],
)
def test_bad_input_is_refused(formula, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ps.models.mixture(formula, two_lines(), **options)


@slow
def test_many_overlapping_rows_go_to_hmc():
    random = np.random.default_rng(0)
    y = random.standard_normal(6000) + 2.5 * (random.random(6000) < 0.6)
    fit = ps.fit(ps.models.mixture("y ~ 1", {"y": y}), 500)
    assert fit.converged
    assert fit.data["method"] == "hmc"
    assert_within(fit.data["mean"], [0, 2.5, 1, 1, 0.4, 0.6], fit.data["sd"], errors=3.5)


@slow
def test_a_surplus_components_evidence_is_resolved():
    model = ps.models.mixture("waiting ~ 1", bundled("faithful"), 3)
    assert ps.evidence(model, precision=0.04).converged
