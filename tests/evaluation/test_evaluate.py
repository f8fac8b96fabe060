import json
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import scores as reference
import xarray as xr
from scipy.signal import lfilter
from scipy.spatial.distance import cosine

import dco_cli
from dco_cli import DcoError
from dco_cli.data.dataset import DataSet
from dco_cli.evaluation.bootstrap import rmse_difference
from dco_cli.evaluation.climatology import Climatology
from dco_cli.evaluation.regression import LocalRegression
from dco_cli.evaluation.verification import Verification
from dco_cli.geometry.grid import Grid
from tests.conftest import SMALL
from tests.training.helpers import train
from tests.weather import GLOBE, weather


@pytest.mark.parametrize("model", ["globe", "persistence"])
def test_scores_match_the_scores_package(home, run, model):
    fields = weather().t850
    initial = fields.time[49:58]
    truth = fields.sel(time=initial + np.timedelta64(12, "h")).assign_coords(time=initial.values)
    forecast = fields.sel(time=initial)
    if model == "globe":
        forecast = dco_cli.forecast(weather(), run=run, time="all").t850.sel(time=initial.values).squeeze(drop=True)
    forecast, truth = (array.astype(float).assign_coords(time=initial.values) for array in (forecast, truth))
    weights = reference.functions.create_latitude_weights(fields.latitude)
    climate = fields[:42].groupby("time.hour").mean().sel(hour=(initial.dt.hour + 12) % 24).values
    area = weights.broadcast_like(truth[0]).values.ravel()
    anomalies = zip((forecast - climate).values.reshape(9, -1), (truth - climate).values.reshape(9, -1), strict=True)
    expected = {
        "rmse": reference.continuous.rmse(forecast, truth, weights=weights),
        "rmse_per_forecast": reference.continuous.rmse(forecast, truth, weights=weights, preserve_dims=["time"]).mean(),
        "normalised_mse": reference.continuous.mse(forecast, truth, weights=weights) / fields[:42].var(),
        "bias": reference.continuous.additive_bias(forecast, truth, weights=weights),
        "acc": np.mean([1 - cosine(ours, theirs, area) for ours, theirs in anomalies]),
    }
    ours = dco_cli.evaluate(run, workdir=home).sel(model=model, channel="t850").squeeze()
    for key, value in expected.items():
        assert float(ours[key]) == pytest.approx(float(value), rel=1e-4, abs=1e-5), key


def test_every_score_carries_its_definition_units_grid_period_and_count(home, run, dco):
    report = json.loads(dco("evaluate", run, "--json", "--workdir", home).out)
    assert (report["origin"], report["split"]) == ("Simulated waves", "test") and "8x16" in report["grid"]
    assert "root last" in report["definitions"]["rmse"] and "root first" in report["definitions"]["rmse_per_forecast"]
    assert {row["model"] for row in report["scores"]} == {"globe", "persistence", "climatology", "linear regression"}
    first = report["scores"][0]
    assert (first["units"], first["windows"], first["lead"]) == ("m2 s-2", 9, "12h")
    assert first["valid_times"] == "2020-03-03T18:00 to 2020-03-05T18:00"


def test_the_climatology_of_a_long_series_follows_the_hour_and_the_season():
    times = pd.date_range("2001", "2004", freq="12h")
    cycle = xr.DataArray(np.cos(2 * np.pi * times.day_of_year / 365.25) * (2 + times.hour / 6), {"time": times})
    data = DataSet(dco_cli.prepare((cycle + 0 * weather().orography).to_dataset(name="x"), scale="native"))
    climatology = Climatology.of(data, ["x"], np.datetime64("2003"))
    np.testing.assert_allclose(climatology(data.times[-300:])[:, 0, 0], cycle[-300:], atol=0.06)


def seasonal(val_from, test_from, end):
    """A season of 10 K and red noise of 3 K, whose correlation from one day to the next is 0.5."""
    times, random = pd.date_range("2001-01-01", end), np.random.default_rng(0)
    noise = lfilter([0.75**0.5], [1, -0.5], random.normal(size=(len(times), *GLOBE.shape)), axis=0)
    season = -10 * np.cos(2 * np.pi * times.day_of_year.values / 365.25)[:, None, None]
    fields = weather(times=times)[["t850"]]
    fields.t850[:] = 275 + season + 3 * noise
    return train(dco_cli.prepare(fields, scale="native", val_from=val_from, test_from=test_from), steps=1)


@pytest.mark.parametrize(
    "dates", [("2001-11-15", "2001-12-01", "2002-03-01"), ("2001-07-01", "2002-01-01", "2002-07-01")]
)
def test_the_climatology_of_less_than_a_year_has_the_season_that_it_shows(dates):
    scores = dco_cli.evaluate(seasonal(*dates)).squeeze()
    assert float(scores.rmse.sel(model="climatology")) == pytest.approx(3, rel=0.05)
    assert float(scores.acc.sel(model="persistence")) == pytest.approx(0.5, abs=0.04)
    assert "caveat" not in scores.attrs


def test_a_season_that_was_never_seen_gets_no_acc_and_no_wild_climatology(dco):
    run = seasonal("2001-05-01", "2001-08-01", "2001-10-01")
    report = json.loads(dco("evaluate", run, "--json").out)
    assert all(row["acc"] is None and row["rmse"] > 0 for row in report["scores"])
    assert "1 Jan to 30 Apr" in report["caveat"] and "no ACC" in dco("evaluate", run).out
    data = DataSet.find()
    climatology = Climatology.of(data, ["t850"], np.datetime64("2001-05-01"))
    np.testing.assert_allclose(*climatology(np.array(["2001-04-30", "2001-08-01"], "M8[s]")), atol=1e-4)


def test_the_linear_baseline_recovers_a_shift_across_the_date_line():
    first = np.random.default_rng(0).normal(size=GLOBE.shape)
    fields = weather(periods=200)[["t850"]]
    noise = np.random.default_rng(1).normal(size=(200, *GLOBE.shape))
    for index in range(200):
        first = 0.9 * np.roll(first, 2, 1) + 0.1 * noise[index]
        fields.t850[index] = 275 + 10 * first
    data, lead = DataSet(dco_cli.prepare(fields, scale="native")), timedelta(hours=6)
    windows = data.windows("test", lead)
    previous, current, later = (data.read(["t850"], positions) for positions in windows.positions.T)
    errors = LocalRegression(data, [lead])(previous, current, data.times[windows.current]) - later
    assert errors.std() == pytest.approx(1, rel=0.06)  # the noise alone is left


def test_the_linear_baseline_stays_sound_on_many_collinear_inputs():
    fields = weather(Grid.regular(11.25), periods=300)
    for index in range(30):
        fields[f"mix{index}x"] = (fields.z500 / 800 + np.sin(index) * fields.t850).drop_attrs()
    data, lead = DataSet(dco_cli.prepare(fields, scale="native", targets="z500,t850")), timedelta(hours=12)
    sums = Verification.of_period(data, data, "test", [lead]).score_baselines().sums
    assert (sums[lead, "linear regression"].rmse < 0.1 * sums[lead, "persistence"].rmse).all()


def test_fine_scores_stand_beside_interpolation_of_the_coarse_forecast(home, run):
    scores = dco_cli.evaluate(run, truth="fine", workdir=home)
    assert "16x32" in scores.attrs["grid"]
    rmse = scores.rmse.squeeze()
    assert (rmse.sel(model="globe") < rmse.sel(model="globe, interpolated")).all()
    with pytest.raises(DcoError, match="reaches outside"):
        dco_cli.evaluate("region", truth="fine", workdir=home)


def test_runs_are_scored_only_on_their_own_data(home, run):
    with pytest.raises(DcoError, match="different data"):
        dco_cli.evaluate(["globe", "region"], workdir=home)
    dco_cli.prepare(weather(periods=61), scale="native", name="globe")
    with pytest.raises(DcoError, match="fingerprint"):
        dco_cli.evaluate(run)


def test_several_runs_get_their_differences_and_their_own_leads(run):
    dco_cli.prepare(weather(), scale="native")
    others = [dco_cli.train(lead=lead, name=lead, steps=2, config=SMALL) for lead in ("12h", "6h")]
    scores = dco_cli.evaluate([run, *others]).sel(channel="z500")
    at_12h = scores.sel(lead="12h")
    gap = at_12h.sel(model="12h")
    assert gap.rmse_difference == pytest.approx(gap.rmse - at_12h.rmse.sel(model="globe"))
    assert 0 < gap.difference_low < gap.rmse_difference < gap.difference_high
    assert np.isnan(at_12h.rmse.sel(model="6h")) and scores.windows.values.tolist() == [10, 9]


@pytest.mark.parametrize("count", [26, 400])
def test_the_interval_of_two_equal_models_holds_zero_though_errors_persist(count):
    random = np.random.default_rng(0)
    noise = lfilter([1], [1, -0.6], random.normal(size=(2, count, 400)), axis=1)
    _, low, high = rmse_difference(*(10 + noise), per_day=8)
    assert 0.88 <= np.mean((low < 0) & (high > 0)) <= 0.99


def test_pairing_finds_a_small_steady_gap_under_large_shared_swings():
    squares = np.random.default_rng(0).uniform(1, 9, (50, 1))
    assert rmse_difference(1.02 * squares, squares, per_day=4)[1] > 0
