"""The Fourier Neural Operator (Li et al., 2020), from the neuraloperator library."""

from typing import Any

import torch
from torch import Tensor

from dco_cli.config import ModelConfig, Settings
from dco_cli.models.operator import Latent, Operator, Sizes, Views
from dco_cli.models.queries import Queries, slot_table


class FNO(Operator):
    """It has no query points, so its output on the grid is interpolated. `slot_count` is its modes along each axis."""

    title = "FNO"
    extra = "fno"

    @classmethod
    def defaults(cls, model: dict[str, Any], has_truth: bool) -> Settings:
        return {"model": {"width": 32, "slot_count": 16}, "training": {"learning_rate": 3e-3}}

    def __init__(self, config: ModelConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        from neuralop import models

        modes = tuple(min(config.slot_count, size) for size in sizes.grid.shape)
        self.network = models.FNO(modes, sizes.all_channels, sizes.outputs, config.width, config.depth)
        self.register_state_dict_post_hook(_keep_tensors_only)

    def encode(self, views: Views) -> Latent:
        with torch.autocast(views[0].device.type, enabled=False):  # there is no FFT in bfloat16
            return (slot_table(self.network(torch.cat(views, 1))),)

    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        return queries.interpolation.interpolate(latent[0])


def _keep_tensors_only(module: Operator, state: dict[str, Any], *_: Any) -> None:
    """The library adds its constructor's arguments, Python objects among them."""
    state.pop("_metadata", None)
