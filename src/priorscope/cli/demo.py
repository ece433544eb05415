"""A whole analysis of the Windsor house prices."""

from pathlib import Path

import priorscope as ps

_REGION = {"beta.loc[bedrooms]": (-5000, 10000), "beta.scale[bedrooms]": (250, 5000)}


def run_demo(out: Path, seed: int) -> None:
    """Print which priors matter and how far the results move; write figures and results to ``out``."""
    houses = ps.datasets.windsor()
    model = ps.models.linear(ps.datasets.WINDSOR_FORMULA, houses, prior=ps.datasets.WINDSOR_PRIOR)
    print(f"{len(houses)} house sales in Windsor, Canada (Anglin and Gencay), under the prior of Koop's textbook.")

    print("\n1. Which priors matter?\n")
    jacobian = ps.sensitivity(model, seed=seed)
    print(jacobian, flush=True)

    print("\n2. How far do the results move with the prior on the value of a bedroom?\n")
    surface = ps.manifold(
        model, _REGION, ["mean(beta[bedrooms])", "mean(beta[bathrooms])", "mean(beta[stories])"], seed=seed
    )
    print(surface, flush=True)

    figures = {
        "jacobian.png": jacobian.plot(),
        "manifold.png": surface.plot(),
        "surface.png": surface.plot("surface", "mean(beta[bedrooms])"),
    }
    for name, figure in figures.items():
        figure.savefig(out / name)
    written = [*figures, jacobian.save(out / "sensitivity.nc").name, surface.save(out / "manifold.nc").name]
    print(f"\nWrote {', '.join(written)} to {out}")
