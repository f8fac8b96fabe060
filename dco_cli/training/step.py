"""One step of training. On a GPU nothing in it waits for a result, and it is replayed as one CUDA graph."""

import inspect
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dco_cli.config import Config
from dco_cli.geometry.grid import Grid
from dco_cli.models.batch import Batch
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.query_points import QueryPoints
from dco_cli.models.rollout import rollout
from dco_cli.seeding import seeded
from dco_cli.training.checkpoints import TrainingState
from dco_cli.training.distributed import Processes
from dco_cli.training.losses import weighted_mse

_FINE_QUERIES = 2  # of a finer truth, in each step, for each of the grid's points
_GRADIENT_NORM = 1.0
_SEED_STRIDE = 1_000_003  # between the step seeds of two runs whose own seeds are neighbours
_WARM_UP_STEPS = 3  # before a CUDA graph is captured
_MOST_QUEUED_STEPS = 8  # on a GPU, so that the host's clock stays that of the GPU


class Objective(nn.Module):
    """From a batch to its loss. It is a module, so that DistributedDataParallel can wrap the whole rollout."""

    def __init__(self, model: Forecaster, truth_grid: Grid) -> None:
        super().__init__()
        self.model = model
        self._queries = model.queries(*truth_grid.points())

    def forward(self, batch: Batch, flip: Tensor | None) -> Tensor:
        """Of a much finer truth, each step takes some points at random."""
        assert batch.targets is not None
        queries, targets = self._queries, batch.targets
        most_points = _FINE_QUERIES * self.model.task.grid.size
        if len(targets.weights) > most_points:
            chosen = torch.randint(len(targets.weights), (most_points,), device=self.model.device)
            queries, targets = queries.take(chosen), targets.at(chosen)
        predictions = rollout(self.model, batch, QueryPoints.of(queries), flip=flip)
        return weighted_mse(predictions, targets, self.model.normalisation.output_scale(batch.lead_s))


class TrainingStep:
    """Called with a batch, it updates the weights and their EMA."""

    def __init__(self, state: TrainingState, config: Config, truth_grid: Grid, processes: Processes) -> None:
        self._state, self._processes, self._seed = state, processes, config.training.seed
        device, launch = processes.device, config.training.launch

        is_augmented = config.model.mirror or config.training.reversal > 0
        self._flip = torch.zeros(1, dtype=torch.long, device=device) if is_augmented else None
        self._objective: nn.Module = Objective(state.model, truth_grid)
        if processes.is_distributed:
            self._objective = _data_parallel(self._objective)
        if device.type == "cuda" and launch == "compiled":
            state.model.compile(dynamic=False)

        is_graphed = device.type == "cuda" and launch != "eager" and not processes.is_distributed
        self._launch: Callable[[Batch], Tensor] = _CudaGraph(self._learn, device) if is_graphed else self._learn
        self._queued: deque[torch.Event] = deque()

    def __call__(self, batch: Batch, flip: int, learning_rate: float) -> Tensor:
        """Returns the batch's loss, which on a GPU may not be there yet."""
        processes, device = self._processes, self._processes.device
        self._state.set_learning_rate(learning_rate)
        if self._flip is not None:
            self._flip.fill_(flip)
        # Seeding each step makes dropout and sampling the same after a resumption.
        step_seed = (self._seed * _SEED_STRIDE + self._state.history.step) * processes.count + processes.rank
        with seeded(step_seed, device):
            loss = self._launch(batch)
        self._state.update_ema()
        if device.type == "cuda":
            self._queued.append(torch.cuda.current_stream(device).record_event())
            if len(self._queued) > _MOST_QUEUED_STEPS:
                self._queued.popleft().synchronize()
        return loss

    def _learn(self, batch: Batch) -> Tensor:
        loss = self._objective(batch, self._flip)
        for optimiser in self._state.optimisers:
            optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self._state.parameters, _GRADIENT_NORM, foreach=True)
        for optimiser in self._state.optimisers:
            optimiser.step()
        return loss.detach()


class _CudaGraph:
    """Calls `learn` for a few steps, then captures it once, and from then on replays it.

    Every step reads the same tensors, into which its batch is copied. With others in the warm-up, a compiled model
    could meet new strides during the capture, and compile again.
    """

    def __init__(self, learn: Callable[[Batch], Tensor], device: torch.device) -> None:
        self._learn, self._stream = learn, torch.cuda.Stream(device)
        self._calls = 0
        self._batch: Batch | None = None
        self._captured: tuple[torch.cuda.CUDAGraph, Tensor] | None = None

    def __call__(self, batch: Batch) -> Tensor:
        self._calls += 1
        if self._batch is None:
            self._batch = batch.map(torch.clone)
        for kept, new in zip(self._batch.tensors(), batch.tensors(), strict=True):
            kept.copy_(new)
        if self._calls <= _WARM_UP_STEPS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                loss = self._learn(self._batch)
            torch.cuda.synchronize()
            return loss
        if self._captured is None:
            graph = torch.cuda.CUDAGraph()
            # Other threads go on sending batches meanwhile.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._captured = graph, self._learn(self._batch)
        graph, loss = self._captured
        graph.replay()
        return loss.clone()


def _data_parallel(module: nn.Module) -> nn.Module:
    """Every process works out the same buffers, so none is sent at each step. PyTorch 2.13 renamed that option."""
    has_new_name = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    options: dict[str, Any] = {"forward_sync_buffers" if has_new_name else "broadcast_buffers": False}
    return DistributedDataParallel(module, gradient_as_bucket_view=True, **options)
