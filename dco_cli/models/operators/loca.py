"""LOCA (Kissas et al., 2022): values from wavelet scattering, weighed by kernel-coupled attention."""

from dataclasses import replace
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from dco_cli.models.operators.base import Allowance, FeatureGroups, KeyWidth, Latent, Preferences, Sizes, SlotCount
from dco_cli.models.operators.blocks import Dropout
from dco_cli.models.operators.layers import FlatNetwork, query_mlp
from dco_cli.models.operators.location import Frame, even_points
from dco_cli.models.operators.slots import ANCHORED_QUERY_WIDTH, AnchoredConfig, GlobalConfig, SlotOperator, wave_modes
from dco_cli.models.queries import Queries, unit_vectors
from dco_cli.models.scattering import ANGLES, Scattering

_OCTAVES = 5
_NODES = 256
_LEAST_LOG_KERNEL = -30  # far below it lie denormal numbers, which a CPU multiplies very slowly


class GlobalLOCAConfig(GlobalConfig):
    """The values come from the scattering of the input alone, and `depth` counts every network's hidden layers."""

    key_width: KeyWidth = 32  # of a query, once lifted
    slot_count: SlotCount = 100  # values for each output

    def sized(self, allowance: Allowance) -> dict[str, Any]:
        return super().sized(allowance) | {"slot_count": min(_NODES, wave_modes(allowance))}


class AnchoredLOCAConfig(AnchoredConfig):
    """Scattering halves the grid, so here it joins the fields, as DCO's IMFs do. The RBF joins the scores."""

    key_width: KeyWidth = 32
    slot_count: SlotCount = Field(3, ge=2)  # values for each output, at each anchor

    @property
    def preferences(self) -> Preferences:
        return replace(super().preferences, reads_scattering=True)


class LOCA(SlotOperator):
    """Each query weighs values that come from the input's wavelet scattering, by scores that a kernel smooths.

    The kernel is integrated over fixed nodes, so a query does not depend on the others. Its factor beta cancels in
    the normalisation, and is left out.
    """

    title = "LOCA"
    global_config = GlobalLOCAConfig
    anchored_config = AnchoredLOCAConfig
    notice = "LOCA's authors state that a University of Pennsylvania patent bars commercial use of the method."
    nodes: Tensor

    def __init__(self, config: GlobalLOCAConfig | AnchoredLOCAConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        slots = sizes.outputs * config.slot_count
        self.frame = Frame(sizes.grid)
        if self.is_anchored:
            self.values = config.network(sizes, sizes.groups, slots)
            width, depth = ANCHORED_QUERY_WIDTH, 2
        else:
            rows, columns = sizes.grid.shape
            per_path = sizes.all_maps * (rows // 2) * (columns // 2)
            width, depth, dropout = config.width, config.depth, Dropout(config.dropout, sizes.members)
            self.scattering = Scattering(sizes.grid.shape)
            self.values = FlatNetwork((1 + ANGLES) * per_path, width, slots, depth, dropout, faint=ANGLES * per_path)
            self.value_offsets = nn.Parameter(torch.randn(slots))
        self.lift = query_mlp(3 + 6 * _OCTAVES + sizes.query_features, width, config.key_width, depth)
        self.scores = query_mlp(config.key_width, width, slots, depth)
        self.log_gamma = nn.Parameter(torch.zeros(()))
        self.register_buffer("nodes", torch.tensor(unit_vectors(*even_points(sizes.grid, _NODES)), dtype=torch.float32))

    def _lifted(self, xyz: Tensor, static: Tensor) -> Tensor:
        """The network q(y), of a place's harmonic features and its static fields."""
        place = self.frame(xyz)
        phases = (torch.pi / 2 * place[:, :, None] * 2 ** torch.arange(_OCTAVES, device=xyz.device)).flatten(1)
        return self.lift(torch.cat([place, phases.cos(), phases.sin(), static], 1)).float()

    def encode(self, features: FeatureGroups) -> Latent:
        maps = torch.cat(features, 1)
        if self.is_anchored:
            return (self.anchored(self.values(maps)),)
        values = self.values(self.scattering(maps)) + self.value_offsets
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
        if self.is_anchored:
            return (self.near(latent[0], queries) * weights.permute(2, 1, 0)).sum(1)
        return torch.einsum("qos,bos->boq", weights, latent[0])
