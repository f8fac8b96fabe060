"""Each value of a GRIB message lands where its own grid section puts it."""

import eccodes
import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import dco_cli
from dco_cli import DcoError
from dco_cli.data.series import open_series
from dco_cli.geometry.grid import Grid
from tests.data.test_series import CLEAN, read
from tests.grib_files import FIELD, LAT, LON, Scan, message, saved

GAUSSIAN_N = 4
GAUSSIAN_LAT = np.rad2deg(np.arcsin(np.polynomial.legendre.leggauss(2 * GAUSSIAN_N)[0]))


def grid_of(path, name="t850"):
    with open_series(path) as series:
        return next(iter(series.grids(name)))


def value_at(path, name, lat_deg, lon_deg, time=None):
    """At the nearest point, and by default the first time."""
    with open_series(path) as series:
        grid = next(iter(series.grids(name)))
        times = np.array([time], "M8[s]") if time else series.times(name)[:1]
        field = series.read([series.channels[name]], times, grid)[0, 0]
    row, column = np.abs(grid.lat - lat_deg).argmin(), np.abs((grid.lon - lon_deg + 180) % 360 - 180).argmin()
    return field[row, column]


def temperature(lat, lon):
    """Different at every point."""
    return 250 + lat[:, None] / 4 + (lon % 360) / 37


@st.composite
def layouts(draw):
    """How one message is written: its edition, its scanning order, its first column and its range of longitudes."""
    edition = draw(st.sampled_from([1, 2]))
    scan = Scan(*(draw(st.booleans()) for _ in range(3)), alternating=edition == 2 and draw(st.booleans()))
    return edition, scan, draw(st.integers(0, 15)), edition == 1 and draw(st.booleans())


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(st.lists(layouts(), min_size=1, max_size=4), st.none() | st.integers(0, 15), st.booleans(), st.integers(3, 8))
@example([(1, Scan(), 0, True)], 6, False, 8)  # across the date line
@example([(1, Scan(), 0, True)], None, True, 8)  # the last longitude is negative
@example([(2, Scan(), 8, False), (2, Scan(), 0, False)], None, False, 8)  # two first longitudes
def test_any_mix_of_layouts_reads_as_the_plain_file(written, region_start, is_gaussian, rows):
    lat = (GAUSSIAN_LAT if is_gaussian else np.arange(-78.75, 90, 22.5))[:rows]
    messages = []
    for hour, (edition, scan, first_column, is_signed) in enumerate(written):
        columns = first_column + np.arange(16) if region_start is None else region_start + np.arange(5)
        lon = (22.5 * columns + 180) % 360 - 180 if is_signed else 22.5 * columns % 360
        layout = {"edition": edition, "scan": scan, "gaussian": GAUSSIAN_N if is_gaussian else None}
        messages.append(message(temperature(lat, lon) + hour, lat, lon, dataTime=100 * hour, **layout))
    grid = grid_of(saved(*messages))
    np.testing.assert_allclose(grid.lat, lat, atol=1e-6)
    np.testing.assert_allclose(np.sort(grid.lon % 360), np.sort(lon % 360), atol=1e-6)
    expected = [temperature(grid.lat, grid.lon) + hour for hour in range(len(written))]
    np.testing.assert_allclose(read("in.grib", ["t850"])[:, 0], expected, atol=1e-4)


@pytest.mark.parametrize("mode", range(8))
def test_the_tests_own_files_are_laid_out_as_eccodes_understands_them(mode):
    scan = Scan(*(bool(mode & bit) for bit in (1, 2, 4)))
    handle = eccodes.codes_new_from_message(message(temperature(LAT, LON), scan=scan))
    lat, lon, values = (eccodes.codes_get_array(handle, key) for key in ("latitudes", "longitudes", "values"))
    eccodes.codes_release(handle)
    np.testing.assert_allclose(values, temperature(lat, lon).diagonal(), atol=1e-4)


@pytest.mark.parametrize(
    ("scan", "corner"),
    [
        (Scan(alternating=True), {"longitudeOfLastGridPointInDegrees": LON[0]}),
        (Scan(alternating=True, by_column=True), {"latitudeOfLastGridPointInDegrees": LAT[1]}),
    ],
)
def test_alternating_lines_may_end_on_the_side_where_they_began(scan, corner):
    path = saved(message(FIELD[:2], LAT[:2], scan=scan, **corner))
    assert grid_of(path) == Grid.of(LAT[:2], LON)
    np.testing.assert_array_equal(read(path, ["t850"])[0, 0], FIELD[:2])


def test_rows_do_not_drift_with_a_rounded_increment():
    lat = np.linspace(-90, 90, 641)  # 0.28125 degrees apart, which GRIB 1 holds as 0.281
    np.testing.assert_allclose(grid_of(saved(message(temperature(lat, LON), lat, edition=1))).lat, lat, atol=1e-6)


def test_an_exact_increment_is_kept_between_rounded_corners():
    lat = np.arange(-87.1875, 90, 5.625)
    grid = grid_of(saved(message(temperature(lat, LON), lat, edition=1)))
    np.testing.assert_allclose(np.diff(grid.lat[1:]), 5.625, atol=1e-9)


@pytest.mark.parametrize("increment", [1000000, 0, None])
def test_the_corners_prevail_over_a_wrong_or_missing_increment(increment):
    path = saved(message(iDirectionIncrement=increment, jDirectionIncrement=increment))
    assert grid_of(path) == Grid.of(LAT, LON)


@pytest.mark.parametrize("last", [0, 360])
@pytest.mark.parametrize("columns", [8, 9])
def test_a_last_longitude_of_360_is_a_repeated_column_only_if_there_is_room_for_one(columns, last):
    lon = 45.0 * np.arange(columns)
    path = saved(message(temperature(LAT, lon), lon=lon, longitudeOfLastGridPointInDegrees=last))
    assert grid_of(path) == Grid.of(LAT, lon[:8])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"jScansPositively": 1}, "rows run from 45 to 40, and jScansPositively says northward"),
        ({"iScansNegatively": 1}, "columns run from 10 to 17.5 in steps of 2.5, and iScansNegatively says westward"),
        ({"gaussian": 4}, "N4 does not have 3 rows from 45 to 40"),
        ({"Ni": 5}, "3 rows and 5 columns, and 12 values"),
        ({"scanningMode": 8}, "staggered"),
    ],
)
def test_a_grid_whose_points_cannot_be_placed_is_refused(keys, cause):
    with pytest.raises(DcoError, match=cause):
        read(saved(message(**keys)), ["t850"])


def test_levels_that_are_written_in_different_ways_keep_their_names():
    pressure = {"paramId": 54, "typeOfLevel": "hybrid"}
    path = saved(message(**pressure, level=1), message(FIELD + 1, edition=1, scan=Scan(True), **pressure, level=2))
    np.testing.assert_array_equal(read(path, ["pres_hybrid1.0", "pres_hybrid2.0"])[0], [FIELD, FIELD + 1])


def test_like_keeps_a_grib_files_longitudes(run):
    lon = np.arange(180, 540, 90.0) % 360
    forecast = dco_cli.forecast(CLEAN, run=run, like=saved(message(lon=lon)))
    assert forecast.longitude.values.tolist() == [-180, -90, 0, 90]


@pytest.mark.parametrize(
    ("file", "name", "lat_deg", "lon_deg", "expected"),
    [
        ("ncep_flux_last_longitude_negative.grb", "t2m", 31.43, 75, 290.78),
        ("over_the_date_line.grib1", "t2m", 59.06, 157.5, 257.80),
        ("increment_contradicts_corners.grib", "t2m", 30, 0, 299.87),
        ("gfs_sigma_layers.grib2", "t2m", 50, 0, 282.59),
        ("bulletin_header.grib", "msl", 45, -30, 101410.1),
    ],
)
def test_real_files_have_cdos_values(real_data, file, name, lat_deg, lon_deg, expected):
    found = value_at(real_data / "faults" / file, name, lat_deg, lon_deg)
    assert found == pytest.approx(expected, abs=0.005, rel=5e-7)


def test_a_real_file_with_two_first_longitudes_equals_its_netcdf_twin(real_data):
    names = ["z500", "t850", "t2m"]
    found, control = (read(real_data / "faults" / file, names) for file in ("two_first_longitudes.grib2", "control.nc"))
    np.testing.assert_allclose(found, control, rtol=1e-5)


def test_a_real_file_with_a_rounded_increment(real_data):
    path = real_data / "faults/rounded_increment.grib1"
    lat = grid_of(path, "t2m").lat
    np.testing.assert_allclose(lat, np.linspace(-90, 90, 641), atol=1e-6)
    np.testing.assert_allclose(read(path, ["t2m"])[0, 0, :, 0], 250 + lat / 2, atol=0.002)
