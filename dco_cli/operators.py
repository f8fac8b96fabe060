"""What an operator of your own is written with. `examples/own_model/` is a whole package that adds one."""

from dco_cli.models.operators.base import (
    Allowance,
    FeatureGroups,
    Latent,
    Operator,
    OperatorConfig,
    Preferences,
    Situation,
    Sizes,
)
from dco_cli.models.operators.registry import register
from dco_cli.models.queries import Queries, Stencil, slot_table

__all__ = [
    "Allowance",
    "FeatureGroups",
    "Latent",
    "Operator",
    "OperatorConfig",
    "Preferences",
    "Queries",
    "Situation",
    "Sizes",
    "Stencil",
    "register",
    "slot_table",
]
