"""Training steps alone, as `dco train` takes them, with none of its validation or checkpoints."""

import time
import weakref
from typing import NamedTuple

import torch

from dco_cli.config import Options
from dco_cli.data.dataset import DataSet
from dco_cli.training.distributed import Processes
from dco_cli.training.goal import Request
from dco_cli.training.job import new_state
from dco_cli.training.loader import batches
from dco_cli.training.samples import Samples
from dco_cli.training.step import TrainingStep
from dco_cli.training.train import new_manifest


class Pace(NamedTuple):
    step_s: float
    waiting_s: float  # for data, in each step
    start_s: float  # the first steps, with any loading and compiling


class Steps:
    def __init__(self, data: DataSet, device: str, samples: Samples | None = None, **settings: dict) -> None:
        """`samples` are an earlier one's, which may be on the GPU already."""
        processes, leads = Processes.join(device), [data.manifest.step]
        self.run = new_manifest(data, None, Request(), Options(**settings), None, processes)
        self.samples = samples or Samples(
            data, None, "train", leads, self.run.spec.imfs, imf_channels=self.run.spec.imf_channels
        )
        self.state = new_state(self.run, self.samples, processes.device)
        self.learn = TrainingStep(self.state, self.run, processes)
        self.batches = batches(self.samples, self.run, 0, processes)
        weakref.finalize(self, self.batches.close)  # its readers must stop before the interpreter does

    def take(self, count: int) -> tuple[float, float]:
        """The seconds in all, and those spent waiting for data."""
        started, waiting_s = time.perf_counter(), 0.0
        for _ in range(count):
            asked = time.perf_counter()
            batch = next(self.batches)
            waiting_s += time.perf_counter() - asked
            loss = self.learn(*batch, 1e-4)
            self.state.history.step += 1
        assert torch.isfinite(loss)  # which also waits for a GPU
        return time.perf_counter() - started, waiting_s

    def pace(self, count: int) -> Pace:
        start_s, _ = self.take(6)
        seconds, waiting_s = self.take(count)
        return Pace(seconds / count, waiting_s / count, start_s)
