"""The residual network behind anchored slots: blocks on the grid itself or, on a fine one, on a latent grid.

Maps here are (sample, row, column, channel).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dco_cli.geometry.grid import Grid
from dco_cli.models.halo import Halo
from dco_cli.models.operators.blocks import (
    QUIET_START,
    AdvectionBlock,
    BlockName,
    CoarseBlock,
    ConvolutionBlock,
    Dropout,
    latitude_block,
)

LEAST_FINE_WIDTH = 16


class Design(NamedTuple):
    """What a `SphereNetwork` is made of. `AnchoredConfig` explains the fields."""

    blocks: Sequence[BlockName]
    width: int
    dropout: Dropout
    coarse_factor: int
    flows: int
    is_normalised: bool
    patches: Sequence[int]
    fine_blocks: Sequence[BlockName]

    @property
    def outer_width(self) -> int:
        """That on the network's own grid: each finer grid than the latent one has half the channels, down to a few."""
        least = LEAST_FINE_WIDTH if len(self.patches) > 1 else 2 * LEAST_FINE_WIDTH
        return max(min(self.width, least), self.width // 2 ** len(self.patches))


class _Trunk(nn.ModuleList):
    """Blocks on one grid, each of which adds to its input."""

    def __init__(self, grid: Grid, width: int, blocks: Sequence[BlockName], design: Design) -> None:
        halo = Halo(grid, 1)
        makers: dict[BlockName, Callable[[], nn.Module]] = {
            "latitude": lambda: latitude_block(grid, halo, width, design.dropout),
            "wide": lambda: ConvolutionBlock(halo, width, design.dropout, is_wide=True),
            "coarse": lambda: CoarseBlock(grid, width, design.dropout, design.coarse_factor),
            "advection": lambda: AdvectionBlock(grid, halo, width, design.flows),
        }
        super().__init__(makers[name]() for name in blocks)
        self.is_normalised = design.is_normalised

    def forward(self, hidden: Tensor) -> Tensor:
        for branch in self:
            hidden = hidden + branch(functional.layer_norm(hidden, hidden.shape[-1:]) if self.is_normalised else hidden)
        return hidden


class _LatentGrid(nn.Module):
    """The network's work on a coarser grid, each of whose points stands for a square patch of cells."""

    # The cells that fill up the last patches: the last row again, and the last column or, on a globe, the first ones.
    rows: Tensor
    columns: Tensor

    def __init__(self, grid: Grid, design: Design) -> None:
        super().__init__()
        self.patch, inner = design.patches[0], design._replace(patches=design.patches[1:])
        rows, columns = (np.arange(-(-size // self.patch) * self.patch) for size in grid.shape)
        self.register_buffer("rows", torch.tensor(rows.clip(max=grid.shape[0] - 1)), persistent=False)
        last_columns = columns % grid.shape[1] if grid.wraps else columns.clip(max=grid.shape[1] - 1)
        self.register_buffer("columns", torch.tensor(last_columns), persistent=False)

        latent = grid.coarsened(self.patch)
        self.down = nn.Linear(self.patch**2 * design.outer_width, inner.outer_width)
        self.up = nn.Linear(inner.outer_width, self.patch**2 * design.outer_width)
        self.latent = _LatentGrid(latent, inner) if inner.patches else None
        self.branches = _Trunk(latent, inner.outer_width, inner.fine_blocks if inner.patches else inner.blocks, inner)

    def forward(self, maps: Tensor) -> Tensor:
        _, rows, columns, _ = maps.shape
        if (len(self.rows), len(self.columns)) != (rows, columns):
            maps = maps.index_select(1, self.rows).index_select(2, self.columns)
        patches = maps.unflatten(2, (-1, self.patch)).unflatten(1, (-1, self.patch)).transpose(2, 3)
        hidden = self.down(patches.flatten(3))
        if self.latent:
            hidden = hidden + self.latent(hidden)
        return _unpatched(self.up(self.branches(hidden)), self.patch)[:, :rows, :columns]


def _unpatched(maps: Tensor, patch: int) -> Tensor:
    """Lay each cell's channels out as its own rows and columns of a finer map."""
    return maps.unflatten(3, (patch, patch, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)


class SphereNetwork(nn.Module):
    """A linear stem, blocks that each add to their input, and a linear head.

    It takes (sample, input, row, column) to (sample, output, row, column), with `subdivision` times the rows and the
    columns.
    """

    def __init__(self, grid: Grid, inputs: int, outputs: int, design: Design, subdivision: int) -> None:
        super().__init__()
        self.subdivision, width = subdivision, design.outer_width
        self.stem = nn.Linear(inputs, width)
        self.head = nn.Linear(width, subdivision**2 * outputs)
        self.head.weight.data *= QUIET_START
        self.latent = _LatentGrid(grid, design) if design.patches else None
        self.branches = _Trunk(grid, width, design.fine_blocks if design.patches else design.blocks, design)

    def forward(self, maps: Tensor) -> Tensor:
        hidden = self.stem(maps.flatten(2).transpose(1, 2)).unflatten(1, maps.shape[2:])
        if self.latent:
            hidden = hidden + self.latent(hidden)
        return _unpatched(self.head(self.branches(hidden)), self.subdivision).permute(0, 3, 1, 2)
