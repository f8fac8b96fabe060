"""Lead times from zero, and between a run's steps."""

import numpy as np
import pytest

import dco_cli
from dco_cli import DcoError
from tests.training.helpers import train
from tests.weather import weather

INPUT = weather(periods=3, start="2020-03-01")


def test_a_lead_of_zero_is_the_input_and_only_the_leads_between_steps_are_marked(run):
    forecast = dco_cli.forecast(INPUT, run=run, lead="0h,4h-12h").isel(time=0)
    np.testing.assert_allclose(forecast.z500[0], INPUT.z500[-1], rtol=1e-6)
    assert forecast.interpolated.values.tolist() == [0, 1, 1, 0]
    assert "interpolated" not in dco_cli.forecast(INPUT, run=run, lead=["0h", "12h"]).coords
    np.testing.assert_array_equal(forecast.z500[-1], dco_cli.forecast(INPUT, run=run).z500[0, 0])


@pytest.mark.parametrize(("step", "share_left"), [("3h", 0.5), ("6h", 0.65)])
def test_the_hours_between_steps_follow_a_diurnal_cycle_that_a_straight_line_cuts_off(step, share_left):
    hourly = weather(periods=24 * 60, step="1h")[["t850"]]
    solar_time = 2 * np.pi * (hourly.time.dt.hour / 24 + hourly.longitude / 360)
    hourly["t850"] = (0 * hourly.t850 + 280 + 5 * np.cos(solar_time - 1)).assign_attrs(units="K")
    dco_cli.prepare(hourly, scale="native", step=step)
    forecast = dco_cli.forecast(hourly, run=train(steps=1), time="2020-04-15T06", lead="0h,1h-12h").t850.isel(time=0)
    truth = hourly.t850.sel(time=forecast.valid_time).values

    def bulge(values):
        """How far the hours lie from straight lines between the steps."""
        hours = forecast.copy(data=values)
        return values - hours[:: int(step[0])].interp(prediction_timedelta=hours.prediction_timedelta).values

    assert np.std(bulge(forecast.values) - bulge(truth)) < share_left * np.std(bulge(truth))


def test_a_target_that_is_no_input_has_no_value_before_the_first_step():
    dco_cli.prepare(weather(), scale="native", inputs="z500", targets="z500,t850")
    run = train(steps=1)
    with pytest.raises(DcoError, match=r"t850 is not among the inputs .* no value before 6h"):
        dco_cli.forecast(INPUT, run=run, lead="3h")
    assert dco_cli.forecast(INPUT, run=run, lead="3h", variables="z500").z500.notnull().all()
    assert dco_cli.forecast(INPUT, run=run, lead="9h").t850.notnull().all()


def test_zero_is_no_lead_to_train_and_no_step_of_a_range(run):
    with pytest.raises(DcoError, match="not a duration"):
        dco_cli.train(lead="0h", workdir=run.parent.parent)
    with pytest.raises(DcoError, match="write 0h,1h-48h"):
        dco_cli.forecast(INPUT, run=run, lead="0h-48h")
