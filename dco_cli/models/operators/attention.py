"""What the two transformers, IPOT and OFormer, share."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from dco_cli.models.operators.base import (
    Allowance,
    DropoutRate,
    LocationEncoding,
    Operator,
    OperatorConfig,
    Preferences,
    Situation,
    Sizes,
    Width,
)
from dco_cli.models.operators.blocks import Dropout
from dco_cli.models.operators.slots import Slots, default_slots
from dco_cli.models.queries import Queries, slot_table

_LEAST_WIDTH = 32


class TransformerConfig(OperatorConfig):
    """The keys of both."""

    slots: Slots
    location: LocationEncoding = "fourier"
    width: Width = 64
    dropout: DropoutRate = 0  # of the feed-forward networks' channels

    @property
    def preferences(self) -> Preferences:
        return Preferences(learning_rate=2e-3)

    def sized(self, allowance: Allowance) -> dict[str, Any]:
        """As wide as the convolutional network that suits the budget."""
        return {"width": max(_LEAST_WIDTH, allowance.width), "dropout": allowance.dropout}


class Transformer(Operator):
    """With anchored slots, a query starts from the tokens of the grid's points round it, as well as from its place.

    Otherwise all that it learns of the weather must pass through the attention.
    """

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any], situation: Situation) -> dict[str, Any]:
        return default_slots(chosen, situation)

    def __init__(self, config: TransformerConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.is_anchored = config.slots == "anchored"
        self.dropout = Dropout(config.dropout, sizes.members)

    def anchored(self, tokens: Tensor) -> Tensor:
        """The grid's (sample, point, channel) as the table that `near` reads."""
        return slot_table(tokens.transpose(1, 2).unflatten(2, self.sizes.grid.shape).float())

    def near(self, table: Tensor, queries: Queries) -> Tensor:
        """The grid's tokens, interpolated: (sample, query, channel)."""
        return queries.interpolation.interpolate(table).transpose(1, 2)
