"""One step of training. On a GPU nothing in it waits for a result, and it is replayed as one CUDA graph."""

import inspect
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dco_cli.models.augmentation import TIME_REVERSAL
from dco_cli.models.batch import Batch
from dco_cli.seeding import seeded
from dco_cli.storage.manifests import RunManifest
from dco_cli.training.checkpoints import TrainingState
from dco_cli.training.distributed import Processes
from dco_cli.training.objective import Learned, Objective
from dco_cli.training.trajectories import CarriedStates, continued, state_limits

_GRADIENT_NORM = 1.0
_SEED_STRIDE = 1_000_003  # between the step seeds of two runs whose own seeds are neighbours
_WARM_UP_STEPS = 3  # before a CUDA graph is captured
_MOST_QUEUED_STEPS = 8  # on a GPU, so that the host's clock stays that of the GPU


class TrainingStep:
    """Called with a batch, it updates the weights and their EMA."""

    def __init__(self, state: TrainingState, run: RunManifest, processes: Processes) -> None:
        config = run.config
        self._state, self._processes, self._seed = state, processes, config.training.seed
        device, launch = processes.device, config.training.launch

        is_augmented = config.model.mirror or config.training.reversal > 0
        self._flip = torch.zeros(1, dtype=torch.long, device=device) if is_augmented else None
        truth = run.truth or run.data
        objective = Objective(state.model, truth.grid, bool(run.data.masks or truth.masks or truth.with_holes))
        self._is_probabilistic = objective.is_probabilistic
        self._objective = _data_parallel(objective) if processes.is_distributed else objective
        if device.type == "cuda" and launch == "compiled":
            state.model.compile(dynamic=False)

        is_graphed = device.type == "cuda" and launch != "eager" and not processes.is_distributed
        self._launch: Callable[[Batch], Learned] = _CudaGraph(self._learn, device) if is_graphed else self._learn
        self._queued: deque[torch.Event] = deque()

        self._state_limits = state_limits(state.model, run.training_weather)
        own_lanes = {name: lanes[processes.share(len(lanes))].to(device) for name, lanes in state.carried.items()}
        self._carried = CarriedStates(**own_lanes) if own_lanes else None

    def __call__(self, batch: Batch, flip: int, learning_rate: float) -> Tensor:
        """Returns the batch's loss, which on a GPU may not be there yet."""
        processes, device, model = self._processes, self._processes.device, self._state.model
        self._state.set_learning_rate(learning_rate)
        if self._flip is not None:
            self._flip.fill_(flip)
        if self._state.history.crps_from_step is not None:
            batch = self._as_members(batch)
        if self._carried:
            batch = continued(batch, self._carried, model)

        # Seeding each step makes dropout, noise and sampling the same after a resumption.
        step_seed = (self._seed * _SEED_STRIDE + self._state.history.step) * processes.count + processes.rank
        with seeded(step_seed, device):
            loss, next_state = self._launch(batch)
        self._state.update_ema()

        if next_state is not None and not flip & TIME_REVERSAL:
            fields = model.input_fields(next_state).clamp(*self._state_limits)
            self._carried = CarriedStates(batch.current.fields, fields.view(batch.current.fields.shape))
        if device.type == "cuda":
            self._queued.append(torch.cuda.current_stream(device).record_event())
            if len(self._queued) > _MOST_QUEUED_STEPS:
                self._queued.popleft().synchronize()
        return loss

    def _as_members(self, batch: Batch) -> Batch:
        """Every second sample twice, as the two members of an ensemble."""
        history = self._state.history
        self._is_probabilistic.fill_(1)
        in_pairs = torch.arange(len(batch.valid_time_s), device=self._processes.device) // 2 * 2
        if self._carried and history.step == history.crps_from_step:
            self._carried = CarriedStates(*(lanes[in_pairs] for lanes in self._carried))
        return batch.take(in_pairs)

    def gather_carried(self) -> None:
        """Put the rollouts that are under way in all processes into the state, for a checkpoint. All must call it."""
        if self._carried:
            lanes = self._carried._asdict()
            self._state.carried = {name: self._processes.gather(fields) for name, fields in lanes.items()}

    def _learn(self, batch: Batch) -> Learned:
        loss, next_state = self._objective(batch, self._flip)
        for optimiser in self._state.optimisers:
            optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self._state.parameters, _GRADIENT_NORM, foreach=True)
        for optimiser in self._state.optimisers:
            optimiser.step()
        return Learned(loss.detach(), next_state)


class _CudaGraph:
    """Calls `learn` for a few steps, then captures it once, and from then on replays it.

    Every step reads the same tensors, into which its batch is copied. With others in the warm-up, a compiled model
    could meet new strides during the capture, and compile again.
    """

    def __init__(self, learn: Callable[[Batch], Learned], device: torch.device) -> None:
        self._learn, self._stream = learn, torch.cuda.Stream(device)
        self._calls = 0
        self._batch: Batch | None = None
        self._captured: tuple[torch.cuda.CUDAGraph, Learned] | None = None

    def __call__(self, batch: Batch) -> Learned:
        self._calls += 1
        if self._batch is None:
            self._batch = batch.map(lambda tensor: tensor.clone(memory_format=torch.contiguous_format))
        for kept, new in zip(self._batch.tensors(), batch.tensors(), strict=True):
            kept.copy_(new)
        if self._calls <= _WARM_UP_STEPS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                learned = self._learn(self._batch)
            torch.cuda.synchronize()
            return learned
        if self._captured is None:
            graph = torch.cuda.CUDAGraph()
            # Other threads go on sending batches meanwhile.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._captured = graph, self._learn(self._batch)
        graph, learned = self._captured
        graph.replay()
        return learned._replace(loss=learned.loss.clone())  # the state is used up before the next replay


def _data_parallel(module: nn.Module) -> nn.Module:
    """Every process works out the same buffers, so none is sent at each step. PyTorch 2.13 renamed that option."""
    has_new_name = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    options: dict[str, Any] = {"forward_sync_buffers" if has_new_name else "broadcast_buffers": False}
    return DistributedDataParallel(module, gradient_as_bucket_view=True, **options)
