"""Masked channels in the model. Each masked point takes the value of the nearest valid one, so a coast is no cliff."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dco_cli.geometry.grid import Grid
from dco_cli.geometry.masks import nearest_valid
from dco_cli.spec import ChannelSpec


class Filling(nn.Module):
    """Fills some channels' masked points."""

    columns: Tensor  # of the channels that have a mask
    sources: Tensor  # (masked channel, point): the point whose value each takes

    def __init__(self, channels: Sequence[ChannelSpec], grid: Grid) -> None:
        super().__init__()
        masks = {column: channel.mask for column, channel in enumerate(channels) if channel.mask}
        self.is_needed = bool(masks)
        sources = np.array([nearest_valid(mask, grid.shape) for mask in masks.values()], np.int64)
        self.register_buffer("columns", torch.tensor(list(masks), dtype=torch.long), persistent=False)
        self.register_buffer("sources", torch.tensor(sources), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        """Of (..., channel, point)."""
        if not self.is_needed:
            return values
        masked = values.index_select(-2, self.columns)
        return values.index_copy(-2, self.columns, masked.gather(-1, self.sources.expand_as(masked)))
