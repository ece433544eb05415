"""``load``: read any saved result."""

import os
from pathlib import Path
from typing import Any

import xarray as xr

from priorscope.analyses.compare import Comparison
from priorscope.analyses.empirical_bayes import EmpiricalBayes
from priorscope.analyses.evidence import Evidence
from priorscope.analyses.explore import Exploration
from priorscope.analyses.fit import Fit
from priorscope.analyses.predict import Prediction
from priorscope.analyses.predictive_check import PredictiveCheck
from priorscope.analyses.result import FORMAT_VERSION, Result
from priorscope.analyses.sensitivity import Sensitivity
from priorscope.analyses.spectrum import Spectrum
from priorscope.analyses.surface import Manifold
from priorscope.analyses.sweep import Sweep
from priorscope.analyses.verdicts import Check

_KINDS: dict[str, type[Result]] = {
    result.kind: result
    for result in (
        Check,
        Comparison,
        EmpiricalBayes,
        Evidence,
        Exploration,
        Fit,
        Manifold,
        Prediction,
        PredictiveCheck,
        Sensitivity,
        Spectrum,
        Sweep,
    )
}


def load(path: str | os.PathLike[str]) -> Any:
    """Read a result written by its ``save`` method. It needs no model, and runs no code from the file."""
    path = Path(path)
    with path.open("rb") as file:
        try:
            groups = xr.open_groups(file, engine="h5netcdf")
            tree = xr.DataTree.from_dict({name: group.load() for name, group in groups.items()})
        except (OSError, ValueError) as error:
            raise ValueError(f"{path} is not a saved priorscope result, or is damaged: {error}") from None
    version, kind = tree.attrs.get("priorscope_format"), tree.attrs.get("kind")
    if version is None:
        raise ValueError(f"{path} is a netCDF file, but not a saved priorscope result.")
    if version > FORMAT_VERSION or kind not in _KINDS:
        raise ValueError(f"{path} holds a {kind!r} result in format {version}. Upgrade priorscope to read it.")
    return _KINDS[kind]._from_tree(tree)
