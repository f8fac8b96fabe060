"""The Dynamical Coupled Operator."""

from typing import Any

import torch
from torch import Tensor, nn

from dco_cli.config import ModelConfig, Settings
from dco_cli.models.coupling import couple_all, couple_near
from dco_cli.models.layers import FlatNetwork, SphereNetwork
from dco_cli.models.location import HybridEncoder
from dco_cli.models.operator import Latent, Operator, Sizes, Views
from dco_cli.models.queries import Queries, slot_table


class DCO(Operator):
    """Equation 2. With the states apart, k sees u_t and v sees u_{t-1}; otherwise they share one network."""

    uses_emd = True

    @classmethod
    def defaults(cls, model: dict[str, Any], has_truth: bool) -> Settings:
        if model["slots"] == "global":
            sizes = {"width": 128, "depth": 2, "key_width": 32, "slot_count": 128}
            return {"model": sizes, "training": {"learning_rate": 1e-3}}
        # A softmax stays within its values, so detail finer than the grid needs several at each anchor.
        return {"model": {"slot_count": 2 if has_truth else 1}}

    def __init__(self, config: ModelConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.anchored = config.slots == "anchored"
        # The paper's outputs share their values. Changes of different variables could not.
        value_heads = 1 if not self.anchored and config.output == "field" else sizes.outputs
        self.split = [config.key_width * config.slot_count * sizes.outputs, config.slot_count * value_heads]
        outputs = self.split if sizes.views == 2 else [sum(self.split)]
        self.networks = nn.ModuleList(map(self._network, outputs))
        self.psi = HybridEncoder(sizes, 32 if self.anchored else config.width, config.key_width)
        self.value_offsets = None if self.anchored else nn.Parameter(torch.randn(value_heads, config.slot_count))

    def _network(self, outputs: int) -> nn.Module:
        config, sizes = self.config, self.sizes
        if self.anchored:
            return SphereNetwork(sizes.grid, sizes.channels, config.width, outputs, config.depth, config.dropout)
        return FlatNetwork(sizes.channels * sizes.grid.size, config.width, outputs, config.depth)

    def encode(self, views: Views) -> Latent:
        parts = [network(view) for network, view in zip(self.networks, views, strict=True)]
        keys, values = parts if len(parts) == 2 else parts[0].split(self.split, 1)
        width, slots, outputs = self.config.key_width, self.config.slot_count, self.sizes.outputs
        if self.value_offsets is not None:
            values = values.unflatten(1, (-1, slots)) + self.value_offsets
            return keys.unflatten(1, (outputs, slots, width)), values.expand(-1, outputs, -1)
        keys = keys.float().unflatten(1, (width, slots, outputs)).movedim(0, 2)
        return slot_table(keys), slot_table(values.float().unflatten(1, (slots, outputs)).movedim(0, 1))

    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        keys, values = latent
        if self.anchored:
            return couple_near(keys, values, self.psi(queries), queries.anchors)
        return couple_all(keys, values, self.psi(queries))
