"""Input that the run cannot know, and forecasts that are no longer weather."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from safetensors.torch import load_file, save_file

import dco_cli
from dco_cli import DcoError
from tests.training.helpers import train
from tests.weather import REGION, weather

NOW = weather(periods=2)


@pytest.fixture
def drifting():
    """A run that adds the same 8 K to t850 at every step."""
    run = train(dco_cli.prepare(weather(periods=120), scale="native"), steps=1, name="drifting")
    weights = load_file(run / "weights.safetensors")
    weights["operator.networks.0.head.weight"][:] = 0
    weights["operator.networks.0.head.bias"][-2:] = 1
    weights["normalisation.output_scales"][0, :, 0] = weights["normalisation.output_scales"].new_tensor([0, 8])
    save_file(weights, run / "weights.safetensors")
    return run


def test_a_rollout_that_leaves_the_plausible_range_is_not_written_and_the_leads_before_it_are(dco, drifting):
    # t850 reaches about 286 K in training, with a standard deviation of 5: 2 of those on lies 296.
    NOW.to_netcdf("now.nc")
    message = dco("forecast", "now.nc", "--lead", "6h-10d", "-o", "out.nc", fails=True).err
    assert "left the plausible range at a lead of 12h: t850" in message and "shorter than 12h" in message
    assert not Path("out.nc").exists()
    np.testing.assert_allclose(dco_cli.forecast(NOW, lead="6h").t850.squeeze(), NOW.t850[1] + 8, atol=0.01)


def test_nor_is_it_stepped_from_or_scored_or_queried_where_it_still_looks_sound(drifting):
    with pytest.raises(DcoError, match="at a lead of 12h"):
        dco_cli.forecast(NOW, lead="2d")
    with pytest.raises(DcoError, match="at a lead of 12h"):
        dco_cli.forecast(NOW, lead="12h", points=pd.DataFrame({"lat": [-80], "lon": [0]}))
    with pytest.raises(DcoError, match="left the plausible range"):
        dco_cli.evaluate(lead="1d")
    with pytest.raises(DcoError, match="left the plausible range"):
        dco_cli.plot(lead="1d")


def test_a_storm_far_deeper_than_any_in_training_is_still_forecast(drifting):
    stormy = NOW.copy(deep=True)
    stormy.z500[:, 5, 3] -= 6000
    assert dco_cli.forecast(stormy).z500.min() < weather().z500.min() - 3000


@pytest.mark.parametrize("start", ["2020-02-20", "2020-08-20"])
def test_another_levels_temperature_under_the_same_name_is_refused_in_any_season(start):
    dco_cli.prepare((weather().t850 + 8).rename("t"), scale="native")
    with pytest.raises(DcoError, match=r"input's t at .* far outside the run's training range.* same level"):
        dco_cli.forecast(weather(periods=2, start=start).t850.rename("t"), run=train(steps=1))


def test_850_hpa_does_not_pass_for_the_surface(real_data):
    surface, aloft = (
        xr.load_dataarray(real_data / f"gfs-2021/5.625deg/{name}.nc").reset_coords(drop=True).drop_attrs().rename("t")
        for name in ("t2m", "t850")
    )
    run = train(dco_cli.prepare(surface), steps=1)
    assert dco_cli.forecast(surface, run=run, time="all").sizes["time"] > 100
    for time in ("2021-03-10T12", "latest"):
        with pytest.raises(DcoError, match="far outside the run's training range"):
            dco_cli.forecast(aloft, run=run, time=time)


def test_one_absurd_value_of_an_unknown_variable_is_refused():
    fields = weather().t850.rename("other")
    run = train(dco_cli.prepare(fields, scale="native"), steps=1)
    fields[-1, 0, 0] = 2000
    with pytest.raises(DcoError, match="its greatest value is 2000"):
        dco_cli.forecast(fields, run=run)


def test_an_unseen_season_is_named_in_the_message_and_in_every_kind_of_file(dco, home):
    summer = weather(REGION, periods=2, start="2020-07-01")
    summer["t850"] += 15
    summer.to_netcdf("summer.nc")
    Path("points.csv").write_text("lat,lon\n50,0\n")
    words = ("forecast", "summer.nc", "--run", home / "runs/region")
    told = "never saw the season of 2020-07-01T06:00: it was trained on 20 Feb to 2 Mar"
    for name in ("out.nc", "out.zarr"):
        assert told in dco(*words, "-o", name).err
        assert told in xr.open_dataset(name, decode_timedelta=True).caveat
    assert told in pd.read_csv(io.StringIO(dco(*words, "--points", "points.csv").out)).caveat[0]


@pytest.mark.parametrize("start", ["2020-03-25", "2023-01-25"])
def test_a_date_within_a_month_of_the_training_season_in_any_year_gets_no_caveat(run, caplog, start):
    assert "caveat" not in dco_cli.forecast(weather(periods=2, start=start), run=run).attrs
    assert "season" not in caplog.text


def test_a_season_between_two_winters_of_training_is_unseen():
    winters = np.concatenate([pd.date_range(f"{year}-12-20", periods=80, freq="6h") for year in (2018, 2019, 2020)])
    run = train(dco_cli.prepare(weather(times=winters), scale="native"), steps=1)
    assert dco_cli.inspect(run)["seasons"] == "20 Dec to 8 Jan"
    assert "never saw the season" in dco_cli.forecast(weather(periods=2, start="2019-06-01"), run=run).caveat
