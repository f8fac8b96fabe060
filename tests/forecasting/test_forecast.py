import io
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from compliance_checker.runner import CheckSuite, ComplianceChecker

import dco_cli
from dco_cli import DcoError
from dco_cli.geometry.grid import Grid
from dco_cli.runs import Run
from tests.forms import FORMS
from tests.training.helpers import train
from tests.weather import GLOBE, REGION, weather

INPUT = weather(periods=5, start="2020-04-01")
POINTS = pd.DataFrame({"name": ["Oslo", "Lima"], "lat": [56.25, -11.25], "lon": [22.5, -67.5]})


@pytest.fixture
def forecast(run):
    return lambda files=INPUT, **options: dco_cli.forecast(files, **{"run": run} | options)


def test_the_forecast_is_laid_out_as_promised_and_is_the_weather_at_its_valid_time(forecast):
    out = forecast(grid="5.625deg")
    assert out.z500.dims == ("time", "prediction_timedelta", "latitude", "longitude")
    assert out.time == np.datetime64("2020-04-02") and out.valid_time == np.datetime64("2020-04-02T12")
    truth, now = (
        weather(Grid.regular(5.625), times=time.values.ravel()).z500.values for time in (out.valid_time, out.time)
    )
    assert np.std(out.z500.values - truth) < 0.4 * np.std(now - truth)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_same_weather_gives_the_same_forecast(forecast, form):
    xr.testing.assert_allclose(forecast(form(INPUT)), forecast(), rtol=2e-6)


def test_finer_input_is_regridded_as_prepare_does(forecast):
    finer = weather(Grid.of(np.arange(90, -91, -11.25), np.arange(-180, 180, 11.25)), periods=5, start="2020-04-01")
    xr.testing.assert_allclose(forecast(finer, detail=False), forecast(), rtol=1e-5)


def test_later_data_changes_no_forecast(forecast):
    altered = INPUT.copy(deep=True)
    altered.z500[3:] = np.nan
    xr.testing.assert_equal(forecast(altered, time="2020-04-01T12"), forecast(INPUT.isel(time=[1, 2])))


def test_a_glob_that_catches_the_last_forecast_does_not_take_it_for_weather(forecast):
    INPUT.to_netcdf("in.nc")
    first = forecast("*.nc", time="all", output="earlier.nc")
    xr.testing.assert_allclose(forecast("*.nc", time="all"), xr.load_dataset(first))
    assert dco_cli.inspect("*.nc")["channels"][0]["times"] == 5


def test_what_is_not_needed_cannot_stop_a_forecast(forecast):
    odd = INPUT.assign(spread=INPUT.z500.expand_dims(number=[1, 2]))
    stations = xr.Dataset({"rain": ("station", [1.0, 2.0])})
    xr.testing.assert_allclose(forecast([odd, stations, weather(REGION, periods=2)]), forecast())


@pytest.mark.parametrize("year", ["0101", "2300"])
def test_a_models_far_off_years_keep_their_dates(year):
    dates = xr.date_range(f"{year}-06-01", periods=60, freq="6h", calendar="noleap", use_cftime=True)
    weather().assign_coords(time=dates).to_netcdf("model.nc")
    dco_cli.prepare("model.nc", scale="native")
    dco_cli.forecast(dco_cli.train(steps=1) / "input.nc", output="out.nc")
    assert dco_cli.inspect("out.nc")["channels"][0]["period"].startswith(f"{year}-06-12T18:00")


def test_all_passes_over_gaps_and_says_how_many(run, dco):
    weather(periods=8).drop_isel(time=3).to_netcdf("gaps.nc")
    assert "Passing over 1 time" in dco("forecast", "gaps.nc", "--run", run, "--time", "all", "-o", "out.nc").err
    np.testing.assert_array_equal(xr.load_dataset("out.nc").time, weather().time[[1, 2, 5, 6, 7]])


def test_a_range_that_ends_on_a_day_includes_its_hours(forecast):
    assert forecast(time="2020-04-01T12/2020-04-01").sizes["time"] == 2


def test_one_message_lists_everything_that_is_missing(forecast):
    with pytest.raises(DcoError, match="lacks z500 at any time; t850 at 2020-04-01T06:00"):
        forecast(INPUT[["t850"]].drop_isel(time=1), time="2020-04-01T12")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"files": INPUT.isel(time=[0])}, "two times, 6h apart"),
        ({"files": INPUT[["orography"]]}, "z500, t850 at any time"),
        ({"files": INPUT.where(INPUT.latitude < 70)}, "NaN"),
        ({"files": weather(REGION)}, "does not cover"),
        ({"files": "absent.nc"}, "no file"),
        ({"time": "2030-01-01"}, "Complete times run"),
        ({"time": "soon"}, "not a date"),
        ({"lead": "15h"}, "forecasts 12h ahead"),
        ({"grid": "0.001deg"}, "limit"),
        ({"grid": "1deg", "points": POINTS}, "only one"),
        ({"run": "absent"}, "is not in"),
    ],
)
def test_bad_input_is_explained_and_leaves_the_old_output(forecast, options, message):
    Path("out.nc").write_text("old")
    with pytest.raises(DcoError, match=message):
        forecast(output="out.nc", **options)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("out.nc", "old")]


def test_the_output_replaces_neither_an_input_nor_a_folder_of_other_things(forecast):
    INPUT.to_netcdf("in.nc")
    with pytest.raises(DcoError, match="one of the input files"):
        forecast("in.nc", output="in.nc")
    Path("mine.zarr").mkdir()
    Path("mine.zarr/thesis.tex").touch()
    with pytest.raises(DcoError, match="something other than Zarr"):
        forecast(output="mine.zarr")


def test_a_regional_model_answers_inside_its_domain_only(forecast, home):
    options = {"files": weather(REGION), "run": home / "runs/region"}
    out = forecast(grid="0.5deg", **options)
    assert (out.latitude[0], out.latitude[-1], out.longitude[0], out.longitude[-1]) == (48.25, 55.75, -6, 5)
    inside = forecast(points=pd.DataFrame({"lat": [50.25], "lon": [358]}), **options)
    assert inside.t850.item() == pytest.approx(out.t850.sel(latitude=50.25, longitude=-2).item())
    for outside in ({"points": POINTS}, {"like": INPUT}):
        with pytest.raises(DcoError, match="outside the model's domain"):
            forecast(**options, **outside)


def test_like_keeps_the_files_longitudes_and_ascends_in_latitude(forecast):
    out = forecast(like=weather(Grid.of(GLOBE.lat[::-1], GLOBE.lon - 180), periods=1))
    np.testing.assert_array_equal(out.longitude, GLOBE.lon - 180)
    np.testing.assert_allclose(out.t850, forecast().t850.roll(longitude=8), rtol=1e-6)


@pytest.mark.parametrize(("name", "options"), [("o.nc", {}), ("o.zarr", {}), ("o.nc", {"points": POINTS})])
def test_a_file_streamed_in_blocks_holds_the_whole_forecast(forecast, name, options, monkeypatch):
    whole = forecast(time="all", **options)
    monkeypatch.setattr("dco_cli.geometry.blocks.BLOCK_BYTES", 1)
    for _ in range(2):
        forecast(time="all", output=name, **options)
    xr.testing.assert_allclose(xr.load_dataset(name), whole)


def test_points_are_the_grids_values_and_names_stay_text(forecast, run, dco):
    INPUT.to_netcdf("in.nc")
    POINTS.assign(name=["=1+1", "007"]).to_csv("points.csv", index=False)
    table = pd.read_csv(io.StringIO(dco("forecast", "in.nc", "--run", run, "--points", "points.csv").out))
    assert table.name.tolist() == ["'=1+1", "007"] and table.valid_time[0] == "2020-04-02T12:00"
    assert table.z500[1] == pytest.approx(forecast().z500.sel(latitude=-11.25, longitude=292.5).item())


@pytest.mark.parametrize("options", [{"grid": "1.40625deg"}, {"points": POINTS}])
def test_a_cf_checker_accepts_the_file(forecast, options):
    forecast(time="all", output="out.nc", **options)
    CheckSuite.load_all_available_checkers()
    passed, crashed = ComplianceChecker.run_checker("out.nc", ["cf:1.8"], 0, "normal", output_filename="report.txt")
    assert passed and not crashed, Path("report.txt").read_text()


@pytest.mark.skipif(not shutil.which("cdo"), reason="needs cdo")
def test_a_height_suits_both_the_cf_checker_and_cdo():
    dco_cli.prepare(fields := weather().rename(t850="t2m"), scale="native")
    dco_cli.forecast(fields, run=train(steps=1), lead="6h,12h", output="out.nc")
    assert xr.load_dataset("out.nc").height_2m.item() == 2
    CheckSuite.load_all_available_checkers()
    assert ComplianceChecker.run_checker("out.nc", ["cf:1.8"], 0, "normal", output_filename="report.txt")[0]
    assert subprocess.check_output(["cdo", "-s", "showlevel", "-selname,t2m", "out.nc"]).split() == [b"6", b"12"]


@pytest.mark.skipif(not shutil.which("cdo") or not shutil.which("ncdump"), reason="needs cdo and ncdump")
def test_cdo_and_ncdump_read_the_file(forecast):
    forecast(grid="1.40625deg", output="out.nc")
    assert "t850:units" in subprocess.check_output(["ncdump", "-h", "out.nc"], text=True)
    mean = subprocess.check_output(["cdo", "-s", "outputf,%.4f", "-fldmean", "-selname,t850", "out.nc"])
    field = xr.load_dataset("out.nc").t850
    assert float(mean) == pytest.approx(field.weighted(np.cos(np.deg2rad(field.latitude))).mean().item(), abs=1e-3)


def test_damaged_weights_are_named(run, forecast):
    weights = Path(shutil.copytree(run, "copy"), "weights.safetensors")
    weights.write_bytes(weights.read_bytes()[:-10])
    with pytest.raises(DcoError, match=r"weights\.safetensors is missing, damaged"):
        forecast(run="copy")


def test_on_real_weather_the_model_beats_persistence_and_ignores_packing_noise(real_data):
    files = [real_data / f"gfs-2021/5.625deg/{name}.nc" for name in ("z500", "t850")]
    dco_cli.prepare(files, val_from="2021-04-15T00", test_from="2021-04-20T18")
    run = Run(dco_cli.train(lead="6h", steps=80, config={"model": {"width": 32}}))
    rmse = dco_cli.evaluate().rmse.squeeze()
    np.testing.assert_allclose(rmse.sel(model="persistence"), [241.1, 1.665], rtol=3e-4)  # the task's reference
    assert (rmse.sel(model=run.name) < 0.8 * rmse.sel(model="persistence")).all()

    clean = xr.load_dataset(run.path / "input.nc")
    noisy, random = clean.copy(deep=True), np.random.default_rng(0)
    for field in noisy.data_vars.values():
        field.values += random.uniform(-1, 1, field.shape).astype("f4") * np.ptp(field.values) / 65535
    shift = dco_cli.forecast(noisy) - dco_cli.forecast(clean)
    for name, error in run.best.rmse.items():
        assert 0 < shift[name].std() < 0.05 * error
