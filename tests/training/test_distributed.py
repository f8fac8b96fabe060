import signal
import subprocess
import time
from pathlib import Path

import pytest

import dco_cli
from dco_cli.runs import Run
from dco_cli.storage.workspace import Workspace
from tests.training.helpers import torchrun, torchrun_command, train
from tests.weather import weather

OPTIONS = ("--device", "cpu", "--config", "steady.toml", "--name", "team")


@pytest.fixture(autouse=True)
def data():
    Path("steady.toml").write_text("[model]\nwidth = 16\ndepth = 2\ndropout = 0\n[training]\nmixed_precision = false")
    return dco_cli.prepare(weather(), scale="native", name="waves")


def test_two_processes_match_one_and_only_one_of_them_writes_or_speaks():
    done = torchrun(2, *OPTIONS, "--steps", "20")
    assert done.stderr.count("Training team on 2 cpu processes") == done.stdout.count("The run team is at") == 1
    assert "Warning" not in done.stderr
    assert [path.name for path in Workspace().runs.folder.iterdir() if path.is_dir()] == ["team"]
    runs = ("team", train(config="steady.toml"), train(config="steady.toml", seed=1))
    team, alone, reseeded = (dco_cli.forecast(weather(), run=run).t850 for run in runs)
    assert abs(team - alone).max() < 1e-3 < 0.1 * abs(reseeded - alone).max()


def test_a_team_that_is_told_to_stop_leaves_a_checkpoint_and_ends_together_on_a_budget_in_minutes():
    process = subprocess.Popen(torchrun_command(2, *OPTIONS, "--minutes", "0.08"), stderr=subprocess.PIPE, text=True)
    while not (Workspace().runs.partial("team") / "checkpoint.safetensors").exists() and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(signal.SIGTERM)
    assert "Stopped, with a checkpoint" in process.communicate(timeout=60)[1]
    assert "from step" in torchrun(2, "--device", "cpu", "--resume").stderr
    assert Run.find("team").manifest.seconds >= 4.8
