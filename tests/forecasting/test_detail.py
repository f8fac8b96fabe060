import numpy as np
import pandas as pd
import pytest

import dco_cli
from dco_cli.geometry.grid import Grid
from tests.training.helpers import train
from tests.weather import weather

FINE = Grid.regular(7.5)


def with_peaks(previous, current):
    """Between the model's points, where it cannot see them."""
    fields = weather(FINE, periods=2)
    peaks = np.zeros(FINE.shape)
    peaks[::3, 1::3] = 8 * np.random.default_rng(0).normal(size=(8, 16))
    fields["t850"] += np.stack([previous * peaks, current * peaks])
    return fields, peaks


def detail_added(fields, run, lead):
    kept, dropped = (
        dco_cli.forecast(fields, run=run, like=fields, lead=lead, detail=detail) for detail in (True, False)
    )
    return (kept.t850 - dropped.t850).values[0]


def share_of(pattern, added):
    return (added * pattern).sum((-2, -1)) / (pattern**2).sum()


@pytest.mark.parametrize(("previous", "share"), [(1, 1), (0, 0), (-1, 0)])
def test_detail_is_kept_if_it_lasted_from_one_state_to_the_next(run, previous, share):
    fields, peaks = with_peaks(previous, 1)
    assert share_of(peaks, detail_added(fields, run, "12h")) == pytest.approx(share, abs=0.02)


def test_relief_stays_while_the_weather_beside_it_fades():
    dco_cli.prepare(weather(), scale="native")
    run, fields = train(steps=1), weather(FINE, periods=2)
    random, relief, fronts = np.random.default_rng(0), np.zeros(FINE.shape), np.zeros((2, *FINE.shape))
    relief[::3, 1:16:3] = 8 * random.normal(size=(8, 5))
    # Of two Gaussian fields with a correlation of 0.5, the best guess keeps half from each step to the next.
    first, second = 8 * random.normal(size=(2, 24, 5))
    fronts[:, :, 25:40:3] = first, 0.5 * first + 0.75**0.5 * second
    fields["t850"] += relief + fronts
    added = detail_added(fields, run, "6h,5d")
    np.testing.assert_allclose(share_of(relief, added), 1, atol=0.02)
    soon, late = share_of(fronts[1], added)
    assert 0.4 < soon < 0.7 and late < 0.25


def test_the_himalaya_stays_cold_for_five_days(real_data):
    coarse, fine = (real_data / f"gfs-2021/{spacing}deg/t2m.nc" for spacing in (5.625, 1.40625))
    options = {"run": train(dco_cli.prepare(coarse), steps=1), "time": "2021-03-09T12", "lead": "6h,5d", "like": fine}
    kept, dropped = (dco_cli.forecast(fine, detail=detail, **options).t2m[0] for detail in (True, False))
    soon, late = kept - dropped
    assert share_of(soon.values, late.values) > 0.8
    assert late.sel(latitude=33, longitude=77.3, method="nearest") < -14


def test_a_field_with_no_detail_gets_none_up_to_a_regions_edges(home):
    fields = weather(Grid.of(np.arange(47.2, 57, 0.25), np.arange(-6.8, 6, 0.25)), periods=2)
    fields["t850"] = 0 * fields.t850 + 220 + fields.latitude
    fields.t850.attrs["units"] = "K"
    kept, dropped = (dco_cli.forecast(fields, run=home / "runs/region", detail=detail).t850 for detail in (True, False))
    np.testing.assert_allclose(kept, dropped, atol=1e-3)


def test_detail_is_not_added_twice_by_an_elevation_or_by_a_coarser_truth():
    dco_cli.prepare(weather(), scale="native", name="data")
    for spacing in (11.25, 28):
        dco_cli.prepare(weather(Grid.regular(spacing)), scale="native", name=f"{spacing}deg")
    finer, coarser = (dco_cli.train("data", truth=truth, steps=1) for truth in ("11.25deg", "28deg"))
    fields, stations = with_peaks(1, 1)[0], pd.DataFrame({"lat": FINE.lat[6], "lon": 30, "elevation": [900, np.nan]})
    kept, dropped = (
        dco_cli.forecast(fields, run=finer, points=stations, detail=detail).t850 for detail in (True, False)
    )
    assert (kept != dropped).values.ravel().tolist() == [False, True]
    kept, dropped = (dco_cli.forecast(weather(), run=coarser, detail=detail).t850 for detail in (True, False))
    assert (kept == dropped).all()


def test_points_get_the_same_detail_and_the_models_own_grid_gets_none(run):
    fields, _ = with_peaks(1, 1)
    on_grid = dco_cli.forecast(fields, run=run, like=fields).t850.squeeze()
    point = pd.DataFrame({"lat": [FINE.lat[6]], "lon": [FINE.lon[4]]})
    assert dco_cli.forecast(fields, run=run, points=point).t850.item() == pytest.approx(on_grid[6, 4].item())
    np.testing.assert_allclose(*(dco_cli.forecast(fields, run=run, detail=detail).t850 for detail in (True, False)))
