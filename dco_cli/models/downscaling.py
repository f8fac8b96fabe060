"""What a finer truth knows of each place, that the model's own grid cannot show."""

import numpy as np
import torch
from torch import Tensor, nn

from dco_cli.geometry.stencil import LINEAR
from dco_cli.models.diurnal import CYCLE_TERMS, cycle_terms, cycle_values
from dco_cli.models.queries import Queries, Stencil, slot_table
from dco_cli.spec import DownscalingSpec


class Downscaling(nn.Module):
    """High-resolution static fields and offsets. They are maps on the truth's grid, set by `training/statistics.py`."""

    static: Tensor  # the truth's static fields, and then what each adds to its own coarse version
    offsets: Tensor  # how the truth usually departs from the interpolated coarse field: a mean, and a diurnal cycle
    orography_m: Tensor
    lapse_rates: Tensor  # of each target, per metre

    def __init__(self, spec: DownscalingSpec, targets: int) -> None:
        super().__init__()
        self.spec, shape = spec, spec.grid.shape
        self.register_buffer("static", torch.zeros(2 * len(spec.static), *shape))
        self.register_buffer("offsets", torch.zeros(1 + CYCLE_TERMS, targets, *shape))
        self.register_buffer("orography_m", torch.zeros(1, *shape))
        self.register_buffer("lapse_rates", torch.zeros(targets))
        self._table: Tensor | None = None  # all the maps as one slot table, made when first needed

    def describe(
        self, queries: Queries, lat_deg: np.ndarray, lon_deg: np.ndarray, elevation_m: np.ndarray | None
    ) -> Queries:
        """The queries, with their static fields and offsets. An elevation of NaN is that of the truth's orography."""
        device = queries.xyz.device
        if self._table is None or self._table.device != device:
            self._table = slot_table(torch.cat([self.orography_m, self.static, self.offsets.flatten(0, 1)])[None])
        at_queries = Stencil.at(self.spec.grid, lat_deg, lon_deg, LINEAR, device).interpolate(self._table)[0].T
        orography_m, static, offsets = at_queries.tensor_split([1, 1 + len(self.static)], 1)
        offsets = offsets.unflatten(1, self.offsets.shape[:2])
        if elevation_m is not None:
            above_ground_m = (torch.tensor(elevation_m[:, None]).to(orography_m) - orography_m).nan_to_num()
            offsets[:, 0] += above_ground_m * self.lapse_rates
        return queries._replace(static=static, offsets=offsets)

    @staticmethod
    def offset(valid_time_s: Tensor, queries: Queries) -> Tensor:
        """What to add to the coarse forecast: physical (sample, target, query)."""
        offsets = queries.offsets.permute(1, 2, 0)
        mean, cycle = offsets[0], offsets[1:]
        return mean + cycle_values(cycle_terms(valid_time_s, queries.xyz), cycle)
