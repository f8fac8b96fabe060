"""A model's scores on the validation period, beside those of persistence."""

from functools import cached_property

import numpy as np

from dco_cli.devices import points_at_once
from dco_cli.evaluation.sums import Sums, area_weights
from dco_cli.geometry.blocks import blocks
from dco_cli.geometry.regrid import regrid
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.rollout import inference, rollout
from dco_cli.storage.manifests import Validation
from dco_cli.training.samples import Samples


class Validator:
    """Scores `model`, as its weights are at each call, on the same samples."""

    def __init__(self, model: Forecaster, samples: Samples) -> None:
        self._model, self._samples = model, samples
        self._grid = samples.truth.grid
        self._points = model.points(*self._grid.points())
        self._weights = area_weights(self._grid)
        self._blocks = list(blocks(len(samples), max(1, points_at_once(model.device) // self._grid.size)))

    @cached_property
    def _persistence(self) -> Sums:
        """Scored at the first call, so that a process that never validates does not read the period."""
        return Sums.concatenate(map(self._persistence_sums, self._blocks))

    def _persistence_sums(self, block: slice) -> Sums:
        samples, windows = self._samples, self._samples.windows[block]
        current, are_vectors = samples.coarse_targets(windows.current), samples.data.manifest.vector_targets
        forecast = regrid(current, samples.data.grid, self._grid, are_vectors=are_vectors)
        return Sums.of(forecast, samples.true_targets(windows.targets), self._weights)

    def __call__(self, step: int) -> Validation:
        model, parts, scales = self._model, [], []
        with inference(model.device):
            for block in self._blocks:
                batch = self._samples.batch(self._samples.windows[block], model.device)
                assert batch.targets is not None
                # There is one member, and each window has one lead.
                forecast = rollout(model, batch, self._points)[:, 0, 0]
                truth = batch.targets.values[:, 0]
                parts.append(Sums.of(forecast.cpu().numpy(), truth.cpu().numpy(), self._weights))
                scales.append(model.normalisation.output_scale(batch.lead_s).flatten(1).cpu().double().numpy())
        sums, targets = Sums.concatenate(parts), model.task.target_names
        return Validation(
            step=step,
            windows=len(self._samples),
            loss=float(np.mean(sums.mse_by_forecast / np.concatenate(scales) ** 2)),
            rmse=dict(zip(targets, sums.rmse.tolist(), strict=True)),
            persistence_rmse=dict(zip(targets, self._persistence.rmse.tolist(), strict=True)),
        )
