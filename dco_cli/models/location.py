"""Encodings of the query's place (section 4.2 of the paper)."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from dco_cli.geometry.grid import Grid
from dco_cli.models.operator import Sizes
from dco_cli.models.queries import Queries, unit_vectors

_GLOBE = Grid.regular(30)


def even_points(grid: Grid, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A Fibonacci lattice over the grid's domain: the latitudes and longitudes of equal shares of its area."""
    low, high = np.sin(np.deg2rad(grid.lat_limits_deg))
    ranks = np.arange(count) + 0.5
    breadth_deg = 360 if grid.wraps else grid.lon[-1] - grid.lon[0]
    lat_deg = np.rad2deg(np.arcsin(low + (high - low) * ranks / count))
    return lat_deg, grid.lon[0] + breadth_deg * (ranks * (5**0.5 - 1) / 2 % 1)


def grid_units(grid: Grid) -> Tensor:
    """(points, 3): the unit vector of every grid point, row by row."""
    return torch.tensor(unit_vectors(*grid.points()), dtype=torch.float32)


class Frame(nn.Module):
    """Unit vectors, moved and scaled so that a region fills the unit ball as the globe does."""

    centre: Tensor

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        points = unit_vectors(*even_points(grid, 512))
        self.register_buffer("centre", torch.tensor(points.mean(0), dtype=torch.float32))
        self.radius = float(np.linalg.norm(points - points.mean(0), axis=1).max())

    def forward(self, unit: Tensor) -> Tensor:
        return (unit - self.centre) / self.radius


class FourierFeatures(nn.Module):
    """Equation 3, of the 3-D place, so that the date line and the poles are no edges."""

    frequencies: Tensor

    def __init__(self, grid: Grid, count: int) -> None:
        super().__init__()
        self.frame = Frame(grid)
        # Waves shorter than three cells could take any value between the grid's points.
        highest = max(0.5, self.frame.radius / (3 * math.radians(grid.spacing_deg)))
        sizes = np.geomspace(0.25, highest, count)[np.argsort(np.arange(count) * math.sqrt(2) % 1)]
        directions = unit_vectors(*even_points(_GLOBE, 2 * count))[count:]
        self.register_buffer("frequencies", torch.tensor(directions.T * sizes, dtype=torch.float32).contiguous())

    def phases(self, unit: Tensor) -> Tensor:
        with torch.autocast(unit.device.type, enabled=False):
            return 2 * math.pi * self.frame(unit) @ self.frequencies

    def forward(self, unit: Tensor) -> Tensor:
        """(points, 3) to (points, 2 * count)"""
        phase = self.phases(unit)
        return torch.cat([phase.cos(), phase.sin()], -1)


class RbfFeatures(nn.Module):
    """a = [kappa(y, y'_0), ..., kappa(y, y'_n)] W1, the kernel's integral taken over the reference points."""

    references: Tensor

    def __init__(self, grid: Grid, count: int, width: int) -> None:
        super().__init__()
        self.frame = Frame(grid)
        points = torch.tensor(unit_vectors(*even_points(grid, count)), dtype=torch.float32)
        self.register_buffer("references", self.frame(points))
        # The paper's kernel has unit length. Here that unit is about the gap between reference points.
        self.sharpness = count / (4 * math.pi if grid.is_global else 2)
        self.weights = nn.Parameter(torch.randn(count, width))

    def kernel(self, unit: Tensor) -> Tensor:
        """(points, 3) to (points, references)"""
        with torch.autocast(unit.device.type, enabled=False):
            place, references = self.frame(unit), self.references
            # Minus the squared distances, as one product.
            left = torch.cat([place, place.square().sum(1, keepdim=True), torch.ones_like(place[:, :1])], 1)
            right = torch.cat(
                [2 * references, -torch.ones_like(references[:, :1]), -references.square().sum(1, keepdim=True)], 1
            )
            # Unfloored, the far kernel values are denormal numbers, which a CPU multiplies very slowly.
            return (left @ (self.sharpness * right).T).clamp_(min=-40).softmax(-1)

    def forward(self, unit: Tensor) -> Tensor:
        return self.kernel(unit) @ self.weights


class PlaceFeatures(nn.Module):
    """What a network is told of a query, `width` numbers. The hybrid kind is the paper's a joined with b."""

    def __init__(self, sizes: Sizes, kind: Literal["hybrid", "fourier", "plain"]) -> None:
        super().__init__()
        grid, waves, rbf_width = sizes.grid, 48, 32
        parts: dict[str, tuple[list[nn.Module], int]] = {
            "hybrid": ([RbfFeatures(grid, 128, rbf_width), FourierFeatures(grid, waves)], rbf_width + 2 * waves),
            "fourier": ([FourierFeatures(grid, waves)], 2 * waves),
            "plain": ([Frame(grid)], 3),
        }
        # Within the unit ball a fresh network is nearly linear, and slow to learn anything else.
        self.gain = 4 if kind == "plain" else 1
        self.parts, self.width = nn.ModuleList(parts[kind][0]), parts[kind][1] + sizes.query_fields

    def forward(self, queries: Queries) -> Tensor:
        return torch.cat([*(self.gain * part(queries.unit) for part in self.parts), queries.fields], -1)
