"""Beside version 0.1.0, which is taken from the repository's history. Both run on the same libraries."""

import subprocess
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

import dco_cli
from benchmarks.speed import simulated
from benchmarks.speed.timing import Command, Folders, Row, Timing, dco, process, python
from benchmarks.tasks import TASKS

_COMMIT, _NAME = "8ce64a3", "version 0.1.0"
_ANEMOI_RMSE = {"z500": 110.1, "t850": 1.084}  # its best on the validation period of `upper`
_OUR_BUDGETS = [("--minutes", seconds / 60) for seconds in (1.5, 2, 3, 4, 6, 10)]
_RELEASED_BUDGETS = [("--steps", steps) for steps in (64, 80, 100)]
_TIMED_FORECAST = """
import sys, time
from dco_cli import forecast
run, output = sys.argv[1:]
forecast(f"{run}/input.nc", run=run)
started = time.perf_counter()
forecast(f"{run}/input.nc", run=run, lead="6h-72h", grid=0.25, output=output)
print(time.perf_counter() - started)
"""


def _released(folders: Folders, command: Command) -> Command:
    if not (tree := folders.scratch / "released").exists():
        tree.mkdir()
        archive = subprocess.run(["git", "archive", _COMMIT, "dco_cli"], check=True, capture_output=True).stdout
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
    return ["env", "-C", tree, f"PYTHONPATH={tree}", *command]


def _size(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def _versions(folders: Folders) -> dict[str, Callable[[Command], Command]]:
    """By the name of its work folder, what makes a command of each version."""
    return {"new": list, "old": partial(_released, folders)}


def upper_rows(folders: Folders) -> Iterator[Row]:
    """Training to a peer's score, and a forecast on a fine grid by the very same run."""
    work, (files, (val_from, test_from), _) = folders.scratch / "work", TASKS["upper"]
    split = ("--val-from", val_from, "--test-from", test_from, "--workdir", work)
    process(_released(folders, dco("prepare", *(folders.data / file for file in files), *split)), 1)

    def first_to_pass(name: str, budgets: Sequence[Command], version: Callable[[Command], Command]) -> Timing:
        for budget in budgets:
            timing = process(version(dco("train", *budget, "--name", name, "--overwrite", "--workdir", work)), 1)
            targets = dco_cli.inspect(work / "runs" / name)["targets"]
            if all(target["validation_rmse"] <= _ANEMOI_RMSE[target["name"]] for target in targets):
                return timing
        raise RuntimeError(f"No budget reached {_ANEMOI_RMSE}: {targets}")

    peer = first_to_pass("old", _RELEASED_BUDGETS, partial(_released, folders))
    ours = first_to_pass("new", _OUR_BUDGETS, list)
    yield Row("`dco train` to anemoi's best validation scores on `upper`", ours, _NAME, peer)

    script = python("-c", _TIMED_FORECAST, work / "runs/old", folders.scratch / "out.nc")
    ours, peer = (
        one._replace(seconds=float(one.printed)) for one in (process(script, 2), process(_released(folders, script), 1))
    )
    yield Row("`dco_cli.forecast`, 12 leads at 0.25 degrees", ours, _NAME, peer)


def simulated_rows(folders: Folders) -> Iterator[Row]:
    """Scores and disk space, with a year of the 54 inputs."""
    timings: list[Timing] = []
    for name, version in _versions(folders).items():
        work = ("--workdir", folders.scratch / name)
        (config := folders.scratch / "same.toml").write_text("[model]\nwidth = 64\ndepth = 6\nmirror = false\n")
        process(version(dco("prepare", "--url", folders.archive, "--years", simulated.YEAR, *work)), 1)
        process(version(dco("train", "--lead", "3h-12h", "--steps", 1, "--config", config, *work)), 1)
        timings.append(process(version(dco("evaluate", "--split", "val", *work)), 1))
    sizes = " against ".join(f"{_size(folders.scratch / name / 'data') / 1e9:.2f} GB" for name in ("new", "old"))
    yield Row(f"`dco evaluate`, 54 inputs and 4 leads; on disk {sizes}", timings[0], _NAME, timings[1])


def fine_rows(folders: Folders) -> Iterator[Row]:
    """A few steps on GFS fields that are interpolated to 0.25 degrees."""
    fields = xr.merge(
        [xr.load_dataset(file).reset_coords(drop=True) for file in (folders.data / "gfs-2021/1.40625deg").glob("*.nc")],
        join="inner",
    )
    coarse = fields.isel(time=slice(-20, None))
    lat, lon = (name for name in coarse["t2m"].dims if name != "time")
    fine = coarse.interp(
        {lat: np.linspace(-90, 90, 721), lon: np.arange(1440) / 4}, kwargs={"fill_value": "extrapolate"}
    )
    fine.astype("f4").to_netcdf(path := folders.scratch / "fine.nc")
    timings = []
    for name, version in _versions(folders).items():
        work = ("--workdir", folders.scratch / name)
        (config := folders.scratch / "same.toml").write_text("[model]\nwidth = 64\ndepth = 6\n")
        process(version(dco("prepare", path, "--scale", "native", *work)), 1)
        timings.append(process(version(dco("train", "--steps", 2, "--config", config, *work)), 1))
    yield Row("`dco train`, 2 steps of 3 channels at 0.25 degrees", timings[0], _NAME, timings[1])
