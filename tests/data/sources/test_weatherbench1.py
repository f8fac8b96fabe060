import errno
import io
import os
import shlex
import shutil
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.data.dataset import DataSet
from dco_cli.data.sources import retries
from dco_cli.storage.workspace import Workspace
from tests.data.sources.archives import (
    VARIABLES,
    Files,
    constants,
    failing,
    field,
    hours_of,
    serving,
    untrusted_tls,
    write_weatherbench1,
    write_zip,
)

ZIP = "5.625deg/2m_temperature/2m_temperature_5.625deg.zip"
TIMES = np.concatenate([hours_of(year)[::3] for year in (2016, 2017, 2018)])


@pytest.fixture
def server(tmp_path):
    write_weatherbench1(tmp_path / "archive", ["t2m"])
    with serving(tmp_path / "archive") as running:
        yield running


def fetch(server, **options):
    return dco_cli.prepare(**{"url": server.url, "inputs": "t2m,lsm"} | options)


def assert_whole(path):
    np.testing.assert_array_equal(DataSet(path).read(["t2m"])[:, 0], field("t2m", TIMES))


def body_bytes(server):
    return sum(len(span) for path, span in server.served if path.endswith(".zip") and len(span) > 10_000)


def wanted_bytes(server):
    return sum(member.compress_size for member in zipfile.ZipFile(server.root / ZIP).infolist()[1:])


def test_the_three_commands_run_as_typed_but_for_the_budget(tmp_path):
    write_weatherbench1(tmp_path / "archive")
    with serving(tmp_path / "archive") as server:

        def typed(line):
            environment = os.environ | {"DCO_SOURCE_URL": server.url}
            command = [sys.executable, "-m", "dco_cli", *shlex.split(line)[1:]]
            done = subprocess.run(command, env=environment, capture_output=True, text=True, stdin=subprocess.DEVNULL)
            assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
            return done.stdout

        assert "54 inputs, 5 targets" in typed("dco prepare --scale small")
        example = shlex.split(typed("dco train --model dco --lead 9h --steps 20").partition("dco forecast")[2])[0]
        shutil.copy(example, "input.nc")
        typed("dco forecast input.nc --grid 1.40625deg -o out.nc")
    data, out = DataSet.find(), xr.load_dataset("out.nc")
    assert (data.manifest.val_from.year, data.manifest.test_from.year) == (2017, 2018)
    np.testing.assert_array_equal(data.read(["q925"])[:, 0], field("q", TIMES).sel(level=925))
    assert list(out.data_vars) == ["t2m", "u10", "v10", "t850", "z500"] and out.z500.shape == (1, 1, 128, 256)


def test_only_the_years_asked_for_are_transferred_as_the_plan_said(server):
    plans = []
    assert_whole(fetch(server, review=plans.append))
    assert body_bytes(server) == pytest.approx(wanted_bytes(server), abs=1000)
    static = (server.root / "5.625deg/constants/constants_5.625deg.nc").stat().st_size
    assert plans[0].transfer_bytes == body_bytes(server) + 2 * static
    assert not Workspace().data.unfinished()


def test_a_dry_run_transfers_no_field(server, dco):
    out = dco("prepare", "--url", server.url, "--inputs", "t2m", "--dry-run").out
    assert "Transfer" in out and "features" in out and "Disk free" in out
    assert body_bytes(server) == 0 and not Path("dco-work").exists()


def write_hollow_zip(root, variable, packed_bytes, unpacked_bytes):
    """Forty years that claim real sizes. The file is sparse: it holds only headers and a Zip64 directory."""
    path = root / f"5.625deg/{variable}/{variable}_5.625deg.zip"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        for year in range(1979, 2019):
            with archive.open(member := zipfile.ZipInfo(f"{variable}_{year}_5.625deg.nc"), "w"):
                file.seek(packed_bytes, os.SEEK_CUR)
            member.compress_size, member.file_size = packed_bytes, unpacked_bytes
            member.extra = b"\xff\xff\x14\x00" + bytes(20)  # as long as the times and owner that `zip` adds


@pytest.fixture
def full_size_server(tmp_path):
    """Every zip of the default inputs, at the size of hourly float32 fields that deflate to 85%."""
    write_weatherbench1(tmp_path / "hollow", [])
    for name, (variable, *_) in VARIABLES.items():
        year_bytes = 8760 * (13 if len(name) == 1 else 1) * 32 * 64 * 4
        write_hollow_zip(tmp_path / "hollow", variable, int(0.85 * year_bytes), year_bytes)
    with serving(tmp_path / "hollow") as running:
        yield running


def test_the_default_plan_takes_one_request_for_each_file_and_all_in_one_round(full_size_server, dco):
    """The server answers none until all ten are waiting, so a request that needs another's reply breaks the barrier."""
    all_waiting = threading.Barrier(10, timeout=20)

    def hold(path, span):
        with suppress(threading.BrokenBarrierError):
            all_waiting.wait()

    full_size_server.fault = hold
    dco_cli.prepare(scale="small", url=full_size_server.url, dry_run=True, review=(plans := []).append)
    assert len(full_size_server.requests) == len(set(full_size_server.requests)) == 10
    assert not all_waiting.broken
    assert plans[0].transfer_bytes == pytest.approx(3 * 0.85 * 8760 * (6 * 13 + 3) * 32 * 64 * 4, rel=1e-4)


def test_the_disk_needed_leaves_out_the_data_set_while_downloads_take_their_most(full_size_server, dco):
    """Five downloads of 13 levels, packed and unpacked, take 8.6 GB, and the pieces 3.7 GB.

    The features are 2 IMFs of 5 targets, at 8,768 times and 2,048 points, in float16.
    """
    out = dco("prepare", "--scale", "small", "--url", full_size_server.url, "--dry-run").out
    assert "Transfer     14.8 GB" in out and "up to 12.3 GB (data set 3.7 GB, features 359.1 MB)" in out


def test_the_user_is_told_what_is_going_on_before_the_first_reply(server, capsys, dco):
    told_by_then = []
    server.fault = lambda path, span: told_by_then.append(capsys.readouterr().err)
    dco("prepare", "--url", server.url, "--inputs", "t2m", "--dry-run")
    assert f"Asking for the sizes of 1 file(s) at {server.url}" in told_by_then[0]


def test_a_long_directory_takes_one_more_request(server):
    with zipfile.ZipFile(server.root / ZIP, "a") as archive:
        for number in range(500):
            archive.writestr(f"notes/{number}.txt", "")
    fetch(server, inputs="t2m", dry_run=True)
    assert len(server.requests) == 2
    assert_whole(fetch(server))


def test_a_zip_with_a_comment_is_read(server):
    with zipfile.ZipFile(server.root / ZIP, "a") as archive:
        archive.comment = b"A mirror's note. " * 1000
    assert_whole(fetch(server))


@pytest.mark.parametrize("status", [200, 400, 416, 501])
def test_a_server_that_cannot_count_a_range_from_the_end_still_serves(server, status):
    class FromTheStartOnly(Files):
        def do_GET(self):
            if self.headers.get("Range", "").startswith("bytes=-"):
                return self.reply(status, (server.root / ZIP).read_bytes() if status == 200 else b"")
            return super().do_GET()

    with serving(server.root, FromTheStartOnly) as limited:
        assert_whole(fetch(limited))


def test_a_terminal_is_asked_first(server, dco, monkeypatch):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})
    monkeypatch.setattr(sys, "stdin", terminal("n\n"))
    assert "Go ahead?" in dco("prepare", "--url", server.url, "--inputs", "t2m", fails=True).err
    assert body_bytes(server) == 0
    dco("prepare", "--url", server.url, "--inputs", "t2m", "--yes")


@pytest.mark.parametrize("form", [str, Path.as_uri])
def test_a_local_copy_serves_as_a_mirror(server, form):
    assert_whole(fetch(server, url=form(server.root)))


def test_z500_alone_comes_from_its_own_small_zip(server):
    years = {year: field("z", hours_of(year)).sel(level=500) for year in (2016, 2017, 2018)}
    write_zip(server.root, "geopotential_500", years, "geopotential_500hPa")
    data = DataSet(fetch(server, inputs="z500", step="6h"))
    np.testing.assert_array_equal(data.read(["z500"])[:5, 0], years[2016][::6])


@pytest.mark.parametrize("fault", ["503", "page", "cut", "corrupt", "stall"])
def test_a_passing_fault_is_recovered_from(server, fault, monkeypatch):
    monkeypatch.setattr(retries, "STALL_S", 2 if fault == "stall" else 30)
    server.fault = failing(fault, 2, lambda path, span: path.endswith(".zip") and len(span) > 20_000)
    assert_whole(fetch(server))


def test_corrupt_constants_are_noticed_though_they_have_no_checksum(server):
    server.fault = failing("corrupt", 1, lambda path, span: path.endswith(".nc") and len(span) > 1)
    np.testing.assert_array_equal(DataSet(fetch(server)).read(["lsm"])[0], constants().lsm)


def test_a_transfer_that_keeps_being_cut_goes_on_from_where_it_got(server):
    server.fault = failing("cut", 99, lambda path, span: path.endswith(".zip") and len(span) > 20_000)
    assert_whole(fetch(server))
    starts = [span.start for path, span in server.served if len(span) > 10_000 and path.endswith(".zip")]
    assert len(set(starts)) > 3


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("503", "answered 503"),
        ("page", "web page"),
        ("corrupt", "corrupt"),
        ("stall", "silent"),
        ("no ranges", "ignores Range"),
    ],
)
def test_a_lasting_fault_names_the_file_and_another_source(server, fault, cause, monkeypatch):
    monkeypatch.setattr(retries, "STALL_S", 0.5 if fault == "stall" else 30)
    server.fault = failing(fault, 99, lambda path, span: path.endswith(".zip") and len(span) > 20_000)
    with pytest.raises(DcoError, match=cause) as error:
        fetch(server)
    assert "2m_temperature_5.625deg.zip" in str(error.value)
    assert "dco prepare --source weatherbench2 --scale small --years 2016-2018" in str(error.value)
    with pytest.raises(DcoError, match="no finished data set"):
        DataSet.find()


@pytest.mark.parametrize("content", [b"<html>503</html>", None])
def test_an_error_page_or_half_a_zip_on_the_mirror_is_named(server, content):
    path = server.root / ZIP
    path.write_bytes(content or path.read_bytes()[:100_000])
    with pytest.raises(DcoError, match=r"2m_temperature_5.625deg.zip: File is not a zip"):
        fetch(server)


def test_a_server_that_is_gone_is_said_to_be_down(tmp_path):
    with serving(tmp_path) as server:
        pass
    with pytest.raises(DcoError, match="seems to be down"):
        fetch(server)


def test_a_missing_year_is_named_before_any_transfer(server):
    with pytest.raises(DcoError, match=r"2m_temperature_5.625deg.zip lacks the year\(s\) 2013, 2014"):
        fetch(server, years="2013-2018")
    assert body_bytes(server) == 0


def test_a_nan_slice_names_its_member_and_can_be_dropped(server):
    years = {year: field("t2m", hours_of(year)) for year in (2016, 2017, 2018)}
    years[2017][3] = np.nan
    write_zip(server.root, "2m_temperature", years)
    with pytest.raises(DcoError, match=r"t2m in 2m_temperature_2017_5.625deg.nc .* at 2017-03-01T03:00"):
        fetch(server)
    assert len(DataSet(fetch(server, drop_nan=True)).times) == len(TIMES) - 1
    start = zipfile.ZipFile(server.root / ZIP).infolist()[1].header_offset
    assert [span.start for _, span in server.served].count(start) == 1


def test_a_thin_year_is_pointed_out_and_another_request_gets_another_name(server, dco):
    assert "2918 in 2016, 2910 in 2017" in dco("prepare", "--url", server.url, "--inputs", "t2m").err
    assert len({DataSet.find().path, fetch(server), fetch(server, step="6h")}) == 3


def test_a_full_disk_names_the_file_and_a_second_attempt_finishes(server, monkeypatch):
    opener = Path.open

    def full(path, mode="r", *args, **kwargs):
        if mode == "ab":
            raise OSError(errno.ENOSPC, "No space left on device")
        return opener(path, mode, *args, **kwargs)

    with monkeypatch.context() as patch, pytest.raises(DcoError, match=r"Cannot write .*dco-work.*No space left"):
        patch.setattr(Path, "open", full)
        fetch(server)
    assert_whole(fetch(server))


def test_a_killed_fetch_resumes_without_fetching_finished_work(server, dco):
    last = zipfile.ZipFile(server.root / ZIP).infolist()[-1]
    server.fault = failing("stall", 99, lambda path, span: span.start == last.header_offset)
    words = ["prepare", "--url", server.url, "--inputs", "t2m"]
    process = subprocess.Popen([sys.executable, "-m", "dco_cli", *words])
    deadline = time.monotonic() + 60
    while len(list(Path("dco-work").glob("data/.*.partial/[!.]*.piece"))) < 2 and time.monotonic() < deadline:
        time.sleep(0.02)
    process.kill()
    process.wait()
    assert "no finished data set" in dco("train", fails=True).err

    server.fault, server.served = failing(None, 0), []
    assert "2 of 3 parts" in dco(*words).err
    assert body_bytes(server) == pytest.approx(last.compress_size, abs=1000)
    assert_whole(DataSet.find().path)


def test_pieces_that_an_earlier_release_left_as_netcdf_are_used(server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("dco_cli.data.prepare.discard", lambda folder: None)
        fetch(server)
    for piece in Path("dco-work").glob("data/.*.partial/*.piece"):
        fields = xr.load_dataset(piece, engine="zarr").drop_encoding()
        shutil.rmtree(piece)
        piece.mkdir()
        fields.to_netcdf(piece / "fields.nc")
    server.served = []
    assert_whole(fetch(server, overwrite=True))
    assert body_bytes(server) == 0


def test_a_channel_that_the_source_lacks_is_refused_at_once(server):
    with pytest.raises(DcoError, match="cannot fetch msl, z123"):
        fetch(server, inputs="t2m,msl,z123")
    assert not server.served


def test_a_certificate_that_no_authority_signed_is_refused(server):
    with serving(server.root, tls=untrusted_tls()) as secure, pytest.raises(DcoError, match="certificate verify"):
        fetch(secure)
    assert not secure.served
