"""A new operator in one class and one line. It then shares the loop, the scorer and the forecast path."""

from importlib.resources import files

import torch
from torch import Tensor, nn

import dco_cli
from dco_cli.config import ModelConfig
from dco_cli.models.operator import Latent, Operator, Sizes, Views
from dco_cli.models.queries import Queries, slot_table
from dco_cli.models.registry import MODELS


class Pointwise(Operator):
    """A linear map of each grid point's own channels, interpolated to the queries."""

    title = "Pointwise"

    def __init__(self, config: ModelConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.linear = nn.Conv2d(sizes.all_channels, sizes.outputs, 1)

    def encode(self, views: Views) -> Latent:
        return (slot_table(self.linear(torch.cat(views, 1)).float()),)

    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        return queries.interpolation.interpolate(latent[0])


# Within the package, the class goes in models/pointwise.py, and the registry gets "pointwise": "pointwise:Pointwise".
MODELS["pointwise"] = Pointwise

data = dco_cli.prepare(str(files("dco_cli") / "assets/sample.nc"), inputs="z500,t850")
run = dco_cli.train(data, model="pointwise", steps=200, config={"training": {"learning_rate": 0.03}})
scores = dco_cli.evaluate(run)
print(scores.attrs["origin"])
print(scores["rmse"].isel(lead=0).to_pandas())
