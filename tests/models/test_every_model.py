"""One suite for every model and preset, and for DCO's ablations."""

import shutil
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import torch

import dco_cli
from dco_cli.data.dataset import DataSet
from dco_cli.models.operators.registry import BUILT_IN
from dco_cli.models.rollout import rollout
from dco_cli.runs import Run
from dco_cli.study.plan import plan_parts
from dco_cli.training.samples import Samples
from tests.training.helpers import step_inputs
from tests.weather import weather

LEADS = [timedelta(hours=6)]
PARTS = [
    *plan_parts(["table3"], list(BUILT_IN), ["global", "paper"], LEADS),
    *plan_parts(["table5", "figure1"], ["dco"], ["paper", "default"], LEADS),
    *plan_parts(["figure1"], ["dco"], ["global"], LEADS),
    *plan_parts(["table3"], ["mionet"], ["default"], LEADS),  # the one rival whose branches the states change
]
VARIANTS = {variant.key: variant for part in PARTS for variant in part.variants}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    dco_cli.prepare(weather(periods=500), scale="native", val_from="2020-06-15", test_from="2020-06-22", workdir=folder)
    return folder


@pytest.fixture(scope="module", params=VARIANTS)
def trained(request, folder):
    variant = VARIANTS[request.param]
    is_global = variant.preset == "global"
    sizes = {"width": 48 if is_global else 16, "depth": 1, "dropout": 0}
    if variant.model == "fno":
        del sizes["dropout"]
    if is_global and variant.model in ("ipot", "loca"):
        sizes["slot_count"] = 32
    steps = 600 if is_global and variant.model != "fno" else 150
    training = {
        "learning_rate": (5e-3 if variant.model == "loca" else 2e-3) if is_global else 1e-2,
        "weight_decay": 0.05,
        "batch_size": 8,
        "mixed_precision": False,
    }
    config = {"model": variant.settings | sizes, "training": training}
    return Run(dco_cli.train(lead="12h", steps=steps, config=config, device="cpu", workdir=folder), "cpu")


def at(run, lat, lon):
    points = pd.DataFrame({"lat": np.ravel(lat), "lon": np.ravel(lon)})
    return dco_cli.forecast(run.path / "input.nc", run=run.path, points=points).t850.values.ravel()


def first_batch(run, folder):
    samples = Samples(DataSet.find(workdir=folder), None, "train", run.manifest.leads, 2)
    return samples.batch(samples.windows[:4], torch.device("cpu"))


@pytest.mark.parametrize("model", [name for name in BUILT_IN if name != "dco"])
def test_a_rival_learns_from_rollouts_of_an_ensemble_with_dropout_on_a_finer_truth(home, model):
    config = {"model": {"width": 8, "depth": 1} | ({} if model == "fno" else {"dropout": 0.2})}
    options = {"truth": home / "data/fine", "rollout": "12h", "ensemble": True, "steps": 4}
    run = dco_cli.train(home / "data/globe", model=model, config=config, device="cpu", **options)
    members = dco_cli.forecast(run / "input.nc", run=run, lead="12h", ensemble=2).t850
    assert np.isfinite(members).all() and members.std("number").max() > 0


def test_it_fits_the_travelling_of_waves(trained):
    for name, rmse in trained.best.rmse.items():
        assert rmse < 0.6 * trained.best.persistence_rmse[name]


def test_every_parameter_gets_a_gradient(trained, folder):
    model, batch = trained.forecaster.requires_grad_(), first_batch(trained, folder)
    (outcome,) = rollout(model, batch, model.state_points())
    (outcome.prediction.at_points - batch.targets.values[:, 0]).square().mean().backward()
    assert [name for name, p in model.named_parameters() if p.grad is None or not p.grad.any()] == []


def test_a_querys_value_does_not_depend_on_the_others(trained):
    lat, lon = np.random.default_rng(0).uniform([[-90], [0]], [[90], [360]], (2, 9000))
    np.testing.assert_allclose(at(trained, lat, lon)[[8999, 3]], at(trained, lat[[8999, 3]], lon[[8999, 3]]), atol=2e-4)


def test_it_is_continuous_at_the_date_line_cell_edges_and_poles(trained):
    lat, lon = np.meshgrid([-89.9999, -78.75, -67.5, 0, 11.25, 30, 78.75, 89.9999], [0, 11.25, 22.5, 100, 180])
    np.testing.assert_allclose(at(trained, lat - 1e-4, lon - 1e-4), at(trained, lat + 1e-4, lon + 1e-4), atol=3e-3)
    assert np.ptp(at(trained, [90] * 5, [0, 40, 100, 200, 300])) < 1e-3


def test_a_copy_of_the_run_alone_scores_as_it_did_in_training(trained, folder):
    shutil.copytree(trained.path, "copy")
    scores = dco_cli.evaluate("copy", split="val", data=DataSet.find(workdir=folder).path)
    np.testing.assert_allclose(scores.rmse.sel(model="copy")[0], list(trained.best.rmse.values()), rtol=1e-4)


@pytest.mark.parametrize("preset", ["paper", "global"])
def test_in_the_papers_dco_keys_see_only_the_current_state_and_values_only_the_previous(folder, preset):
    run = Run(dco_cli.train(preset=preset, steps=2, workdir=folder), "cpu")
    model, inputs = run.forecaster, step_inputs(first_batch(run, folder))
    keys_and_values = model.operator.encode(model.features(inputs, model.normalisation))
    for changed, expected in (("previous", [True, False]), ("current", [False, True])):
        state = getattr(inputs, changed)
        warmer = inputs._replace(**{changed: state._replace(fields=state.fields + 100)})
        after = model.operator.encode(model.features(warmer, model.normalisation))
        assert [torch.equal(old, new) for old, new in zip(keys_and_values, after, strict=True)] == expected
