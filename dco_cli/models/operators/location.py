"""Encodings of the query's place (section 4.2 of the paper)."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from dco_cli.geometry.grid import Grid
from dco_cli.geometry.sphere import unit_vectors
from dco_cli.models.operators.base import LocationEncoding, Sizes
from dco_cli.models.queries import Queries

_GLOBE = Grid.regular(30)
_FRAME_POINTS = 512  # enough to find a domain's centre and radius
_WAVES = 48
_LOWEST_FREQUENCY = 0.25  # in cycles for each radius of the domain
_RBF_POINTS, _RBF_WIDTH = 128, 32
_LEAST_LOG_KERNEL = -40  # below it lie denormal numbers, which a CPU multiplies very slowly
_PLAIN_GAIN = 4  # within the unit ball a fresh network is nearly linear, and slow to learn anything else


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
        points = unit_vectors(*even_points(grid, _FRAME_POINTS))
        self.register_buffer("centre", torch.tensor(points.mean(0), dtype=torch.float32))
        self.radius = float(np.linalg.norm(points - points.mean(0), axis=1).max())

    def forward(self, xyz: Tensor) -> Tensor:
        return (xyz - self.centre) / self.radius


class FourierFeatures(nn.Module):
    """Equation 3, of the 3-D place, so that the date line and the poles are no edges."""

    frequencies: Tensor

    def __init__(self, grid: Grid, count: int) -> None:
        super().__init__()
        self.frame = Frame(grid)
        # Waves shorter than three cells could take any value between the grid's points.
        highest = max(0.5, self.frame.radius / (3 * math.radians(grid.spacing_deg)))
        # The frequencies are shuffled, so that they do not grow with the latitude of their directions.
        shuffled = np.argsort(np.arange(count) * math.sqrt(2) % 1)
        sizes = np.geomspace(_LOWEST_FREQUENCY, highest, count)[shuffled]
        directions = unit_vectors(*even_points(_GLOBE, 2 * count))[count:]  # the northern half: opposite ones are alike
        self.register_buffer("frequencies", torch.tensor(directions.T * sizes, dtype=torch.float32).contiguous())

    def phases(self, xyz: Tensor) -> Tensor:
        """Each wave's phase, in radians: (points, 3) to (points, count)."""
        with torch.autocast(xyz.device.type, enabled=False):
            return 2 * math.pi * self.frame(xyz) @ self.frequencies

    def forward(self, xyz: Tensor) -> Tensor:
        """(points, 3) to (points, 2 * count)"""
        phase = self.phases(xyz)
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

    def kernel(self, xyz: Tensor) -> Tensor:
        """The Gaussian kernel, scaled to sum to 1 for each point: (points, 3) to (points, references)."""
        with torch.autocast(xyz.device.type, enabled=False):
            place, references = self.frame(xyz), self.references
            # Minus the squared distances, as one product.
            left = torch.cat([place, place.square().sum(1, keepdim=True), torch.ones_like(place[:, :1])], 1)
            right = torch.cat(
                [2 * references, -torch.ones_like(references[:, :1]), -references.square().sum(1, keepdim=True)], 1
            )
            return (left @ (self.sharpness * right).T).clamp_(min=_LEAST_LOG_KERNEL).softmax(-1)

    def forward(self, xyz: Tensor) -> Tensor:
        return self.kernel(xyz) @ self.weights


class LocationFeatures(nn.Module):
    """What a network is told of a query, `width` numbers. The hybrid kind is the paper's a joined with b."""

    def __init__(self, sizes: Sizes, kind: LocationEncoding) -> None:
        super().__init__()
        grid = sizes.grid
        # It is drawn for every kind, so that one seed gives the other layers the same weights in each ablation.
        rbf = RbfFeatures(grid, _RBF_POINTS, _RBF_WIDTH)
        if kind == "plain":
            self.parts, width = nn.ModuleList([Frame(grid)]), 3
        elif kind == "fourier":
            self.parts, width = nn.ModuleList([FourierFeatures(grid, _WAVES)]), 2 * _WAVES
        else:
            self.parts = nn.ModuleList([rbf, FourierFeatures(grid, _WAVES)])
            width = _RBF_WIDTH + 2 * _WAVES
        self.gain = _PLAIN_GAIN if kind == "plain" else 1
        self.width = width + sizes.query_features

    def forward(self, queries: Queries) -> Tensor:
        return torch.cat([*(self.gain * part(queries.xyz) for part in self.parts), queries.static], -1)
