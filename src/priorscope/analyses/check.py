"""``check``: does a claim hold over a region of priors, and where does it flip?"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from priorscope.analyses.claims import Claim, parse_claims
from priorscope.analyses.evidence import log_bayes_factors
from priorscope.analyses.flips import Inquiry, settle
from priorscope.analyses.region import read_region
from priorscope.analyses.result import record
from priorscope.analyses.ruler import Ruler
from priorscope.analyses.sensitivity import sensitivity
from priorscope.analyses.surface import Manifold
from priorscope.analyses.survey import Settings, surveying
from priorscope.analyses.verdicts import Check
from priorscope.core.model import Model, require_model
from priorscope.core.statistics import Statistic

# A region chosen from the Jacobian: the leading hyperparameters, by 3 prior sds or a factor of 10 either way.
_MOST_AXES, _LEAST_SHARE, _REACH, _LOG_REACH = 3, 0.2, 3.0, math.log(10)


def check(
    model: Model,
    claim: str | Iterable[str],
    region: Mapping[str, tuple[float, float]] | None = None,
    *,
    tolerance: float = 0.02,
    bayes_factors: bool = True,
    **options: Any,
) -> Check:
    """Decide whether claims hold over a region of priors, and find where they flip.

    Parameters
    ----------
    claim
        Such as ``"P(slope > 0) >= 0.95"``, or a list of claims, which then share their fits.
    region
        As for ``manifold``. Over one label every flip is found; over several, the one nearest the baseline.
        By default: the up to three hyperparameters that move the claims most, by 3 prior sds or a factor of
        10 either way.
    tolerance
        The emulator's error near a claim's bound, in the standard units. A fit that confirms a flip aims for
        a quarter of it.
    bayes_factors
        Whether to compute the log Bayes factor of each flipping prior against the baseline.
    options
        ``seed``, ``progress`` and the other options of ``manifold``.
    """
    claims, settings = parse_claims(require_model(model, "check"), claim), Settings(tolerance, **options)
    chart = None if region is None else read_region(model, region)
    ruler = Ruler(model)
    chart = chart or read_region(model, _default_region(model, claims, ruler, settings))
    claimed = [claim.statistic for claim in claims]
    # The mean behind a probability shows how large the effect is, and how uncertain.
    beside = [_moment(model, statistic, "mean") for statistic in claimed if statistic.kind == "probability"]
    statistics = tuple(dict.fromkeys([*claimed, *beside]))
    bounds = [[claim.level for claim in claims if claim.statistic == statistic] for statistic in statistics]
    places = [statistics.index(statistic) for statistic in claimed]

    with surveying(model, chart, statistics, settings, "check", bounds) as survey:
        inquiries = [Inquiry(survey, claim, at, ruler) for claim, at in zip(claims, places, strict=True)]
        findings = settle(survey, inquiries)
    flips = [flip for finding in findings for flip in finding.flips]
    size = len(chart.region.labels)
    x, error = (np.reshape([flip[field] for flip in flips], (-1, size)) for field in (0, 1))
    values, distance = chart.region.from_cube(x), inquiries[0].distance
    distance_se = np.maximum(*(np.abs(distance((x + sign * error).clip(0, 1)) - distance(x)) for sign in (-1, 1)))
    factors = np.full((2, len(x)), np.nan)
    if bayes_factors and flips:
        beside_them = np.vstack([x, (x + error).clip(0, 1)])
        both = log_bayes_factors(model, chart.priors(beside_them), settings.method, settings.seed, settings.progress)
        at_flips, moved = np.split(both, 2, axis=1)
        factors = np.array([at_flips[0], np.hypot(at_flips[1], moved[0] - at_flips[0])])

    variables = {
        "verdict": ("claim", [finding.verdict for finding in findings]),
        "complete": ("claim", [finding.complete for finding in findings]),
        "claimed": ("claim", [statistics[at].label for at in places]),
        "bound": ("claim", [claim.bound for claim in claims]),
        "sign": ("claim", [claim.sign for claim in claims]),
        "value": ("claim", survey.baseline.estimate[0, places, 0]),
        "mcse": ("claim", survey.baseline.mcse[0, places, 0]),
        "baseline_side": ("claim", [inquiry.sides(survey.baseline)[0] for inquiry in inquiries]),
        "flip_claim": ("flip", np.array([at for at, finding in enumerate(findings) for _ in finding.flips], float)),
        "flip_prior": (("flip", "hyper"), values),
        "bracket": (
            ("flip", "end", "hyper"),
            chart.region.from_cube(np.stack([x - 2 * np.abs(error), x + 2 * np.abs(error)], 1)),
        ),
        "se": ("flip", np.abs(error * chart.region.stretch(values))[:, 0] if size == 1 else distance_se),
        "distance": ("flip", distance(x)),
        "distance_se": ("flip", distance_se),
        "log_bayes_factor": ("flip", factors[0]),
        "log_bayes_factor_se": ("flip", factors[1]),
        "confirmed": ("flip", np.array([flip.confirmed for flip in flips], bool)),
        "region_chosen": region is None,
    }
    coords = {"claim": [claim.label for claim in claims], "hyper": list(chart.region.labels)}
    return Check(record(model, settings.seed, variables, coords), Manifold(survey.dataset()))


def _moment(model: Model, statistic: Statistic, kind: Any) -> Statistic:
    label = f"{kind}({model.quantities[statistic.quantity].label(statistic.index)})"
    return replace(statistic, label=label, kind=kind, level=0.0, comparison="")


def _default_region(
    model: Model, claims: list[Claim], ruler: Ruler, settings: Settings
) -> dict[str, tuple[float, float]]:
    # A probability near 0 or 1 has no slope to speak of; its quantity's mean and sd do.
    labels = [
        each.label
        for statistic in (claim.statistic for claim in claims)
        for each in (
            [_moment(model, statistic, kind) for kind in ("mean", "sd")]
            if statistic.kind == "probability"
            else [statistic]
        )
    ]
    jacobian = sensitivity(
        model, labels, precision=0.02, method=settings.method, seed=settings.seed, progress=settings.progress
    )
    sizes = jacobian.influential()["scaled"].abs().fillna(np.inf)[:_MOST_AXES]
    leading = sizes.index[sizes >= _LEAST_SHARE * sizes[np.isfinite(sizes)].to_numpy().max(initial=0)]
    entries = [model.space.labels.index(label) for label in leading]
    reach = np.array([_LOG_REACH if ruler.is_log(at) else _REACH for at in entries])
    return ruler.box(entries, -reach, reach)
