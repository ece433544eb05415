"""Printing, plotting, saving and loading, and the command."""

import subprocess
import sys
from functools import cache

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr
import zoo
from typer.testing import CliRunner

import priorscope as ps
from priorscope.cli.main import app
from priorscope.plots.manifold import Slice, plot_slices

STATISTICS = ["mean(beta[bedrooms])", "sd(beta[bedrooms])"]
MAKERS = {
    "fit": lambda: ps.fit(zoo.windsor(), draws=500),
    "sweep": lambda: ps.sweep(zoo.windsor(), {"sigma2.rate": [1e7, -1.0, 1e8]}, STATISTICS),
    "sensitivity": lambda: ps.sensitivity(zoo.windsor()),
    "evidence": lambda: ps.evidence(zoo.windsor()),
    "manifold": lambda: ps.manifold(zoo.windsor(), zoo.BEDROOMS, STATISTICS),
    "spectrum": lambda: ps.spectrum(zoo.windsor(), [{}, zoo.SCEPTIC], STATISTICS),
    "exploration": lambda: ps.explore(zoo.windsor()),
    "check": lambda: ps.check(zoo.windsor(), zoo.CLAIM, zoo.BEDROOM_MEANS),
    "comparison": lambda: ps.compare(zoo.rivals(), ps.datasets.windsor()[:5]),
    "empirical_bayes": lambda: ps.empirical_bayes(zoo.windsor(), {"beta.scale[bedrooms]": (100, 1000)}),
    "prediction": lambda: ps.predict(zoo.windsor(), ps.datasets.windsor()[:2], draws=400),
    "predictive_check": lambda: ps.predictive_check(zoo.windsor(), draws=400),
}


@cache
def result(kind):
    return MAKERS[kind]()


@pytest.mark.parametrize("kind", MAKERS)
def test_results_survive_a_round_trip(kind, tmp_path):
    loaded = ps.load(result(kind).save(tmp_path / "new folder" / "result.nc"))
    xr.testing.assert_identical(loaded.data, result(kind).data)
    assert str(loaded) == str(result(kind))
    assert all(array.dtype == np.float64 for array in loaded.data.values() if array.dtype.kind in "fiu")
    if kind != "evidence":
        loaded.plot().savefig(tmp_path / "plot.png")


@pytest.mark.parametrize("kind", MAKERS)
def test_files_of_format_1_still_open(kind):
    loaded = ps.load(zoo.ROOT / "tests" / "stored" / "format-1" / f"{kind}.nc")
    assert loaded.kind == kind
    assert ("the models full, small" if kind == "comparison" else "linear model price") in str(loaded)
    if kind == "manifold":
        predicted = loaded.predict({"beta.loc[bedrooms]": [5000]})
        zoo.assert_within(predicted["value"][0, 0], 3221.7326, predicted["se"][0, 0])
    if kind == "check":
        zoo.assert_within(loaded.flips["beta.loc[bedrooms]"], -3091.4, loaded.flips["se"])
        assert loaded.surface.converged


def test_a_stored_polynomial_emulator_still_predicts():
    loaded = ps.load(zoo.ROOT / "tests" / "stored" / "format-1" / "manifold-of-eight-axes.nc")
    points = {"beta.loc[bedrooms]": [3000], "beta.scale[bedrooms]": [1500]}
    predicted = loaded.predict(points)
    zoo.assert_within(predicted["value"], zoo.exact_bedrooms(points)[0].mean[2], predicted["se"])
    assert predicted["se"] < 30


def test_results_record_their_data_and_parameterisation():
    attrs, houses = result("evidence").data.attrs, ps.datasets.windsor()
    assert "sigma2 ~ InverseGamma(concentration, rate)" in attrs["parameterisation"]
    assert "beta ~ Normal(loc, scale)" in zoo.windsor_numpyro().definition.parameterisation
    assert f"jax {jax.__version__}" in attrs["versions"].splitlines()
    assert (
        ps.models.linear(ps.datasets.WINDSOR_FORMULA, houses.astype({"price": float})).definition.data_hash
        == attrs["data_hash"]
    )
    houses.loc[7, "price"] += 1
    assert ps.models.linear(ps.datasets.WINDSOR_FORMULA, houses).definition.data_hash != attrs["data_hash"]
    closed_over = (zoo.one_observation(dist.Normal, y).definition.data_hash for y in (1.0, 1.0, 2.0))
    assert len(set(closed_over)) == 2


def test_a_fit_is_arviz_data():
    fit = result("fit")
    assert isinstance(fit.draws, xr.DataTree)
    assert fit.draws["posterior"]["beta"].shape == (4, 500, 5)
    row = fit.summary().loc["beta[bedrooms]"]
    zoo.assert_within(row["mean"], 3221.7326, row["mcse_mean"])
    assert row["r_hat"] < 1.01
    assert ps.fit(zoo.windsor(), draws=7, chains=1).draws["posterior"]["sigma2"].shape == (1, 7)


def test_rankings():
    assert result("sensitivity").influential().index[0] == "beta.scale[bathrooms]"
    assert result("sensitivity").sensitive().index[0] == "mean(beta[bathrooms])"


@pytest.mark.parametrize("kind", ["curve", "contour", "surface", "field"])
def test_manifold_plots(kind, tmp_path):
    figure = result("manifold").plot(kind)
    figure.savefig(tmp_path / "plot.png")
    assert [axes.get_title("left") for axes in figure.axes[:2]] == STATISTICS


def test_a_level_on_a_log_axis_loses_only_its_labels_width():
    surface = result("manifold")
    for level in (2000, 4000):
        figure = surface.plot("contour", STATISTICS[0], levels={STATISTICS[0]: [level]})
        axes = figure.axes[0]
        (line,) = (each for each in axes.collections if list(each.levels) == [level])
        (label,) = (each for each in axes.texts if each.get_text() == str(level))
        drawn = axes.transData.transform(line.get_paths()[0].vertices)
        whole = axes.transData.transform(surface.level_set(level, STATISTICS[0]).iloc[:, :2].to_numpy())
        assert np.linalg.norm(whole[:, None] - drawn, axis=-1).min(1).max() < label.get_window_extent().size.max()


@pytest.mark.parametrize("kind", ["contour", "field"])
def test_a_constant_surface_has_one_tick(kind):
    figure = ps.manifold(zoo.windsor(), zoo.BEDROOMS, ["P(beta[bathrooms] > -1000000)"]).plot(kind)
    assert figure.axes[-1].get_yticks().tolist() == [1.0]


@pytest.mark.parametrize(("se", "flat"), [(1e-4, True), (1e-10, False)])
def test_a_range_within_the_error_has_no_contours(se, flat):
    grid, value = np.tile(np.arange(3.0), (2, 1)), 1 - 1e-8 * np.arange(9.0).reshape(3, 3)
    errors, resolved = np.full((3, 3), se), np.ones((3, 3), bool)
    piece = Slice("P(a > 0)", "xy", grid, [False] * 2, value, errors, resolved, np.ones(2), None, {}, None, [])
    assert (len(plot_slices([piece], "contour", True).axes[-1].get_yticks()) == 1) == flat


def test_labels_stay_text_in_figures(tmp_path):
    data = result("sensitivity").data
    odd = ps.Sensitivity(data.assign_coords(statistic=[rf"$\nonsense{at}$" for at in range(data.sizes["statistic"])]))
    odd.plot().savefig(tmp_path / "plot.png")
    assert (tmp_path / "plot.png").stat().st_size


def test_other_files_are_refused(tmp_path):
    (tmp_path / "text.nc").write_text("not a result")
    xr.Dataset(attrs={"priorscope_format": 99, "kind": "fit"}).to_netcdf(tmp_path / "future.nc", engine="h5netcdf")
    with pytest.raises(ValueError, match="not a saved priorscope result"):
        ps.load(tmp_path / "text.nc")
    with pytest.raises(ValueError, match="Upgrade priorscope"):
        ps.load(tmp_path / "future.nc")


def test_a_failed_save_keeps_the_old_file(tmp_path):
    path = result("evidence").save(tmp_path / "result.nc")
    with pytest.raises(TypeError):
        ps.Evidence(result("evidence").data.assign_attrs(bad=None)).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert str(ps.load(path)) == str(result("evidence"))


def test_demo(tmp_path):
    run = subprocess.run(
        [sys.executable, "-m", "priorscope", "demo"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert "Most influential hyperparameters" in run.stdout
    assert not run.stderr
    assert "The claim flips once" in (tmp_path / "priorscope-demo" / "report.html").read_text(encoding="utf-8")
    assert all(ps.load(path).converged for path in (tmp_path / "priorscope-demo" / "results").iterdir())


def test_demo_names_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    run = CliRunner().invoke(app, ["demo", "--out", str(tmp_path / "file" / "inside")])
    assert run.exit_code == 2
    assert str(tmp_path / "file") in run.output
