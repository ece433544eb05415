"""Stavrakoudis's growth regressions: inclusion probabilities at g = n, and over g and the expected model size.

    python experiments/growth_inclusion.py growth_fls.csv --out growth

The file is the data of Fernández, Ley and Steel, as ``datafls`` in the R package BMS.
"""

import pandas as pd
from script_tools import arguments, estimates, write_surface, write_table

import priorscope as ps

PRINTED = {
    "GDP60": 0.99996055,
    "Confucian": 0.99929076,
    "LifeExp": 0.98864171,
    "EquipInv": 0.98260670,
    "YrsOpen": 0.91360519,
    "Muslim": 0.89055569,
    "SubSahara": 0.77950946,
    "Mining": 0.77445031,
    "Protestants": 0.62593779,
    "RuleofLaw": 0.56940529,
    "NequipInv": 0.50203180,
    "PrScEnroll": 0.38798526,
    "Buddha": 0.29128525,
    "RFEXDist": 0.25956651,
    "LatAmerica": 0.21796824,
}
G_RANGE = (10, 10_000)


def main():
    options = arguments(__doc__, "a coarser surface", data="growth_fls.csv")
    model = ps.models.bma(f"y ~ {' + '.join(PRINTED)}", pd.read_csv(options.data))
    labels = [f"mean(included[{name}])" for name in PRINTED]
    table = estimates(ps.sensitivity(model, labels)).assign(printed=PRINTED.values())
    # The benchmark prior, g = K², which the text sets as an exercise.
    table["benchmark"] = ps.sweep(model, {"g": [len(PRINTED) ** 2]}, labels).data["value"].values[0]
    write_table(options.out, "inclusion", table)

    check = ps.check(model, [f"{label} > 0.5" for label in labels], {"g": G_RANGE}, bayes_factors=False)
    write_table(options.out, "flips", check.flips.rename_axis("claim").assign(ok=check.converged))
    best = ps.empirical_bayes(model, {"g": G_RANGE})
    print(best, end="\n\n")

    region, doubtful = {"g": G_RANGE, "model_size": (2, 12)}, labels[3:12]
    surface = ps.manifold(model, region, doubtful, 0.1 if options.quick else 0.02)
    write_surface(options.out, "surface", surface, levels=dict.fromkeys(doubtful, (0.5,)))


if __name__ == "__main__":
    main()
