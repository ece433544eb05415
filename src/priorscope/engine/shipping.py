"""A model on its way to another process, which checks that it has arrived unchanged."""

import copy
import os
import pickle
import sys
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import cloudpickle
import jax
import numpy as np

from priorscope.core.model import Model
from priorscope.engine.signature import code_version, probes

_IMPORTED_BY = os.getpid()


class Parcel(NamedTuple):
    """Plain values, which any executor can send."""

    pickled: bytes
    heights: tuple[float, ...]
    path: tuple[str, ...]  # functions that can be imported travel by name
    version: str
    backend: str


def _heights(model: Model) -> tuple[float, ...]:
    z, hypers, data = model.origin
    return tuple(float(part) for point in probes(z) for part in model.density.log_parts(point, hypers, data))


def pack(model: Model) -> Parcel:
    # Only predictions need the outcomes row by row, which may be far larger than the density's data.
    bare = copy.copy(model)
    bare.definition = replace(model.definition, outcomes=None)  # type: ignore[arg-type]
    try:
        pickled = cloudpickle.dumps(bare)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise TypeError(
            f"The model cannot be sent to the executor: {error}. Its functions must not hold open files, locks or "
            "connections."
        ) from None
    return Parcel(
        pickled, _heights(model), tuple(map(os.path.abspath, sys.path)), code_version(), jax.default_backend()
    )


def unpack(parcel: Parcel) -> Model:
    """The model. A worker that lives on keeps it, and with it its compiled programs."""
    if os.getpid() != _IMPORTED_BY:
        raise RuntimeError(
            "This worker was forked, and JAX would hang in it. Make the executor with "
            "mp_context=multiprocessing.get_context('spawn')."
        )
    if parcel.version != code_version():
        raise RuntimeError(f"This worker has priorscope {code_version()}, not {parcel.version}. Install the same.")
    return _unpickled(parcel)


@lru_cache(maxsize=8)
def _unpickled(parcel: Parcel) -> Model:
    sys.path += [folder for folder in parcel.path if folder not in sys.path]
    model = pickle.loads(parcel.pickled)
    # Another kind of device sums in another order, which shows where a model works in float32.
    slack = 1e-8 if parcel.backend == jax.default_backend() else 1e-5
    if not np.allclose(_heights(model), parcel.heights, rtol=slack, atol=slack, equal_nan=True):
        raise RuntimeError(
            "The model's density is not the same in this worker, as when a module that it imports was edited after "
            "the run began. Start the run, and its workers, again."
        )
    return model
