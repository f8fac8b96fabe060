"""Padding a map on the sphere, so that a stencil can pass over its edges. Maps are (sample, row, column, channel)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dco_cli.geometry.grid import TOLERANCE_DEG, Grid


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

    points: Tensor  # for each point of the padded map, the point of the map that it copies
    border: Tensor  # the points of the padded map that are padding
    sources: Tensor  # the points that those copy

    def __init__(self, grid: Grid, cells: int, shape: tuple[int, int] | None = None) -> None:
        """`cells` is the padding's width. `shape` is that of a coarser map of the grid's domain, if one is padded."""
        super().__init__()
        height, width = shape or grid.shape
        rows, columns = np.mgrid[-cells : height + cells, -cells : width + cells]
        border = np.flatnonzero((rows % height != rows) | (columns % width != columns))
        south, north = (rows < 0) & grid.poles[0], (rows >= height) & grid.poles[1]
        # A row that lies on the pole is not met a second time beyond it.
        south_row, north_row = (int(abs(lat) > 90 - TOLERANCE_DEG and not shape) for lat in grid.lat[[0, -1]])
        rows = np.select([south, north], [south_row - 1 - rows, 2 * height - 1 - north_row - rows], rows)
        # Across a pole lies the opposite meridian.
        columns = columns + (south | north) * (width // 2)
        columns = columns % width if grid.wraps else columns.clip(0, width - 1)
        self.cells, self.shape = cells, rows.shape
        points = (rows.clip(0, height - 1) * width + columns).ravel()
        for name, index in (("points", points), ("border", border), ("sources", points[border])):
            self.register_buffer(name, torch.tensor(index), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        return _Padding.apply(maps, self)
