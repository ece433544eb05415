"""Keep compiled programs between runs of the command. The library never does this to its caller."""

import os
import warnings

from platformdirs import user_cache_path

MAX_CACHE_BYTES = 2**29
_MIN_COMPILE_SECONDS = 0.02


def enable_compilation_cache() -> None:
    """Give JAX's own environment variables our defaults. JAX reads them once, when it is imported."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", str(_MIN_COMPILE_SECONDS))
    # A folder of the user's choice may hold other programs' entries, which are not ours to evict.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(user_cache_path("priorscope", appauthor=False) / "jax")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MAX_CACHE_BYTES))
    # Where the cache cannot be used, JAX compiles as usual but warns for every program.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
