"""Flips and time reversal, which make four training samples out of each one.

A flow is still a possible one when flipped north to south. So it is when flipped east to west and run backwards in
time. Either changes the sign of northward winds. A *flip* is a number from 0 to 3, whose bits say which are applied.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from dco_cli.geometry.grid import TOLERANCE_DEG, Grid
from dco_cli.models.queries import Queries
from dco_cli.spec import ChannelSpec

NORTH_SOUTH, TIME_REVERSAL = 1, 2
_FLIPS = 4
# A parity has the bits of those flips that change a quantity's sign.
EVEN, ODD = 0, NORTH_SOUTH | TIME_REVERSAL


def is_symmetric(grid: Grid) -> bool:
    """Whether both flips take the grid onto itself."""
    column_gaps = np.diff(grid.lon, append=grid.lon[0] + 360)
    unevenness_deg = max(np.ptp(column_gaps), np.abs(grid.lat + grid.lat[::-1]).max())
    return grid.wraps and bool(unevenness_deg <= 2 * TOLERANCE_DEG)


def parity(channel: ChannelSpec) -> int:
    """The flips that change the channel's sign."""
    return ODD if channel.parity == "odd" else EVEN


def sign_table(parities: Iterable[int]) -> Tensor:
    """(flip, quantity): the factor, 1 or -1, that each flip puts on each quantity."""
    return torch.tensor([[(-1.0) ** (flip & bits).bit_count() for flip in range(_FLIPS)] for bits in parities]).T


class Augmentation(nn.Module):
    """Flips maps and queries. A `flip` is a tensor of one number, so that choosing it never makes a GPU wait."""

    # Each starts with an axis of the flips.
    slot_orders: Tensor
    anchor_orders: Tensor
    reflections: Tensor

    def __init__(self, grid: Grid, subdivision: int = 1) -> None:
        super().__init__()
        # The east-west flip leaves the grid's first meridian in place.
        angle = np.deg2rad(2 * grid.lon[0])
        east_west = np.array([[np.cos(angle), np.sin(angle), 0], [np.sin(angle), -np.cos(angle), 0], [0, 0, 1]])
        reflections = [matrix * [1, 1, z_sign] for matrix in (np.eye(3), east_west) for z_sign in (1, -1)]
        self.register_buffer("reflections", torch.tensor(np.array(reflections), dtype=torch.float32), persistent=False)
        self.register_buffer("slot_orders", _slot_orders(grid, 1), persistent=False)
        self.register_buffer("anchor_orders", _slot_orders(grid, subdivision), persistent=False)

    def flip_maps(self, maps: Tensor, signs: Tensor, flip: Tensor) -> Tensor:
        """Flip (sample, map, row, column). `signs` is the maps' `sign_table`."""
        order = self.slot_orders[flip][0, :-2]  # less the poles
        points = maps.flatten(2).transpose(1, 2).contiguous().index_select(1, order)
        return points.mul_(signs[flip]).transpose(1, 2).unflatten(2, maps.shape[2:])

    def flip_queries(self, queries: Queries, flip: Tensor) -> Queries:
        """Move the queries to where their places lie in the flipped world."""
        anchor_slots = self.anchor_orders[flip][0][queries.anchors.slots]
        grid_slots = self.slot_orders[flip][0][queries.interpolation.slots]
        return queries._replace(
            xyz=queries.xyz @ self.reflections[flip][0],
            anchors=queries.anchors._replace(slots=anchor_slots),
            interpolation=queries.interpolation._replace(slots=grid_slots),
        )


def _slot_orders(grid: Grid, subdivision: int) -> Tensor:
    """(flip, slot): where each slot goes, on a map with `subdivision` times the grid's rows and columns."""
    eastward = np.arange(grid.size * subdivision**2).reshape(subdivision * grid.shape[0], -1)
    westward = eastward[:, subdivision - 1 - np.arange(eastward.shape[1])]
    poles = eastward.size + np.arange(2)
    orders = [np.r_[points[::way].ravel(), poles[::way]] for points in (eastward, westward) for way in (1, -1)]
    return torch.tensor(np.array(orders))
