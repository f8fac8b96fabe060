"""From a batch to its loss."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from dco_cli.geometry.grid import Grid
from dco_cli.models.batch import Batch, Targets
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.query_points import QueryPoints
from dco_cli.models.rollout import rollout
from dco_cli.training.losses import fair_crps, spectral_crps, target_weights, weighted_mse, without_missing

_FINE_QUERIES = 2  # of a finer truth, in each step, for each of the grid's points
MOST_QUERIES = 2**17  # on any grid: more would take memory, and teach little more


class Learned(NamedTuple):
    """What a batch gave."""

    loss: Tensor
    state: Tensor | None  # in a run that learns from rollouts, the `Prediction.state` to go on from


class Objective(nn.Module):
    """It is a module, so that DistributedDataParallel can wrap all of it.

    Attributes:
        is_probabilistic: For an ensemble, 0 while it learns the mean on the MSE, with no noise, and 1 once its samples
            are pairs of members. It is a tensor, so that one CUDA graph serves both.
    """

    def __init__(self, model: Forecaster, truth_grid: Grid, has_missing: bool) -> None:
        """`has_missing` says whether the targets may hold NaN."""
        super().__init__()
        self.model, self._has_missing = model, has_missing
        self.is_probabilistic = torch.zeros((), device=model.device)
        self._target_weights = target_weights(model.task).to(model.device)
        self._queries = model.queries(*truth_grid.points())
        on_grid = model.state_queries(*model.task.grid.points()) if model.downscaling else self._queries
        self._state_points = QueryPoints.of(on_grid)

    def forward(self, batch: Batch, flip: Tensor | None) -> Learned:
        """The batch has one member and one lead. Of very many points, each step takes some at random."""
        assert batch.targets is not None
        model, queries, targets = self.model, self._queries, batch.targets
        most_points = _FINE_QUERIES * model.task.grid.size
        if model.downscaling or not model.task.rollout:  # a rollout needs its whole state in any case
            most_points = min(most_points, MOST_QUERIES)
        if is_sampled := len(targets.weights) > most_points:
            chosen = torch.randint(len(targets.weights), (most_points,), device=model.device)
            queries, targets = queries.take(chosen), targets.at(chosen)
        points = QueryPoints.of(queries) if model.downscaling or is_sampled else self._state_points
        state_points = self._state_points if model.task.rollout else None
        noise = self._noise(len(batch.valid_time_s))
        (outcome,) = rollout(model, batch, points, state_points=state_points, flip=flip, noise=lambda _: noise)
        at_points, state, _ = outcome.prediction
        assert at_points is not None

        scale, count = model.normalisation.output_scale(batch.lead_s[:, 0]), targets.values.shape[2]
        by_target = self._losses(at_points[:, :count], targets, scale[:, :count])
        if state is None:
            return Learned(by_target @ self._target_weights, None)

        if batch.state_targets:  # for the targets that the truth lacks
            by_target = torch.cat([by_target, self._losses(state, batch.state_targets, scale)[count:]])
        if model.noise:
            truth, weights = batch.state_targets or targets
            spectral = spectral_crps(
                model.fill_targets(state), model.fill_targets(truth[:, 0]), weights, scale, model.task.grid
            )
            by_target = by_target + self.is_probabilistic * spectral
        return Learned(by_target @ self._target_weights, state.detach())

    def _noise(self, samples: int) -> Tensor | None:
        if not self.model.noise:
            return None
        return self.is_probabilistic * torch.randn(samples, *self.model.noise.shape, device=self.model.device)

    def _losses(self, predictions: Tensor, targets: Targets, scale: Tensor) -> Tensor:
        truth, weights = targets.values[:, 0], targets.weights
        if self._has_missing:
            truth, weights = without_missing(truth, weights)
        arguments = predictions, truth, weights, scale
        mse = weighted_mse(*arguments)
        return mse.lerp(fair_crps(*arguments), self.is_probabilistic) if self.model.noise else mse
