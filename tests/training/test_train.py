import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.config import Options
from dco_cli.data.dataset import DataSet
from dco_cli.geometry.grid import Grid
from dco_cli.runs import Run
from dco_cli.storage.workspace import Workspace
from dco_cli.training import loop
from dco_cli.training.defaults import resolve_config
from dco_cli.training.distributed import Processes
from dco_cli.training.loader import draw
from dco_cli.training.samples import Samples
from tests.training.helpers import interrupt_at, same_weights, train
from tests.weather import weather


@pytest.fixture
def data():
    return dco_cli.prepare(weather(), scale="native", name="waves")


def test_target_is_one_lead_after_the_last_input():
    fields = weather()
    counter = (
        (xr.zeros_like(fields.t850) + np.arange(60, dtype="f4")[:, None, None]).drop_attrs().drop_isel(time=[7, 20])
    )
    data = DataSet(dco_cli.prepare(counter.to_dataset(name="counter"), scale="native"))
    samples = Samples(data, None, "train", [timedelta(hours=18)], 0)
    for way, windows in ((1, samples.windows), (-1, samples.reversed_windows)):
        batch = samples.batch(windows, torch.device("cpu"))
        inputs = [state.fields[:, :, 0, 0, 0] for state in (batch.previous, batch.current)]
        counts = torch.cat([*inputs, batch.targets.values[:, :, 0, 0]], 1).long().numpy()
        time_s = torch.cat([batch.previous.time_s, batch.current.time_s, batch.valid_time_s], 1)
        assert (np.diff(counts) == [way, 3 * way]).all() and len(counts) > 30 and counts.max() < 43
        np.testing.assert_array_equal(time_s.long().numpy().astype("datetime64[s]"), fields.time.values[counts])


def test_each_epoch_visits_every_window_once(data):
    samples = Samples(DataSet(data), None, "train", [timedelta(hours=6)], 0)
    config = resolve_config(
        Options(training={"batch_size": 7}), samples.data, 10**4, False, Processes(torch.device("cpu"))
    )
    drawn = np.concatenate([draw(samples, config, step)[0].previous for step in range(12)])
    assert sorted(drawn[:40]) == sorted(drawn[40:80]) == list(range(40))


def test_a_seed_fixes_the_run_and_leaves_the_callers_random_state(data):
    state = torch.get_rng_state()
    first = train(seed=1)
    assert torch.equal(state, torch.get_rng_state())
    assert same_weights(first, train(seed=1)) and not same_weights(first, train(seed=2))


def test_test_data_changes_no_weight(data):
    altered = weather()
    altered.t850[48:] += 9
    assert same_weights(train(data=data), train(data=dco_cli.prepare(altered, scale="native")))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_resumed_by_a_new_process_equals_an_unbroken_one(data, monkeypatch, number):
    whole = train(steps=40)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 12, number)
        train(steps=40, name="broken")
    assert Workspace().runs.finished() == [whole]
    command = [sys.executable, "-m", "dco_cli", "train", "--resume", "--device", "cpu"]
    assert "from step 13" in subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert same_weights(whole, whole.with_name("broken"))


def test_resume_never_restarts_or_changes_a_run_silently(data, monkeypatch):
    with pytest.raises(DcoError, match="no run to resume"):
        train(resume=True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 3)
        train(name="broken")
    with pytest.raises(DcoError, match="--resume"):
        train(name="broken")
    with pytest.raises(DcoError, match="steps = 20, not 50"):
        train(name="broken", resume=True, steps=50)
    dco_cli.prepare(weather(periods=70), scale="native", name="waves", overwrite=True)
    with pytest.raises(DcoError, match="rebuilt"):
        train(name="broken", resume=True)


def test_a_finished_run_is_not_overwritten_unasked(data):
    path = train(name="mine", steps=2)
    with pytest.raises(DcoError, match="already exists"):
        train(name="mine")
    assert train(name="mine", steps=2, resume=True) == path
    assert Run(train(name="mine", steps=3, overwrite=True)).manifest.steps_done == 3
    assert sorted(file.name for file in path.iterdir()) == [
        "input.nc",
        "log.csv",
        "manifest.json",
        "weights.safetensors",
    ]


def test_the_weights_kept_are_the_best_not_the_last(data, monkeypatch):
    monkeypatch.setattr(loop, "learning_rate", lambda history, config: 3e-3 if history.step < 30 else 0.1)
    run = Run(train(steps=40))
    log = pd.read_csv(run.path / "log.csv").set_index("step")
    assert run.best.step == log.val_loss.idxmin() < 40
    scored = dco_cli.evaluate(split="val").rmse.sel(model=run.name, channel="z500").item()
    assert scored == pytest.approx(log.val_rmse_z500[run.best.step], rel=1e-4)


def test_a_budget_in_minutes_ends_the_run(data):
    run = Run(train(steps=None, minutes=0.01))
    assert run.manifest.seconds >= 0.6 and run.manifest.config.training.steps is None


def test_a_loss_that_is_not_finite_ends_in_a_message_and_no_run(data, monkeypatch):
    monkeypatch.setattr(loop, "learning_rate", lambda history, config: 1e30)
    with pytest.raises(DcoError, match="learning_rate"):
        train()
    assert not Workspace().runs.finished()


@pytest.mark.parametrize("rate", [3.0, float("nan")])
def test_a_loss_that_explodes_late_ends_the_run_with_its_best_weights(data, monkeypatch, caplog, rate):
    monkeypatch.setattr(loop, "learning_rate", lambda history, config: 5e-3 if history.step < 40 else rate)
    run = Run(train(steps=100))
    assert run.manifest.diverged and 30 <= run.best.step <= 40
    assert f"with the weights of step {run.best.step}" in caplog.text
    assert np.isfinite(dco_cli.forecast(run.path / "input.nc").z500).all()


def test_a_constant_field_an_unknown_variable_and_a_target_that_is_no_input_all_work():
    fields = weather()
    fields["flat"] = xr.full_like(fields.t850, 7).drop_attrs()
    fields["Ozone"] = (fields.z500 * 1e-9).assign_attrs(units="DU")
    dco_cli.prepare(fields, scale="native", inputs="flat,Ozone", targets="Ozone,flat,z500")
    forecast = dco_cli.forecast(fields[["flat", "Ozone"]], run=train(steps=100))
    truth = weather(times=forecast.valid_time.values[0])
    assert forecast.Ozone.units == "DU"
    assert np.abs(forecast.flat - 7).max() < 0.2
    assert np.abs(forecast.z500.values - truth.z500.values).mean() < 0.4 * truth.z500.std()


def test_training_on_finer_truth_learns_what_the_orography_at_the_query_adds():
    fine = weather(Grid.regular(7.5))
    fine["orography"][:] = np.random.default_rng(0).uniform(0, 1000, fine.orography.shape)
    fine["t850"] -= 0.0065 * fine.orography.values
    dco_cli.prepare(fine, scale="native", name="fine")
    dco_cli.prepare(fine.isel(latitude=slice(1, None, 3), longitude=slice(0, None, 3)), scale="native", name="coarse")
    runs = [train(data="coarse", name="plain", steps=150), train(data="coarse", truth="fine", name="taught", steps=400)]
    rmse = dco_cli.evaluate(runs, truth="fine").rmse.sel(channel="t850").squeeze()
    assert rmse.sel(model="taught") < 0.6 * rmse.sel(model=["plain", "plain, interpolated"]).min()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[model]\nwidht = 3", r"unknown key model.widht \(known: .*width"),
        ("width = 3", "the sections"),
        ("[model]\nwidth = 100000", "model.width = 100000"),
        ("[model]\nwidth = 4096\ndepth = 64", "past the limit"),
        ("[model]\ndepth = true", "not a switch"),
        ("[training]\nlearning_rate = 0,003", "not valid TOML .* line 2"),
        ("[model]\nname = 'deeponet'\ncoupled = true", r"of DeepONet has unknown key model.coupled \(known: .*width"),
        ("[model]\nname = 'fno'\nkey_width = 8", "unknown key model.key_width"),
        ("[model]\npreset = 'global'\nsubdivision = 2", "with global slots has unknown key model.subdivision"),
        ("[model]\nvalue_spread = 2", "needs a slot_count and a key_width of at least 2"),
        ("[model]\nblocks = ['wide', 'deep']", "model.blocks.1 = 'deep'"),
        ("[model]\nblocks = ['wide']\ndepth = 3", "Leave depth out"),
        ("[model]\nwidth = 8\nflows = 9", "flows = 9, and width = 8"),
        ("[training]\nepochs = 3", r"unknown key training.epochs \(known: steps"),
        ("[model\n", "not valid TOML"),
        ("[model]\nname = 'unet'", "no model 'unet'"),
    ],
)
def test_a_bad_config_is_explained(data, text, message):
    Path("config.toml").write_text(text)
    with pytest.raises(DcoError, match=message):
        train(config="config.toml")
    assert not Workspace().runs.unfinished()


def test_the_blocks_can_be_chosen_and_the_run_stores_them(data):
    blocks = ["advection", "wide", "coarse", "coarse"]
    run = Run(train(steps=60, config={"model": {"width": 16, "blocks": blocks, "flows": 2}}))
    assert run.manifest.spec.operator.arguments["blocks"] == blocks and run.manifest.config.model.depth == 1
    branches = run.forecaster.operator.networks[0].branches
    assert len(branches) == 4 and branches[0].flows.out_features == 4
    assert run.best.rmse["z500"] < run.best.persistence_rmse["z500"]


def test_options_win_over_a_config_saved_on_windows(data):
    Path("config.toml").write_bytes(b"\xef\xbb\xbf[model]\r\nwidth = 8\r\n[training]\r\nseed = 5\r\nminutes = 9\r\n")
    config = Run(train(config="config.toml", seed=6, steps=2)).manifest.config
    assert (config.model.width, config.training.seed, config.training.minutes) == (8, 6, None)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_asking_for_cuda_without_it_is_refused(data, dco):
    assert "finds 0 CUDA devices" in dco("train", "--device", "cuda", fails=True).err


@pytest.mark.parametrize("size", [1e-25, 1e20])
def test_a_variable_of_any_size_is_learned_alike(size):
    def skill(factor):
        dco_cli.prepare((weather().t850 * factor).rename("trace").drop_attrs(), scale="native")
        rmse = dco_cli.evaluate(train(steps=30)).rmse.values.ravel()
        return rmse / factor

    np.testing.assert_allclose(skill(size), skill(1), rtol=0.05)
