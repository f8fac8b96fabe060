"""Commands that meet each other, or another release's work."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.data.dataset import DataSet
from dco_cli.emd import cache
from dco_cli.emd.decompose import state_imfs
from dco_cli.storage.staging import staged
from dco_cli.storage.workspace import Workspace
from dco_cli.training import loop
from tests.faults.processes import Command, assert_refused, litter
from tests.training.helpers import same_weights, train
from tests.weather import weather


def prepare(periods=60, start="2020-02-20"):
    return dco_cli.prepare(weather(periods=periods, start=start), scale="native", name="waves", overwrite=True)


def rebuild_before_first_call(monkeypatch, owner, name):
    original = getattr(owner, name)

    def rebuilding(*arguments):
        monkeypatch.setattr(owner, name, original)
        prepare(30, "2021-07-01")
        return original(*arguments)

    monkeypatch.setattr(owner, name, rebuilding)


def test_of_two_runs_on_one_name_one_is_refused_and_runs_with_no_name_get_one_each():
    prepare()
    Path("small.toml").write_text("[model]\nwidth = 8\ndepth = 1\n[training]\nsteps = 30")
    lines = [f"train --config small.toml --device cpu --seed {seed} {'--name same' * (seed < 2)}" for seed in range(4)]
    done = [command.finish() for command in list(map(Command, lines))]
    winner, loser = sorted(range(2), key=lambda seed: done[seed].code)
    assert [done[seed].code for seed in (winner, 2, 3)] == [0, 0, 0]
    assert_refused(done[loser], "Another command is writing", "already exists")
    manifests = {run.name: json.loads((run / "manifest.json").read_text()) for run in Workspace().runs.finished()}
    seeds = {name: manifest["config"]["training"]["seed"] for name, manifest in manifests.items()}
    assert seeds.pop("same") == winner and sorted(seeds.values()) == [2, 3] and not litter(".")


def test_a_name_that_another_command_has_claimed_is_passed_over():
    with Workspace().data.claim("native"):
        assert dco_cli.prepare(weather(), scale="native").name == "native-2"


def assert_features_are_of(data):
    expected = state_imfs(data.read(["z500", "t850"]), [data.manifest.moments[name] for name in ("z500", "t850")], 2)
    np.testing.assert_array_equal(np.load(dco_cli.features() / "imfs.npy"), expected)


def test_two_forecasts_cannot_write_one_file(run):
    with staged(Path("out.nc")) as aside:
        aside.write_text("first")
        with pytest.raises(DcoError, match=r"Another command is writing out\.nc"):
            dco_cli.forecast(run / "input.nc", run=run, output="out.nc")
    assert Path("out.nc").read_text() == "first"


def test_a_run_whose_data_is_rebuilt_under_it_ends_as_it_would_have(monkeypatch):
    prepare()
    whole = train()
    rebuild_before_first_call(monkeypatch, loop, "learning_rate")
    run = train()
    assert same_weights(whole, run)
    xr.testing.assert_identical(*(xr.load_dataset(path / "input.nc") for path in (whole, run)))
    with pytest.raises(DcoError, match="rebuilt"):
        dco_cli.evaluate(run)


def test_scores_stop_when_their_data_is_rebuilt(monkeypatch):
    prepare()
    train(steps=1)
    rebuild_before_first_call(monkeypatch, DataSet, "read")
    with pytest.raises(DcoError, match="rebuilt or removed while"):
        dco_cli.evaluate()


@pytest.mark.parametrize(("owner", "name"), [(cache, "_compute"), (cache._CacheWriter, "write_block")])
def test_features_of_data_that_is_rebuilt_meanwhile_are_not_kept(monkeypatch, owner, name):
    path = prepare()
    rebuild_before_first_call(monkeypatch, owner, name)
    with pytest.raises(DcoError, match="rebuilt or removed while"):
        dco_cli.features()
    assert not list(path.rglob("*.npy"))
    assert_features_are_of(DataSet(path))


def test_features_copied_from_other_data_are_made_again():
    prepare()
    shutil.copytree(dco_cli.features(), "kept")
    path = prepare(60, "2021-07-01")
    shutil.copytree("kept", path / "features/2-imfs-fast")
    assert_features_are_of(DataSet(path))


def test_work_in_a_newer_format_asks_for_an_upgrade_and_hides_no_other(dco, home):
    for kind, name in (("data", "globe"), ("runs", "globe"), ("data", "fine"), ("runs", "region")):
        shutil.copytree(home / kind / name, f"dco-work/{kind}/{name}")
    for folder in ("data/fine", "runs/region"):
        Path("dco-work", folder, "manifest.json").write_text('{"format_version": 2, "all": "different"}')
    Path("dco-work/data/globe").rename("dco-work/data/renamed")
    for line in (
        "forecast in.nc --run region",
        "evaluate region",
        "inspect region",
        "train --data renamed --init region",
    ):
        assert "in format 2, and this dco reads up to 1. Upgrade dco" in dco(*line.split(), fails=True).err
    facts = dco_cli.inspect()
    assert [row["name"] for row in facts["runs"]] == ["globe"] and len(facts["not_read"]) == 2
    assert "persistence" in dco("evaluate", "globe").out
