"""Data sets, runs and studies of every released format must open whole, and go on giving the same forecasts."""

import json
import shutil
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dco_cli
from dco_cli import variables
from dco_cli.data.dataset import DataSet
from dco_cli.migrations import migrated
from dco_cli.models.operators.registry import operator_class
from dco_cli.runs import Run
from dco_cli.storage.manifests import RunManifest
from dco_cli.study.plan import plan_parts
from dco_cli.study.results import StudyManifest
from dco_cli.training.goal import Goal
from dco_cli.training.new_spec import resolve_spec
from dco_cli.variables import Quantity
from tests.stored.make_golden_1 import FEW_SLOTS, NARROW, STUDY
from tests.training.helpers import train
from tests.weather import weather

HERE = Path(__file__).parent
GOLDEN = HERE / "golden-1"
OPTIONS = json.loads((GOLDEN / "forecasts/options.json").read_text())
LAST_RING_DEG = 78.75
PAPER = {"preset": "global"}
FINISHED = [name for name in OPTIONS if name != "unfinished"]


@pytest.fixture
def waves():
    return Path(shutil.copytree(HERE / "format-1", "dco-work"))


@pytest.fixture
def golden():
    return Path(shutil.copytree(GOLDEN / "work", "dco-work"))


def with_the_fixes(released):
    """A released forecast as the changelog says that it now is: within its bounds, and with polar winds left open."""
    bounds = {"tp": (0, None), "tcc": (0, 1)}
    fixed = released.assign({name: released[name].clip(*bounds[name]) for name in bounds if name in released})
    winds = {name: fixed[name].where(abs(fixed.latitude) < LAST_RING_DEG) for name in ("u10", "v10") if name in fixed}
    return fixed.assign(winds)


def without_levels(forecast):
    return forecast.drop_vars([name for name in forecast.coords if name.startswith(("pressure_", "height_"))])


def assert_gives_its_forecast(run, tolerance=1e-4):
    """`tolerance` is a share of each field's standard deviation."""
    forecast = dco_cli.forecast(run / "input.nc", run=run, device="cpu", **OPTIONS[run.name])
    forecast = without_levels(forecast)
    released = xr.load_dataset(GOLDEN / f"forecasts/{run.name}.nc", decode_timedelta=True)
    assert list(forecast.data_vars) == list(released.data_vars)
    if "q" in forecast:  # a vorticity, which was held at zero as if it were a humidity
        assert forecast.q.min() < 0
        forecast["q"] = forecast.q.clip(0)
    for name, expected in with_the_fixes(released).data_vars.items():
        xr.testing.assert_allclose(
            forecast[name].where(expected.notnull()), expected, rtol=1e-6, atol=tolerance * float(expected.std())
        )


def test_a_stored_data_set_holds_its_weather_and_can_be_trained_on(waves):
    np.testing.assert_allclose(DataSet.find().read(["t850"])[:, 0], weather(periods=40).t850, rtol=1e-6)
    assert Run(dco_cli.train(steps=2)).manifest.steps_done == 2


def test_a_stored_run_gives_the_forecast_and_the_scores_that_it_gave(waves):
    run = Run.find()
    xr.testing.assert_allclose(
        without_levels(dco_cli.forecast(run.path / "input.nc", grid="15deg", device="cpu")),
        xr.load_dataset(waves / "forecast.nc"),
        rtol=1e-5,
    )
    rmse = dco_cli.evaluate(split="val", device="cpu").rmse.sel(model=run.name)[0]
    np.testing.assert_allclose(rmse, list(run.best.rmse.values()), rtol=1e-3)


@pytest.mark.parametrize("name", FINISHED)
def test_every_kind_of_run_gives_the_forecast_that_it_gave(name):
    assert_gives_its_forecast(GOLDEN / "work/runs" / name)


def test_a_variable_that_is_added_to_the_tables_changes_no_stored_run(monkeypatch):
    runs = [GOLDEN / "work/runs/unknown", train(dco_cli.prepare(GOLDEN / "sources/unknown.nc", scale="native"))]
    fields = xr.load_dataset(runs[0] / "input.nc")
    before = [dco_cli.forecast(fields, run=run) for run in runs]
    for name in ("tp", "sst", "tcc", "q", "vo", "vcur"):
        quantity = Quantity(name, "surface", fields[name].units, (-1e9, 1e9), name, "northward_wind", "")
        monkeypatch.setitem(variables._BY_ALIAS, name, quantity)
    for run, forecast in zip(runs, before, strict=True):
        xr.testing.assert_equal(dco_cli.forecast(fields, run=run), forecast)


def test_a_stored_run_is_migrated_as_it_is_loaded_and_its_files_stay_as_they_are(golden):
    manifest = golden / "runs/dco/manifest.json"
    stored = manifest.read_bytes()
    run = RunManifest.load(manifest.parent)
    assert manifest.read_bytes() == stored and json.loads(stored)["format_version"] == 1
    assert [channel.name for channel in run.spec.task.channels if channel.parity == "odd"] == ["v10"]
    assert (run.spec.task.channel("u10").partner, run.spec.task.channel("q850").bounds) == ("v10", (0, np.inf))
    assert run.training_weather.days_of_year == list(range(50, 58))  # from 20 to 27 February


@pytest.mark.parametrize("name", [name for name in FINISHED if name != "fine-tuned"])
def test_a_migrated_spec_is_the_one_that_the_same_config_resolves_to(name):
    run = RunManifest.load(GOLDEN / "work/runs" / name)
    goal = Goal(run.data.step, run.leads, run.data.targets, run.data.targets, rollout=None, is_ensemble=False)
    resolved = resolve_spec(run.config, run.data, run.truth, goal, {})
    assert resolved.feature_groups == run.spec.feature_groups
    parsed = operator_class(run.spec.operator.name).parse_config(run.spec.operator.arguments)
    assert parsed.model_dump(mode="json") == run.spec.operator.arguments
    assert resolved.task == run.spec.task or name == "unknown"  # format 1 kept no standard name of those


@pytest.mark.parametrize(("name", "options"), [("dco", {}), ("leads", {"lead": "6h,12h"}), ("dco-paper", PAPER)])
def test_a_seeded_run_has_the_losses_that_it_had(golden, name, options):
    stored = RunManifest.load(golden / "runs" / name)
    # These now follow the budget and the data.
    training = {"mixed_precision": False} | stored.config.training.model_dump(include={"learning_rate", "weight_decay"})
    as_released = FEW_SLOTS | {"dropout": 0, "imf_gain": 1}
    config = {"model": NARROW | (as_released if options is PAPER else {"dropout": 0.25}), "training": training}
    again = dco_cli.train(stored.data_name, steps=40, config=config, device="cpu", **options)
    ours, released = (
        pd.read_csv(run / "log.csv")[["train_loss", "val_loss"]] for run in (again, golden / "runs" / name)
    )
    pd.testing.assert_frame_equal(ours, released, rtol=2e-3)  # another processor rounds otherwise


@pytest.mark.parametrize(
    ("name", "mean", "std", "bounds"),
    [
        ("tcc", 0.6, 0.4, [0, 1]),
        ("tcc", 60, 40, [0, None]),
        ("tp", -3, 1, [None, None]),
        ("tp", 1e-6, 1e-3, [None, None]),
    ],
    ids=["fraction", "percent in disguise", "logarithm", "anomaly"],
)
def test_a_stored_run_gets_only_those_bounds_that_its_data_bears_out(name, mean, std, bounds):
    stored = json.loads((GOLDEN / "work/runs/unknown/manifest.json").read_text())
    stored["data"]["moments"][name] = {"mean": mean, "std": std}
    (channel,) = (one for one in migrated(stored)["spec"]["task"]["channels"] if one["name"] == name)
    assert [channel["lower_bound"], channel["upper_bound"]] == bounds


def test_a_users_own_operator_keeps_the_keys_that_were_chosen_for_it():
    stored = json.loads((GOLDEN / "work/runs/dco/manifest.json").read_text())
    stored["config"]["model"] |= {"name": "mine", "depth": 4}
    assert migrated(stored)["spec"]["operator"] == {"name": "mine", "arguments": {"width": 8}}


def test_an_unfinished_run_ends_as_it_would_have(golden):
    run = dco_cli.train(name="unfinished", resume=True, device="cpu")
    assert RunManifest.load(run).steps_done == 20
    assert_gives_its_forecast(run, tolerance=1e-2)  # another processor rounds the last ten steps otherwise


@pytest.mark.parametrize("name", ["globe", "fine", "plain", "region", "unknown"])
def test_data_prepared_again_is_the_data_that_the_runs_were_trained_on(name):
    again = dco_cli.prepare(GOLDEN / f"sources/{name}.nc", scale="native")
    assert dco_cli.inspect(again)["fingerprint"] == dco_cli.inspect(GOLDEN / "work/data" / name)["fingerprint"]


def test_a_stored_feature_cache_is_used_and_a_stored_run_can_be_fine_tuned(golden):
    (cache,) = (golden / "data/region/features").iterdir()
    written = (cache / "imfs.npy").stat().st_mtime_ns
    run = dco_cli.train("region", init="region", steps=2, device="cpu")
    assert RunManifest.load(run).init == "region"
    assert (cache / "imfs.npy").stat().st_mtime_ns == written


def test_a_stored_study_keeps_its_results_and_scores_a_run_that_it_had_only_trained(golden):
    study = golden / "studies/study"
    released = pd.read_csv(study / "results.csv")
    for lost in ("results.csv", "report.html", "results/dco-default-6h-seed0.json"):
        (study / lost).unlink()
    assert dco_cli.reproduce(**STUDY, minutes=0.1, name="study", device="cpu").exists()
    figures = released.columns.drop("verdict")  # which is judged by today's rules
    pd.testing.assert_frame_equal(pd.read_csv(study / "results.csv")[figures], released[figures], rtol=1e-3)


def test_a_stored_studys_paper_preset_keeps_its_global_slots_and_its_ablations():
    renamed = StudyManifest.load(GOLDEN / "work/studies/study").renamed_presets
    (part,) = plan_parts(["table5"], ["dco"], ["paper"], [timedelta(hours=6)], renamed_presets=renamed)
    assert {variant.settings["preset"] for variant in part.variants} == {"global"}
    assert part.variants[-1].key == "dco-paper-anchored-both-states-change"
