"""MIONet (Jin et al., 2022): a DeepONet with one branch for each input function, multiplied together."""

from dco_cli.config import ModelConfig
from dco_cli.models.deeponet import DeepONet
from dco_cli.models.operator import Latent, Sizes, Views


class MIONet(DeepONet):
    """Its input functions are the two states. Where both are seen together, each branch sees both."""

    title = "MIONet"

    def __init__(self, config: ModelConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes, branches=2)

    def encode(self, views: Views) -> Latent:
        # The second factor starts near 1: two near zero would give each other no gradient.
        return (self.branches[0](views[0]) * (1 + self.branches[1](views[-1])),)
