"""Training: beside DeepXDE and neuraloperator, its wait for data, and its share of the machine's arithmetic."""

import io
import os
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.utils.flop_counter import FlopCounterMode

import dco_cli
from benchmarks.skill import PLAIN_FNO
from benchmarks.speed import simulated
from benchmarks.speed.timing import Folders, Row, Timing, best_of
from benchmarks.steps import Steps
from benchmarks.tasks import prepared
from dco_cli.cli.startup import keep_freed_memory
from dco_cli.data.dataset import DataSet
from dco_cli.devices import bfloat16_is_fast
from dco_cli.models.batch import StepInputs
from dco_cli.runs import Run

FNO_MINUTES = 1


def deeponet_rows(folders: Folders) -> Iterator[Row]:
    keep_freed_memory()
    data = DataSet(prepared(folders.data, "upper", folders.scratch))
    steps = Steps(
        data, "cpu", model={"name": "deeponet", "preset": "global", "width": 128, "slot_count": 128, "dropout": 0}
    )
    size = steps.run.config.training.batch_size
    ours = Timing(min(steps.pace(100).step_s for _ in range(3)) / size)
    yield Row(f"DeepONet on `upper`, a sample in batches of {size}", ours, "DeepXDE", _deepxde(steps))


def _deepxde(steps: Steps) -> Timing:
    """The same layers, inputs and batch size. DeepXDE's defaults otherwise: Adam, float32, data in memory."""
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde

    model, samples, size = steps.state.model, steps.samples, steps.run.config.training.batch_size
    batch = samples.batch(samples.windows, model.device)
    previous, current = (state.map(lambda tensor: tensor[:, 0]) for state in (batch.previous, batch.current))
    normalisation = model.normalisation
    features = model.features(StepInputs(previous, current, batch.valid_time_s[:, 0]), normalisation)
    branch = torch.cat(features, 1).flatten(1).numpy()
    trunk = model.operator.place(model.queries(*samples.data.grid.points())).numpy()
    truth = (
        ((batch.targets.values[:, 0] - normalisation.target_mean) / normalisation.output_scales).transpose(1, 2).numpy()
    )
    layers = model.operator.branches[0].layers, model.operator.trunk
    widths = [[held[0].in_features, *(layer.out_features for layer in held[::2])] for held in layers]
    network = deepxde.nn.DeepONetCartesianProd(*widths, "gelu", "Glorot normal", truth.shape[2], "split_branch")
    assert deepxde.nn.NN.num_trainable_parameters(network) == steps.run.parameters
    theirs = deepxde.Model(
        deepxde.data.TripleCartesianProd((branch, trunk), truth, (branch[:1], trunk), truth[:1]), network
    )
    with redirect_stdout(io.StringIO()):
        theirs.compile("adam", lr=1e-3)
        return best_of(partial(theirs.train, iterations=100, batch_size=size), units=100 * size)


def fno_rows(folders: Folders) -> Iterator[Row]:
    """The FNO's budget is halved until its score worsens, so that it is not charged for time that it does not need."""
    keep_freed_memory()
    data = prepared(folders.data, "upper", folders.scratch)
    train = partial(dco_cli.train, data, workdir=folders.scratch)
    minutes, fno = FNO_MINUTES, Run(train(config=PLAIN_FNO, minutes=FNO_MINUTES))
    while (shorter := Run(train(config=PLAIN_FNO, minutes=(minutes := minutes / 2)))).best.loss < fno.best.loss:
        fno = shorter
    theirs = _seconds_to(fno.path, fno.best.rmse)
    ours = _seconds_to(train(minutes=FNO_MINUTES / 4), fno.best.rmse)
    scores = ", ".join(f"{name} {rmse:.4g}" for name, rmse in fno.best.rmse.items())
    yield Row(f"Time to the FNO's best GFS validation RMSE ({scores})", ours, "neuraloperator", theirs)


def _seconds_to(run: Path, rmse: dict[str, float]) -> Timing:
    log = pd.read_csv(run / "log.csv")
    reached = np.all([log[f"val_rmse_{name}"] <= 1.00001 * error for name, error in rmse.items()], 0)
    return Timing(log["seconds"][reached].iloc[0] if reached.any() else np.inf)


def step_rows(folders: Folders) -> Iterator[Row]:
    keep_freed_memory()
    scratch = folders.scratch
    sets = {
        "2 channels at 32x64": prepared(folders.data, "upper", scratch),
        "3 channels at 128x256": prepared(folders.data, "surface-large", scratch),
        "54 channels at 32x64": dco_cli.prepare(url=str(folders.archive), years=str(simulated.YEAR), workdir=scratch),
    }
    square = torch.randn(2048, 2048).to(torch.bfloat16 if bfloat16_is_fast(torch.device("cpu")) else torch.float32)
    rate = 2 * len(square) ** 3 / best_of(lambda: square @ square, 10).seconds
    for label, path in sets.items():
        steps = Steps(DataSet(path), "cpu")
        pace = steps.pace(25)
        with FlopCounterMode(display=False) as counter:
            steps.take(1)
        products = Timing(counter.get_total_flops() / rate)
        peer = f"its products at the machine's {rate / 1e9:.0f} GFLOP/s"
        yield Row(f"A step of DCO, {label}", Timing(pace.step_s), peer, products)
    for file in (one for one in path.rglob("*") if one.is_file()):
        with file.open("rb") as held:
            os.fsync(held.fileno())
            os.posix_fadvise(held.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    pace = steps.pace(25)
    work = "Its wait for data, from outside the page cache"
    yield Row(work, Timing(pace.waiting_s), "the step", Timing(pace.step_s))
