"""The Fourier Neural Operator (Li et al., 2020), from the neuraloperator library."""

from typing import Any

import torch
from torch import Tensor

from dco_cli.models.operators.base import (
    Depth,
    FeatureGroups,
    Latent,
    Operator,
    OperatorConfig,
    Sizes,
    SlotCount,
    Width,
)
from dco_cli.models.queries import Queries, slot_table


class FNOConfig(OperatorConfig):
    """The keys of FNO."""

    width: Width = 32
    depth: Depth = 4  # Fourier layers
    slot_count: SlotCount = 16  # Fourier modes along each axis


class FNO(Operator):
    """Convolutions in Fourier space. It has no query points, so its output on the grid is interpolated."""

    title = "FNO"
    config_class = FNOConfig
    extra = "fno"

    def __init__(self, config: FNOConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        from neuralop import models

        modes = tuple(min(config.slot_count, size) for size in sizes.grid.shape)
        self.network = models.FNO(modes, sizes.all_maps, sizes.outputs, config.width, config.depth)
        self.register_state_dict_post_hook(_keep_tensors_only)

    def encode(self, features: FeatureGroups) -> Latent:
        with torch.autocast(features[0].device.type, enabled=False):  # there is no FFT in bfloat16
            return (slot_table(self.network(torch.cat(features, 1))),)

    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        return queries.interpolation.interpolate(latent[0])


def _keep_tensors_only(module: Operator, state: dict[str, Any], *_: Any) -> None:
    """The library adds its constructor's arguments, Python objects among them."""
    state.pop("_metadata", None)
