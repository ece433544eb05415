"""B8: ``priorscope demo`` against one default NumPyro fit of the same model, each as a whole process."""

import sys
import tempfile

import harness

REPEATS = 3
ONE_FIT = """
import jax, problems
from numpyro.infer import MCMC, NUTS
jax.config.update("jax_enable_x64", True)
mcmc = MCMC(NUTS(problems.regression), num_warmup=1000, num_samples=1000, progress_bar=False)
mcmc.run(jax.random.key(0), *problems.windsor())
mcmc.print_summary()
"""


def measure(*arguments):
    seconds, (_, peak) = harness.timed(lambda: harness.run([sys.executable, *arguments]), REPEATS)
    return {"whole": seconds, "peak": peak}


def main():
    with tempfile.TemporaryDirectory() as folder:
        ours = measure("-m", "priorscope", "demo", "--out", folder)
    harness.show("B8: first answer", harness.compare("demo", ours, measure("-c", ONE_FIT), "one NumPyro fit"))
