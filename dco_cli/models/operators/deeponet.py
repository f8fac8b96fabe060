"""DeepONet (Lu et al., 2019) and MIONet (Jin et al., 2022): branch networks over the input, times a trunk network."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from dco_cli.models.operators.base import (
    Allowance,
    FeatureGroups,
    Latent,
    LocationEncoding,
    Preferences,
    Situation,
    Sizes,
    SlotCount,
)
from dco_cli.models.operators.layers import query_mlp
from dco_cli.models.operators.location import LocationFeatures
from dco_cli.models.operators.slots import (
    ANCHORED_QUERY_WIDTH,
    AnchoredConfig,
    GlobalConfig,
    SlotOperator,
    wave_modes,
    with_constant,
)
from dco_cli.models.queries import Queries


class GlobalDeepONetConfig(GlobalConfig):
    """The trunk has one more hidden layer than a branch."""

    location: LocationEncoding
    slot_count: SlotCount = 128  # basis functions

    def sized(self, allowance: Allowance) -> dict[str, Any]:
        return super().sized(allowance) | {"slot_count": wave_modes(allowance)}


class AnchoredDeepONetConfig(AnchoredConfig):
    """A basis function is an anchor's RBF, times 1 or one of the trunk's functions."""

    location: LocationEncoding
    slot_count: SlotCount = Field(3, ge=2)  # basis functions at each anchor


class AnchoredMIONetConfig(AnchoredDeepONetConfig):
    """As DeepONet's, for two branches."""

    @property
    def preferences(self) -> Preferences:
        return replace(super().preferences, convolutional_networks=2)


class DeepONet(SlotOperator):
    """The paper's equation 1. The outputs share the trunk, and each has its own part of the branch."""

    title = "DeepONet"
    global_config = GlobalDeepONetConfig
    anchored_config: ClassVar[type[AnchoredConfig]] = AnchoredDeepONetConfig
    branch_count: ClassVar[int] = 1

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any], situation: Situation) -> dict[str, Any]:
        return super().defaults(chosen, situation) | {
            "location": "fourier" if situation.preset == "default" else "plain"
        }

    def __init__(self, config: GlobalDeepONetConfig | AnchoredDeepONetConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        groups = sizes.groups if self.branch_count == 1 else 1
        coefficients = sizes.outputs * config.slot_count
        self.branches = nn.ModuleList(config.network(sizes, groups, coefficients) for _ in range(self.branch_count))
        self.place = LocationFeatures(sizes, config.location)
        if self.is_anchored:
            self.trunk = query_mlp(self.place.width, ANCHORED_QUERY_WIDTH, config.slot_count - 1, hidden_layers=2)
        else:
            self.trunk = query_mlp(self.place.width, config.width, config.slot_count, config.depth + 1)
            self.trunk.append(nn.GELU())
        self.bias = nn.Parameter(torch.zeros(sizes.outputs, 1))

    def _coefficients(self, features: FeatureGroups) -> Tensor:
        return self.branches[0](torch.cat(features, 1))

    def encode(self, features: FeatureGroups) -> Latent:
        coefficients = self._coefficients(features)
        return (self.anchored(coefficients) if self.is_anchored else coefficients,)

    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        basis = self.trunk(self.place(queries))
        if self.is_anchored:
            return (self.near(latent[0], queries) * with_constant(basis).T[:, None]).sum(1) + self.bias
        return latent[0].unflatten(1, (self.sizes.outputs, -1)) @ basis.T + self.bias


class MIONet(DeepONet):
    """A DeepONet with a branch for each state, multiplied together. Where the states come together, each sees both."""

    title = "MIONet"
    anchored_config = AnchoredMIONetConfig
    branch_count = 2

    def _coefficients(self, features: FeatureGroups) -> Tensor:
        # The second factor starts near 1: two near zero would give each other no gradient.
        return self.branches[0](features[0]) * (1 + self.branches[1](features[-1]))
