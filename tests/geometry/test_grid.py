import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import RegularGridInterpolator

from dco_cli import DcoError
from dco_cli.geometry.grid import Grid, parse_spacing
from dco_cli.geometry.regrid import regrid
from dco_cli.geometry.stencil import BELL, CUBIC, LINEAR, stencil
from tests.weather import GLOBE, REGION

WITH_POLES = Grid.of(np.arange(-90, 91, 30), np.arange(0, 360, 30))


def test_the_small_scale_is_weatherbenchs_grid():
    grid = Grid.regular(5.625)
    assert grid.shape == (32, 64)
    assert (grid.lat[0], grid.lat[-1], grid.lon[0], grid.lon[-1]) == (-87.1875, 87.1875, 0, 354.375)


@pytest.mark.parametrize("text", ["1.40625deg", "1.40625", "1.40625°", " 1,40625 DEG", "large", 1.40625])
def test_a_spacing_is_read_as_people_type_it(text):
    assert parse_spacing(text) == 1.40625


@pytest.mark.parametrize("text", ["0deg", "-1deg", "nan", "100km", "", "200deg", "0.0001deg"])
def test_an_impossible_grid_is_refused(text):
    with pytest.raises(DcoError, match="grid"):
        Grid.regular(parse_spacing(text))


def test_row_weights_are_the_cosine_but_not_zero_on_a_pole():
    cosine = np.cos(np.deg2rad(GLOBE.lat))
    np.testing.assert_allclose(GLOBE.row_weights(), cosine / cosine.mean())
    cap = (1 - np.sin(np.deg2rad(75))) / 2
    assert WITH_POLES.row_weights()[0] / 7 == pytest.approx(cap)


@given(st.integers(0, 15), st.booleans(), st.sampled_from([0, -360, 360]))
def test_any_rotation_of_the_longitudes_gives_one_grid(shift, flip, turn):
    lon = np.roll(GLOBE.lon, shift) + turn * (np.arange(16) < shift)
    lat = GLOBE.lat[::-1] if flip else GLOBE.lat
    grid, rows, columns = Grid.ordered(lat, lon)
    assert grid == GLOBE
    np.testing.assert_array_equal(lat[rows], grid.lat)
    np.testing.assert_array_equal(lon[columns] % 360, grid.lon)


def test_a_region_stays_in_one_piece_across_greenwich_and_the_date_line():
    lat = np.arange(3.0)
    assert Grid.ordered(lat, np.array([0.0, 1, 358, 359]))[0].lon_deg == (-2, -1, 0, 1)
    assert Grid.ordered(lat, np.array([-179.0, 178, 179, 180]))[0].lon_deg == (178, 179, 180, 181)


def test_a_region_does_not_cover_the_globe():
    assert GLOBE.covers(REGION) and GLOBE.covers(WITH_POLES)
    assert not REGION.covers(GLOBE)
    assert not Grid.of(GLOBE.lat[2:], GLOBE.lon).covers(GLOBE)
    assert not Grid.of(GLOBE.lat, GLOBE.lon[:-2]).covers(GLOBE)


@given(st.integers(0, 1000), st.sampled_from([3, 7.5, 10, 40]))
def test_regridding_is_scipys_bilinear_interpolation(seed, spacing):
    field = np.random.default_rng(seed).normal(size=GLOBE.shape)
    whole = Grid.regular(spacing)
    target = Grid.of(whole.lat[np.abs(whole.lat) < GLOBE.lat[-1]], whole.lon)
    scipy = RegularGridInterpolator((GLOBE.lat, np.append(GLOBE.lon, 360)), np.column_stack([field, field[:, 0]]))
    np.testing.assert_allclose(regrid(field, GLOBE, target).ravel(), scipy(target.points()), atol=1e-5)


def test_a_pole_gets_the_mean_of_the_nearest_row():
    field = np.random.default_rng(0).normal(size=GLOBE.shape)
    np.testing.assert_allclose(regrid(field, GLOBE, WITH_POLES)[-1], field[-1].mean(), atol=1e-6)


def test_a_missing_value_spreads_only_to_points_that_use_it():
    field = np.zeros((9, 12))
    field[1, 1] = np.nan
    assert not np.isnan(regrid(field, REGION, Grid.of(REGION.lat[::2], REGION.lon[::2]))).any()


@pytest.mark.parametrize("kernel", [LINEAR, BELL, CUBIC])
@given(grid=st.sampled_from([GLOBE, WITH_POLES]), lat=st.floats(-90, 90), lon=st.floats(-360, 360))
def test_a_stencils_weights_sum_to_one(kernel, grid, lat, lon):
    assert stencil(grid, np.array([lat]), np.array([lon]), kernel)[1].sum() == pytest.approx(1)


@pytest.mark.parametrize("kernel", [LINEAR, BELL, CUBIC])
def test_a_stencil_is_exact_for_a_plane(kernel):
    lat, lon = np.random.default_rng(0).uniform([[50], [-4]], [[54], [3]], (2, 50))
    slots, weights = stencil(REGION, lat, lon, kernel)
    plane = np.append(2 * REGION.points()[0] - REGION.points()[1], [0, 0])
    np.testing.assert_allclose((plane[slots] * weights).sum(1), 2 * lat - lon)
