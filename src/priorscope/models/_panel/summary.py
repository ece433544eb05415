"""All that a panel's likelihood needs of the rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from priorscope.models import _system
from priorscope.models._panel.groups import Groups

_MAX_ENTRIES = 2**26
_ROUNDING = 1e-11  # of a column's size; what is left of it below this is no variation


class Summary(NamedTuple):
    """The columns [x, y], split by a QR decomposition of each group's own design z. Groups run along the last axis."""

    rows: Any
    root: Any  # (effects, effects, groups): the triangular factor of z, with a zero row for each lost rank
    projected: Any  # (columns, effects, groups)
    within: Any  # (pseudo-rows, columns): has the cross-products of all that the effects cannot explain

    @property
    def freedom(self) -> float:
        return float(self.rows - np.count_nonzero(np.diagonal(self.root)))

    def fit_within(self, y: np.ndarray) -> float:
        """The residual variance of least squares with free effects; y's own where that fit is perfect."""
        count = self.within.shape[1] - 1
        system = _system.compress(self.within[:, count:], self.within[:, :count], np.eye(count)[:, None])
        return _system.residual_covariance(system._replace(rows=self.freedom), y[:, None]).item()


def summarise(y: np.ndarray, x: np.ndarray, z: np.ndarray, groups: Groups) -> Summary:
    """Modified Gram-Schmidt in all groups at once."""
    (rows, effects), count, codes = z.shape, len(groups.names), groups.codes
    if count * effects * (effects + x.shape[1] + 1) > _MAX_ENTRIES:
        raise ValueError(
            f"{count:,} groups with {effects} effect(s) each and {x.shape[1]:,} terms need more than the limit of "
            f"{_MAX_ENTRIES:,} sufficient statistics. Use fewer terms or groups."
        )
    columns = np.column_stack([z, x, y])
    sizes, own_squares = np.linalg.norm(columns, axis=0), [np.bincount(codes, column**2) for column in z.T]
    factor = np.zeros((columns.shape[1], effects, count))
    for at in range(effects):
        squares = np.bincount(codes, columns[:, at] ** 2)
        norms = np.sqrt(np.where(squares > _ROUNDING**2 * own_squares[at], squares, np.inf))
        basis = sparse.csr_array((columns[:, at] / norms[codes], codes, np.arange(rows + 1)), (rows, count))
        shares = basis.T @ columns
        columns -= basis @ shares
        factor[at:, at] = shares.T[at:]
    within = np.asarray(np.linalg.qr(columns[:, effects:], mode="r"))
    within *= np.linalg.norm(within, axis=0) > _ROUNDING * sizes[effects:]
    return Summary(np.array(float(rows)), factor[:effects].swapaxes(0, 1).copy(), factor[effects:], within)


class Strata(NamedTuple):
    """Groups of one size have one variance, so their means shrink to a few pseudo-rows, however many they are."""

    sizes: Any
    counts: Any  # of groups; each size's is shared out among its pseudo-rows
    rows: Any  # (pseudo-rows, 1 + columns): root size times the means of [1, x, y]


def stratify(summary: Summary, sizes: np.ndarray) -> Strata:
    """For a summary whose one effect is an intercept."""
    means, order = np.vstack([summary.root[0], summary.projected[:, 0]]).T, np.argsort(sizes, kind="stable")
    distinct, firsts, counts = np.unique(sizes[order], return_index=True, return_counts=True)
    triangles = [np.linalg.qr(each, mode="r") for each in np.split(means[order], firsts[1:])]
    lengths = np.array(list(map(len, triangles)))
    return Strata(distinct.repeat(lengths).astype(float), (counts / lengths).repeat(lengths), np.vstack(triangles))
