"""OFormer (Li et al., 2022): softmax-free attention, Q (K^T V) / N, with rotary encoding of place."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dco_cli.models.operators.attention import Transformer, TransformerConfig
from dco_cli.models.operators.base import Depth, FeatureGroups, KeyWidth, Latent, Sizes
from dco_cli.models.operators.blocks import Dropout
from dco_cli.models.operators.layers import mlp
from dco_cli.models.operators.location import FourierFeatures, LocationFeatures
from dco_cli.models.queries import Queries, grid_xyz


def _rotated(vectors: Tensor, phases: Tensor) -> Tensor:
    """Turn pairs of components, so that a product of two depends on their points' offset."""
    (first, second), cos, sin = vectors.chunk(2, -1), phases.cos().to(vectors.dtype), phases.sin().to(vectors.dtype)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


class _Attention(nn.Module):
    """Linear attention and then a feed-forward network, each added to its input."""

    def __init__(self, width: int, key_width: int, dropout: Dropout) -> None:
        super().__init__()
        self.dropout = dropout
        self.query = nn.Linear(width, key_width)
        self.key = nn.Linear(width, key_width)
        self.value = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.LayerNorm(width), mlp(width, width, width, 1))

    def summary(self, tokens: Tensor, phases: Tensor) -> Tensor:
        """K^T V / N, with K and V normalised."""
        key, value = (functional.layer_norm(part, part.shape[-1:]) for part in (self.key(tokens), self.value(tokens)))
        return _rotated(key, phases).transpose(1, 2) @ value / tokens.shape[1]

    def forward(self, tokens: Tensor, phases: Tensor, summary: Tensor) -> Tensor:
        tokens = tokens + _rotated(self.query(tokens), phases) @ summary
        return tokens + self.dropout.of_channels(self.feed_forward(tokens), self.training)


class OFormerConfig(TransformerConfig):
    """The keys of OFormer."""

    depth: Depth = 2  # layers of self-attention
    key_width: KeyWidth = 96


class OFormer(Transformer):
    """The grid's points attend to each other, and then the queries attend to them once.

    The rotary phases come from the 3-D place: those of latitude and longitude would tear at the poles.
    """

    title = "OFormer"
    config_class = OFormerConfig
    grid_xyz: Tensor

    def __init__(self, config: OFormerConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        width, pairs = config.width, -(-config.key_width // 2)
        self.register_buffer("grid_xyz", grid_xyz(sizes.grid), persistent=False)
        self.rotary = FourierFeatures(sizes.grid, pairs)
        self.place = LocationFeatures(sizes, config.location)
        self.embed = mlp(sizes.all_maps, width, width, hidden_layers=1)
        self.embed_query = mlp(self.place.width, width, width, hidden_layers=1)
        self.layers = nn.ModuleList(_Attention(width, 2 * pairs, self.dropout) for _ in range(config.depth))
        self.cross = _Attention(width, 2 * pairs, self.dropout)
        self.propagator = nn.Sequential(nn.LayerNorm(width), mlp(width, width, width, 2))
        self.head = nn.Linear(width, sizes.outputs)

    def encode(self, features: FeatureGroups) -> Latent:
        tokens = self.embed(torch.cat(features, 1).flatten(2).transpose(1, 2))
        phases = self.rotary.phases(self.grid_xyz)
        for layer in self.layers:
            assert isinstance(layer, _Attention)
            tokens = layer(tokens, phases, layer.summary(tokens, phases))
        summary = self.cross.summary(tokens, phases)
        return (summary, self.anchored(tokens)) if self.is_anchored else (summary,)

    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        tokens = self.embed_query(self.place(queries))
        if self.is_anchored:
            tokens = tokens + self.near(latent[1], queries)
        tokens = self.cross(tokens, self.rotary.phases(queries.xyz), latent[0])
        return self.head(tokens + self.propagator(tokens)).transpose(1, 2)
