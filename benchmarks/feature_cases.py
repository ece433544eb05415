"""What ``features`` times: each model under its default prior, on simulated data of two sizes.

A case is named after its model, with any variant after a comma. The models that need Python are functions of the data
here, which the command reads from this file too.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

SEED = 20270104
TERMS = "x0 + x1 + x2 + x3 + x4 + C(region)"
ROWS, PERIODS = (400, 20_000), (150, 1500)
GOODS = range(5)


class Case(NamedTuple):
    simulate: Callable  # (random, rows) -> frame
    rows: tuple[int, int]  # small and large
    model: dict | Callable  # the arguments of a built-in model, or a function of the data
    every_verb: bool = False


def persistent(random, shape, coefficient):
    series = random.standard_normal(shape)
    for at in range(1, len(series)):
        series[at] += coefficient * series[at - 1]
    return series


def survey(random, rows):
    """Correlated regressors in unlike units, groups of about twenty rows, and a response of every kind."""
    x = random.standard_normal((rows, 14)) + 0.6 * random.standard_normal((rows, 1))
    region, group = random.integers(3, size=rows), random.integers(rows // 20, size=rows)
    index, noise = 0.3 + x[:, :3] @ [0.6, -0.4, 0.2] + 0.3 * region, random.standard_normal(rows)
    effects, y = 0.5 * random.standard_normal((rows // 20, 2))[group], index + noise
    frame = pd.DataFrame(x * np.resize([1, 12, 0.05, 300], 14) + np.resize([0, 40, 1], 14)).add_prefix("x")
    return frame.assign(
        region=np.array(["east", "north", "west"])[region],
        group=group,
        y=y,
        other=0.5 * noise + x[:, 3] + random.standard_normal(rows),
        chosen=(y > 0.5) * 1,
        grade=np.digitize(y, [-0.5, 0.5, 1.4]),
        spent=y.clip(0),
        wild=index + random.standard_t(4, rows),
        lagging=index + persistent(random, rows, 0.7),
        grouped=y + effects[:, 0] + effects[:, 1] * x[:, 0],
        output=index + 0.3 * noise - random.exponential(0.3, rows // 20)[group],
        curved=y + np.sin(2 * x[:, 3]) + x[:, 4] ** 2 / 4,
        clustered=4.0 * random.choice(3, rows, p=[0.5, 0.3, 0.2]) + noise,
        growth=3 * np.exp(0.4 * x[:, 0]) + noise,
    )


def households(random, rows):
    prices, total = 0.25 * random.standard_normal((rows, len(GOODS))), 0.5 * random.standard_normal(rows)
    moves = -0.04 * prices + np.outer(total, np.linspace(-0.03, 0.03, len(GOODS)))
    moves += 0.02 * random.standard_normal(prices.shape)
    shares = pd.DataFrame(1 / len(GOODS) + moves - moves.mean(1, keepdims=True)).add_prefix("w")
    return shares.join(pd.DataFrame(np.exp(prices)).add_prefix("p")).assign(total=80 * np.exp(total))


def shelves(random, rows):
    """Long data: stores of ten weeks, in which each of four brands has a row four times in five."""
    store, week, brand = np.indices((rows // 32, 10, 4)).reshape(3, -1)
    price, own = random.normal(3, 0.5, len(store)), 0.5 * random.standard_normal((rows // 32, 2))[store]
    noise = random.standard_normal(len(store)) + 0.7 * random.standard_normal(len(store) // 4).repeat(4)
    y = 5 + 0.3 * brand - price + noise
    frame = pd.DataFrame({"store": store, "week": week, "brand": np.array(list("abcd"))[brand], "price": price})
    return frame.assign(y=y, grouped=y + own[:, 0] + own[:, 1] * (price - 3))[random.random(len(y)) < 0.8]


def two_responses(random, rows):
    """The survey, with a second binary response, and each continuous one absent from a fifth of the rows."""
    frame, lot = survey(random, rows), random.integers(5, size=rows)
    return frame.assign(
        y=frame["y"].where(lot != 0), other=frame["other"].where(lot != 1), also=(frame["other"] > 0) * 1
    )


def economy(random, rows):
    """Three series in a New Keynesian model's units, whose volatility wanders; and a series for each latent state."""
    sds = np.exp(0.1 * persistent(random, (rows, 3), 0.95))
    series = sds * random.standard_normal((rows, 3)) @ [[0.6, 0.2, 0.1], [0, 0.9, 0.2], [0, 0, 0.4]]
    for at in range(1, rows):
        series[at] += series[at - 1] @ [[0.3, 0.1, 0.1], [0, 0.6, 0.15], [-0.05, 0, 0.8]]
    walks, noise = random.standard_normal((rows, 2)).cumsum(0), random.standard_normal(rows)
    frame = pd.DataFrame(series + np.array([0.5, 3.5, 6.0]), columns=["growth", "inflation", "rate"])
    return frame.assign(
        level=0.4 * walks[:, 0] + noise,
        trend=0.3 * walks[:, 0] + 0.03 * walks[:, 1].cumsum() + noise,
        drifting=(1 + 0.08 * walks[:, 1]) * frame["growth"] + noise,
        returns=np.exp(0.12 * persistent(random, rows, 0.96)) * noise,
        cycle=2 + 0.7 * persistent(random, rows, 0.8) + 0.7 * noise,
    )


def shoppers(random, rows):
    """Ten tasks a person, each among three brands of which two are close substitutes."""
    person, task, brand = np.indices((rows // 30, 10, 3)).reshape(3, -1)
    quality, price, noise = random.standard_normal((3, len(brand)))
    tastes = [0.6, -0.8] + 0.3 * random.standard_normal((rows // 30, 2))
    noise += (brand < 2) * random.standard_normal(len(brand) // 3).repeat(3)
    utility = (tastes[person, 0] * quality + tastes[person, 1] * price + noise).reshape(-1, 3)
    chosen = (utility == utility.max(1, keepdims=True)).ravel() * 1
    columns = {"person": person, "task": task, "brand": np.array(["ash", "birch", "cedar"])[brand]}
    return pd.DataFrame(columns | {"quality": quality, "price": 20 + 4 * price, "chosen": chosen})


def exponential_growth(data):
    import jax.numpy as jnp

    import priorscope as ps

    def mean(p, x):
        return p["size"] * jnp.exp(p["rate"] * x["x0"])

    return ps.models.nonlinear_regression("growth ~ x0", data, mean, {"size": 2.0, "rate": 0.5})


def noisy_cycle(data):
    import priorscope as ps

    def system(p):
        variances = {"state_covariance": p.step**2, "noise_covariance": p.sigma**2}
        return {"design": 1.0, "transition": p.rho, "intercept": p.mean, **variances}

    priors = {"rho": ("beta", 0.7, 0.15), "mean": ("normal", 0, 5), "step": ("half_normal", 2)}
    return ps.models.state_space(system, data[["cycle"]], ["state"], priors | {"sigma": ("half_normal", 2)})


def phillips_curve(data):
    import priorscope as ps

    def equations(p, past, now, ahead, e):
        return [now.pi - 0.99 * ahead.pi - now.cost, now.cost - p.rho * past.cost - p.sigma * e.push]

    def observe(p, past, now):
        return {"inflation": p.target + 4 * now.pi}

    priors = {"rho": ("beta", 0.7, 0.1), "sigma": ("inverse_gamma", 0.1, 0.1), "target": ("normal", 3, 1)}
    priors["error"] = ("half_normal", 1)
    return ps.models.dsge(equations, observe, data, ["pi", "cost"], ["push"], priors, noise={"inflation": "error"})


def particle_cycle(data):
    import jax
    from jax.scipy.stats import norm

    import priorscope as ps

    return ps.models.nonlinear_state_space(
        lambda key, p, count: 1.2 * jax.random.normal(key, (count,)),
        lambda key, states, p, row: 0.8 * states + 0.7 * jax.random.normal(key, states.shape),
        lambda states, p, row: norm.logpdf(row, p["mean"] + states, 0.7),
        data["cycle"].to_numpy(),
        log_prior=lambda p, hypers: norm.logpdf(p["mean"], hypers["mean.loc"], hypers["mean.scale"]),
        init={"mean": 2.0},
        prior={"mean.loc": 0.0, "mean.scale": 3.0},
        observe=lambda key, states, p, row: p["mean"] + states + 0.7 * jax.random.normal(key, states.shape),
    )


def numpyro_counts(data):
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    import priorscope as ps

    def counts(x, y=None):
        level = numpyro.sample("level", dist.Normal(0, 2))
        slope = numpyro.sample("slope", dist.StudentT(4, jnp.zeros(2), jnp.ones(2)))
        numpyro.sample("y", dist.Poisson(jnp.exp(level + x @ slope)), obs=y)

    return ps.from_numpyro(counts, (data[["x0", "other"]].to_numpy(),), {"y": data["grade"].to_numpy()})


def jax_regression(data):
    import jax
    from jax.scipy import stats
    from numpyro.distributions import constraints

    import priorscope as ps

    def log_prior(p, hypers):
        slopes = stats.norm.logpdf(p["beta"], hypers["beta.loc"], hypers["beta.scale"])
        return slopes.sum() + stats.expon.logpdf(p["sigma"], scale=hypers["sigma.scale"])

    return ps.Model(
        log_prior,
        lambda p, data: stats.logistic.logpdf(data["y"], data["x"] @ p["beta"], p["sigma"]),
        {"beta": np.zeros(3), "sigma": 1.0},
        {"beta.loc": np.zeros(3), "beta.scale": np.ones(3), "sigma.scale": 1.0},
        {"x": data.assign(one=1.0)[["one", "x0", "other"]].to_numpy(), "y": data["wild"].to_numpy()},
        {"sigma": constraints.positive},
        simulate=lambda key, p, data: {
            "y": data["x"] @ p["beta"] + p["sigma"] * jax.random.logistic(key, data["x"].shape[:1])
        },
    )


def regression(response, terms=TERMS, **arguments):
    return Case(survey, ROWS, {"formula": f"{response} ~ {terms}", **arguments})


CHOICE = {"formula": "chosen ~ quality + price", "alternative": "brand"}
MACRO = ["growth", "inflation", "rate"]
CASES = {
    "linear": regression("y")._replace(every_verb=True),
    "NumPyro": Case(survey, ROWS, numpyro_counts, every_verb=True),
    "JAX": Case(survey, ROWS, jax_regression),
    "linear, Student": regression("wild", errors="student"),
    "linear, AR": regression("lagging", ar=2),
    "linear, SSVS": regression("y", coefficient_prior="ssvs"),
    "linear, correlated": regression("y", coefficient_prior="correlated"),
    "nonlinear_regression": Case(survey, ROWS, exponential_growth),
    "probit": regression("chosen"),
    "logit": regression("chosen"),
    "ordered_probit": regression("grade"),
    "multinomial_probit": Case(shoppers, (600, 6000), CHOICE | {"task": ["person", "task"]}),
    "multinomial_probit, hierarchical": Case(shoppers, (600, 3000), CHOICE | {"task": "task", "unit": "person"}),
    "tobit": regression("spent"),
    "quantile_regression": regression("wild", quantiles=0.25),
    "panel": regression("grouped", group="group"),
    "panel, coefficients": regression("grouped", "x0", group="group", effects="coefficients"),
    "frontier": regression("output", group="group"),
    "additive": regression("curved", "x0 + x1 + x2", smooth=["x3", "x4"]),
    "mixture": regression("clustered", "1", components=3),
    "bma": regression("y", " + ".join(f"x{at}" for at in range(14))),
    "sur": Case(survey, ROWS, {"formulas": [f"y ~ {TERMS}", "other ~ x0 + x3"]}),
    "sur, absent": Case(two_responses, ROWS, {"formulas": [f"y ~ {TERMS}", "other ~ x0 + x3"], "missing": "absent"}),
    "multivariate_regression": Case(
        shelves, ROWS, {"formula": "y ~ C(brand) + price", "unit": ["store", "week"], "dimension": "brand"}
    ),
    "hierarchical_regression": Case(
        shelves, (400, 6400), {"formula": "grouped ~ price", "unit": "store", "occasion": "week", "dimension": "brand"}
    ),
    "multivariate_probit": Case(two_responses, (400, 2000), {"formulas": ["chosen ~ x0 + x1", "also ~ x0 + x3"]}),
    "demand": Case(
        households,
        ROWS,
        {"shares": [f"w{at}" for at in GOODS], "prices": [f"p{at}" for at in GOODS], "expenditure": "total"},
    ),
    "bvar": Case(economy, PERIODS, {"series": MACRO}),
    "local_level": Case(economy, PERIODS, {"series": "level"}),
    "local_linear_trend": Case(economy, PERIODS, {"series": "trend"}),
    "tvp_regression": Case(economy, PERIODS, {"formula": "drifting ~ growth"}),
    "tvp_regression, correlated": Case(economy, PERIODS, {"formula": "drifting ~ growth", "correlated": True}),
    "state_space": Case(economy, PERIODS, noisy_cycle),
    "stochastic_volatility": Case(economy, PERIODS, {"series": "returns"}),
    "var_sv": Case(economy, (120, 400), {"series": MACRO, "lags": 1}),
    "tvp_var": Case(economy, (120, 400), {"series": MACRO[1:], "lags": 1}),
    "dsge": Case(economy, (80, 800), phillips_curve),
    "new_keynesian": Case(economy, (80, 240), {name: name for name in MACRO}),
    "nonlinear_state_space": Case(economy, (30, 150), particle_cycle),
}


def model_name(case):
    return case.partition(",")[0]


def simulate(case, size):
    return CASES[case].simulate(np.random.default_rng(SEED), CASES[case].rows[size == "large"])


def build(case, data):
    import priorscope as ps

    model = CASES[case].model
    return model(data) if callable(model) else getattr(ps.models, model_name(case))(data=data, **model)
