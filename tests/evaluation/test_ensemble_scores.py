"""An ensemble's scores, against the `scores` library, and its figures."""

import json

import numpy as np
import pytest
import scores
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.evaluation.sums import Sums
from tests.weather import NOISE_MEMORY, noisy_weather

FIELDS = noisy_weather()
BASELINES = ["persistence", "climatology", "linear regression", "climatological ensemble", "dressed regression"]


@pytest.fixture(scope="module")
def table(ensemble):
    return dco_cli.evaluate(ensemble, lead="6h,1d", ensemble=9, seed=2, workdir=ensemble.parent.parent)


def test_crps_spread_and_ranks_are_those_of_the_forecasts_members(ensemble, table):
    ours = table.sel(model=ensemble.name, channel="v10").isel(lead=1)
    forecast = dco_cli.forecast(
        FIELDS.isel(time=slice(192, -4)), run=ensemble, time="all", lead="1d", ensemble=9, seed=2
    )
    members = forecast.v10.isel(prediction_timedelta=0, drop=True)
    truth = members.isel(number=0, drop=True).copy(data=FIELDS.v10.values[197:])
    weights = np.cos(np.deg2rad(members.latitude))

    crps = scores.probability.crps_for_ensemble(members, truth, "number", method="fair", preserve_dims="latitude")
    assert ours.crps.item() == pytest.approx(crps.weighted(weights).mean().item(), rel=1e-5)
    rmse = scores.continuous.rmse(members.mean("number"), truth, weights=weights).item()
    spread = np.sqrt(members.var("number", ddof=1).weighted(weights).mean()).item()
    assert (ours.rmse.item(), ours.spread.item()) == pytest.approx((rmse, spread), rel=1e-5)
    assert ours.spread_error_ratio.item() == pytest.approx(np.sqrt(10 / 9) * spread / rmse, rel=1e-5)
    ranks = scores.probability.rank_histogram(members, truth, "number", weights=weights)
    np.testing.assert_allclose(ours.rank_histogram, ranks, atol=1e-6)


def test_ties_are_shared_among_their_ranks():
    members, truth = np.random.default_rng(0).integers(0, 3, (2, 4, 5, 2, 30)).astype("f4")
    ours = Sums.of_members(members, truth[:, 0], np.ones(30)).rank_histogram
    dims = ("case", "number", "channel", "point")
    members, truth = xr.DataArray(members, dims=dims), xr.DataArray(truth, dims=dims).isel(number=0)
    expected = scores.probability.rank_histogram(members, truth, "number", preserve_dims="channel")
    np.testing.assert_allclose(ours, expected.transpose("channel", "rank"), atol=1e-12)


def test_the_baseline_ensembles_have_the_crps_of_their_distributions(ensemble, table):
    """A normal distribution's own CRPS is its deviation over sqrt(pi), and its mean's is sqrt(2) times that."""
    assert table.model.values.tolist() == [ensemble.name, *BASELINES]
    first = table.isel(lead=0).mean("channel")
    step_crps = np.sqrt((1 - NOISE_MEMORY**2) / np.pi)
    assert first.crps.sel(model="climatological ensemble") == pytest.approx(1 / np.sqrt(np.pi), rel=0.06)
    assert first.crps.sel(model="dressed regression") == pytest.approx(step_crps, rel=0.06)
    assert first.crps.sel(model="linear regression") == pytest.approx(np.sqrt(2) * step_crps, rel=0.06)
    assert first.spread.notnull().values.tolist() == [True, False, False, False, True, True]


def test_the_command_prints_one_table_and_json_has_the_histograms(dco, ensemble):
    options = ("evaluate", ensemble, "--ensemble", 3, "--workdir", ensemble.parent.parent)
    assert dco(*options).out.count("spread_error_ratio  ") == 1
    rows = json.loads(dco(*options, "--json").out)["scores"]
    assert {row["lead"] for row in rows} == {"6h", "12h", "18h", "24h"}
    assert len(rows[0]["rank_histogram"]) == 4 and sum(rows[0]["rank_histogram"]) == pytest.approx(1)
    assert next(row for row in rows if row["model"] == "persistence")["rank_histogram"] is None


def test_an_ensemble_is_scored_on_another_grid_and_beside_a_deterministic_run(ensemble):
    workdir = ensemble.parent.parent
    single = dco_cli.train(workdir / "data/noisy", steps=1, name="single")
    table = dco_cli.evaluate([ensemble, single], lead="6h", ensemble=4, truth="fine", workdir=workdir)
    assert table.crps.notnull().all() and table.rmse_difference.notnull().all()
    assert table.spread.sel(model=f"{ensemble.name}, interpolated").notnull().all()
    assert table.spread.sel(model="single").isnull().all()
    for run, count, message in ((single, 4, "is deterministic"), (ensemble, 1, "at least 2")):
        with pytest.raises(DcoError, match=message):
            dco_cli.evaluate(run, ensemble=count, workdir=workdir)


def test_a_plume_has_the_members_and_their_band_from_a_file_too(ensemble):
    options = {"run": ensemble, "points": {"$Oslo$": (60, 10)}, "variables": "ws10,wd10", "ensemble": 5}
    members = dco_cli.forecast(FIELDS, **options).ws10.squeeze()
    axes = dco_cli.plot(dco_cli.forecast(FIELDS, output="oslo.nc", **options), figure=True).axes[0]
    np.testing.assert_allclose([line.get_ydata() for line in axes.lines[:5]], members.T)
    np.testing.assert_allclose(axes.lines[5].get_ydata(), members.median("number"), rtol=1e-6)
    assert len(dco_cli.plot("oslo.nc", member=3, figure=True).axes[0].lines) == 1
    quantiles = dco_cli.forecast(FIELDS, quantiles="0.1,0.25,0.75,0.9", **options)
    assert len(dco_cli.plot(quantiles, figure=True).axes[0].collections) == 2


@pytest.mark.parametrize("name", ["members.nc", "members.zarr"])
def test_maps_of_an_ensemble_show_a_member_the_mean_and_the_spread(ensemble, name):
    path = dco_cli.forecast(FIELDS, run=ensemble, ensemble=4, output=name)
    members = xr.load_dataset(path).u10.isel(time=0, prediction_timedelta=-1)
    drawn = [axes.collections[0].get_array() for axes in dco_cli.plot(path, figure=True).axes[:3]]
    np.testing.assert_allclose(drawn, [members[0], members.mean("number"), members.std("number", ddof=1)], atol=1e-6)
    alone = dco_cli.plot(path, member=2, channels="u10", figure=True).axes[0].collections[0].get_array()
    np.testing.assert_allclose(alone, members[2], atol=1e-6)


def test_a_runs_maps_have_its_spread_and_its_histograms_are_drawn(ensemble, table, run):
    titles = [axes.get_title() for axes in dco_cli.plot(ensemble, workdir=ensemble.parent.parent, figure=True).axes]
    assert titles[3].startswith("u10 spread of 16 members")
    bars = dco_cli.plot(table, kind="ranks", figure=True).axes[0].patches[0]
    np.testing.assert_allclose(bars.get_data().values, 10 * table.rank_histogram[0, 0, 0])
    with pytest.raises(DcoError, match="is deterministic"):
        dco_cli.plot(run, kind="ranks")
