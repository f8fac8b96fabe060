"""Runs, files and names from someone else."""

import csv
import json
import os
import pickle
import shutil
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dco_cli
from dco_cli import DcoError
from tests.training.helpers import train
from tests.weather import weather


class Marker:
    def __reduce__(self):
        return os.mkdir, ("code-ran",)


def test_pickled_weights_are_refused_unread(run):
    shutil.copytree(run, "theirs")
    Path("theirs/weights.safetensors").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(DcoError, match="damaged or not this run's"):
        dco_cli.forecast(run / "input.nc", run="theirs")
    assert not Path("code-ran").exists()


def test_a_zarr_store_that_holds_a_pickle_is_refused_unread():
    weather().to_zarr("in.zarr", zarr_format=2, consolidated=False)
    metadata = Path("in.zarr/latitude/.zarray")
    # Zarr itself looks at the first such codec only.
    changes = {"dtype": "|O", "fill_value": None, "filters": [{"id": "vlen-utf8"}], "compressor": {"id": "pickle"}}
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | changes))
    metadata.with_name("0").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(DcoError) as refusal:
        dco_cli.inspect("in.zarr")
    assert not Path("code-ran").exists() and "as a pickle" in str(refusal.value)


def test_a_model_is_named_from_the_registry_and_never_imported_by_its_manifest(run):
    manifest = Path(shutil.copytree(run, "theirs"), "manifest.json")
    manifest.write_text(manifest.read_text().replace('"name": "dco"', '"name": "os:abort"'))
    with pytest.raises(DcoError, match="no model 'os:abort'"):
        dco_cli.forecast(run / "input.nc", run="theirs")


@pytest.mark.parametrize("name", ["../../../../outside", "/outside", "..", "=1+1"])
def test_a_channels_name_cannot_be_a_path_or_a_formula(home, run, name):
    for source, copy in ((run, "run"), (home / "data/globe", "data")):
        manifest = Path(shutil.copytree(source, copy), "manifest.json")
        manifest.write_text(manifest.read_text().replace('"t850"', json.dumps(name)))
    with pytest.raises(DcoError, match="plain words"):
        dco_cli.forecast(run / "input.nc", run="run", output="out.zarr")
    with pytest.raises(DcoError, match="plain words"):
        dco_cli.features("data")


def places(node, path=()):
    keys = node if isinstance(node, dict) else range(min(len(node), 2)) if isinstance(node, list) else ()
    return [place for key in keys for place in ([(*path, key), *places(node[key], (*path, key))])]


ODD_VALUES = [
    None,
    True,
    0,
    -1,
    3,
    10**12,
    1e300,
    float("nan"),
    "",
    "x",
    "PT0S",
    "P999999D",
    "9999-12-31T00:00Z",
    [],
    {},
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(choices=st.data(), value=st.sampled_from(ODD_VALUES))
def test_an_edited_manifest_gives_a_forecast_or_a_message(run, choices, value):
    content = node = json.loads((run / "manifest.json").read_text())
    *parents, last = choices.draw(st.sampled_from(places(content)))
    for key in parents:
        node = node[key]
    node[last] = value
    Path(shutil.copytree(run, "theirs", dirs_exist_ok=True), "manifest.json").write_text(json.dumps(content))
    with suppress(DcoError):
        json.dumps(dco_cli.inspect("theirs"), allow_nan=False)
        assert dco_cli.forecast(run / "input.nc", run="theirs").t850.notnull().all()


@pytest.mark.parametrize("name", ["../up", "/root", "a/b", "..", ".hidden", "a\\b", "a\nb", "x" * 101])
@pytest.mark.parametrize("command", ["prepare in.nc", "train --steps 1", "reproduce --only table3"])
def test_a_name_cannot_reach_outside_its_folder(dco, command, name):
    weather().to_netcdf("in.nc")
    dco_cli.prepare("in.nc", scale="native")
    before = set(Path().rglob("*"))
    assert "cannot name a" in dco(*command.split(), "--name", name, "--overwrite", fails=True).err
    assert set(Path().rglob("*")) == before


def test_a_zips_members_stay_in_the_folder_that_they_are_unpacked_to(monkeypatch, tmp_path):
    (scratch := tmp_path / "a/b/c").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    weather().to_netcdf("in.nc")
    link = zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    with zipfile.ZipFile("in.zip", "w") as archive:
        archive.writestr(link, str(tmp_path))
        for name in ("../../../up.nc", str(tmp_path / "absolute.nc")):
            archive.writestr(name, Path("in.nc").read_bytes())
    before = set(tmp_path.rglob("*"))
    assert dco_cli.inspect("in.zip")["channels"][0]["times"] == 60
    assert set(tmp_path.rglob("*")) == before


def test_names_and_attributes_stay_text_in_a_csv_and_on_a_terminal(dco):
    fields = weather().assign_attrs(source="[bold]Simulated\x1b[2J\x1b]0;title\x07")
    fields["=SUM(A1)"] = fields.t850.assign_attrs(units="\x1b[31m")
    dco_cli.prepare(fields, scale="native")
    run, names = train(steps=1), ["=1+1", "+1", "-1", "@A1", 'a,"b"\nc']
    pd.DataFrame({"name": names, "lat": 1, "lon": -2}).to_csv("points.csv")
    out = dco("forecast", run / "input.nc", "--points", "points.csv").out
    header, *rows = csv.reader(out.splitlines(keepends=True))
    assert [row[0] for row in rows] == ["'=1+1", "'+1", "'-1", "'@A1", 'a,"b"\nc'] and header[-1] == "_SUM_A1_"
    for shown in (dco("inspect", run.name), dco("evaluate")):
        assert "[bold]Simulated" in shown.out and not {"\x1b", "\x07"} & set(shown.out + shown.err)


def test_an_addresses_password_is_not_printed(dco):
    refusal = dco("prepare", "--url", "nothing://me:secret@127.0.0.1/era5", fails=True).err
    assert "127.0.0.1/era5" in refusal and "secret" not in refusal
