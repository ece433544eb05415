"""Answer a question from a model's closed form."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priorscope.core.model import Model
from priorscope.core.statistics import Statistic
from priorscope.engine.question import Answer, Question
from priorscope.numerics.marginals import quantile


def has_exact_answer(model: Model, question: Question) -> bool:
    """Whether the closed form covers every statistic."""
    form = model.density.closed_form
    return bool(form and question.statistics and question.evidence == "auto") and all(
        form is not None and form.answers(statistic.kind, statistic.quantity) for statistic in question.statistics
    )


def _take(law: Any, entries: np.ndarray) -> Any:
    return law(entries) if callable(law) else jax.tree.map(lambda array: array.reshape(-1)[entries], law)


def _threshold(statistic: Statistic) -> float:
    """Just below the level, if an atom there belongs to the upper side. XLA would flush a subnormal gap to zero."""
    return statistic.level - (statistic.comparison in (">=", "<")) * max(math.ulp(statistic.level), 1e-300)


def exact_answer(model: Model, question: Question, theta: jax.Array, data: Any) -> Answer:
    """Evaluate the closed form and differentiate it."""
    form = model.density.closed_form
    assert form is not None
    groups: dict[tuple[str, str], list[int]] = {}
    for at, statistic in enumerate(question.statistics):
        groups.setdefault((statistic.kind, statistic.quantity), []).append(at)

    def evaluate(amounts: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        hypers = question.shift(model.space, theta, amounts)
        marginals = form.marginals(hypers, data)
        values, sds = jnp.zeros(len(question.statistics)), jnp.ones(len(question.statistics))
        for (kind, name), places in groups.items():
            rows, statistics = np.array(places), [question.statistics[at] for at in places]
            if kind == "log_evidence":
                values = values.at[rows].set(form.log_evidence(hypers, data))
                continue
            entries = np.array([statistic.index for statistic in statistics])
            levels = jnp.array([statistic.level for statistic in statistics])
            marginal = _take(marginals[name], entries)
            if kind == "quantile":
                value = quantile(marginal, levels)
            elif kind == "probability":
                upper = np.array([">" in statistic.comparison for statistic in statistics])
                value = marginal.tail(jnp.array(list(map(_threshold, statistics))), upper)
            else:
                value = marginal.mean() if kind == "mean" else marginal.variance() ** (0.5 if kind == "sd" else 1)
            values, sds = values.at[rows].set(value), sds.at[rows].set(jnp.sqrt(marginal.variance()))
        return values, (values, sds)

    jacobian, (values, sds) = jax.jacfwd(evaluate, has_aux=True)(jnp.zeros(len(question.directions)))
    estimate = jnp.concatenate([values[:, None], jacobian], axis=1)
    variance = jnp.zeros(estimate.shape + estimate.shape[1:] * question.covariance)
    return Answer(estimate, variance, jnp.zeros_like(estimate), sds, jnp.zeros_like(sds))
