"""Where the forecasting centres put each cycle's GRIB files, and how their indexes name the fields in them."""

import json
from abc import ABC, abstractmethod
from bisect import bisect_right
from datetime import datetime, timedelta
from typing import ClassVar, NamedTuple

from dco_cli.variables import Channel, identify, quantity_of

CYCLE_INTERVAL = timedelta(hours=6)
_HOUR = timedelta(hours=1)


class Location(NamedTuple):
    """A file, relative to the centre's address, and its index."""

    file: str
    index_file: str


class Extent(NamedTuple):
    """The bytes of one message. The last in a file may have no known end."""

    start: int
    end: int | None


class Centre(ABC):
    """A centre's open data. A *key* is what its index calls a field."""

    title: ClassVar[str]
    credit: ClassVar[str]
    default_url: ClassVar[str]
    step_interval: ClassVar[timedelta]  # between the forecast steps that fill the time between two cycles
    _aloft: ClassVar[dict[str, str]]  # a key's pattern, by quantity
    _flat: ClassVar[dict[str, str]]  # keys by channel

    def key(self, channel: Channel) -> str | None:
        """None for a channel that it cannot give."""
        quantity, level_hpa = quantity_of(channel), identify(channel.name)[1]
        if quantity and level_hpa:
            return self._aloft[quantity.name].format(f"{level_hpa:g}")
        return self._flat.get(channel.name)

    @property
    def flat_channels(self) -> list[str]:
        """Those that it gives beside the ones on pressure levels."""
        return list(self._flat)

    @abstractmethod
    def locations(self, cycle: datetime, step: timedelta) -> list[Location]:
        """Where the file may be, the best first."""

    @abstractmethod
    def extents(self, index: str, cycle: datetime) -> dict[str, Extent]:
        """By key, the cycle's fields in an index. A text that is none is a ValueError or a LookupError."""


class Gfs(Centre):
    """NOAA's Global Forecast System."""

    title = "NOAA GFS"
    credit = "NOAA"
    default_url = "https://noaa-gfs-bdp-pds.s3.amazonaws.com"
    step_interval = _HOUR
    _aloft: ClassVar = {
        name: f"{own}:{{}} mb"
        for name, own in {"z": "HGT", "t": "TMP", "u": "UGRD", "v": "VGRD", "q": "SPFH", "r": "RH"}.items()
    }
    _flat: ClassVar = {
        "t2m": "TMP:2 m above ground",
        "d2m": "DPT:2 m above ground",
        "u10": "UGRD:10 m above ground",
        "v10": "VGRD:10 m above ground",
        "u100": "UGRD:100 m above ground",
        "v100": "VGRD:100 m above ground",
        "msl": "PRMSL:mean sea level",
        "sp": "PRES:surface",
    }

    def locations(self, cycle: datetime, step: timedelta) -> list[Location]:
        folder, stem, hours = f"gfs.{cycle:%Y%m%d/%H}", f"gfs.t{cycle:%H}z", f"f{step // _HOUR:03}"
        files = [f"{folder}/atmos/{stem}.pgrb2.{spacing}.{hours}" for spacing in ("0p25", "0p50", "1p00")]
        files.append(f"{folder}/{stem}.pgrb2.0p25.{hours}")  # before 23 March 2021
        return [Location(file, f"{file}.idx") for file in files]

    def extents(self, index: str, cycle: datetime) -> dict[str, Extent]:
        """A line is `349:256005123:d=2025080100:HGT:500 mb:anl:`. Two fields of one message share its first byte."""
        lines = [line.split(":") for line in index.splitlines() if line.strip()]
        starts = sorted({int(line[1]) for line in lines})
        ends = [*starts, None]
        return {
            f"{line[3]}:{line[4]}": Extent(int(line[1]), ends[bisect_right(starts, int(line[1]))])
            for line in reversed(lines)  # of namesakes, the first counts
            if line[2] == f"d={cycle:%Y%m%d%H}"
        }


class Ifs(Centre):
    """ECMWF's open data, from its Integrated Forecasting System."""

    title = "ECMWF IFS"
    credit = "ECMWF, CC BY 4.0"
    default_url = "https://data.ecmwf.int/forecasts"
    step_interval = 3 * _HOUR
    _aloft: ClassVar = {name: f"{'gh' if name == 'z' else name}:pl:{{}}" for name in "ztuvqr"}
    _flat: ClassVar = {
        name: f"{own}:sfc:"
        for name, own in (
            {"t2m": "2t", "d2m": "2d", "u10": "10u", "v10": "10v", "u100": "100u", "v100": "100v"}
            | {name: name for name in ("msl", "sp", "skt", "tcwv")}
        ).items()
    }

    def locations(self, cycle: datetime, step: timedelta) -> list[Location]:
        streams = ["oper", "scda"] if cycle.hour % 12 else ["oper"]  # the second until 12 May 2026
        stems = [
            f"{cycle:%Y%m%d/%H}z/ifs/0p25/{stream}/{cycle:%Y%m%d%H}0000-{step // _HOUR}h-{stream}-fc"
            for stream in streams
        ]
        return [Location(f"{stem}.grib2", f"{stem}.index") for stem in stems]

    def extents(self, index: str, cycle: datetime) -> dict[str, Extent]:
        """Each line is a JSON object."""
        found = {}
        for entry in map(json.loads, filter(str.strip, index.splitlines())):
            day, hour = entry.get("date", f"{cycle:%Y%m%d}"), entry.get("time", f"{cycle:%H}00")
            if (day, hour) == (f"{cycle:%Y%m%d}", f"{cycle:%H}00"):
                start = int(entry["_offset"])
                key = f"{entry['param']}:{entry['levtype']}:{entry.get('levelist', '')}"
                found[key] = Extent(start, start + int(entry["_length"]))
        # Some files give the geopotential in place of its height.
        return {
            key.replace("z:pl:", "gh:pl:"): extent for key, extent in found.items() if key.startswith("z:pl:")
        } | found


CENTRES: dict[str, type[Centre]] = {"gfs": Gfs, "ifs": Ifs}
