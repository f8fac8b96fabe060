"""From physical states to the standardised maps that an operator reads."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dco_cli.config import ModelConfig
from dco_cli.models.cycle import TERMS, cycle_terms, cycle_values
from dco_cli.models.location import grid_units
from dco_cli.models.operator import Views
from dco_cli.models.scattering import ANGLES, Scattering
from dco_cli.models.sphere import Halo
from dco_cli.models.sun import day_angle, sun_height
from dco_cli.models.symmetry import EVEN, MIRRORED, REVERSED, parity
from dco_cli.models.task import States, Task

# IMFs jump by a tenth or more under noise far below the data's precision. Kept faint, they cannot shake
# the forecast, and the network can still amplify what it finds reliable in them.
_IMF_GAIN = 0.1


class Map(NamedTuple):
    name: str
    parity: int = EVEN


class Viewer(nn.Module):
    """`maps` lists what each view holds. `calibration.py` sets the buffers."""

    mean: Tensor
    scale: Tensor
    tendency_scale: Tensor
    detail_scale: Tensor
    static: Tensor
    cycle: Tensor
    usual_detail: Tensor
    unit: Tensor
    place: Tensor
    own: Tensor
    held_out_cycles: Tensor
    held_out_from: Tensor

    def __init__(self, config: ModelConfig, task: Task) -> None:
        super().__init__()
        self.config, self.task, self.halo = config, task, Halo(task.grid, 1)
        self.scattering = Scattering(task.grid.shape) if config.scattering else None
        self.modes = ANGLES if config.scattering else config.imfs
        # The inputs that are targets too get more maps than the others.
        own = [index for index, name in enumerate(task.changing) if name in task.targets]
        self.register_buffer("mean", torch.zeros(len(task.changing), 1, 1))
        for name in ("scale", "tendency_scale", "detail_scale"):
            self.register_buffer(name, torch.ones(len(task.changing), 1, 1))
        self.register_buffer("static", torch.zeros(len(task.static), *task.grid.shape))
        self.register_buffer("cycle", torch.zeros(TERMS, len(own), task.grid.size))
        self.register_buffer("usual_detail", torch.zeros(len(own), *task.grid.shape))
        self.register_buffer("own", torch.tensor(own, dtype=torch.long), persistent=False)
        self.register_buffer("unit", grid_units(task.grid), persistent=False)
        self.register_buffer("place", torch.tensor(self._place_maps()), persistent=False)
        for name in ("held_out_cycles", "held_out_from"):
            self.register_buffer(name, None, persistent=False)
        self.maps = self._list_maps([task.changing[index] for index in own])

    def _list_maps(self, own: list[str]) -> list[Map]:
        task, modes = self.task, range(1, self.modes + 1)

        def of(channels: Iterable[str], *kinds: str, turned_by: int = EVEN) -> list[Map]:
            specs = map(task.spec.channel, channels)
            return [Map(f"{spec.name} {kind}", parity(spec) ^ turned_by) for spec in specs for kind in kinds]

        shared = of(task.static, "static") + [Map("lead")] * (len(task.leads_s) > 1)
        if self.config.states == "apart":
            return of(task.changing, *(f"mode {n}" for n in modes)) + of(task.changing, "level") + shared
        return [
            *(held for kind in ("level", "tendency", "detail") for held in of(task.changing, kind)),
            *(held for when in ("old", "new") for held in of(task.changing, *(f"{when} mode {n}" for n in modes))),
            *of(own, "eastward slope", turned_by=REVERSED),
            *of(own, "northward slope", turned_by=MIRRORED),
            *(held for kind in ("usual tendency", "usual change", "usual detail") for held in of(own, kind)),
            *(Map(f"clock {n}", REVERSED * (n % 2)) for n in range(4)),
            *(Map(f"sun {n}") for n in range(3)),
            *(Map("north", MIRRORED), Map("hemisphere", MIRRORED), Map("cos latitude"), Map("east")),
            *(Map("forwards", REVERSED), Map("unmirrored", MIRRORED if task.spec.is_told_of_mirror else EVEN)),
            *shared,
        ]

    def _place_maps(self) -> np.ndarray:
        grid = self.task.grid
        rows, columns = np.meshgrid(*(np.linspace(-1, 1, count) for count in grid.shape), indexing="ij")
        lat, flag = np.deg2rad(grid.lat)[:, None] + 0 * rows, np.full(grid.shape, 0.5)
        maps = [1.5 * np.sin(rows * np.pi / 2), np.tanh(6 * lat), 3 * np.cos(lat) - 2, columns * (not grid.wraps)]
        return np.stack([*maps, flag, flag], dtype=np.float32)

    def forward(self, states: States) -> Views:
        previous, current = states.fields.unbind(1)
        modes, shared = self._modes(states), [self.static.expand(len(current), -1, -1, -1)]
        if len(self.task.leads_s) > 1:
            lead = (states.seconds[:, 2] - states.seconds[:, 1]).abs().log().float()
            middle = math.log(self.task.leads_s[0] * self.task.leads_s[-1]) / 2
            shared.append((1.5 * (lead - middle))[:, None, None, None].expand(-1, 1, *current.shape[2:]))
        if self.config.states == "apart":
            return tuple(torch.cat([modes[:, n], self._standard(states.fields[:, n]), *shared], 1) for n in (1, 0))
        maps = [
            self._standard(current),
            (current - previous) / self.tendency_scale,
            self.detail(current) / self.detail_scale,
            *modes.unbind(1),
            *self._slopes(current),
            *self._usual(states.seconds),
            self._sun(states.seconds),
            self.place.expand(len(current), -1, -1, -1),
        ]
        return (torch.cat(maps + shared, 1),)

    def _standard(self, fields: Tensor) -> Tensor:
        return (fields - self.mean) / self.scale

    def _around(self, fields: Tensor) -> Tensor:
        return self.halo(fields.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    def detail(self, fields: Tensor) -> Tensor:
        """The fields less their local mean: the part that moves with the weather, not with the season."""
        return fields - functional.avg_pool2d(self._around(fields), 3, 1)

    def _slopes(self, current: Tensor) -> tuple[Tensor, Tensor]:
        around = self._around(current[:, self.own]) / (4 * self.detail_scale[self.own])
        cos_lat = self.unit[:, :2].norm(dim=1).clamp(min=0.3).view(self.task.grid.shape)
        eastward = (around[..., 1:-1, 2:] - around[..., 1:-1, :-2]) / cos_lat
        return eastward, around[..., 2:, 1:-1] - around[..., :-2, 1:-1]

    def _modes(self, states: States) -> Tensor:
        """What joins each state in the encoder E of section 4.1: (batch, 2, maps, rows, columns)."""
        if self.scattering is None:
            gain = _IMF_GAIN if self.config.slots == "anchored" else 1
            return states.imfs[:, :, :, : self.config.imfs].flatten(2, 3).float() * gain
        responses = self.scattering(self._standard(states.fields))[..., 1:, :, :].flatten(2, 3)
        rows, columns = (
            (torch.arange(size, device=responses.device) // 2).clamp(max=size // 2 - 1) for size in self.task.grid.shape
        )
        return responses[..., rows, :][..., columns]

    def _usual(self, seconds: Tensor) -> list[Tensor]:
        """The daily cycle's change over the step and over the lead, and the detail that stays in place."""
        cycle = self.cycle
        if self.training and self.held_out_cycles is not None:
            cycle = self.held_out_cycles[torch.bucketize(seconds[:, 1].contiguous(), self.held_out_from, right=True)]
            cycle = cycle[:, None]
        changes = cycle_values(cycle_terms(seconds, self.unit).diff(dim=1), cycle).unflatten(3, self.task.grid.shape)
        return [*(changes / self.tendency_scale[self.own]).unbind(1), self.usual_detail.expand_as(changes[:, 0])]

    def _sun(self, seconds: Tensor) -> Tensor:
        """Local solar time with its half-daily tide, and the sun's height at the three times."""
        x, y, _ = self.unit.T
        hour, cos_lat = day_angle(seconds[:, 1:2]).float() + torch.atan2(y, x), torch.hypot(x, y)
        clock = torch.stack([1.5 * cos_lat * wave(n * hour) for n in (1, 2) for wave in (torch.cos, torch.sin)], 1)
        return torch.cat([clock, 2 * sun_height(seconds, self.unit)], 1).unflatten(2, self.task.grid.shape)
