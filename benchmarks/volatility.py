"""B5 and B7 for stochastic volatility and the VARs built on it.

The peer is R's stochvol: put an ``Rscript`` that has it on the PATH. Without one, only our own rates are shown.
"""

import numpy as np
from harness import in_process, show, timed
from rates import has_r, one_core, our_rate, r_rate, rate_row

PARAMETERS = ("mu", "phi", "sigma")
PRIOR = {"mu.loc": 0.0, "mu.scale": 3.0, "phi.concentration1": 20.0, "phi.concentration0": 1.5, "sigma2.rate": 0.5}
# Only the last log variance is kept, which is the peer's fastest setting.
PEER = (
    "svsample(d$y, draws = {draws}, burnin = 1000, priormu = c(0, 3), priorphi = c(20, 1.5), priorsigma = 1, "
    'keeptime = "last", quiet = TRUE)'
)


def returns(periods):
    from scipy.signal import lfilter

    random = np.random.default_rng(0)
    h = lfilter([0.2], [1, -0.96], random.standard_normal(periods + 200))[200:]
    return np.exp(h / 2) * random.standard_normal(periods)


def economy(periods, series):
    """A VAR(1) whose log sds are random walks."""
    from scipy.signal import lfilter

    random = np.random.default_rng(0)
    log_sds = 1.2 / np.sqrt(periods) * random.standard_normal((periods, series)).cumsum(0)
    shocks = (np.exp(log_sds) * random.standard_normal((periods, series))) @ (np.eye(series) + np.tri(series).T / 3)
    return {f"y{at}": column for at, column in enumerate(lfilter([1], [1, -0.7], shocks, axis=0).T)}


def ours(periods):
    one_core()
    import priorscope as ps

    yield from our_rate(lambda: ps.models.stochastic_volatility({"y": returns(periods)}, prior=PRIOR), PARAMETERS)


def peer(periods, draws):
    import pandas as pd

    kept = 'as.matrix(fit$para[[1]])[, c("mu", "phi", "sigma")]'
    return r_rate("stochvol", pd.DataFrame({"y": returns(periods)}), PEER.format(draws=draws), kept)


def sweeps(name, periods, series):
    """The warm time of a fixed number of sweeps, so that mixing does not enter the growth."""
    one_core()
    import jax

    import priorscope as ps
    from priorscope.core.runtime import compiler_options, float64, one_blas_thread
    from priorscope.numerics.gibbs import sample_gibbs

    if name == "stochastic_volatility":
        model = ps.models.stochastic_volatility({"y": returns(periods)})
    else:
        model = getattr(ps.models, name)(economy(periods + 42, series), 2, training=40)

    def sample(key, hypers, data):
        return sample_gibbs(model.density.gibbs, hypers, data, key, 4, 32, 1)

    with float64(), one_blas_thread():
        arguments = (jax.random.key(0), *model.origin[1:])
        program = jax.jit(sample).lower(*arguments).compile(compiler_options(hot=True))
        yield {"warm": timed(lambda: jax.block_until_ready(program(*arguments)), repeats=3)[0]}


def against_stochvol():
    rows = []
    for periods, draws in ((200, 100_000), (3000, 20_000)):
        case, own = f"{periods:,} periods", in_process("volatility", "ours", periods)
        if has_r("stochvol"):
            rows.append(rate_row(case, own, "stochvol", peer(periods, draws)))
        else:
            rows.append({"Model": case, "priorscope": own["ess"] / own["warm"]})
    show("B5, stochastic volatility, one core", rows)


def growth():
    rows = []
    for name, series, periods in (("stochastic_volatility", 1, 2000), ("var_sv", 3, 150), ("tvp_var", 3, 150)):
        small, large = (in_process("volatility", "sweeps", name, size, series) for size in (periods, 10 * periods))
        row = {"Model": name, "Periods": periods, "96 sweeps of 4 chains, s": small["warm"]}
        rows.append(row | {"Ten times the periods, s": large["warm"], "Ratio": large["warm"] / small["warm"]})
    show("B7, periods, one core", rows)


def main():
    against_stochvol()
    growth()
