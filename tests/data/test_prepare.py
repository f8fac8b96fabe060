import errno
import json
import shutil
import subprocess
import sys
import tracemalloc
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dco_cli
from dco_cli import DcoError
from dco_cli.data.dataset import DataSet
from dco_cli.data.splits import by_years
from dco_cli.data.windows import find_windows, spread
from dco_cli.geometry.grid import Grid
from dco_cli.storage.workspace import Workspace
from tests.weather import REGION, weather


def prepared(fields, **options):
    return DataSet(dco_cli.prepare(fields, **{"scale": "native"} | options))


def test_a_data_set_is_zarr_that_xarray_reads_with_every_time_kept(monkeypatch):
    monkeypatch.setattr("dco_cli.geometry.blocks.BLOCK_BYTES", 7000)
    fields = weather(start="2020-12-25")
    stored = xr.open_zarr(prepared(fields).path / "fields.zarr", chunks=None)
    xr.testing.assert_equal(stored[["z500", "t850"]], fields[["z500", "t850"]])
    assert stored.sel(time="2020-12-31").sizes["time"] == 4
    assert stored.z500.attrs["units"] == "m2 s-2"


def test_defaults_are_every_field_and_a_split_of_70_10_20():
    fields = weather(periods=100)
    fields["lat2d"], fields["lon2d"] = xr.broadcast(fields.latitude, fields.longitude)
    data = prepared(fields)
    assert (data.manifest.inputs, data.manifest.targets) == (["z500", "t850", "orography"], ["z500", "t850"])
    assert [data.period(split) for split in ("train", "val", "test")] == [slice(0, 70), slice(70, 80), slice(80, 100)]


def test_a_week_of_data_still_has_a_window_in_each_period():
    data = prepared(weather(periods=28))
    assert [len(data.windows(split, timedelta(hours=6))) for split in ("train", "val", "test")] == [18, 1, 3]


@pytest.mark.parametrize(
    ("years", "val", "test"),
    [((2016, 2018), 2017, 2018), ((2006, 2018), 2016, 2017), ((1979, 2018), 2016, 2017), ((2010, 2015), 2014, 2015)],
)
def test_years_split_as_the_papers_do(years, val, test):
    assert by_years(range(years[0], years[1] + 1)) == (np.datetime64(str(val)), np.datetime64(str(test)))


def test_statistics_are_the_training_periods_and_right_at_any_size(monkeypatch):
    monkeypatch.setattr("dco_cli.geometry.blocks.BLOCK_BYTES", 7000)
    fields = weather()
    fields["big"] = (fields.t850 * 0.01 + 5e5).astype("f4").drop_attrs()
    fields["flat"] = xr.full_like(fields.t850, 54321.1).drop_attrs()
    moments = prepared(fields).manifest.moments
    for name in ("z500", "big"):
        training = fields[name][:42].values.astype(float)
        assert (moments[name].mean, moments[name].std) == pytest.approx((training.mean(), training.std()), rel=1e-9)
    assert moments["flat"].std == pytest.approx(0, abs=1e-9) and moments["flat"].scale == 1


def test_later_data_changes_the_fingerprint_and_no_statistic():
    fields = weather()
    altered = fields.copy(deep=True)
    altered.t850[42:] += 5
    first, same, other = (prepared(each).manifest for each in (fields, fields, altered))
    assert first.moments == other.moments
    assert first.fingerprint == same.fingerprint != other.fingerprint


@given(st.sets(st.integers(0, 60), min_size=1), st.integers(1, 4))
def test_windows_are_all_the_complete_triples_whatever_the_gaps(steps, lead):
    numbers = np.array(sorted(steps))
    times = np.datetime64("2020-01-01", "s") + numbers * np.timedelta64(6, "h")
    found = numbers[find_windows(times, timedelta(hours=6), timedelta(hours=6 * lead)).positions]
    assert found.tolist() == [[n - 1, n, n + lead] for n in numbers if {n - 1, n + lead} <= steps]


def test_no_window_crosses_a_split():
    data = prepared(weather())
    for split, (first, last) in {"train": (0, 41), "val": (42, 47), "test": (48, 59)}.items():
        windows = data.windows(split, timedelta(hours=12)).positions
        assert (windows.min(), windows.max()) == (first, last)


def test_a_thinned_set_of_windows_favours_no_hour():
    hours = spread(np.arange(800), 100) % 8
    assert np.bincount(hours).min() >= 9


def test_an_impossible_lead_lists_the_valid_ones():
    with pytest.raises(DcoError, match=r"9h is not a multiple .* 6h, 12h, 18h"):
        prepared(weather()).windows("train", timedelta(hours=9))


def test_step_keeps_the_times_in_phase_with_midnight():
    data = prepared(weather(step="1h", start="2020-01-01T01"), step="3h")
    assert data.times[0] == np.datetime64("2020-01-01T03") and data.manifest.step == timedelta(hours=3)


def test_a_grid_finer_than_its_source_is_pointed_out(dco):
    weather().to_netcdf("coarse.nc")
    assert "finer than its source" in dco("prepare", "coarse.nc", "--scale", "small").err


def test_a_region_keeps_its_own_grid_by_default():
    assert prepared(weather(REGION), scale=None).grid == REGION


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "z500,u10,t700"}, "lack u10, t700. They hold z500, t850"),
        ({"targets": "orography"}, "cannot be a target"),
        ({"step": "9h"}, "comes every 6h"),
        ({"step": "6"}, "not a duration"),
        ({"val_from": "01/03/2020"}, "not a date"),
        ({"val_from": "2031-01-01"}, "period empty"),
        ({"val_from": "2020-03-03", "test_from": "2020-03-01"}, "validation period empty"),
        ({"years": "2019-2020"}, r"lacks the year\(s\) 2019"),
        ({"scale": "huge"}, "not a scale"),
        ({"name": "../outside"}, "cannot name"),
        ({"source": "cds"}, "not both"),
    ],
)
def test_a_bad_request_is_explained_and_leaves_nothing(options, message):
    with pytest.raises(DcoError, match=message):
        prepared(weather(), **options)
    assert not Workspace().data.finished()


def test_monthly_data_is_refused():
    with pytest.raises(DcoError, match="monthly"):
        prepared(weather(times=pd.date_range("2000", periods=30, freq="MS")))


def test_nan_stops_prepare_unless_its_times_are_dropped():
    fields = weather()
    fields.z500[[10, 50]] = np.nan
    with pytest.raises(DcoError, match=r"z500 .* 2020-02-22T12:00, 2020-03-03T12:00.*--drop-nan"):
        prepared(fields)
    assert [path.name for path in Path("dco-work/data").iterdir() if path.suffix != ".lock"] == []
    data = prepared(fields, drop_nan=True)
    np.testing.assert_array_equal(data.read(["t850"])[:, 0], fields.t850.drop_isel(time=[10, 50]))


def test_nothing_is_overwritten_unasked():
    first = prepared(weather(), name="mine")
    with pytest.raises(DcoError, match="already exists"):
        prepared(weather(periods=30), name="mine")
    assert len(DataSet(first.path).times) == 60
    assert len(prepared(weather(periods=30), name="mine", overwrite=True).times) == 30
    assert [prepared(weather()).name for _ in range(2)] == ["native", "native-2"]


def test_what_a_killed_command_left_is_swept_away_by_the_next():
    weather().to_netcdf("in.nc")
    script = (
        "import os, dco_cli, xarray; xarray.Dataset.to_zarr = lambda *a, **k: os._exit(9); dco_cli.prepare('in.nc')"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert list(Path("dco-work").rglob("z500")) and not Workspace().data.finished()
    path = dco_cli.prepare("in.nc")
    assert list(Path("dco-work").rglob("z500")) == [path / "fields.zarr/z500"]


def test_two_commands_cannot_write_one_name():
    with Workspace().data.claim("busy"), pytest.raises(DcoError, match="Another command"):
        prepared(weather(), name="busy")


def test_a_dry_run_shows_the_cost_and_writes_nothing(dco):
    weather().to_netcdf("in.nc")
    out = dco("prepare", "in.nc", "--scale", "small", "--dry-run").out
    assert "data set 1.0 MB, features 1.0 MB" in out and "Disk free" in out
    assert not Path("dco-work").exists()


def test_what_cannot_fit_is_refused(monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=1000))
    with pytest.raises(DcoError, match="of disk"):
        prepared(weather())


def test_a_disk_that_fills_names_the_data_set_and_keeps_the_old_one(monkeypatch):
    path = prepared(weather(), name="mine").path

    def full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(xr.Dataset, "to_zarr", full)
    with pytest.raises(DcoError, match=r"Cannot write .*mine: No space left"):
        prepared(weather(periods=30), name="mine", overwrite=True)
    assert len(DataSet(path).times) == 60


def test_peak_memory_is_flat_as_the_series_grows(monkeypatch):
    monkeypatch.setattr("dco_cli.geometry.blocks.BLOCK_BYTES", 1e6)
    peaks = []
    for periods in (200, 200, 800):
        weather(Grid.regular(5.625), periods).to_netcdf(f"{periods}.nc")
        tracemalloc.start()
        dco_cli.features(dco_cli.prepare(f"{periods}.nc"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.25 * peaks[1]


def test_a_lost_chunk_is_noticed():
    data = prepared(weather())
    (data.path / "fields.zarr/z500/0.0.0").unlink()
    with pytest.raises(DcoError, match="lost some of its files"):
        data.read(["z500"])


def test_a_newer_format_asks_for_an_upgrade():
    manifest = prepared(weather()).path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(DcoError, match="Upgrade dco"):
        DataSet.find()


@pytest.mark.parametrize("chunk", ["t850/0.0.0", "orography/0.0"])
def test_a_chunk_that_is_cut_short_is_named_and_never_decoded(chunk):
    data = DataSet(dco_cli.prepare(weather(), scale="native"))
    path = data.path / "fields.zarr" / chunk
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DcoError, match=f"{chunk}: it is of the wrong size"):
        data.read([chunk.partition("/")[0]])
