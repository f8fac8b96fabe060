"""No model of the paper preset has a bottleneck that would keep it from the paper's figures."""

from importlib.resources import files

import pandas as pd
import pytest

import dco_cli
from dco_cli.data.dataset import DataSet
from dco_cli.models.operators.registry import BUILT_IN
from dco_cli.storage.manifests import RunManifest

CHANNELS = ["t2m", "t850", "z500"]


@pytest.fixture(scope="module")
def copies(real_data, tmp_path_factory):
    """GFS analyses at the paper's scale. Each target is an input of 6 hours before, so to forecast it is to copy."""
    workdir = tmp_path_factory.mktemp("capacity")
    fields = DataSet(dco_cli.prepare(real_data / "gfs-2021/5.625deg", workdir=workdir)).to_xarray()[CHANNELS]
    later = fields.assign_coords(time=fields.time + pd.Timedelta("6h")).drop_attrs()
    both = fields.merge(later.rename({name: f"copy_of_{name}" for name in CHANNELS}), join="inner").load()
    return dco_cli.prepare(both, inputs=CHANNELS, targets=[f"copy_of_{name}" for name in CHANNELS], workdir=workdir)


@pytest.mark.parametrize("model", BUILT_IN)
def test_it_hands_on_unseen_weather_with_half_the_papers_error_at_6_hours(copies, model):
    papers = pd.read_csv(files("dco_cli") / "assets/paper_rmse.csv").set_index(["part", "model", "lead_hours"])
    training = {"batch_size": 1, "learning_rate": 0.01, "weight_decay": 0}
    is_transformer = model in ("ipot", "oformer")
    # No larger than the least that a run is sized to.
    sizes = {"width": 32 if is_transformer else 16, "depth": 1} | ({"slot_count": 32} if model == "ipot" else {})
    config = {"model": sizes, "training": training}
    run = dco_cli.train(
        copies,
        model=model,
        preset="paper",
        steps=300 if is_transformer or model == "fno" else 200,
        config=config,
        device="cpu",
    )
    errors = RunManifest.load(run).best.rmse
    for name in CHANNELS:
        assert errors[f"copy_of_{name}"] < papers.loc[("table3", "DCO", 6), name] / 2
