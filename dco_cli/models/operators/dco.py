"""The Dynamical Coupled Operator.

Its equation 2 gives each query a weighted sum of the values in some *slots*. The weights are a softmax of each slot's
key against an encoding of the query, psi(y). Keys and values both come from the input states.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from dco_cli.config import checked
from dco_cli.errors import DcoError
from dco_cli.models.operators.base import (
    FAINT_IMF_GAIN,
    Depth,
    FeatureGroups,
    KeyWidth,
    Latent,
    LocationEncoding,
    NamedAxis,
    Operator,
    OperatorConfig,
    Preferences,
    Situation,
    Sizes,
    SlotCount,
    Width,
)
from dco_cli.models.operators.blocks import BlockName, Dropout, default_blocks
from dco_cli.models.operators.coupling import Sharpening, couple_all, couple_near
from dco_cli.models.operators.layers import FLAT_PREFERENCES, FlatNetwork, query_mlp
from dco_cli.models.operators.location import LocationFeatures
from dco_cli.models.operators.network import LEAST_FINE_WIDTH, Design, SphereNetwork
from dco_cli.models.queries import Queries, slot_table

_ANCHORED_PSI_WIDTH = 32  # psi only chooses among a few nearby slots, so it can be small
_FIXED_KEY_STD = 0.3


class _DCOConfig(OperatorConfig):
    location: LocationEncoding = "hybrid"
    coupled: bool = True  # if not, the keys are learned constants, and the weights depend on the query alone


class GlobalConfig(_DCOConfig):
    """The paper's form: fully connected networks give a few slots, which every query weighs."""

    slots: Literal["global"]
    width: Width = 128
    depth: Depth = 2  # hidden layers
    key_width: KeyWidth = 32
    slot_count: SlotCount = 128
    # The paper's outputs share their values. Changes of different variables could not.
    shared_values: bool

    @property
    def preferences(self) -> Preferences:
        return replace(FLAT_PREFERENCES, imf_gain=1)


class AnchoredConfig(_DCOConfig):
    """The default form: a convolutional network gives slots at every grid point, and a query weighs the nearest.

    `training/sizing.py` chooses a new run's width, depth, patches, layer normalisation and dropout.
    """

    slots: Literal["anchored"]
    width: Width = 64
    depth: Depth = 6  # the convolutional ones among the blocks
    blocks: list[BlockName] = Field([], max_length=256)  # by default, those of `default_blocks(depth)`
    coarse_factor: int = Field(4, ge=2, le=64)  # the "coarse" block has a point for so many rows and columns
    flows: int = Field(4, ge=1, le=64)  # along which the "advection" block carries channels
    layer_norm: bool = False  # before each block
    # The blocks work on a latent grid, which is coarser by each of these factors in turn.
    patches: list[Annotated[int, Field(ge=2, le=8)]] = Field([], max_length=4)
    fine_blocks: list[BlockName] = Field(
        ["advection", "wide"], max_length=16
    )  # on each grid that is finer than the latent one
    key_width: KeyWidth = 4
    slot_count: SlotCount = 1  # at each anchor
    subdivision: int = Field(1, ge=1, le=8)  # rows and columns of anchors in each cell
    dropout: float = Field(0, ge=0, lt=1)

    def with_blocks(self) -> Self:
        """The config with both `blocks` and `depth`, of which the user needs to give one at most."""
        blocks = self.blocks or default_blocks(self.depth)
        depth = max(1, sum(block in ("latitude", "wide") for block in blocks))
        if "depth" in self.model_fields_set and depth != self.depth:
            raise DcoError(f"The config has depth = {self.depth}, and {depth} convolutional blocks. Leave depth out.")
        has_flows = "advection" in blocks or (self.patches and "advection" in self.fine_blocks)
        if has_flows and self.flows > (min(self.width, LEAST_FINE_WIDTH) if self.patches else self.width):
            raise DcoError(
                f"The config has flows = {self.flows}, and width = {self.width} is too few channels for them."
            )
        return self.model_copy(update={"blocks": blocks, "depth": depth})

    @property
    def preferences(self) -> Preferences:
        return Preferences(can_compile=True, imf_gain=FAINT_IMF_GAIN)


class DCO(Operator):
    """With the states apart, the keys see the current one and the values the previous. Otherwise both see both."""

    title = "DCO"
    uses_emd = True
    config: GlobalConfig | AnchoredConfig

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any], situation: Situation) -> dict[str, Any]:
        slots = chosen.get("slots", "global" if situation.preset == "paper" else "anchored")
        if _is_global(slots):
            return {"slots": slots, "shared_values": not situation.predicts_change}
        # A softmax stays within its values, so detail that is finer than the grid needs several at each anchor.
        denser = {"slot_count": 2, "subdivision": 2} if situation.has_truth else {}
        return {"slots": slots, **denser}

    @classmethod
    def parse_config(cls, settings: Mapping[str, Any]) -> GlobalConfig | AnchoredConfig:
        if _is_global(settings.get("slots")):
            return checked(GlobalConfig, settings, "The config of DCO with global slots")
        return checked(AnchoredConfig, settings, "The config of DCO").with_blocks()

    def __init__(self, config: GlobalConfig | AnchoredConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.is_anchored = isinstance(config, AnchoredConfig)
        self.subdivision = config.subdivision if isinstance(config, AnchoredConfig) else 1
        value_heads = 1 if isinstance(config, GlobalConfig) and config.shared_values else sizes.outputs
        self.key_count = config.key_width * config.slot_count * sizes.outputs
        self.value_count = config.slot_count * value_heads

        if not config.coupled:
            # The values get both states, so that the ablation takes away the coupling and no information.
            self.networks = nn.ModuleList([self._network(sizes.groups, self.value_count)])
            anchors = [self.subdivision * size for size in sizes.grid.shape] if self.is_anchored else []
            self.fixed_keys = nn.Parameter(_FIXED_KEY_STD * torch.randn(1, self.key_count, *anchors))
        elif sizes.groups == 2:
            self.networks = nn.ModuleList([self._network(1, self.key_count), self._network(1, self.value_count)])
        else:
            self.networks = nn.ModuleList([self._network(1, self.key_count + self.value_count)])

        location = LocationFeatures(sizes, config.location)
        psi_width = _ANCHORED_PSI_WIDTH if self.is_anchored else config.width
        self.psi = nn.Sequential(location, query_mlp(location.width, psi_width, config.key_width, hidden_layers=2))
        if self.is_anchored:
            self.sharpening = Sharpening(sizes.grid, self.subdivision)
        else:
            # Biases, drawn wide, so that the slots differ from the first step.
            self.key_offsets = nn.Parameter(torch.randn(self.key_count) / config.key_width**0.5)
            self.value_offsets = nn.Parameter(torch.randn(value_heads, config.slot_count))

    def _network(self, groups: int, outputs: int) -> nn.Module:
        """A network from so many groups of input features to so many numbers, at each anchor or in all."""
        config, grid = self.config, self.sizes.grid
        maps, faint_maps = groups * self.sizes.maps, groups * self.sizes.faint_maps
        if isinstance(config, GlobalConfig):
            return FlatNetwork(maps * grid.size, config.width, outputs, config.depth, faint_maps * grid.size)
        if min(grid.shape) < 2 * math.prod(config.patches):
            raise DcoError(f"The config has patches = {config.patches}, which leave too little of the grid ({grid}).")
        design = Design(
            blocks=config.blocks,
            width=config.width,
            dropout=Dropout(config.dropout, self.sizes.members),
            coarse_factor=config.coarse_factor,
            flows=config.flows,
            is_normalised=config.layer_norm,
            patches=config.patches,
            fine_blocks=config.fine_blocks,
        )
        return SphereNetwork(grid, maps, outputs, design, config.subdivision)

    def named_axes(self) -> dict[str, NamedAxis]:
        if not self.is_anchored:
            return {}
        axes: dict[str, NamedAxis] = {
            "stem.weight": ("maps", 1),
            "head.weight": ("targets", 0),
            "head.bias": ("targets", 0),
        }
        return {f"networks.{index}.{name}": axis for index in range(len(self.networks)) for name, axis in axes.items()}

    def encode(self, features: FeatureGroups) -> Latent:
        """The slots' keys and values, in the shapes that `couple_near` or `couple_all` takes."""
        keys, values = self._keys_and_values(features)
        key_width, slots, outputs = self.config.key_width, self.config.slot_count, self.sizes.outputs
        if self.is_anchored:
            keys = keys.float().unflatten(1, (key_width, slots, outputs)).movedim(0, 2)
            values = self.sharpening(values).unflatten(1, (slots, outputs)).movedim(0, 1)
            return slot_table(keys), slot_table(values)
        keys = (keys + self.key_offsets).unflatten(1, (outputs, slots, key_width))
        values = values.unflatten(1, (-1, slots)) + self.value_offsets
        return keys, values.expand(-1, outputs, -1)

    def _keys_and_values(self, features: FeatureGroups) -> tuple[Tensor, Tensor]:
        if not self.config.coupled:
            values = self.networks[0](torch.cat(features, 1))
            return self.fixed_keys.expand(len(values), *self.fixed_keys.shape[1:]), values
        if len(features) == 2:
            current, previous = features
            return self.networks[0](current), self.networks[1](previous)
        return self.networks[0](features[0]).split([self.key_count, self.value_count], 1)

    def joined(self, latents: Sequence[Latent]) -> Latent:
        return tuple(torch.cat(parts, -2 if self.is_anchored else 0) for parts in zip(*latents, strict=True))

    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        keys, values = latent
        if self.is_anchored:
            return couple_near(keys, values, self.psi(queries), queries.anchors)
        return couple_all(keys, values, self.psi(queries))


def _is_global(slots: object) -> bool:
    return str(slots).strip().lower() == "global"
