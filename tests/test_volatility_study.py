"""The volatility models go through a study file, and so through the analyses and the report."""

import pytest
import volatile

import priorscope as ps
from priorscope.study.schema import read_study
from priorscope.study.starter import write_starter

STUDIES = {
    "stochastic_volatility": """
        statistics = ["mean(sigma)", "mean(volatility[2000Q1])"]
        claims = ["mean(phi) > 0.75"]
        regions.persistence."phi.concentration0" = [1, 6]
        model = { name = "stochastic_volatility", series = "p", demean = true }
    """,
    "var_sv": """
        statistics = ["mean(beta[p,L1.p])", "mean(volatility[p,2000Q1])"]
        claims = ["median(W[p,p]) < 0.005"]
        regions.drift.k_W = [0.02, 0.2]
        model = { name = "var_sv", series = ["p", "u"], lags = 1, training = 20, horizon = 2 }
    """,
    "tvp_var": """
        statistics = ["mean(irf[u,p,1,2000Q1])"]
        claims = ["mean(drift) < 0.05"]
        regions.drift.k_Q = [0.01, 0.1]
        model = { name = "tvp_var", lags = 1, training = 32, horizon = 2, at = ["2000Q1"] }
    """,
}


def write(folder, name):
    volatile.economy().to_csv(folder / "economy.csv", index_label="quarter")
    (folder / "study.toml").write_text('tolerance = 0.1\ndata.file = "economy.csv"' + STUDIES[name])
    return folder / "study.toml"


@pytest.mark.slow
@pytest.mark.parametrize("name", STUDIES)
def test_a_study_finds_its_flip_and_writes_its_report(name, tmp_path):
    run = ps.run_study(write(tmp_path, name), tmp_path / "report")
    assert run.converged
    assert [result.verdict for result in run.results.values() if isinstance(result, ps.Check)] == ["flips"]
    assert any((tmp_path / "report").glob("*.html"))


@pytest.mark.slow
def test_the_starter_of_a_large_model_asks_only_for_coarse_derivatives(tmp_path):
    volatile.economy(200).to_csv(tmp_path / "economy.csv", index_label="quarter")
    write_starter(path := tmp_path / "study.toml", tmp_path / "economy.csv", {}, "tvp_var", [], {})
    study = read_study(path)
    assert (study.tolerance, study.draws, study.claims, study.regions) == (0.1, 4096, [], {})
    assert "# [regions.example]\n# k_Q = " in path.read_text("utf-8")
