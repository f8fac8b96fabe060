"""The two forms of an operator that sums over slots: global slots, or slots that are anchored at the grid's points.

Global slots come from fully connected networks over the flattened state, and every query weighs them all. Anchored
slots come from a convolutional network, and a query weighs the nearest, by a radial basis function (RBF).
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from dco_cli.config import checked
from dco_cli.errors import DcoError
from dco_cli.models.operators.base import (
    Allowance,
    Depth,
    DropoutRate,
    Operator,
    OperatorConfig,
    Preferences,
    Situation,
    Sizes,
    Width,
)
from dco_cli.models.operators.blocks import BlockName, Dropout, default_blocks
from dco_cli.models.operators.coupling import Sharpening
from dco_cli.models.operators.layers import FlatNetwork
from dco_cli.models.operators.network import LEAST_FINE_WIDTH, Design, SphereNetwork
from dco_cli.models.queries import Queries, slot_table
from dco_cli.sizes import MAX_WIDTH

Slots = Literal["anchored", "global"]

ANCHORED_QUERY_WIDTH = 32  # a query's network only chooses among a few nearby slots, so it can be small
_LEARNED_GAIN = 0.25  # on a new network's functions of the place, which would otherwise drown the constant

# A field on a grid holds about one wave mode that matters for every few points.
_POINTS_PER_MODE, _LEAST_MODES, _MOST_MODES = 4, 128, 512
_WINDOWS_PER_UNIT, _MOST_FIRST_LAYER = 4, 50_000_000  # which bound a fully connected network's width
_MOST_DENSE_DROPOUT = 0.03  # more blurs the state that the network must hand on


def default_slots(chosen: Mapping[str, Any], situation: Situation) -> dict[str, Any]:
    """The key `slots`: as the user chose it, or else by the preset."""
    return {"slots": chosen.get("slots", "global" if situation.preset == "global" else "anchored")}


def are_global(settings: Mapping[str, Any]) -> bool:
    """Whether these keys, which are as yet unchecked, ask for global slots."""
    return str(settings.get("slots")).strip().lower() == "global"


def wave_modes(allowance: Allowance) -> int:
    """How many basis functions a global operator needs for one field."""
    return min(_MOST_MODES, max(_LEAST_MODES, allowance.grid.size // _POINTS_PER_MODE))


class GlobalConfig(OperatorConfig):
    """The keys of the fully connected networks behind global slots."""

    slots: Literal["global"]
    width: Width = 128
    depth: Depth = 2  # hidden layers
    dropout: DropoutRate = 0

    @property
    def preferences(self) -> Preferences:
        # Most of a step goes on updating the first layer, however few the samples.
        return Preferences(learning_rate=1e-3, least_batch_size=8)

    def sized(self, allowance: Allowance) -> dict[str, Any]:
        """Wide enough for every target's wave modes, as far as the data and the memory bear it."""
        bearable = min(allowance.windows // _WINDOWS_PER_UNIT, _MOST_FIRST_LAYER // allowance.input_values)
        width = max(_LEAST_MODES, min(allowance.targets * wave_modes(allowance), bearable, MAX_WIDTH))
        return {"width": width, "dropout": round(_MOST_DENSE_DROPOUT * allowance.scarcity, 3)}

    def network(self, sizes: Sizes, groups: int, outputs: int) -> nn.Module:
        """From so many groups of input features to so many numbers."""
        values, faint = (groups * maps * sizes.grid.size for maps in (sizes.maps, sizes.faint_maps))
        return FlatNetwork(values, self.width, outputs, self.depth, Dropout(self.dropout, sizes.members), faint)


class AnchoredConfig(OperatorConfig):
    """The keys of the convolutional network behind anchored slots."""

    slots: Literal["anchored"]
    width: Width = 64
    depth: Depth = 6  # the convolutional ones among the blocks
    blocks: list[BlockName] = Field([], max_length=256)  # by default, those of `default_blocks(depth)`
    coarse_factor: int = Field(4, ge=2, le=64)  # the "coarse" block has a point for so many rows and columns
    flows: int = Field(4, ge=1, le=64)  # along which the "advection" block carries channels
    layer_norm: bool = False  # before each block
    # The blocks work on a latent grid, which is coarser by each of these factors in turn.
    patches: list[Annotated[int, Field(ge=2, le=8)]] = Field([], max_length=4)
    # On each grid that is finer than the latent one.
    fine_blocks: list[BlockName] = Field(["advection", "wide"], max_length=16)
    subdivision: int = Field(1, ge=1, le=8)  # rows and columns of anchors in each cell
    dropout: DropoutRate = 0

    @property
    def preferences(self) -> Preferences:
        return Preferences(convolutional_networks=1)

    def sized(self, allowance: Allowance) -> dict[str, Any]:
        """The network that makes the most of the budget."""
        keys = ("width", "depth", "patches", "layer_norm", "dropout")
        return {key: getattr(allowance, key) for key in keys}

    def completed(self) -> Self:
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

    def network(self, sizes: Sizes, groups: int, outputs: int) -> nn.Module:
        """From so many groups of input features to so many numbers at each anchor."""
        grid = sizes.grid
        if min(grid.shape) < 2 * math.prod(self.patches):
            raise DcoError(f"The config has patches = {self.patches}, which leave too little of the grid ({grid}).")
        design = Design(
            blocks=self.blocks,
            width=self.width,
            dropout=Dropout(self.dropout, sizes.members),
            coarse_factor=self.coarse_factor,
            flows=self.flows,
            is_normalised=self.layer_norm,
            patches=self.patches,
            fine_blocks=self.fine_blocks,
        )
        return SphereNetwork(grid, groups * sizes.maps, outputs, design, self.subdivision)


class SlotOperator(Operator):
    """An operator that has both forms, with a config class for each.

    Attributes:
        is_anchored: Which form it has.
        sharpening: Of the maps that anchored slots hold, before the RBF blurs them.
    """

    global_config: ClassVar[type[GlobalConfig]]
    anchored_config: ClassVar[type[AnchoredConfig]]

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any], situation: Situation) -> dict[str, Any]:
        slots = default_slots(chosen, situation)
        return slots | ({"subdivision": 2} if situation.has_truth and not are_global(slots) else {})

    @classmethod
    def parse_config(cls, settings: Mapping[str, Any]) -> GlobalConfig | AnchoredConfig:
        if are_global(settings):
            return checked(cls.global_config, settings, f"The config of {cls.title} with global slots")
        return checked(cls.anchored_config, settings, f"The config of {cls.title}").completed()

    def __init__(self, config: GlobalConfig | AnchoredConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.is_anchored = isinstance(config, AnchoredConfig)
        if isinstance(config, AnchoredConfig):
            self.subdivision = config.subdivision
            self.sharpening = Sharpening(sizes.grid, config.subdivision)

    def anchored(self, maps: Tensor) -> Tensor:
        """A network's (sample, slot and output, row, column) as the table that `near` reads."""
        return slot_table(self.sharpening(maps))

    def near(self, table: Tensor, queries: Queries) -> Tensor:
        """The RBF's weighted sum of the anchors round each query: (sample, slot, output, query)."""
        return queries.anchors.interpolate(table).unflatten(1, (-1, self.sizes.outputs))


def with_constant(functions: Tensor) -> Tensor:
    """A network's functions of the place, (query, function), after one that is 1 everywhere.

    Through the constant, a slot can hand a field on unchanged.
    """
    return torch.cat([torch.ones_like(functions[:, :1]), _LEARNED_GAIN * functions], 1)
