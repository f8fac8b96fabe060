"""The bookkeeping round a CUDA graph, with the GPU's own calls stubbed out."""

from contextlib import nullcontext
from datetime import timedelta
from unittest import mock

import torch

from dco_cli.data.dataset import DataSet
from dco_cli.training.objective import Learned
from dco_cli.training.samples import Samples
from dco_cli.training.step import _CudaGraph


def test_warm_up_and_capture_read_the_same_tensors_with_each_steps_values(home, monkeypatch):
    stubs = {"Stream": mock.Mock(), "CUDAGraph": mock.Mock(), "synchronize": mock.Mock()}
    stubs |= dict.fromkeys(["stream", "graph"], lambda *arguments, **options: nullcontext())
    for name, stub in stubs.items():
        monkeypatch.setattr(torch.cuda, name, stub)
    samples = Samples(DataSet.find("globe", home), None, "train", [timedelta(hours=6)], 2)
    learned_from = []

    def learn(batch):
        learned_from.append(batch)
        return Learned(torch.zeros(()), None)

    graph = _CudaGraph(learn, torch.device("cpu"))
    for step in range(6):
        batch = samples.batch(samples.windows[step : step + 2], torch.device("cpu"))
        graph(batch)
        assert all(map(torch.equal, learned_from[-1].tensors(), batch.tensors()))
    assert len(learned_from) == 4 and all(batch is learned_from[0] for batch in learned_from)
    assert stubs["CUDAGraph"].return_value.replay.call_count == 3
