"""Past each stated limit, in a process that may grow by little: a refusal must come before the work."""

import json
import os
import resource
import shutil
from pathlib import Path

import netCDF4
import numpy as np
import psutil
import pytest
import xarray as xr

from tests.faults.processes import Command, assert_refused, succeed


def cap():
    limit = psutil.Process().memory_info().vms + 2**30
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def unwritten_grid(rows):
    """A small file that declares a large field."""
    coords = {"time": np.arange(20).astype("M8[D]"), "lat": np.linspace(-90, 90, rows)}
    xr.Dataset(coords=coords | {"lon": np.arange(2 * rows) * 180 / rows}).to_netcdf("huge.nc")

    with netCDF4.Dataset("huge.nc", "a") as file:
        file.createVariable("t850", "f4", ("time", "lat", "lon"), chunksizes=(1, 100, 100))


def sparse_file(name):
    Path(name).touch()
    os.truncate(name, 5 * 10**9)


def config(text):
    return lambda: Path("big.toml").write_text(text)


TRAIN, FORECAST = "train --data globe --device cpu --config big.toml", "forecast in.nc --run globe"
CASES = [
    ("prepare huge.nc", lambda: unwritten_grid(30_000), "past the limit of 1,000,000,000"),
    ("prepare huge.nc --scale native", lambda: unwritten_grid(10_000), "limit of 30,000,000"),
    (f"{FORECAST} --like huge.nc", lambda: unwritten_grid(10_000), "limit of 30,000,000"),
    (f"{FORECAST} --grid 0.01", None, "limit of 30,000,000"),
    (f"{FORECAST} --points p.csv", lambda: Path("p.csv").write_text("lat,lon\n" + "1,2\n" * 10_000_100), "10,000,000"),
    (f"{FORECAST} --points p.csv", lambda: sparse_file("p.csv"), "past the limit of 1.0 GB"),
    (f"{FORECAST} --lead 12h-99999d", None, "limit of 500 leads"),
    (TRAIN, lambda: sparse_file("big.toml"), "past the limit of 1.0 MB"),
    (TRAIN, config("[model]\nwidth = 4097"), "less than or equal to 4096"),
    (TRAIN, config("[model]\nwidth = 4096\ndepth = 64"), "limit of 500,000,000"),
    (TRAIN, config("[model]\nname = 'deeponet'\nwidth = 4096\ndepth = 64"), "limit of 500,000,000"),
    (TRAIN, config("[training]\nbatch_size = 4097"), "less than or equal to 4096"),
    ("features --imfs 13", None, "from 0 to 12"),
    ("reproduce --seeds 101", None, "from 1 to 100"),
]


@pytest.mark.parametrize(("line", "make", "message"), CASES, ids=[case[2] for case in CASES])
def test_input_past_a_limit_is_refused_within_a_cap_on_memory(home, line, make, message):
    if make:
        make()
    assert_refused(Command(f"{line} --workdir {home}", cap).finish(), message)


def test_a_run_that_claims_a_huge_network_is_refused_and_a_true_one_fits_the_same_cap(run):
    succeed(f"forecast {run}/input.nc --run {run} --device cpu", cap)
    shutil.copytree(run, "theirs")
    manifest = json.loads((run / "manifest.json").read_text())
    manifest["spec"]["operator"]["arguments"] |= {"width": 4096, "depth": 64, "blocks": ["wide"] * 64}
    Path("theirs/manifest.json").write_text(json.dumps(manifest))
    assert_refused(Command(f"forecast {run}/input.nc --run theirs", cap).finish(), "not this run's")


def cap_on_a_laptop():
    cap()
    memory = psutil.virtual_memory()._replace(total=8e9)
    psutil.virtual_memory = lambda: memory


@pytest.mark.parametrize(("batch_size", "message"), [(4096, "and the machine has 8.0 GB"), (400, "ran out of memory")])
def test_a_step_too_large_for_the_machine_or_the_cap_ends_in_a_message(home, batch_size, message):
    Path("big.toml").write_text(f"[model]\nwidth = 256\n[training]\nbatch_size = {batch_size}\nsteps = 1")
    line = f"train --data {home}/data/globe --device cpu --config big.toml"
    assert_refused(Command(line, cap_on_a_laptop).finish(), message)
