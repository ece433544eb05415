"""A whole analysis of the Windsor house prices."""

from pathlib import Path

import priorscope as ps

_REGION = {"beta.loc[bedrooms]": (-5000, 10000), "beta.scale[bedrooms]": (250, 5000)}
_CLAIM, _CLAIM_REGION = "P(beta[bedrooms] > 0) >= 0.95", {"beta.loc[bedrooms]": (-10000, 10000)}


def run_demo(out: Path, seed: int) -> bool:
    """Print the answers to three questions, write the report to ``out``, and say whether all of it converged."""
    houses = ps.datasets.windsor()
    model = ps.models.linear(ps.datasets.WINDSOR_FORMULA, houses, prior=ps.datasets.WINDSOR_PRIOR)
    print(f"{len(houses)} house sales in Windsor, Canada (Anglin and Gencay), under the prior of Koop's textbook.")

    print("\n1. Which priors matter?\n")
    print(jacobian := ps.sensitivity(model, seed=seed), flush=True)

    print("\n2. How far do the results move with the prior on the value of a bedroom?\n")
    statistics = ["mean(beta[bedrooms])", "mean(beta[bathrooms])"]
    print(surface := ps.manifold(model, _REGION, statistics, seed=seed), flush=True)

    print("\n3. At what prior is a bedroom no longer clearly worth something?\n")
    print(verdict := ps.check(model, _CLAIM, _CLAIM_REGION, seed=seed), flush=True)

    page = ps.report(verdict, jacobian, surface, out=out, title="Prior robustness of Windsor house prices")
    print(f"\nThe report is {page}; its figures and tables are beside it.")
    return jacobian.converged and surface.converged and verdict.converged
