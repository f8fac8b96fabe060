"""LOCA (Kissas et al., 2022): values from wavelet scattering, weighed by kernel-coupled attention."""

from typing import Any

import torch
from torch import Tensor, nn

from dco_cli.config import ModelConfig, Settings
from dco_cli.models.layers import FLAT_TRAINING, FlatNetwork, query_mlp
from dco_cli.models.location import Frame, even_points
from dco_cli.models.operator import Latent, Operator, Sizes, Views
from dco_cli.models.queries import Queries, unit_vectors
from dco_cli.models.scattering import ANGLES, Scattering

_OCTAVES = 5
_NODES = 256


class LOCA(Operator):
    """The kernel is integrated over fixed nodes, so a query does not depend on the others.

    Its factor beta cancels in the normalisation, and is left out.
    """

    title = "LOCA"
    notice = "LOCA's authors state that a University of Pennsylvania patent bars commercial use of the method."
    nodes: Tensor

    @classmethod
    def defaults(cls, model: dict[str, Any], has_truth: bool) -> Settings:
        return {"model": {"width": 128, "depth": 2, "slot_count": 100, "key_width": 32}, "training": FLAT_TRAINING}

    def __init__(self, config: ModelConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        height, width = sizes.grid.shape
        path = sizes.all_channels * (height // 2) * (width // 2)
        slots = sizes.outputs * config.slot_count
        self.scattering, self.frame = Scattering(sizes.grid.shape), Frame(sizes.grid)
        self.values = FlatNetwork((1 + ANGLES) * path, config.width, slots, config.depth, faint=ANGLES * path)
        self.value_offsets = nn.Parameter(torch.randn(slots))
        self.lift = query_mlp(3 + 6 * _OCTAVES + sizes.query_fields, config.width, config.key_width, config.depth)
        self.scores = query_mlp(config.key_width, config.width, slots, config.depth)
        self.log_gamma = nn.Parameter(torch.zeros(()))
        self.register_buffer("nodes", torch.tensor(unit_vectors(*even_points(sizes.grid, _NODES)), dtype=torch.float32))

    def _lifted(self, unit: Tensor, fields: Tensor) -> Tensor:
        place = self.frame(unit)
        phases = (torch.pi / 2 * place[:, :, None] * 2 ** torch.arange(_OCTAVES, device=unit.device)).flatten(1)
        return self.lift(torch.cat([place, phases.cos(), phases.sin(), fields], 1)).float()

    def encode(self, views: Views) -> Latent:
        values = self.values(self.scattering(torch.cat(views, 1))) + self.value_offsets
        return (values.unflatten(1, (self.sizes.outputs, -1)),)

    def decode(self, latent: Latent, queries: Queries) -> Tensor:
        nodes = self._lifted(self.nodes, self.nodes.new_zeros(_NODES, self.sizes.query_fields))
        points = torch.cat([nodes, self._lifted(queries.unit, queries.fields)])
        with torch.autocast(nodes.device.type, enabled=False):
            squares = points.square().sum(1, keepdim=True) - 2 * points @ nodes.T + nodes.square().sum(1)
            log_kernel = -self.log_gamma.exp() * squares
            log_totals = log_kernel.logsumexp(1)
            # Sums in place of the means, in the roots and in the integral: the node counts cancel.
            kernel = (log_kernel[_NODES:] - (log_totals[_NODES:, None] + log_totals[:_NODES]) / 2).clamp(min=-30).exp()
        weights = (kernel @ self.scores(nodes)).unflatten(1, (self.sizes.outputs, -1)).softmax(-1)
        return torch.einsum("qos,bos->boq", weights, latent[0])
