"""What a finer truth knows of each place, that the model's own grid cannot show."""

import numpy as np
import torch
from torch import Tensor, nn

from dco_cli.geometry.grid import Grid
from dco_cli.geometry.stencil import LINEAR
from dco_cli.models.cycle import TERMS, cycle_terms, cycle_values
from dco_cli.models.queries import Queries, Taps, slot_table
from dco_cli.models.task import Task


class Ground(nn.Module):
    """Maps on the truth's grid. `calibration.py` sets them."""

    fields: Tensor  # its static fields, and what each adds to the coarse grid's view of it
    offsets: Tensor  # how it usually departs from the coarse field, interpolated: the mean and a daily cycle
    orography_m: Tensor
    lapse_rates: Tensor  # of each target, per metre

    def __init__(self, task: Task, grid: Grid) -> None:
        super().__init__()
        self.grid = grid
        self.register_buffer("fields", torch.zeros(2 * len(task.truth_static), *grid.shape))
        self.register_buffer("offsets", torch.zeros(1 + TERMS, len(task.targets), *grid.shape))
        self.register_buffer("orography_m", torch.zeros(1, *grid.shape))
        self.register_buffer("lapse_rates", torch.zeros(len(task.targets)))
        self._table: Tensor | None = None

    def describe(
        self, queries: Queries, lat_deg: np.ndarray, lon_deg: np.ndarray, elevation_m: np.ndarray | None
    ) -> Queries:
        """An elevation of NaN is that of the truth's own orography."""
        device = queries.unit.device
        if self._table is None or self._table.device != device:
            self._table = slot_table(torch.cat([self.orography_m, self.fields, self.offsets.flatten(0, 1)])[None])
        values = Taps.at(self.grid, lat_deg, lon_deg, LINEAR, device).interpolate(self._table)[0].T
        orography, fields, offsets = values.tensor_split([1, 1 + len(self.fields)], 1)
        offsets = offsets.unflatten(1, self.offsets.shape[:2])
        if elevation_m is not None:
            offsets[:, 0] += (torch.tensor(elevation_m[:, None]).to(values) - orography).nan_to_num() * self.lapse_rates
        return queries._replace(fields=fields, offsets=offsets)

    @staticmethod
    def offset(seconds: Tensor, queries: Queries) -> Tensor:
        """Physical (batch, targets, queries)."""
        offsets = queries.offsets.permute(1, 2, 0)
        return offsets[0] + cycle_values(cycle_terms(seconds, queries.unit), offsets[1:])
