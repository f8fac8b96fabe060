"""Every expected hash here is the one that release 0.1.0 gives."""

from datetime import timedelta

import numpy as np
import pytest

from dco_cli.data.fingerprint import channels_tag, data_set_fingerprint, download_tag
from dco_cli.geometry.grid import Grid

GRID = Grid.of([-45, 1e-5, 45.5], [0, 180])


@pytest.mark.parametrize(
    ("step", "val_from", "released"),
    [
        (timedelta(hours=6), "2020-03-01", "95c3500d83e17e33"),
        (timedelta(days=1), "2020-03-01T12:30", "39543fc174f861c5"),
        (timedelta(hours=36), "2020-03-01T00:00:05", "c17c8d8429400fee"),
    ],
)
def test_a_fingerprint_is_the_released_one_however_a_grid_prints(monkeypatch, step, val_from, released):
    monkeypatch.setattr(Grid, "__repr__", lambda grid: "another grid")
    inputs, targets = ["z500", "höhe"], [np.str_("z500")]
    split = np.array([val_from, "2021-01-01"], "datetime64[s]")
    assert data_set_fingerprint("abc", inputs, targets, GRID, step, *split) == released


def test_default_names_end_as_the_released_ones_do():
    assert channels_tag(["t2m", "lsm"], ["t2m"]) == "7505d2"
    assert channels_tag(["z850"], []) == "e4d103"


@pytest.mark.parametrize(
    ("label", "channels", "released"),
    [
        ("t.nc in archive/t.zip", ("t2m",), "cd4d40b42b546c661aad"),
        ("C:\\ERA5's\\z.nc", ("z500", "z850"), "1279b66c13f17ef9cd18"),
    ],
)
def test_a_download_has_the_name_that_the_release_gave_it(label, channels, released):
    assert download_tag("weatherbench1", label, channels, timedelta(hours=3), 5.625) == released
