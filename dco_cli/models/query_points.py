"""Any number of query points, in chunks that the model decodes one at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import torch

from dco_cli.devices import points_at_once
from dco_cli.geometry.blocks import blocks
from dco_cli.geometry.masks import masked_at
from dco_cli.models.poles import PolarWinds
from dco_cli.models.queries import Queries
from dco_cli.models.stations import Surroundings
from dco_cli.spec import Task

_MOST_KEPT = 300_000  # a query takes some 400 bytes, so more than these are worked out anew on each pass

# From latitudes, longitudes and any elevations.
Describe = Callable[[np.ndarray, np.ndarray, np.ndarray | None], Queries]


class Chunk(NamedTuple):
    """Some of the points."""

    queries: Queries  # those points, and after them any that `polar_winds` needs
    polar_winds: PolarWinds | None


class QueryPoints(NamedTuple):
    """Points to forecast at. `Forecaster.points` makes them."""

    size: int
    chunks: Callable[[], Iterable[Chunk]]
    masked: Mapping[str, np.ndarray] = {}  # for each target that has a mask, whether each point lies in it
    # Of the first so many points, a chunk at a time, where they are listed places and the model has learned stations.
    surroundings: Callable[[], Iterable[Surroundings]] | None = None

    def followed_by(self, others: "QueryPoints") -> "QueryPoints":
        """These points, and then the others."""
        masked = {
            name: np.concatenate([part.masked.get(name, np.zeros(part.size, bool)) for part in (self, others)])
            for name in {*self.masked, *others.masked}
        }
        size = self.size + others.size
        return QueryPoints(size, lambda: chain(self.chunks(), others.chunks()), masked, self.surroundings)

    @classmethod
    def of(cls, queries: Queries) -> Self:
        """Queries as they are, in one chunk. Training takes these: the operator's own output, in the polar caps too."""
        return cls(len(queries.xyz), lambda: [Chunk(queries, None)])

    @classmethod
    def at(
        cls,
        task: Task,
        describe: Describe,
        device: torch.device,
        lat_deg: np.ndarray,
        lon_deg: np.ndarray,
        elevation_m: np.ndarray | None,
    ) -> Self:
        """These places, with the winds in the polar caps taken as vectors."""

        def chunk(span: slice) -> Chunk:
            lat, lon = lat_deg[span], lon_deg[span]
            elevation = None if elevation_m is None else elevation_m[span]
            polar_winds = PolarWinds.among(task.grid, task.targets, lat, lon, device)
            if polar_winds:
                lat, lon = np.append(lat, polar_winds.lat_deg), np.append(lon, polar_winds.lon_deg)
                if elevation is not None:
                    elevation = np.append(elevation, np.full(len(polar_winds.lat_deg), np.nan))
            return Chunk(describe(lat, lon, elevation), polar_winds)

        def chunks() -> Iterator[Chunk]:
            return map(chunk, blocks(len(lat_deg), points_at_once(device)))

        masks = {target.name: task.forecast_mask(target) for target in task.targets}
        by_mask = {mask: masked_at(*mask, lat_deg, lon_deg) for mask in set(masks.values()) if mask}
        masked = {name: by_mask[mask] for name, mask in masks.items() if mask}
        if len(lat_deg) > _MOST_KEPT:
            return cls(len(lat_deg), chunks, masked)
        kept = list(chunks())
        return cls(len(lat_deg), lambda: kept, masked)
