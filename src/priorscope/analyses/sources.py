"""The draws behind a prediction or a comparison: a fit's own, a new fit's, or the prior's."""

from typing import Any, NamedTuple

import numpy as np

from priorscope.analyses.existing import existing_draws, is_fit
from priorscope.core.checks import whole_number
from priorscope.core.model import Model, require_model
from priorscope.engine.given import Given
from priorscope.engine.sampling import posterior_draws, prior_draws
from priorscope.engine.tally import Estimates

_CHAINS = 4


class Source(NamedTuple):
    """A model, and its fit if there is one yet."""

    model: Model
    given: Given | None

    @classmethod
    def of(cls, subject: Any, model: Model | None, verb: str, *, approximate: bool = False) -> Source:
        if is_fit(subject) or model is not None:
            given = existing_draws(subject, model, approximate=approximate)
            return cls(given.model, given)
        return cls(require_model(subject, verb), None)

    def draws(
        self, count: int, seed: int, progress: bool | None, *, prior: bool = False
    ) -> tuple[np.ndarray, Estimates]:
        """Rows of z, chain after chain, and their run's diagnostics. A fit gives all that it has."""
        length = -(-whole_number(count, "draws", 64, 10**7) // _CHAINS)
        if prior:
            z, run = prior_draws(self.model, _CHAINS, length, seed, progress)
        else:
            given = self.given or posterior_draws(self.model, _CHAINS, length, seed, progress)
            z, run = given.shown, given.run()
        return z.reshape(-1, z.shape[-1]), run
