import numpy as np
import pytest
import torch

from dco_cli.config import ModelConfig
from dco_cli.geometry.grid import Grid
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.queries import Queries, slot_table
from dco_cli.models.symmetry import MIRRORED, REVERSED, Turns, is_symmetric, sign_table
from dco_cli.models.task import States, Task
from dco_cli.training.channels import model_spec
from dco_cli.variables import QUANTITIES, Channel
from tests.weather import GLOBE, REGION

CPU = torch.device("cpu")
OFFSET = Grid.of(np.arange(-90, 91, 30), np.arange(15, 360, 30))


def model_of(*channels):
    torch.manual_seed(0)
    config = ModelConfig(width=8, depth=2, imfs=0, mirror=True)
    described = [QUANTITIES[name].channel() if name in QUANTITIES else Channel(name, "", name) for name in channels]
    return Forecaster(config, Task(GLOBE, channels, (), channels, (21600.0,), model_spec(described, [], {}))).eval()


def states_of(fields, seconds):
    return States(fields, fields[:, :, :, None][:, :, :, :0], torch.tensor([seconds], dtype=torch.float64))


def test_only_an_even_grid_round_the_globe_is_symmetric():
    assert is_symmetric(GLOBE) and is_symmetric(OFFSET)
    assert not is_symmetric(REGION) and not is_symmetric(Grid.of(GLOBE.lat[1:], GLOBE.lon))


@pytest.mark.parametrize("grid", [GLOBE, OFFSET])
@pytest.mark.parametrize("turn", range(4))
def test_a_turned_query_is_the_query_at_the_mirrored_place_and_finds_the_same_value(grid, turn):
    lat, lon = np.random.default_rng(0).uniform([[-90], [0]], [[90], [360]], (2, 200))
    turns, queries, which = Turns(grid, 2), Queries.at(grid, lat, lon, CPU, 2), torch.tensor([turn])
    turned = turns.queries(queries, which)
    there = Queries.at(
        grid, -lat if turn & MIRRORED else lat, 2 * grid.lon[0] - lon if turn & REVERSED else lon, CPU, 2
    )
    torch.testing.assert_close(turned.unit, there.unit)
    anchors = torch.randn(4 * grid.size + 2, 1, 1)
    torch.testing.assert_close(turned.anchors.interpolate(anchors), there.anchors.interpolate(anchors))
    field = torch.randn(1, 1, *grid.shape)
    table = slot_table(turns.maps(field, sign_table([0]), which))
    for asked in (turned, there):
        torch.testing.assert_close(
            asked.interpolation.interpolate(table), queries.interpolation.interpolate(slot_table(field))
        )


@pytest.mark.parametrize("turn", [MIRRORED, REVERSED])
def test_a_turned_view_is_the_view_of_the_turned_weather_and_sun(turn):
    model, fields = model_of("u10", "v10", "t2m"), torch.randn(1, 2, 3, *GLOBE.shape)
    solstice, half_year = 86400 * (365.2422 - 10), 86400 * 365.2422 / 2
    times = np.floor(solstice / 86400) * 86400 + np.array([3, 9, 15]) * 3600.0
    if turn == MIRRORED:  # half a year on, at the same hour, the sun stands as far north as it stood south
        image, image_times = fields.flip(3), times + round(half_year / 86400) * 86400
    else:  # the same clock run backwards, so that 9 o'clock becomes 15
        image, image_times = fields[..., -np.arange(16)], times[::-1] + 6 * 3600
        times, image_times = image_times, times
    image[:, :, 1] *= -1
    ours = model.turns.maps(model.viewer(states_of(fields, times.tolist()))[0], model.map_signs, torch.tensor([turn]))
    expected = model.viewer(states_of(image, image_times.tolist()))[0]
    differing = [
        held.name for index, held in enumerate(model.viewer.maps) if (ours - expected)[0, index].abs().max() > 0.02
    ]
    assert differing == ["forwards"] * (turn == REVERSED)


def test_the_network_is_told_of_the_mirror_only_when_it_cannot_know_a_variables_sign():
    flags = [model_of(name).map_signs[MIRRORED, -1] for name in ("v10", "vorticity")]
    assert flags == [1, -1]


@torch.no_grad()
def test_a_mirrored_model_averages_both_views():
    model, queries = model_of("u10", "v10"), Queries.at(GLOBE, *GLOBE.points(), CPU)
    states = states_of(torch.randn(1, 2, 2, *GLOBE.shape), [0, 21600, 43200])
    plain, mirrored = (model(states, queries, torch.tensor([turn])) for turn in (0, MIRRORED))
    assert not torch.allclose(plain, mirrored, atol=1e-3)
    torch.testing.assert_close(model(states, queries), (plain + mirrored) / 2)
