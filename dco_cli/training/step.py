"""One step of training. On a card nothing in it waits for a result, and it is replayed as one CUDA graph."""

import inspect
from collections import deque
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dco_cli.config import Config
from dco_cli.geometry.grid import Grid
from dco_cli.seeding import seeded
from dco_cli.training.checkpoints import TrainingState
from dco_cli.training.samples import Batch
from dco_cli.training.team import Team

_FINE_QUERIES = 2  # of a finer truth, in each step, for each of the grid's points
_WARM_UP_STEPS = 3
_MOST_AHEAD = 8  # steps that the host may queue, so that its clock stays that of the card


def weighted_mse(errors: Tensor, weights: Tensor) -> Tensor:
    """Equation 4, for errors (batch, targets, points) and each point's latitude weight."""
    return (errors.square() * weights).mean()


def _data_parallel(model: nn.Module) -> nn.Module:
    """Every process works out the same buffers, so none is sent at each step. PyTorch 2.13 renamed that option."""
    has_new_name = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    options: dict[str, Any] = {"forward_sync_buffers" if has_new_name else "broadcast_buffers": False}
    return DistributedDataParallel(model, gradient_as_bucket_view=True, **options)


class Stepper:
    def __init__(self, state: TrainingState, config: Config, grid: Grid, team: Team) -> None:
        """`grid` is the truth's."""
        self._state, self._team, self._seed, model = state, team, config.training.seed, state.model
        self._queries = model.queries(*grid.points())
        weights = torch.tensor(grid.row_weights(), dtype=torch.float32, device=team.device)
        self._weights = weights.repeat_interleave(grid.shape[1])
        is_turned = config.model.mirror or config.training.reversal > 0
        self._turn = torch.zeros(1, dtype=torch.long, device=team.device) if is_turned else None
        self._parameters: list[Tensor] = list(model.parameters())
        self._averages: list[Tensor] = list(state.average.parameters())
        self._forward: nn.Module = model
        if team.is_distributed:
            self._forward = _data_parallel(model)
        if config.training.launch == "compiled" and team.device.type == "cuda":
            model.compile(dynamic=False)
        is_graphed = team.device.type == "cuda" and config.training.launch != "eager" and not team.is_distributed
        self._graph: tuple[torch.cuda.CUDAGraph, Batch, Tensor] | None = None
        self._stream = torch.cuda.Stream(team.device) if is_graphed else None
        self._queued: deque[torch.Event] = deque()
        self._steps = 0

    def __call__(self, batch: Batch, turn: int, learning_rate: float) -> Tensor:
        """The loss."""
        step, device = self._state.history.step, self._team.device
        self._state.set_learning_rate(learning_rate)
        if self._turn is not None:
            self._turn.fill_(turn)
        # Seeding each step makes dropout and sampling the same after a resumption.
        with seeded((self._seed * 1_000_003 + step) * self._team.size + self._team.rank, device):
            loss = self._learn(batch) if self._stream is None else self._replay(batch, self._stream)
        # The average reaches back over about the last tenth of the steps so far.
        with torch.no_grad():
            torch._foreach_lerp_(self._averages, self._parameters, 10 / (step + 10))
        if device.type == "cuda":
            self._queued.append(torch.cuda.current_stream(device).record_event())
            if len(self._queued) > _MOST_AHEAD:
                self._queued.popleft().synchronize()
        return loss

    def _learn(self, batch: Batch) -> Tensor:
        model, queries, weights, truth = self._state.model, self._queries, self._weights, batch.truth
        if len(weights) > (points := _FINE_QUERIES * model.task.grid.size):
            chosen = torch.randint(len(weights), (points,), device=weights.device)
            queries, weights, truth = queries.take(chosen), weights[chosen], truth[:, :, chosen]
        errors = self._forward(batch.states, queries, self._turn) - truth
        loss = weighted_mse(errors / model.output_scale(batch.seconds), weights)
        for optimiser in self._state.optimisers:
            optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self._parameters, 1.0, foreach=True)
        for optimiser in self._state.optimisers:
            optimiser.step()
        return loss.detach()

    def _replay(self, batch: Batch, stream: torch.cuda.Stream) -> Tensor:
        self._steps += 1
        if self._steps <= _WARM_UP_STEPS:
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                loss = self._learn(batch)
            torch.cuda.synchronize()
            return loss
        if self._graph is None:
            graph, inputs = torch.cuda.CUDAGraph(), Batch(*(tensor.clone() for tensor in batch))
            # Other threads go on sending batches meanwhile.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                self._graph = graph, inputs, self._learn(inputs)
        graph, inputs, loss = self._graph
        for held, tensor in zip(inputs, batch, strict=True):
            held.copy_(tensor)
        graph.replay()
        return loss.clone()
