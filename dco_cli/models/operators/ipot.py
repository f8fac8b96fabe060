"""IPOT, the Inducing Point Operator Transformer (Lee and Oh, 2024)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dco_cli.models.operators.base import (
    Depth,
    FeatureGroups,
    Latent,
    LocationEncoding,
    Operator,
    OperatorConfig,
    Preferences,
    Sizes,
    SlotCount,
    Width,
)
from dco_cli.models.operators.location import FourierFeatures, LocationFeatures
from dco_cli.models.queries import Queries, grid_xyz

_HEADS = 4
_WAVES = 48


class _Attention(nn.Module):
    """Pre-norm attention to a context, then a GEGLU feed-forward, each added to its input."""

    def __init__(self, width: int, context_width: int, expansion: int) -> None:
        super().__init__()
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
        return tokens + self.contract(signal * functional.gelu(gate))


class IPOTConfig(OperatorConfig):
    """The keys of IPOT."""

    location: LocationEncoding = "fourier"
    width: Width = 64
    depth: Depth = 3  # rounds of self-attention
    slot_count: SlotCount = 128  # latents

    @property
    def preferences(self) -> Preferences:
        return Preferences(learning_rate=2e-3)


class IPOT(Operator):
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
        self.encoder = _Attention(config.width, sizes.all_maps + 2 * _WAVES, expansion=2)
        self.processor = _Attention(config.width, config.width, expansion=2)  # one set of weights for every layer
        self.embed = nn.Linear(self.place.width, config.width)
        self.decoder = _Attention(config.width, config.width, expansion=1)
        self.head = nn.Linear(config.width, sizes.outputs)

    def encode(self, features: FeatureGroups) -> Latent:
        points = torch.cat(features, 1).flatten(2).transpose(1, 2)
        places = self.fourier(self.grid_xyz).expand(len(points), -1, -1)
        latents = self.encoder(self.latents, torch.cat([points, places], 2))
        for _ in range(self.config.depth):
            latents = self.processor(latents, latents)
        return (latents,)

    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        return self.head(self.decoder(self.embed(self.place(queries)), latent[0])).transpose(1, 2)
