"""Data sets and runs of every released format must open whole, and go on giving the same forecast."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import dco_cli
from dco_cli.data.dataset import DataSet
from dco_cli.manifests import FORMAT_VERSION
from dco_cli.runs import Run
from tests.weather import weather


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request):
    return Path(shutil.copytree(Path(__file__).parent / f"stored/format-{request.param}", "dco-work"))


def test_a_stored_data_set_holds_its_weather_and_can_be_trained_on(stored):
    np.testing.assert_allclose(DataSet.find().read(["t850"])[:, 0], weather(periods=40).t850, rtol=1e-6)
    assert Run(dco_cli.train(steps=2)).manifest.steps_done == 2


def test_a_stored_run_gives_the_forecast_and_the_scores_that_it_gave(stored):
    run = Run.find()
    xr.testing.assert_allclose(
        dco_cli.forecast(run.path / "input.nc", grid="15deg", device="cpu"),
        xr.load_dataset(stored / "forecast.nc"),
        rtol=1e-5,
    )
    rmse = dco_cli.evaluate(split="val", device="cpu").rmse.sel(model=run.name)[0]
    np.testing.assert_allclose(rmse, list(run.best.rmse.values()), rtol=1e-3)
