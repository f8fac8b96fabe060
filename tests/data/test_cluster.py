import filecmp
import json
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dco_cli
from dco_cli import DcoError, workers
from dco_cli.data.dataset import DataSet
from tests.data.sources.archives import write_weatherbench1
from tests.weather import weather

distributed = pytest.importorskip("distributed")
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(n_workers=2, threads_per_worker=2, **LOOPBACK) as started:
        yield started


def tasks_run(cluster):
    return cluster.scheduler.n_tasks


def assert_same_files(first, second):
    names = [{str(p.relative_to(top)) for p in top.rglob("*") if p.is_file()} for top in (first, second)]
    assert names[0] == names[1]
    assert set(filecmp.cmpfiles(first, second, names[0], shallow=False)[0]) >= {
        name for name in names[0] if not name.endswith("manifest.json")
    }
    manifests = [json.loads((top / "manifest.json").read_text()) for top in (first, second)]
    assert all(manifests[0][key] == manifests[1][key] for key in ("fingerprint", "moments", "time_count"))


def test_a_cluster_writes_the_same_bytes_as_one_machine(cluster, dco, monkeypatch):
    monkeypatch.setattr("dco_cli.geometry.blocks.BLOCK_BYTES", 1e5)
    fields = weather()
    fields.z500[7, 2, 3] = np.nan
    fields.isel(time=slice(25)).to_netcdf("early.nc")
    fields.isel(time=slice(25, None)).to_zarr("late.zarr", zarr_format=2)
    for name, where in (("here", []), ("there", ["--cluster", cluster.scheduler_address])):
        prepare = ["prepare", "early.nc", "late.zarr", "--scale", "small", "--drop-nan", "--name", name]
        for command in (prepare, ["features", "--data", name]):
            before = tasks_run(cluster)
            dco(*command, *where)
            assert (tasks_run(cluster) - before >= 10) == bool(where)
    assert len(DataSet.find("there").times) == 59
    assert_same_files(Path("dco-work/data/here"), Path("dco-work/data/there"))


def test_a_source_is_cut_down_on_a_cluster(cluster):
    write_weatherbench1(Path("archive"), ["t2m"])
    options = {"url": "archive", "inputs": "t2m,lsm", "years": "2016"}
    here = dco_cli.prepare(name="here", **options)
    assert_same_files(here, dco_cli.prepare(name="there", cluster=cluster.scheduler_address, **options))


def test_a_dataset_of_dask_arrays_is_read_on_a_cluster(cluster, monkeypatch):
    monkeypatch.setattr("dco_cli.geometry.blocks.BLOCK_BYTES", 1e5)
    here = dco_cli.prepare(weather())
    assert_same_files(here, dco_cli.prepare(weather().chunk(time=9), cluster=cluster.scheduler_address))


def test_the_command_in_its_own_process_can_use_a_cluster(cluster):
    weather().to_netcdf("in.nc")
    words = ["prepare", "in.nc", f"--cluster={cluster.scheduler_address}"]
    subprocess.run([sys.executable, "-m", "dco_cli", *words], check=True, capture_output=True)
    assert len(DataSet.find().times) == 60


def test_a_fault_that_a_worker_finds_is_told_as_on_one_machine(cluster):
    fields = weather()
    fields.z500[7] = np.nan
    with pytest.raises(DcoError, match=r"missing values.* z500.*--drop-nan"):
        dco_cli.prepare(fields, cluster=cluster.scheduler_address)
    assert not list(Path("dco-work").rglob("z500"))


def test_a_path_that_the_workers_cannot_see_is_named(cluster):
    with workers.open_workers(cluster.scheduler_address) as pool, pytest.raises(DcoError, match=r"cannot see .*absent"):
        pool.require_shared([Path(), Path("absent")])


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_S", 0.2)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(DcoError, match="Cannot reach a Dask scheduler"):
            dco_cli.prepare(weather(), cluster=f"tcp://127.0.0.1:{unheard.getsockname()[1]}")


def test_a_cluster_with_no_workers_is_refused(monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_S", 1)
    with distributed.LocalCluster(n_workers=0, **LOOPBACK) as empty, pytest.raises(DcoError, match="has no workers"):
        dco_cli.prepare(weather(), cluster=empty.scheduler_address)
