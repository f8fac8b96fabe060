import os

import numpy as np
import pytest
import torch

import dco_cli
from dco_cli.geometry.grid import Grid
from dco_cli.models.operators.registry import BUILT_IN
from dco_cli.runs import Run
from dco_cli.training.step import TrainingStep
from tests.conftest import SMALL
from tests.training.helpers import interrupt_at, torchrun, train
from tests.weather import weather

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
STEADY = {"model": SMALL["model"] | {"dropout": 0}, "training": {"mixed_precision": False, "batch_size": 8}}


@pytest.fixture(autouse=True)
def data():
    return dco_cli.prepare(weather(), scale="native", name="waves")


def loss(device, steps=30, **training):
    return Run(train(device=device, steps=steps, config=STEADY | {"training": STEADY["training"] | training})).best.loss


@pytest.mark.parametrize("preset", ["default", "paper", "global"])
@pytest.mark.parametrize("model", BUILT_IN)
def test_a_run_trained_on_cuda_forecasts_the_same_on_the_cpu(model, preset):
    run = train(device="cuda", model=model, preset=preset)
    cuda, cpu = (dco_cli.forecast(run / "input.nc", grid=5, device=device) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(cuda.t850, cpu.t850, atol=0.02)


def test_several_leads_finer_truth_and_stepping_give_the_same_on_both():
    dco_cli.prepare(weather(Grid.regular(11.25)), scale="native", name="fine")
    run = train(data="waves", device="cuda", truth="fine", lead="6h,12h")
    cuda, cpu = (dco_cli.forecast(run / "input.nc", grid=5, lead="1d", device=device) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(cuda.t850, cpu.t850, atol=0.02)


@pytest.mark.parametrize("training", [{"launch": "eager"}, {"launch": "graph"}, {"keep_on_card": False}])
def test_however_steps_are_launched_and_fed_it_learns_what_the_cpu_does(training):
    expected = loss("cpu")
    assert loss("cuda", **training) == pytest.approx(expected, rel=1e-3) and expected < 0.9 * loss("cpu", steps=1)


@pytest.mark.skipif(not os.environ.get("DCO_TEST_COMPILE"), reason="compiling takes a minute: set DCO_TEST_COMPILE")
def test_a_compiled_step_learns_what_the_cpu_does():
    assert loss("cuda", launch="compiled") == pytest.approx(loss("cpu"), rel=1e-3)


@pytest.mark.parametrize("launch", ["eager", "graph"])
def test_from_rollouts_it_learns_what_the_cpu_does(launch):
    config = STEADY | {"training": STEADY["training"] | {"launch": launch}}
    cuda, cpu = (Run(train(device=device, rollout="1d", config=config)).best.loss for device in ("cuda", "cpu"))
    assert cuda == pytest.approx(cpu, rel=1e-2)


def test_an_ensembles_members_are_the_same_on_both():
    dco_cli.prepare(weather(Grid.regular(11.25)), scale="native", name="fine")
    run = train(data="waves", device="cuda", truth="fine", rollout="1d", ensemble=True)
    options = {"grid": 5, "lead": "0h,3h-1d", "ensemble": 3}
    cuda, cpu = (dco_cli.forecast(run / "input.nc", device=device, **options) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(cuda.t850, cpu.t850, atol=0.02)


@pytest.mark.parametrize("options", [{}, {"rollout": "1d", "ensemble": True}])
def test_a_step_never_waits_for_the_gpu(monkeypatch, options):
    learn = TrainingStep._learn

    def strictly(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return learn(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(TrainingStep, "_learn", strictly)
    assert (
        Run(train(device="cuda", config=SMALL | {"training": {"launch": "eager"}}, **options)).manifest.steps_done == 20
    )


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_moves_between_devices_part_way(monkeypatch, devices):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 12)
        train(device=devices[0], steps=30, config=STEADY, name="moved")
    moved = Run(train(device=devices[1], steps=30, config=STEADY, resume=True))
    assert moved.best.loss == pytest.approx(loss("cpu"), rel=1e-3)


def test_torchrun_trains_on_every_gpu():
    torchrun(torch.cuda.device_count(), "--device", "cuda", "--steps", "30", "--name", "team")
    best = Run.find("team").best
    assert best.rmse["z500"] < best.persistence_rmse["z500"]
