"""Winds in the polar caps, for any operator.

An operator gives one value at a pole, which is right for a scalar. A wind there is a vector, whose components depend
on the longitude. So it is fitted to the forecast on the nearest ring of grid points, and blended into that ring.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from dco_cli.geometry.grid import Grid
from dco_cli.geometry.poles import first_harmonic, first_harmonic_fit, pole_weights, ring_rows
from dco_cli.spec import ChannelSpec


class PolarWinds:
    """The winds at those of some query points that lie in a cap.

    It needs the forecast at further points, `lat_deg` and `lon_deg`: first where each query's meridian meets the ring,
    and then all round the southern and the northern ring.
    """

    def __init__(
        self, grid: Grid, targets: Sequence[ChannelSpec], lat_deg: np.ndarray, lon_deg: np.ndarray, device: torch.device
    ) -> None:
        south, north = pole_weights(grid, lat_deg)
        inside = np.flatnonzero(south + north)
        pole = (north[inside] > 0).astype(int)
        self._grid, self._winds = grid, _winds(targets)
        rings_deg = grid.lat[list(ring_rows(grid))]
        self.lat_deg = np.concatenate([rings_deg[pole], np.repeat(rings_deg, grid.shape[1])])
        self.lon_deg = np.concatenate([lon_deg[inside], np.tile(grid.lon, 2)])

        self._inside = torch.tensor(inside, device=device)
        self._pole = torch.tensor(pole, device=device)
        self._pole_weight = torch.tensor((south + north)[inside], dtype=torch.float32, device=device)
        self._harmonic = torch.tensor(first_harmonic(lon_deg[inside]), dtype=torch.float32, device=device)
        self._fit = torch.tensor(first_harmonic_fit(grid), dtype=torch.float32, device=device)
        # Seen from above, east turns to north one way round the south pole, and the other way round the north.
        self._quarter_turn = torch.tensor([[1.0, -1.0], [-1.0, 1.0]], device=device)

    @classmethod
    def among(
        cls, grid: Grid, targets: Sequence[ChannelSpec], lat_deg: np.ndarray, lon_deg: np.ndarray, device: torch.device
    ) -> Self | None:
        """None where no target is a wind, or no query lies in a cap."""
        is_needed = any(target.component for target in targets) and np.any(pole_weights(grid, lat_deg))
        return cls(grid, targets, lat_deg, lon_deg, device) if is_needed else None

    def put_into(self, forecast: Tensor, current: Tensor | None) -> Tensor:
        """The forecast at the queries, (batch, targets, queries), with the winds in the caps replaced.

        `forecast` is at the queries and then at the further points. `current` is the state that a predicted change was
        added to, (slots, batch, targets), if there is one.
        """
        values, further = forecast.tensor_split([forecast.shape[2] - len(self.lat_deg)], 2)
        on_ring, rings = further.tensor_split([len(self._inside)], 2)
        rings = rings.unflatten(2, (2, -1))
        if current is not None:
            # Where the grid has a row on the pole itself, the wind starts from that row's, and changes as the ring's.
            maps = current[: self._grid.size].permute(1, 2, 0).unflatten(2, self._grid.shape)
            rings = rings + maps[:, :, [0, -1]] - maps[:, :, list(ring_rows(self._grid))]
        coefficients = rings @ self._fit  # (batch, targets, poles, cosine and sine)

        values = values.clone()
        for wind in self._winds:
            fitted = coefficients[:, wind.target]
            if wind.partner is not None:
                # Each component implies the whole vector. Their mean makes the two agree on it.
                implied = wind.turn * self._quarter_turn * coefficients[:, wind.partner].flip(-1)
                fitted = (fitted + implied) / 2
            at_pole = (fitted[:, self._pole] * self._harmonic).sum(-1)
            values[:, wind.target, self._inside] = on_ring[:, wind.target].lerp(at_pole, self._pole_weight)
        return values


class _Wind(NamedTuple):
    target: int  # its index
    partner: int | None  # the other component, if it is a target too
    turn: int  # 1 from a northward partner, and -1 from an eastward one


def _winds(targets: Sequence[ChannelSpec]) -> list[_Wind]:
    indexes: dict[str | None, int] = {target.name: index for index, target in enumerate(targets)}
    return [
        _Wind(index, indexes.get(target.partner), 1 if target.component == "eastward" else -1)
        for index, target in enumerate(targets)
        if target.component
    ]
