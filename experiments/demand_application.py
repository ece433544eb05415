"""The steps of Jacobi et al.'s application, for any demand system under an expert's prior."""

import itertools

import numpy as np
import pandas as pd

import priorscope as ps

COEFFICIENTS = ("alpha", "gamma", "beta")
HYPERS = [f"{name}.{argument}" for argument in ("loc", "scale") for name in COEFFICIENTS]
KEPT = 5  # hyperparameters and elasticities, as in the paper
QUICK = "confidence up to 0.6, two steps, and fewer figures"


class Application:
    """Each step prints its result, and writes its tables and figures. ``prior_at(c)`` is the prior at confidence c."""

    def __init__(self, model, prior_at, goods, options):
        self.model, self.prior_at, self.out, self.quick = model, prior_at, options.out, options.quick
        self.cross = [f"mean(price_elasticity[{i},{j}])" for i, j in itertools.permutations(goods, 2)]
        # The values at which a good changes its class: complement or substitute, elastic or not, luxury or necessity.
        self.references = dict.fromkeys(self.cross, 0.0)
        self.references |= {f"mean(price_elasticity[{good},{good}])": -1.0 for good in goods}
        self.references |= {f"mean(expenditure_elasticity[{good}])": 1.0 for good in goods}
        self.statistics = list(self.references)

    def run(self):
        """Every step, with the region and the surfaces chosen along the trajectory."""
        self._map("jacobian", local := ps.sensitivity(self.model, self.statistics, hypers=HYPERS))
        print(local, end="\n\n")
        self.expert = local.data["baseline"].to_series()
        self.spectrum()
        paths = self.trajectory()
        self.ranges("manifold", paths.region, paths.aggregate.sensitive().index[:KEPT].tolist())
        # Each leading prior sd with its own mean, for the elasticity that it moves most.
        leading = paths.aggregate.influential().filter(like=".scale", axis=0)[: 1 if self.quick else 3]
        for at, (scale, statistic) in enumerate(leading["statistic"].items(), 1):
            mean = scale.replace(".scale", ".loc")
            limits = self.expert[mean] + self.expert[scale] * np.array([-3, 3])
            self.surface(f"surface_{at}", statistic, {mean: limits} | self.loosened(scale))

    def spectrum(self):
        """Figures 7, 9 and 10."""
        limits = (0.1, 0.6 if self.quick else 0.9)
        result = ps.spectrum(self.model, self.prior_at, self.statistics, limits=limits, name="confidence")
        self._keep("spectrum", result, plot=False)
        panels = {"own": [label for label in self.statistics if label not in self.cross], "cross": self.cross}
        for name, labels in list(panels.items())[: 1 if self.quick else 2]:
            result.plot(statistics=labels, levels=self.references).savefig(self.out / f"spectrum_{name}.png")
        result.turning_points(self.references).to_csv(self.out / "turning_points.csv", index=False)
        ends = result.predict({"confidence": [limits[0], 0.5, limits[1]]})
        ends = ends.assign_coords(point=ends["priors"].values[:, 0]).rename(point="confidence")
        ends[["value", "se", "resolved"]].to_dataframe().to_csv(self.out / "elasticities.csv")

    def trajectory(self):
        """Figure 11 and Table 1."""
        paths = ps.explore(self.model, self.statistics, 2 if self.quick else 5, hypers=HYPERS, axes=KEPT)
        self._keep("trajectory", paths)
        self._map("aggregate", paths.aggregate)
        largest = abs(_in_papers_units(paths.data, paths.data["priors"])).max(["statistic", "hyper"])
        norms = pd.DataFrame({"scaled": paths.data["max_norm"].to_series(), "paper's units": largest.to_series()})
        norms.to_csv(self.out / "max_norms.csv")
        box = paths.data[["low", "high"]].to_pandas()
        box.assign(expert=self.expert).to_csv(self.out / "region.csv")
        return paths

    def ranges(self, name, region, statistics):
        """Table 2."""
        result = ps.manifold(self.model, region, statistics)
        self._keep(name, result)
        result.range().drop_dims("hyper").to_pandas().to_csv(self.out / f"{name}_ranges.csv")

    def surface(self, name, statistic, region):
        """A panel of Figure 12."""
        result = ps.manifold(self.model, region, statistic, max_fits=400)
        self._keep(name, result, plot=False)
        result.plot("surface").savefig(self.out / f"{name}.png")

    def loosened(self, *scales):
        """Each prior sd from the expert's own up to ten times that."""
        return {label: (self.expert[label], 10 * self.expert[label]) for label in scales}

    def _keep(self, name, result, *, plot=True):
        print(result, end="\n\n", flush=True)
        result.save(self.out / f"{name}.nc")
        if plot:
            result.plot().savefig(self.out / f"{name}.png")

    def _map(self, name, result):
        """Figure 8: a map for the prior means and one for the sds, and the absolute sums by which the paper ranks."""
        data = result.data
        result.save(self.out / f"{name}.nc")
        for argument in ("loc", "scale"):
            part = data.isel(hyper=data["hyper"].str.contains(f".{argument}", regex=False))
            ps.Sensitivity(part).plot(top=len(self.statistics)).savefig(self.out / f"{name}_{argument}.png")
        data[["jacobian", "jacobian_mcse", "scaled", "scaled_mcse"]].to_dataframe().to_csv(self.out / f"{name}.csv")
        priors = data["baseline"].sel(baseline_hyper=data["hyper"]).drop_vars("baseline_hyper")
        sizes = abs(data[["scaled"]].assign({"paper's units": _in_papers_units(data, priors)}))
        sizes.sum("statistic").to_pandas().to_csv(self.out / f"{name}_by_hyper.csv")
        sizes.sum("hyper").to_pandas().to_csv(self.out / f"{name}_by_statistic.csv")


def _in_papers_units(data, priors):
    """Derivatives per unit of a prior mean, and per unit of a prior variance's log."""
    return data["jacobian"] * (priors / 2).where(data["hyper"].str.contains(".scale", regex=False), 1.0)
