"""An operator of your own. It shares dco's input features, training loop, scores, forecasts and study."""

import torch
from pydantic import Field
from torch import Tensor, nn

from dco_cli.operators import FeatureGroups, Latent, Operator, OperatorConfig, Preferences, Queries, Sizes, slot_table


class LocalConfig(OperatorConfig):
    """Its keys under `[model]` in a config file."""

    hidden: int = Field(32, ge=1, le=1024)

    @property
    def preferences(self) -> Preferences:
        return Preferences(learning_rate=0.01)


class LocalOperator(Operator):
    """A small network of each grid point's own input features, interpolated to the queries."""

    title = "Local"
    config_class = LocalConfig

    def __init__(self, config: LocalConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.network = nn.Sequential(
            nn.Conv2d(sizes.all_maps, config.hidden, 1), nn.GELU(), nn.Conv2d(config.hidden, sizes.outputs, 1)
        )

    def encode(self, features: FeatureGroups) -> Latent:
        on_grid = self.network(torch.cat(features, 1))
        return (slot_table(on_grid.float()),)

    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        return queries.interpolation.interpolate(latent[0])
