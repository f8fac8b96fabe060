"""The Fourier Neural Operator (Li et al., 2020), from the neuraloperator library."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dco_cli.models.operators.base import (
    Allowance,
    Depth,
    FeatureGroups,
    Latent,
    Operator,
    OperatorConfig,
    Situation,
    Sizes,
    SlotCount,
    Width,
)
from dco_cli.models.queries import Queries, slot_table

_LEAST_MODES, _MOST_MODES, _MOST_WIDTH = 8, 32, 128


class FNOConfig(OperatorConfig):
    """The keys of FNO."""

    width: Width = 32
    depth: Depth = 4  # Fourier layers
    slot_count: SlotCount = 16  # Fourier modes along each axis
    linear_skip: bool  # whether a linear map of each point's input joins its output, so that a field can pass unchanged

    def sized(self, allowance: Allowance) -> dict[str, Any]:
        """As wide as the convolutional network that suits the budget, with waves down to four cells."""
        modes = min(_MOST_MODES, max(_LEAST_MODES, max(allowance.grid.shape) // 2))
        return {"width": min(_MOST_WIDTH, allowance.width), "slot_count": modes}


class FNO(Operator):
    """Convolutions in Fourier space. It has no query points, so its output on the grid is interpolated."""

    title = "FNO"
    config_class = FNOConfig
    extra = "fno"

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any], situation: Situation) -> dict[str, Any]:
        return {"linear_skip": situation.preset != "global"}

    def __init__(self, config: FNOConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        from neuralop import models

        modes = tuple(min(config.slot_count, size) for size in sizes.grid.shape)
        self.network = models.FNO(modes, sizes.all_maps, sizes.outputs, config.width, config.depth)
        self.skip = nn.Conv2d(sizes.all_maps, sizes.outputs, 1) if config.linear_skip else None
        if self.skip:
            nn.init.zeros_(self.skip.weight)
        self.register_state_dict_post_hook(_keep_tensors_only)

    def encode(self, features: FeatureGroups) -> Latent:
        with torch.autocast(features[0].device.type, enabled=False):  # there is no FFT in bfloat16
            maps = torch.cat(features, 1)
            output = self.network(maps)
            return (slot_table(output + self.skip(maps) if self.skip else output),)

    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        return queries.interpolation.interpolate(latent[0])


def _keep_tensors_only(module: Operator, state: dict[str, Any], *_: Any) -> None:
    """The library adds its constructor's arguments, Python objects among them."""
    state.pop("_metadata", None)
