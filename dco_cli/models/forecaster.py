"""The wrapper that gives any operator physical units at both ends."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dco_cli.config import ModelConfig
from dco_cli.errors import DcoError
from dco_cli.models.ground import Ground
from dco_cli.models.operator import Latent, Sizes
from dco_cli.models.queries import Queries, slot_table
from dco_cli.models.registry import operator_class
from dco_cli.models.symmetry import MIRRORED, Turns, parity, sign_table
from dco_cli.models.task import States, Task
from dco_cli.models.views import Viewer
from dco_cli.seeding import seeded
from dco_cli.sizes import MAX_PARAMETERS
from dco_cli.storage.manifests import RunManifest


class Encoded(NamedTuple):
    latents: list[tuple[Latent, Tensor | None]]  # each with the turn that it was seen in
    base: Tensor | None  # (slots, batch, targets): what a predicted change is added to
    seconds: Tensor


class Forecaster(nn.Module):
    """Its buffers hold every statistic and static field, so the weights file is the whole model.

    Given a `turn`, the operator sees the world turned that way. Without one, a mirrored model averages
    what it makes of the world and of its mirror image.
    """

    target_mean: Tensor
    output_scales: Tensor
    leads_s: Tensor
    lower_bounds: Tensor
    upper_bounds: Tensor
    map_signs: Tensor
    target_signs: Tensor
    mirrored: Tensor

    def __init__(self, config: ModelConfig, task: Task, mixed_precision: bool = False) -> None:
        """With `mixed_precision` the operator trains in bfloat16. It always forecasts in float32."""
        super().__init__()
        self.config, self.task, self.mixed_precision = config, task, mixed_precision
        self.viewer, self.turns = Viewer(config, task), Turns(task.grid, config.subdivision)
        self.ground = Ground(task, task.truth_grid) if task.truth_grid else None
        # For each target, the input whose change is predicted, or None where the field itself is.
        changing = task.changing if config.output == "change" else ()
        self.sources = [changing.index(name) if name in changing else None for name in task.targets]
        self.register_buffer("target_mean", torch.zeros(len(task.targets), 1))
        self.register_buffer("output_scales", torch.ones(len(task.leads_s), len(task.targets), 1))
        bounds = torch.tensor([spec.bounds for spec in task.target_specs])
        fixed = {
            "leads_s": torch.tensor(task.leads_s, dtype=torch.float64),
            "lower_bounds": bounds[:, :1],
            "upper_bounds": bounds[:, 1:],
            "map_signs": sign_table(held.parity for held in self.viewer.maps),
            "target_signs": sign_table(map(parity, task.target_specs))[..., None],
            "mirrored": torch.tensor([MIRRORED]),
        }
        for name, tensor in fixed.items():
            self.register_buffer(name, tensor, persistent=False)
        views = 1 if config.states == "both" else 2
        modes = len(task.changing) * self.viewer.modes * 2 // views
        query_fields = len(self.ground.fields) if self.ground else 0
        sizes = Sizes(task.grid, views, len(self.viewer.maps), len(task.targets), query_fields, modes)
        self.operator = operator_class(config.name)(config, sizes)

    @property
    def device(self) -> torch.device:
        return self.target_mean.device

    def queries(self, lat_deg: np.ndarray, lon_deg: np.ndarray, elevation_m: np.ndarray | None = None) -> Queries:
        queries = Queries.at(self.task.grid, lat_deg, lon_deg, self.device, self.config.subdivision)
        return self.ground.describe(queries, lat_deg, lon_deg, elevation_m) if self.ground else queries

    def output_scale(self, seconds: Tensor) -> Tensor:
        """(batch, targets, 1): the typical size of what is predicted, at each sample's lead."""
        return self.output_scales[((seconds[:, 2:] - seconds[:, 1:2]).abs() - self.leads_s).abs().argmin(1)]

    def encode(self, states: States, turn: Tensor | None = None) -> Encoded:
        views, current, latents = self.viewer(states), states.fields[:, 1], []
        for seen in [None, self.mirrored] if turn is None and self.config.mirror else [turn]:
            turned = views if seen is None else tuple(self.turns.maps(view, self.map_signs, seen) for view in views)
            with self._precision():
                latents.append((self.operator.encode(turned), seen))
        if all(source is None for source in self.sources):
            return Encoded(latents, None, states.seconds)
        base = [
            torch.zeros_like(current[:, 0]) if source is None else current[:, source] - mean
            for source, mean in zip(self.sources, self.target_mean, strict=True)
        ]
        return Encoded(latents, slot_table(torch.stack(base, 1)), states.seconds)

    def decode(self, encoded: Encoded, queries: Queries) -> Tensor:
        """Physical (batch, targets, queries). Outside training, each target is held within its bounds."""
        scale = self.output_scale(encoded.seconds) / len(encoded.latents)
        values = scale.new_zeros(()) if encoded.base is None else queries.interpolation.interpolate(encoded.base)
        for latent, turn in encoded.latents:
            turned = queries if turn is None else self.turns.queries(queries, turn)
            with self._precision():
                output = self.operator.decode(latent, turned).float()
            values = torch.addcmul(values, output, scale if turn is None else scale * self.target_signs[turn])
        if self.ground:
            values = values + self.ground.offset(encoded.seconds[:, 2], queries)
        values = values + self.target_mean
        return values if self.training else values.clamp(self.lower_bounds, self.upper_bounds)

    def forward(self, states: States, queries: Queries, turn: Tensor | None = None) -> Tensor:
        return self.decode(self.encode(states, turn), queries)

    def _precision(self) -> torch.autocast:
        enabled = self.mixed_precision and self.training
        return torch.autocast(self.device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)


def count_parameters(run: RunManifest) -> int:
    """Without allocating them, so that a model too large is refused at once."""
    with seeded(0), torch.device("meta"):
        count = sum(parameter.numel() for parameter in Forecaster(run.config.model, Task.of(run)).parameters())
    if count > MAX_PARAMETERS:
        raise DcoError(
            f"This model would have {count:,} parameters, past the limit of {MAX_PARAMETERS:,}. "
            "Use fewer inputs, a coarser scale, or a smaller width in a --config file."
        )
    return count
