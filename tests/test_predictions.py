"""``compare``, predictions and predictive checks."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import zoo
from scipy import signal, special, stats
from zoo import assert_within

import priorscope as ps
from priorscope.engine.drawwise import draw_prior

HOUSE = pd.DataFrame({"lotsize": [5000], "bedrooms": [2], "bathrooms": [2], "stories": [1]})
KOOPS_PREDICTIVE = stats.t(551, 70468.394, 3.32657694e8**0.5)


def small_frame(outlier=False):
    random = np.random.default_rng(0)
    x = np.append(random.standard_normal(29), 6.0 if outlier else 0.5)
    return pd.DataFrame({"x": x, "y": 1 + x + random.standard_normal(30) - 12 * outlier * (x == 6)})


def conjugate(formula, frame):
    prior = {"beta.loc": 0, "beta.scale": 3, "sigma2.concentration": 2, "sigma2.rate": 2}
    return ps.models.linear(formula, frame, prior, conjugate=True)


def exact_log_evidence(frame, columns):
    x = frame.assign(one=1.0)[columns].to_numpy()
    return stats.multivariate_t.logpdf(frame["y"], shape=np.eye(len(x)) + 9 * x @ x.T, df=4)


@pytest.mark.parametrize("outlier", [False, True])
def test_loo_against_exact_refits(outlier):
    frame = small_frame(outlier)
    models, terms = {"line": conjugate("y ~ x", frame), "level": conjugate("y ~ 1", frame)}, [["one", "x"], ["one"]]
    result = ps.compare(models)
    loo = result.data.sel(criterion="loo")
    exact = np.array(
        [
            [exact_log_evidence(frame, each) - exact_log_evidence(frame.drop(at), each) for at in frame.index]
            for each in terms
        ]
    )
    assert result.converged
    assert_within(loo["elpd"], exact.sum(1), loo["elpd_mcse"])
    assert loo["refitted"].values[0].tolist() == [False] * 29 + [outlier]
    np.testing.assert_allclose(loo["difference_se"].max(), np.std(exact[0] - exact[1], ddof=1) * 30**0.5, rtol=0.03)
    np.testing.assert_allclose(loo["probability"], special.softmax([exact_log_evidence(frame, each) for each in terms]))


def test_criteria_against_their_definitions():
    frame = small_frame()
    fits = {"line": ps.fit(conjugate("y ~ x", frame[:20])), "level": ps.fit(conjugate("y ~ 1", frame[:20]))}
    found = ps.compare(fits, heldout=frame[20:]).data.sel(model="line")
    draws = fits["line"].extended("log_likelihood").draws
    beta, sigma2 = draws["posterior"]["beta"].values.reshape(-1, 2), draws["posterior"]["sigma2"].values.reshape(-1, 1)
    x, y = frame["x"].values[:20], frame["y"].values[:20]
    terms = stats.norm.logpdf(y, beta[:, :1] + beta[:, 1:] * x, sigma2**0.5)
    plugged = stats.norm.logpdf(y, beta.mean(0) @ [np.ones(20), x], sigma2.mean() ** 0.5).sum()
    np.testing.assert_allclose(draws["log_likelihood"]["y"].values.reshape(-1, 20), terms)
    waic = np.sum(np.log(np.exp(terms).mean(0)) - terms.var(0, ddof=1))
    np.testing.assert_allclose(
        found["deviance"].sel(criterion=["waic", "dic"]), [-2 * waic, 2 * plugged - 4 * terms.sum(1).mean()]
    )

    known, score = exact_log_evidence(frame[:20], ["one", "x"]), found.sel(criterion="heldout")
    exact = sum(exact_log_evidence(frame.iloc[[*range(20), at]], ["one", "x"]) - known for at in range(20, 30))
    assert_within(score["elpd"], exact, score["elpd_mcse"])


def test_koops_odds_and_averaged_predictions():
    result = ps.compare(zoo.rivals()).data.sel(model="small", against="full")
    assert_within(result["log_bayes_factor"], np.log(0.177806), result["log_bayes_factor_mcse"], errors=3)
    row, chance = np.array([1, 5000, 2, 2, 1]), 1 / 1.177806
    mean = chance * zoo.exact_windsor().mean @ row + (1 - chance) * zoo.exact_small().mean @ np.delete(row, 2)
    averaged = ps.predict(zoo.rivals(), HOUSE).data
    assert_within(averaged["mean"], mean, averaged["mcse"])
    assert averaged["mcse"] < 50


def test_koops_predictive_as_draws_and_as_a_quantity():
    draws = ps.predict(zoo.windsor_conjugate(), HOUSE).data["predictions"].values[:, 0]
    assert stats.kstest(draws, KOOPS_PREDICTIVE.cdf).pvalue > 1e-4
    statistics = ["mean(prediction_mean[0])", "sd(prediction[0])", "P(prediction[0] > 90000)"]
    found = ps.sweep(zoo.windsor_conjugate().with_prediction(HOUSE), {"sigma2.rate": [6.25e7]}, statistics).data
    truth = [KOOPS_PREDICTIVE.mean(), KOOPS_PREDICTIVE.std(), KOOPS_PREDICTIVE.sf(90000)]
    assert_within(found["value"][0], truth, found["mcse"][0], rounding=5e-4)


def test_a_numpyro_model_predicts_at_new_arguments():
    x = zoo.windsor_arrays()[0][:3]
    found = ps.predict(zoo.windsor_numpyro(), {"x": x}).data
    assert "observed" not in found
    assert_within(found["mean"], x @ zoo.exact_windsor().mean, found["mcse"])
    with pytest.raises(ValueError, match="Did you mean 'scale'"):
        ps.predict(zoo.windsor_numpyro(), {"scal": 1.0})


def test_new_rows_are_encoded_as_the_first_were():
    houses = ps.datasets.windsor()
    model = ps.models.linear("np.log(price) ~ scale(lotsize) + C(stories) + aircon", houses)
    own, new = model.outcomes(), model.outcomes(houses.loc[[7, 3]])
    np.testing.assert_allclose(new.data.x, own.data.x[[7, 3]])
    assert new.blocks[0].labels() == ["np.log(price)[7]", "np.log(price)[3]"]
    with pytest.raises(ValueError, match="categories outside"):
        model.outcomes(houses[:2].assign(stories=9))
    with pytest.raises(ValueError, match="Unknown column 'lotsize'"):
        model.outcomes(houses.drop(columns="lotsize"))


def test_predictive_p_values_are_exact_for_a_normal_mean():
    """One observation of 2: the prior predictive is Normal(0, √2), and the posterior one Normal(1, √1.5)."""
    model = zoo.one_observation(dist.Normal, 2.0)
    before = ps.predictive_check(model, prior=True).data
    after = ps.predictive_check(model, {"y": float, "residual": lambda y, parameters: y - parameters["theta"]}).data
    assert_within(before["p_value"], stats.norm.sf(2, 0, 2**0.5), before["mcse"])
    assert_within(after["p_value"], stats.norm.sf(2, 1, 1.5**0.5), after["mcse"])


def test_a_check_finds_the_skew_in_house_prices():
    extreme = ps.predictive_check(zoo.windsor()).summary()["extreme"]
    assert extreme["skewness(price)"]
    assert not extreme[["mean(price)", "sd(price)"]].any()


@pytest.mark.slow
def test_a_model_from_functions_simulates_and_samples_its_prior():
    model = ps.Model(
        lambda parameters, hypers: dist.Gamma(3.0, hypers["rate"]).log_prob(parameters["mean"]),
        lambda parameters, data: dist.Poisson(parameters["mean"] * data["days"]).log_prob(data["count"]),
        {"mean": 1.0},
        {"rate": 2.0},
        {"days": np.array([1.0, 2.0]), "count": np.array([0, 5])},
        {"mean": dist.constraints.positive},
        simulate=lambda key, parameters, data: {"count": jax.random.poisson(key, parameters["mean"] * data["days"])},
    )
    for prior, rate in ((True, 3 / 2), (False, 8 / 5)):
        found = ps.predict(model, {"days": [10.0]}, prior=prior).data
        assert_within(found["mean"], 10 * rate, found["mcse"])


@pytest.mark.parametrize("make", [zoo.windsor_conjugate, zoo.zellner, zoo.eight_schools])
def test_prior_draws_follow_the_prior(make):
    """Stein's identities hold only for draws of the density itself."""
    model = make()
    z = draw_prior(model, 20_000, 0)
    with jax.enable_x64(True):
        slope = jax.grad(lambda z: model.density.evaluate(z, *model.origin[1:]).log_prior)
        gradient = np.asarray(jax.jit(jax.vmap(slope))(z))
    spread = np.median(np.abs(z - np.median(z, 0)), 0)
    field = np.tanh((z - np.median(z, 0)) / spread)
    series = field * gradient + (1 - field**2) / spread
    assert_within(series.mean(0), 0, series.std(0) / len(z) ** 0.5)


def test_a_fit_plots_its_autocorrelations():
    fit = ps.fit(zoo.windsor())
    # An AR(1) in place of the draws, whose autocorrelations are known.
    chains = signal.lfilter([1], [1, -0.7], np.random.default_rng(0).standard_normal((4, 1000)))
    fit.draws["posterior"]["sigma2"].values[:] = chains
    (axes,) = fit.plot("autocorrelation", "sigma2").axes
    assert_within([bar.get_height() for bar in axes.containers[0]], 0.7 ** np.arange(1, 41), np.sqrt(3 / 4000))


def test_a_fit_plots_its_prior(tmp_path):
    fit = ps.load(
        ps.fit(zoo.windsor()).extended("prior", "prior_predictive", "observed_data").save(tmp_path / "fit.nc")
    )
    assert fit.draws["prior_predictive"]["price"].shape == (4, 1000, 546)
    assert [axes.get_title("left") for axes in fit.plot("prior", ["sigma2"]).axes] == ["sigma2"]


def test_an_improper_prior_still_gets_its_loo():
    def flat(y):
        numpyro.sample(
            "y", dist.Normal(numpyro.sample("mu", dist.ImproperUniform(dist.constraints.real, (), ()))), obs=y
        )

    model = ps.from_numpyro(flat, (small_frame()["y"].to_numpy(),))
    result = ps.compare({"flat": model, "level": conjugate("y ~ 1", small_frame())})
    assert result.data["probability"].isnull().all()
    assert np.isfinite(result.data["elpd"]).all()
    assert "no Bayes factors. flat: The prior of 'mu' is improper" in str(result)


def test_an_outcome_that_feeds_another_is_averaged_over():
    def chain(x, w=None, y=None):
        first = numpyro.sample("w", dist.Normal(numpyro.sample("a", dist.Normal()) * x), obs=w)
        numpyro.sample("y", dist.Normal(2 * first), obs=None if y is None else jax.numpy.log(y))

    frame = small_frame()
    model = ps.from_numpyro(chain, (frame["x"].to_numpy(), frame["y"].to_numpy(), np.exp(frame["y"].to_numpy())))
    found = ps.predict(model, pd.DataFrame({"x": [0.0]})).data
    assert found["outcome"].values.tolist() == ["w[0]", "y[0]"]
    assert "observed" not in found
    assert_within(found["mean"], 0, found["mcse"])


def test_two_predictions_have_their_own_noise():
    model = zoo.windsor_conjugate().with_prediction(HOUSE, "one").with_prediction(HOUSE, "other")
    posterior = ps.fit(model).draws["posterior"]
    assert abs(np.corrcoef(posterior["one"].values.ravel(), posterior["other"].values.ravel())[0, 1]) < 0.08


def test_a_prediction_has_derivatives_in_a_bound():
    """Under Uniform(0, 1) and y = 3, the posterior mean moves with the upper bound at 0.79679."""
    result = ps.sensitivity(zoo.uniform_prior().with_prediction({}), "mean(prediction)", hypers="theta.high")
    zoo.assert_derivative(result, "mean(prediction)", "theta.high", 0.79679, at_most=0.03)


def test_averaged_outcomes_are_matched_by_label():
    frame = small_frame()
    alone = ps.predict(conjugate("y ~ x", frame)).data
    both = ps.predict({"one": conjugate("y ~ x", frame), "other": conjugate("y ~ x", frame.sort_values("x"))}).data
    assert_within(both["mean"], alone["mean"].values, np.hypot(both["mcse"], alone["mcse"]))
    with pytest.raises(ValueError, match="cannot be matched"):
        ps.predict(
            {"one": conjugate("y ~ x", frame), "other": conjugate("y ~ x", frame.sort_values("x", ignore_index=True))}
        )


def test_masks_and_events_are_not_taken_for_observations():
    def level(y, kept=True, events=0):
        law = dist.Normal(numpyro.sample("mu", dist.Normal())).expand(y.shape)
        numpyro.sample("y", law.mask(kept).to_event(events), obs=y)

    y = np.arange(6.0)
    whole, masked, joint = (ps.from_numpyro(level, args) for args in ((y,), (y, y > 1), (y, True, 1)))
    np.testing.assert_array_equal(masked.outcomes().observed, [np.nan, np.nan, 2, 3, 4, 5])
    with pytest.raises(ValueError, match="6 and 4 of them"):
        ps.compare({"whole": whole, "masked": masked})
    with pytest.raises(ValueError, match="one event"):
        joint.outcomes().law.require("log_terms")


def test_a_demand_system_predicts_every_share():
    draws = ps.predict(zoo.demand(), zoo.households()[:2], draws=400).data["predictions"].values
    np.testing.assert_allclose(draws.reshape(-1, 3, 2).sum(1), 1)
