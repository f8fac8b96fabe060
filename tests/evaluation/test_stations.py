"""Station reports as the truth: as people save them, to score against and to learn from."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.data.stations.report_tables import ReportTable
from dco_cli.evaluation.climatology import Climatology
from dco_cli.training.loop import TrainingLoop
from dco_cli.variables import Channel
from tests.conftest import SMALL
from tests.weather import REGION, weather

FIELDS = weather(REGION, periods=100).rename(t850="t2m")
LAPSE_RATE = 0.0065


def stations(count, seed=0):
    random = np.random.default_rng(seed)
    positions = {"lat": random.uniform(49, 55, count).round(2), "lon": random.uniform(-5, 4, count).round(2)}
    names = [f"S{seed}{index:02}" for index in range(count)]
    return pd.DataFrame({"station": names, **positions, "elevation": random.integers(0, 1500, count)})


def at(fields, places):
    lat, lon = (xr.DataArray(places[axis].values, {"station": places.station.values}) for axis in ("lat", "lon"))
    return fields.interp(latitude=lat, longitude=lon)


def reports(places, own_bias=1.0, noise=0.1):
    """Colder with height, with a bias of each station's own by day, and with a tenth of the reports missing."""
    local, random = at(FIELDS, places), np.random.default_rng(1)
    t2m = local.t2m - LAPSE_RATE * (places.elevation.values - local.orography)
    t2m = t2m + own_bias * random.normal(size=len(places)) * (local.time.dt.hour == 12).values[:, None]
    table = (t2m + noise * random.normal(size=t2m.shape)).round(1).to_series().rename("t2m").reset_index()
    return places.merge(table).sample(frac=0.9, random_state=0).sort_values(["time", "station"], ignore_index=True)


PLACES = stations(5)
CLEAN = reports(PLACES)


def scored(truth, **options):
    return dco_cli.evaluate(FIELDS[["t2m"]], truth=truth, baselines="none", **options).squeeze()


@pytest.fixture(scope="module")
def errors():
    analysed = at(FIELDS.t2m, PLACES).to_series()
    return analysed - CLEAN.set_index(["time", "station"]).t2m


def test_scores_are_unweighted_over_the_reports_and_by_station(errors):
    scores = scored(CLEAN)
    assert (scores.rmse, scores.bias) == pytest.approx((np.sqrt((errors**2).mean()), errors.mean()), rel=1e-5)
    by_station = scored(CLEAN, by="station")
    np.testing.assert_allclose(by_station.rmse, np.sqrt((errors**2).groupby("station").mean()), rtol=1e-5)
    np.testing.assert_array_equal(by_station.forecasts, errors.groupby("station").count())


def dated(form):
    return lambda table: table.assign(time=table.time.dt.strftime(form))


def in_celsius(header):
    return lambda table: table.assign(t2m=(table.t2m - 273.15).round(2)).rename(columns={"t2m": header})


SAVED = {
    "semicolons and decimal commas": (dated("%d.%m.%Y %H:%M"), {"sep": ";", "decimal": ","}),
    "tabs and the month first": (dated("%-m/%-d/%y %-I:%M %p"), {"sep": "\t"}),
    "a month's name": (dated("%d %b %Y %H:%M"), {}),
    "compact": (dated("%Y%m%d%H"), {}),
    "another zone": (
        lambda table: dated("%Y-%m-%dT%H:%M+02:00")(table.assign(time=table.time + pd.Timedelta("2h"))),
        {},
    ),
    "a zone in the header": (
        lambda table: table.assign(time=table.time - pd.Timedelta("5h")).rename(columns={"time": "Time (UTC-5)"}),
        {},
    ),
    "a spreadsheet's days": (
        lambda table: table.assign(time=(table.time - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")),
        {},
    ),
    "date and hour apart": (lambda table: table.assign(date=table.time.dt.date, time=table.time.dt.hour), {}),
    "hours as floats, beside z500": (
        lambda table: table.assign(z500=54000, date=table.time.dt.date, hour=1.0 * table.time.dt.hour).drop(
            columns="time"
        ),
        {},
    ),
    "a time that is only the date": (lambda table: table.assign(time=table.time.dt.date, hour=table.time.dt.hour), {}),
    "an hour that repeats the time's": (lambda table: table.assign(hour=table.time.dt.hour), {}),
    "fractions of a second": (
        lambda table: table.assign(date=table.time.dt.date, time=table.time.dt.strftime("%H:%M:%S.000")),
        {},
    ),
    "a sentinel that could be celsius": (
        lambda table: pd.concat([in_celsius("tmpc")(table), in_celsius("tmpc")(table[:9]).assign(tmpc=-99.9)]),
        {},
    ),
    "year, month, day and hour": (
        lambda table: table.assign(
            **{part: getattr(table.time.dt, part) for part in ("year", "month", "day", "hour")}
        ).drop(columns="time"),
        {},
    ),
    "celsius in brackets": (in_celsius("Temperature (°C)"), {}),
    "celsius as a suffix": (in_celsius("t2m_degC"), {}),
    "odd minutes, beside a farther report": (
        lambda table: pd.concat(
            [
                table.assign(time=table.time - pd.Timedelta("9min")),
                table.assign(time=table.time + pd.Timedelta("21min"), t2m=200),
            ]
        ),
        {},
    ),
    "repeats, blanks and sentinels": (
        lambda table: pd.concat([table, table[:9], table[:9].assign(t2m=None), table[:9].assign(t2m=-999)]).assign(
            sky="few"
        ),
        {},
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_reports_as_people_save_them_give_the_clean_scores(form, errors):
    change, options = SAVED[form]
    Path("saved.csv").write_text("Reports of 2020\n\n" + change(CLEAN).to_csv(index=False, **options), "utf-8-sig")
    assert scored("saved.csv").rmse == pytest.approx(np.sqrt((errors**2).mean()), rel=1e-5)


@pytest.mark.parametrize("is_ragged", [False, True])
def test_reports_in_netcdf_give_the_clean_scores(is_ragged, errors):
    places = {"lat": ("station", PLACES.lat), "lon": ("station", PLACES.lon), "name": ("station", PLACES.station)}
    attrs = {"units": "degC", "standard_name": "air_temperature"}
    if is_ragged:
        rows = CLEAN.sort_values("station")
        counts = ("station", rows.groupby("station").size(), {"sample_dimension": "obs"})
        dataset = xr.Dataset(
            {"TEMP": ("obs", rows.t2m - 273.15, attrs), "time": ("obs", rows.time), "size": counts}, places
        )
    else:
        table = CLEAN.pivot(index="station", columns="time", values="t2m")
        dataset = xr.Dataset({"TA": (("station", "time"), table - 273.15, attrs)}, places | {"time": table.columns})
    dataset.to_netcdf("reports.nc")
    assert scored("reports.nc").rmse == pytest.approx(np.sqrt((errors**2).mean()), rel=1e-5)
    assert dco_cli.inspect("reports.nc")["channels"][0]["reports"] == len(CLEAN)


def test_a_wind_reported_as_speed_and_direction_scores_its_components():
    wind = xr.Dataset({"u10": 0 * FIELDS.t2m + 3, "v10": 0 * FIELDS.t2m - 4}).drop_attrs()
    table = CLEAN.assign(**{"wind speed (kt)": 5 * 3600 / 1852, "wind_direction": 360 - np.degrees(np.arctan(3 / 4))})
    assert (dco_cli.evaluate(wind, truth=table, baselines="none").rmse < 1e-5).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (in_celsius("t2m"), "'t2m' in .* has no units.*may be Celsius"),
        (lambda table: table.rename(columns={"t2m": "t2m (degC)"}), "outside the possible 150 to 350 K"),
        (
            lambda table: dated("%d/%m/%Y %H:%M")(table[table.time.between("2020-03-01", "2020-03-09")]),
            "day or the month first",
        ),
        (lambda table: pd.concat([table, table[:1].assign(t2m=250)]), "S000 has duplicate reports of t2m.*row 2 of"),
        (lambda table: table.assign(lat=-table.lat), "Every station of bad.csv lies outside the domain"),
        (lambda table: table.assign(time=table.time + pd.Timedelta("2h")), "no time in common"),
        (lambda table: table.rename(columns={"t2m": "ozone"}), "no channel in common.*ozone"),
        (lambda table: table.rename(columns={"time": "Time (CET)"}), "dco works in UTC"),
        (dated("%Y-%m-%d %H:%M EST"), "row 2: '2020-02-20 00:00 EST' is not a time"),
        (
            lambda table: table.assign(date=table.time.dt.date, time=table.time.dt.hour.where(table.index != 3)),
            "row 5: .* is not a time",
        ),
        (lambda table: table.assign(t2m="warm"), "row 2: 'warm' is not a number"),
    ],
)
def test_reports_in_doubt_are_refused_with_the_cause(change, message):
    change(CLEAN).to_csv("bad.csv", index=False)
    with pytest.raises(DcoError, match=message):
        scored("bad.csv")


def test_a_station_outside_is_named_and_a_duplicate_can_be_chosen(caplog, errors):
    table = pd.concat(
        [
            CLEAN,
            CLEAN[:1].assign(t2m=250),
            CLEAN[:3].assign(station="Quito", lat=0, lon=-78, time=CLEAN.time.unique()[:3]),
        ]
    )
    assert scored(table, overlap="first").rmse == pytest.approx(np.sqrt((errors**2).mean()), rel=1e-5)
    assert "outside the domain of forecast" in caplog.text and "Quito" in caplog.text


def test_a_station_with_one_year_in_five_keeps_its_seasons_and_one_with_a_summer_stays_in_range():
    times = np.arange("2015-01-01", "2020-01-01", dtype="datetime64[D]").astype("datetime64[s]")
    days = np.arange(len(times))
    cycle = 280 - 10 * np.cos(2 * np.pi * days / 365.2425)
    noise = np.random.default_rng(0).normal(0, 3, len(times))
    values = np.stack([np.where(days < 365, cycle, np.nan), np.where(abs(days - 180) < 45, cycle + noise, np.nan)], 1)
    fitted = Climatology(lambda some: values[np.searchsorted(times, some), None], times, np.ones((1, 2)))(times)[:, 0]
    np.testing.assert_allclose(fitted[:, 0], cycle, atol=0.3)
    assert fitted[:, 1].min() > 270 and fitted[:, 1].max() < 293


def test_reports_of_precipitation_over_another_period_are_refused():
    table = ReportTable(CLEAN.assign(**{"precip_1h (mm)": 0.5}), "rain.csv", {})
    rain = Channel("tp", "mm", "Total precipitation", period=timedelta(hours=1))
    assert (table.values(rain) == 0.5).all()
    with pytest.raises(DcoError, match="is a total over 1h, and tp is one over 6h"):
        table.values(replace(rain, period=timedelta(hours=6)))


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """A work folder with the same short run, with 40 stations and without."""
    folder = tmp_path_factory.mktemp("stations")
    dco_cli.prepare(FIELDS, scale="native", name="waves", workdir=folder)
    for name, truth in (("plain", None), ("taught", reports(stations(40)))):
        dco_cli.train(name=name, truth=truth, steps=60, config=SMALL, workdir=folder)
    return folder


def test_stations_are_learned_and_the_grid_is_forecast_as_without_them(learned):
    plain, taught = (dco_cli.forecast(FIELDS, run=name, grid=0.7, workdir=learned) for name in ("plain", "taught"))
    xr.testing.assert_equal(plain, taught)
    # Each point's own error is all that is left: neither the height nor the bias at noon.
    on_grid = dco_cli.evaluate("plain", channels="t2m", baselines="none", workdir=learned).rmse.item()
    for truth in (reports(stations(40)), reports(stations(20, seed=5), own_bias=0)):
        rmse = dco_cli.evaluate("taught", truth=truth, workdir=learned).rmse.squeeze()
        assert rmse.sel(model="taught") < 1.3 * np.hypot(on_grid, 0.1) < 0.4 * rmse.sel(model="taught, interpolated")
        assert rmse.sel(model="taught, interpolated and bias-corrected") < 0.4 * rmse.sel(model="taught, interpolated")


def test_a_forecast_at_points_is_scored_as_its_run_and_follows_the_elevation(learned):
    places, truth = stations(40), reports(stations(40))
    # A learned station needs no elevation, and the order of the points is of no account.
    dco_cli.forecast(
        FIELDS, run="taught", time="all", points=places[::-1].drop(columns="elevation"), output="at.nc", workdir=learned
    )
    both = dco_cli.evaluate(["taught", "at.nc"], truth=truth, workdir=learned).rmse.squeeze()
    assert both.sel(model="at") == pytest.approx(both.sel(model="taught").item(), rel=1e-4)
    assert dco_cli.inspect("at.nc")["channels"][0]["grid"] == "40 stations"

    mast = {"lat": [52.03] * 2, "lon": [0.47] * 2, "elevation": [200, 1200]}
    low, high = dco_cli.forecast(FIELDS, run="taught", points=mast, workdir=learned).t2m.values.ravel()
    assert low - high == pytest.approx(1000 * LAPSE_RATE, rel=0.1)


def test_later_reports_teach_nothing_and_a_run_resumes_without_its_reports(learned, monkeypatch):
    truth = reports(stations(40))
    truth.loc[truth.time >= FIELDS.time.values[70], "t2m"] += 20
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(TrainingLoop, "run", Mock(side_effect=KeyboardInterrupt))
        dco_cli.train(learned / "data/waves", name="again", truth=truth, steps=60, config=SMALL)
    again = dco_cli.train(learned / "data/waves", resume=True)
    forecasts = [dco_cli.forecast(FIELDS, run=run, points=PLACES) for run in (again, learned / "runs/taught")]
    xr.testing.assert_equal(*forecasts)


def test_an_ensemble_with_rollouts_has_the_scatter_of_its_stations(learned):
    truth = reports(stations(40), noise=3)
    run = dco_cli.train(learned / "data/waves", truth=truth, rollout="12h", ensemble=True, steps=40, config=SMALL)
    scores = dco_cli.evaluate(run, truth=truth, data=learned / "data/waves", ensemble=6).isel(model=0)
    np.testing.assert_allclose(scores.spread_error_ratio, 1, atol=0.15)
    options = {"run": run, "ensemble": 3, "lead": "3h,12h"}
    few, many = (dco_cli.forecast(FIELDS, points=PLACES[:count], **options).t2m for count in (2, 5))
    np.testing.assert_allclose(few, many[..., :2], atol=1e-3)


def test_era5_is_about_90_pa_from_the_real_airport_reports(real_data):
    scores = dco_cli.evaluate(
        real_data / "era5/msl_2025-2026_2.5deg.zarr", truth=real_data / "stations/metar_canada_2025-12.csv"
    )
    assert scores.rmse[0, 0, 0] == pytest.approx(90, abs=5)
