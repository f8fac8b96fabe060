import shutil

import pytest
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.geometry.grid import Grid
from dco_cli.runs import Run
from tests.training.helpers import interrupt_at, same_weights, train
from tests.weather import weather

STILL = {"training": {"learning_rate": 1e-9}}


def test_weights_follow_their_channels_by_name_whatever_the_order(run):
    dco_cli.prepare(weather(), scale="native", inputs="t850,orography,z500", targets="t850,z500")
    child = train(init=run, lead="12h", steps=1, config=STILL)
    assert Run(child).forecaster.task.target_names != Run(run).forecaster.task.target_names
    ours, parents = (dco_cli.forecast(run / "input.nc", run=held) for held in (child, run))
    xr.testing.assert_allclose(ours, parents, rtol=1e-6)
    assert dco_cli.inspect(child)["init"] == "globe"


def test_it_gives_a_head_start_on_later_weather_with_other_channels_and_a_finer_grid(run):
    later = weather(Grid.regular(18), start="2020-06-01")
    dco_cli.prepare(later.assign(extra=later.z500.drop_attrs() ** 2).drop_vars("orography"), scale="native")
    tuned, fresh = (Run(train(lead="12h", steps=10, **options)).best.rmse for options in ({"init": run}, {}))
    assert all(tuned[name] < 0.7 * fresh[name] for name in ("z500", "t850"))


def test_scores_say_so_when_an_ancestor_learned_from_their_dates(run, dco):
    dco_cli.prepare(weather(start="2020-06-01"), scale="native")
    parent = train(init=run, steps=1)
    assert "Caveat" not in dco("evaluate").out
    dco_cli.prepare(weather(start="2020-02-10"), scale="native")
    assert "learned from dates" in dco("train", "--init", parent, "--steps", 1).err
    assert "Caveat" in dco("evaluate").out


def test_a_run_resumes_without_its_parent(run, monkeypatch):
    dco_cli.prepare(weather(), scale="native")
    whole = train(init=shutil.copytree(run, "parent"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 3)
        train(init="parent", name="broken")
    shutil.rmtree("parent")
    assert same_weights(whole, train(resume=True))


def test_another_network_or_data_that_a_flat_model_cannot_take_is_refused(run):
    dco_cli.prepare(weather(), scale="native")
    with pytest.raises(DcoError, match="has name = dco"):
        train(init=run, model="deeponet")
    flat = train(model="deeponet", steps=1)
    dco_cli.prepare(weather(), scale="native", inputs="z500")
    with pytest.raises(DcoError, match="must have its inputs"):
        train(init=flat)
