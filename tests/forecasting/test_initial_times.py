from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest

import dco_cli
from dco_cli import DcoError
from tests.weather import weather

INPUT = weather(periods=9, start="2020-03-01")  # to the midnight that starts 3 March
TIMES = INPUT.time


@pytest.fixture(scope="module")
def model(run):
    return dco_cli.load(run)


@pytest.mark.parametrize(
    ("time", "positions"),
    [
        ("2020-03-01t06z", [1]),
        (date(2020, 3, 2), [4]),
        (datetime(2020, 3, 2, 6), [5]),
        (pd.Timestamp("2020-03-02T07:00+01:00"), [5]),
        (np.datetime64("2020-03-02T06"), [5]),
        (TIMES.values[3], [3]),
        (TIMES[-1], [8]),
        (TIMES[-3:], [6, 7, 8]),
        (TIMES.values[2:4], [2, 3]),
        (INPUT.indexes["time"][[1, 5]], [1, 5]),
        (TIMES.to_series()[7:].dt.tz_localize("UTC"), [7, 8]),
        (["2020-03-02", TIMES[1], date(2020, 3, 2), np.datetime64("2020-03-03")], [1, 4, 8]),
        (slice("2020-03-01T12", "2020-03-02T00"), [2, 3, 4]),
        (slice("2020-03-02", None), [4, 5, 6, 7, 8]),
        (slice("2020-03-01"), [1, 2, 3]),
        (slice(date(2020, 3, 2), date(2020, 3, 2)), [4, 5, 6, 7]),
        (slice(None, datetime(2020, 3, 2)), [1, 2, 3, 4]),
        (slice(TIMES[3], TIMES[4]), [3, 4]),
        (slice(None), [1, 2, 3, 4, 5, 6, 7, 8]),
    ],
)
def test_each_form_of_time_gives_its_initial_times(model, time, positions):
    np.testing.assert_array_equal(model.forecast(INPUT, time=time).time, TIMES[positions])


def test_a_slice_passes_over_a_gap_and_a_list_names_it(model):
    gappy = INPUT.drop_isel(time=3)
    np.testing.assert_array_equal(model.forecast(gappy, time=slice(TIMES[2], TIMES[5])).time, TIMES[[2, 5]])
    message = "lacks z500, t850 at 2020-03-01T18:00. There can be no forecast from 2020-03-01T18:00, 2020-03-02T00:00."
    with pytest.raises(DcoError, match=message):
        model.forecast(gappy, time=TIMES[2:6])


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ([], "lists no times"),
        (["2020-03-02", "latest"], "'latest' is not a date"),
        (np.arange(2), "'0' is not a date"),
        (pd.NaT, "`time` takes"),
        (np.array(["NaT"], "datetime64[s]"), "not a date"),
        (slice(-3, None), "'-3' is not a date"),
        (slice(TIMES[:2], None), "array of 2 values"),
        (slice("2020-03-01", "2020-03-02", 2), "takes no step"),
        (slice("2020-03-02", "2020-03-01"), "ends before it starts"),
        (slice("2021-01-01", None), "no forecast from 2021-01-01T00:00.* Complete times run"),
        (slice(None, "2019-01-01T00"), "no forecast from 2019-01-01T00:00.* Complete times run"),
    ],
)
def test_an_unclear_time_is_refused_with_its_cause(model, time, message):
    with pytest.raises(DcoError, match=message):
        model.forecast(INPUT, time=time)
