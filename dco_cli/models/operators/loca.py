"""LOCA (Kissas et al., 2022): values from wavelet scattering, weighed by kernel-coupled attention."""

import torch
from torch import Tensor, nn

from dco_cli.models.operators.base import (
    Depth,
    FeatureGroups,
    KeyWidth,
    Latent,
    Operator,
    OperatorConfig,
    Preferences,
    Sizes,
    SlotCount,
    Width,
)
from dco_cli.models.operators.layers import FLAT_PREFERENCES, FlatNetwork, query_mlp
from dco_cli.models.operators.location import Frame, even_points
from dco_cli.models.queries import Queries, unit_vectors
from dco_cli.models.scattering import ANGLES, Scattering

_OCTAVES = 5
_NODES = 256
_LEAST_LOG_KERNEL = -30  # far below it lie denormal numbers, which a CPU multiplies very slowly


class LOCAConfig(OperatorConfig):
    """The keys of LOCA."""

    width: Width = 128
    depth: Depth = 2  # each network's hidden layers
    key_width: KeyWidth = 32  # of a query, once lifted
    slot_count: SlotCount = 100  # values for each output

    @property
    def preferences(self) -> Preferences:
        return FLAT_PREFERENCES


class LOCA(Operator):
    """Each query weighs values that come from the input's wavelet scattering, by scores that a kernel smooths.

    The kernel is integrated over fixed nodes, so a query does not depend on the others. Its factor beta cancels in
    the normalisation, and is left out.
    """

    title = "LOCA"
    config_class = LOCAConfig
    notice = "LOCA's authors state that a University of Pennsylvania patent bars commercial use of the method."
    nodes: Tensor

    def __init__(self, config: LOCAConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        height, width = sizes.grid.shape
        per_path = sizes.all_maps * (height // 2) * (width // 2)
        slots = sizes.outputs * config.slot_count
        self.scattering, self.frame = Scattering(sizes.grid.shape), Frame(sizes.grid)
        self.values = FlatNetwork((1 + ANGLES) * per_path, config.width, slots, config.depth, faint=ANGLES * per_path)
        self.value_offsets = nn.Parameter(torch.randn(slots))
        self.lift = query_mlp(3 + 6 * _OCTAVES + sizes.query_features, config.width, config.key_width, config.depth)
        self.scores = query_mlp(config.key_width, config.width, slots, config.depth)
        self.log_gamma = nn.Parameter(torch.zeros(()))
        self.register_buffer("nodes", torch.tensor(unit_vectors(*even_points(sizes.grid, _NODES)), dtype=torch.float32))

    def _lifted(self, xyz: Tensor, static: Tensor) -> Tensor:
        """The network q(y), of a place's harmonic features and its static fields."""
        place = self.frame(xyz)
        phases = (torch.pi / 2 * place[:, :, None] * 2 ** torch.arange(_OCTAVES, device=xyz.device)).flatten(1)
        return self.lift(torch.cat([place, phases.cos(), phases.sin(), static], 1)).float()

    def encode(self, features: FeatureGroups) -> Latent:
        values = self.values(self.scattering(torch.cat(features, 1))) + self.value_offsets
        return (values.unflatten(1, (self.sizes.outputs, -1)),)

    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        nodes = self._lifted(self.nodes, self.nodes.new_zeros(_NODES, self.sizes.query_features))
        points = torch.cat([nodes, self._lifted(queries.xyz, queries.static)])
        with torch.autocast(nodes.device.type, enabled=False):
            squares = points.square().sum(1, keepdim=True) - 2 * points @ nodes.T + nodes.square().sum(1)
            log_kernel = -self.log_gamma.exp() * squares
            log_totals = log_kernel.logsumexp(1)
            # Sums in place of the means, in the roots and in the integral: the node counts cancel.
            log_roots = (log_totals[_NODES:, None] + log_totals[:_NODES]) / 2
            kernel = (log_kernel[_NODES:] - log_roots).clamp(min=_LEAST_LOG_KERNEL).exp()
        weights = (kernel @ self.scores(nodes)).unflatten(1, (self.sizes.outputs, -1)).softmax(-1)
        return torch.einsum("qos,bos->boq", weights, latent[0])
