"""Which priors matter, and how far can the results move?

Names are imported on first use, so that ``import priorscope`` and ``priorscope --help`` are instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from priorscope import datasets as datasets
    from priorscope import models as models
    from priorscope.analyses.check import check as check
    from priorscope.analyses.compare import Comparison as Comparison
    from priorscope.analyses.compare import compare as compare
    from priorscope.analyses.empirical_bayes import EmpiricalBayes as EmpiricalBayes
    from priorscope.analyses.empirical_bayes import empirical_bayes as empirical_bayes
    from priorscope.analyses.evidence import Evidence as Evidence
    from priorscope.analyses.evidence import evidence as evidence
    from priorscope.analyses.explore import Exploration as Exploration
    from priorscope.analyses.explore import explore as explore
    from priorscope.analyses.fit import Fit as Fit
    from priorscope.analyses.fit import fit as fit
    from priorscope.analyses.hyperprior import with_hyperprior as with_hyperprior
    from priorscope.analyses.load import load as load
    from priorscope.analyses.manifold import manifold as manifold
    from priorscope.analyses.posterior_function import posterior_function as posterior_function
    from priorscope.analyses.power_scaling import power_scaling as power_scaling
    from priorscope.analyses.predict import Prediction as Prediction
    from priorscope.analyses.predict import predict as predict
    from priorscope.analyses.predictive_check import PredictiveCheck as PredictiveCheck
    from priorscope.analyses.predictive_check import predictive_check as predictive_check
    from priorscope.analyses.reweight import reweight as reweight
    from priorscope.analyses.sensitivity import Sensitivity as Sensitivity
    from priorscope.analyses.sensitivity import sensitivity as sensitivity
    from priorscope.analyses.spectrum import Spectrum as Spectrum
    from priorscope.analyses.spectrum import spectrum as spectrum
    from priorscope.analyses.surface import Manifold as Manifold
    from priorscope.analyses.sweep import Sweep as Sweep
    from priorscope.analyses.sweep import sweep as sweep
    from priorscope.analyses.verdicts import Check as Check
    from priorscope.core.blocks import Conditional as Conditional
    from priorscope.core.blocks import Hamiltonian as Hamiltonian
    from priorscope.core.blocks import Metropolis as Metropolis
    from priorscope.core.model import Model as Model
    from priorscope.core.model_set import ModelSet as ModelSet
    from priorscope.core.numpyro_import.convert import from_numpyro as from_numpyro
    from priorscope.engine.compute import compute as compute
    from priorscope.engine.slurm import slurm as slurm
    from priorscope.reports.write import report as report
    from priorscope.study.run import run_study as run_study
    from priorscope.tables.read import read_table as read_table

__version__ = "0.1.0"

_HOMES = {
    "Model": "core.model",
    "from_numpyro": "core.numpyro_import.convert",
    "fit": "analyses.fit",
    "Fit": "analyses.fit",
    "sweep": "analyses.sweep",
    "Sweep": "analyses.sweep",
    "sensitivity": "analyses.sensitivity",
    "Sensitivity": "analyses.sensitivity",
    "manifold": "analyses.manifold",
    "Manifold": "analyses.surface",
    "evidence": "analyses.evidence",
    "Evidence": "analyses.evidence",
    "posterior_function": "analyses.posterior_function",
    "check": "analyses.check",
    "Check": "analyses.verdicts",
    "spectrum": "analyses.spectrum",
    "Spectrum": "analyses.spectrum",
    "explore": "analyses.explore",
    "Exploration": "analyses.explore",
    "power_scaling": "analyses.power_scaling",
    "reweight": "analyses.reweight",
    "compare": "analyses.compare",
    "Comparison": "analyses.compare",
    "empirical_bayes": "analyses.empirical_bayes",
    "EmpiricalBayes": "analyses.empirical_bayes",
    "with_hyperprior": "analyses.hyperprior",
    "predict": "analyses.predict",
    "Prediction": "analyses.predict",
    "predictive_check": "analyses.predictive_check",
    "PredictiveCheck": "analyses.predictive_check",
    "ModelSet": "core.model_set",
    "Conditional": "core.blocks",
    "Metropolis": "core.blocks",
    "Hamiltonian": "core.blocks",
    "compute": "engine.compute",
    "slurm": "engine.slurm",
    "report": "reports.write",
    "read_table": "tables.read",
    "run_study": "study.run",
    "load": "analyses.load",
}
_PACKAGES = ("models", "datasets")

__all__ = [*_HOMES, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
