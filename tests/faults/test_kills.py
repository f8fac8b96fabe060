"""Signals at random moments. DCO_TEST_KILLS sets how many each test lands."""

import itertools
import json
import os
import random
import shutil
import signal
import sys
import time
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from safetensors import safe_open

import dco_cli
from dco_cli.geometry.grid import Grid
from dco_cli.storage.workspace import Workspace
from tests.data.sources.archives import write_weatherbench1
from tests.faults.processes import Command, contents, litter, succeed
from tests.weather import weather

KILLS = int(os.environ.get("DCO_TEST_KILLS", "2"))
TRAIN = "train --data waves --config small.toml --steps 60 --device cpu --name"


def duration(line):
    command, started = Command(line), time.monotonic()
    done = command.finish()
    assert done.code == 0, done.text
    return time.monotonic() - started


def kills(line, seconds, reset):
    """Yields after each signal that stops the command, with that signal."""
    chance, numbers = (
        random.Random(line),
        itertools.cycle([signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT]),
    )
    for number in itertools.islice(numbers, KILLS):
        for attempt in itertools.count():
            reset()
            command = Command(line)
            command.process.join(chance.uniform(0, seconds) * 0.8**attempt)
            if command.process.is_alive():
                os.kill(command.process.pid, number)
            if (done := command.finish()).code:
                break
        assert done.code in (130, -number), done.text
        yield number


def replace(path, original):
    shutil.rmtree(path, ignore_errors=True)
    (shutil.copytree if original.is_dir() else shutil.copyfile)(original, path)


@pytest.mark.parametrize("source", ["new.nc", "--url archive --inputs t2m,z500,t850,lsm"])
def test_a_killed_prepare_leaves_the_old_data_set_or_the_whole_new_one(source):
    weather(Grid.regular(5.625), 1200).to_netcdf("new.nc")
    write_weatherbench1(Path("archive"), ["t2m", "z", "t"])
    old, path = dco_cli.prepare(weather(), workdir="old"), Path("dco-work/data/mine")
    seconds = duration(line := f"prepare {source} --name mine --overwrite")
    new = contents(path)
    for _ in kills(line, seconds, partial(replace, path, old)):
        assert contents(Workspace().data.find("mine")) in (contents(old), new)
        succeed(line)
        assert contents(path) == new and not litter(".")


def test_killed_features_are_whole_or_absent_and_the_data_set_is_untouched():
    data = dco_cli.prepare(weather(Grid.regular(5.625), 1200))
    fields, path = contents(data / "fields.zarr"), data / "features/2-imfs-fast"
    seconds, whole = duration("features"), contents(path)
    for _ in kills("features", seconds, partial(shutil.rmtree, path, ignore_errors=True)):
        assert not (was_done := path.exists()) or contents(path) == whole
        succeed("features")
        assert contents(path) == whole and contents(data / "fields.zarr") == fields and (was_done or not litter("."))


def test_a_killed_run_loses_at_most_a_tenth_and_resumes_bit_for_bit():
    dco_cli.features(dco_cli.prepare(weather(), scale="native", name="waves"))
    Path("small.toml").write_text("[model]\nwidth = 16\ndepth = 2")
    seconds, runs = duration(f"{TRAIN} whole"), Workspace().runs
    whole, broken, unfinished = runs.path("whole"), runs.path("broken"), runs.partial("broken")
    for number in kills(f"{TRAIN} broken", seconds, partial(shutil.rmtree, broken, ignore_errors=True)):
        if (unfinished / "log.csv").exists():
            lost = pd.read_csv(unfinished / "log.csv").step.max() - checkpoint_step(unfinished)
            assert lost <= (6 if number == signal.SIGKILL else 0) or is_last_tenth(unfinished)
        was_done = broken.exists()
        succeed(f"{TRAIN} broken" + " --resume" * (unfinished.exists() or was_done))
        assert was_done or (contents(broken).keys() == contents(whole).keys() and not litter("."))
        assert contents(broken / "weights.safetensors") == contents(whole / "weights.safetensors")
        logs = [pd.read_csv(run / "log.csv").drop(columns="seconds") for run in (broken, whole)]
        pd.testing.assert_frame_equal(*logs, check_exact=True)


def checkpoint_step(folder):
    if not (path := folder / "checkpoint.safetensors").exists():
        return 0
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["history"])["step"]


def is_last_tenth(folder):
    """Once the last step is done, the finished run is being written, and no checkpoint."""
    return pd.read_csv(folder / "log.csv").step.max() == 60 and checkpoint_step(folder) >= 54


@pytest.mark.parametrize(
    ("name", "where"), [("out.nc", "--grid 2"), ("out.zarr", "--grid 2"), ("out.csv", "--points p.csv")]
)
def test_a_killed_forecast_leaves_the_old_file_or_the_whole_new_one(run, name, where):
    def read(path):
        return contents(path) if path.suffix != ".nc" else xr.load_dataset(path).z500.values.tobytes()

    weather().to_netcdf("in.nc")
    pd.DataFrame({"lat": range(-90, 90), "lon": 7}).to_csv("p.csv")
    path, old, line = Path(name), Path(f"old-{name}"), f"forecast in.nc --run {run} {where} --device cpu"
    succeed(f"{line} -o {old}")
    seconds, new = duration(line := f"{line} --time all -o {name}"), read(path)
    for _ in kills(line, seconds, partial(replace, path, old)):
        # A folder is replaced by two renames, between which the old one lies aside.
        assert read(path if path.exists() else Path(f".{name}~aside/old")) in (read(old), new)
        succeed(line)
        assert read(path) == new and not litter(".")


def die_at_rename(count):
    left = [count]

    def hook(event, arguments):
        if event == "os.rename" and any(Path(path).name in ("mine", "old") for path in arguments[:2]):
            left[0] -= 1
            if not left[0]:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


@pytest.mark.parametrize(("rename", "times"), [(1, 60), (2, 60), (3, 30)])
def test_a_kill_at_each_rename_of_an_overwrite_leaves_one_whole_data_set(rename, times):
    dco_cli.prepare(weather(), name="mine")
    weather(periods=30).to_netcdf("new.nc")
    assert Command("prepare new.nc --name mine --overwrite", partial(die_at_rename, rename)).finish().code == -9
    assert dco_cli.inspect("mine")["times"] == times
    assert xr.open_zarr("dco-work/data/mine/fields.zarr").z500.notnull().all()
