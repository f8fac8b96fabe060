"""The Dynamical Coupled Operator.

Its equation 2 gives each query a weighted sum of the values in some *slots*. The weights are a softmax of each slot's
key against an encoding of the query, psi(y). Keys and values both come from the input states.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from dco_cli.errors import DcoError
from dco_cli.models.operators.base import (
    Allowance,
    FeatureGroups,
    KeyWidth,
    Latent,
    LocationEncoding,
    NamedAxis,
    Preferences,
    Situation,
    Sizes,
    SlotCount,
)
from dco_cli.models.operators.coupling import couple_all, couple_near
from dco_cli.models.operators.layers import query_mlp
from dco_cli.models.operators.location import LocationFeatures
from dco_cli.models.operators.slots import (
    ANCHORED_QUERY_WIDTH,
    AnchoredConfig,
    GlobalConfig,
    SlotOperator,
    are_global,
    wave_modes,
    with_constant,
)
from dco_cli.models.queries import Queries, slot_table

_FIXED_KEY_STD = 0.3
_VALUE_SPREAD = 8  # standard deviations of the target, so that any weather lies between the two values
_GLOBAL_SLOTS = 2  # more make a step slower, and the forecast no better


class GlobalDCOConfig(GlobalConfig):
    """Fully connected networks give a few slots, which every query weighs."""

    location: LocationEncoding = "hybrid"
    coupled: bool = True  # if not, the keys are learned constants, and the weights depend on the query alone
    key_width: KeyWidth = 32
    slot_count: SlotCount = 128
    # The paper's outputs share their values. Changes of different variables could not.
    shared_values: bool

    def sized(self, allowance: Allowance) -> dict[str, Any]:
        """The current state shapes the field through the keys or, with no coupling, through the values.

        So it is those that must hold the field's wave modes.
        """
        modes = wave_modes(allowance)
        slots = {"key_width": modes, "slot_count": _GLOBAL_SLOTS} if self.coupled else {"slot_count": modes}
        return super().sized(allowance) | slots


class AnchoredDCOConfig(AnchoredConfig):
    """A convolutional network gives slots at every grid point, and a query weighs the nearest."""

    location: LocationEncoding = "hybrid"
    coupled: bool = True
    key_width: KeyWidth = 4
    slot_count: SlotCount = 1  # at each anchor
    # Fixed offsets set an anchor's values so far to either side of the mean. Keys that see a state of their own
    # then tell of it by how they share the weight between those.
    value_spread: float = Field(0, ge=0, le=100)

    @property
    def preferences(self) -> Preferences:
        networks = 2 if self.value_spread else 1
        return replace(super().preferences, can_compile=True, convolutional_networks=networks)

    def completed(self) -> Self:
        if self.value_spread and min(self.slot_count, self.key_width) < 2:
            raise DcoError(
                f"The config has value_spread = {self.value_spread:g}, which needs a slot_count and a key_width of "
                "at least 2. Raise them, or set it to 0."
            )
        return super().completed()


class DCO(SlotOperator):
    """With the states apart, the keys see the current one and the values the previous. Otherwise both see both."""

    title = "DCO"
    uses_emd = True
    global_config = GlobalDCOConfig
    anchored_config = AnchoredDCOConfig
    config: GlobalDCOConfig | AnchoredDCOConfig
    spread_offsets: Tensor

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any], situation: Situation) -> dict[str, Any]:
        defaults = super().defaults(chosen, situation)
        is_coupled = chosen.get("coupled", True)
        if are_global(defaults):
            # Fixed keys leave it all to the values, and one set of them cannot hold several fields.
            return defaults | {"shared_values": bool(is_coupled) and not situation.predicts_change}
        if situation.has_states_apart and is_coupled and 1 not in (chosen.get("slot_count"), chosen.get("key_width")):
            return defaults | {"slot_count": 2, "value_spread": _VALUE_SPREAD}
        # A softmax stays within its values, so detail that is finer than the grid needs several at each anchor.
        return defaults | ({"slot_count": 2} if situation.has_truth else {})

    def __init__(self, config: GlobalDCOConfig | AnchoredDCOConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.spread = config.value_spread if isinstance(config, AnchoredDCOConfig) else 0
        value_heads = 1 if isinstance(config, GlobalDCOConfig) and config.shared_values else sizes.outputs
        self.key_count = config.key_width * config.slot_count * sizes.outputs
        self.value_count = config.slot_count * value_heads

        if not config.coupled:
            # The values get both states, so that the ablation takes away the coupling and no information.
            self.networks = nn.ModuleList([config.network(sizes, sizes.groups, self.value_count)])
            anchors = [self.subdivision * size for size in sizes.grid.shape] if self.is_anchored else []
            self.fixed_keys = nn.Parameter(_FIXED_KEY_STD * torch.randn(1, self.key_count, *anchors))
        else:
            apart = [self.key_count, self.value_count]
            counts = apart if sizes.groups == 2 else [sum(apart)]
            self.networks = nn.ModuleList(config.network(sizes, 1, count) for count in counts)

        location = LocationFeatures(sizes, config.location)
        psi_width = ANCHORED_QUERY_WIDTH if self.is_anchored else config.width
        learned_components = config.key_width - 1 if self.spread else config.key_width
        self.psi = nn.Sequential(location, query_mlp(location.width, psi_width, learned_components, hidden_layers=2))
        if self.spread:
            offsets = torch.linspace(-self.spread, self.spread, config.slot_count)
            self.register_buffer("spread_offsets", offsets[:, None, None], persistent=False)
        if not self.is_anchored:
            # Biases, drawn wide, so that the slots differ from the first step.
            self.key_offsets = nn.Parameter(torch.randn(self.key_count) / config.key_width**0.5)
            self.value_offsets = nn.Parameter(torch.randn(value_heads, config.slot_count))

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
            keys = self.sharpening(keys) if self.spread else keys.float()  # such keys hold a field, as values do
            keys = keys.unflatten(1, (key_width, slots, outputs)).movedim(0, 2)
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
        psi = self.psi(queries)
        if not self.is_anchored:
            return couple_all(keys, values, psi)
        if self.spread:  # scaled so that a key of 1 moves the output by about 1
            psi, values = with_constant(psi) / self.spread, values + self.spread_offsets
        return couple_near(keys, values, psi, queries.anchors)
