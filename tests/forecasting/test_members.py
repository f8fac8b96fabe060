"""An ensemble's members, quantiles and derived winds, in memory and in files."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.forecasting import job, summary
from dco_cli.forecasting.summary import parse_quantiles, summarised
from tests.weather import noisy_weather

INPUT = noisy_weather().isel(time=slice(200, 204))
POINTS = {"=Oslo": (60, 10), "Lima": (-12, 283)}


@pytest.fixture(scope="module")
def model(ensemble):
    return dco_cli.load(ensemble)


@pytest.fixture
def small_blocks(monkeypatch):
    for module in (job, summary):
        monkeypatch.setattr(module, "BLOCK_BYTES", 100)


def test_a_member_is_the_same_wherever_it_is_queried_and_whatever_else_is_asked_for(model):
    whole = model.forecast(INPUT, time="all", lead="0h,3h-2d", ensemble=7, seed=3, grid=10)
    assert whole.u10.dims == ("time", "prediction_timedelta", "number", "latitude", "longitude")
    part = model.forecast(INPUT, lead="39h", ensemble=2, seed=3, points=[(25, 40)], variables="v10").v10
    same = whole.v10.sel(latitude=25, longitude=40).sel(prediction_timedelta="39h").isel(time=-1)
    np.testing.assert_allclose(part.squeeze(), same[:2], atol=1e-4)
    assert len(np.unique(same.round(3))) == 7


def test_other_seeds_members_and_initial_times_have_independent_noise(model):
    first, second = (model.forecast(INPUT, time="all", lead="6h", ensemble=40, seed=seed).u10 for seed in (0, 1))
    first, second = (members - members.mean("number") for members in (first, second))
    for one, other in ((first, second), (first[0], first[1]), (first[:, :, :20], first[:, :, 20:])):
        assert abs(np.corrcoef(one.values.ravel(), other.values.ravel())[0, 1]) < 0.1


def test_quantiles_and_the_mean_are_those_of_the_members_and_speed_is_each_members_own(model, small_blocks):
    options = {"time": "all", "lead": "6h,1d", "points": POINTS, "variables": "u10,V10,ws10"}
    members = model.forecast(INPUT, ensemble=16, **options)
    np.testing.assert_allclose(members.ws10, np.hypot(members.u10, members.v10), rtol=1e-6)
    quantiles = model.forecast(INPUT, quantiles="0.9,10%,0.5", **options)
    assert quantiles.ws10.dims == ("time", "prediction_timedelta", "quantile", "point")
    expected = members.quantile([0.1, 0.5, 0.9], "number").transpose(*quantiles.ws10.dims)
    np.testing.assert_allclose(quantiles.to_dataarray(), expected.to_dataarray(), atol=1e-5)
    xr.testing.assert_allclose(model.forecast(INPUT, **options), members.mean("number"), atol=1e-5)


@pytest.mark.parametrize(("u", "v", "degrees"), [(1, 0, 270), (0, 1, 180), (-1, 0, 90), (0.001, -1, 360), (1, 1, 225)])
def test_a_direction_is_where_the_wind_comes_from(model, u, v, degrees):
    steady = INPUT.assign(u10=0 * INPUT.u10 + u / 4, v10=0 * INPUT.v10 + v / 4)
    steady.u10.attrs = steady.v10.attrs = {"units": "m s-1"}
    direction = model.forecast(steady, lead="0h", ensemble=1, points=POINTS, variables="wd10").wd10
    np.testing.assert_allclose(direction, degrees, atol=0.1)
    assert direction.attrs["standard_name"] == "wind_from_direction"


def test_directions_either_side_of_north_are_summarised_round_the_compass():
    members = np.array([350, 356, 2, 8, 14], "f4").reshape(1, 5, 1, 1, 1).repeat(2, 3)
    assert summarised([members], None, [True, False], None).ravel() == pytest.approx([2, 146], abs=1e-3)
    assert summarised([members], [0, 0.5, 1], [True, False], None)[0, :, 0, 0, 0] == pytest.approx(
        [350, 2, 14], abs=1e-3
    )


@pytest.mark.parametrize("product", [{"ensemble": 3}, {"ensemble": 5, "quantiles": [0.25, 0.75]}, {}])
def test_files_written_a_member_at_once_hold_what_memory_does(model, small_blocks, product):
    options = {"time": "all", "lead": "0h,3h-9h", "variables": "ws10,u10", **product}
    on_grid = model.forecast(INPUT, **options)
    for name in ("grid.nc", "grid.zarr"):
        stored = xr.load_dataset(model.forecast(INPUT, output=name, **options), decode_timedelta=True)
        xr.testing.assert_identical(stored, on_grid)

    at_points = model.forecast(INPUT, points=POINTS, **options)
    xr.testing.assert_allclose(
        xr.load_dataset(model.forecast(INPUT, points=POINTS, output="p.nc", **options)), at_points
    )
    table = pd.read_csv(model.forecast(INPUT, points=POINTS, output="p.csv", **options)).drop(
        columns="caveat", errors="ignore"
    )
    extra = [dim for dim in ("number", "quantile") if dim in at_points.dims]
    assert list(table) == [
        *["name", "latitude", "longitude", "time", "lead_hours", "valid_time", "interpolated"],
        *extra,
        "ws10",
        "u10",
    ]
    expected = at_points.ws10.transpose("time", *extra, ...)
    np.testing.assert_allclose(table.ws10, expected.values.ravel(), rtol=1e-5)
    assert table["name"][0] == "'=Oslo" and (table.interpolated == table.lead_hours % 6 // 3).all()


@pytest.mark.parametrize("product", [{}, {"quantiles": 0.5}])
def test_memory_does_not_grow_with_the_members(model, monkeypatch, product):
    for module in (job, summary):
        monkeypatch.setattr(module, "BLOCK_BYTES", 1e6)
    peaks = []
    for members in (3, 3, 16):  # each has half a megabyte
        tracemalloc.start()
        model.forecast(INPUT, lead="6h", grid=1, ensemble=members, variables="ws10,wd10", output="m.nc", **product)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 2e6


@pytest.mark.parametrize("text", ["0.1,0.5", "0.5, .1", "10%,50 %", "0.1;0.5", [0.1, "0.5"], np.array([0.5, 0.1])])
def test_quantiles_are_read_as_people_type_them(text):
    assert parse_quantiles(text) == [0.1, 0.5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantiles": "10,90"}, "from 0 to 1"),
        ({"quantiles": "median"}, "not a quantile"),
        ({"quantiles": 0.5, "ensemble": 1}, "at least 2 members"),
        ({"ensemble": 0}, "from 1 to"),
        ({"seed": -1}, "--seed is from 0"),
        ({"variables": "ws100"}, "does not forecast ws100. --variables takes ws10, wd10, u10"),
        ({"ensemble": 100_000, "grid": 0.25, "lead": "6h-10d", "output": "o.nc"}, "100,000 members needs .* of disk"),
        ({"ensemble": 100_000, "grid": 0.25, "lead": "6h-10d", "quantiles": 0.5}, "100,000 members needs .* of disk"),
        ({"ensemble": 100_000, "grid": 0.25}, "Give an output file"),
    ],
)
def test_what_cannot_be_given_is_refused_with_what_to_do(model, options, message):
    with pytest.raises(DcoError, match=message):
        model.forecast(INPUT, **options)


@pytest.mark.parametrize("option", [("--ensemble", 4), ("--quantiles", "0.5"), ("--seed", 1)])
def test_a_deterministic_run_says_how_to_get_members(dco, run, option):
    assert "dco train --ensemble" in dco("forecast", run / "input.nc", "--run", run, *option, fails=True).err
