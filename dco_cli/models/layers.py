"""The universal approximators: fully connected, and convolutional on the sphere."""

import numpy as np
import torch
from torch import Tensor, nn

from dco_cli.data.grid import Grid


def mlp(inputs: int, width: int, outputs: int, hidden_layers: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for size in [inputs, *[width] * (hidden_layers - 1)]:
        layers += [nn.Linear(size, width), nn.GELU()]
    return nn.Sequential(*layers, nn.Linear(width, outputs))


def query_mlp(inputs: int, width: int, outputs: int, hidden_layers: int) -> nn.Sequential:
    """With He's initialisation. PyTorch's shrinks the signal at each layer, so all places would start alike."""
    network = mlp(inputs, width, outputs, hidden_layers)
    for layer in network:
        if isinstance(layer, nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    return network


# Most of a step of a flat network goes on updating its first layer, however few the samples.
FLAT_TRAINING = {"learning_rate": 1e-3, "batch_size": 8}


class FlatNetwork(nn.Module):
    """A fully connected network over whole flattened maps."""

    def __init__(self, inputs: int, width: int, outputs: int, hidden_layers: int, faint: int = 0) -> None:
        """`faint` counts the inputs that are IMFs or wavelet responses, which are far smaller than the fields."""
        super().__init__()
        # Adam moves every weight alike, so unscaled, the first layer's steps would grow with its inputs.
        self.gain = min(1.0, 1024 / (inputs - faint))
        self.layers = mlp(inputs, width, outputs, hidden_layers)

    def forward(self, maps: Tensor) -> Tensor:
        # Casting the huge first layer at every step would cost more than bfloat16 saves.
        with torch.autocast(maps.device.type, enabled=False):
            return self.layers(maps.flatten(1).float() * self.gain)


class Halo(nn.Module):
    """Pads a map round the longitudes and across the poles, and repeats the edges of a region."""

    def __init__(self, grid: Grid, cells: int) -> None:
        super().__init__()
        height, width = grid.shape
        rows, columns = np.mgrid[-cells : height + cells, -cells : width + cells]
        south, north = (rows < 0) & grid.poles[0], (rows >= height) & grid.poles[1]
        # A row that lies on the pole is not met a second time beyond it.
        south_row, north_row = (int(abs(lat) > 89.999) for lat in grid.lat[[0, -1]])
        rows = np.select([south, north], [south_row - 1 - rows, 2 * height - 1 - north_row - rows], rows)
        columns = columns + (south | north) * (width // 2)
        columns = columns % width if grid.wraps else columns.clip(0, width - 1)
        self.shape = rows.shape
        self._points = torch.from_numpy((rows.clip(0, height - 1) * width + columns).ravel())

    def forward(self, maps: Tensor) -> Tensor:
        """(batch, rows, columns, channels), to the same with the halo."""
        self._points = self._points.to(maps.device)
        return maps.flatten(1, 2).index_select(1, self._points).unflatten(1, self.shape)


class _Block(nn.Module):
    def __init__(self, halo: Halo, width: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.halo = nn.LayerNorm(width), halo
        self.layers = nn.Sequential(
            nn.Conv2d(width, width, 3), nn.GELU(), nn.Dropout2d(dropout), nn.Conv2d(width, width, 3)
        )

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.layers(self.halo(self.norm(maps)).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class SphereNetwork(nn.Module):
    """A residual convolutional network: (batch, inputs, rows, columns) to (batch, outputs, rows, columns)."""

    def __init__(self, grid: Grid, inputs: int, width: int, outputs: int, depth: int, dropout: float) -> None:
        super().__init__()
        halo = Halo(grid, 2)
        self.stem = nn.Linear(inputs, width)
        self.blocks = nn.Sequential(*(_Block(halo, width, dropout) for _ in range(depth)))
        self.head = nn.Linear(width, outputs)
        with torch.no_grad():
            self.head.weight *= 0.1

    def forward(self, maps: Tensor) -> Tensor:
        return self.head(self.blocks(self.stem(maps.permute(0, 2, 3, 1)))).permute(0, 3, 1, 2)
