"""The convolutional network behind anchored slots. Maps here are (batch, rows, columns, channels)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dco_cli.geometry.grid import Grid

_COARSER = 4  # the far-reaching branch has a point for every four rows and columns
_FLOWS = 4


class _Padding(torch.autograd.Function):
    """A gather whose gradient scatters the border alone, which is several times faster on a CPU."""

    @staticmethod
    def forward(context: Any, maps: Tensor, halo: "Halo") -> Tensor:
        context.halo = halo
        return maps.flatten(1, 2).index_select(1, halo.points).unflatten(1, halo.shape)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        halo, cells = context.halo, context.halo.cells
        inner = gradient[:, cells:-cells, cells:-cells].contiguous()
        inner.flatten(1, 2).index_add_(1, halo.sources, gradient.flatten(1, 2).index_select(1, halo.border))
        return inner, None


class Halo(nn.Module):
    """Pads a map round the longitudes and across the poles, and repeats the edges of a region."""

    points: Tensor
    border: Tensor
    sources: Tensor

    def __init__(self, grid: Grid, cells: int, shape: tuple[int, int] | None = None) -> None:
        """`shape` is that of a coarser map of the grid's domain."""
        super().__init__()
        height, width = shape or grid.shape
        rows, columns = np.mgrid[-cells : height + cells, -cells : width + cells]
        border = np.flatnonzero((rows % height != rows) | (columns % width != columns))
        south, north = (rows < 0) & grid.poles[0], (rows >= height) & grid.poles[1]
        # A row that lies on the pole is not met a second time beyond it.
        south_row, north_row = (int(abs(lat) > 89.999 and not shape) for lat in grid.lat[[0, -1]])
        rows = np.select([south, north], [south_row - 1 - rows, 2 * height - 1 - north_row - rows], rows)
        columns = columns + (south | north) * (width // 2)
        columns = columns % width if grid.wraps else columns.clip(0, width - 1)
        self.cells, self.shape = cells, rows.shape
        points = (rows.clip(0, height - 1) * width + columns).ravel()
        for name, index in (("points", points), ("border", border), ("sources", points[border])):
            self.register_buffer(name, torch.tensor(index), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        return _Padding.apply(maps, self)


class _Convolution(nn.Linear):
    """Three cells square. Its weights are a matrix, in the order that the fastest kernels read them."""

    def __init__(self, inputs: int, outputs: int, halo: Halo) -> None:
        super().__init__(9 * inputs, outputs)
        self.halo = halo

    def forward(self, maps: Tensor) -> Tensor:
        kernel = self.weight.unflatten(1, (3, 3, -1)).permute(0, 3, 1, 2)
        return functional.conv2d(self.halo(maps).permute(0, 3, 1, 2), kernel, self.bias).permute(0, 2, 3, 1)


class _Block(nn.Module):
    """Either two convolutions, for reach, or one twice as wide, for what happens on the spot."""

    def __init__(self, halo: Halo, width: int, dropout: float, is_wide: bool) -> None:
        super().__init__()
        self.first, self.dropout = _Convolution(width, width * (1 + is_wide), halo), dropout
        self.second = nn.Linear(2 * width, width) if is_wide else _Convolution(width, width, halo)

    def forward(self, maps: Tensor) -> Tensor:
        hidden = functional.gelu(self.first(maps))
        if self.training and self.dropout:
            # Whole channels, and half as often the whole block.
            channels = functional.dropout(hidden.new_ones(len(maps), 1, 1, hidden.shape[3]), self.dropout)
            hidden = hidden * (channels * functional.dropout(hidden.new_ones(len(maps), 1, 1, 1), self.dropout / 2))
        return self.second(hidden)


class _Latitude(nn.Module):
    """Scales and shifts each row by its latitude, as cells narrow and Coriolis grows, and by its mean state."""

    basis: Tensor

    def __init__(self, grid: Grid, width: int) -> None:
        super().__init__()
        lat = np.deg2rad(grid.lat)[:, None, None]
        waves = [1.4 * wave(n * lat) for n, wave in enumerate([np.sin, np.cos] * 2, 1)]
        basis = np.concatenate([np.ones_like(lat), np.tanh(6 * lat), *waves], 2)
        self.register_buffer("basis", torch.tensor(basis, dtype=torch.float32), persistent=False)
        self.weight, self.zonal = nn.Parameter(torch.zeros(6, 2 * width)), nn.Linear(width, width)

    def forward(self, maps: Tensor) -> Tensor:
        gain, shift = (self.basis @ self.weight).chunk(2, 2)
        return torch.addcmul(shift + self.zonal(maps.mean(2, keepdim=True)), maps, 1 + gain)


class _Far(nn.Module):
    """Two blocks on a coarser grid, for the waves that cross many cells in one lead."""

    row_weights: Tensor
    column_weights: Tensor

    def __init__(self, grid: Grid, width: int, dropout: float) -> None:
        super().__init__()
        rows, columns = _spreading(grid.shape[0], wraps=False), _spreading(grid.shape[1], grid.wraps)
        self.register_buffer("row_weights", rows, persistent=False)
        self.register_buffer("column_weights", columns, persistent=False)
        halo = Halo(grid, 1, (rows.shape[1], columns.shape[1]))
        self.down, self.up = nn.Linear(width, width), nn.Linear(width, width)
        self.blocks = nn.ModuleList(_Block(halo, width, dropout, is_wide=False) for _ in range(2))

    def forward(self, maps: Tensor) -> Tensor:
        rows, columns = self.row_weights, self.column_weights
        coarse = ((rows / rows.sum(0)).T.expand(len(maps), -1, -1) @ maps.flatten(2)).unflatten(2, maps.shape[2:])
        coarse = self.down((columns / columns.sum(0)).T @ coarse)
        for block in self.blocks:
            coarse = coarse + block(coarse)
        return (rows.expand(len(maps), -1, -1) @ (columns @ self.up(coarse)).flatten(2)).view_as(maps)


def _spreading(size: int, wraps: bool) -> Tensor:
    """(size, coarser size): linear interpolation along one axis."""
    count = -(-size // _COARSER)
    places, nodes = np.arange(size) + 0.5, (np.arange(count) + 0.5) * size / count
    weights = [np.interp(places, nodes, node, period=size if wraps else None) for node in np.eye(count)]
    return torch.tensor(np.array(weights).T, dtype=torch.float32)


class _Advection(nn.Module):
    """A semi-Lagrangian step: groups of channels are fetched from upstream, along flows that it predicts."""

    cells: Tensor
    speeds: Tensor

    def __init__(self, grid: Grid, halo: Halo, width: int) -> None:
        super().__init__()
        self.halo, self.wraps, self.carried = halo, grid.wraps, _FLOWS * max(1, width // (2 * _FLOWS))
        self.flows, self.mix = nn.Linear(width, 2 * _FLOWS), nn.Linear(self.carried, width)
        self.flows.weight.data *= 0.1
        cells = np.indices(grid.shape)[::-1].transpose(1, 2, 0)
        speeds = np.stack([1 / np.cos(np.deg2rad(grid.lat)).clip(0.25), np.ones(grid.shape[0])], 1)[:, None]
        for name, values in (("cells", cells), ("speeds", speeds)):
            self.register_buffer(name, torch.tensor(values.copy(), dtype=torch.float32), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        batch, height, width, _ = maps.shape

        def by_flow(held: Tensor) -> Tensor:
            return held.unflatten(3, (_FLOWS, -1)).movedim(3, 1).flatten(0, 1).float()

        column, row = (self.cells + self.speeds * by_flow(self.flows(maps))).unbind(3)
        column = column % width if self.wraps else column
        upstream = torch.stack([(column + 1) / (width + 1), (row + 1) / (height + 1)], 3) * 2 - 1
        carried = by_flow(self.halo(maps[..., : self.carried])).permute(0, 3, 1, 2)
        # The gradient of grid_sample reads out of bounds at a NaN, and would crash a run that diverges.
        fetched = functional.grid_sample(
            carried, upstream.nan_to_num(0, 0, 0), padding_mode="border", align_corners=True
        )
        return self.mix(fetched.reshape(batch, -1, height, width).permute(0, 2, 3, 1))


class SphereNetwork(nn.Module):
    """A residual network: (batch, inputs, rows, columns) to (batch, outputs, rows, columns).

    The outputs have `subdivision` times the rows and the columns.
    """

    def __init__(
        self, grid: Grid, inputs: int, width: int, outputs: int, depth: int, dropout: float, subdivision: int = 1
    ) -> None:
        super().__init__()
        halo, self.subdivision = Halo(grid, 1), subdivision
        self.stem, self.head = nn.Linear(inputs, width), nn.Linear(width, subdivision**2 * outputs)
        self.head.weight.data *= 0.1
        self.branches = nn.ModuleList()
        for index in range(depth):
            if index == depth // 3:
                self.branches.append(_Far(grid, width, dropout))
            if index == depth // 2:
                self.branches.append(_Advection(grid, halo, width))
            block = _Block(halo, width, dropout, is_wide=index % 2 == 1)
            self.branches.append(block if index % 2 else nn.Sequential(_Latitude(grid, width), block))

    def forward(self, maps: Tensor) -> Tensor:
        hidden = self.stem(maps.flatten(2).transpose(1, 2)).unflatten(1, maps.shape[2:])
        for branch in self.branches:
            hidden = hidden + branch(hidden)
        cells = self.head(hidden).unflatten(3, (self.subdivision, self.subdivision, -1))
        return cells.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
