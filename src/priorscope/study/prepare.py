"""Build a study's model, and check the rest of the study against it."""

import copy
from dataclasses import dataclass, replace

from priorscope.analyses.claims import parse_claims
from priorscope.analyses.region import read_region
from priorscope.analyses.spectrum import MAX_PRIORS
from priorscope.analyses.survey import MAX_STATISTICS
from priorscope.analyses.sweep import read_priors
from priorscope.core.checks import within
from priorscope.core.model import Model
from priorscope.core.model_set import require_same_outcomes
from priorscope.study.builtin import build_built_in
from priorscope.study.custom import build_custom
from priorscope.study.schema import DATA_KEYS, Settings, Study, check_keys, check_labels, labelled
from priorscope.study.source import DataSource


@dataclass(frozen=True)
class Subject:
    """A study's model under its baseline prior, and a few words on its data."""

    model: Model
    data_summary: str | None

    def __str__(self) -> str:
        return ", on ".join(filter(None, [self.model.definition.title, self.data_summary]))


def build_subject(study: Study) -> Subject:
    """Read the data and build the model."""
    source = DataSource(study)
    with within(study.path.name):
        model = (build_custom if "file" in study.model else build_built_in)(study, source)
        model = _with_prior(model, study.prior, "prior")
    # Rows that were dropped or skipped belong in the report, which shows the model's notes.
    model = copy.copy(model)
    model.definition = replace(model.definition, notes=(*model.definition.notes, *source.notes))
    return Subject(model, source.summary)


def build_rivals(study: Study, model: Model) -> dict[str, Model]:
    """The study's model under the name ``model``, and its rivals; nothing if it has none."""
    rivals = {}
    for name, section in study.rivals.items():
        with within(f"[rivals.{name}]"):
            if name == "model":
                raise ValueError("That name is the study's own model's. Choose another.")
            settings = {key: value for key, value in section.items() if key != "prior"}
            prior = labelled(section.get("prior", {}), f"rivals.{name}.prior")
            rivals[name] = build_subject(replace(study, model=settings, prior=prior)).model
    if not rivals:
        return {}
    require_same_outcomes(models := {"model": model, **rivals})
    return models


def read_sweeps(study: Study, model: Model) -> dict[str, Settings]:
    """Each sweep's priors, from the study itself or from a table whose headers are the labels."""
    sweeps = {}
    for name, section in study.sweeps.items():
        with within(study.path.name), within(f"[sweeps.{name}]"):
            if "file" in section:
                check_keys(section, DATA_KEYS)
                section = DataSource(replace(study, data=section)).read((), every=True, incomplete="refuse")
            check_labels(section, model.space.blocks)
            sweeps[name] = read_priors(model, section, len(model.statistics(study.statistics)))[0]
            model.space.assign(model.theta, {label: column[0] for label, column in sweeps[name].items()})
    return sweeps


def check_questions(study: Study, model: Model) -> None:
    """Refuse a wrong statistic, claim, region or prior now, and not after the analyses before it."""
    with within(study.path.name):
        with within("statistics"):
            count = len(model.statistics(study.statistics))
            if count > MAX_STATISTICS and (study.regions or study.spectra):
                raise ValueError(f"Regions and spectra take at most {MAX_STATISTICS:,}, not {count:,}. Name fewer.")
        if study.claims:
            with within("claims"):
                parse_claims(model, study.claims)
        if study.predictive_check:
            with within("predictive_check"):
                model.outcomes().law.require("simulate")
        if study.empirical_bayes:
            with within("[empirical_bayes]"):
                check_labels(study.empirical_bayes, model.space.blocks)
                read_region(model, study.empirical_bayes)
                model.require_bayes_factors()
        for name, region in study.regions.items():
            with within(f"[regions.{name}]"):
                check_labels(region, model.space.blocks)
                read_region(model, region)
        for name, priors in study.spectra.items():
            thetas = [_with_prior(model, prior, f"spectra.{name}.{label}").theta for label, prior in priors.items()]
            if len({theta.tobytes() for theta in thetas}) < 2 or len(thetas) > MAX_PRIORS:
                raise ValueError(
                    f"[spectra.{name}] needs 2 to {MAX_PRIORS} priors that differ, each in a section such as "
                    f"[spectra.{name}.mine]. An empty section is the baseline."
                )


def _with_prior(model: Model, changes: Settings, section: str) -> Model:
    with within(f"[{section}]"):
        check_labels(changes, model.space.blocks)
        return model.with_prior(changes)
