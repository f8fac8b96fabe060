"""Which channel a variable is: by its name and its units together, by a service's name for it, or by --rename."""

import json

import numpy as np
import pytest
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.data.series import open_series
from dco_cli.variables import Channel
from tests.data.test_series import CLEAN, channels, read
from tests.forms import GRAVITY, write_grib
from tests.training.helpers import train
from tests.weather import GLOBE, weather

HEIGHT = CLEAN.z500.astype(float) / GRAVITY
WAVE = (CLEAN.t850 - 275).drop_attrs(deep=False)


def described(files):
    with open_series(files) as series:
        return series.channels


def on_level(field, level, level_units, **attrs):
    field = field.drop_attrs(deep=False).expand_dims(lev=[level], axis=1).assign_attrs(attrs)
    return field.assign_coords(lev=field.lev.assign_attrs(units=level_units))


SERVICES = {
    "THREDDS": {
        "Geopotential_height_isobaric": on_level(HEIGHT, 50000.0, "Pa", units="gpm"),
        "Temperature_isobaric": on_level(CLEAN.t850, 85000.0, "Pa", units="K"),
    },
    "NOMADS": {
        "hgtprs": on_level(HEIGHT, 500.0, "millibar", long_name="** (1000 975 .. 1) geopotential height [gpm] "),
        "tmpprs": on_level(CLEAN.t850, 850.0, "millibar", long_name="** (1000 975 .. 1) temperature [k] "),
    },
    "wgrib2": {"HGT_500mb": HEIGHT.assign_attrs(units="m"), "TMP_850mb": CLEAN.t850},
    "MERRA-2": {"H500": HEIGHT.assign_attrs(units="m"), "T850": CLEAN.t850},
    "MERRA-2 on levels": {"H": on_level(HEIGHT, 500.0, "hPa", units="m"), "T": on_level(CLEAN.t850, 850.0, "hPa")},
}


@pytest.mark.parametrize("service", SERVICES)
def test_a_services_own_names_are_read(service):
    np.testing.assert_allclose(read([field.rename(name) for name, field in SERVICES[service].items()]), read(CLEAN))


@pytest.mark.parametrize("name", ["PRMSL_meansealevel", "Pressure_reduced_to_MSL_msl", "prmslmsl", "SLP"])
def test_so_are_its_names_for_the_sea_level_pressure(name):
    assert list(channels((WAVE + 1e5).rename(name).assign_attrs(units="Pa"))) == ["msl"]


def test_the_real_thredds_layout_is_the_control(real_data):
    found, control = (
        read(real_data / f"faults/{name}.nc", ["z500", "t850", "t2m"]) for name in ("thredds_names", "control")
    )
    np.testing.assert_allclose(found, control, rtol=1e-6)


def test_a_channel_that_is_asked_for_by_a_services_name_keeps_it():
    fields = (weather().z500 / GRAVITY).rename("H500").assign_attrs(units="m")
    run = train(dco_cli.prepare(fields, scale="native", inputs="H500"), steps=1)
    assert dco_cli.forecast(fields, run=run).H500.units == dco_cli.forecast(run / "input.nc").H500.units == "m"


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        ("q", {"units": "s-1"}),
        ("r", {"units": "g kg-1"}),
        ("t", {"units": "degC", "standard_name": "sea_water_temperature"}),
        ("sp", {"units": "m s-1"}),
        ("h", {"units": "K"}),
    ],
)
def test_a_namesake_of_a_known_variable_keeps_its_own_units_and_values(name, attrs):
    for field in (WAVE.assign_attrs(attrs), on_level(WAVE, 500.0, "hPa", **attrs)):
        (channel,) = described(field.rename(name)).values()
        assert channel.units == attrs["units"]
        np.testing.assert_array_equal(read(field.rename(name), [channel.name])[:, 0], WAVE)


def test_what_dco_writes_of_a_namesake_or_of_a_wind_at_80_metres_reads_back_under_the_same_names():
    series = (weather().t850 - 275).drop_attrs(deep=False)
    files = [
        on_level(series, 500.0, "hPa", units="s-1").rename("q"),
        on_level(series, 80.0, "m", units="m/s").rename("u"),
    ]
    run = train(dco_cli.prepare(files, scale="native"), steps=1)
    written = dco_cli.forecast(run / "input.nc", output="out.nc")
    assert list(channels(written)) == ["q500", "u_80m"]
    assert described(written)["u_80m"].standard_name == "eastward_wind"


@pytest.mark.parametrize(
    ("name", "attrs", "message"),
    [
        ("sst", {"units": "K"}, "missing values .* sst"),
        ("ocean", {"units": "degC", "standard_name": "sea_surface_temperature"}, "missing values"),
        ("tp", {"units": "mm"}, "missing values"),
        ("anything", {"units": "furlong"}, "missing values .* at 2020-02-20T12:00"),
    ],
)
def test_minus_999_is_no_weather(name, attrs, message):
    field = (WAVE + (280 if attrs["units"] == "K" else 20)).rename(name).assign_attrs(attrs)
    assert read(field, [name]).min() > 0
    field[2, 3, 4] = -999
    with pytest.raises(DcoError, match=message):
        read(field, [name])


@pytest.mark.parametrize(
    ("name", "units", "size", "mark"),
    [("swh", "m", 1, 9999), ("rain", "mm day-1", 30, -99.9), ("ssrd", "J m-2", 1e5, -999)],
)
def test_nor_are_its_relatives_within_what_a_variable_could_be(name, units, size, mark):
    field = (size * WAVE.clip(0)).rename(name).assign_attrs(units=units)
    field[2, 3, 4] = mark
    with pytest.raises(DcoError, match="missing values"):
        read(field, [name])


def test_a_visibility_capped_at_9999_and_land_filled_with_zero_are_values():
    visibility = xr.full_like(WAVE, 9999).rename("visibility").assign_attrs(units="m")
    assert read(visibility, ["visibility"]).min() == 9999
    visibility[0, 0, :2] = [7000, 8000]
    assert read(visibility, ["visibility"]).max() == 9999
    sst = (weather().t850 + 10).where(weather().orography < 700, 0).rename("sst")
    assert np.isfinite(dco_cli.evaluate(train(dco_cli.prepare(sst, scale="native"), steps=2)).rmse).all()


def test_an_anomaly_under_its_variables_name_is_read_once_the_advice_is_followed():
    anomaly = WAVE.rename("sst").assign_attrs(units="K")
    with pytest.raises(DcoError, match=r"outside the possible .* say so in its long_name.* --rename it"):
        read(anomaly, ["sst"])
    assert read(anomaly.assign_attrs(long_name="SST anomaly"), ["sst"]).min() < 0
    assert read(anomaly, ["other"], rename="sst=other").min() < 0
    with open_series(anomaly.assign_attrs(long_name="SST anomaly")) as series:
        of_a_run = Channel("sst", "K", "Sea surface temperature")
        assert series.read([of_a_run], series.times("sst"), GLOBE).min() < 0


def test_minus_999_among_values_like_it_is_a_value():
    depth = (100 * WAVE).clip(-999).rename("depth")
    depth[0, 0, 0] = -999
    assert read(depth, ["depth"]).min() == -999


ODD = xr.Dataset({"Höhe": HEIGHT.assign_attrs(units="m"), "warmth": (CLEAN.t850 - 273.15).assign_attrs(units="degC")})


@pytest.mark.parametrize(
    "rename", ["Höhe=z500,warmth=t850", ["Höhe=gh500", "warmth=T850"], {"Höhe": "z500", "warmth": "t850"}]
)
def test_a_renamed_variable_is_converted_as_that_channel(rename):
    np.testing.assert_allclose(read(ODD, rename=rename), read(CLEAN), rtol=1e-6)


def test_a_variable_on_levels_is_renamed_whole_or_by_channel_and_two_can_swap():
    field = xr.concat([on_level(WAVE + 260, level, "hPa", units="K") for level in (500.0, 850.0)], "lev").rename("x")
    assert list(channels(field, rename="x=t")) == ["t500", "t850"]
    assert list(channels(field, rename="x850=t850")) == ["x500", "t850"]
    swapped = read(xr.Dataset({"a": WAVE, "b": -WAVE}), ["a"], rename="a=b,b=a")
    np.testing.assert_array_equal(swapped[:, 0], -WAVE)


@pytest.mark.parametrize(
    ("rename", "message"),
    [
        ("Hoehe=z500", "finds no Hoehe in the files. They hold Höhe, warmth"),
        ("z500", "as in H500=z500"),
        ("warmth=../t", "as in H500=z500"),
        ("warmth=t850,warmth=t2m", "two names"),
    ],
)
def test_a_rename_that_cannot_be_meant_is_refused(rename, message):
    with pytest.raises(DcoError, match=message), open_series(ODD, rename=rename):
        pass


def test_every_command_that_reads_files_takes_rename(dco, run):
    weather().rename(z500="a", t850="b").to_netcdf("odd.nc")
    rename = ("--rename", "a=z500", "--rename", "b=t850")
    assert "--rename" in dco("forecast", "odd.nc", "--run", run, fails=True).err
    dco("forecast", "odd.nc", "--run", run, *rename, "-o", "out.nc")
    xr.testing.assert_allclose(xr.load_dataset("out.nc", decode_timedelta=True), dco_cli.forecast(weather(), run=run))
    dco("prepare", "odd.nc", "--scale", "native", *rename)
    assert dco_cli.inspect("native")["fingerprint"] == dco_cli.inspect(run)["fingerprint"]
    assert "z500" in dco("inspect", "odd.nc", *rename).out
    dco("plot", "odd.nc", "--channels", "t850", *rename)
    weather(GLOBE.regular(11.25)).rename(z500="a", t850="b").to_netcdf("fine.nc")
    dco("reproduce", "--truth", "fine.nc", *rename, "--only", "table4", "--dry-run")


def test_inspect_shows_each_channels_range_in_its_units_and_its_missing_share(dco):
    fields = xr.Dataset({"air850": CLEAN.t850 - 273.15, "sst": WAVE + 280, "void": WAVE * np.nan})
    fields.air850.attrs["units"], fields.sst.attrs["units"] = "degC", "K"
    fields.air850[:, :2] = np.nan
    fields.sst[0, 0, 0] = -777
    fields.to_netcdf("in.nc")
    report = json.loads(dco("inspect", "in.nc", "--json").out)
    t850, sst, void = ([row[key] for key in ("minimum", "maximum", "missing_share")] for row in report["channels"])
    assert t850 == pytest.approx([CLEAN.t850.values[:, 2:].min(), CLEAN.t850.values[:, 2:].max(), 2 / 8])
    assert (
        sst == pytest.approx([-777, fields.sst.values.max(), 0])
        and "sst in in.nc runs from -777" in report["not_read"][0]
    )
    assert void == [None, None, 1]
    assert "missing share" in dco("inspect", "in.nc").out


def test_inspect_reads_only_some_times_of_a_large_series_and_says_so(monkeypatch):
    monkeypatch.setattr("dco_cli.data.survey._MOST_VALUES", 10 * GLOBE.size)
    (row,) = dco_cli.inspect(weather().t850)["channels"]
    assert (row["times"], row["times_read"]) == (60, 10)


def test_a_geopotential_that_comes_as_both_gh_and_z_in_12_bits_is_one_channel():
    heights = [(field, {"shortName": "gh", "level": 500, "bitsPerValue": 12}) for field in HEIGHT]
    geopotentials = [(field, {"shortName": "z", "level": 500, "bitsPerValue": 12}) for field in CLEAN.z500]
    np.testing.assert_allclose(
        read(write_grib("ifs.grib2", heights + geopotentials), ["z500"])[:, 0], CLEAN.z500, atol=1
    )
    raised = [(field + 10, keys) for field, keys in geopotentials]
    with pytest.raises(DcoError, match="comes twice"):
        read(write_grib("clash.grib2", heights + raised), ["z500"])
