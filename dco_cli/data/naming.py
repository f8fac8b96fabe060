"""Which channels a file's variable holds, from its name, its units and its levels together."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from dco_cli.data import axes
from dco_cli.errors import DcoError, listing
from dco_cli.text import split_words
from dco_cli.variables import (
    OWN_NAME,
    QUANTITIES,
    Channel,
    Quantity,
    at_height,
    conversion,
    identify,
    parse_units,
)

Renames = str | Iterable[str] | Mapping[str, str]

_HEIGHT = re.compile(r"\b(\d+) ?m(?:etres?|eters?)?\b")
_PLAIN_GRIB_LEVELS = ("isobaricInhPa", "isobaricInPa", "heightAboveGround", "surface")
_CHANNEL_NAME = r"\w[\w.-]*"

# What THREDDS, NOMADS, wgrib2 and MERRA-2 call the known variables.
_SERVICE_NAMES = {
    "z": "geopotential_height_isobaric hgtprs h",
    "t": "temperature_isobaric temperature_height_above_ground tmpprs",
    "u": "u-component_of_wind_isobaric u-component_of_wind_height_above_ground ugrdprs",
    "v": "v-component_of_wind_isobaric v-component_of_wind_height_above_ground vgrdprs",
    "q": "specific_humidity_isobaric spfhprs qv",
    "r": "relative_humidity_isobaric rhprs",
    "u100": "ugrd100m",
    "v100": "vgrd100m",
    "msl": "pressure_reduced_to_msl_msl prmslmsl prmsl_meansealevel",
    "sp": "pressure_surface pressfc pres_surface",
    "orography": "geopotential_height_surface hgtsfc hgt_surface phis",
    "lsm": "land_cover_0__sea_1__land_surface landsfc land_surface",
}
_BY_SERVICE_NAME = {alias: name for name, aliases in _SERVICE_NAMES.items() for alias in aliases.split()}


def parse_renames(given: Renames | None) -> dict[str, str]:
    """Read the files' names and the channels' from `H500=z500,T2=t2m`, a list of such pairs, or a mapping."""
    if given is None:
        return {}
    pairs = [f"{old}={new}" for old, new in given.items()] if isinstance(given, Mapping) else split_words(given)
    renames: dict[str, str] = {}
    for pair in pairs:
        old, _, new = pair.rpartition("=")
        if not old or not re.fullmatch(_CHANNEL_NAME, new):
            raise DcoError(f"--rename takes the file's name and then the channel's, as in H500=z500, not '{pair}'.")
        if renames.setdefault(old, new) != new:
            raise DcoError(f"--rename gives {old} two names, {renames[old]} and {new}.")
    return renames


@dataclass
class Naming:
    """Names the channels of one set of files."""

    renames: dict[str, str] = field(default_factory=dict)  # of a variable, or of one of its channels
    wanted: Collection[str] = ()  # a variable that is asked for by a service's name keeps that name
    _names_seen: dict[str, None] = field(default_factory=dict)  # in order

    def channels(self, name: str, variable: xr.Variable, levels: axes.Levels | None, file: xr.Dataset) -> list[Channel]:
        """Name the channel of each level of the variable `name` in `file`."""
        self._names_seen[name] = None
        if name in self.renames:
            return _channels(self.renames[name], variable, levels, file)
        channels = _channels(name, variable, levels, file)
        if known_as := _from_service(name, variable, levels):
            translated = _channels(known_as, variable, levels, file)
            channels = [
                new if identify(new.name)[0] and own.name not in self.wanted else own
                for own, new in zip(channels, translated, strict=True)
            ]
        self._names_seen |= {channel.name: None for channel in channels}
        return [self._renamed(channel) for channel in channels]

    def _renamed(self, channel: Channel) -> Channel:
        if channel.name not in self.renames:
            return channel
        name = self.renames[channel.name]
        quantity, level_hpa = identify(name)
        return quantity.channel(level_hpa) if quantity else replace(channel, name=name)

    def require_renames_used(self) -> None:
        """Refuse a `--rename` of a name that is in none of the files so far."""
        if unused := [old for old in self.renames if old not in self._names_seen]:
            raise DcoError(
                f"--rename finds no {listing(unused)} in the files. They hold {listing(self._names_seen, 60)}."
            )


def units_of(variable: xr.Variable) -> str:
    """A variable's units as its file spells them, or nothing.

    NOMADS has no attribute for them, and ends the long name with them: `** (1000 975 ...) temperature [k]`.
    """
    if "units" in variable.attrs:
        return str(variable.attrs["units"])
    match = re.fullmatch(r"\*\* .*\[(.+)\]\s*", str(variable.attrs.get("long_name")))
    return {"k": "K", "pa": "Pa"}.get(match[1], match[1]) if match else ""


def _from_service(name: str, variable: xr.Variable, levels: axes.Levels | None) -> str | None:
    """The name that dco knows the variable by, where a data service has one of its own."""
    if match := re.fullmatch(r"H(\d+)", name):  # MERRA-2's height of one pressure level
        known_as = f"z{match[1]}"
    elif name.lower() in ("h", "qv") and (levels is None or levels.kind != "hPa"):
        return None  # off pressure levels, such a short name could be anything
    else:
        known_as = _BY_SERVICE_NAME.get(name.lower(), "")
    quantity = identify(known_as)[0]
    return known_as if quantity and _has_units_of(quantity, units_of(variable)) else None


def _channels(name: str, variable: xr.Variable, levels: axes.Levels | None, file: xr.Dataset) -> list[Channel]:
    """A channel for each level: a known quantity's where name, units and level agree, or else one of its own."""
    attrs = variable.attrs
    units = units_of(variable)
    long_name = str(attrs.get("long_name", name))
    quantity, named_hpa = identify(name, attrs)
    if quantity and _is_namesake(quantity, name, variable):
        quantity, named_hpa = None, None
    standard_name = _standard_name(variable, quantity)

    def unknown(suffix: str = "") -> Channel:
        return Channel(re.sub(r"^\W|[^\w.-]", "_", name + suffix), units, long_name, standard_name)

    has_levels = "level" in variable.dims
    if attrs.get(OWN_NAME) == name and not has_levels:
        return [unknown()]
    layer = attrs.get("GRIB_typeOfLevel", "surface")
    if quantity and quantity.kind == "levels" and layer not in _PLAIN_GRIB_LEVELS and not has_levels:
        return [unknown(f"_{layer}")]  # a whole GFS file has a t at the tropopause, a t at the strongest wind...

    if quantity is None or quantity.kind == "levels":
        # A height may be given in words alone, as in "10 metre U wind component".
        if levels is None and (height := _HEIGHT.search(f"{attrs.get('level_desc')} {long_name}")):
            levels = axes.Levels("height", "m", np.array([float(height[1])]))
    elif not has_levels:
        return [quantity.channel()]

    # The number in a name such as u100 is a pressure, unless the variable lies at that very height.
    is_at_height = levels is not None and levels.kind == "m" and named_hpa in levels.values
    if quantity and named_hpa and not has_levels and not is_at_height:
        return [quantity.channel(named_hpa)]
    if levels is None:
        if quantity and quantity.name == "z" and _is_surface_height(variable, file):
            return [QUANTITIES["orography"].channel()]
        return [quantity.channel() if quantity and _has_units_of(quantity, units) else unknown()]

    upper_air = quantity if quantity and quantity.kind == "levels" else None
    if upper_air and levels.kind == "hPa":
        return [upper_air.channel(float(value)) for value in levels.values]

    channels = []
    for value in levels.values:
        near_surface = at_height(upper_air, float(value)) if upper_air and levels.kind == "m" else None
        if near_surface:
            channels.append(near_surface.channel())
        elif levels.kind == "other":
            channels.append(unknown(f"_{levels.name}{value}"))
        elif levels.kind == "hPa":
            channels.append(unknown("" if name.endswith(f"{value:g}") else f"{value:g}"))
        else:
            channels.append(unknown(f"_{value:g}m" if upper_air or has_levels else ""))
    return channels


def _has_units_of(quantity: Quantity, units: str) -> bool:
    """A variable with no units is taken to be in the quantity's own."""
    return conversion(units or quantity.units, quantity.units, quantity.is_height) is not None


def _is_namesake(quantity: Quantity, name: str, variable: xr.Variable) -> bool:
    """Whether the variable is something else under the same name: q as vorticity, r as a mixing ratio, t of the sea.

    A name with a level or a height in it, such as t850, leaves no such doubt. Its units are then what is wrong.
    """
    if not name.isalpha():
        return False
    units = units_of(variable)
    if parse_units(units) is not None and not _has_units_of(quantity, units):
        return True
    if re.match("sea_water|sea_ice|soil_temp|(east|north)ward_sea_", str(variable.attrs.get("standard_name"))):
        return True
    return quantity.name == "r" and bool(re.fullmatch(r"k?g ?/? ?k?g(\*\*|\^)?(-1)?", units))


def _standard_name(variable: xr.Variable, quantity: Quantity | None) -> str | None:
    """The file's own or, for a wind at 80 m for example, its quantity's. ERA5 writes "unknown" for none."""
    own = str(variable.attrs.get("standard_name", "unknown"))
    if own != "unknown" and re.fullmatch(r"[a-z]\w*", own):
        return own
    units = units_of(variable)
    if quantity and units and conversion(units, quantity.units):
        return quantity.standard_name or None
    return None


def _is_surface_height(variable: xr.Variable, file: xr.Dataset) -> bool:
    """Whether a `z` with no level is the orography.

    ERA5 calls the surface's geopotential `z` too, and old files drop the level of a single-level `z`.
    """
    if "GRIB_typeOfLevel" in variable.attrs:
        return variable.attrs["GRIB_typeOfLevel"] == "surface"
    if variable.sizes.get("time", 1) > 1:
        return np.array_equal(variable.isel(time=0).values, variable.isel(time=-1).values)
    return "lsm" in file or "surface" in str(variable.attrs.get("level_desc")).lower()
