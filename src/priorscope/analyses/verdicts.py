"""The result of ``check``: verdicts, flips and their wording, from its data alone."""

import textwrap
from typing import Any, Self

import pandas as pd
import xarray as xr

from priorscope.analyses.paragraphs import paragraph
from priorscope.analyses.result import Result
from priorscope.analyses.surface import Manifold
from priorscope.core.labels import choose

_WORST_FIRST = ("fails", "flips", "unresolved", "holds")
_DETAILS = ("se", "distance", "distance_se", "log_bayes_factor", "log_bayes_factor_se", "confirmed")


class Check(Result):
    """Verdicts on claims over a region.

    Attributes
    ----------
    surface
        The ``Manifold`` of the claims' statistics. It is most accurate near their bounds.
    data
        ``verdict``, ``complete`` and the baseline's ``value`` and ``mcse`` (claim); ``flip_prior`` (flip, hyper);
        ``bracket``, two errors to either side (flip, end, hyper); and the other columns of ``details`` (flip).
    """

    kind = "check"

    def __init__(self, data: xr.Dataset, surface: Manifold) -> None:
        super().__init__(data)
        self.surface = surface

    @property
    def verdicts(self) -> dict[str, str]:
        """For each claim: ``"holds"`` or ``"fails"`` all over the region, ``"flips"`` in it, or ``"unresolved"``."""
        return dict(zip(self.data["claim"].values.tolist(), self.data["verdict"].values.tolist(), strict=True))

    @property
    def verdict(self) -> str:
        """The claim's verdict; of several, the first that occurs among fails, flips, unresolved and holds."""
        return min(self.verdicts.values(), key=_WORST_FIRST.index)

    @property
    def converged(self) -> bool:
        """Whether the surface converged, no part of it is left in doubt, and every flip is confirmed."""
        return bool(self.data["complete"].all()) and self.surface.converged

    @property
    def flips(self) -> pd.DataFrame:
        """A row per flip: a column per varied label, and ``se``. With several claims they are its index.

        Over one label ``se`` is in that label's units; over several it is the error of the flip's distance.
        """
        details = self.details()
        flips = details.iloc[:, 1 : 2 + self.data.sizes["hyper"]]
        return flips if len(self.verdicts) == 1 else flips.set_axis(pd.Index(details.iloc[:, 0], name="claim"))

    def details(self) -> pd.DataFrame:
        """The flips with their ``claim``, ``distance``, ``log_bayes_factor`` and whether each is ``confirmed``.

        The distance is from the baseline, in prior sds and log units; the Bayes factor is against it.
        """
        data = self.data
        claims = pd.DataFrame({"claim": data["claim"].values[data["flip_claim"].values.astype(int)]})
        priors = pd.DataFrame(data["flip_prior"].values, columns=data["hyper"].values)
        return pd.concat([claims, priors, pd.DataFrame({name: data[name].values for name in _DETAILS})], axis=1)

    def _place(self, claim: str | None) -> int:
        return choose(claim, list(self.verdicts), "claim")[0]

    def _only(self, claim: str | None) -> xr.Dataset:
        at = self._place(claim)
        data = self.data.isel(claim=[at], flip=self.data["flip_claim"].values == at)
        return data.assign(flip_claim=0 * data["flip_claim"])

    def __getitem__(self, claim: str) -> Check:
        """The result for one claim alone."""
        return Check(self._only(claim), self.surface)

    def contour(self, claim: str | None = None) -> pd.DataFrame:
        """The priors at which a claim (the first, by default) is on its bound; see ``Manifold.level_set``."""
        row = self.data.isel(claim=self._place(claim))
        return self.surface.level_set(row["bound"].item(), row["claimed"].item())

    def plot(self, hypers: Any = None) -> Any:
        """Each claimed statistic with its bounds and flips, as a matplotlib figure. ``hypers`` picks the axes."""
        from priorscope.plots.manifold import mark_flips

        data, region = self.data, self.surface.region
        bounds = data["bound"].to_series().groupby(data["claimed"].values, sort=False).agg(list).to_dict()
        statistics = self.surface.data["statistic"].values.tolist()[:9]
        flips, owners = data["flip_prior"].values, data["claimed"].values[data["flip_claim"].values.astype(int)]
        # With more than two axes, the slice passes through the first flip.
        through = dict(zip(region.labels, flips[0], strict=True)) if len(flips) and len(region.labels) > 2 else None
        figure = self.surface.plot("auto", statistics, hypers, through, levels=bounds)
        shown = slice(1) if through else slice(None)
        mark_flips(figure, pd.DataFrame(flips[shown], owners[shown], region.labels), self.converged)
        return figure

    def paragraph(self, claim: str | None = None) -> str:
        """The finding on a claim (the first, by default), in words fit for a paper."""
        return paragraph(self._only(claim).isel(claim=0), self.surface)

    def __str__(self) -> str:
        lines = [f"Claims about {self.data.attrs['model']}"]
        for at, (claim, verdict) in enumerate(self.verdicts.items()):
            partly = ", PARTLY UNRESOLVED" if verdict == "flips" and not self.data["complete"][at] else ""
            text = textwrap.fill(
                self.paragraph(claim), 108, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
            )
            lines += ["", f"{claim}: {verdict.upper()}{partly}", text]
        notes = self.data.attrs["notes"].splitlines() if self.data["region_chosen"] else []
        return "\n".join([*lines, *(f"Note: {note}" for note in notes)])

    def _groups(self) -> dict[str, xr.Dataset]:
        return super()._groups() | {"/surface": self.surface.data}

    @classmethod
    def _from_tree(cls, tree: xr.DataTree) -> Self:
        return cls(tree["data"].to_dataset(), Manifold(tree["surface"].to_dataset()))
