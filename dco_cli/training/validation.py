"""A model's scores on the validation period, beside those of persistence."""

import math
from datetime import timedelta
from functools import cached_property

import numpy as np
import torch

from dco_cli.data.windows import Windows
from dco_cli.evaluation.sums import Sums, area_weights
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.geometry.regrid import regrid
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.noise import Members
from dco_cli.models.prediction import ONE_MEMBER, Predictor
from dco_cli.storage.manifests import RunManifest, Validation
from dco_cli.training.held_out import HeldOut
from dco_cli.training.samples import Samples

_ENSEMBLE = Members(seed=0, numbers=range(2))
_ROLLOUT_PASSES_PER_WINDOW = 3
_RUNAWAY_LOSS = 100  # a young model's long rollout may overflow, which is no sign that its training has
_WORKING_COPIES = 8  # of a block of forecasts, that scoring it takes

# Validation must not eat a short budget. So its windows are thinned to the least of these, though not below a few.
_POINTS, _WINDOWS_PER_MINUTE, _STEPS_PER_WINDOW = 300_000, 16, 10
_LEAST_POINTS, _LEAST_WINDOWS = 2**19, (2, 32)  # the windows of so many points, within these ends
_VALIDATIONS, _ROLLOUT_VALIDATIONS = 20, 8
_PASSES_PER_SAMPLE = 0.3  # a sample takes as long as three passes, so this is a tenth of the training
_FREE_POINTS = 150_000  # that take too little time to count


def least_validation_windows(points: int) -> int:
    """How many windows even the shortest run on so many points validates on."""
    return int(np.clip(_LEAST_POINTS / points, *_LEAST_WINDOWS))


def most_validation_windows(run: RunManifest) -> int:
    """How many of the period's windows to validate on."""
    budget, points = run.config.training, (run.truth or run.data).grid.size
    affordable = min(
        _POINTS / points,
        _WINDOWS_PER_MINUTE * (budget.minutes or math.inf),
        (budget.steps or math.inf) / _STEPS_PER_WINDOW,
    )
    return budget.validation_windows or int(max(least_validation_windows(points), affordable))


def validation_count(run: RunManifest, windows: int) -> int:
    """How often to validate on so many windows. Under a budget in minutes, the loop leaves out what is too slow."""
    budget, spec = run.config.training, run.spec
    usual = _ROLLOUT_VALIDATIONS if spec.task.rollout else _VALIDATIONS
    if not budget.steps:
        return usual
    passes = windows * (2 if spec.averages_flips or spec.is_ensemble else 1)
    passes *= 1 + _ROLLOUT_PASSES_PER_WINDOW if spec.task.rollout else 1
    affordable = max(_PASSES_PER_SAMPLE * budget.steps * budget.batch_size, _FREE_POINTS / spec.task.grid.size)
    return int(np.clip(affordable / passes, 1, usual))


class Validator:
    """Scores the main targets of `model`, as its weights are at each call, on the same samples.

    The loss is the training loss. For a run that learns from rollouts, half of it is that of some rollouts.
    """

    def __init__(self, model: Forecaster, samples: Samples) -> None:
        self._model, self._samples, self._predictor = model, samples, Predictor(model)
        self._grid, self._targets = samples.truth.grid, slice(len(model.task.main_targets))
        self._points = model.points(*self._grid.points()) if model.downscaling else self._predictor.state_points
        self._members = _ENSEMBLE if model.spec.is_ensemble else ONE_MEMBER
        length = block_length(_WORKING_COPIES * len(samples.data.manifest.changing), self._grid)
        self._blocks = [
            (lead, windows[block])
            for lead, windows in zip(model.task.leads, samples.windows_by_lead, strict=True)
            for block in blocks(len(windows), length)
        ]

    @cached_property
    def _persistence(self) -> Sums:
        """Scored at the first call, so that a process that never validates does not read the period."""
        return Sums.concatenate(self._persistence_sums(windows) for _, windows in self._blocks)

    def _persistence_sums(self, windows: Windows) -> Sums:
        samples, targets = self._samples, self._targets
        current, are_vectors = samples.coarse_targets(windows.current), samples.data.manifest.vector_targets
        forecast = regrid(current[:, targets], samples.data.grid, self._grid, are_vectors=are_vectors[targets])
        return Sums.of(forecast, samples.true_targets(windows.targets)[:, targets], area_weights(self._grid))

    @cached_property
    def _rollouts(self) -> HeldOut:
        passes = _ROLLOUT_PASSES_PER_WINDOW * len(self._samples)
        return HeldOut(self._predictor, self._samples, self._model.task.sampled_leads, passes, on_truth=False)

    def __call__(self, step: int) -> Validation:
        parts, losses = [], []
        for lead, windows in self._blocks:
            batch = self._samples.batch(windows, self._model.device)
            assert batch.targets is not None
            forecasts = self._predictor(batch.previous, batch.current, [lead], self._points, self._members)[:, :, 0]
            truth = batch.targets.values[:, 0].cpu()
            parts.append(self._sums(forecasts.numpy(), truth.numpy(), area_weights(self._grid)))
            losses.append(self._losses(parts[-1], lead))
        loss = np.concatenate(losses).mean()
        if self._model.task.rollout:
            loss = (loss + self._rollout_loss()) / 2
        names = self._model.task.main_targets
        return Validation(
            step=step,
            windows=len(self._samples),
            loss=float(loss),
            rmse=dict(zip(names, Sums.concatenate(parts).rmse.tolist(), strict=True)),
            persistence_rmse=dict(zip(names, self._persistence.rmse.tolist(), strict=True)),
        )

    def _rollout_loss(self) -> np.floating:
        weights = area_weights(self._rollouts.grid)
        with np.errstate(invalid="ignore", over="ignore"):
            verified = self._rollouts(self._members)
            losses = [self._losses(self._sums(one.forecasts, one.truth, weights), one.lead) for one in verified]
        return np.fmin(np.concatenate(losses), _RUNAWAY_LOSS).mean()

    def _sums(self, forecasts: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Sums:
        return Sums.of_members(forecasts[:, :, self._targets], truth[:, self._targets], weights)

    def _losses(self, sums: Sums, lead: timedelta) -> np.ndarray:
        """(forecast, target), each by its loss weight."""
        lead_s = torch.tensor(lead.total_seconds(), device=self._model.device)
        scale = self._model.normalisation.output_scale(lead_s)[self._targets, 0].cpu().double().numpy()
        losses = sums.crps_by_forecast / scale if self._model.spec.is_ensemble else sums.mse_by_forecast / scale**2
        weights = np.array([target.loss_weight for target in self._model.task.targets[self._targets]])
        return losses * (weights / weights.mean())
