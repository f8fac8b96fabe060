"""A real small file system, filled or made read-only. It is mounted in a namespace of its own, which needs no root."""

import ctypes
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import dco_cli
from dco_cli.storage import disk as disks
from tests.faults.processes import Command, assert_refused, contents, litter
from tests.weather import weather

_SCRIPT = "mount -t tmpfs -o size=8m none disk && echo && read _ && mount -o remount,ro,bind disk && echo && read _"
WRITERS = {
    "prepare in.nc --scale native --name globe --overwrite": "data/globe",
    "features --data globe --imfs 3": "data/globe/features/3-imfs-fast",
    "train --data globe --config small.toml --device cpu --name globe --overwrite": "runs/globe",
    "forecast in.nc --run globe --time all -o disk/out.nc": "out.nc",
    "forecast in.nc --run globe --time all -o disk/out.zarr": "out.zarr",
    "forecast in.nc --run globe --time all --points points.csv -o disk/out.csv": "out.csv",
    "plot globe --kind curves -o disk/out.png": "out.png",
}


@pytest.fixture
def disk(home):
    Path("disk").mkdir()
    weather(periods=50).to_netcdf("in.nc")
    Path("points.csv").write_text("lat,lon\n" + "1,2\n" * 20)
    Path("small.toml").write_text("[model]\nwidth = 16\ndepth = 2\n[training]\nsteps = 10")
    if not shutil.which("unshare"):
        pytest.skip("needs unshare")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--map-root-user", "--mount", "sh", "-c", _SCRIPT], bufsize=0, **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs user namespaces")

        def protect():
            holder.stdin.write(b"\n")
            assert holder.stdout.readline()

        path = Path(f"/proc/{holder.pid}/cwd/disk")
        for kind in ("data", "runs"):
            shutil.copytree(home / kind / "globe", path / kind / "globe")

        def run(line):
            return Command(f"{line} --workdir disk", partial(enter, holder.pid)).finish()

        yield SimpleNamespace(path=path, protect=protect, run=run)


def enter(holder):
    here = Path.cwd()
    for kind in ("user", "mnt"):
        assert ctypes.CDLL(None).setns(os.open(f"/proc/{holder}/ns/{kind}", os.O_RDONLY), 0) == 0
    os.chdir(here)
    disks.free_bytes = lambda path: 10**12  # as when another program fills the disk after the check


@pytest.mark.parametrize("line", WRITERS)
def test_a_disk_that_fills_gives_a_message_and_keeps_what_was_there(disk, line):
    result, ballast = disk.path / WRITERS[line], disk.path / "ballast"
    before = {name: content for name, content in contents(disk.path).items() if not name.endswith(".lock")}
    was_there = result.exists()
    for free_bytes in (0, 4096, 20_000, 60_000, 200_000, 600_000, 4_000_000):
        ballast.write_bytes(b"")
        ballast.write_bytes(bytes(shutil.disk_usage(disk.path).free - free_bytes))
        if (done := disk.run(line)).code == 0:
            break
        assert_refused(done, "Check that the disk has room")
        assert result.exists() == was_there and before.items() <= contents(disk.path).items()
    assert done.code == 0 and free_bytes > 4096 and not litter(disk.path)
    squeezed = contents(result)
    ballast.unlink()
    assert disk.run(line).code == 0
    same = [name for name in squeezed if squeezed[name] == contents(result)[name]]
    assert set(squeezed) - set(same) <= {"log.csv", "manifest.json"}  # which hold the seconds taken


def test_a_read_only_work_folder_serves_every_reader_and_names_itself_to_every_writer(disk):
    disk.protect()
    for line in WRITERS:
        assert_refused(disk.run(line), "you may write there")
    for line in ("inspect", "features", "evaluate", "forecast in.nc -o out.nc", "plot -o out.png"):
        assert disk.run(line).code == 0
    assert dco_cli.train(disk.path / "data/globe", config="small.toml").is_dir()
