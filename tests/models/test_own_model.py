"""The example of a user's operator, found through its entry point."""

import json
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

import dco_cli
from dco_cli import DcoError
from dco_cli.models.operators import registry
from dco_cli.runs import Run
from tests.training.helpers import train
from tests.weather import weather

EXAMPLE = Path(__file__).parents[2] / "examples/own_model"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The example as pip would lay it out. Yields the file that lists its entry points."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    info = tmp_path / "site/dco_local_operator-0.1.0.dist-info"
    info.mkdir(parents=True)
    shutil.copy(EXAMPLE / "local_operator.py", info.parent)
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    ((group, entries),) = project["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(info.parent)
    dco_cli.prepare(weather(), scale="native")
    yield info / "entry_points.txt"
    sys.modules.pop("local_operator", None)


def test_it_trains_with_its_own_keys_and_is_scored_forecast_and_studied(installed, dco):
    Path("local.toml").write_text("[model]\nhidden = 12")
    dco("train", "--model", "local", "--config", "local.toml", "--steps", 150, "--name", "mine")
    run = Run.find("mine")
    assert run.forecaster.operator.network[0].out_channels == 12 and run.manifest.config.training.learning_rate == 0.01
    scores = json.loads(dco("evaluate", "--json").out)["scores"]
    rmse = {row["model"]: row["rmse"] for row in scores if row["channel"] == "z500"}
    assert rmse["mine"] < 0.7 * rmse["persistence"]
    dco("forecast", run.path / "input.nc", "--grid", 10, "--lead", "1d", "-o", "out.nc")
    dco(
        "reproduce", "--models", "local", "--only", "table3", "--presets", "default", "--leads", "6h", "--minutes", 0.02
    )
    assert "Local" in Path("dco-work/studies/native/report.html").read_text()


def test_another_operators_key_is_refused(installed):
    with pytest.raises(DcoError, match=r"config of Local has unknown key model.width, model.depth \(known: .*hidden"):
        train(model="local")


def test_once_it_is_uninstalled_its_run_is_named_and_breaks_no_other(installed, dco):
    train(name="ours", steps=1)
    run = train(model="local", name="mine", steps=1, config={})
    installed.unlink()
    result = dco("evaluate")
    assert "Passing over the run mine" in result.err and "ours" in result.out
    assert [row["name"] for row in dco_cli.inspect()["runs"]] == ["ours", "mine"]
    for words in (("evaluate", "mine"), ("forecast", run / "input.nc")):
        assert "There is no model 'local'" in dco(*words, fails=True).err


@pytest.mark.parametrize(
    ("target", "message"), [("absent:Operator", "cannot be imported from absent"), ("os:getcwd", "must be a subclass")]
)
def test_a_broken_entry_point_stops_only_those_who_ask_for_it(installed, dco, target, message):
    installed.write_text(f"[dco_cli.models]\nlocal = {target}")
    assert message in dco("train", "--model", "local", fails=True).err
    assert message in dco("reproduce", "--dry-run").out


def test_a_notebook_can_register_one_for_its_own_process(installed, monkeypatch):
    from local_operator import LocalOperator

    from dco_cli.operators import register

    monkeypatch.setattr(registry, "_registered", {})
    register("Sketch", LocalOperator)
    assert isinstance(Run(train(model="sketch", steps=1, config={})).forecaster.operator, LocalOperator)
    with pytest.raises(DcoError, match="one of dco's own"):
        register("dco", LocalOperator)
