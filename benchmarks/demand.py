"""B3: the demand application, against NUTS refits at Sobol points with a plain Gaussian process."""

import harness
import numpy as np
import supermarket

TOLERANCE, TIMED_FITS, MOST_FITS = 0.02, 4, 2048
LOW, HIGH = np.array(list(supermarket.REGION.values())).T
PROBES = np.random.default_rng(1).random((200, 5))


def priors(cube):
    return dict(zip(supermarket.REGION, (LOW + (HIGH - LOW) * cube).T, strict=True))


def build():
    import priorscope as ps

    return ps.models.demand(supermarket.simulate(), **supermarket.COLUMNS, prior=supermarket.EXPERT_PRIOR)


def truth(cube):
    """Values and posterior sds, from direct fits with a Monte Carlo error under a tenth of the tolerance."""
    import priorscope as ps

    swept = ps.sweep(build(), priors(cube), supermarket.STATISTICS, precision=TOLERANCE / 10, seed=1).data
    return swept["value"].values, swept["unit"].values


def error(predicted, exact):
    """The root-mean-square error of the worst statistic."""
    return float(np.sqrt(np.mean(((predicted - exact[0]) / exact[1]) ** 2, axis=0)).max())


def ours():
    import priorscope as ps

    model = build()

    def analyse():
        elasticities = ["mean(price_elasticity)", "mean(expenditure_elasticity)"]
        ps.sensitivity(model, elasticities)
        ps.explore(model, elasticities)
        # The paper's own region stands in for the explored one, so that both sides emulate the same surface.
        surface = ps.manifold(model, supermarket.REGION, supermarket.STATISTICS, TOLERANCE)
        surface.range()
        return surface

    surface = analyse()
    yield {"fits": surface.data.sizes["point"]}
    predicted = surface.predict(priors(PROBES))["value"].values
    yield {"warm": harness.timed(analyse)[0], "error": error(predicted, truth(PROBES))}


def fits_needed():
    """The fewest Sobol points, in steps of √2, at which a plain process on refit-sized noise meets the tolerance."""
    from refits import DRAWS
    from scipy.stats import qmc

    from priorscope.emulators.calibrated import Calibrated
    from priorscope.emulators.observations import Observations

    design, exact, random = qmc.Sobol(5, rng=0).random(MOST_FITS), truth(PROBES), np.random.default_rng(0)
    values, noise = np.empty((0, 5)), np.empty((0, 5))
    for count in np.geomspace(16, MOST_FITS, 15).round().astype(int).tolist():
        value, sd = truth(design[len(values) : count])
        values, noise = np.vstack([values, random.normal(value, sd / DRAWS**0.5)]), np.vstack([noise, sd**2 / DRAWS])
        observed = (Observations(design[:count], values[:, [at]], noise[:, at, None, None]) for at in range(5))
        predicted = [Calibrated.fit(each, None, np.zeros(0)).predict(PROBES)[0] for each in observed]
        if (miss := error(np.column_stack(predicted), exact)) <= TOLERANCE:
            break
    yield {"fits": count, "error": miss}


def baseline():
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from refits import refitter

    upper, slots = np.triu_indices(4), np.zeros((4, 4), int)
    slots[upper] = slots.T[upper] = np.arange(10)

    def model(shares, x, loc, scale):
        free = numpyro.sample("free", dist.Normal(loc, scale))
        sigma = numpyro.sample("Sigma", dist.InverseWishart(4.0, jnp.eye(4)))
        means = x @ jnp.vstack([free[:4], free[4 + slots], free[14:]])
        numpyro.sample("shares", dist.MultivariateNormal(means, sigma), obs=shares)

    frame, expert = supermarket.simulate(), supermarket.EXPERT_PRIOR
    shares, log_prices = frame[supermarket.GOODS].to_numpy(), np.log(frame[supermarket.COLUMNS["prices"]].to_numpy())
    real = np.log(frame["spending"]) - np.sum(shares * log_prices, axis=1)
    x = np.column_stack([np.ones(len(frame)), log_prices[:, :4] - log_prices[:, 4:], real])
    loc, scale = (
        np.hstack([expert[f"alpha.{name}"], expert[f"gamma.{name}"][upper], expert[f"beta.{name}"]])
        for name in ("loc", "scale")
    )
    locs = np.tile(loc, (TIMED_FITS, 1))
    locs[:, [5, 8, 10, 14, 16]] = LOW + (HIGH - LOW) * PROBES[:TIMED_FITS]
    # With XLA's YNNPACK products, this program leaks 400 MB a second (jaxlib 0.12.2).
    plain_products = {"xla_cpu_experimental_ynn_fusion_type": ""}
    refits = refitter(model, lambda draws: draws["free"].mean(0), compiler_options=plain_products)
    arguments = [(shares[:, :4], x, each, scale) for each in locs]
    refits(arguments)
    yield {}
    yield {"per fit": harness.timed(lambda: refits(arguments))[0] / TIMED_FITS}


def main():
    mine, needed, timed = (harness.in_process("demand", name) for name in ("ours", "fits_needed", "baseline"))
    theirs = needed | {
        "whole": timed["whole"] + (needed["fits"] - TIMED_FITS) * timed["per fit"],
        "warm": needed["fits"] * timed["per fit"],
        "peak": timed["peak"],
    }
    name = f"NUTS and a plain GP, extrapolated from {TIMED_FITS} fits"
    harness.show("B3: demand, five dimensions", harness.compare("demand", mine, theirs, name))
