import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import settings

import dco_cli
from dco_cli.cli.app import main
from dco_cli.geometry.grid import Grid
from tests.weather import REGION, noisy_weather, weather

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.register_profile("long", deadline=None, max_examples=5000, database=None)
settings.load_profile("quick")

# The tests run in several processes, which more threads would only slow.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

SMALL = {"model": {"width": 16, "depth": 2}}
# For runs that must stay calibrated, or stable in a long rollout, on so little weather.
REGULARISED = {"model": SMALL["model"] | {"dropout": 0.25}, "training": {"learning_rate": 3e-3}}


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("DCO_WORKDIR", "DCO_SOURCE_URL", "CDSAPI_URL", "CDSAPI_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CDSAPI_RC", str(tmp_path / "no-cdsapirc"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


_REAL_DATA = os.environ.get("DCO_TEST_DATA") and Path(os.environ["DCO_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def real_data():
    if not _REAL_DATA:
        pytest.skip("DCO_TEST_DATA is not set")
    return _REAL_DATA


@pytest.fixture
def dco(capsys):
    """Run the command in this process. Any exception but an exit would be a traceback, and fails the test."""

    def run(*words, fails=False):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        out, err = capsys.readouterr()
        assert bool(stop.value.code) == fails, out + err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """A work folder to read, never to write: global and regional waves, a finer truth, and a run on each."""
    folder = tmp_path_factory.mktemp("home")
    dco_cli.prepare(weather(Grid.regular(11.25)), scale="native", name="fine", workdir=folder)
    for name, fields in (("region", weather(REGION)), ("globe", weather())):
        dco_cli.prepare(fields, scale="native", name=name, workdir=folder)
        dco_cli.train(name, lead="12h", name=name, steps=150, config=SMALL, device="cpu", workdir=folder)
    return folder


@pytest.fixture(scope="session")
def run(home):
    return home / "runs/globe"


@pytest.fixture(scope="session")
def ensemble(tmp_path_factory):
    """An ensemble that learned from rollouts of a day, in a work folder to read and never to write."""
    folder = tmp_path_factory.mktemp("ensemble")
    dco_cli.prepare(noisy_weather(), scale="native", name="noisy", workdir=folder)
    dco_cli.prepare(
        noisy_weather().interp(latitude=np.arange(-70, 71, 14)), scale="native", name="fine", workdir=folder
    )
    return dco_cli.train(
        "noisy", rollout="1d", ensemble=True, steps=200, config=REGULARISED, device="cpu", workdir=folder
    )
