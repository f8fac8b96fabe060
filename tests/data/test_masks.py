"""Points that are always missing: in `prepare`, in training, in scores and in forecasts."""

import numpy as np
import pytest
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.data.dataset import DataSet
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.masks import decoded, encoded
from dco_cli.runs import Run
from tests.training.helpers import same_weights, train
from tests.weather import GLOBE, weather

FINE = Grid.regular(7.5)  # three rows and columns in each of the coarse grid's cells


def is_land(fields):
    return (abs(fields.latitude - 22.5) < 22.5) & (abs(fields.longitude - 101.25) < 45)


def coastal(grid=GLOBE, **options):
    """A sea temperature with no values on an island, a soil temperature with values only there, and z500."""
    fields = weather(grid, **options)
    kelvin = {"units": "K"}
    sea, soil = (fields.t850 + 10).where(~is_land(fields)), (fields.t850 + 15).where(is_land(fields))
    return fields.drop_vars("t850").assign(sst=sea.assign_attrs(kelvin), stl1=soil.assign_attrs(kelvin))


@pytest.fixture(scope="module")
def masked_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masked")
    dco_cli.prepare(coastal(), scale="native", name="coast", workdir=folder)
    return train(steps=150, workdir=folder)


def test_each_channel_has_its_own_mask_and_moments_without_it():
    fields = coastal()
    data = DataSet(dco_cli.prepare(fields, scale="native"))
    assert list(data.manifest.masks) == ["sst", "stl1"] and dco_cli.inspect(data.path)["masked"] == ["sst", "stl1"]
    np.testing.assert_array_equal(data.is_valid(["sst", "stl1"]), [~is_land(fields), is_land(fields)])
    training, moments = fields.sst[data.period("train")].astype(float), data.manifest.moments["sst"]
    assert (moments.mean, moments.std) == pytest.approx((training.mean().item(), training.std().item()))


@pytest.mark.parametrize("time", [0, 30, 59])
def test_a_hole_that_comes_and_goes_is_refused_or_dropped_beside_a_mask(time):
    fields = coastal()
    fields.sst[time, 0, 0] = np.nan
    with pytest.raises(DcoError, match=rf"sst in .* at {str(fields.time.values[time])[:16]}.*--drop-nan"):
        dco_cli.prepare(fields, scale="native")
    data = DataSet(dco_cli.prepare(fields, scale="native", drop_nan=True))
    assert np.array_equal(data.times, np.delete(fields.time.values, time))
    assert data.is_valid(["sst"]).sum() == (~is_land(fields)).sum()


def test_a_point_that_has_values_only_in_the_middle_is_no_mask_and_nor_is_a_field_with_none():
    fields = coastal()
    fields.sst[20:30, 4, 4] = 280
    with pytest.raises(DcoError, match="missing values in sst"):
        dco_cli.prepare(fields, scale="native")
    with pytest.raises(DcoError, match="missing values"):
        dco_cli.prepare(coastal().assign(sst=fields.sst * np.nan), scale="native")


def test_regridding_by_a_coast_uses_the_valid_neighbours_alone():
    fields = coastal(Grid.regular(4))
    fields["sst"] = (0 * fields.sst + 290).assign_attrs(units="K")
    regridded = DataSet(dco_cli.prepare(fields, scale="small", inputs="sst")).to_xarray().sst[0].load()
    np.testing.assert_allclose(regridded.fillna(290), 290)
    sea_share = fields.sst[0].notnull().astype(float).interp_like(regridded)
    assert (
        regridded.notnull().where(sea_share > 0.51, True).all()
        and regridded.isnull().where(sea_share < 0.49, True).all()
    )
    assert ((sea_share > 0.51) & (sea_share < 0.99)).any()


def test_scores_and_baselines_are_over_the_valid_points(masked_run):
    scores = dco_cli.evaluate(masked_run, workdir=masked_run.parent.parent).isel(lead=0)
    fields = coastal().isel(time=slice(48, None))
    forecast = dco_cli.forecast(fields, run=masked_run, time="all")
    for name in ("sst", "stl1"):
        truth, weights = fields[name].values[2:], np.cos(np.deg2rad(fields.latitude))
        for model, values in ((masked_run.name, forecast[name][:-1, 0]), ("persistence", fields[name][1:-1])):
            expected = np.sqrt(((values - truth) ** 2).weighted(weights).mean()).item()
            assert scores.rmse.sel(model=model, channel=name).item() == pytest.approx(expected, rel=1e-4)
    relative = scores.rmse / scores.rmse.sel(model="persistence")
    assert (relative.sel(model=[masked_run.name, "linear regression"]) < 0.5).all()


def test_a_forecast_is_nan_in_the_masked_cells_whatever_the_input_has_there_and_near_them_stays_with_the_sea(
    masked_run,
):
    fields = coastal(periods=2, start="2020-03-01")
    forecast = dco_cli.forecast(fields, run=masked_run, lead="0h,3h,6h,1d", grid=7.5).isel(time=0)
    in_land_cell = (
        is_land(fields).sel(latitude=forecast.latitude, longitude=forecast.longitude, method="nearest").values
    )
    assert (forecast.sst.isnull() == in_land_cell).all() and (forecast.stl1.isnull() != in_land_cell).all()
    truth = weather(FINE, times=forecast.valid_time.values).t850.values + 10
    assert abs(forecast.sst - truth)[2].max() < 3
    with_land = dco_cli.forecast(fields.fillna(200), run=masked_run, lead="0h,3h,6h,1d", grid=7.5).isel(time=0)
    xr.testing.assert_equal(with_land, forecast)


def test_an_input_may_come_on_another_grid_and_may_not_have_holes(masked_run):
    fine, coarse = coastal(FINE, periods=2), coastal(periods=2)
    from_fine = dco_cli.forecast(fine.roll(longitude=5, roll_coords=True), run=masked_run, detail=False)
    xr.testing.assert_allclose(from_fine, dco_cli.forecast(coarse, run=masked_run), atol=0.02)
    coarse.sst[1, 0, 0] = np.nan
    with pytest.raises(DcoError, match=r"missing values .* sst"):
        dco_cli.forecast(coarse, run=masked_run)


def test_a_truths_holes_are_skipped_and_its_coast_is_the_forecasts():
    fine = coastal(FINE)
    fine.sst.values[np.random.default_rng(0).random(fine.sst.shape) < 0.2] = np.nan
    fine.sst[55] = np.nan
    dco_cli.prepare(fine, scale="native", name="fine", keep_nan=True)
    dco_cli.prepare(coastal(), scale="native", name="coarse")
    with pytest.raises(DcoError, match="can only be a --truth"):
        train("fine")
    run = train("coarse", truth="fine", rollout="12h", ensemble=True, steps=30)
    forecast = dco_cli.forecast(coastal().isel(time=slice(48, -1)), time="all", lead="6h", grid=7.5, ensemble=4)
    assert (forecast.sst.isnull() == is_land(fine)).all()
    scores = dco_cli.evaluate(run, truth="fine", lead="6h", ensemble=4).sel(channel="sst").isel(lead=0)
    squares = (forecast.sst.mean("number")[:, 0] - fine.sst.values[50:]) ** 2
    expected = np.sqrt(squares.weighted(np.cos(np.deg2rad(fine.latitude))).mean()).item()
    assert scores.rmse.sel(model=run.name).item() == pytest.approx(expected, rel=1e-4)
    assert scores[["rmse", "crps", "rmse_per_forecast"]].notnull().all().to_dataarray().all()


def test_a_masked_rollout_is_damped_and_drawn_and_its_weights_owe_nothing_to_a_fill_value():
    fields = coastal()
    first = train(dco_cli.prepare(fields, scale="native"), rollout="1d", steps=10)
    assert Run(first).forecaster.damping.seasons.isfinite().all()
    assert dco_cli.plot(first, figure=True).axes[3].collections[0].get_array().mask.sum() == is_land(fields).sum()
    fields["sst"] = fields.sst.fillna(-999)
    assert same_weights(first, train(dco_cli.prepare(fields, scale="native"), rollout="1d", steps=10))


@pytest.mark.parametrize("mask", ["not base 64", encoded(np.zeros((3, 3), bool)), encoded(np.ones(GLOBE.shape, bool))])
def test_a_stored_mask_that_does_not_fit_is_refused(mask):
    with pytest.raises(ValueError):
        decoded(mask, GLOBE.shape)
