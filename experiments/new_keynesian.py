"""The New Keynesian model of Herbst and Schorfheide, to which Stavrakoudis points: how much of it is the prior's?

    python experiments/new_keynesian.py us_nk_herbst_schorfheide.csv --out nk

The file has their 80 quarters, in the columns ygr, infl and int. Their posterior means, which we know second-hand, do
not follow from their stated prior. They come close once the priors of the three shocks' sds change places.
"""

import pandas as pd
from script_tools import arguments, estimates, write_surface, write_table

import priorscope as ps

PRINTED = {
    "tau": 2.83,
    "kappa": 0.78,
    "psi1": 1.8,
    "psi2": 0.63,
    "r_A": 0.42,
    "pi_A": 3.3,
    "gamma_Q": 0.52,
    "rho_R": 0.77,
    "rho_g": 0.98,
    "rho_z": 0.88,
    "sigma_R": 0.22,
    "sigma_g": 0.71,
    "sigma_z": 0.31,
}
PRIORS = {"stated": {}, "exchanged": {"sigma_R.scale": 0.5, "sigma_g.scale": 0.4, "sigma_z.scale": 1.0}}


def main():
    options = arguments(__doc__, "fewer draws, and no surface", data="us_nk_herbst_schorfheide.csv")
    model = ps.models.new_keynesian(pd.read_csv(options.data), "ygr", "infl", "int")
    statistics, tables = [f"mean({name})" for name in PRINTED], {}
    for name, prior in PRIORS.items():
        found = ps.sensitivity(model.with_prior(prior), statistics, draws=2048 if options.quick else 4096)
        tables[name] = estimates(found).assign(printed=PRINTED.values(), unit=found.data["unit"].values)
        found.plot().savefig(options.out / f"jacobian_{name}.png")
    write_table(options.out, "posteriors", pd.concat(tables, names=["prior"]))
    if not options.quick:
        region = {"psi1.mean": (1.2, 2.2), "sigma_z.scale": (0.25, 1)}
        write_surface(options.out, "surface", ps.manifold(model, region, ["mean(psi1)", "mean(sigma_z)"], 0.05))


if __name__ == "__main__":
    main()
