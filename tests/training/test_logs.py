import shutil

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dco_cli
from dco_cli.storage.workspace import Workspace
from dco_cli.training import loop
from dco_cli.training.checkpoints import TrainingState
from tests.training.helpers import interrupt_at, train
from tests.weather import weather


@pytest.fixture(autouse=True)
def data():
    dco_cli.prepare(weather(), scale="native")


def test_tensorboard_shows_the_csvs_figures_once_each_across_a_lost_stretch(monkeypatch):
    unfinished = Workspace().runs.partial("mine")
    for step, resume in ((9, False), (19, True)):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            interrupt_at(patch, step)
            train(name="mine", steps=40, tensorboard=True, resume=resume)
        assert pd.read_csv(unfinished / "log.csv").step.max() == step + 1
        shutil.copy(unfinished / "checkpoint.safetensors", f"after-{step}")
    shutil.copy("after-9", unfinished / "checkpoint.safetensors")
    log = pd.read_csv(train(name="mine", steps=40, tensorboard=True, resume=True) / "log.csv")
    board = EventAccumulator("dco-work/tensorboard/mine").Reload()
    for tag in ("train_loss", "val_loss", "val_rmse/z500"):
        shown = [(event.step, event.value) for event in board.Scalars(tag)]
        np.testing.assert_allclose(shown, log[["step", tag.replace("/", "_")]], rtol=1e-5)


def test_there_is_no_tensorboard_log_unasked():
    assert (train(steps=1) / "log.csv").exists() and not Workspace().tensorboard.exists()


@pytest.mark.parametrize(("step_s", "steps_saved"), [(1, range(10, 100, 10)), (100, [3, 6, 9, 10, 13])])
def test_a_checkpoint_comes_each_tenth_and_within_five_minutes(monkeypatch, step_s, steps_saved):
    clock, saved, schedule = [0], [], loop.learning_rate

    def slow_step(history, config):
        clock[0] += step_s
        return schedule(history, config)

    def slow_save(state, folder):
        clock[0] += 1000
        saved.append(state.history.step)

    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    monkeypatch.setattr(loop, "learning_rate", slow_step)
    monkeypatch.setattr(TrainingState, "save", slow_save)
    log = pd.read_csv(train(steps=100) / "log.csv")
    assert saved[: len(steps_saved)] == list(steps_saved) and log.seconds.max() == 100 * step_s
