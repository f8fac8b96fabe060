"""Files that could be misread without a word."""

import warnings

import netCDF4
import numpy as np
import pytest
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.data.series import open_series
from dco_cli.geometry.grid import Grid
from tests.data.test_series import CLEAN, channels, read
from tests.forms import messages_of, write_grib
from tests.weather import GLOBE, weather

OTHER = CLEAN.t850.rename("other")


def test_grib_messages_that_clash_in_one_file_stop_only_those_who_need_them():
    files = write_grib("in.grib", [*messages_of(CLEAN), (CLEAN.t850[0] + 5, {"shortName": "t", "level": 850})])
    assert len(read(files, ["z500"])) == 5
    with pytest.raises(DcoError, match="several messages for one time and level"):
        read(files)


def test_a_rate_at_the_instant_and_on_average_are_two_channels():
    rate = {"centre": 7, "typeOfLevel": "surface", "parameterCategory": 1, "parameterNumber": 7}
    mean = {"productDefinitionTemplateNumber": 8} | rate | {"typeOfStatisticalProcessing": 0}
    files = write_grib("in.grib", [(field, keys) for field in CLEAN.t850 for keys in (rate, mean)])
    assert len(channels(files)) == 2 and "prate_instant" in channels(files) and "prate" not in channels(files)


def test_a_grib_field_on_an_unknown_kind_of_level_hides_no_other():
    odd = (CLEAN.t850[0], {"parameterCategory": 7, "parameterNumber": 6, "typeOfFirstFixedSurface": 250})
    assert len(read(write_grib("in.grib", [*messages_of(CLEAN), odd]))) == 5


@pytest.mark.parametrize(
    "attrs", [{"valid_range": [-50, 50]}, {"valid_range": [0, 275]}, {"valid_min": "none"}, {"missing_value": "none"}]
)
@pytest.mark.filterwarnings("ignore")
def test_a_range_or_a_mark_that_does_not_suit_the_values_takes_none_away(attrs):
    OTHER.to_netcdf("in.nc")
    with netCDF4.Dataset("in.nc", "a") as file:
        file["other"].setncatts(attrs)
    np.testing.assert_array_equal(read("in.nc", ["other"])[:, 0], OTHER)


def test_a_dry_day_is_not_a_record_that_was_never_written():
    rain = (OTHER - 275).clip(0).where(OTHER.time != OTHER.time[1], 0)
    packing = {"dtype": "i2", "scale_factor": 0.001, "add_offset": 32.767, "_FillValue": None}
    with warnings.catch_warnings(action="ignore"):
        rain.to_netcdf("in.nc", encoding={"other": packing})
    np.testing.assert_allclose(read("in.nc", ["other"])[:, 0], rain, atol=0.001)


@pytest.mark.parametrize("units", ["degrees", "Degree", "degrees east", "decimal_degrees", "degreesE", "deg", ""])
def test_plain_degrees_are_read_however_they_are_spelled(units):
    assert len(read(CLEAN.assign_coords(longitude=CLEAN.longitude.assign_attrs(units=units)))) == 5


def test_a_zarr_stores_channels_always_come_in_one_order():
    names = list("hbfadgce")
    xr.Dataset(dict.fromkeys(names, OTHER)).to_zarr("in.zarr", zarr_format=2)
    assert list(channels("in.zarr")) == sorted(names)


@pytest.mark.parametrize(
    ("value", "attrs"),
    [(-999, {"valid_range": [0, 400]}), (-5, {"valid_min": 0.0}), (-999.9, {"missing_value": -999.9}), (1e20, {})],
)
def test_a_value_that_stands_for_none_is_missing(value, attrs):
    OTHER.to_netcdf("in.nc")
    with netCDF4.Dataset("in.nc", "a") as file:
        file["other"][2, 3, 4] = value
        file["other"].setncatts(attrs)
    with pytest.raises(DcoError, match=r"missing values .* other .* 2020-02-20T12:00"):
        read("in.nc", ["other"])


def test_a_packed_record_that_was_never_written_is_missing_and_a_packed_valid_range_is_unpacked():
    OTHER.assign_attrs(valid_range=np.int16([-30000, 30000])).to_netcdf(
        "in.nc", encoding={"other": {"dtype": "i2", "scale_factor": 0.01, "add_offset": 275.0, "_FillValue": -32768}}
    )
    np.testing.assert_allclose(read("in.nc", ["other"])[:, 0], OTHER, atol=0.01)
    with netCDF4.Dataset("in.nc", "a") as file:
        file.createVariable("bare", "i2", OTHER.dims).scale_factor = 0.01
        file["bare"][:4] = OTHER.values[:4]
    with pytest.raises(DcoError, match=r"bare in in\.nc at 2020-02-21T00:00"):
        read("in.nc", ["bare"])


def test_one_impossible_value_is_not_hidden_by_regridding_and_counts_only_where_it_is_used():
    fine = weather(Grid.regular(2.5), periods=2)
    fine.t850[:, 0, 4] = -999
    with open_series(fine) as series:
        wanted = [series.channels["t850"]], series.times("t850")
        assert series.read(*wanted, GLOBE).min() > 250
        with pytest.raises(DcoError, match="runs from -999"):
            series.read(*wanted, Grid.of([-86.4, 0], [7.7, 100]))


@pytest.mark.parametrize("order", [1, -1])
def test_an_unknown_variable_that_has_lost_its_units_is_refused(order):
    with pytest.raises(DcoError, match="has no units, and elsewhere it is in 'K'"):
        read([OTHER[:2], OTHER[2:].drop_attrs()][::order], ["other"])


def test_a_humidity_with_no_units_that_may_be_a_fraction_is_refused():
    with pytest.raises(DcoError, match="may be a fraction"):
        read((OTHER / 400).drop_attrs().rename("r850"), ["r850"])


def test_a_tiny_unit_converts():
    tiny = OTHER[2:].assign_attrs(units="pg m-3")
    found = read([OTHER[:2].assign_attrs(units="kg m-3"), tiny], ["other"])
    np.testing.assert_allclose(found[2:, 0], tiny * 1e-15, rtol=1e-6)


def test_neither_200_metres_nor_a_hybrid_level_is_a_pressure():
    wind = OTHER.rename("u200").assign_attrs(units="m s-1", long_name="200 metre U wind component")
    level = xr.DataArray([850.0], dims="lev", attrs={"units": "hPa"})
    level.attrs["standard_name"] = "atmosphere_hybrid_sigma_pressure_coordinate"
    assert not {"u200", "t850"} & channels([wind, OTHER.rename("T").expand_dims("lev").assign_coords(lev=level)]).keys()


@pytest.mark.parametrize(
    "attrs", [{"units": "radians"}, {"units": "degrees_west"}, {"standard_name": "grid_longitude"}]
)
def test_coordinates_that_are_not_true_degrees_are_refused(attrs):
    with pytest.raises(DcoError, match="true degrees north and east"):
        read(CLEAN.assign_coords(longitude=CLEAN.longitude.assign_attrs(attrs)))


def test_a_band_of_rows_that_is_left_out_is_not_bridged(run):
    with pytest.raises(DcoError, match=r"but for lat -56\.25 to 56\.25"):
        dco_cli.forecast(CLEAN.isel(latitude=[0, 1, 6, 7]), run=run)


def test_a_field_at_one_time_is_named_as_the_cause_of_a_short_series():
    with pytest.raises(DcoError, match="hold other at one time only"):
        dco_cli.prepare([weather(), OTHER[:1]])


def test_fields_in_a_group_are_said_to_be_left_out(caplog):
    CLEAN[["z500"]].to_netcdf("in.nc")
    CLEAN[["t850"]].to_netcdf("in.nc", "a", group="Grid")
    assert list(channels("in.nc")) == ["z500"] and "Grid in in.nc" in caplog.text


def test_a_grib_field_that_cannot_be_read_does_not_stop_like_from_taking_anothers_grid(run):
    files = write_grib("in.grib", [*messages_of(CLEAN), (CLEAN.z500[0] + 5, {"shortName": "z", "level": 500})])
    assert dco_cli.forecast(CLEAN, run=run, like=files).t850.shape == (1, 1, *GLOBE.shape)
