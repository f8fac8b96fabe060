"""When a file's values hold."""

import numpy as np
import pytest
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.data.series import open_series
from tests.data.test_grib_geometry import value_at
from tests.data.test_series import CLEAN, channels, read

FIELDS = CLEAN[["t850"]].isel(time=[0, 1])  # 2020-02-20 at 00 and 06
START = {"standard_name": "forecast_reference_time"}
PERIOD = {"standard_name": "forecast_period"}
A_DAY_LATER = ["2020-02-21T00:00", "2020-02-21T06:00"]


def times_of(dataset, name="t850"):
    dataset.to_netcdf("in.nc")
    with open_series("in.nc") as series:
        series.require_readable(None)
        return [str(time) for time in series.times(name).astype("M8[m]")]


def started(name="S", attrs=START):
    return FIELDS.assign_coords(time=FIELDS.time.assign_attrs(attrs)).rename(time=name)


def counted(units, calendar="standard", counts=(0, 6)):
    return FIELDS.assign_coords(time=("time", list(counts), {"units": units, "calendar": calendar}))


@pytest.mark.parametrize("is_dimension", [False, True])
@pytest.mark.parametrize(
    ("start", "name", "value", "attrs"),
    [
        (started(), "L", 1.0, PERIOD | {"units": "days"}),
        (started(attrs={}), "L", 1.0, {"units": "days"}),
        (started("forecast_reference_time"), "forecast_period", 24, PERIOD | {"units": "hour"}),
        (started("init_time", {}), "time", 24, {"units": "hours"}),
        (started("reftime", {}), "offset", 1440, {"units": "min"}),
        (FIELDS, "step", 24, {"units": "h"}),
        (FIELDS, "lead", 24, {"units": "Hours"}),
        (FIELDS, "forecast_hour", 24, {"units": "hr"}),
        (FIELDS, "p", 86400, PERIOD | {"units": "s"}),
    ],
)
def test_a_single_lead_time_is_added_to_the_start(start, name, value, attrs, is_dimension):
    led = start.assign_coords({name: ((), value, attrs)})
    assert times_of(led.expand_dims(name) if is_dimension else led) == A_DAY_LATER


def test_several_lead_times_are_times_and_not_channels():
    led = FIELDS.rename(time="L").assign_coords(L=("L", [1, 1.25], {"units": "day"}), S=FIELDS.time.values[0])
    assert times_of(led) == A_DAY_LATER


def test_a_lead_time_that_no_field_lists_counts():
    assert times_of(started().assign(leadtime=((), 24, {"units": "hours"}))) == A_DAY_LATER


def test_a_lead_time_that_ncl_made_an_attribute_counts():
    led = started("initial_time0_hours", {})
    assert (
        times_of(led.assign(t850=led.t850.assign_attrs(forecast_time=24, forecast_time_units="hours"))) == A_DAY_LATER
    )


def test_a_lead_time_under_two_names_counts_once():
    hours = ((), 24, {"units": "hours"})
    assert times_of(FIELDS.assign_coords(step=hours, lead_time=hours)) == A_DAY_LATER


@pytest.mark.parametrize(
    "coords",
    [
        {"reftime": np.datetime64("2020-02-19"), "lead_time": ("time", [24, 30], {"units": "hours"})},
        {"time_step": ((), 600, {"units": "s"})},
        {"step": ("time", [100, 136])},
        {"step": 0},
    ],
)
def test_what_is_no_lead_from_the_time_is_not_added(coords):
    assert times_of(FIELDS.assign_coords(coords)) == ["2020-02-20T00:00", "2020-02-20T06:00"]


def test_the_valid_time_is_preferred_to_a_start_called_time():
    valid = ("time", FIELDS.time.values + np.timedelta64(1, "D"), {"standard_name": "time"})
    assert times_of(started("time").assign_coords(verifies=valid)) == A_DAY_LATER


@pytest.mark.parametrize(
    ("coords", "cause"),
    [
        ({"L": ((), 24, PERIOD)}, "has no units"),
        ({"L": ((), 0.5, {"units": "months"})}, "'months', which is no fixed length"),
        ({"L": ((), np.nan, {"units": "days"})}, "missing values among its lead times"),
        ({"step": ((), 6, {"units": "h"}), "lead": ((), 12, {"units": "h"})}, "lead times that differ: step, lead"),
    ],
)
def test_an_unclear_lead_time_is_refused(coords, cause):
    with pytest.raises(DcoError, match=cause):
        times_of(started().assign_coords(coords))


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
@pytest.mark.parametrize(
    "origin",
    [
        "2021-02-14 06",
        "2021-02-14T06Z",
        "2021-2-14  6:0:0.0",
        "20210214T0600",
        "2021/02/14 06:00 UTC",
        "2021-02-14_06:00:00",
        "14-FEB-2021 06:00:00",
        "14.02.2021 06:00",
        "2021-02-14 14:00:00 UTC+8",
        "2021-02-14 14 +08:00",
        "2021-02-14T11:30:00+0530",
        "2021-02-14 14:00:0.0 8:00",
        "2021-02-13 22:00 GMT-8",
        "2021-02-14 -06:00",
    ],
)
def test_an_origin_keeps_its_hour_and_zone_in_any_calendar(origin, calendar):
    assert times_of(counted(f"hours since {origin}", calendar)) == ["2021-02-14T06:00", "2021-02-14T12:00"]


def test_a_zone_moves_a_time_within_its_own_calendar():
    assert times_of(counted("hours since 2020-03-01 02:00 +08:00", "noleap"))[0] == "2020-02-28T18:00"


def test_whole_months_keep_their_hour():
    assert times_of(counted("months since 2021-01-15 20:00 UTC+8", counts=(0, 1)))[1] == "2021-02-15T12:00"


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize(
    ("origin", "cause"),
    [("2021-02-14 06:00:00 JST", "does not know '06:00:00 JST'"), ("01/02/2021", "the day or the month first")],
)
def test_an_unclear_origin_is_refused(origin, cause, calendar):
    with pytest.raises(DcoError, match=cause):
        times_of(counted(f"hours since {origin}", calendar))


def wrf(dates, suffix=""):
    lat, lon = np.meshgrid([10.0, 11, 12], [20.0, 21], indexing="ij")
    fields = {f"XLAT{suffix}": lat, f"XLONG{suffix}": lon, "HGT_M" if suffix else "T2": lat + 280}
    dims = ("Time", "south_north", "west_east")
    dataset = xr.Dataset({name: (dims, np.stack([field] * len(dates))) for name, field in fields.items()})
    return dataset.assign(Times=("Time", np.array(dates, "S19")))


def test_wrfs_dates_are_text():
    assert times_of(wrf(["2020-02-21_00:00:00", "2020-02-21_06:00:00"]), "T2") == A_DAY_LATER


def test_wrfs_geography_is_static_and_gives_like_a_grid(run):
    wrf(["0000-00-00_00:00:00"], "_M").to_netcdf("geo_em.nc")
    assert channels("geo_em.nc") == {"HGT_M": True}
    forecast = dco_cli.forecast(CLEAN, run=run, like="geo_em.nc")
    assert forecast.latitude.values.tolist() == [10, 11, 12] and forecast.longitude.values.tolist() == [20, 21]


@pytest.mark.parametrize("file", ["start_S_lead_L.nc", "forecast_period_in_hour.nc", "noleap_since_hour_only.nc"])
def test_real_layouts_equal_their_plain_twin(real_data, file):
    path = real_data / "faults" / file
    assert value_at(path, "t2m", 53.4375, 0, "2021-02-15T18") == pytest.approx(280.25, abs=0.005)
    np.testing.assert_array_equal(read(path), read(real_data / "faults/control.nc"))


def test_real_wrf_files(real_data, run):
    output = real_data / "faults/wrf_times_as_text.nc"
    assert value_at(output, "T2", -1.4795, -20.485, "2009-08-05T01") == pytest.approx(297.20, abs=0.005)
    forecast = dco_cli.forecast(CLEAN, run=run, like=real_data / "faults/wrf_geo_em.nc")
    assert forecast.t850.shape[-2:] == (20, 20)
    np.testing.assert_allclose(forecast.latitude[[0, -1]], [23.86, 28.99], atol=0.005)
