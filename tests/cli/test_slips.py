"""Slips that users make in options and arguments."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dco_cli
from dco_cli import DcoError
from tests.training.helpers import train
from tests.weather import weather


@pytest.fixture
def work(home):
    shutil.copytree(home, "dco-work")
    weather().to_netcdf("in.nc")
    shutil.copy("in.nc", "like.nc")
    Path("points.csv").write_text("lat,lon,owner\n1,2,me\n")
    Path("folder.png").mkdir()
    Path("folder.png/mine.txt").write_text("mine")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("forecast in.nc --like like.nc -o like.nc", "one of the input files"),
        ("forecast in.nc --points points.csv -o points.csv", "one of the input files"),
        ("forecast in.nc -o dco-work/data/fine/fields.zarr", "holds a prepared data set"),
        (f"forecast in.nc -o {'x' * 300}.nc", "name too long"),
        ("plot --kind curves -o folder.png", "Is a directory"),
        ("plot in.nc --lead 6h", "There is no lead of 6h"),
        ("plot --kind curves --truth fine", "--truth does not apply"),
        ("plot absent.nc", "no file or folder"),
        ("train --data in.nc", "Make one with `dco prepare`"),
        ("train --data fine --truth globe", "Swap the two"),
        ("prepare in.nc --val-from 0001-01-01T00+05:00", "not a date"),
        ("prepare in.nc --years 0000", "not a range of years"),
        ("reproduce --data globe --leads ,", "not a duration"),
        ("reproduce --data globe --truth region", "must cover"),
    ],
)
def test_a_slip_is_explained_and_changes_no_file(work, dco, line, message):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = files()
    assert message in dco(*line.split(), fails=True).err
    assert files() == before


def test_a_list_option_given_twice_takes_both(work, dco):
    dco("prepare", "in.nc", "--scale", "native", "--inputs", "z500", "--inputs", "t850,orography")
    dco("train", "--lead", "6H", "--lead", "720min,18h", "--steps", "1", "--model", "DeepONet", "--name", "mine")
    facts = json.loads(dco("inspect", "mine", "--json").out)
    assert (facts["lead"], len(facts["inputs"]), facts["model"]) == ("6h,12h,18h", 2, "deeponet")


def test_fields_or_an_empty_list_do_not_stand_for_whatever_is_in_the_work_folder(work):
    with pytest.raises(DcoError, match="not a Dataset"):
        train(data=weather())
    with pytest.raises(DcoError, match="not a Dataset"):
        dco_cli.evaluate("globe", data=weather())
    with pytest.raises(DcoError, match="empty"):
        dco_cli.evaluate(Path().glob("nothing*"))


def test_numpys_and_pandass_values_serve_as_arguments():
    fields = weather()
    dco_cli.prepare(fields.z500, scale="native", inputs=np.array(["z500"]), step=np.diff(fields.time)[0])
    assert np.load(dco_cli.features(imfs=np.int64(3)) / "imfs.npy").shape[2] == 3
    run, stations = train(steps=1), pd.DataFrame({"lat": [1], "lon": [2]}, pd.Index(["Oslo"], name="station"))
    out = dco_cli.forecast(fields, run=Path(run.name), lead=dco_cli.evaluate(run).lead.values, points=stations)
    assert out["name"].item() == "Oslo" and out.prediction_timedelta == np.timedelta64(6, "h")


def test_a_tilde_is_the_home_folder_in_every_path(work, dco, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    dco("forecast", "~/in.nc", "--run=~/dco-work/runs/globe", "--points=~/points.csv", "--output=~/out.csv")
    dco("plot", "~/in.nc", "--channels=orography,z500", "--output=~/out.png")
    assert Path("out.csv").exists() and Path("out.png").exists() and not Path("~").exists()


def test_a_target_named_as_a_column_is_not_overwritten_by_it():
    fields = weather().rename(t850="lead_hours")
    dco_cli.prepare(fields, scale="native")
    with pytest.raises(DcoError, match="lead_hours has the name of a column"):
        dco_cli.forecast(fields, run=train(steps=1), points=pd.DataFrame({"lat": [1], "lon": [2]}))


def test_a_data_set_too_short_to_train_on_is_pointed_out(caplog):
    dco_cli.prepare(weather(), scale="native", val_from="2020-02-20T06")
    assert "The training period(s) hold no three times in a row" in caplog.text


def test_maps_of_fields_that_share_no_time_are_refused():
    fields = weather()
    early, late = fields.z500[:5], fields.t850[5:].rename(time="date")
    xr.merge([early, late]).to_netcdf("in.nc")
    with pytest.raises(DcoError, match="share no time"):
        dco_cli.plot("in.nc")
