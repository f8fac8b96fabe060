import re
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.geometry.grid import Grid
from dco_cli.models.schedule import Pass, plan_rollout
from dco_cli.storage.manifests import RunManifest
from dco_cli.times import parse_leads
from tests.conftest import REGULARISED
from tests.weather import weather

INPUT = weather(periods=3, start="2020-04-01")


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leads")
    dco_cli.prepare(weather(periods=150), scale="native", workdir=folder)
    return dco_cli.train(lead="6h,12h,24h", steps=400, config=REGULARISED, device="cpu", workdir=folder)


def hours(*counts):
    return [timedelta(hours=count) for count in counts]


@pytest.mark.parametrize(
    "text", ["6h,12h,18h", "18H, 360min ,12h,6h,", "6h-18h", "6h-12h,0.75d", ["6h", *hours(12, 18)]]
)
def test_leads_are_read_as_people_type_them(text):
    assert parse_leads(text) == hours(6, 12, 18)


@pytest.mark.parametrize(
    ("text", "message"),
    [("6,12h", "unit"), ("-6h", "unit"), (",", "unit"), ("6h-9h", "multiple"), ("1min-999999d", "limit")],
)
def test_unclear_leads_are_refused(text, message):
    with pytest.raises(DcoError, match=message):
        parse_leads(text)


def test_one_run_tells_its_leads_apart_and_steps_beyond_them(several):
    assert dco_cli.forecast(INPUT, run=several).prediction_timedelta.values.tolist() == hours(6, 12, 24)
    out = dco_cli.forecast(INPUT, run=several, lead="6h-2d").isel(time=0)
    truth = weather(times=out.valid_time.values).z500.values
    errors, persisted = (np.std(maps - truth, (1, 2)) for maps in (out.z500.values, INPUT.z500.values[-1]))
    assert (errors < 0.4 * persisted).all()


def test_a_rollout_is_forecasting_from_the_runs_own_output(several):
    own = dco_cli.forecast(INPUT, run=several, lead="6h,12h").isel(time=0, drop=True)
    own = own.swap_dims(prediction_timedelta="valid_time").drop_vars("prediction_timedelta").rename(valid_time="time")
    by_hand = dco_cli.forecast(own, run=several, lead="24h", grid=10)
    np.testing.assert_allclose(dco_cli.forecast(INPUT, run=several, lead="36h", grid=10).z500, by_hand.z500, rtol=1e-6)


def test_a_leads_forecast_does_not_depend_on_which_others_are_asked_for(several):
    whole, one = (dco_cli.forecast(INPUT, run=several, lead=lead, time="all") for lead in ("6h-2d", "42h"))
    xr.testing.assert_allclose(whole.sel(prediction_timedelta=one.prediction_timedelta), one)


def test_a_rollout_takes_the_fewest_passes_and_only_the_times_that_it_needs(several):
    task = RunManifest.load(several).spec.task.model_copy(update={"leads": hours(6, 18, 24)})
    assert plan_rollout(task, hours(48), "").passes == [Pass(0, 3, None), Pass(0, 4, None), Pass(4, 8, lead_index=0)]


def test_a_lead_that_cannot_be_reached_is_refused_with_the_reason(several, run):
    for path, lead, message in (
        (run, "24h", "two states 6h apart"),
        (several, "9999d", "limit"),
    ):
        with pytest.raises(DcoError, match=message):
            dco_cli.forecast(INPUT, run=path, lead=lead)
    dco_cli.prepare(weather(), scale="native", inputs="z500,t850", targets="z500")
    with pytest.raises(DcoError, match="does not predict t850"):
        dco_cli.forecast(INPUT, run=dco_cli.train(steps=1), lead="12h")


def test_a_rollout_does_not_pile_up_the_offset_of_a_finer_truth():
    warmer = weather(Grid.regular(11.25))
    warmer["t850"] += 2
    dco_cli.prepare(warmer, scale="native", name="fine")
    dco_cli.prepare(weather(), scale="native")
    out = dco_cli.forecast(INPUT, run=dco_cli.train(truth="fine", steps=1), lead="6h-30h").t850
    np.testing.assert_allclose(out.mean(["latitude", "longitude"]) - INPUT.t850[-1].mean(), 2, atol=0.8)


def test_more_leads_than_memory_would_hold_are_refused_at_once(several):
    with pytest.raises(DcoError, match="fewer at once"):
        dco_cli.forecast(INPUT, run=several, lead="6h-125d", grid=0.2)


def test_files_hold_every_lead(several):
    options = {"run": several, "time": "all", "points": pd.DataFrame({"lat": [1, 2], "lon": [3, 4]})}
    table, whole = pd.read_csv(dco_cli.forecast(INPUT, output="o.csv", **options)), dco_cli.forecast(INPUT, **options)
    assert table.lead_hours.tolist() == [6, 6, 12, 12, 24, 24] * 2
    np.testing.assert_allclose(table.z500, whole.z500.values.ravel(), rtol=1e-6)
    xr.testing.assert_allclose(xr.load_dataset(dco_cli.forecast(INPUT, output="o.nc", **options)), whole)


def test_scores_by_lead_are_those_of_the_forecasts_and_are_shown_and_drawn(several, dco):
    workdir, test_period = several.parent.parent, weather(periods=150).isel(time=slice(120, None))
    scores = dco_cli.evaluate(lead="6h,4d", workdir=workdir).sel(channel="z500")
    assert scores.windows.values.tolist() == [28, 13] and scores.rmse.sel(model="linear regression").isnull()[1]
    out = dco_cli.forecast(test_period, run=several, lead="4d", time="all").z500[:13, 0]
    squares = (out - test_period.z500.values[17:]) ** 2
    expected = np.sqrt(squares.weighted(np.cos(np.deg2rad(out.latitude))).mean())
    assert scores.rmse.sel(model=several.name)[1] == pytest.approx(expected.item(), rel=1e-4)
    printed = dco("evaluate", "--workdir", workdir).out
    assert printed.count("rmse_per_forecast  ") == 1 and re.search(r"^z500 +m2 s-2 +24h +persistence", printed, re.M)
    assert "lead (hours)" in dco_cli.plot(kind="leads", output="leads.svg", workdir=workdir).read_text()
