"""Sections on choosing and checking a model: a comparison, empirical Bayes, predictions and predictive checks."""

import numpy as np

from priorscope.analyses.compare import TITLES, Comparison
from priorscope.analyses.empirical_bayes import EmpiricalBayes
from priorscope.analyses.predict import Prediction
from priorscope.analyses.predictive_check import PredictiveCheck
from priorscope.analyses.text import number, with_error
from priorscope.reports.content import Column, Figure, Section, Table, estimates, numbers, words

_MONTE_CARLO = "± is one Monte Carlo standard error."


def describe_comparison(comparison: Comparison, name: str) -> Section:
    data, frame = comparison.data, comparison.summary().reset_index()
    caption = "Posterior model probabilities, and each criterion's distance from the best with two standard errors."
    section = Section(
        name, comparison, "Comparison of models", figures=[Figure(f"{name}-models", caption, comparison.plot)]
    )
    (section.notes if comparison.converged else section.problems).extend(comparison.doubts())
    if np.isfinite(data["probability"]).all():
        best = frame.loc[frame["probability"].idxmax()]
        section.finding = f"The most probable model is {best['model']}, at {best['probability']:.3f}."
        columns = [
            words("Model", "model"),
            estimates("Log evidence", "log_evidence", "log_evidence_mcse"),
            estimates("Posterior probability", "probability", "probability_mcse"),
        ]
        section.tables.append(
            Table(f"{name}-evidence", "The models' evidence", frame.iloc[:, :5].copy(), columns, _MONTE_CARLO)
        )
    if data.sizes["criterion"]:
        scores = data[
            ["elpd", "elpd_se", "elpd_mcse", "deviance", "parameters", "difference", "difference_se", "reliable"]
        ]
        columns = [
            Column(
                "Criterion",
                lambda row: TITLES[row["criterion"]] + ("" if row["reliable"] else " (unreliable)"),
                numeric=False,
            ),
            words("Model", "model"),
            estimates("elpd", "elpd", "elpd_mcse"),
            numbers("Parameters", "parameters", 3),
            estimates("From the best", "difference", "difference_se"),
        ]
        note = (
            "elpd is the expected log predictive density, with its Monte Carlo error. "
            "A difference has its standard error over the observations."
        )
        long = scores.to_dataframe(["criterion", "model"]).reset_index()
        section.tables.append(Table(f"{name}-criteria", "Predictive criteria", long, columns, note))
    return section


def describe_empirical_bayes(result: EmpiricalBayes, name: str) -> Section:
    columns = [
        words("Hyperparameter", "hyper"),
        *(numbers(header, key) for header, key in (("Baseline", "baseline"), ("From", "low"), ("To", "high"))),
        Column(
            "Optimum",
            lambda row: with_error(row["optimum"], row["se"]) if np.isfinite(row["se"]) else number(row["optimum"]),
        ),
        numbers("Width", "width", 2),
        words("Remark", "remark"),
    ]
    note = "± is numerical error. The width is the estimate's statistical error, from the curvature of the evidence."
    level = with_error(result.data["log_evidence"].item(), result.data["mcse"].item())
    return Section(
        name,
        result,
        "Empirical Bayes",
        f"The highest log evidence is {level}{', on a bound of the region' if result.on_bound else ''}.",
        notes=result.cautions()[not result.converged :],
        tables=[
            Table(f"{name}-optimum", "The prior of highest evidence", result.summary().reset_index(), columns, note)
        ],
        figures=[Figure(f"{name}-slices", "The log evidence along each axis through the optimum.", result.plot)],
    )


def describe_prediction(prediction: Prediction, name: str) -> Section:
    title, frame = prediction.data.attrs["title"], prediction.summary().reset_index()
    headers = {"sd": "Sd", "low": "2.5%", "median": "Median", "high": "97.5%", "observed": "Observed"}
    columns = [
        words("Outcome", "outcome"),
        estimates("Mean", "mean", "mcse"),
        *(numbers(header, key) for key, header in headers.items() if key in frame),
    ]
    return Section(
        name,
        prediction,
        title,
        tables=[Table(f"{name}-summary", title, frame, columns, _MONTE_CARLO)],
        figures=[Figure(f"{name}-intervals", "Predictive medians and intervals.", prediction.plot)],
    )


def describe_predictive_check(check: PredictiveCheck, name: str) -> Section:
    title, frame = check.data.attrs["title"], check.summary().reset_index()
    columns = [
        words("Test", "test"),
        *(numbers(header, key) for header, key in (("Observed", "observed"), ("2.5%", "low"), ("97.5%", "high"))),
        estimates("p-value", "p_value", "mcse"),
    ]
    extreme = frame.loc[frame["extreme"], "test"]
    note = f"The p-value is the chance that a replicate exceeds the data. {_MONTE_CARLO}"
    return Section(
        name,
        check,
        title,
        f"The model does not reproduce {', '.join(extreme)}." if len(extreme) else "No test is extreme.",
        tables=[Table(f"{name}-tests", title, frame, columns, note)],
        figures=[Figure(f"{name}-replicates", "The data (red) among the model's replicates (blue).", check.plot)],
    )
