from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import torch

import dco_cli
from dco_cli.config import Options
from dco_cli.data.dataset import DataSet
from dco_cli.geometry.grid import Grid
from dco_cli.runs import Run
from dco_cli.training import defaults
from dco_cli.training.distributed import Processes
from dco_cli.training.goal import Request
from dco_cli.training.job import new_state
from dco_cli.training.samples import Samples
from dco_cli.training.train import new_manifest
from tests.training.helpers import step_inputs, train
from tests.weather import GLOBE, weather

CPU, LEADS = torch.device("cpu"), [timedelta(hours=6)]


def usual_change(fields, window, training):
    """In kelvin, as the network is shown it, beside the true change."""
    data = DataSet(dco_cli.prepare(fields, scale="native", inputs="t850"))
    samples = Samples(data, None, "train", LEADS, 2)
    model = new_state(
        new_manifest(data, None, Request(LEADS), Options(), None, Processes(CPU)), samples, CPU
    ).model.train(training)
    batch, names = samples.batch(samples.windows[[window]], CPU), [one.name for one in model.features.maps]
    shown = model.features(step_inputs(batch), model.normalisation)[0][0, names.index("t850 diurnal change")]
    true_change = batch.targets.values.view(GLOBE.shape) - batch.current.fields[0, 0, 0]
    return (shown * model.normalisation.tendency_scale[0]).numpy(), true_change.numpy()


def test_the_diurnal_cycle_is_found_under_the_weather():
    fields = weather(periods=600)
    tide = 3 * np.cos(2 * np.pi * fields.time.dt.hour / 24 + np.deg2rad(fields.longitude)) * fields.orography / 500
    fields["t850"] += tide.transpose(*fields.t850.dims).values
    shown, _ = usual_change(fields, 100, training=False)
    expected = (tide.isel(time=102) - tide.isel(time=101)).transpose("latitude", "longitude").values
    assert np.std(shown - expected) < 0.08 * np.std(expected)


def test_in_training_a_samples_own_answer_does_not_reach_it_through_the_cycle():
    fields, spiked = weather(), weather()
    spiked.t850[22] += 30
    (plain, _), (held_out, change), (whole, _) = (
        usual_change(held, 20, training) for held, training in ((fields, True), (spiked, True), (spiked, False))
    )
    assert change.mean() > 25 and (whole - plain).mean() > 1
    np.testing.assert_allclose(held_out, plain, atol=1e-3)


def test_a_station_is_as_much_colder_as_the_truths_lapse_rate_says(caplog):
    fine = weather(Grid.regular(7.5))
    fine["orography"][:] = np.random.default_rng(0).uniform(0, 1000, fine.orography.shape)
    fine["t850"] -= 0.0065 * fine.orography.values
    dco_cli.prepare(fine, scale="native", name="fine")
    dco_cli.prepare(fine.isel(latitude=slice(1, None, 3), longitude=slice(0, None, 3)), scale="native", name="coarse")
    taught, plain = train(data="coarse", truth="fine", steps=2), train(data="coarse", steps=2)
    ground_m = fine.orography.sel(latitude=48.75, longitude=7.5).item()
    stations = pd.DataFrame({"lat": 48.75, "lon": 7.5, "elevation": [np.nan, ground_m, ground_m + 2000]})
    out = dco_cli.forecast(taught / "input.nc", run=taught, points=stations).squeeze()
    np.testing.assert_allclose(out.t850 - out.t850[0], [0, 0, -13], rtol=0.02, atol=1e-3)
    assert abs(out.z500[2] - out.z500[0]) < 0.2 * Run(taught).best.persistence_rmse["z500"]
    assert np.ptp(dco_cli.forecast(plain / "input.nc", run=plain, points=stations).t850.values) == 0
    assert "elevations in The points table are not used" in caplog.text


@pytest.mark.parametrize(("periods", "is_regularised"), [(60, True), (5000, False)])
def test_regularisation_follows_the_amount_of_data(periods, is_regularised):
    data = DataSet(dco_cli.prepare(weather(periods=periods), scale="native"))
    config = new_manifest(data, None, Request(LEADS), Options(), None, Processes(CPU)).config
    held = [config.model.dropout, config.model.mirror, config.training.reversal, config.training.weight_decay > 0.1]
    assert [bool(value) for value in held] == [is_regularised] * 4


@pytest.mark.parametrize(
    ("training", "launch"),
    [({"steps": 100}, "graph"), ({"minutes": 30}, "compiled"), ({"minutes": 30, "launch": "eager"}, "eager")],
)
def test_a_gpu_compiles_only_for_a_budget_that_repays_it(monkeypatch, training, launch):
    monkeypatch.setattr(defaults, "can_compile", lambda: True)
    monkeypatch.setattr(defaults, "training_flops", lambda *_: 5e13)
    data, gpu = DataSet(dco_cli.prepare(weather(), scale="native")), Processes(torch.device("cuda"))
    assert defaults.resolve_config(Options(training=training), data, 40, False, gpu).training.launch == launch


@pytest.mark.parametrize(
    ("training", "rate"),
    [({"steps": 4000}, 3e-3), ({"steps": 54_000}, 1e-3), ({"steps": 54_000, "learning_rate": 0.01}, 0.01)],
)
def test_a_long_run_takes_a_lower_rate_unless_one_is_chosen(training, rate):
    data = DataSet(dco_cli.prepare(weather(), scale="native"))
    assert (
        defaults.resolve_config(Options(training=training), data, 40, False, Processes(CPU)).training.learning_rate
        == rate
    )
