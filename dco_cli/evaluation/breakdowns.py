"""Scores by season, month, hour, region or station."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import xarray as xr

from dco_cli.errors import DcoError, listing
from dco_cli.geometry.area import Area, AreaText
from dco_cli.geometry.stations import Places, Stations
from dco_cli.text import Words, split_words

Regions = str | Iterable[str | float | Sequence[float]] | Mapping[str, AreaText]

_NORTH, _SOUTH = "90,0,20,360", "-20,0,-90,360"
# WeatherBench 2's, each as one or two boxes of north, west, south and east. A box's edges belong to it.
REGIONS = {
    "global": ["90,0,-90,360"],
    "tropics": ["20,0,-20,360"],
    "extra-tropics": [_NORTH, _SOUTH],
    "northern-hemisphere": [_NORTH],
    "southern-hemisphere": [_SOUTH],
    "europe": ["75,-12.5,35,42.5"],
    "north-america": ["60,-120,25,-75"],
    "north-atlantic": ["65,-70,25,-10"],
    "north-pacific": ["60,145,25,-130"],
    "east-asia": ["60,102.5,25,150"],
    "ausnz": ["-12.5,120,-45,175"],
    "arctic": ["90,0,60,360"],
    "antarctic": ["-60,0,-90,360"],
}
_SEASONS = np.array(["DJF", "MAM", "JJA", "SON"], object)


def _month(times: np.ndarray) -> np.ndarray:
    return times.astype("datetime64[M]").astype(int) % 12 + 1


# Each gives the number of a valid time's group.
_OF_TIME: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "season": lambda times: _month(times) % 12 // 3,
    "month": _month,
    "hour": lambda times: times.astype("datetime64[h]").astype(int) % 24,
}
KINDS = (*_OF_TIME, "region", "station")


def parse_kinds(by: Words | None, regions: Regions | None) -> list[str]:
    """Those of `--by`, in the order of `KINDS`. A region implies its own."""
    asked = {word.lower().removesuffix("s") for word in split_words(by or "")} | ({"region"} if regions else set())
    if unknown := asked - set(KINDS):
        raise DcoError(f"--by takes {listing(KINDS)}, not {listing(sorted(unknown))}. A box goes in --region.")
    if {"region", "station"} <= asked or {"season", "month"} <= asked:
        raise DcoError("--by takes only one of region and station, and only one of season and month.")
    return [kind for kind in KINDS if kind in asked]


def parse_regions(given: Regions | None) -> dict[str, list[Area]]:
    """Read names such as `europe`, boxes such as `60,-20,30,15`, and named boxes such as `alps=48,5,44,16`."""
    items: list[Any]
    if isinstance(given, Mapping):
        return {str(name): [Area.parse(box)] for name, box in given.items()}
    items = [] if given is None else [given] if isinstance(given, str) else list(given)
    if items and all(isinstance(item, int | float | np.number) for item in items):
        items = [items]
    regions: dict[str, list[Area]] = {}
    for item in items:
        if isinstance(item, str) and "=" not in item and re.search("[a-zA-Z]", item):
            regions |= {name: _named(name) for name in split_words(item.lower().replace("_", "-"))}
        else:
            name, _, box = item.rpartition("=") if isinstance(item, str) else ("", "", item)
            area = Area.parse(box)
            regions[name.strip() or str(area)] = [area]
    return regions


def _named(name: str) -> list[Area]:
    if name not in REGIONS:
        raise DcoError(
            f"There is no region '{name}'. --region takes a box, such as 60,-20,30,15, or {listing(REGIONS, 20)}."
        )
    return [Area.parse(box) for box in REGIONS[name]]


@dataclass(frozen=True)
class Breakdown:
    """The groups of valid times, and the areas, that are scored apart. By default there is one of each."""

    time_groups: dict[str, np.ndarray] = field(default_factory=dict)  # by kind, the numbers of those that occur
    regions: dict[str, np.ndarray] = field(default_factory=dict)  # by name, whether each point lies in it
    stations: Stations | None = None

    @classmethod
    def of(cls, kinds: list[str], regions: dict[str, list[Area]], places: Places, valid_times: np.ndarray) -> Self:
        """With no `regions`, they are those of WeatherBench 2 that hold any of the places."""
        if "station" in kinds and not isinstance(places, Stations):
            raise DcoError("--by station needs station reports as the --truth. For each point of a grid, give --maps.")
        masks: dict[str, np.ndarray] = {}
        if "region" in kinds:
            for name, boxes in (regions or {name: _named(name) for name in REGIONS}).items():
                is_inside = np.any([box.contains(*places.points()) for box in boxes], 0)
                if regions and not is_inside.any():
                    raise DcoError(f"The region {name} holds none of the places that are scored ({places}).")
                masks |= {name: is_inside} if is_inside.any() else {}
        time_groups = {kind: np.unique(_OF_TIME[kind](valid_times)) for kind in kinds if kind in _OF_TIME}
        return cls(time_groups, masks, places if "station" in kinds and isinstance(places, Stations) else None)

    @property
    def group_count(self) -> int:
        """Of valid times."""
        return math.prod(map(len, self.time_groups.values()))

    @property
    def area_count(self) -> int:
        """Of regions or of stations, which may be none."""
        return self.stations.size if self.stations else len(self.regions)

    def groups(self, valid_times: np.ndarray) -> np.ndarray:
        """Each time's group, from 0."""
        index = np.zeros(len(valid_times), int)
        for kind, numbers in self.time_groups.items():
            index = index * len(numbers) + np.searchsorted(numbers, _OF_TIME[kind](valid_times))
        return index

    @property
    def coords(self) -> dict[str, xr.Variable]:
        """Of its dimensions, in order, and of the stations' positions."""
        coords = {
            kind: xr.Variable(kind, _SEASONS[numbers] if kind == "season" else numbers, {"long_name": f"valid {kind}"})
            for kind, numbers in self.time_groups.items()
        }
        if self.regions:
            coords["region"] = xr.Variable("region", np.array(list(self.regions), object))
        return coords | (station_coords(self.stations) if self.stations else {})

    @property
    def sizes(self) -> dict[str, int]:
        """Of its dimensions, in order."""
        return {kind: coordinate.size for kind, coordinate in self.coords.items() if kind in KINDS}


def station_coords(stations: Stations) -> dict[str, xr.Variable]:
    """Their names, as the dimension `station`, and their positions."""
    lat_deg, lon_deg = stations.points()
    return {
        "station": xr.Variable("station", stations.names),
        "latitude": xr.Variable("station", lat_deg, {"units": "degrees_north"}),
        "longitude": xr.Variable("station", lon_deg, {"units": "degrees_east"}),
    }
