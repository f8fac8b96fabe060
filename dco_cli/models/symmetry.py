"""Two symmetries of frictionless flow on a turning sphere, which make four samples of each one.

The flow is still a possible one when mirrored in the equator, and when mirrored in a meridian and run
backwards in time. Either changes the sign of northward winds. A turn numbers the four combinations.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from dco_cli.geometry.grid import TOLERANCE_DEG, Grid
from dco_cli.models.queries import Queries
from dco_cli.spec import ChannelSpec

MIRRORED, REVERSED = 1, 2
# Which of the two turns change a quantity's sign.
EVEN, ODD = 0, MIRRORED | REVERSED


def is_symmetric(grid: Grid) -> bool:
    """Whether both mirrors take the grid onto itself."""
    gaps = np.diff(grid.lon, append=grid.lon[0] + 360)
    return grid.wraps and bool(max(np.ptp(gaps), np.abs(grid.lat + grid.lat[::-1]).max()) <= 2 * TOLERANCE_DEG)


def parity(channel: ChannelSpec) -> int:
    return ODD if channel.parity == "odd" else EVEN


def sign_table(parities: Iterable[int]) -> Tensor:
    """(turns, quantities)"""
    return torch.tensor([[(-1.0) ** (turn & held).bit_count() for turn in range(4)] for held in parities]).T


class Turns(nn.Module):
    """A `turn` is a tensor of one number, so that choosing it never makes a GPU wait."""

    orders: Tensor
    anchor_orders: Tensor
    reflections: Tensor

    def __init__(self, grid: Grid, subdivision: int = 1) -> None:
        super().__init__()
        twice = np.deg2rad(2 * grid.lon[0])
        meridian = np.array([[np.cos(twice), np.sin(twice), 0], [np.sin(twice), -np.cos(twice), 0], [0, 0, 1]])
        reflections = [held * [1, 1, way] for held in (np.eye(3), meridian) for way in (1, -1)]
        self.register_buffer("reflections", torch.tensor(np.array(reflections), dtype=torch.float32), persistent=False)
        self.register_buffer("orders", _orders(grid, 1), persistent=False)
        self.register_buffer("anchor_orders", _orders(grid, subdivision), persistent=False)

    def maps(self, maps: Tensor, signs: Tensor, turn: Tensor) -> Tensor:
        """(batch, maps, rows, columns), with their `sign_table`."""
        points = maps.flatten(2).transpose(1, 2).contiguous().index_select(1, self.orders[turn][0, :-2])
        return points.mul_(signs[turn]).transpose(1, 2).unflatten(2, maps.shape[2:])

    def queries(self, queries: Queries, turn: Tensor) -> Queries:
        order, anchor_order = self.orders[turn][0], self.anchor_orders[turn][0]
        return queries._replace(
            unit=queries.unit @ self.reflections[turn][0],
            anchors=queries.anchors._replace(slots=anchor_order[queries.anchors.slots]),
            interpolation=queries.interpolation._replace(slots=order[queries.interpolation.slots]),
        )


def _orders(grid: Grid, subdivision: int) -> Tensor:
    """(turns, slots): where each slot goes. The grid's first meridian stays in place."""
    points = np.arange(grid.size * subdivision**2).reshape(subdivision * grid.shape[0], -1)
    westward, poles = points[:, subdivision - 1 - np.arange(points.shape[1])], points.size + np.arange(2)
    orders = [np.r_[held[::way].ravel(), poles[::way]] for held in (points, westward) for way in (1, -1)]
    return torch.tensor(np.array(orders))
