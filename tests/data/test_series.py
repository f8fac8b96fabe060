from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.data.series import open_series
from tests.forms import FORMS
from tests.weather import GLOBE, weather

CLEAN = weather(periods=5)


def read(files, names=("z500", "t850"), **options):
    with open_series(files, **options) as series:
        series.require_readable(names)
        grid = next(iter(series.grids(names[0])))
        return series.read([series.channels[name] for name in names], series.shared_times(names), grid)


def channels(files, **options):
    with open_series(files, **options) as series:
        return {name: series.is_static(name) for name in series.channels}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_same_weather_reads_the_same(form):
    np.testing.assert_allclose(read(form(CLEAN)), np.stack([CLEAN.z500, CLEAN.t850], 1), rtol=1e-6)


def test_celsius_labelled_as_kelvin_is_refused():
    with pytest.raises(DcoError, match=r"t850 .* outside the possible .* 'K'"):
        read(CLEAN.assign(t850=CLEAN.t850.copy(data=CLEAN.t850.values - 273.15)))


def test_height_with_no_units_is_not_taken_for_geopotential():
    with pytest.raises(DcoError, match=r"z500 .* no units attribute"):
        read(CLEAN.assign(z500=(CLEAN.z500 / 9.80665).drop_attrs()))


def test_units_of_another_kind_are_refused_only_when_the_channel_is_needed():
    odd = CLEAN.assign(t850=CLEAN.t850.assign_attrs(units="m s-1"))
    assert read(odd, ["z500"]).shape == (5, 1, *GLOBE.shape)
    with pytest.raises(DcoError, match="'m s-1', which do not convert to 'K'"):
        read(odd)


def test_hectopascals_become_pascals():
    pressure = xr.Dataset({"slp": xr.full_like(CLEAN.t850, 1013).assign_attrs(units="mb")})
    assert (read(pressure, ["msl"]) == 101300).all()


def test_wind_at_10_hpa_is_not_wind_at_10_metres():
    wind = (CLEAN.t850 * 0).assign_attrs(units="m s-1")
    aloft = wind.expand_dims(level=[10, 100, 850]).to_dataset(name="u")
    near = wind.assign_coords(height=((), 10.0, {"units": "m"})).to_dataset(name="u")
    assert list(channels([aloft, near])) == ["u10hPa", "u100hPa", "u850", "u10"]


def test_a_wind_at_200_metres_or_at_the_tropopause_is_not_one_on_a_pressure_level():
    wind = (CLEAN.t850 * 0).assign_attrs(units="m s-1")
    mast = wind.assign_coords(heightAboveGround=((), 200.0, {"units": "m"})).to_dataset(name="u200")
    aloft = wind.assign_attrs(GRIB_typeOfLevel="tropopause").to_dataset(name="u")
    assert list(channels([mast, aloft])) == ["u200_200m", "u_tropopause"]


def test_one_variables_scalar_height_does_not_relabel_the_others():
    merged = CLEAN.assign(tas=CLEAN.t850).assign_coords(height=((), 2.0, {"units": "m"}))
    assert list(channels(merged)) == ["z500", "t850", "orography", "t2m"]
    both = merged[["t850"]].rename(t850="t").assign_coords(level=700)
    assert list(channels(both)) == ["t700"]


def test_a_lead_is_added_to_an_initial_time_but_not_to_a_valid_one():
    led = CLEAN.assign_coords(lead_time=np.timedelta64(6, "h"))
    valid = led.assign_coords(time=led.time.assign_attrs(standard_name="time"))
    for fields, first in ((led, "2020-02-20T06"), (valid, "2020-02-20T00")):
        with open_series(fields) as series:
            assert series.times("z500")[0] == np.datetime64(first)


def test_a_member_is_chosen_among_files_of_one_member_each():
    files = [CLEAN.assign(t850=CLEAN.t850 + number).assign_coords(number=number) for number in range(3)]
    np.testing.assert_array_equal(read(files, member=2)[:, 1], CLEAN.t850 + 2)


def test_a_folder_gives_files_of_any_name_and_no_work_folder():
    CLEAN[["z500"]].to_netcdf("z.2020.f000")
    dco_cli.prepare(weather(), scale="native")
    assert list(channels(".")) == ["z500"]
    Path("2021.nc").symlink_to("unplugged")
    with pytest.raises(DcoError, match=r"2021\.nc"):
        channels(".")


def test_a_cut_file_of_netcdf_version_5_is_refused():
    CLEAN.to_netcdf("cut.nc", format="NETCDF3_64BIT_DATA", engine="netcdf4")
    assert read("cut.nc").shape[0] == 5
    Path("cut.nc").write_bytes(Path("cut.nc").read_bytes()[:-3000])
    with pytest.raises(DcoError, match="cut short"):
        read("cut.nc")


def test_a_daily_maximum_is_not_the_plain_quantity():
    field = CLEAN.t850.assign_attrs(standard_name="air_temperature").assign_coords(height=((), 2.0, {"units": "m"}))
    assert list(channels(field.to_dataset(name="tasmax"))) == ["tasmax"]


def test_z_with_no_level_is_orography_only_if_it_never_changes():
    assert channels(CLEAN[["z500"]].rename(z500="z")) == {"z": False}
    assert channels((CLEAN.orography * xr.ones_like(CLEAN.z500)).to_dataset(name="z")) == {"orography": True}


def test_an_ensemble_needs_a_member_chosen():
    ensemble = xr.concat(
        [CLEAN, CLEAN + 1],
        xr.DataArray([3, 7], dims="number"),
        data_vars=["z500", "t850"],
        compat="override",
        coords="minimal",
    )
    with pytest.raises(DcoError, match=r"2 ensemble members .* --member 3"):
        read(ensemble)
    np.testing.assert_array_equal(read(ensemble, member=7)[:, 1], CLEAN.t850 + 1)


def test_copies_of_a_time_that_disagree_need_a_choice():
    other = CLEAN[["t850"]].isel(time=[2]).copy(deep=True)
    other["t850"] += 1
    for files in ([CLEAN[["t850"]], other], xr.concat([CLEAN[["t850"]], other], "time")):
        with pytest.raises(DcoError, match=r"t850 at 2020-02-20T12:00 comes twice .* --overlap first"):
            read(files, ["t850"])
        np.testing.assert_array_equal(read(files, ["t850"], overlap="first")[2, 0], CLEAN.t850[2])
        np.testing.assert_array_equal(read(files, ["t850"], overlap="last")[2, 0], other.t850[0])


def test_copies_that_differ_only_by_their_packing_agree():
    CLEAN.to_netcdf("packed.nc", encoding={"t850": {"dtype": "i2", "scale_factor": 0.05, "_FillValue": -1}})
    np.testing.assert_array_equal(read([CLEAN, "packed.nc"])[:, 1], CLEAN.t850)


@pytest.mark.parametrize("hole", [np.nan, np.inf, 9.96921e36])
def test_a_hole_is_named_with_its_file_and_time(hole):
    holed = CLEAN.copy(deep=True)
    holed.t850[3, 2, 2] = hole
    holed.to_netcdf("holed.nc")
    with pytest.raises(DcoError, match=r"NaN.* t850 in holed.nc at 2020-02-20T18:00"):
        read("holed.nc")


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT"])
@pytest.mark.parametrize("unlimited", [[], ["time"]])
@pytest.mark.parametrize("lost", [9, 3000])
def test_a_cut_file_is_refused(kind, unlimited, lost):
    CLEAN.to_netcdf("cut.nc", format=kind, unlimited_dims=unlimited)
    Path("cut.nc").write_bytes(Path("cut.nc").read_bytes()[:-lost])
    with pytest.raises(DcoError, match=r"cut\.nc.* cut short"):
        read("cut.nc")


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (b"<html>503", "web page"), (b"PK\3\4", "damaged")])
def test_a_file_that_is_not_weather_is_named(content, cause):
    Path("bad.nc").write_bytes(content)
    with pytest.raises(DcoError, match=rf"bad\.nc.*{cause}"):
        read("bad.nc")


def test_a_360_day_calendar_with_a_30th_of_february_is_refused():
    dates = xr.date_range("2000-02-27", periods=5, calendar="360_day", use_cftime=True)
    CLEAN.assign_coords(time=dates).to_netcdf("model.nc")
    with pytest.raises(DcoError, match="360_day"):
        read("model.nc")


# The channel, the file's variable, the index of its last field, and the factor to our units.
REAL_FILES = {
    "cds_new_single_levels.nc": ("msl", "msl", (-1,), 1),
    "cds_new_data_stream-oper_stepType-instant.nc": ("v10", "v10", (-1,), 1),
    "cds_new_uv850_2.5deg_scalar_valid_time.nc": ("u850", "u", (), 1),
    "cds_old_int16_expver_dimension.nc": ("u100", "u100", (-1, 1), 1),
    "cds_old_int16_pressure_levels_hourly.nc": ("q500", "q", (-1, 2), 1),
    "grib_to_netcdf_int16_t_z_levels_1deg.nc": ("z850", "z", (0, 1), 1),
    "wb2_names_lonlat_order_gaussian_tl31.nc": ("t1000", "temperature", (-1,), 1),
    "ncep_hgt500_months_since.nc": ("z", "HGT", (-1,), 9.80665),
    "cmip5_tas_HadGEM2_360day.nc": ("t2m", "tas", (-1,), 1),
}


@pytest.mark.parametrize("file", REAL_FILES)
def test_real_files_read_as_the_netcdf_library_has_them(real_data, file):
    name, variable, index, factor = REAL_FILES[file]
    with netCDF4.Dataset(real_data / "formats" / file) as raw:
        field, dims = raw[variable][:][index] * factor, raw[variable].dimensions[-2:]
        field, lat = (field, raw[dims[0]][:]) if dims[0].startswith("lat") else (field.T, raw[dims[1]][:])
    np.testing.assert_allclose(read(real_data / "formats" / file, [name])[-1, 0], field[np.argsort(lat)], rtol=1e-6)


def test_the_surface_geopotential_of_a_real_cds_file_is_static_orography(real_data):
    found = channels(real_data / "formats/cds_new_single_levels.nc")
    assert [name for name, is_static in found.items() if is_static] == ["slt", "orography", "lsm"]


def test_a_real_grib_of_members_and_steps_is_a_series_of_valid_times(real_data):
    path = real_data / "formats/era5_grib_time_step_levels_europe.grib"
    with pytest.raises(DcoError, match="--member"):
        read(path, ["t500"])
    raw = xr.load_dataset(path, indexpath="", decode_timedelta=True).t.sel(number=1, isobaricInhPa=500)
    np.testing.assert_array_equal(read(path, ["t500"], member=1)[:, 0], raw.values.reshape(4, 42, 73)[:, ::-1])


def test_a_real_cut_grib_is_refused_and_a_curvilinear_grid_is_read(real_data):
    Path("cut.grib").write_bytes((real_data / "era5/t2m_2019-03_uk.grib").read_bytes()[:50_000])
    with pytest.raises(DcoError, match=r"cut\.grib.* cut short"):
        read("cut.grib", ["t2m"])
    assert "t2m" in channels(real_data / "formats/era5_ncar_rda_names_curvilinear.nc")
