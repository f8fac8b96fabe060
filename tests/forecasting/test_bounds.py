"""No forecast passes what its variable can be, and no variable is held within another's bounds."""

import numpy as np
import pytest
import xarray as xr

import dco_cli
from dco_cli.geometry.grid import Grid
from tests.conftest import SMALL
from tests.training.helpers import train
from tests.weather import GLOBE, wave, weather

# Each variable's attributes, the size of its wave, and its bounds.
VARIABLES = {
    "tp": ({"units": "m", "long_name": "Total precipitation"}, 0.01, (0, None)),
    "shower": ({"units": "mm day-1", "standard_name": "lwe_precipitation_rate"}, 10, (0, None)),
    "tcc": ({"units": "(0 - 1)", "standard_name": "unknown"}, 1, (0, 1)),
    "sky": ({"units": "%", "standard_name": "cloud_area_fraction", "long_name": "Cloud"}, 100, (0, 100)),
    "si10": ({"units": "knots"}, 10, (0, None)),
    "q": ({"units": "s-1"}, 1e-4, (None, None)),
    "pr": ({"units": "mm", "long_name": "Precipitation anomaly"}, 5, (None, None)),
    "rain": ({}, 5, (None, None)),  # signed, whatever its name says
}
BOUNDED = [name for name, (_, _, (low, _)) in VARIABLES.items() if low == 0]


def fields(grid=GLOBE, periods=60):
    made = weather(grid, periods)
    lat, lon = np.meshgrid(grid.lat, grid.lon, indexing="ij")
    for seed, (name, (attrs, size, (low, high))) in enumerate(VARIABLES.items()):
        values = size * wave(made.time, lat, lon, seed)
        made[name] = made.t850.dims, values if low is None else values.clip(low, high), attrs
    return made[list(VARIABLES)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bounds")
    config = SMALL | {
        "channels": {name: {"transform": "none"} for name in BOUNDED}
    }  # so that only the bounds hold them
    return train(dco_cli.prepare(fields(), scale="native", workdir=folder), steps=40, config=config, workdir=folder)


@pytest.mark.parametrize("source", [GLOBE, Grid.regular(7.5)], ids=["plain", "with detail"])
def test_each_variable_stays_within_its_own_bounds(run, source):
    forecast = dco_cli.forecast(fields(source, 2), run=run, lead="6h-2d", grid=5)
    for name, (_, size, (low, high)) in VARIABLES.items():
        assert forecast[name].min() < -0.5 * size if low is None else forecast[name].min() == low, name
        assert forecast[name].max() > size if high is None else forecast[name].max() == high, name


def test_a_rollout_steps_on_from_states_that_are_within_the_bounds(run):
    now = fields(periods=2)
    first = dco_cli.forecast(now, run=run).isel(time=0, drop=True)
    first = first.swap_dims(prediction_timedelta="valid_time").drop_vars("prediction_timedelta")
    assert all(first[name].min() == 0 for name in BOUNDED)
    both = [now.isel(time=[1]), first.rename(valid_time="time").drop_attrs(deep=False)]
    by_hand, rolled = dco_cli.forecast(both, run=run), dco_cli.forecast(now, run=run, lead="12h")
    for name, (_, size, _) in VARIABLES.items():
        np.testing.assert_allclose(rolled[name], by_hand[name], atol=1e-5 * size)


def test_the_output_keeps_the_standard_name_and_the_long_name(run):
    written = xr.load_dataset(dco_cli.forecast(run / "input.nc", run=run, output="out.nc"), decode_timedelta=True)
    assert written.sky.attrs == VARIABLES["sky"][0]
    assert written.tp.long_name == "Total precipitation" and "standard_name" not in written.tcc.attrs
