"""A run that is loaded once."""

import inspect
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.geometry.grid import Grid
from dco_cli.models.forecaster import Forecaster
from tests.training.helpers import train
from tests.weather import GLOBE, weather

INPUT = weather(periods=4)
PLACES = [
    {},
    {"grid": 10},
    {"grid": 15},
    {"like": weather(Grid.of(GLOBE.lat, GLOBE.lon - 180), periods=1)},
    {"points": [("Oslo", 59.9, 10.7)]},
    {"points": [("Tallinn", 59.9, 24.7)]},
    {"points": [("Reval", 59.9, 24.7)]},
]


@pytest.fixture
def model(run):
    return dco_cli.load(run, device="cpu")


def test_the_newest_run_is_loaded_and_says_what_it_needs_and_gives(home, run):
    model = dco_cli.load(workdir=home)
    assert isinstance(model, dco_cli.Model) and (model.name, model.path) == ("globe", run)
    assert model.inputs == model.targets == ("z500", "t850")
    assert (model.step, model.leads) == (timedelta(hours=6), (timedelta(hours=12),))
    assert all(words in repr(model) for words in ("'globe'", "z500, t850", "6h apart", "12h", "8x16"))
    with pytest.raises(AttributeError):
        model.leads = ()


def test_it_takes_the_options_of_forecast(model):
    of_function = dict(inspect.signature(dco_cli.forecast).parameters)
    for name in ("run", "device", "workdir"):
        del of_function[name]
    assert dict(inspect.signature(model.forecast).parameters) == of_function


def test_threads_that_share_it_get_the_forecasts_of_a_fresh_load(model, run):
    expected = [dco_cli.forecast(INPUT, run=run, device="cpu", **options) for options in PLACES]
    with ThreadPoolExecutor(4) as pool:
        shared = pool.map(lambda options: model.forecast(INPUT, **options), PLACES * 4)
    for ours, fresh in zip(shared, expected * 4, strict=True):
        xr.testing.assert_identical(ours, fresh)


@pytest.mark.parametrize("options", PLACES[:5])
def test_the_same_places_are_worked_out_once(model, monkeypatch, options):
    calls, queries = [], Forecaster.queries
    monkeypatch.setattr(Forecaster, "queries", lambda *arguments: calls.append(1) or queries(*arguments))
    model.forecast(INPUT, **options)
    assert len(calls) == (2 if options else 1)  # the run's own grid is always needed, to check the forecast
    calls.clear()
    dco_cli.forecast(INPUT, run=model, time="all", **options)
    assert not calls


def test_points_that_differ_in_elevation_alone_are_told_apart():
    fine = weather(Grid.regular(11.25))
    hills = np.random.default_rng(0).uniform(0, 2000, fine.orography.shape)
    fine["orography"] += hills
    fine["t850"] -= 0.0065 * hills
    run = train(dco_cli.prepare(weather(), scale="native"), truth=dco_cli.prepare(fine, scale="native"), steps=1)
    model, stations = dco_cli.load(run), [[{"lat": 10, "lon": 20, "elevation": height}] for height in (0, 3000)]
    low, high = (model.forecast(INPUT, points=points) for points in stations)
    assert low.t850.item() > high.t850.item() + 10
    xr.testing.assert_identical(high, dco_cli.forecast(INPUT, run=run, points=stations[1]))


def test_it_needs_its_folder_no_more_and_shares_no_values_between_forecasts(run):
    model = dco_cli.load(shutil.copytree(run, "copy"))
    assert model.path == Path("copy").absolute()
    shutil.rmtree("copy")
    first = model.forecast(INPUT)
    expected = first.copy(deep=True)
    first["t850"] -= 273.15
    xr.testing.assert_identical(model.forecast(INPUT), expected)
    assert dco_cli.forecast(INPUT, run=model, output="out.nc") == Path("out.nc")


def test_it_can_be_pickled_and_stands_for_its_run(model, home):
    xr.testing.assert_identical(pickle.loads(pickle.dumps(model)).forecast(INPUT), model.forecast(INPUT))
    assert "globe" in dco_cli.evaluate(model, workdir=home).model
    assert dco_cli.inspect(model)["kind"] == "run"


def test_a_device_that_it_is_not_on_is_refused(model, monkeypatch):
    dco_cli.forecast(INPUT, run=model, device="cpu")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    with pytest.raises(DcoError, match="loaded on cpu"):
        dco_cli.forecast(INPUT, run=model, device="cuda")
