"""Stavrakoudis's stylised DSGE model, a persistent shock seen through noise, over the prior on its persistence.

    python experiments/dsge_prior.py --out dsge

The data are the text's own. It fits one prior, Beta(5, 2), and advises a sensitivity check.
"""

from lecture_data import noisy_autoregression
from scipy import stats
from script_tools import arguments, estimates, write_surface, write_table

import priorscope as ps

PERSISTENCE = stats.beta(5, 2)
PRINTED = {  # by its chain in R, and by that in Python
    "mean(rho)": (0.788, 0.792),
    "quantile(rho, 0.025)": (0.695, 0.700),
    "quantile(rho, 0.975)": (0.870, 0.877),
    "mean(sigma)": (0.999, 0.998),
    "quantile(sigma, 0.025)": (0.876, 0.874),
    "quantile(sigma, 0.975)": (1.128, 1.135),
}


def equations(p, past, now, ahead, e):
    return [now.technology - p.rho * past.technology - p.sigma * e.shock]


def observe(p, past, now):
    return {"y": now.technology}


def main():
    options = arguments(__doc__, "a coarser surface")
    priors = {"rho": ("beta", PERSISTENCE.mean(), PERSISTENCE.std()), "sigma": ("half_normal", 1)}
    model = ps.models.dsge(
        equations, observe, noisy_autoregression(), ["technology"], ["shock"], priors, noise={"y": 0.5}
    )
    table = estimates(ps.sensitivity(model, list(PRINTED), draws=16384))
    table[["printed", "printed_python"]] = list(PRINTED.values())
    write_table(options.out, "posterior", table)
    region = {"rho.mean": (0.5, 0.9), "rho.sd": (0.03, 0.2)}
    surface = ps.manifold(model, region, ["mean(rho)", "mean(sigma)"], 0.1 if options.quick else 0.02)
    write_surface(options.out, "surface", surface)


if __name__ == "__main__":
    main()
