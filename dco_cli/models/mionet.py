"""MIONet (Jin et al., 2022): a DeepONet with one branch for each input function, multiplied together."""

from typing import Any

from dco_cli.config import ModelConfig, Settings, merged
from dco_cli.models.deeponet import DeepONet
from dco_cli.models.operator import Latent, Sizes, Views


class MIONet(DeepONet):
    """Its input functions are the two states, so they stay apart in both presets."""

    title = "MIONet"

    @classmethod
    def defaults(cls, model: dict[str, Any], has_truth: bool) -> Settings:
        return merged(super().defaults(model, has_truth), {"model": {"states": "apart"}})

    def __init__(self, config: ModelConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes, branches=sizes.views)

    def encode(self, views: Views) -> Latent:
        product = self.branches[0](views[0])
        for branch, view in zip(self.branches[1:], views[1:], strict=True):
            # About 1 at the start: two factors near zero would give each other no gradient.
            product = product * (1 + branch(view))
        return (product,)
