"""``bma``: a linear regression, averaged over which of its regressors are in."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import special

from priorscope.core.checks import between, whole_number
from priorscope.core.density import Arrays
from priorscope.core.frames import as_frame, read_formula
from priorscope.core.hypers import POSITIVE, Domain
from priorscope.core.labels import Block, unknown
from priorscope.core.model import Model
from priorscope.core.runtime import float64, once, one_blas_thread
from priorscope.engine.constants import levels, log_constants
from priorscope.engine.programs import kept_program
from priorscope.engine.sampling import posterior_draws
from priorscope.models._assemble import Default, assemble, finish
from priorscope.models._bma.density import averaging_density
from priorscope.models._bma.enumeration import log_weights
from priorscope.models._bma.fits import Summary
from priorscope.models._bma.posterior import collapse
from priorscope.models._bma.space import summarise
from priorscope.models._rows import system_outcomes
from priorscope.numerics.batching import bounded_map

_MODEL_PRIORS = ("uniform", "binomial", "beta_binomial")
_IMPROPER = "The flat priors on the intercept and on log σ are improper"
_CHAINS, _DRAWS = 8, 2048  # of the search for the best models
_log_weights = once(log_weights)


class BMA(Model):
    """What ``bma`` returns."""

    data: Summary

    @property
    def enumerated(self) -> bool:
        """Whether every model is fitted, so that results are exact."""
        return self.data.catalogue is not None

    def require_evidence(self) -> None:
        raise ValueError(
            f"{_IMPROPER}, so there is no evidence. ps.empirical_bayes and ps.check still weigh one prior against "
            "another, and model.best_models() one set of regressors against another."
        )

    def require_bayes_factors(self) -> None:
        """The improper part is the same under every prior, and cancels."""

    def require_proper_prior(self, consequence: str) -> None:
        raise ValueError(f"{_IMPROPER}, so {consequence}. ps.models.linear has a proper prior.")

    @float64()
    def best_models(self, count: int = 10, *, seed: int = 0, progress: bool | None = None) -> pd.DataFrame:
        """The most probable models, best first: their free ``terms``, ``size``, ``probability`` and its ``mcse``.

        Under MC³ they are the best that the chains visit. Their ratios are exact, and only their total is estimated.
        """
        count = whole_number(count, "count", 1, 10**6)
        if (catalogue := self.data.catalogue) is None:
            included, weights = self._visited(seed, progress)
            total, error = levels(log_constants(self, self.theta[None], seed, progress))[:, 0]
        else:
            weights = _log_weights(*self.origin[1:])
            total, error = special.logsumexp(weights), 0.0
        best = np.argsort(-weights, kind="stable")[:count]
        chosen = included[best] if catalogue is None else catalogue.variances[np.ix_(self.data.free, best)].T
        terms = [tuple(np.array(self.quantities["included"].axes[0])[row > 0].tolist()) for row in chosen]
        probability = np.exp(weights[best] - total).clip(max=1.0)
        columns = {"terms": terms, "size": list(map(len, terms)), "probability": probability}
        return pd.DataFrame(columns | {"mcse": probability * error}, pd.RangeIndex(1, len(best) + 1, name="rank"))

    def _visited(self, seed: int, progress: bool | None) -> tuple[np.ndarray, np.ndarray]:
        """The distinct models of a run, and their log weights."""
        given = posterior_draws(self, _CHAINS, _DRAWS, seed, progress)
        included = given.shown[..., : len(self.data.free)].reshape(_CHAINS * _DRAWS, -1)

        def weigh(included: jax.Array, hypers: Arrays, summary: Summary) -> jax.Array:
            return bounded_map(lambda row: collapse(row, hypers, summary)[0], included, 64 * summary.table.size)

        weights = np.asarray(kept_program(self, "weigh models", weigh)(included, *self.origin[1:]))
        distinct, places = np.unique(included, axis=0, return_index=True)
        return distinct, weights[places]


@one_blas_thread()
def bma(
    formula: str,
    data: Any,
    prior: Mapping[str, Any] | None = None,
    *,
    g: str | float = "unit_information",
    model_prior: str = "uniform",
    always: Sequence[str] = (),
    max_size: int | None = None,
    search: str = "auto",
) -> BMA:
    """Average a normal linear regression over every subset of its regressors, under Zellner's g-prior.

    A model's slopes are ``Normal(0, g * sigma2 * inv(X'X))``, with X its centred columns. The intercept and log σ
    have flat priors. ``mean(included[x])`` is an inclusion probability, ``beta[x]`` is 0 where x is left out, and
    ``size`` counts the free regressors that are in. Each dummy of a category is a regressor of its own.

    Parameters
    ----------
    prior
        Changes to ``g`` and to ``model_size``, the prior mean of ``size``, which is half the free regressors.
    g
        Its default: ``"unit_information"`` for n, ``"benchmark"`` for max(n, K²) with K regressors, or a number.
    model_prior
        ``"binomial"`` includes each regressor independently, and ``"uniform"`` is that at the default ``model_size``.
        ``"beta_binomial"`` draws their common chance from a beta law, whose first argument is ``concentration``.
    always
        Regressors, or whole terms such as ``"C(region)"``, that are in every model.
    max_size
        Rules out models with more free regressors than this. It is needed if the regressors outnumber the rows.
    search
        ``"enumerate"`` fits every model, and ``"mc3"`` samples them. ``"auto"`` enumerates up to 18 regressors.
    """
    if model_prior not in _MODEL_PRIORS:
        raise unknown("model_prior", model_prior, _MODEL_PRIORS)
    frame = as_frame(data)
    equation = read_formula(formula, frame)
    (rows, count), y = equation.x.shape, equation.y[:, None]
    defaults: list[Default] = [(Block("g"), POSITIVE, _read_g(g, rows, count - 1))]
    summary = summarise(equation, always, max_size, search)
    free = len(summary.free)
    defaults += [(Block("model_size"), Domain(0.0, free), free / 2)]
    defaults += [(Block("concentration"), POSITIVE, 1.0)] * (model_prior == "beta_binomial")
    quantities = [
        Block("included", (tuple(equation.terms[at] for at in summary.free),), binary=True),
        Block("beta", (tuple(equation.terms),)),
        Block("sigma2"),
        Block("size"),
    ]
    start = {"included": np.zeros(free), "beta": np.eye(count)[0] * summary.mean, "sigma2": np.array(y.var())}
    outcomes = system_outcomes(
        _unpack, [equation.response], np.eye(count)[:, None, :], frame.index, (y, equation.x), equation.at
    )
    model = assemble(
        BMA,
        f"model average of {formula}",
        averaging_density(free, count, summary.catalogue is not None, tuple(block.name for block, _, _ in defaults)),
        summary,
        quantities,
        defaults,
        start,
        observations=(y, equation.x),
        laws=_laws(summary, equation.terms, model_prior),
        outcomes=outcomes,
    )
    note = "The prior is improper, so any log evidence is a log Bayes factor against the intercept alone."
    return finish(model, prior, notes=(note,))


def _read_g(g: Any, rows: int, regressors: int) -> float:
    rules = {"unit_information": rows, "benchmark": max(rows, regressors**2)}
    if isinstance(g, str) and g not in rules:
        raise unknown("rule for g:", g, rules)
    return float(rules[g]) if isinstance(g, str) else between(g, "g", 0)


def _laws(summary: Summary, terms: list[str], model_prior: str) -> list[str]:
    free = len(summary.free)
    models = f"included ~ Bernoulli(model_size / {free}), independently"
    if model_prior == "beta_binomial":
        models = f"included ~ Bernoulli(p), with one p ~ Beta(concentration, concentration * ({free} / model_size - 1))"
    if summary.max_size < free:
        models += f", given that size is at most {summary.max_size}"
    if forced := [term for at, term in enumerate(terms) if at and at not in summary.free]:
        models += f"; every model has {', '.join(forced)}"
    return [
        models,
        "beta ~ Normal(0, g * sigma2 * inv(X'X)) for a model's centred regressors X, and 0 for the others",
        "The intercept and log(sigma2) have flat priors",
    ]


def _unpack(parameters: Arrays) -> tuple[jax.Array, jax.Array]:
    return parameters["beta"], parameters["sigma2"].reshape(1, 1)
