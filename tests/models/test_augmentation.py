import numpy as np
import pytest
import torch
import xarray as xr

import dco_cli
from dco_cli.config import Options
from dco_cli.data.dataset import DataSet
from dco_cli.geometry.grid import Grid
from dco_cli.models.augmentation import NORTH_SOUTH, TIME_REVERSAL, Augmentation, is_symmetric, sign_table
from dco_cli.models.batch import State, StepInputs
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.queries import Queries, slot_table
from dco_cli.training.distributed import Processes
from dco_cli.training.goal import Request
from dco_cli.training.train import new_manifest
from tests.weather import GLOBE, REGION, weather

CPU = torch.device("cpu")
OFFSET = Grid.of(np.arange(-90, 91, 30), np.arange(15, 360, 30))


def model_of(*channels):
    """With the statistics of a model that has seen no data."""
    fields = weather().t850 - 275
    named = {name: fields.drop_attrs() + 280 * (name == "t2m") for name in channels}
    data = DataSet(dco_cli.prepare(xr.Dataset(named), scale="native"))
    options = Options(model={"width": 8, "depth": 2, "imfs": 0, "mirror": True})
    spec = new_manifest(data, None, Request(), options, None, Processes(CPU)).spec
    torch.manual_seed(0)
    return Forecaster(spec).eval()


def states_of(fields, seconds):
    previous_s, current_s, valid_s = torch.tensor([seconds], dtype=torch.float64).unbind(1)
    no_imfs = fields[:, 0, :, None][:, :, :0]
    return StepInputs(State(fields[:, 0], no_imfs, previous_s), State(fields[:, 1], no_imfs, current_s), valid_s)


def test_only_an_even_grid_round_the_globe_is_symmetric():
    assert is_symmetric(GLOBE) and is_symmetric(OFFSET)
    assert not is_symmetric(REGION) and not is_symmetric(Grid.of(GLOBE.lat[1:], GLOBE.lon))


@pytest.mark.parametrize("grid", [GLOBE, OFFSET])
@pytest.mark.parametrize("flip", range(4))
def test_a_flipped_query_is_the_query_at_the_mirrored_place_and_finds_the_same_value(grid, flip):
    lat, lon = np.random.default_rng(0).uniform([[-90], [0]], [[90], [360]], (2, 200))
    augmentation, queries, which = Augmentation(grid, 2), Queries.at(grid, lat, lon, CPU, 2), torch.tensor([flip])
    flipped = augmentation.flip_queries(queries, which)
    there = Queries.at(
        grid, -lat if flip & NORTH_SOUTH else lat, 2 * grid.lon[0] - lon if flip & TIME_REVERSAL else lon, CPU, 2
    )
    torch.testing.assert_close(flipped.xyz, there.xyz)
    anchors = torch.randn(4 * grid.size + 2, 1, 1)
    torch.testing.assert_close(flipped.anchors.interpolate(anchors), there.anchors.interpolate(anchors))
    field = torch.randn(1, 1, *grid.shape)
    table = slot_table(augmentation.flip_maps(field, sign_table([0]), which))
    for asked in (flipped, there):
        torch.testing.assert_close(
            asked.interpolation.interpolate(table), queries.interpolation.interpolate(slot_table(field))
        )


@pytest.mark.parametrize("flip", [NORTH_SOUTH, TIME_REVERSAL])
def test_a_flipped_view_is_the_view_of_the_flipped_weather_and_sun(flip):
    model, fields = model_of("u10", "v10", "t2m"), torch.randn(1, 2, 3, *GLOBE.shape)
    solstice, half_year = 86400 * (365.2422 - 10), 86400 * 365.2422 / 2
    times = np.floor(solstice / 86400) * 86400 + np.array([3, 9, 15]) * 3600.0
    if flip == NORTH_SOUTH:  # half a year on, at the same hour, the sun stands as far north as it stood south
        image, image_times = fields.flip(3), times + round(half_year / 86400) * 86400
    else:  # the same clock run backwards, so that 9 o'clock becomes 15
        image, image_times = fields[..., -np.arange(16)], times[::-1] + 6 * 3600
        times, image_times = image_times, times
    image[:, :, 1] *= -1
    ours = model.augmentation.flip_maps(
        model.features(states_of(fields, times.tolist()), model.normalisation)[0], model.map_signs, torch.tensor([flip])
    )
    expected = model.features(states_of(image, image_times.tolist()), model.normalisation)[0]
    differing = [
        one.name for index, one in enumerate(model.features.maps) if (ours - expected)[0, index].abs().max() > 0.02
    ]
    assert differing == ["time runs forwards"] * (flip == TIME_REVERSAL)


def test_the_network_is_told_of_the_mirror_only_when_it_cannot_know_a_variables_sign():
    flags = [model_of(name).map_signs[NORTH_SOUTH, -1] for name in ("v10", "vorticity")]
    assert flags == [1, -1]


@torch.no_grad()
def test_a_mirrored_model_averages_both_views():
    model = model_of("u10", "v10")
    states, places = states_of(torch.randn(1, 2, 2, *GLOBE.shape), [0, 21600, 43200]), model.state_points()
    plain, mirrored = (model(states, places, torch.tensor([flip]))[0] for flip in (0, NORTH_SOUTH))
    assert not torch.allclose(plain, mirrored, atol=1e-3)
    torch.testing.assert_close(model(states, places)[0], (plain + mirrored) / 2)
