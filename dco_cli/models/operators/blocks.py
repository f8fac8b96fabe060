"""The blocks that the network behind anchored slots is a list of.

Maps here are (sample, row, column, channel). A released block keeps its arithmetic: a change is a new block.
"""

from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dco_cli.geometry.grid import Grid
from dco_cli.models.halo import Halo

BlockName = Literal["latitude", "wide", "coarse", "advection"]

QUIET_START = 0.1  # on the first weights of the head and of the flows, so that a new network is near persistence
_LEAST_COS_LAT = 0.25  # nearer the poles, a flow crosses no more columns than it does there


def default_blocks(depth: int) -> list[BlockName]:
    """`depth` convolutional blocks, with the coarse one a third of the way through and advection halfway."""
    blocks: list[BlockName] = []
    for index in range(depth):
        if index == depth // 3:
            blocks.append("coarse")
        if index == depth // 2:
            blocks.append("advection")
        blocks.append("wide" if index % 2 else "latitude")
    return blocks


class Dropout(NamedTuple):
    """Whole channels are dropped, and half as often a whole block."""

    rate: float
    members: int  # so many samples in a row lose the same

    def factors(self, hidden: Tensor) -> Tensor:
        """(sample, 1, 1, channel): what to multiply a block's hidden maps by."""
        forecasts = len(hidden) // self.members
        kept_channels = functional.dropout(hidden.new_ones(forecasts, 1, 1, 1, hidden.shape[3]), self.rate)
        kept_blocks = functional.dropout(hidden.new_ones(forecasts, 1, 1, 1, 1), self.rate / 2)
        return (kept_channels * kept_blocks).expand(-1, self.members, -1, -1, -1).flatten(0, 1)

    def of_channels(self, hidden: Tensor, is_training: bool) -> Tensor:
        """(sample, ..., channel), less some of its channels in training."""
        if not (is_training and self.rate):
            return hidden
        members = hidden.unflatten(0, (-1, self.members))
        ones = hidden.new_ones(len(members), *[1] * (hidden.ndim - 1), hidden.shape[-1])
        return (members * functional.dropout(ones, self.rate)).flatten(0, 1)


class _Convolution(nn.Linear):
    """Three cells square. Its weights are a matrix, in the order that the fastest kernels read them."""

    def __init__(self, inputs: int, outputs: int, halo: Halo) -> None:
        super().__init__(9 * inputs, outputs)
        self.halo = halo

    def forward(self, maps: Tensor) -> Tensor:
        kernel = self.weight.unflatten(1, (3, 3, -1)).permute(0, 3, 1, 2)
        padded = self.halo(maps).permute(0, 3, 1, 2)
        return functional.conv2d(padded, kernel, self.bias).permute(0, 2, 3, 1)


class ConvolutionBlock(nn.Module):
    """Either two convolutions, for reach, or one that is twice as wide, for what happens on the spot."""

    def __init__(self, halo: Halo, width: int, dropout: Dropout, is_wide: bool) -> None:
        super().__init__()
        self.dropout = dropout
        self.first = _Convolution(width, 2 * width if is_wide else width, halo)
        self.second = nn.Linear(2 * width, width) if is_wide else _Convolution(width, width, halo)

    def forward(self, maps: Tensor) -> Tensor:
        hidden = functional.gelu(self.first(maps))
        if self.training and self.dropout.rate:
            hidden = hidden * self.dropout.factors(hidden)
        return self.second(hidden)


class _LatitudeScaling(nn.Module):
    """Scales and shifts each row by its latitude, as cells narrow and Coriolis grows, and by its zonal mean."""

    basis: Tensor  # (row, 1, function of latitude)

    def __init__(self, grid: Grid, width: int) -> None:
        super().__init__()
        lat = np.deg2rad(grid.lat)[:, None, None]
        hemisphere = np.tanh(6 * lat)
        # The factor gives each wave a mean square of about 1.
        waves = [1.4 * wave(n * lat) for n, wave in enumerate([np.sin, np.cos, np.sin, np.cos], 1)]
        basis = np.concatenate([np.ones_like(lat), hemisphere, *waves], 2)
        self.register_buffer("basis", torch.tensor(basis, dtype=torch.float32), persistent=False)
        self.weight = nn.Parameter(torch.zeros(basis.shape[2], 2 * width))
        self.zonal = nn.Linear(width, width)

    def forward(self, maps: Tensor) -> Tensor:
        gain, shift = (self.basis @ self.weight).chunk(2, 2)
        from_zonal_mean = self.zonal(maps.mean(2, keepdim=True))
        return torch.addcmul(shift + from_zonal_mean, maps, 1 + gain)


def latitude_block(grid: Grid, halo: Halo, width: int, dropout: Dropout) -> nn.Module:
    """A scaling of each row, and then two convolutions."""
    convolutions = ConvolutionBlock(halo, width, dropout, is_wide=False)
    return nn.Sequential(_LatitudeScaling(grid, width), convolutions)


class CoarseBlock(nn.Module):
    """Two convolutional blocks on a coarser grid, for the waves that cross many cells in one lead."""

    # Linear interpolation from the coarser grid: (row, coarser row) and (column, coarser column).
    row_weights: Tensor
    column_weights: Tensor

    def __init__(self, grid: Grid, width: int, dropout: Dropout, factor: int) -> None:
        super().__init__()
        rows = _upsampling(grid.shape[0], factor, wraps=False)
        columns = _upsampling(grid.shape[1], factor, grid.wraps)
        self.register_buffer("row_weights", rows, persistent=False)
        self.register_buffer("column_weights", columns, persistent=False)
        halo = Halo(grid, 1, (rows.shape[1], columns.shape[1]))
        self.down = nn.Linear(width, width)
        self.up = nn.Linear(width, width)
        self.blocks = nn.ModuleList(ConvolutionBlock(halo, width, dropout, is_wide=False) for _ in range(2))

    def forward(self, maps: Tensor) -> Tensor:
        rows, columns, samples = self.row_weights, self.column_weights, len(maps)
        # The same weights, scaled to sum to 1, average the fine grid onto the coarse one.
        coarse_rows = (rows / rows.sum(0)).T.expand(samples, -1, -1) @ maps.flatten(2)
        coarse = self.down((columns / columns.sum(0)).T @ coarse_rows.unflatten(2, maps.shape[2:]))
        for block in self.blocks:
            coarse = coarse + block(coarse)
        fine_columns = columns @ self.up(coarse)
        return (rows.expand(samples, -1, -1) @ fine_columns.flatten(2)).view_as(maps)


def _upsampling(size: int, factor: int, wraps: bool) -> Tensor:
    """(size, coarser size): linear interpolation along one axis."""
    coarse_size = -(-size // factor)
    centres = np.arange(size) + 0.5
    coarse_centres = (np.arange(coarse_size) + 0.5) * size / coarse_size
    period = size if wraps else None
    weights = [np.interp(centres, coarse_centres, one_hot, period=period) for one_hot in np.eye(coarse_size)]
    return torch.tensor(np.array(weights).T, dtype=torch.float32)


class AdvectionBlock(nn.Module):
    """A semi-Lagrangian step: half of the channels are fetched from upstream, along flows that it predicts."""

    cells: Tensor  # (row, column, 2): each cell's own column and row
    speeds: Tensor  # (row, 1, 2): the columns and the rows that a flow of 1 crosses

    def __init__(self, grid: Grid, halo: Halo, width: int, flows: int) -> None:
        super().__init__()
        self.halo, self.wraps, self.flow_count = halo, grid.wraps, flows
        self.carried = flows * max(1, width // (2 * flows))
        self.flows = nn.Linear(width, 2 * flows)
        self.mix = nn.Linear(self.carried, width)
        self.flows.weight.data *= QUIET_START
        cells = np.indices(grid.shape)[::-1].transpose(1, 2, 0)
        cos_lat = np.cos(np.deg2rad(grid.lat)).clip(_LEAST_COS_LAT)
        speeds = np.stack([1 / cos_lat, np.ones(grid.shape[0])], 1)[:, None]
        for name, values in (("cells", cells), ("speeds", speeds)):
            self.register_buffer(name, torch.tensor(values.copy(), dtype=torch.float32), persistent=False)

    def _by_flow(self, maps: Tensor) -> Tensor:
        """Each flow's share of the channels as a sample of its own."""
        return maps.unflatten(3, (self.flow_count, -1)).movedim(3, 1).flatten(0, 1).float()

    def forward(self, maps: Tensor) -> Tensor:
        samples, rows, columns, _ = maps.shape
        column, row = (self.cells + self.speeds * self._by_flow(self.flows(maps))).unbind(3)
        if self.wraps:
            column = column % columns
        # grid_sample counts from -1 to 1 across the padded map.
        upstream = torch.stack([(column + 1) / (columns + 1), (row + 1) / (rows + 1)], 3) * 2 - 1
        carried = self._by_flow(self.halo(maps[..., : self.carried])).permute(0, 3, 1, 2)
        # Its gradient reads out of bounds at a NaN, and would crash a run that diverges.
        upstream = upstream.nan_to_num(0, 0, 0)
        fetched = functional.grid_sample(carried, upstream, padding_mode="border", align_corners=True)
        return self.mix(fetched.reshape(samples, -1, rows, columns).permute(0, 2, 3, 1))
