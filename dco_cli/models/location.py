"""Encodings of the query's place (section 4.2 of the paper)."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from dco_cli.data.grid import Grid
from dco_cli.models.layers import mlp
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

    def forward(self, unit: Tensor) -> Tensor:
        """(points, 3) to (points, 2 * count)"""
        with torch.autocast(unit.device.type, enabled=False):
            phase = 2 * math.pi * self.frame(unit) @ self.frequencies
        return torch.cat([phase.cos(), phase.sin()], -1)


class HybridEncoder(nn.Module):
    """psi(y) = g(a + b), where a is the normalised RBF at reference points times W1, and b is equation 3."""

    references: Tensor

    def __init__(self, sizes: Sizes, width: int, outputs: int, references: int = 128, waves: int = 48) -> None:
        super().__init__()
        self.fourier = FourierFeatures(sizes.grid, waves)
        points = torch.tensor(unit_vectors(*even_points(sizes.grid, references)), dtype=torch.float32)
        self.register_buffer("references", self.fourier.frame(points))
        # The paper's kernel has unit length. Here that unit is about the gap between reference points.
        self.sharpness = references / (4 * math.pi if sizes.grid.is_global else 2)
        self.rbf_weights = nn.Parameter(torch.randn(references, width))
        self.network = mlp(width + 2 * waves + sizes.query_fields, width, outputs, hidden_layers=2)

    def rbf(self, unit: Tensor) -> Tensor:
        """kappa(y, y'), its integral taken over the reference points: (points, references)."""
        with torch.autocast(unit.device.type, enabled=False):
            # The square of y is the same for every reference point, so it cancels.
            closeness = 2 * self.fourier.frame(unit) @ self.references.T - self.references.square().sum(1)
            return (self.sharpness * closeness).softmax(-1)

    def forward(self, queries: Queries) -> Tensor:
        parts = [self.rbf(queries.unit) @ self.rbf_weights, self.fourier(queries.unit), queries.fields]
        return self.network(torch.cat(parts, -1))
