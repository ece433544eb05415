"""Pass SMC's particles from one prior to the next, so that a mode found at one is followed to the others."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from priorscope.engine.samplers import Job
from priorscope.numerics.chains import CLOUD

GROUP = 256  # priors that are linked at once; as many earlier ones are remembered
_MAX_PASSES = 2 * GROUP

# (kind of cloud, jobs) -> for each job, its particles and their log evidence per batch
Settle = Callable[[str, Sequence[Job]], Iterable[tuple[np.ndarray, np.ndarray]]]


class Cloud(NamedTuple):
    theta: np.ndarray
    particles: np.ndarray
    log_evidence: float
    error: float

    @classmethod
    def of(cls, theta: np.ndarray, z: np.ndarray, replicates: np.ndarray) -> Cloud:
        z = z.reshape(-1, z.shape[-1])
        level = float(np.nan_to_num(replicates.mean(), nan=-np.inf, neginf=-np.inf))
        error = float(replicates.std() / np.sqrt(len(replicates))) if np.isfinite(level) else 0.0
        return cls(theta, z[np.arange(CLOUD) * len(z) // CLOUD], level, error)

    def beats(self, other: Cloud) -> bool:
        """A cloud that misses a mode has too low an evidence."""
        return bool(self.log_evidence > other.log_evidence + 0.005 + 3 * np.hypot(self.error, other.error))


class Clouds:
    """The clouds of the priors that an engine has sampled by SMC."""

    def __init__(self, settle: Settle) -> None:
        self._settle = settle
        self.earlier: list[Cloud] = []

    def find(self, jobs: Sequence[Job]) -> list[np.ndarray]:
        """A cloud for each job: its own scout's, unless a neighbour's particles reveal more of the posterior."""
        return [cloud for first in range(0, len(jobs), GROUP) for cloud in self._find(jobs[first : first + GROUP])]

    @np.errstate(invalid="ignore")
    def _find(self, jobs: Sequence[Job]) -> list[np.ndarray]:
        scouted = zip(jobs, self._settle("scout", jobs), strict=True)
        clouds = [Cloud.of(job.theta, *found) for job, found in scouted] + self.earlier
        links = _links(np.array([cloud.theta for cloud in clouds]))
        news = set(range(len(clouds)))
        for sweep in range(_MAX_PASSES):
            moves = [
                (donor, to)
                for donor, to in links
                if donor in news and to < len(jobs) and np.isfinite(clouds[donor].log_evidence)
            ]
            if not moves:
                break
            carried = [
                jobs[to]._replace(
                    key=jobs[to].key + np.array([1 + donor + sweep * len(clouds), 0], np.uint32),
                    given={"donor": clouds[donor][:2], "own": _own(clouds[to], clouds[donor])},
                )
                for donor, to in moves
            ]
            news = set()
            for (_, to), found in zip(moves, self._settle("carry", carried), strict=True):
                if (cloud := Cloud.of(jobs[to].theta, *found)).beats(clouds[to]):
                    clouds[to] = cloud
                    news.add(to)
        self.earlier = clouds[:GROUP]
        return [cloud.particles for cloud in clouds[: len(jobs)]]


def _own(cloud: Cloud, donor: Cloud) -> Any:
    return cloud.particles if np.isfinite(cloud.log_evidence) else donor.particles


def _links(thetas: np.ndarray) -> list[tuple[int, int]]:
    """Both directions of each edge of the shortest tree through the priors. Ranks make it free of their units."""
    from scipy import stats
    from scipy.sparse.csgraph import minimum_spanning_tree
    from scipy.spatial.distance import cdist

    ranks = stats.rankdata(thetas, axis=0)
    ends = np.nonzero(minimum_spanning_tree(1 + cdist(ranks, ranks) - np.eye(len(ranks))))
    return [link for one, other in zip(*ends, strict=True) for link in ((one, other), (other, one))]
