"""Files in gzip or bzip2. `tests/forms.py` has the ones that are simply read."""

import bz2
import gzip
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest

import dco_cli
from dco_cli import DcoError
from dco_cli.data.series import open_series
from dco_cli.storage import disk
from tests.data.test_series import CLEAN, channels
from tests.forms import gzipped_netcdf
from tests.grib_files import message, saved


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_the_unpacked_copy_is_one_that_a_cluster_must_see_and_goes_afterwards(scratch):
    with open_series(gzipped_netcdf(CLEAN)) as series:
        assert any(path.is_relative_to(scratch) and any(path.iterdir()) for path in series.opened_paths[1:])
    assert not any(scratch.iterdir())


def test_a_file_that_outgrows_the_disk_is_refused_and_leaves_nothing(scratch, monkeypatch):
    Path("in.grib.gz").write_bytes(gzip.compress(message() + bytes(40_000_000), 1))
    monkeypatch.setattr(disk, "free_bytes", lambda _: 20e6 - sum(f.stat().st_size for f in scratch.rglob("*")))
    with pytest.raises(DcoError, match=r"in\.grib\.gz in TMPDIR needs .* of disk"):
        channels("in.grib.gz")
    assert not any(scratch.iterdir())


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress])
@pytest.mark.parametrize("given", ["folder", "folder/f000"])
def test_a_cut_file_is_refused(compress, given):
    Path("folder").mkdir()
    Path("folder/f000").write_bytes(compress(message())[:-10])
    with pytest.raises(DcoError, match=r"f000.* cut short"):
        channels(given)


def test_a_compressed_tar_is_refused_by_name_and_passed_over_in_a_folder():
    with tarfile.open("all.tar.gz", "w:gz", format=tarfile.GNU_FORMAT) as archive:
        archive.add(saved(message(level=500)))
    with pytest.raises(DcoError, match=r"all\.tar\.gz is compressed, and is not one NetCDF or GRIB file"):
        channels("all.tar.gz")
    saved(message())
    assert list(channels(".")) == ["t850"]


def test_a_real_gzipped_radar_field(real_data):
    path = real_data / "faults/mrms.grib2.gz"
    (channel,) = dco_cli.inspect(path)["channels"]
    assert channel["grid"] == "3500x7000 at 0.01 degrees, lat 20.005 to 54.995, lon -129.995 to -60.005"
    with open_series(path) as series:
        assert series.times(channel["name"]) == np.datetime64("2026-02-19T04:24")
