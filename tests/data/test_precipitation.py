"""Precipitation: its periods, names and units, its regridding, and how it is learned and scored."""

import json
import shutil
import subprocess
from datetime import timedelta

import numpy as np
import pytest
import scores
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.data.dataset import DataSet
from dco_cli.data.series import open_series
from dco_cli.geometry.grid import Grid
from dco_cli.runs import Run
from tests.conftest import SMALL
from tests.data.test_series import read
from tests.grib_files import FIELD, message, ncep, over_hours, saved, surface
from tests.training.helpers import train
from tests.weather import GLOBE, weather

DRY_SHARE = 0.6


def rainy(grid=GLOBE, periods=240):
    """Showers that nothing foretells: dry with `DRY_SHARE`, and otherwise exponential with a mean of 4 mm."""
    fields, random = weather(grid, periods)[["z500"]], np.random.default_rng(0)
    amounts = random.exponential(0.004, fields.z500.shape) * (random.random(fields.z500.shape) > DRY_SHARE)
    return fields.assign(tp=(fields.z500.dims, amounts.astype("f4"), {"units": "m"}))


def total(start, end, millimetres):
    return message(FIELD * 0 + millimetres, **ncep(1, 8), **surface(1), **over_hours(1, start, end))


def channel_of(files, name="tp"):
    with open_series(files) as series:
        return series.channels[name]


@pytest.mark.parametrize(
    ("periods", "totals"),
    [
        ([(0, 0), (0, 3), (0, 6), (0, 9), (0, 12)], [0, 1, 3, 7, 15]),
        ([(0, 3), (0, 6), (6, 9), (6, 12)], [1, 3, 4, 12]),
        ([(0, 3), (3, 6), (6, 9), (9, 12), (12, 18)], [1, 2, 4, 8, 99]),
    ],
    ids=["since the start", "in buckets", "each step, and then a longer one"],
)
def test_grib_totals_become_those_of_each_step(periods, totals):
    path = saved(*(total(*period, amount) for period, amount in zip(periods, totals, strict=True)))
    assert channel_of(path).period == timedelta(hours=3)
    np.testing.assert_allclose(read(path, ["tp"]).mean((1, 2, 3)), [1, 2, 4, 8])


def test_totals_of_different_periods_in_different_files_are_refused():
    files = [saved(total(0, hours, hours), name=f"f{hours}.grib") for hours in (3, 6)]
    with pytest.raises(DcoError, match="a total over 6h, and elsewhere over 3h"):
        read(files, ["tp"])


def test_a_period_comes_from_bounds_or_a_name_and_is_kept_in_forecasts():
    fields = rainy(periods=40)
    assert channel_of(fields).period is None
    named = fields.rename(tp="total_precipitation_6hr")
    assert channel_of(named, "total_precipitation_6hr").period == timedelta(hours=6)
    fields.tp.attrs["cell_methods"], fields.time.attrs["bounds"] = "time: sum", "time_bounds"
    fields["time_bounds"] = ("time", "ends"), fields.time.values[:, None] - np.array([2, 0], "m8[h]")
    fields.time.encoding["units"] = "hours since 2020-01-01"
    fields.to_netcdf("bounded.nc")
    assert dco_cli.inspect(dco_cli.prepare("bounded.nc", scale="native"))["totals"] == ["tp over 2h"]
    assert dco_cli.forecast(fields, run=train(steps=1)).tp.attrs["accumulation_period"] == "2h"
    fields.tp.attrs["accumulation_period"] = "6h"
    with pytest.raises(DcoError, match="a total over 6h, and elsewhere over 2h"):
        dco_cli.forecast(fields)


@pytest.mark.parametrize("reset_every", [4, 1000])
def test_a_running_total_that_does_not_say_so_is_refused(reset_every):
    fields = rainy(periods=40)
    parts = np.split(fields.tp.values, range(reset_every, 40, reset_every))
    fields.tp[:] = np.concatenate([part.cumsum(0) for part in parts])
    with pytest.raises(DcoError, match="since the start of a forecast or of a day"):
        dco_cli.prepare(fields, scale="native")
    assert dco_cli.prepare(fields, scale="native", rename="tp=tp_since_start").exists()


@pytest.mark.skipif(not shutil.which("cdo"), reason="cdo is not installed")
@pytest.mark.parametrize("spacing", [2, 10])
def test_it_is_regridded_as_cdo_conserves_it(spacing):
    fields = rainy(Grid.regular(spacing), periods=12)[["tp"]]
    fields.latitude.attrs["units"], fields.longitude.attrs["units"] = "degrees_north", "degrees_east"
    fields.to_netcdf("in.nc")
    ours = DataSet(dco_cli.prepare("in.nc", scale="small")).to_xarray().drop_encoding()
    ours.to_netcdf("grid.nc")
    subprocess.run(["cdo", "-s", "remapcon,grid.nc", "in.nc", "out.nc"], check=True, capture_output=True)
    np.testing.assert_allclose(ours.tp, xr.load_dataset("out.nc").tp, atol=1e-6)


@pytest.fixture(scope="module")
def showers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("showers")
    dco_cli.prepare(rainy(), scale="native", inputs="z500,tp", targets="tp", workdir=folder)
    return train(ensemble=True, steps=300, workdir=folder)


def test_members_have_exact_zeros_as_often_as_the_truth_and_the_right_mean(showers):
    members = dco_cli.forecast(rainy().isel(time=slice(200, 210)), run=showers, time="all", ensemble=8).tp
    assert members.min() == 0 and (members == 0).mean() == pytest.approx(DRY_SHARE, abs=0.03)
    assert members.mean() == pytest.approx(0.004 * (1 - DRY_SHARE), rel=0.08)
    assert Run(showers).manifest.config.training.reversal == 0


def test_a_deterministic_forecast_has_the_right_mean_and_takes_another_name_and_units():
    fields = rainy()
    dco_cli.prepare(fields, scale="native")
    forecast = dco_cli.forecast(fields[{"time": slice(200, None)}], run=train(steps=100), time="all").tp
    assert forecast.mean() == pytest.approx(0.004 * (1 - DRY_SHARE), rel=0.05)
    assert dco_cli.evaluate().brier.notnull().any(["lead", "model", "threshold"]).values.tolist() == [False, True]
    as_gfs = fields.drop_vars("tp").assign(APCP=(1000 * fields.tp).assign_attrs(units="kg m-2"))
    np.testing.assert_allclose(dco_cli.forecast(as_gfs).tp[0], forecast[-1], rtol=1e-4)


def test_the_scores_at_thresholds_are_those_of_scores(dco, showers):
    workdir, fields = showers.parent.parent, rainy().isel(time=slice(192, None))
    table = dco_cli.evaluate(showers, ensemble=5, thresholds="1mm,5", workdir=workdir).isel(lead=0)
    ours = table.sel(model=showers.name, channel="tp")
    members = dco_cli.forecast(fields.isel(time=slice(-1)), run=showers, time="all", ensemble=5).tp[:, 0]
    truth, weights = (
        members[:, 0].drop_vars("number").copy(data=fields.tp.values[2:]),
        np.cos(np.deg2rad(fields.latitude)),
    )
    brier = scores.probability.brier_score_for_ensemble(members, truth, "number", [1e-3, 5e-3], weights=weights)
    np.testing.assert_allclose(ours.brier, brier, rtol=1e-3)
    forecast, observed = ((values >= 5e-3).weighted(weights).mean() for values in (members, truth))
    assert ours.frequency_bias[1].item() == pytest.approx((forecast / observed).item(), rel=1e-3)
    assert table.frequency_bias.sel(model="climatological ensemble", channel="tp")[0] == pytest.approx(1, abs=0.1)
    assert "10 mm" in dco("evaluate", "--ensemble", 2, "--workdir", workdir).out
    assert json.loads(dco("evaluate", "--ensemble", 2, "--json", "--workdir", workdir).out)["thresholds_mm"] == [
        0.1,
        1,
        10,
    ]


def test_it_is_drawn_in_millimetres(showers):
    forecast = dco_cli.forecast(rainy(), run=showers, ensemble=2)
    drawn = dco_cli.plot(forecast, channels="tp", figure=True).axes[0].collections[0]
    np.testing.assert_allclose(drawn.get_array(), 1000 * forecast.tp[0, 0, 0], rtol=1e-6)
    assert drawn.to_rgba(0.05) == (1, 1, 1, 1)


def test_the_config_gives_any_channel_bounds_a_transform_and_a_weight():
    fields = rainy(periods=60).rename(tp="smoke")
    fields.smoke.attrs = {}
    dco_cli.prepare(fields, scale="native")
    channels = {"smoke": {"lower_bound": 0, "transform": "Skewed"}, "Z500": {"loss_weight": 0, "lower_bound": -np.inf}}
    run = Run(train(config=SMALL | {"channels": channels}, ensemble=True))
    assert [(one.lower_bound, one.transform, one.loss_weight) for one in run.task.targets] == [
        (None, "none", 0),
        (0, "skewed", 1),
    ]
    assert run.best.rmse["z500"] > 0.9 * run.best.persistence_rmse["z500"]
    assert dco_cli.forecast(fields, ensemble=2).smoke.min() >= 0
    for chosen, cause in (
        ({"fog": {}}, "changing channels are z500, smoke"),
        ({"smoke": {"transform": "skewed"}}, "needs a lower_bound"),
        ({"smoke": {"upper_bound": 0.001}}, "the training period runs from 0 to"),
        ({"smoke": {"weight": 2}}, "known: lower_bound"),
        ({"smoke": {"loss_weight": 0}, "z500": {"loss_weight": 0}}, "every target"),
    ):
        with pytest.raises(DcoError, match=cause):
            train(config={"channels": chosen})
