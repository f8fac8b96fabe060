"""What a source is: something that turns a request into downloads, each of which fetches part of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import ClassVar

import numpy as np

from dco_cli.data.files import Files
from dco_cli.errors import DcoError, listing
from dco_cli.progress import Advance
from dco_cli.times import year_start
from dco_cli.variables import QUANTITIES, identify

# The variables' names in all three archives.
ERA5_NAMES = {
    "z": "geopotential",
    "t": "temperature",
    "u": "u_component_of_wind",
    "v": "v_component_of_wind",
    "q": "specific_humidity",
    "r": "relative_humidity",
    "t2m": "2m_temperature",
    "u10": "10m_u_component_of_wind",
    "v10": "10m_v_component_of_wind",
    "msl": "mean_sea_level_pressure",
    "sp": "surface_pressure",
}
WEATHERBENCH_LEVELS_HPA = (50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000)


class SourceError(DcoError):
    """The source failed, not the request: another source may do."""


@dataclass(frozen=True)
class Request:
    """What is wanted of a source: these channels, on a regular global grid, every `step` through whole years."""

    spacing_deg: float
    channels: tuple[str, ...]
    years: range
    step: timedelta

    @property
    def times(self) -> np.ndarray:
        """Every time asked for, ascending."""
        return np.arange(year_start(self.years.start), year_start(self.years.stop), np.timedelta64(self.step, "s"))

    @property
    def static(self) -> list[str]:
        """The channels that never change."""
        return [name for name in self.channels if name in QUANTITIES and QUANTITIES[name].kind == "static"]

    @property
    def fetched_static(self) -> list[str]:
        """The static channels but for `lat2d`, which is made from the grid."""
        return [name for name in self.static if name != "lat2d"]

    def by_quantity(self) -> dict[str, dict[str, int | None]]:
        """The changing channels of each quantity, with their levels in hPa."""
        groups: dict[str, dict[str, int | None]] = {}
        for name in self.channels:
            quantity, level_hpa = identify(name)
            if quantity and quantity.kind != "static":
                groups.setdefault(quantity.name, {})[name] = None if level_hpa is None else int(level_hpa)
        return groups


@dataclass(frozen=True)
class ServerQueue:
    """A queue at the source, in which one user may hold only so many places."""

    name: str
    places: int


@dataclass(frozen=True)
class Download:
    """One part of a request that is fetched, and resumed, on its own.

    `fetch` gets a folder that outlives interruptions, reports bytes as they arrive, and returns the files to read.
    """

    label: str  # names the remote file, and is the same in every attempt
    channels: tuple[str, ...]
    transfer_bytes: int
    scratch_bytes: int  # the most that it takes on the disk
    fetch: Callable[[Path, Advance], Files]
    queue: ServerQueue | None = None  # where it holds a place while it runs


class Source(ABC):
    """An archive of ERA5, at `url` or at its default address. The class's attributes say what it holds."""

    title: ClassVar[str]
    default_url: ClassVar[str | None]
    years: ClassVar[range]
    surface: ClassVar[tuple[str, ...]] = ("t2m", "u10", "v10", "msl", "sp")
    levels_hpa: ClassVar[tuple[int, ...]] = WEATHERBENCH_LEVELS_HPA
    sizes_are_exact: ClassVar[bool] = False

    def __init__(self, url: str | None) -> None:
        self.url = (url or self.default_url or "").rstrip("/")

    @abstractmethod
    def downloads(self, request: Request) -> list[Download]:
        """Cut a request into downloads. It may look at the remote catalogue, but transfers no fields."""

    def connect(self) -> None:  # noqa: B027  (most sources need no account)
        """Sign in. It is called once before any download runs, and never for a plan alone."""

    @classmethod
    def _single_level_channels(cls) -> tuple[str, ...]:
        return (*cls.surface, "lsm", "orography", "slt", "lat2d")

    @classmethod
    def _lacking(cls, request: Request) -> list[str]:
        aloft = [QUANTITIES[name].channel(level).name for name in "zuvtrq" for level in cls.levels_hpa]
        return [name for name in request.channels if name not in (*cls._single_level_channels(), *aloft)]

    @classmethod
    def can_serve(cls, request: Request) -> bool:
        """Whether it has the request's channels and years, as far as is known without asking it."""
        return not cls._lacking(request) and request.years[0] in cls.years and request.years[-1] in cls.years

    @classmethod
    def caveats(cls, request: Request) -> list[str]:
        """What to know before turning to this source from another."""
        return []

    def require_channels(self, request: Request) -> None:
        """Refuse a request for channels that dco cannot fetch from this source."""
        if lacking := self._lacking(request):
            single_level = ", ".join(self._single_level_channels())
            message = (
                f"dco cannot fetch {listing(lacking)} from {self.title}. It fetches "
                f"{single_level}, and z, u, v, t, r and q at {listing(self.levels_hpa, 40)} hPa."
            )
            if {"u100", "v100"} & set(lacking):
                message += " u100 and v100 are winds at 100 m. Those at 100 hPa are u100hPa and v100hPa."
            raise DcoError(message)
