"""The fully connected universal approximators."""

import torch
from torch import Tensor, nn

from dco_cli.models.operators.base import Preferences


def mlp(inputs: int, width: int, outputs: int, hidden_layers: int) -> nn.Sequential:
    """Linear layers with GELU between them."""
    layers: list[nn.Module] = []
    for size in [inputs, *[width] * (hidden_layers - 1)]:
        layers += [nn.Linear(size, width), nn.GELU()]
    return nn.Sequential(*layers, nn.Linear(width, outputs))


def query_mlp(inputs: int, width: int, outputs: int, hidden_layers: int) -> nn.Sequential:
    """An `mlp` with He's initialisation. PyTorch's shrinks the signal at each layer, so all places start alike."""
    network = mlp(inputs, width, outputs, hidden_layers)
    for layer in network:
        if isinstance(layer, nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    return network


# Most of a step of a flat network goes on updating its first layer, however few the samples.
FLAT_PREFERENCES = Preferences(learning_rate=1e-3, least_batch_size=8)
_FULL_GAIN_INPUTS = 1024  # a flat network with more inputs than these scales them down


class FlatNetwork(nn.Module):
    """A fully connected network over whole flattened maps."""

    def __init__(self, inputs: int, width: int, outputs: int, hidden_layers: int, faint: int = 0) -> None:
        """`faint` counts the inputs that are IMFs or wavelet responses, which are far smaller than the fields."""
        super().__init__()
        # Adam moves every weight alike, so unscaled, the first layer's steps would grow with its inputs.
        self.gain = min(1.0, _FULL_GAIN_INPUTS / (inputs - faint))
        self.layers = mlp(inputs, width, outputs, hidden_layers)

    def forward(self, maps: Tensor) -> Tensor:
        # Casting the huge first layer at every step would cost more than bfloat16 saves.
        with torch.autocast(maps.device.type, enabled=False):
            return self.layers(maps.flatten(1).float() * self.gain)
