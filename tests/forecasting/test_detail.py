import numpy as np
import pandas as pd
import pytest

import dco_cli
from dco_cli.data.grid import Grid
from tests.weather import weather

FINE = Grid.regular(7.5)


def with_peaks(previous, current):
    """Between the model's points, where it cannot see them."""
    fields = weather(FINE, periods=2)
    peaks = np.zeros(FINE.shape)
    peaks[::3, 1::3] = 8 * np.random.default_rng(0).normal(size=(8, 16))
    fields["t850"] += np.stack([previous * peaks, current * peaks])
    return fields, peaks


@pytest.mark.parametrize(("previous", "share"), [(1, 1), (0.5, 0.8**2), (-1, 0)])
def test_detail_is_kept_as_far_as_it_lasted_from_one_state_to_the_next(run, previous, share):
    fields, peaks = with_peaks(previous, 1)
    kept, dropped = (dco_cli.forecast(fields, run=run, like=fields, detail=held).t850 for held in (True, False))
    added = (kept - dropped).values.squeeze()
    assert (added * peaks).sum() / (peaks**2).sum() == pytest.approx(share, abs=0.02)


def test_points_get_the_same_detail_and_the_models_own_grid_gets_none(run):
    fields, _ = with_peaks(1, 1)
    on_grid = dco_cli.forecast(fields, run=run, like=fields).t850.squeeze()
    point = pd.DataFrame({"lat": [FINE.lat[6]], "lon": [FINE.lon[4]]})
    assert dco_cli.forecast(fields, run=run, points=point).t850.item() == pytest.approx(on_grid[6, 4].item())
    np.testing.assert_allclose(*(dco_cli.forecast(fields, run=run, detail=held).t850 for held in (True, False)))
