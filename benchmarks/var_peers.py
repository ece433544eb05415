"""Time impulso and the Bank of England's ``bvar``. It runs in their own environment, and needs no priorscope."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from harness import timed


def as_frame(values):
    return pd.DataFrame(values, pd.period_range("1950Q1", periods=len(values), freq="Q")).add_prefix("y")


def impulso(values, lags, draws, shrinkage, responses):
    from impulso import VARData
    from impulso.conjugate import ConjugateVAR
    from impulso.identification import Cholesky
    from impulso.priors import NIWPrior

    frame = as_frame(values).to_timestamp()
    data, prior = VARData.from_df(frame, list(frame)), NIWPrior(select=shrinkage == "hierarchical")

    def sample():
        fitted = ConjugateVAR(lags=lags, prior=prior, draws=draws, tune=500, seed=0).fit(data)
        if responses:
            identified = fitted.set_identification_strategy(Cholesky(ordering=list(frame)))
            identified.impulse_response(20), identified.fevd(20)
        posterior = fitted.idata.posterior
        names = ["B", *["lambda_"] * (shrinkage == "hierarchical")]
        return [posterior[name].values for name in names]

    return sample


def bank_of_england(values, lags, draws, shrinkage, responses):
    import bvar

    family, frame = bvar.NaturalConjugate if shrinkage == "conjugate" else bvar.IndependentNIW, as_frame(values)

    def sample():
        model = bvar.BVAR(lags, family(soc=False, sur=False), stationary=False, optimisation_method="none")
        model.sample(frame, N_draws=draws, N_burn=draws // 50, progressbar=False, random_state=0)
        return [model.beta[None], model.sigma[None]]

    return sample


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for at, (peer, *arguments) in enumerate(pickle.loads((folder / "jobs").read_bytes())):
        sample = globals()[peer](*arguments)
        first, draws = timed(sample)
        # A call that takes seconds has little to gain from being warm.
        warm = timed(sample, 5 if first < 0.3 else 1)[0] if first < 3 else first
        np.savez(folder / f"{at}.npz", *draws, warm=warm)
