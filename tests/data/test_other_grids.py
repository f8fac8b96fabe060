"""A grid that is not of latitudes and longitudes is refused by its name, with a command that makes it readable."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import xarray as xr

from dco_cli import DcoError
from dco_cli.data.series import open_series
from tests.data.test_series import channels, read
from tests.grib_files import from_sample, message, saved

needs_cdo = pytest.mark.skipif(not shutil.which("cdo"), reason="cdo is not installed")
TIME = np.array(["2020-02-20"], "M8[s]")
DEGREES = {"lat": {"units": "degrees_north"}, "lon": {"units": "degrees_east"}}


def refusal(path):
    with pytest.raises(DcoError) as error:
        channels(path)
    return str(error.value)


def follow_advice(path, box="0,0,0,0", before_input=()):
    """Run the command that the refusal gives, and read all that it writes."""
    command = re.search("`(cdo .*?) IN OUT`", refusal(path))[1]
    words = command.replace("WEST,EAST,SOUTH,NORTH", box).replace("GRID", cells()).split()
    subprocess.run([*words, *before_input, str(path), "out"], check=True, capture_output=True)
    return read("out", list(channels("out")))


def netcdf(name, dims, coords, **attrs):
    shape = xr.Dataset(coords=coords).sizes
    field = (("time", *dims), np.full((1, *(shape[dim] for dim in dims)), 280.0), {"units": "K", **attrs})
    dataset = xr.Dataset({"t2m": field}, {"time": TIME, **coords})
    if "grid_mapping" in attrs:
        pole = {"grid_north_pole_latitude": 40.0, "grid_north_pole_longitude": -170.0}
        dataset["pole"] = ((), 0, {"grid_mapping_name": "rotated_latitude_longitude", **pole})
    dataset.to_netcdf(name)
    return name


def cells():
    """As ICON's grid files have them."""
    angles = {"latitude": [50, 50, 50, 53, 53, 53], "longitude": [0, 2, 4, 0, 2, 4]}
    coords = {f"c{k[:3]}": ("cell", np.deg2rad(v), {"units": "radian", "standard_name": k}) for k, v in angles.items()}
    return netcdf("cells.nc", ["cell"], coords)


def curvilinear():
    y, x = np.mgrid[:8, :8]
    coords = {"lat": (("y", "x"), 48 + y + x / 10, DEGREES["lat"]), "lon": (("y", "x"), x - y / 10, DEGREES["lon"])}
    return netcdf("in.nc", "yx", coords)


def rotated_netcdf(lat="rlat", lon="rlon"):
    axes = {lat: "Y", lon: "X"}
    coords = {name: (name, np.arange(-4.0, 5), {"units": "degrees", "axis": axis}) for name, axis in axes.items()}
    return netcdf("in.nc", axes, coords, grid_mapping="pole")


def rotated_netcdf_with_plain_names():
    return rotated_netcdf("lat", "lon")


def grib(sample, count=None, **keys):
    values = None if count is None else np.linspace(270, 280, count)
    return lambda: saved(from_sample(sample, values, keys))


def through_cdo(make):
    def converted():
        subprocess.run(["cdo", "-f", "nc", "copy", make(), "in.nc"], check=True, capture_output=True)
        return "in.nc"

    return converted


CORNER = {"latitudeOfFirstGridPointInDegrees": 45, "longitudeOfFirstGridPointInDegrees": 5, "jScansPositively": 1}
PLANE = CORNER | {"Nx": 20, "Ny": 20, "DxInMetres": 50000, "DyInMetres": 50000, "LaDInDegrees": 50}
CONE = {"gridType": "lambert"} | PLANE | {"LoVInDegrees": 10, "Latin1InDegrees": 50, "Latin2InDegrees": 50}
POLE = {"latitudeOfSouthernPoleInDegrees": -40, "longitudeOfSouthernPoleInDegrees": 10}
LAMBERT = grib("polar_stereographic_pl_grib2", 400, **CONE)
REDUCED = grib("reduced_gg_pl_32_grib2", 6114)
SPECTRAL = grib("sh_pl_grib1")


@needs_cdo
@pytest.mark.parametrize(
    ("make", "name", "box"),
    [
        (REDUCED, "reduced Gaussian", ""),
        (SPECTRAL, "spectral", ""),
        (LAMBERT, "Lambert conformal", "8,12,48,50"),
        (grib("polar_stereographic_pl_grib2", 400, **PLANE), "polar stereographic", "8,12,48,50"),
        (grib("rotated_ll_pl_grib2", 496, **POLE), "rotated-pole", "30,32,60,62"),
        (grib("GRIB2", 6, gridDefinitionTemplateNumber=101, numberOfDataPoints=6), "unstructured", "1,3,51,52"),
        (through_cdo(REDUCED), "reduced Gaussian", ""),
        (through_cdo(SPECTRAL), "spectral", ""),
        (through_cdo(LAMBERT), "projected grid: lambert_conformal_conic", "8,12,48,50"),
        (cells, "unstructured", "1,3,51,52"),
        (curvilinear, "curvilinear", "1,3,51,52"),
        (rotated_netcdf, "rotated-pole", "9,11,49,51"),
        (rotated_netcdf_with_plain_names, "rotated-pole", "9,11,49,51"),
    ],
)
def test_a_grid_is_named_and_the_advice_works(make, name, box):
    path = make()
    assert name in refusal(path)
    assert follow_advice(path, box).size


@pytest.mark.parametrize(
    ("sample", "name"),
    [("reduced_ll_sfc_grib2", "reduced latitude-longitude"), ("reduced_rotated_gg_pl_32_grib2", "reduced_rotated_gg")],
)
def test_cdo_is_not_advised_for_a_grid_that_it_cannot_read(sample, name):
    assert name in (text := refusal(grib(sample)())) and "cdo" not in text


def test_a_field_on_another_grid_hides_no_other():
    assert read(saved(from_sample("sh_ml_grib2"), message()), ["t850"]).size


def test_a_rotated_pole_that_was_left_behind_by_regridding_does_not_count():
    coords = {name: (name, np.arange(4.0), attrs) for name, attrs in DEGREES.items()}
    regridded = xr.load_dataset(netcdf("in.nc", DEGREES, coords, grid_mapping="pole"))
    with open_series(regridded.assign(profile=(("time", "level"), np.zeros((1, 9))))) as series:
        assert list(series.channels) == ["t2m"] and not series.faults


@needs_cdo
@pytest.mark.parametrize(
    ("file", "name", "box", "before_input"),
    [
        ("reduced_gaussian.grib", "reduced Gaussian", "", []),
        ("spectral.grib", "spectral", "", []),
        ("cordex_rotated.nc", "rotated-pole", "-10,-9,23,24", []),
        ("rotated_wind.grib", "rotated-pole", "-10,10,45,55", ["-rotuvb,10u,10v"]),
        ("polar_stereographic.grib", "polar stereographic", "-110,-90,45,55", []),
        ("icon_unstructured.grib", "unstructured", "1,3,51,52", []),
    ],
)
def test_a_real_grid_is_named_and_the_advice_works(real_data, file, name, box, before_input):
    path = real_data / "faults" / file
    assert name in refusal(path).removeprefix(str(path))
    assert follow_advice(path, box, before_input).size
