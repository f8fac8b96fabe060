"""The Dynamical Coupled Operator."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from dco_cli.config import ModelConfig, Settings
from dco_cli.models.coupling import Sharpening, couple_all, couple_near
from dco_cli.models.layers import FLAT_TRAINING, FlatNetwork, query_mlp
from dco_cli.models.location import PlaceFeatures
from dco_cli.models.operator import Latent, Operator, Sizes, Views
from dco_cli.models.queries import Queries, slot_table
from dco_cli.models.sphere import SphereNetwork


class DCO(Operator):
    """Equation 2. With the states apart, k sees u_t and v sees u_{t-1}; otherwise they share one network."""

    title = "DCO"
    uses_emd = True

    @classmethod
    def defaults(cls, model: dict[str, Any], has_truth: bool) -> Settings:
        if model["slots"] == "global":
            return {"model": {"width": 128, "depth": 2, "key_width": 32, "slot_count": 128}, "training": FLAT_TRAINING}
        if has_truth:
            # A softmax stays within its values, so detail finer than the grid needs several at each anchor.
            return {"model": {"depth": 6, "slot_count": 2, "subdivision": 2}}
        return {"model": {"depth": 6}, "training": {} if model["scattering"] else {"launch": "compiled"}}

    def __init__(self, config: ModelConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.anchored = config.slots == "anchored"
        # The paper's outputs share their values. Changes of different variables could not.
        heads = 1 if not self.anchored and config.output == "field" else sizes.outputs
        self.split = keys, values = [config.key_width * config.slot_count * sizes.outputs, config.slot_count * heads]
        if config.coupled:
            outputs = self.split if sizes.views == 2 else [keys + values]
            self.networks = nn.ModuleList(self._network(1, count) for count in outputs)
        else:
            # v gets both states, so that the ablation takes away the coupling and no information.
            self.networks = nn.ModuleList([self._network(sizes.views, values)])
            anchors = [config.subdivision * size for size in sizes.grid.shape if self.anchored]
            self.fixed_keys = nn.Parameter(0.3 * torch.randn(1, keys, *anchors))
        place = PlaceFeatures(sizes, config.location)
        self.psi = nn.Sequential(
            place, query_mlp(place.width, 32 if self.anchored else config.width, config.key_width, 2)
        )
        if self.anchored:
            self.sharpening = Sharpening(sizes.grid, config.subdivision)
        else:
            # Biases, drawn wide, so that the slots differ from the first step.
            self.key_offsets = nn.Parameter(torch.randn(keys) / config.key_width**0.5)
            self.value_offsets = nn.Parameter(torch.randn(heads, config.slot_count))

    def _network(self, views: int, outputs: int) -> nn.Module:
        config, grid = self.config, self.sizes.grid
        channels, modes = views * self.sizes.channels, views * self.sizes.modes
        if self.anchored:
            return SphereNetwork(
                grid, channels, config.width, outputs, config.depth, config.dropout, config.subdivision
            )
        return FlatNetwork(channels * grid.size, config.width, outputs, config.depth, modes * grid.size)

    def named_axes(self) -> dict[str, tuple[Literal["maps", "targets"], int]]:
        layers: dict[str, tuple[Literal["maps", "targets"], int]]
        layers = {"stem.weight": ("maps", 1), "head.weight": ("targets", 0), "head.bias": ("targets", 0)}
        networks = range(len(self.networks) if self.anchored else 0)
        return {f"networks.{index}.{key}": axis for index in networks for key, axis in layers.items()}

    def encode(self, views: Views) -> Latent:
        if self.config.coupled:
            parts = [network(view) for network, view in zip(self.networks, views, strict=True)]
            keys, values = parts if len(parts) == 2 else parts[0].split(self.split, 1)
        else:
            values = self.networks[0](torch.cat(views, 1))
            keys = self.fixed_keys.expand(len(values), *self.fixed_keys.shape[1:])
        width, slots, outputs = self.config.key_width, self.config.slot_count, self.sizes.outputs
        if not self.anchored:
            keys, values = keys + self.key_offsets, values.unflatten(1, (-1, slots)) + self.value_offsets
            return keys.unflatten(1, (outputs, slots, width)), values.expand(-1, outputs, -1)
        keys = keys.float().unflatten(1, (width, slots, outputs)).movedim(0, 2)
        return slot_table(keys), slot_table(self.sharpening(values).unflatten(1, (slots, outputs)).movedim(0, 1))

    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        keys, values = latent
        if self.anchored:
            return couple_near(keys, values, self.psi(queries), queries.anchors)
        return couple_all(keys, values, self.psi(queries))
