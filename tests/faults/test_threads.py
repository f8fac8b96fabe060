"""The library, called from several threads at once."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import torch
import xarray as xr

import dco_cli
from tests.training.helpers import same_weights, train
from tests.weather import weather

FORECASTS = """
import sys
from concurrent.futures import ThreadPoolExecutor

import dco_cli


def forecast(number):
    dco_cli.forecast("input.nc", run=sys.argv[1], time="all", like="input.nc", output=f"{number}.nc")
    dco_cli.inspect(f"{number}.nc")


with ThreadPoolExecutor(4) as pool:
    list(pool.map(forecast, range(40)))
"""


def test_four_threads_write_the_forecasts_that_one_does(run):
    """In a process of its own, since the NetCDF library would take the tests down with it."""
    weather(periods=4).to_netcdf("input.nc")
    done = subprocess.run([sys.executable, "-c", FORECASTS, run], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    alone = dco_cli.forecast("input.nc", run=run, time="all")
    for number in range(40):
        xr.testing.assert_allclose(xr.load_dataset(f"{number}.nc", decode_timedelta=True), alone)


def test_two_threads_train_the_runs_that_they_would_alone_and_leave_the_callers_random_numbers():
    dco_cli.prepare(weather(), scale="native")
    alone = [train(seed=seed) for seed in (0, 1)]
    generator = torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(lambda seed: train(seed=seed), (0, 1)))
    assert all(map(same_weights, alone, together))
    assert torch.equal(torch.get_rng_state(), generator)
