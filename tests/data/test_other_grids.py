"""Grids that are not of latitudes and longitudes: regridded, their winds turned, or refused by name."""

import re
import shutil
import subprocess

import eccodes
import numpy as np
import pyproj
import pytest
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.data.dataset import DataSet
from dco_cli.data.series import open_series
from dco_cli.geometry.grid import Grid
from tests.data.test_series import channels, read
from tests.grib_files import from_sample, message, saved
from tests.weather import weather

needs_cdo = pytest.mark.skipif(not shutil.which("cdo"), reason="cdo is not installed")
TIMES = np.datetime64("2020-02-20", "s") + np.arange(12) * np.timedelta64(6, "h")
DEGREES = {"lat": {"units": "degrees_north"}, "lon": {"units": "degrees_east"}}
BOX = Grid.of(np.linspace(48, 51, 7), np.linspace(8, 12, 9))
POLE = {"grid_mapping_name": "rotated_latitude_longitude", "grid_north_pole_latitude": 40.0}
POLE |= {"grid_north_pole_longitude": -170.0}
CONE = {"grid_mapping_name": "lambert_conformal_conic", "standard_parallel": [45.0, 55.0], "earth_radius": 6371229.0}
CONE |= {"longitude_of_central_meridian": -20.0, "latitude_of_projection_origin": 50.0}


def smooth(lat_deg, lon_deg):
    return 270 + 20 * np.sin(np.deg2rad(lat_deg)) + 10 * np.cos(np.deg2rad(lat_deg)) * np.sin(np.deg2rad(lon_deg))


def on(grid, files, names=None):
    with open_series(files) as series:
        names = names or list(series.channels)[:1]
        series.require_readable(names)
        series.require_cover(names, grid, "the box")
        return series.read([series.channels[name] for name in names], series.shared_times(names)[:1], grid)[0]


def refusal(path):
    with pytest.raises(DcoError) as error:
        channels(path)
    return str(error.value)


def dataset(dims, lat_deg, lon_deg, coords, **attrs):
    values = smooth(lat_deg, lon_deg) + np.arange(len(TIMES)).reshape(-1, *[1] * len(dims))
    return xr.Dataset({"t2m": (("time", *dims), values, {"units": "K", **attrs})}, {"time": TIMES, **coords})


def with_places(dims, lat_deg, lon_deg):
    return dataset(
        dims, lat_deg, lon_deg, {"lat": (dims, lat_deg, DEGREES["lat"]), "lon": (dims, lon_deg, DEGREES["lon"])}
    )


def cells():
    """As ICON's files have them."""
    lat, lon = np.random.default_rng(0).uniform([[45], [4]], [[54], [16]], (2, 1500))
    angles = {"latitude": lat, "longitude": lon}
    coords = {f"c{k[:3]}": ("cell", np.deg2rad(v), {"units": "radian", "standard_name": k}) for k, v in angles.items()}
    return dataset(["cell"], lat, lon, coords)


def curvilinear():
    y, x = np.mgrid[:30, :40] / 3
    return with_places(("y", "x"), 44 + y + x / 10, 5 + x - y / 10 + np.sin(y) / 5)


def transposed_and_flipped():
    return curvilinear().isel(y=slice(None, None, -1)).transpose("x", "time", "y")


def rotated(lat="rlat", lon="rlon"):
    """The rotation is worked out by hand: the grid's origin lies at 50 N, 10 E."""
    axis = np.arange(-4.0, 4.1, 0.25)
    y, x = np.deg2rad(np.meshgrid(axis, axis, indexing="ij"))
    tilt = np.deg2rad(50)
    up = np.sin(y) * np.cos(tilt) + np.cos(y) * np.cos(x) * np.sin(tilt)
    out = np.cos(y) * np.cos(x) * np.cos(tilt) - np.sin(y) * np.sin(tilt)
    places = np.rad2deg(np.arcsin(up)), 10 + np.rad2deg(np.arctan2(np.cos(y) * np.sin(x), out))
    coords = {name: (name, axis, {"units": "degrees", "axis": letter}) for name, letter in ((lat, "Y"), (lon, "X"))}
    return dataset((lat, lon), *places, coords, grid_mapping="pole").assign(pole=((), 0, POLE))


def rotated_with_plain_names():
    return rotated("lat", "lon")


def lambert():
    """In kilometres, and 30 degrees from its central meridian, so that its axes are turned by 23 degrees."""
    projection = pyproj.Proj(pyproj.CRS.from_cf(CONE))
    x, y = (centre + 25e3 * np.arange(-20, 21) for centre in projection(10, 50))
    lon, lat = projection(*np.meshgrid(x, y), inverse=True)
    coords = {
        name: (name, axis / 1000, {"units": "km", "standard_name": f"projection_{name}_coordinate"})
        for name, axis in (("x", x), ("y", y))
    }
    return dataset("yx", lat, lon, coords, grid_mapping="cone").assign(cone=((), 0, CONE))


def places_of(encoded):
    handle = eccodes.codes_new_from_message(encoded)
    return [eccodes.codes_get_array(handle, key) for key in ("latitudes", "longitudes")]


def grib_message(sample, count, field=smooth, **keys):
    keys |= {"bitsPerValue": 24}
    return from_sample(sample, field(*places_of(from_sample(sample, np.arange(count, dtype=float), keys))), keys)


def grib(sample, count, **keys):
    return lambda: saved(grib_message(sample, count, **keys))


CORNER = {"latitudeOfFirstGridPointInDegrees": 45, "longitudeOfFirstGridPointInDegrees": 5, "jScansPositively": 1}
PLANE = CORNER | {"Nx": 20, "Ny": 20, "DxInMetres": 50000, "DyInMetres": 50000, "LaDInDegrees": 50}
GRIB_CONE = {"gridType": "lambert"} | PLANE | {"LoVInDegrees": 10, "Latin1InDegrees": 50, "Latin2InDegrees": 50}
GRIB_POLE = {"latitudeOfSouthernPoleInDegrees": -40, "longitudeOfSouthernPoleInDegrees": 10, "Ni": 21, "Nj": 21}
GRIB_POLE |= {"latitudeOfFirstGridPointInDegrees": 5, "latitudeOfLastGridPointInDegrees": -5}
GRIB_POLE |= {"longitudeOfFirstGridPointInDegrees": 355, "longitudeOfLastGridPointInDegrees": 5}
GRIB_POLE |= {"iDirectionIncrementInDegrees": 0.5, "jDirectionIncrementInDegrees": 0.5}
GRIB_GRIDS = {
    "reduced": grib("reduced_gg_pl_32_grib2", 6114),
    "lambert": grib("polar_stereographic_pl_grib2", 400, **GRIB_CONE),
    "stereographic": grib("polar_stereographic_pl_grib2", 400, **PLANE, orientationOfTheGridInDegrees=10),
    "rotated": grib("rotated_ll_pl_grib2", 441, **GRIB_POLE),
}
DATASETS = [cells, curvilinear, transposed_and_flipped, rotated, rotated_with_plain_names, lambert]


@pytest.mark.parametrize("make", [*DATASETS, *GRIB_GRIDS.values()], ids=[*(m.__name__ for m in DATASETS), *GRIB_GRIDS])
def test_a_smooth_field_comes_to_its_places(make):
    np.testing.assert_allclose(on(BOX, make()).ravel(), smooth(*BOX.points()), atol=0.02)


@needs_cdo
@pytest.mark.parametrize("make", [curvilinear, rotated, lambert])
def test_a_rough_field_is_regridded_as_cdo_does(make):
    fields = make()
    fields.t2m[:] = np.random.default_rng(0).normal(280, 1, fields.t2m.shape)
    fields.to_netcdf("in.nc")
    np.testing.assert_allclose(on(BOX, "in.nc")[0], by_cdo("in.nc", BOX), atol=0.02)


def by_cdo(path, grid, *operators):
    coords = {name: (name, degrees, DEGREES[name]) for name, degrees in (("lat", grid.lat), ("lon", grid.lon))}
    xr.Dataset({"any": (("lat", "lon"), np.zeros(grid.shape))}, coords).to_netcdf("grid.nc")
    command = ["cdo", "-s", "-b", "F32", "-f", "nc", "remapbil,grid.nc", *operators, str(path), "out.nc"]
    subprocess.run(command, check=True, capture_output=True)
    fields = [one.values for one in xr.load_dataset("out.nc").data_vars.values() if "lon" in one.dims]
    return np.squeeze([one.reshape(-1, *grid.shape)[0] for one in fields])


def test_a_global_mesh_has_no_seam_and_a_large_one_is_searched_from_afar():
    y, x = np.mgrid[:400, :600]
    fields = with_places(("y", "x"), -80 + 0.4 * y + np.sin(np.deg2rad(0.6 * x)), 0.6 * x + y / 50)
    belt = Grid.of(np.arange(-75.0, 76, 5), np.arange(0.0, 360, 0.25))
    np.testing.assert_allclose(on(belt, fields.isel(time=[0])).ravel(), smooth(*belt.points()), atol=1e-3)


@pytest.mark.parametrize("make", [cells, lambert])
def test_prepare_takes_the_largest_box_within_it_or_the_area_and_refuses_one_that_reaches_outside(make):
    data = DataSet(dco_cli.prepare(make()))
    assert data.grid.covers(BOX)
    np.testing.assert_allclose(data.read(["t2m"])[3, 0].ravel(), smooth(*data.grid.points()) + 3, atol=0.05)
    cut = DataSet(dco_cli.prepare(make(), area="51,8,48,12")).grid
    assert BOX.covers(cut) and cut.lat[-1] - cut.lat[0] > 2.4
    with pytest.raises(DcoError, match="does not cover"):
        dco_cli.prepare(make(), area="70,8,48,12")


def winds(**attrs):
    """A westerly of 10 m s-1 along the Lambert grid's axes, which are turned by the cone's angle."""
    fields = lambert()
    projection = pyproj.Proj(pyproj.CRS.from_cf(CONE))
    factors = projection.get_factors(*projection(*np.meshgrid(1000 * fields.x, 1000 * fields.y), inverse=True))
    east = np.arctan2(factors.dy_dlam, factors.dx_dlam)
    for name, along in (("u10", np.cos(east)), ("v10", np.sin(east))):
        fields[name] = (0 * fields.t2m + 10 * along).assign_attrs(units="m s-1", **attrs.get(name, {}))
    return fields


ALONG_AXES = {"u10": {"standard_name": "x_wind"}, "v10": {"standard_name": "y_wind"}}


@pytest.mark.parametrize(
    "make",
    [
        lambda: winds(**ALONG_AXES),
        lambda: winds(**ALONG_AXES).isel(x=slice(None, None, -1), y=slice(None, None, -1)).transpose("time", "x", "y"),
        lambda: [winds(**ALONG_AXES)[[name, "cone"]] for name in ("v10", "u10")],
        lambda: winds().assign_attrs(MAP_PROJ=1),
    ],
    ids=["CF", "reversed", "two files", "WRF"],
)
def test_winds_along_a_grids_axes_are_turned_to_east_and_north(make):
    u, v = on(BOX, make(), ["u10", "v10"])
    np.testing.assert_allclose([u - 10, v], 0, atol=0.01)


def test_winds_that_say_east_and_north_are_left_and_those_that_do_not_say_or_are_alone_are_refused():
    said = winds(u10={"standard_name": "eastward_wind"}, v10={"standard_name": "northward_wind"})
    assert on(BOX, said, ["v10"]).mean() == pytest.approx(10 * np.sin(np.deg2rad(23)), abs=0.1)
    with pytest.raises(DcoError, match="does not say whether it blows along the grid's axes"):
        on(BOX, winds(), ["u10"])
    with pytest.raises(DcoError, match="needs the other component"):
        on(BOX, winds(**ALONG_AXES).drop_vars("v10"), ["u10"])
    assert on(BOX, winds(), ["t2m"]).size


@pytest.mark.parametrize("flag", [0, 1])
def test_a_grib_files_flag_says_whether_its_winds_are_turned(flag):
    keys = GRIB_CONE | {"uvRelativeToGrid": flag}
    parts = [
        grib_message("polar_stereographic_pl_grib2", 400, lambda lat, _, s=speed: 0 * lat + s, **keys, shortName=name)
        for name, speed in (("u", 10), ("v", 0))
    ]
    with open_series(path := saved(*parts)) as series:
        names = list(series.channels)
    angle = flag * np.sin(np.deg2rad(50)) * np.deg2rad(BOX.points()[1] - 10)
    np.testing.assert_allclose(
        on(BOX, path, names).reshape(2, -1), [10 * np.cos(angle), -10 * np.sin(angle)], atol=0.01
    )


@pytest.mark.parametrize("make", [rotated, lambert, cells, GRIB_GRIDS["lambert"], GRIB_GRIDS["rotated"]])
def test_like_gives_the_operators_own_values_in_the_files_shape_with_its_mapping(run, make):
    like, fields = make(), weather(periods=2)
    forecast = xr.load_dataset(dco_cli.forecast(fields, run=run, like=like, output="out.nc"))
    places = np.stack([forecast[name].values.ravel() for name in ("latitude", "longitude")], 1)
    at_points = dco_cli.forecast(fields, run=run, points=places)
    np.testing.assert_allclose(forecast.t850.values.ravel(), at_points.t850.values.ravel(), rtol=1e-6)
    if isinstance(like, xr.Dataset):
        assert forecast.t850.dims[2:] == like.t2m.dims[1:]
        np.testing.assert_allclose(smooth(forecast.latitude, forecast.longitude), like.t2m[0], atol=1e-3)
    if make is not cells:  # the mapping and the axes alone give the same places
        bare = forecast.drop_vars(["latitude", "longitude"])
        np.testing.assert_allclose(on(BOX, bare, ["t850"]), on(BOX, forecast, ["t850"]), atol=1e-3)
    assert dco_cli.plot("out.nc").exists()


def test_a_run_forecasts_from_a_reduced_grid_and_refuses_a_like_outside_its_domain(home, run):
    lat, lon = places_of(grib_message("reduced_gg_pl_32_grib2", 6114))
    fine = weather(Grid.of(np.arange(-90.0, 91), np.arange(361.0)), periods=2)[["z500", "t850"]]
    reduced = fine.interp(latitude=xr.DataArray(lat, dims="values"), longitude=xr.DataArray(lon, dims="values"))
    expected = dco_cli.forecast(weather(periods=2), run=run).t850
    np.testing.assert_allclose(dco_cli.forecast(reduced, run=run).t850, expected, atol=0.1)
    with pytest.raises(DcoError, match="outside the model's domain"):
        dco_cli.forecast(home / "runs/region/input.nc", run=home / "runs/region", like=lambert())


@needs_cdo
@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: saved(from_sample("sh_pl_grib1")), "spectral"),
        (
            lambda: saved(
                from_sample(
                    "GRIB2", np.full(1500, 280.0), {"gridDefinitionTemplateNumber": 101, "numberOfDataPoints": 1500}
                )
            ),
            "unstructured",
        ),
    ],
)
def test_a_grid_with_no_places_is_named_and_the_advice_works(make, name):
    path = make()
    text = refusal(path)
    assert name in text
    cells().to_netcdf("cells.nc")
    words = re.search("`(cdo .*?) IN OUT`", text)[1].replace("GRID", "cells.nc").split()
    subprocess.run([*words, path, "out"], check=True, capture_output=True)
    assert on(BOX, "out").size


def test_a_mapping_or_a_scanning_order_that_cannot_be_placed_is_refused():
    incomplete = lambert()
    del incomplete.cone.attrs["standard_parallel"]
    assert "'cone', is not complete" in refusal(incomplete)
    southward = from_sample("polar_stereographic_pl_grib2", np.arange(400.0), GRIB_CONE | {"jScansPositively": 0})
    assert "not scanned east and then north" in refusal(saved(southward))


def test_a_field_on_another_grid_hides_no_other():
    assert read(saved(from_sample("sh_ml_grib2"), message()), ["t850"]).size


def test_a_rotated_pole_that_was_left_behind_by_regridding_does_not_count():
    regridded = rotated("lat", "lon").assign(profile=(("time", "level"), np.zeros((12, 9))))
    regridded.lat.attrs, regridded.lon.attrs = DEGREES.values()
    with open_series(regridded) as series:
        assert list(series.channels) == ["t2m"] and not series.faults and next(iter(series.grids("t2m"))).lat[0] == -4


@pytest.mark.parametrize("area", ["40,150,-10,-140", "40/150/-10/220", "[40, -210, -10, -140]", (40, 150, -10, -140)])
def test_an_area_across_the_date_line_is_cut_as_it_is(area):
    fields = weather(Grid.regular(10))
    cut = DataSet(dco_cli.prepare(fields, area=area)).to_xarray()
    np.testing.assert_array_equal(cut.t850, fields.t850.sel(latitude=slice(-10, 40), longitude=slice(150, 220)))
    scaled = DataSet(dco_cli.prepare(fields, area=area, scale="small")).grid
    assert (scaled.lon[0], scaled.lon[-1], scaled.spacing_deg) == (151.875, 219.375, 5.625)


@pytest.mark.parametrize("area", ["30,-20,60,15", "60,-20,30", "60,5,30,5", "north", "51,1,50,2"])
def test_an_area_that_is_none_or_holds_no_grid_is_refused(area):
    with pytest.raises(DcoError, match=r"north, west, south and east|fewer than 2 rows"):
        dco_cli.prepare(weather(), area=area)


@needs_cdo
@pytest.mark.parametrize(
    ("file", "box", "operators", "tolerance"),
    [
        ("reduced_gaussian.grib", (-60, 60, 0, 350), ["-setgridtype,regular"], 0.1),
        ("cordex_rotated.nc", (23, 24, -10, -9), [], 0.005),
        ("rotated_wind.grib", (30, 40, 20, 40), ["-rotuvb,10u,10v"], 0.1),  # 20-degree cells; unturned gives 2.2
        ("polar_stereographic.grib", (45, 55, -110, -90), [], 0.02),
    ],
)
def test_a_real_grid_is_regridded_as_cdo_does(real_data, file, box, operators, tolerance):
    path, grid = real_data / "faults" / file, Grid.of(np.linspace(*box[:2], 23), np.linspace(*box[2:], 31))
    ours, theirs = on(grid, path, list(channels(path))).squeeze(), by_cdo(path, grid, *operators)
    assert np.std(ours - theirs) < tolerance * np.std(theirs)


@pytest.mark.parametrize(("file", "name"), [("spectral.grib", "spectral"), ("icon_unstructured.grib", "unstructured")])
def test_a_real_grid_with_no_places_is_named(real_data, file, name):
    path = real_data / "faults" / file
    assert name in refusal(path).removeprefix(str(path))
