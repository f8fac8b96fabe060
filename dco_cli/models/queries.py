"""Query points, with what operators need to know of each."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dco_cli.geometry.grid import Grid
from dco_cli.geometry.stencil import BELL, CUBIC, Kernel, stencil


class Taps(NamedTuple):
    """A stencil as tensors, each (queries, taps)."""

    slots: Tensor
    weights: Tensor

    @classmethod
    def at(
        cls,
        grid: Grid,
        lat_deg: np.ndarray,
        lon_deg: np.ndarray,
        kernel: Kernel,
        device: torch.device,
        subdivision: int = 1,
    ) -> "Taps":
        slots, weights = stencil(grid, lat_deg, lon_deg, kernel, subdivision=subdivision)
        return cls(torch.from_numpy(slots).to(device), torch.from_numpy(weights).to(device, torch.float32))

    def gather(self, table: Tensor) -> Tensor:
        """(slots, ...) to (queries, taps, ...)"""
        return table.index_select(0, self.slots.flatten()).unflatten(0, self.slots.shape)

    def interpolate(self, table: Tensor) -> Tensor:
        """(slots, batch, channels) to (batch, channels, queries)"""
        return (self.gather(table) * self.weights[:, :, None, None]).sum(1).permute(1, 2, 0)


class Queries(NamedTuple):
    unit: Tensor  # (queries, 3) on the unit sphere
    anchors: Taps  # the nearest anchors, with the tapered RBF's weight for each
    interpolation: Taps
    # For a model trained on finer truth, from its `Ground`.
    fields: Tensor  # (queries, n)
    offsets: Tensor  # (queries, terms, targets)

    @classmethod
    def at(
        cls, grid: Grid, lat_deg: np.ndarray, lon_deg: np.ndarray, device: torch.device, subdivision: int = 1
    ) -> "Queries":
        unit = torch.from_numpy(unit_vectors(lat_deg, lon_deg)).to(device, torch.float32)
        anchors, nothing = Taps.at(grid, lat_deg, lon_deg, BELL, device, subdivision), unit[:, :0]
        return cls(unit, anchors, Taps.at(grid, lat_deg, lon_deg, CUBIC, device), nothing, nothing)

    def take(self, index: Tensor | slice) -> "Queries":
        anchors, interpolation = (Taps(t.slots[index], t.weights[index]) for t in (self.anchors, self.interpolation))
        return Queries(self.unit[index], anchors, interpolation, self.fields[index], self.offsets[index])


def unit_vectors(lat_deg: np.ndarray, lon_deg: np.ndarray) -> np.ndarray:
    lat, lon = np.deg2rad(lat_deg), np.deg2rad(lon_deg)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)


def slot_table(maps: Tensor) -> Tensor:
    """(..., rows, columns) to (slots, ...): the grid's points, and then the two poles."""
    points = maps.movedim((-2, -1), (0, 1))
    return torch.cat([points.flatten(0, 1), points[0].mean(0, keepdim=True), points[-1].mean(0, keepdim=True)])
