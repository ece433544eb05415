"""The baseline: NumPyro's NUTS with a dense metric, compiled once, with a refit on every core."""

import os
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from numpyro.infer import MCMC, NUTS
from threadpoolctl import threadpool_limits

WARMUP, DRAWS = 500, 4000


def refitter(model, summarise, with_arguments=False, compiler_options=None, **options):
    """``refits(list of the model's argument tuples)``, which gives ``summarise(draws)`` for each.

    ``with_arguments`` passes the seed and that tuple to ``summarise`` too.
    """
    jax.config.update("jax_enable_x64", True)

    @jax.jit
    def refit(seed, *args):
        mcmc = MCMC(NUTS(model, dense_mass=True, **options), num_warmup=WARMUP, num_samples=DRAWS, progress_bar=False)
        mcmc.run(jax.random.key(seed), *args)
        return summarise(mcmc.get_samples(), *((seed, args) if with_arguments else ()))

    def refits(arguments):
        compiled = refit.lower(0, *arguments[0]).compile(compiler_options)
        with threadpool_limits(1), ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return np.array(list(pool.map(lambda at: np.asarray(compiled(at, *arguments[at])), range(len(arguments)))))

    return refits
