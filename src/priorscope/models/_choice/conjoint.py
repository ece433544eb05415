"""A multinomial probit as conjoint analysts use it: partworths, market shares, and scores on held-out tasks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import pandas as pd

from priorscope.core.checks import flag
from priorscope.core.density import Arrays
from priorscope.core.frames import as_frame
from priorscope.core.labels import Block
from priorscope.core.model import Model
from priorscope.core.outcomes import Law, Outcomes
from priorscope.core.runtime import float64
from priorscope.engine.drawwise import apply_law
from priorscope.models._choice import design
from priorscope.models._choice.outcomes import Context, Rows, market_shares, slot_probabilities
from priorscope.numerics.chains import BATCHES

MAX_MARKET = 2**21  # alternatives in all sets, times units
_ONE_SET, _RESAMPLES, _TIE = "one set", 200, 1e-4


class _Moments(NamedTuple):
    batches: np.ndarray  # the means of consecutive draws
    mean: np.ndarray
    sd: np.ndarray
    converged: bool

    def table(self, index: pd.Index) -> pd.DataFrame:
        mcse = self.batches.std(0, ddof=1) / np.sqrt(len(self.batches))
        return pd.DataFrame({"mean": self.mean, "mcse": mcse, "sd": self.sd, "ok": self.converged}, index)


def _coefficients(parameters: Arrays, hypers: Arrays, rows: None) -> jax.Array:
    return parameters["beta"].ravel()


class MultinomialProbit(Model):
    """Made by ``multinomial_probit``. In its tables, ``ok`` says whether the fit converged."""

    context: Context

    @float64()
    def with_shares(self, data: Any, name: str = "share", *, population: bool = False) -> Self:
        """A new model with the market shares of new choice sets as a quantity.

        Parameters
        ----------
        data
            A row for each alternative. Without a task column it is one set, and the labels are
            ``share[<alternative>]``; with one, they are ``share[<task>,<alternative>]``.
        population
            By default a hierarchical model averages over its units, each with its own partworths. If true, it
            averages over new units that have their covariates.
        """
        function, rows, labels = self._market(data, population)
        axis = tuple(labels.tolist())
        return self._with_derived(name, lambda values, _, hypers: function(values, hypers, rows), (axis,))

    @float64()
    def shares(self, data: Any, fit: Any, *, population: bool = False) -> pd.DataFrame:
        """The posterior of the same shares, from a ``fit`` of this model."""
        function, rows, labels = self._market(data, population)
        return self._average(function, rows, fit).table(labels)

    @float64()
    def partworths(self, fit: Any) -> pd.DataFrame:
        """The posterior of ``beta``, by unit and term; by term alone if the model is pooled."""
        axes = self.quantities["beta"].axes
        index = pd.MultiIndex.from_product(axes, names=["unit", "term"]) if axes[1:] else pd.Index(axes[0], name="term")
        return self._average(_coefficients, None, fit).table(index)

    @float64()
    def holdout(self, data: Any, fit: Any) -> pd.DataFrame:
        """How well the posterior mean probabilities of a ``fit`` predict the choices in ``data``.

        ``hit_rate`` is the share of tasks whose likeliest alternative was chosen. ``brier_score`` is the mean over
        tasks of the sum over alternatives of (probability − chosen)², from 0 at best to 2. ``mcse`` is the Monte Carlo
        error, and ``se`` that from having only these tasks.
        """
        outcomes = self.outcomes(as_frame(data))
        outcomes.law.require("log_terms")
        found, sets = self._average(slot_probabilities(self.context.errors), outcomes.data, fit), outcomes.data.sets

        def scores(probabilities: np.ndarray) -> np.ndarray:
            chosen, *rivals = probabilities.reshape(sets.present.shape)
            # Alternatives that are alike share a hit.
            hits = (chosen >= np.max(rivals, axis=0) * (1 - _TIE)) / (1 + np.isclose(rivals, chosen, _TIE, 0).sum(0))
            return np.array([hits, (1 - chosen) ** 2 + np.sum(np.square(rivals), axis=0)])

        count = len(found.batches)
        weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES) / count
        mcse, each = np.std([scores(row @ found.batches).mean(1) for row in weights], axis=0), scores(found.mean)
        # A unit's tasks are not independent, so the error is that of the units' totals.
        groups = np.arange(each.shape[1]) if sets.owners is None else np.unique(sets.owners, return_inverse=True)[1]
        totals = np.array([np.bincount(groups, row - row.mean()) for row in each])
        se = np.sqrt(pd.DataFrame(totals.T).var().to_numpy() * totals.shape[1]) / each.shape[1]
        columns = {"value": each.mean(1), "mcse": mcse, "se": se, "ok": found.converged}
        return pd.DataFrame(columns, pd.Index(["hit_rate", "brier_score"], name="score"))

    def _market(self, data: Any, population: bool) -> tuple[Callable[..., jax.Array], Rows, pd.Index]:
        context, frame, z = self.context, as_frame(data), None
        units = [] if context.units is None else context.units.column
        if flag(population, "population") and context.covariates is not None:
            z = context.covariates.z[: 1 if np.ptp(context.covariates.z, axis=0).max() == 0 else None]
        task = [name for name in context.reader.task if name in (*frame.columns, *frame.index.names)]
        task = [name for name in task if name not in units]
        reader = replace(context.reader, unit=None, task=task or [_ONE_SET])
        tasks = context.tasks(reader, frame.assign(**{_ONE_SET: 0}), choices=False)
        if (size := tasks.rows.size * (len(context.units.names) if context.units else 1)) > MAX_MARKET:
            raise ValueError(
                f"These sets need {size:,} probabilities over all units; the limit is {MAX_MARKET:,}. Split them."
            )
        which, slot = np.nonzero(tasks.present)
        order = np.lexsort((tasks.rows[which, slot], which))
        which, slot = which[order], slot[order]
        labels = pd.Index(np.array(tasks.alternatives)[tasks.labels[which, slot]].tolist(), name="alternative")
        if task:
            labels = pd.MultiIndex.from_arrays(
                [np.array(tasks.names)[which].tolist(), labels], names=["task", labels.name]
            )
        rows = Rows(design.as_sets(tasks, None, z), slot * len(tasks.rows) + which)
        return market_shares(context.errors, z is not None), rows, labels

    def _average(self, function: Callable[..., jax.Array], rows: Any, fit: Any) -> _Moments:
        """The moments of a law's function over a fit's draws, which are gone through once, in chunks."""
        given = getattr(fit, "source", None)
        if given is None:
            raise TypeError(f"fit must be a result of ps.fit(model) that was not loaded; got {type(fit).__name__}.")
        if given.model.data is not self.data or not np.array_equal(given.model.theta, self.theta):
            raise ValueError("This fit is of another model or prior. Pass ps.fit(model).")
        z = given.shown.reshape(-1, self.density.size)
        batch, count = np.arange(len(z)) * min(BATCHES, len(z)) // len(z), 0
        outcomes = Outcomes(Law(function, function, function), rows, (Block("average"),), None)
        for chunk in apply_law(self, outcomes, "expect", z):
            if not count:
                first, sums, squares = chunk[0], np.zeros((batch[-1] + 1, chunk.shape[1])), 0.0
            np.add.at(sums, batch[count : count + len(chunk)], chunk - first)
            squares, count = squares + np.sum((chunk - first) ** 2, axis=0), count + len(chunk)
        shift = sums.sum(0) / count
        sd = np.sqrt((squares - count * shift**2).clip(0) / (count - 1))
        return _Moments(first + sums / np.bincount(batch)[:, None], first + shift, sd, given.converged)
