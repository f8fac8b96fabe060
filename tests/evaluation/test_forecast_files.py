"""Other systems' forecast files against any truth. The expected scores are those of the `scores` library."""

import html
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scores as reference
import xarray as xr
from distributed import LocalCluster

import dco_cli
from dco_cli import DcoError
from dco_cli.geometry.grid import Grid
from tests.weather import GLOBE, weather

TRUTH = weather(periods=60)[["z500", "t850"]]
LEADS = pd.to_timedelta([6, 12, 24], "h")
PLACE = ["latitude", "longitude"]


def rival(truth=TRUTH, starts=slice(44, 56), members=None, seed=0, leads=LEADS):
    """The truth with noise and a bias, laid out as at WeatherBench 2. Also gives the truth in the same layout."""
    coords = {"time": truth.time.values[starts], "prediction_timedelta": leads}
    valid = xr.DataArray(coords["time"][:, None] + leads.values, coords)
    observed = truth.rename(time="valid").sel(valid=valid).drop_vars("valid")
    forecast = observed.expand_dims(number=range(members), axis=2) if members else observed
    random = np.random.default_rng(seed)
    forecast = forecast.map(
        lambda one: one + 0.2 * one.values.std() * (0.3 + random.normal(size=one.shape)), keep_attrs=True
    )
    return forecast.astype("f4"), observed.astype(float)


FORECAST, OBSERVED = rival()
WEIGHTS = np.cos(np.deg2rad(TRUTH.latitude))


def rmse(forecast, observed, weights=WEIGHTS):
    return reference.continuous.rmse(forecast, observed, weights=weights, preserve_dims="prediction_timedelta")


def own(scores, key="rmse", channel="t850", **labels):
    return scores[key].sel(channel=channel, **labels).isel(model=0).values


def test_rmse_bias_acc_and_crps_are_an_outside_scorers(home):
    members, observed = rival(members=5)
    members.to_netcdf("other.nc")
    scores = dco_cli.evaluate("other.nc", truth="globe", baselines="persistence", workdir=home)
    assert scores.model.values.tolist() == ["other", "persistence"] and scores.windows.values.tolist() == [12] * 3

    members, observed = members.t850.astype(float), observed.t850
    mean, along = members.mean("number"), {"weights": WEIGHTS, "preserve_dims": "prediction_timedelta"}
    hours = (observed.time + observed.prediction_timedelta).dt.hour
    climate = TRUTH.t850[:42].astype(float).groupby("time.hour").mean().sel(hour=hours)
    products = [
        ((one - climate) * (other - climate) * WEIGHTS).sum(PLACE)
        for one, other in ((mean, observed), (mean, mean), (observed, observed))
    ]
    expected = {
        "rmse": rmse(mean, observed),
        "bias": reference.continuous.additive_bias(mean, observed, **along),
        "acc": (products[0] / np.sqrt(products[1] * products[2])).mean("time"),
        "crps": reference.probability.crps_for_ensemble(members, observed, "number", method="fair", **along),
    }
    for key, values in expected.items():
        np.testing.assert_allclose(own(scores, key), values, rtol=1e-5, err_msg=key)
    persisted = TRUTH.t850.sel(time=observed.time)
    np.testing.assert_allclose(scores.rmse.sel(model="persistence", channel="t850"), rmse(persisted, observed), 1e-5)


def in_celsius_and_metres(forecast):
    height = (forecast.z500 / 9.80665).expand_dims(level=[500]).assign_attrs(units="gpm")
    return xr.Dataset({"gh": height, "t850": (forecast.t850 - 273.15).assign_attrs(units="degC")})


def by_valid_time(forecast):
    by_lead = [
        forecast.isel(prediction_timedelta=[index]).assign_coords(time=forecast.time + lead)
        for index, lead in enumerate(LEADS)
    ]
    return [part.rename(time="valid_time", prediction_timedelta="step") for part in by_lead]


def as_records(forecast):
    records = forecast.stack(record=["time", "prediction_timedelta"]).reset_index("record")
    valid = records.time + records.prediction_timedelta
    return records.rename(time="reftime").drop_vars("prediction_timedelta").assign_coords(time=valid.variable)


def along_valid_times(forecast, start):
    """One forecast, as cfgrib's is once its steps are swapped for their valid times."""
    one = forecast.isel(time=start).rename(time="reftime", prediction_timedelta="step")
    valid = (one.reftime + one.step).variable
    return one.assign_coords(time=("step", valid.values, {"standard_name": "time"})).swap_dims(step="time")


LAYOUTS = {
    "valid times with their steps": lambda one: [along_valid_times(one, at).drop_vars("reftime") for at in range(12)],
    "an initial time that is no coordinate": lambda one: [
        along_valid_times(one, at).drop_vars("step").reset_coords("reftime") for at in range(12)
    ],
    "a plain time beside the valid times": lambda one: [
        along_valid_times(one, at).drop_vars("step").rename(time="valid_time").rename(reftime="time")
        for at in range(12)
    ],
    "lead first, north first": lambda one: one.transpose("prediction_timedelta", "longitude", ...).sortby(
        -one.latitude
    ),
    "hours, west first": lambda one: (
        one.rename(time="init_time", prediction_timedelta="lead_time")
        .assign_coords(
            lead_time=("lead_time", [6, 12, 24], {"units": "hours"}), longitude=(one.longitude + 180) % 360 - 180
        )
        .sortby("longitude")
    ),
    "a time that kept its standard name": lambda one: one.rename(prediction_timedelta="lead_time").assign_coords(
        time=one.time.assign_attrs(standard_name="time")
    ),
    "other names and units": in_celsius_and_metres,
    "a file for each initial time": lambda one: [one.isel(time=index) for index in range(12)],
    "a file for each lead, by valid time": by_valid_time,
    "one dimension of records": as_records,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_scores(layout, tmp_path):
    parts = LAYOUTS[layout](FORECAST)
    (tmp_path / "rival").mkdir()
    for index, part in enumerate(parts if isinstance(parts, list) else [parts]):
        part.to_netcdf(f"rival/{index}.nc")
    scores = dco_cli.evaluate("rival", truth=TRUTH)
    assert scores.model[0] == "rival" and (scores.lead.values == LEADS).all()
    for channel in TRUTH:
        np.testing.assert_allclose(own(scores, channel=channel), rmse(FORECAST[channel], OBSERVED[channel]), rtol=2e-5)


@pytest.mark.parametrize("name", ["own.nc", "own.zarr", "own.grib2"])
def test_a_runs_own_file_scores_as_the_run_does_and_knows_its_seen_dates(home, run, name):
    dco_cli.forecast(weather().isel(time=slice(44, 56)), run=run, time="all", lead="12h", output=name)
    both = dco_cli.evaluate([run, name], baselines="none", workdir=home)
    np.testing.assert_allclose(both.rmse.sel(model="own"), both.rmse.sel(model="globe"), rtol=1e-4)
    assert (both.windows.item(), both.left_out.item()) == (7, 6) and "4 because a model trained" in both.attrs[
        "left_out"
    ]
    # With no work folder at all, the file still says what its run saw.
    assert dco_cli.evaluate(name, truth=TRUTH).windows.item() == 8
    everything = dco_cli.evaluate(name, truth=TRUTH, time="all")
    assert everything.windows.item() == 11 and "own trained or validated on" in everything.attrs["caveat"]


def test_a_test_period_that_a_file_has_seen_gets_a_caveat(home):
    seen = FORECAST.assign_attrs(training_period="2020-01-01/2021-01-01", pretraining_periods="2020-01-01/2021-01-01")
    caveat = dco_cli.evaluate(seen, truth="globe", split="test", baselines="none", workdir=home).attrs["caveat"]
    assert "trained or validated on some" in caveat and "started from weights" in caveat


def test_precipitation_that_is_totalled_since_the_start_is_refused():
    rain = xr.Dataset({"tp": (TRUTH.t850.dims, np.random.default_rng(0).random(TRUTH.t850.shape))}, TRUTH.coords)
    rain.tp.attrs["units"] = "mm"
    forecast = abs(rival(rain)[0])
    forecast.tp.attrs["units"] = "mm"
    assert dco_cli.evaluate(forecast, truth=rain).rmse.notnull().any()
    for running, truth in (
        (forecast.copy(data={"tp": forecast.tp.values.cumsum(1)}), rain),
        (forecast, rain.copy(data={"tp": rain.tp.values.cumsum(0)})),
    ):
        with pytest.raises(DcoError, match="a total since the start"):
            dco_cli.evaluate(running, truth=truth)


def test_a_run_is_scored_on_files_that_came_later(home, run):
    later = weather(start="2020-03-10", periods=12)
    scores = dco_cli.evaluate(run, truth=[later.isel(time=slice(6)), later.isel(time=slice(6, None))], workdir=home)
    forecast = dco_cli.forecast(later.isel(time=slice(-2)), run=run, time="all").t850
    observed = forecast.copy(data=later.t850.values[3:, None])
    np.testing.assert_allclose(own(scores), rmse(forecast, observed), rtol=1e-5)
    assert scores.rmse.sel(model=["persistence", "climatology", "linear regression"]).notnull().all()
    np.testing.assert_allclose(own(dco_cli.evaluate(run, truth=later)), own(scores))  # without its data set

    on_its_data, on_files = (dco_cli.evaluate(run, truth=truth, workdir=home) for truth in (None, weather()))
    xr.testing.assert_allclose(on_its_data.rmse.reset_coords(drop=True), on_files.rmse.reset_coords(drop=True))
    with pytest.raises(DcoError, match=r"globe trained or validated on.*--time all"):
        dco_cli.evaluate(run, truth=weather(periods=30), workdir=home)


def test_models_are_compared_on_the_cases_and_the_points_that_all_have():
    holed = rival(starts=slice(48, 56), seed=1)[0].isel(prediction_timedelta=[0, 1])
    holed.t850[:, :, 0] = np.nan
    scores = dco_cli.evaluate({"whole": FORECAST, "holed": holed}, truth=TRUTH.isel(time=slice(57)))
    assert (scores.windows.values.tolist(), scores.left_out.values.tolist()) == ([8, 7], [4, 5])
    shared = {"time": slice(4, None), "prediction_timedelta": [0], "latitude": slice(1, None)}
    expected = rmse(FORECAST.t850.isel(shared), OBSERVED.t850.isel(shared), WEIGHTS[1:])
    assert own(scores)[0] == pytest.approx(expected.item(), rel=1e-5)
    assert f"holed lacks {15 * 16} values" in scores.attrs["caveat"]
    gap = scores.sel(model="holed")
    np.testing.assert_allclose(gap.rmse_difference, gap.rmse - scores.rmse.sel(model="whole"), rtol=1e-9)


def test_a_regional_forecast_on_another_grid_is_interpolated_to_the_truth_within_it():
    fine = weather(Grid.of(np.arange(20, 61.0, 5), np.arange(-50, 51.0, 5)))
    scores = dco_cli.evaluate(forecast := rival(fine[["t850"]])[0], truth=TRUTH)
    observed = OBSERVED.t850.assign_coords(longitude=(TRUTH.longitude + 180) % 360 - 180).sortby("longitude")
    observed = observed.sel(latitude=slice(20, 60), longitude=slice(-50, 50))
    expected = rmse(forecast.t850.interp_like(observed[0, 0]), observed, WEIGHTS.sel(latitude=observed.latitude))
    np.testing.assert_allclose(own(scores), expected, rtol=1e-5)


def test_breakdowns_are_the_scores_of_their_subsets():
    truth = weather(Grid.regular(10), periods=40, start="2020-02-24")[["t850"]]
    forecast, observed = (one.t850 for one in rival(truth, slice(12, 36)))
    weights, valid = np.cos(np.deg2rad(truth.latitude)), forecast.time + forecast.prediction_timedelta
    scores = dco_cli.evaluate(forecast, truth=truth, by="season,hour,region")
    assert scores.rmse.dims == ("lead", "model", "channel", "season", "hour", "region") and scores.sizes["region"] == 13
    lat, lon = truth.latitude, truth.longitude
    regions = {"europe": (lat >= 35) & (lat <= 75) & ((lon >= 347.5) | (lon <= 42.5)), "extra-tropics": abs(lat) >= 20}
    for name, is_inside in regions.items():
        subset = observed.where(is_inside & (valid.dt.season == "MAM") & (valid.dt.hour == 18))
        np.testing.assert_allclose(
            own(scores, season="MAM", hour=18, region=name), rmse(forecast, subset, weights), 1e-5
        )

    boxed = dco_cli.evaluate(forecast, truth=truth, by="month", region=["date line=30,160,-30,-160", "arctic"])
    subset = observed.where((abs(lat) <= 30) & (abs(lon - 180) <= 20) & (valid.dt.month == 2))
    np.testing.assert_allclose(own(boxed, month=2, region="date line"), rmse(forecast, subset, weights), rtol=1e-5)
    assert (own(boxed, "forecasts", region="arctic").sum(1) == 24).all()


def test_maps_are_each_points_errors_and_spectra_show_blur():
    wave = 3 * np.cos(5 * np.deg2rad(TRUTH.longitude))
    blurred = OBSERVED.t850.assign_attrs(units="K")
    scores = dco_cli.evaluate(blurred, truth=(TRUTH.t850 + wave).rename("t850"), maps=True, spectra=True)
    np.testing.assert_allclose(own(scores, "bias_map")[0], np.broadcast_to(-wave, GLOBE.shape), atol=1e-4)
    np.testing.assert_allclose(own(scores, "rmse_map")[0], np.broadcast_to(abs(wave), GLOBE.shape), atol=1e-4)
    # A cosine of amplitude 3 has a mean square of 4.5, and all power adds up to the field's.
    lost = scores.truth_power_spectrum - scores.power_spectrum.isel(model=0)
    np.testing.assert_allclose(lost[0, 0, 1:], 4.5 * (scores.wavenumber[1:] == 5), atol=1e-3)
    mean_square = (blurred**2).weighted(WEIGHTS).mean(["time", *PLACE])
    np.testing.assert_allclose(own(scores, "power_spectrum").sum(1), mean_square, rtol=1e-5)


def test_files_of_scores_hold_the_table_and_names_stay_text(dco):
    name = "=1+<b>$x$"
    rival(members=3)[0].to_netcdf(f"{name}.nc")
    FORECAST.to_netcdf("single.nc")
    TRUTH.to_netcdf("truth.nc")
    options = (f"{name}.nc", "single.nc", "--truth", "truth.nc", "--by", "month", "--channels", "t850")
    for suffix in ("nc", "csv", "html"):
        assert f"Wrote scores.{suffix}" in dco("evaluate", *options, "-o", f"scores.{suffix}").out
    scores = dco_cli.evaluate(list(options[:2]), truth="truth.nc", by="month", channels="t850")
    xr.testing.assert_identical(xr.load_dataset("scores.nc"), scores)
    first = pd.read_csv("scores.csv").iloc[0]
    assert (first.model, first.lead_hours, first.month) == (f"'{name}", 6, 3)
    assert first.crps == pytest.approx(scores.crps[0, 0, 0, 0].item())

    page = Path("scores.html").read_text(encoding="utf-8")
    assert "<b>" not in page and f"{html.escape(name)} against single" in page and "http" not in page.split("base64")[0]
    crps = scores.crps[0, :2, 0, 0].values
    assert f">{100 * (crps[0] / crps[1] - 1):+.1f}%<" in page and page.count("<img") >= 8
    assert "is one of the input files" in dco("evaluate", *options, "-o", "truth.nc", fails=True).err


def test_plot_draws_several_models_and_any_file_by_initial_time_and_lead(home, run):
    FORECAST.rename(time="init", prediction_timedelta="step").to_netcdf("other.nc")
    axes = dco_cli.plot([run, "other.nc"], channels="t850", workdir=home, figure=True).axes[0]
    assert [line.get_label().strip() for line in axes.lines[:3]] == ["globe", "other", "persistence"]
    for options, case in (({"lead": "12h", "time": FORECAST.time[3]}, (3, 1)), ({"time": FORECAST.time[3]}, (2, 0))):
        drawn = dco_cli.plot("other.nc", channels="t850", figure=True, **options).axes[0].collections[0].get_array()
        np.testing.assert_array_equal(drawn, FORECAST.t850[case])
    assert dco_cli.inspect("other.nc")["channels"][0]["leads"] == "6h,12h,24h"


def test_a_cluster_gives_the_same_scores(home, run):
    FORECAST.to_netcdf("other.nc")
    options = {"runs": [run, "other.nc"], "by": "region", "workdir": home}
    with LocalCluster(n_workers=2, processes=False, dashboard_address=None, protocol="tcp://", host="127.0.0.1") as one:
        xr.testing.assert_allclose(
            dco_cli.evaluate(**options, cluster=one), dco_cli.evaluate(**options), rtol=1e-4, atol=1e-4
        )


def test_files_alone_are_scored_without_pytorch():
    FORECAST.to_netcdf("other.nc")
    TRUTH.to_netcdf("truth.nc")
    code = "import sys, dco_cli; dco_cli.evaluate('other.nc', truth='truth.nc'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("forecast", "options", "message"),
    [
        (FORECAST.assign_coords(time=FORECAST.time + pd.Timedelta("90D")), {}, "no time in common.*2020-05-31"),
        (FORECAST[["t850"]].rename(t850="ozone"), {}, "no channel in common: forecast has ozone.*z500, t850"),
        ((FORECAST[["t850"]] - 273.15).drop_attrs(), {}, "outside the possible.*no units"),
        (FORECAST.expand_dims(quantile=[0.1, 0.9]), {}, "holds quantiles"),
        (FORECAST.assign_coords(prediction_timedelta=[1, 2, 4]), {}, "lead time.*has no units"),
        (FORECAST.isel(time=[0, 0]), {}, "has z500 twice"),
        (FORECAST, {"lead": "18h"}, "no lead of 18h. It has 6h, 12h, 24h"),
        (FORECAST, {"by": "station"}, "needs station reports"),
        (FORECAST, {"by": "weekday"}, "--by takes"),
        (FORECAST, {"region": "1,1,0,2"}, "holds none of the places"),
        (FORECAST, {"output": "scores.xlsx"}, "ends in .csv, .nc, .html"),
        (FORECAST, {"split": "test"}, "names a period of a data set"),
    ],
)
def test_what_cannot_be_scored_is_refused_with_its_cause(forecast, options, message):
    with pytest.raises(DcoError, match=message):
        dco_cli.evaluate(forecast, truth=TRUTH, **options)
