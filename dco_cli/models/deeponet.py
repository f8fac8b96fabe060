"""DeepONet (Lu et al., 2019): a branch network over the input, times a trunk network over the query."""

from typing import Any

import torch
from torch import Tensor, nn

from dco_cli.config import ModelConfig, Settings
from dco_cli.models.layers import FLAT_TRAINING, FlatNetwork, query_mlp
from dco_cli.models.location import PlaceFeatures
from dco_cli.models.operator import Latent, Operator, Sizes, Views
from dco_cli.models.queries import Queries


class DeepONet(Operator):
    """Equation 1. The outputs share the trunk, and each has its own part of the branch."""

    title = "DeepONet"

    @classmethod
    def defaults(cls, model: dict[str, Any], has_truth: bool) -> Settings:
        location = "plain" if model["preset"] == "paper" else "fourier"
        return {"model": {"width": 128, "depth": 2, "slot_count": 128, "location": location}, "training": FLAT_TRAINING}

    def __init__(self, config: ModelConfig, sizes: Sizes, branches: int = 1) -> None:
        super().__init__(config, sizes)
        channels = sizes.all_channels if branches == 1 else sizes.channels
        inputs, outputs = channels * sizes.grid.size, sizes.outputs * config.slot_count
        self.branches = nn.ModuleList(FlatNetwork(inputs, config.width, outputs, config.depth) for _ in range(branches))
        self.place = PlaceFeatures(sizes, config.location)
        self.trunk = query_mlp(self.place.width, config.width, config.slot_count, config.depth + 1).append(nn.GELU())
        self.bias = nn.Parameter(torch.zeros(sizes.outputs, 1))

    def encode(self, views: Views) -> Latent:
        return (self.branches[0](torch.cat(views, 1)),)

    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        return latent[0].unflatten(1, (self.sizes.outputs, -1)) @ self.trunk(self.place(queries)).T + self.bias
