"""The fully connected universal approximators."""

import torch
from torch import Tensor, nn

from dco_cli.models.operators.blocks import Dropout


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


_FULL_GAIN_INPUTS = 1024  # a flat network with more inputs than these scales them down


class FlatNetwork(nn.Module):
    """A fully connected network over whole flattened maps."""

    def __init__(
        self, inputs: int, width: int, outputs: int, hidden_layers: int, dropout: Dropout, faint: int = 0
    ) -> None:
        """`faint` counts the inputs that are IMFs or wavelet responses, which are far smaller than the fields."""
        super().__init__()
        self.dropout = dropout
        # Adam moves every weight alike, so unscaled, the first layer's steps would grow with its inputs.
        self.gain = min(1.0, _FULL_GAIN_INPUTS / (inputs - faint))
        self.layers = mlp(inputs, width, outputs, hidden_layers)

    def forward(self, maps: Tensor) -> Tensor:
        # Casting the huge first layer at every step would cost more than bfloat16 saves.
        with torch.autocast(maps.device.type, enabled=False):
            hidden = maps.flatten(1).float() * self.gain
            *hidden_layers, head = self.layers
            for layer in hidden_layers:
                if isinstance(layer, nn.Linear):
                    hidden = self.dropout.of_channels(hidden, self.training)
                hidden = layer(hidden)
            return head(hidden)
