"""DeepONet (Lu et al., 2019) and MIONet (Jin et al., 2022): branch networks over the input, times a trunk network."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from dco_cli.models.operators.base import (
    Depth,
    FeatureGroups,
    Latent,
    LocationEncoding,
    Operator,
    OperatorConfig,
    Preferences,
    Situation,
    Sizes,
    SlotCount,
    Width,
)
from dco_cli.models.operators.layers import FLAT_PREFERENCES, FlatNetwork, query_mlp
from dco_cli.models.operators.location import LocationFeatures
from dco_cli.models.queries import Queries


class DeepONetConfig(OperatorConfig):
    """Of DeepONet and of MIONet."""

    location: LocationEncoding
    width: Width = 128
    depth: Depth = 2  # a branch's hidden layers; the trunk has one more
    slot_count: SlotCount = 128  # basis functions

    @property
    def preferences(self) -> Preferences:
        return FLAT_PREFERENCES


class DeepONet(Operator):
    """The paper's equation 1. The outputs share the trunk, and each has its own part of the branch."""

    title = "DeepONet"
    config_class = DeepONetConfig
    branch_count: ClassVar[int] = 1

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any], situation: Situation) -> dict[str, Any]:
        return {"location": "plain" if situation.preset == "paper" else "fourier"}

    def __init__(self, config: DeepONetConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        maps = sizes.all_maps if self.branch_count == 1 else sizes.maps
        inputs, coefficients = maps * sizes.grid.size, sizes.outputs * config.slot_count
        self.branches = nn.ModuleList(
            FlatNetwork(inputs, config.width, coefficients, config.depth) for _ in range(self.branch_count)
        )
        self.place = LocationFeatures(sizes, config.location)
        self.trunk = query_mlp(self.place.width, config.width, config.slot_count, config.depth + 1).append(nn.GELU())
        self.bias = nn.Parameter(torch.zeros(sizes.outputs, 1))

    def encode(self, features: FeatureGroups) -> Latent:
        return (self.branches[0](torch.cat(features, 1)),)

    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        coefficients = latent[0].unflatten(1, (self.sizes.outputs, -1))
        basis = self.trunk(self.place(queries))
        return coefficients @ basis.T + self.bias


class MIONet(DeepONet):
    """A DeepONet with a branch for each state, multiplied together. Where the states come together, each sees both."""

    title = "MIONet"
    branch_count = 2

    def encode(self, features: FeatureGroups) -> Latent:
        # The second factor starts near 1: two near zero would give each other no gradient.
        return (self.branches[0](features[0]) * (1 + self.branches[1](features[-1])),)
