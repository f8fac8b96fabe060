"""The arguments of `plot` that say what to show."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypeVar, cast

import numpy as np
import xarray as xr

from dco_cli.data.naming import Renames
from dco_cli.data.series import Overlap
from dco_cli.data.stations.report_tables import Sources
from dco_cli.errors import DcoError, listing
from dco_cli.storage.workspace import Location
from dco_cli.time_values import Times, as_time
from dco_cli.times import Leads, parse_leads

Drawable = Location | xr.Dataset | xr.DataArray
Drawables = Drawable | Iterable[Drawable]
Kind = Literal["maps", "curves", "leads", "ranks", "errors", "spectra"]
_Xarray = TypeVar("_Xarray", xr.Dataset, xr.DataArray)

_MOST_CHANNELS = 8
SCORE_KINDS = ("leads", "ranks", "errors", "spectra")


@dataclass(frozen=True)
class PlotOptions:
    """The arguments of `plot` that say what to show. None leaves the choice to the figure."""

    kind: Kind | None
    channels: list[str] | None
    lead: Leads | None
    time: Times | None
    data: Location | None
    truth: Sources | None
    member: str | int | None
    overlap: Overlap | None
    rename: Renames | None

    @property
    def one_time(self) -> np.datetime64 | None:
        """`time`, for a figure of one."""
        return None if self.time is None else as_time(cast(str, self.time))

    @property
    def one_lead(self) -> timedelta | None:
        """`lead`, likewise."""
        leads = [None] if self.lead is None else parse_leads(self.lead, allow_zero=True)
        if len(leads) > 1:
            raise DcoError("Maps are of one --lead. For several, use --kind leads.")
        return leads[0]

    def require_only(self, applying: Iterable[str], drawn: str, kind: Kind | None) -> None:
        """Refuse what would be ignored in drawing `drawn`, which is a figure of this `kind`."""
        if self.kind not in (None, kind):
            raise DcoError(f"--kind {self.kind} draws a run, and this is {drawn}.")
        taken = ("channels", *applying)
        given = [name for name, value in vars(self).items() if value is not None and name != "kind"]
        if idle := [f"--{name}" for name in given if name not in taken]:
            options = listing(f"--{name}" for name in taken)
            raise DcoError(f"{listing(idle)} does not apply to {drawn}. What does: {options}.")

    def channels_among(self, available: list[str], usual: list[str] | None = None) -> list[str]:
        """Those asked for, or else the first few of the `usual` ones, which are by default all that are available."""
        names = self.channels or (usual or available)[:_MOST_CHANNELS]
        if missing := [name for name in names if name not in available]:
            raise DcoError(f"There is no {listing(missing)} to plot. Choose from {listing(available, 60)}.")
        return names


def with_dims(values: _Xarray, dims: tuple[str, ...]) -> _Xarray:
    """On exactly these dimensions. Those that a selection, such as `sel(channel="z500")`, took away are put back."""
    if others := [dim for dim in values.dims if dim not in dims]:
        raise DcoError(f"Cannot plot along {listing(others)}. Select one value of each, to leave {listing(dims)}.")
    return values.expand_dims([dim for dim in dims if dim not in values.dims])
