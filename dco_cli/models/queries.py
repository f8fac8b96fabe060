"""Query points, with what an operator needs to know of each.

A field is looked up at queries from a *slot table*: its grid's points row by row, then the south and the north pole.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dco_cli.geometry.grid import Grid
from dco_cli.geometry.sphere import unit_vectors
from dco_cli.geometry.stencil import BELL, CUBIC, Kernel, stencil


class Stencil(NamedTuple):
    """For each query, the slots near it and their weights. Both are (query, neighbour)."""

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
    ) -> Self:
        """Of `kernel` on `grid`, or on a map with `subdivision` times its rows and columns."""
        slots, weights = stencil(grid, lat_deg, lon_deg, kernel, subdivision=subdivision)
        is_used = (weights != 0).any(0)  # at the grid's own points, interpolation needs one neighbour
        slots, weights = slots.compress(is_used, 1), weights.compress(is_used, 1)
        return cls(torch.from_numpy(slots).to(device), torch.from_numpy(weights).to(device, torch.float32))

    def gather(self, table: Tensor) -> Tensor:
        """Each query's neighbours in a slot table: (slot, ...) to (query, neighbour, ...)."""
        return table.index_select(0, self.slots.flatten()).unflatten(0, self.slots.shape)

    def interpolate(self, table: Tensor) -> Tensor:
        """The weighted sum of each query's neighbours: (slot, sample, channel) to (sample, channel, query)."""
        if torch.is_grad_enabled():
            return (self.gather(table) * self.weights[:, :, None, None]).sum(1).permute(1, 2, 0)
        # This never stores the neighbours. Its gradient would sort them, which a CUDA graph cannot.
        sums = functional.embedding_bag(self.slots, table.flatten(1), per_sample_weights=self.weights, mode="sum")
        return sums.unflatten(1, table.shape[1:]).permute(1, 2, 0)

    def take(self, index: Tensor) -> "Stencil":
        """The stencil of some of the queries."""
        return Stencil(self.slots[index], self.weights[index])


class Queries(NamedTuple):
    """Places at which an operator is asked for its value.

    Attributes:
        xyz: (query, 3): each one's place on the unit sphere.
        anchors: The nearest anchors, with the tapered RBF's weight for each.
        interpolation: Cubic interpolation on the model's grid.
        static: (query, feature): a finer truth's static fields. It is empty in a model with no downscaling.
        offsets: (query, term, target): that truth's usual departure from the coarse field, or empty likewise.
    """

    xyz: Tensor
    anchors: Stencil
    interpolation: Stencil
    static: Tensor
    offsets: Tensor

    @classmethod
    def at(
        cls, grid: Grid, lat_deg: np.ndarray, lon_deg: np.ndarray, device: torch.device, subdivision: int = 1
    ) -> Self:
        """For a model on `grid`, with `subdivision` rows and columns of anchors in each cell."""
        xyz = torch.from_numpy(unit_vectors(lat_deg, lon_deg)).to(device, torch.float32)
        anchors = Stencil.at(grid, lat_deg, lon_deg, BELL, device, subdivision)
        interpolation = Stencil.at(grid, lat_deg, lon_deg, CUBIC, device)
        empty = xyz[:, :0]
        return cls(xyz, anchors, interpolation, static=empty, offsets=empty)

    def take(self, index: Tensor) -> "Queries":
        """Some of the queries."""
        anchors, interpolation = self.anchors.take(index), self.interpolation.take(index)
        return Queries(self.xyz[index], anchors, interpolation, self.static[index], self.offsets[index])


def grid_xyz(grid: Grid) -> Tensor:
    """(point, 3): the unit vector of every grid point, row by row."""
    return torch.tensor(unit_vectors(*grid.points()), dtype=torch.float32)


def slot_table(maps: Tensor) -> Tensor:
    """(..., row, column) to (slot, ...). Each pole takes the mean of the nearest row."""
    points = maps.movedim((-2, -1), (0, 1))
    south_pole, north_pole = points[0].mean(0, keepdim=True), points[-1].mean(0, keepdim=True)
    return torch.cat([points.flatten(0, 1), south_pole, north_pole])
