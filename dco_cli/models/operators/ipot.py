"""IPOT, the Inducing Point Operator Transformer (Lee and Oh, 2024)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dco_cli.models.operators.attention import Transformer, TransformerConfig
from dco_cli.models.operators.base import Allowance, Depth, FeatureGroups, Latent, Sizes, SlotCount
from dco_cli.models.operators.blocks import Dropout
from dco_cli.models.operators.location import FourierFeatures, LocationFeatures
from dco_cli.models.queries import Queries, grid_xyz

_HEADS = 4
_WAVES = 48
_POINTS_PER_LATENT, _LEAST_LATENTS, _MOST_LATENTS = 8, 32, 256


class _Attention(nn.Module):
    """Pre-norm attention to a context, then a GEGLU feed-forward, each added to its input."""

    def __init__(self, width: int, context_width: int, expansion: int, dropout: Dropout) -> None:
        super().__init__()
        self.dropout = dropout
        inner = _HEADS * -(-width // _HEADS)
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, inner))
        self.context = nn.Sequential(nn.LayerNorm(context_width), nn.Linear(context_width, 2 * inner, bias=False))
        self.merge = nn.Linear(inner, width)
        self.expand = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * expansion * width))
        self.contract = nn.Linear(expansion * width, width)

    def forward(self, tokens: Tensor, context: Tensor) -> Tensor:
        """`tokens` is (batch, n, width), or (n, width) where all samples share them."""
        parts = (self.query(tokens).expand(len(context), -1, -1), *self.context(context).chunk(2, -1))
        query, key, value = (part.unflatten(-1, (_HEADS, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.merge(attended.transpose(1, 2).flatten(2))
        signal, gate = self.expand(tokens).chunk(2, -1)
        return tokens + self.contract(self.dropout.of_channels(signal * functional.gelu(gate), self.training))


class IPOTConfig(TransformerConfig):
    """The keys of IPOT."""

    depth: Depth = 3  # rounds of self-attention
    slot_count: SlotCount = 128  # latents

    def sized(self, allowance: Allowance) -> dict[str, Any]:
        latents = min(_MOST_LATENTS, max(_LEAST_LATENTS, allowance.grid.size // _POINTS_PER_LATENT))
        return super().sized(allowance) | {"slot_count": latents}


class IPOT(Transformer):
    """Learned latents read the grid's points once, attend to each other, and are read by the queries."""

    title = "IPOT"
    config_class = IPOTConfig
    grid_xyz: Tensor

    def __init__(self, config: IPOTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.register_buffer("grid_xyz", grid_xyz(sizes.grid), persistent=False)
        self.fourier = FourierFeatures(sizes.grid, _WAVES)
        self.place = LocationFeatures(sizes, config.location)
        self.latents = nn.Parameter(torch.randn(config.slot_count, config.width))
        self.encoder = _Attention(config.width, sizes.all_maps + 2 * _WAVES, 2, self.dropout)
        self.processor = _Attention(config.width, config.width, 2, self.dropout)  # one set of weights for every layer
        self.embed = nn.Linear(self.place.width, config.width)
        self.decoder = _Attention(config.width, config.width, 1, self.dropout)
        self.head = nn.Linear(config.width, sizes.outputs)
        if self.is_anchored:
            self.embed_point = nn.Linear(sizes.all_maps, config.width)

    def encode(self, features: FeatureGroups) -> Latent:
        points = torch.cat(features, 1).flatten(2).transpose(1, 2)
        places = self.fourier(self.grid_xyz).expand(len(points), -1, -1)
        latents = self.encoder(self.latents, torch.cat([points, places], 2))
        for _ in range(self.config.depth):
            latents = self.processor(latents, latents)
        return (latents, self.anchored(self.embed_point(points))) if self.is_anchored else (latents,)

    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        tokens = self.embed(self.place(queries))
        if self.is_anchored:
            tokens = tokens + self.near(latent[1], queries)
        return self.head(self.decoder(tokens, latent[0])).transpose(1, 2)
