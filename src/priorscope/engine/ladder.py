"""Which methods can serve a request, and the order in which to try them."""

from typing import NamedTuple

from priorscope.core.labels import unknown
from priorscope.core.model import Model
from priorscope.engine.exact import has_exact_answer
from priorscope.engine.question import Question
from priorscope.numerics.chains import Effort
from priorscope.numerics.laplace import MAX_DENSE

ESTIMATORS = ("auto", "score", "pathwise", "plain")
APPROXIMATIONS = ("laplace", "meanfield", "fullrank")

_THINNING = (Effort(1), Effort(4), Effort(16), Effort(128))
# In the order of preference.
_EFFORTS = {
    "exact": (Effort(),),
    "blocks": _THINNING,
    "gibbs": _THINNING,
    "hmc": (Effort(1, 0.9), Effort(3, 0.96), Effort(12, 0.98)),
    "nuts": (Effort(1, 0.85), Effort(2, 0.95), Effort(8, 0.99)),
    "smc": (Effort(1, 0.85), Effort(3, 0.96)),
    "metropolis": _THINNING,
    "independence": _THINNING[:3],
    "importance": _THINNING[:2],
    "laplace": _THINNING[:1],
    "meanfield": _THINNING[:2],
    "fullrank": _THINNING[:2],
}
METHODS = ("auto", *_EFFORTS)
_ANY_SIZE = {"exact", "blocks", "gibbs", "nuts", "meanfield"}


class Rung(NamedTuple):
    """A sampler and an effort. A prior whose chains fail their diagnostics moves up."""

    method: str
    effort: Effort


def _obstacle(method: str, model: Model, question: Question, estimator: str) -> str | None:
    """Why the method cannot serve, if it cannot."""
    density = model.density
    if method == "exact":
        if not density.closed_form:
            return "it has no closed form"
        covered = has_exact_answer(model, question) and estimator == "auto"
        return None if covered else "its closed form gives statistics of its parameters, and no draws"
    if method == "gibbs":
        return None if density.gibbs else "it has no sampler of its own; model.with_blocks builds one"
    if density.estimated:
        return "its likelihood is only estimated, which needs its own sampler"
    if density.indicators:
        return "it has discrete parameters, which need its own sampler"
    if density.size > MAX_DENSE and method not in _ANY_SIZE:
        return f"it has {density.size:,} parameters, and this method's dense matrices stop at {MAX_DENSE}"
    return None


def choose_ladder(model: Model, question: Question, method: str, estimator: str) -> tuple[Rung, ...]:
    """The rungs for ``method``, after checking that it suits the model and the estimator."""
    if estimator not in ESTIMATORS:
        raise unknown("estimator", estimator, ESTIMATORS)
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    obstacles = {name: _obstacle(name, model, question, estimator) for name in _EFFORTS}
    usable = [name for name, obstacle in obstacles.items() if obstacle is None]
    gibbs = model.density.gibbs
    passed_over = {"blocks": not model.blocks, "gibbs": gibbs and not gibbs.preferred and "hmc" in usable}
    chosen = next(name for name in usable if not passed_over.get(name)) if method == "auto" else method
    if obstacles[chosen]:
        raise ValueError(
            f"Method {method!r} is not available for this model and request: {obstacles[chosen]}. "
            f"Use 'auto' or {', '.join(map(repr, usable))}."
        )
    if estimator == "pathwise" and not (chosen == "gibbs" and model.density.gibbs and model.density.gibbs.smooth):
        raise ValueError(
            f"Pathwise derivatives are wrong through an accept/reject step or a discrete draw, and {chosen!r} "
            "has one. Use estimator='score'."
        )
    ladder = [Rung(chosen, effort) for effort in _EFFORTS[chosen]]
    if (
        method == "auto"
        and chosen != "exact"
        and estimator != "pathwise"
        and "smc" in usable
        and not model.density.costly
    ):
        ladder += [Rung("smc", effort) for effort in _EFFORTS["smc"]]
    if method == "auto" and chosen == "hmc":
        ladder += [Rung("nuts", effort) for effort in _EFFORTS["nuts"][1:]]
        if model.density.weighed_in_batches:
            ladder[:0] = [Rung("independence", effort) for effort in _EFFORTS["independence"]]
    return tuple(ladder)


def next_rung(ladder: tuple[Rung, ...], at: int, *, mixed: bool, agree: bool, has_rival: bool) -> int:
    """Where a prior goes from rung ``at``: the same if it is done, and past the last if nothing is left to try.

    SMC is for chains that disagree. Where a search found two modes there may be more, so it then comes next.
    """
    methods = [rung.method for rung in ladder]
    if has_rival and methods[at] in ("hmc", "blocks", "independence") and "smc" in methods:
        return methods.index("smc")
    if mixed:
        return at
    skipped = "smc" if agree and methods[at] != "smc" else None
    return next((rung for rung in range(at + 1, len(ladder)) if methods[rung] != skipped), len(ladder))
