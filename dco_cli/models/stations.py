"""What a station would report, given the forecast round it.

It is the grid's cubic interpolation plus two linear parts, which `training/stations.py` fits:

1. a general one for any place, from its elevation and from the height, the land and the weather of the cells round it;
2. each learned station's own, for its bias, its diurnal cycle and the cells that it follows.

It reads one forecast state alone, so it serves every lead and every member, and leaves the grid's forecast as it is.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dco_cli.geometry.sphere import unit_vectors
from dco_cli.geometry.stations import same_place
from dco_cli.geometry.stencil import CUBIC, Kernel, stencil
from dco_cli.models.diurnal import CYCLE_TERMS, cycle_terms
from dco_cli.models.queries import Stencil, slot_table
from dco_cli.spec import StationSpec, Task

# Both have the neighbours of the cubic: a bilinear tent, and the cubic B-spline.
_NEAR = Kernel(CUBIC.width, lambda d: (1 - d).clip(min=0))
_WIDE = Kernel(CUBIC.width, lambda d: np.where(d < 1, 2 / 3 - d**2 + d**3 / 2, (2 - d) ** 3 / 6))
NEIGHBOURS = CUBIC.width**2 + 1  # the last is the nearer pole
_SEA_WEIGHT = 0.02  # of a cell of sea, beside one of land
_SIMILAR_HEIGHT_KM = 0.3
_LEAST_RELIEF_KM2 = 0.05  # flatter surroundings say little of how a field changes with height
_AVERAGES = 6
_FACTORS = 3  # 1, the height above the grid's ground, and the share of sea
GENERAL_TERMS = 3 * _FACTORS + 2 * _AVERAGES + 1


def own_terms(predictors: int) -> dict[str, int]:
    """How many a station has of each kind, in their order."""
    return {"bias": 1, "cycle": CYCLE_TERMS, "neighbours": NEIGHBOURS, "values": predictors}


class Surroundings(NamedTuple):
    """What the grid knows of some places. Each tensor starts with their axis."""

    xyz: Tensor
    cubic: Stencil
    nearness: Tensor  # (place, neighbour)
    factors: Tensor  # (place, factor)
    heights_km: Tensor  # (place, average): above the ground of each average of the neighbours, less the cubic's
    blends: Tensor  # (place, average and one more, neighbour): the weights of those averages, and of a slope in height
    station: Tensor  # the index of the learned station that stands there, or -1


class StationModel(nn.Module):
    """In each of its buffers by station, the last row is that of a place that it has not learned."""

    orography_m: Tensor  # (row, column), and so is the land's share
    land: Tensor
    xyz: Tensor  # (station, 3)
    elevation_m: Tensor  # (station + 1,), with NaN where it is not known
    means: Tensor  # (predictor, 1), and so are the scales
    scales: Tensor
    general: Tensor  # (channel, term)
    own: Tensor  # (station + 1, channel, term)
    scatter: Tensor  # (station + 1, channel): the standard deviation of what it cannot explain
    # Where its predictors lie among the targets, and the first of them, which are its channels.
    predictors: Tensor
    columns: Tensor
    is_skewed: Tensor

    def __init__(self, task: Task, spec: StationSpec) -> None:
        super().__init__()
        self.grid, channels, predictors = task.grid, len(spec.channels), len(spec.predictors)
        shapes = {
            "orography_m": task.grid.shape,
            "land": task.grid.shape,
            "elevation_m": (spec.count + 1,),
            "means": (predictors, 1),
            "scales": (predictors, 1),
            "general": (channels, GENERAL_TERMS),
            "own": (spec.count + 1, channels, sum(own_terms(predictors).values())),
            "scatter": (spec.count + 1, channels),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("xyz", torch.zeros(spec.count, 3, dtype=torch.float64))
        columns = [task.target_names.index(name) for name in spec.predictors]
        is_skewed = [task.channel(name).transform == "skewed" for name in spec.channels]
        self.register_buffer("predictors", torch.tensor(columns), persistent=False)
        self.register_buffer("columns", torch.tensor(columns[:channels]), persistent=False)
        self.register_buffer("is_skewed", torch.tensor(is_skewed)[:, None], persistent=False)

    def surroundings(self, lat_deg: np.ndarray, lon_deg: np.ndarray, elevation_m: np.ndarray | None) -> Surroundings:
        """A place with no elevation has that of the station there or, failing that, of the grid's ground."""
        xyz = unit_vectors(lat_deg, lon_deg)
        station = same_place(self.xyz.cpu().numpy(), xyz)
        slots, cubic = stencil(self.grid, lat_deg, lon_deg, CUBIC)
        near, wide = (stencil(self.grid, lat_deg, lon_deg, kernel)[1] for kernel in (_NEAR, _WIDE))
        orography_m, land = slot_table(torch.stack([self.orography_m, self.land])).cpu().numpy().T[:, slots]

        known_m = self.elevation_m.cpu().numpy()[station]
        if elevation_m is not None:
            known_m = np.where(np.isnan(elevation_m), known_m, elevation_m)
        above_km = (np.where(np.isnan(known_m), (cubic * orography_m).sum(1), known_m)[:, None] - orography_m) / 1000
        height_km = (cubic * above_km).sum(1)

        on_land, as_high = land.clip(min=0) + _SEA_WEIGHT, np.exp(-np.abs(above_km) / _SIMILAR_HEIGHT_KM)
        averages = np.stack([near, wide, near * on_land, wide * on_land, wide * as_high, near * on_land * as_high], 1)
        averages /= averages.sum(2, keepdims=True)
        # The least-squares slope of a field against the neighbours' heights, taken up to the place's own.
        relief_km = above_km - (wide * above_km).sum(1, keepdims=True)
        slope = wide * relief_km / ((wide * relief_km**2).sum(1, keepdims=True) + _LEAST_RELIEF_KM2)

        def tensor(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).to(self.land.device, torch.float32 if values.dtype.kind == "f" else None)

        return Surroundings(
            xyz=tensor(xyz),
            cubic=Stencil(tensor(slots), tensor(cubic)),
            nearness=tensor(wide),
            factors=tensor(np.stack([np.ones(len(xyz)), height_km, 1 - (near * land).sum(1)], 1)),
            heights_km=tensor((averages * above_km[:, None]).sum(2) - height_km[:, None]),
            blends=tensor(np.concatenate([averages, (height_km[:, None] * slope)[:, None]], 1)),
            station=tensor(station),
        )

    def terms(self, maps: Tensor, time_s: Tensor, places: Surroundings) -> tuple[Tensor, Tensor, Tensor]:
        """From the predictors' physical maps: its channels' cubic, their general terms and their own ones.

        The first is (sample, channel, place), and the others have a further axis. All are in units of the `scales`.
        """
        standardised = (maps - self.means[..., None]) / self.scales[..., None]
        neighbours = places.cubic.gather(slot_table(standardised)).permute(2, 3, 0, 1)
        interpolated = (neighbours * places.cubic.weights).sum(3)
        value = interpolated[:, : len(self.columns), :, None]
        departures = neighbours[:, : len(self.columns)] - value
        cycle = cycle_terms(time_s, places.xyz).mT[:, None]
        sunshine = cycle[..., -2:].mean(3, keepdim=True)
        # Rain is only ever scaled. Anything that is added would wet its dry days.
        steady = torch.where(self.is_skewed[..., None], value, 1)
        general = [
            steady * places.factors,
            steady * sunshine * places.factors,
            value * places.factors,
            steady * places.heights_km,
            torch.einsum("scpn,pbn->scpb", departures, places.blends),
        ]
        values = interpolated.mT[:, None] * ~self.is_skewed[..., None]
        return value[..., 0], torch.cat(general, 3), torch.cat([steady, steady * cycle, departures, values], 3)

    def forward(self, maps: Tensor, time_s: Tensor, places: Surroundings, noise: Tensor | None = None) -> Tensor:
        """Physical (sample, channel, place), from all targets' maps. A member's `noise` has that shape too."""
        value, general, own = self.terms(maps[:, self.predictors], time_s, places)
        value = (
            value + (general * self.general[:, None]).sum(3) + (own * self.own[places.station].transpose(0, 1)).sum(3)
        )
        if noise is not None:
            value = value + noise * self.scatter[places.station].T * ~self.is_skewed
        return self.means[: len(self.columns)] + self.scales[: len(self.columns)] * value
