"""The default model follows the data, the budget and the machine."""

from datetime import timedelta

import numpy as np
import pytest
import torch

import dco_cli
from dco_cli.config import Options
from dco_cli.data.dataset import DataSet
from dco_cli.geometry.grid import Grid
from dco_cli.models.operators.blocks import Dropout, default_blocks
from dco_cli.models.operators.network import Design, SphereNetwork
from dco_cli.storage.manifests import RunManifest
from dco_cli.training import defaults, objective
from dco_cli.training.distributed import Processes
from dco_cli.training.sizing import DEFAULT_UNITS, LADDER, Network, Workload, latent_patches
from tests.weather import GLOBE, weather

FORTY_YEARS, FIVE_WEEKS = 58_440, 144


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    fields = weather(Grid.regular(5.625), periods=12)
    return DataSet(dco_cli.prepare(fields, scale="native", workdir=tmp_path_factory.mktemp("sizing")))


@pytest.fixture
def resolve(data, monkeypatch):
    def on_machine(flops, windows, device="cpu", model=None, **training):
        monkeypatch.setattr(defaults, "training_flops", lambda *_: flops)
        options = Options(model=model or {}, training=training)
        return defaults.resolve_config(options, data, windows, False, Processes(torch.device(device)))

    return on_machine


def size(config):
    return Network(config.model.width, config.model.depth).parameters


def test_the_network_grows_with_the_time_and_the_machine_until_the_data_runs_out(resolve):
    sizes = [size(resolve(1e11, FORTY_YEARS, minutes=minutes)) for minutes in (0.2, 2, 20, 2000)]
    assert sizes == sorted(set(sizes)) and sizes[0] < 1e5
    assert size(resolve(1e12, FORTY_YEARS, minutes=2)) == sizes[2]
    large, small = (resolve(1e14, windows, "cuda", minutes=60) for windows in (FORTY_YEARS, FIVE_WEEKS))
    assert size(large) > 1e7 and large.model.layer_norm and not large.model.dropout
    assert size(small) < 1e6 and not small.model.layer_norm and small.model.dropout


@pytest.mark.parametrize("budget", [{}, {"steps": 500}])
def test_a_budget_in_steps_does_not_depend_on_the_machines_speed(resolve, budget):
    assert resolve(1e9, 1000, **budget) == resolve(1e14, 1000, **budget)


def test_what_the_user_chose_is_kept(resolve):
    config = resolve(1e11, FIVE_WEEKS, model={"width": 24, "dropout": 0.4, "patches": [2]}, minutes=1, batch_size=3)
    model = config.model
    assert (model.width, model.depth, model.dropout, model.patches, config.training.batch_size) == (24, 6, 0.4, [2], 3)


@pytest.mark.parametrize("name", ["dco", "deeponet", "mionet", "loca", "ipot", "oformer", "fno"])
def test_every_model_of_the_paper_preset_grows_with_the_budget(resolve, name):
    short, long = (resolve(1e11, FORTY_YEARS, model={"name": name, "preset": "paper"}, minutes=n) for n in (0.2, 600))
    assert short.model.width < long.model.width


def test_global_slots_hold_each_targets_wave_modes_as_far_as_the_data_bears_it(resolve):
    dco, deeponet = (resolve(1e11, FORTY_YEARS, model={"name": one, "preset": "global"}) for one in ("dco", "deeponet"))
    assert dco.model.key_width == deeponet.model.slot_count == 32 * 64 // 4
    assert dco.model.width == deeponet.model.width == 2 * 512
    scarce = resolve(1e11, FIVE_WEEKS, model={"preset": "global"})
    assert scarce.model.width == 128 and scarce.model.dropout > dco.model.dropout == 0


def test_dropout_comes_as_scarce_weather_is_seen_again(resolve):
    rates = [resolve(1e11, FIVE_WEEKS, steps=steps).model.dropout for steps in (50, 800, 5000)]
    assert 0 == rates[0] < rates[1] < rates[2]


@pytest.mark.parametrize(("width", "depth"), [LADDER[0], LADDER[5], LADDER[-1]])
def test_the_estimate_of_the_parameters_is_near_their_count(width, depth):
    with torch.device("meta"):
        network = SphereNetwork(
            GLOBE, 30, 10, Design(default_blocks(depth), width, Dropout(0, 1), 4, 4, False, [], []), 1
        )
    assert Network(width, depth).parameters == pytest.approx(sum(one.numel() for one in network.parameters()), rel=0.1)


@pytest.mark.parametrize(("spacing_deg", "channels"), [(5.625, 54), (1.40625, 54), (0.25, 3)])
def test_the_default_work_takes_many_samples_on_any_grid(spacing_deg, channels):
    grid = Grid.regular(spacing_deg)
    patch = int(np.prod(latent_patches(grid)))
    assert 3 < patch * spacing_deg <= 6.1
    workload = Workload(grid, timedelta(hours=6), FORTY_YEARS, channels, channels, False, False, patch)
    network = workload.network_for_work(DEFAULT_UNITS["cpu"])
    assert network.width > channels and DEFAULT_UNITS["cpu"] / workload.units(network) > 200


def test_the_validation_takes_the_windows_that_the_user_asks_for():
    dco_cli.prepare(weather(), scale="native")
    run = dco_cli.train(steps=1, config={"training": {"validation_windows": 3}})
    assert RunManifest.load(run).best.windows == 3


def test_a_fine_grid_learns_on_a_latent_one_from_some_of_its_points(monkeypatch):
    monkeypatch.setattr(objective, "MOST_QUERIES", 2000)
    dco_cli.prepare(weather(Grid.regular(3), periods=24)[["t850"]], scale="native")
    manifest = RunManifest.load(dco_cli.train(steps=40, config={"model": {"width": 16, "depth": 1}}))
    assert manifest.config.model.patches == [2]
    assert manifest.best.rmse["t850"] < 0.5 * manifest.best.persistence_rmse["t850"]
