"""The wrapper that gives any operator physical units at both ends."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dco_cli.config import ModelConfig
from dco_cli.data.grid import Grid
from dco_cli.data.regrid import regrid
from dco_cli.data.stencil import LINEAR
from dco_cli.errors import DcoError
from dco_cli.manifests import RunManifest
from dco_cli.models.layers import Halo
from dco_cli.models.operator import Latent, Sizes, Views
from dco_cli.models.queries import Queries, Taps, slot_table
from dco_cli.models.registry import operator_class
from dco_cli.models.scattering import ANGLES, Scattering
from dco_cli.models.sun import SUN_MAPS, sun_maps

MAX_PARAMETERS = 500_000_000
_PLACE_MAPS = 3
# IMFs jump by a tenth or more under noise far below the data's precision. Kept faint, they cannot shake
# the forecast, and the network can still amplify what it finds reliable in them.
_IMF_GAIN = 0.1


@dataclass(frozen=True)
class Task:
    """What is predicted from what."""

    grid: Grid
    changing: tuple[str, ...]
    static: tuple[str, ...]
    targets: tuple[str, ...]
    step_s: float
    lead_s: float
    truth_grid: Grid | None = None
    truth_static: tuple[str, ...] = ()

    @classmethod
    def of(cls, run: RunManifest) -> "Task":
        data, truth = run.data, run.truth
        return cls(
            data.grid,
            tuple(data.changing_inputs),
            tuple(data.static_inputs),
            tuple(data.targets),
            data.step.total_seconds(),
            run.lead.total_seconds(),
            truth.grid if truth else None,
            tuple(name for name in truth.static_inputs if name != "lat2d") if truth else (),
        )


class States(NamedTuple):
    fields: Tensor  # (batch, 2, channels, rows, columns), physical: u_{t-1} and then u_t
    imfs: Tensor  # (batch, 2, channels, imfs, rows, columns), of the standardised fields
    seconds: np.ndarray  # (batch,) the time t, since 1970


class Encoded(NamedTuple):
    latent: Latent
    base: Tensor  # (slots, batch, targets): what the operator's output is added to


class Forecaster(nn.Module):
    """Its buffers hold every statistic and static field, so the weights file is the whole model."""

    mean: Tensor
    scale: Tensor
    tendency_scale: Tensor
    detail_scale: Tensor
    target_mean: Tensor
    output_scale: Tensor
    static: Tensor
    query_fields: Tensor

    def __init__(self, config: ModelConfig, task: Task) -> None:
        super().__init__()
        self.config, self.task, self.halo = config, task, Halo(task.grid, 1)
        channels, static = len(task.changing), len(task.static)
        for name in ("mean", "scale", "tendency_scale", "detail_scale"):
            self.register_buffer(name, torch.ones(channels, 1, 1))
        for name in ("target_mean", "output_scale"):
            self.register_buffer(name, torch.ones(len(task.targets), 1))
        self.register_buffer("static", torch.zeros(static, *task.grid.shape))
        query_fields = 2 * len(task.truth_static)
        self.register_buffer("query_fields", torch.zeros(query_fields, *(task.truth_grid or task.grid).shape))
        self.scattering = Scattering(task.grid.shape) if config.scattering else None
        modes = ANGLES if config.scattering else config.imfs
        if config.states == "both":
            views, maps = 1, channels * (3 + 2 * modes) + static + _PLACE_MAPS + SUN_MAPS
        else:
            views, maps = 2, channels * (1 + modes) + static
        sizes = Sizes(task.grid, views, maps, len(task.targets), query_fields, channels * modes * 2 // views)
        self.operator = operator_class(config.name)(config, sizes)

    @torch.no_grad()
    def calibrate(
        self, run: RunManifest, static: np.ndarray, truth_static: np.ndarray, windows: Iterable[Tensor]
    ) -> None:
        """Set the buffers. Each of `windows` is (batch, 3, the data set's changing channels, rows, columns)."""
        task, moments = self.task, run.data.moments
        names = run.data.changing_names
        inputs, targets = len(task.changing), run.data.columns(task.targets)
        mean, scale = torch.tensor([[moments[name].mean, moments[name].scale] for name in names]).T
        weights = torch.tensor(task.grid.row_weights(), dtype=torch.float32)[:, None]
        squares = []
        for previous, current, target in (batch.unbind(1) for batch in windows):
            parts = torch.stack([current - previous, self._detail(current), target - current], 1)
            squares.append((parts.square() * weights).mean((3, 4)))
        typical = torch.cat(squares).mean(0).sqrt()
        tendency, detail, change = torch.where(typical > 1e-5 * scale, typical, scale)
        self.mean[:, 0, 0], self.scale[:, 0, 0] = mean[:inputs], scale[:inputs]
        self.tendency_scale[:, 0, 0], self.detail_scale[:, 0, 0] = tendency[:inputs], detail[:inputs]
        self.target_mean[:, 0] = mean[targets]
        self.output_scale[:, 0] = torch.where(torch.tensor(self._sources()) >= 0, change[targets], scale[targets])
        self.static[:] = _standardised(static)
        if task.truth_grid and task.truth_static:
            # What the fine fields add to the coarse grid's view of them: a valley, an island.
            coarse = regrid(truth_static, task.truth_grid, task.grid)
            added = truth_static - regrid(coarse, task.grid, task.truth_grid)
            self.query_fields[:] = _standardised(np.concatenate([truth_static, added]))

    def queries(self, lat_deg: np.ndarray, lon_deg: np.ndarray) -> Queries:
        queries = Queries.at(self.task.grid, lat_deg, lon_deg, self.mean.device)
        if not (self.task.truth_grid and self.task.truth_static):
            return queries
        taps = Taps.at(self.task.truth_grid, lat_deg, lon_deg, LINEAR, self.mean.device)
        return queries._replace(fields=taps.interpolate(slot_table(self.query_fields[None]))[0].T)

    def encode(self, states: States) -> Encoded:
        current = states.fields[:, 1]
        base = [
            current[:, source] - mean if source >= 0 else torch.zeros_like(current[:, 0])
            for source, mean in zip(self._sources(), self.target_mean, strict=True)
        ]
        return Encoded(self.operator.encode(self._views(states)), slot_table(torch.stack(base, 1)))

    def decode(self, encoded: Encoded, queries: Queries) -> Tensor:
        """Physical (batch, targets, queries)."""
        output = self.operator.decode(encoded.latent, queries).float() * self.output_scale
        return output + queries.interpolation.interpolate(encoded.base) + self.target_mean

    def forward(self, states: States, queries: Queries) -> Tensor:
        return self.decode(self.encode(states), queries)

    def _sources(self) -> list[int]:
        """For each target, the input whose change is predicted, or -1 where the field itself is."""
        changing = self.task.changing if self.config.output == "change" else ()
        return [changing.index(name) if name in changing else -1 for name in self.task.targets]

    def _detail(self, fields: Tensor) -> Tensor:
        """The fields less their local mean: the part that moves with the weather, not with the season."""
        around = self.halo(fields.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return fields - functional.avg_pool2d(around, 3, 1)

    def _modes(self, standard: Tensor, imfs: Tensor) -> Tensor:
        """What joins each state in the encoder E of section 4.1: (batch, 2, maps, rows, columns)."""
        if self.scattering is None:
            gain = _IMF_GAIN if self.config.slots == "anchored" else 1
            return imfs[:, :, :, : self.config.imfs].flatten(2, 3).float() * gain
        rows, columns = ((torch.arange(size) // 2).clamp(max=size // 2 - 1) for size in self.task.grid.shape)
        return self.scattering(standard)[..., 1:, :, :].flatten(2, 3)[..., rows, :][..., columns]

    def _views(self, states: States) -> Views:
        previous, current = states.fields.unbind(1)
        standard = (states.fields - self.mean) / self.scale
        modes = self._modes(standard, states.imfs)
        static = self.static.expand(len(current), -1, -1, -1)
        if self.config.states == "apart":
            return tuple(torch.cat([modes[:, n], standard[:, n], static], 1) for n in (1, 0))
        task = self.task
        sun = sun_maps(states.seconds, task.grid, task.step_s, task.lead_s)
        place = np.broadcast_to(_place_maps(task.grid), (len(current), _PLACE_MAPS, *task.grid.shape))
        maps = [
            standard[:, 1],
            (current - previous) / self.tendency_scale,
            self._detail(current) / self.detail_scale,
            modes.flatten(1, 2),
            static,
            torch.from_numpy(np.concatenate([sun, place], 1)).to(current.device),
        ]
        return (torch.cat(maps, 1),)


def count_parameters(run: RunManifest) -> int:
    """Without allocating them, so that a model too large is refused at once."""
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in Forecaster(run.config.model, Task.of(run)).parameters())
    if count > MAX_PARAMETERS:
        raise DcoError(
            f"This model would have {count:,} parameters, past the limit of {MAX_PARAMETERS:,}. "
            "Use fewer inputs, a coarser scale, or a smaller width in a --config file."
        )
    return count


def _standardised(maps: np.ndarray) -> Tensor:
    deviations = maps - maps.mean((1, 2), np.float64, keepdims=True)
    std = deviations.std((1, 2), keepdims=True)
    return torch.from_numpy(deviations / np.where(std > 0, std, 1))


@lru_cache(maxsize=4)
def _place_maps(grid: Grid) -> np.ndarray:
    """North to south, distance from the equator, and in a region west to east."""
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, count) for count in grid.shape), indexing="ij")
    cos_lat = np.broadcast_to(np.cos(np.deg2rad(grid.lat))[:, None], grid.shape)
    return np.stack([1.5 * np.sin(rows * np.pi / 2), 3 * cos_lat - 2, columns * (not grid.wraps)], dtype=np.float32)
