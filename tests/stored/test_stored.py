"""Data sets, runs and studies of every released format must open whole, and go on giving the same forecasts."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dco_cli
from dco_cli.data.dataset import DataSet
from dco_cli.manifests import RunManifest
from dco_cli.runs import Run
from tests.stored.make_golden_1 import STUDY
from tests.weather import weather

HERE = Path(__file__).parent
GOLDEN = HERE / "golden-1"
OPTIONS = json.loads((GOLDEN / "forecasts/options.json").read_text())
FINISHED = [name for name in OPTIONS if name != "unfinished"]


@pytest.fixture
def waves():
    return Path(shutil.copytree(HERE / "format-1", "dco-work"))


@pytest.fixture
def golden():
    return Path(shutil.copytree(GOLDEN / "work", "dco-work"))


def assert_gives_its_forecast(run, tolerance=1e-4):
    """`tolerance` is a share of each field's standard deviation."""
    forecast = dco_cli.forecast(run / "input.nc", run=run, device="cpu", **OPTIONS[run.name])
    released = xr.load_dataset(GOLDEN / f"forecasts/{run.name}.nc", decode_timedelta=True)
    assert list(forecast.data_vars) == list(released.data_vars)
    for name, expected in released.data_vars.items():
        xr.testing.assert_allclose(forecast[name], expected, rtol=1e-6, atol=tolerance * float(expected.std()))


def test_a_stored_data_set_holds_its_weather_and_can_be_trained_on(waves):
    np.testing.assert_allclose(DataSet.find().read(["t850"])[:, 0], weather(periods=40).t850, rtol=1e-6)
    assert Run(dco_cli.train(steps=2)).manifest.steps_done == 2


def test_a_stored_run_gives_the_forecast_and_the_scores_that_it_gave(waves):
    run = Run.find()
    xr.testing.assert_allclose(
        dco_cli.forecast(run.path / "input.nc", grid="15deg", device="cpu"),
        xr.load_dataset(waves / "forecast.nc"),
        rtol=1e-5,
    )
    rmse = dco_cli.evaluate(split="val", device="cpu").rmse.sel(model=run.name)[0]
    np.testing.assert_allclose(rmse, list(run.best.rmse.values()), rtol=1e-3)


@pytest.mark.parametrize("name", FINISHED)
def test_every_kind_of_run_gives_the_forecast_that_it_gave(name):
    assert_gives_its_forecast(GOLDEN / "work/runs" / name)


def test_an_unfinished_run_ends_as_it_would_have(golden):
    run = dco_cli.train(name="unfinished", resume=True, device="cpu")
    assert RunManifest.load(run).steps_done == 20
    assert_gives_its_forecast(run, tolerance=1e-2)  # another processor rounds the last ten steps otherwise


@pytest.mark.parametrize("name", ["globe", "fine", "plain", "region", "unknown"])
def test_data_prepared_again_is_the_data_that_the_runs_were_trained_on(name):
    again = dco_cli.prepare(GOLDEN / f"sources/{name}.nc", scale="native")
    assert dco_cli.inspect(again)["fingerprint"] == dco_cli.inspect(GOLDEN / "work/data" / name)["fingerprint"]


def test_a_stored_feature_cache_is_used_and_a_stored_run_can_be_fine_tuned(golden):
    (cache,) = (golden / "data/region/features").iterdir()
    written = (cache / "imfs.npy").stat().st_mtime_ns
    run = dco_cli.train("region", init="region", steps=2, device="cpu")
    assert RunManifest.load(run).init == "region"
    assert (cache / "imfs.npy").stat().st_mtime_ns == written


def test_a_stored_study_keeps_its_results_and_scores_a_run_that_it_had_only_trained(golden):
    study = golden / "studies/study"
    released = pd.read_csv(study / "results.csv")
    for lost in ("results.csv", "report.html", "results/dco-default-6h-seed0.json"):
        (study / lost).unlink()
    assert dco_cli.reproduce(**STUDY, minutes=0.1, name="study", device="cpu").exists()
    pd.testing.assert_frame_equal(pd.read_csv(study / "results.csv"), released, rtol=1e-3)
