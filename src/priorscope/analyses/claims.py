"""Claims such as ``P(slope > 0) >= 0.95``: a statistic, a comparison and a number."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from priorscope.analyses.scales import from_natural, scale_of
from priorscope.core.model_set import Subject
from priorscope.core.statistics import Statistic, read_number, split_comparison

MAX_CLAIMS = 200
_FORM = "a statistic, a comparison and a number, such as 'mean(slope) > 1' or 'P(slope > 0) >= 0.95'"


class Claim(NamedTuple):
    label: str
    statistic: Statistic
    sign: float  # 1 if the statistic must exceed the bound, else -1
    bound: float

    @property
    def level(self) -> float:
        """The bound on the statistic's emulated scale."""
        return float(from_natural(scale_of(self.statistic), self.bound))


def parse_claims(model: Subject, claims: str | Iterable[str]) -> list[Claim]:
    """Parse claims. One about a whole array stands for a claim about each element."""
    if not isinstance(claims, Iterable):
        raise TypeError(f"A claim is a string: {_FORM}. Got {claims!r}.")
    found = {
        claim.label: claim
        for text in ([claims] if isinstance(claims, str) else claims)
        for claim in _parse(model, text)
    }
    if not 0 < len(found) <= MAX_CLAIMS:
        raise ValueError(f"Give 1 to {MAX_CLAIMS} claims, each {_FORM}; got {len(found)}.")
    return list(found.values())


def _parse(model: Subject, text: str) -> list[Claim]:
    if not isinstance(text, str):
        raise TypeError(f"A claim is a string: {_FORM}. Got {text!r}.")
    if (sides := split_comparison(text)) is None:
        raise ValueError(f"The claim {text!r} needs exactly one of >, >=, < and <= after its statistic. Write {_FORM}.")
    request, sign, number = sides[0].rstrip(), *sides[1:]
    if not math.isfinite(bound := read_number(number)):
        raise ValueError(f"{number.strip()!r} in the claim {text!r} is not a finite number. Write {_FORM}.")
    claims = [
        Claim(statistic.label + text[len(request) :], statistic, 1.0 if ">" in sign else -1.0, bound)
        for statistic in model.statistics(request)
    ]
    is_share = scale_of(claims[0].statistic) in ("probit", "angle")
    if not math.isfinite(claims[0].level) or (is_share and not 0 < bound < 1):
        wanted = "strictly between 0 and 1" if is_share else "above 0"
        raise ValueError(f"The claim {text!r} is decided by its bound alone. Give one {wanted}.")
    return claims
