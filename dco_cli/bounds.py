"""The values that a channel can take, known from its CF standard name or its usual name, together with its units.

Nothing here renames or converts a channel: rain in millimetres stays in millimetres, under the file's own name.
"""

import math
import re
from dataclasses import dataclass
from functools import cache

from dco_cli.variables import Channel, conversion, identify, quantity_of

Interval = tuple[float, float]
UNBOUNDED: Interval = (-math.inf, math.inf)
_NOT_NEGATIVE: Interval = (0, math.inf)

# These are signed, whatever they are of.
_SIGNED = re.compile(
    r"anom|departure|tendency|change|differen|diverg|increment|\bbias|error|residual|standardi[sz]ed|\blog|\bssta\b"
)
_LEVEL_SUFFIX = r"(_?\d+(m|hpa|hr?)?)?"  # as in cc500, ws_80m and total_precipitation_6hr


@dataclass(frozen=True)
class _Kind:
    """A family of variables."""

    names: str  # in ERA5, NCEP, MERRA-2, WRF and CMIP files
    standard_names: str  # a regular expression
    bounds: Interval  # by the quantity's definition, in the first units of `possible`
    # For each sort of units that it comes in, the values past which a file is wrong. They are far wider than the
    # bounds, which packing and a model's own numerics overstep a little.
    possible: dict[str, Interval]


_PRECIPITATION = _Kind(
    "tp cp lsp sf pr prc prsn precip precipitation rain rainfall snowfall apcp acpcp prate cprat tprate mtpr "
    "avg_tprate total_precipitation prectot prectotcorr rainc rainnc tot_prec",
    r".*(precipitation|rainfall|snowfall)_(amount|flux|rate)",
    _NOT_NEGATIVE,
    {"m": (-0.05, 100), "kg m-2": (-50, 1e5), "m s-1": (-1e-5, 1), "kg m-2 s-1": (-0.01, 1000)},
)
_KINDS = [
    _PRECIPITATION,
    _Kind(
        "tcc lcc mcc hcc cc clt tcdc cldtot cloud_cover total_cloud_cover siconc sic ci icec sea_ice_cover fal albedo",
        r".*_area_fraction(_in_atmosphere_layer)?|.*albedo",
        (0, 1),
        {"1": (-0.5, 255)},
    ),
    _Kind(
        "si ws wspd wind_speed windspeed 10m_wind_speed sfcwind 10si fg i10fg 10fg gust",
        r"wind_speed(_of_gust)?|sea_water_speed",
        _NOT_NEGATIVE,
        {"m s-1": (-5, 400)},
    ),
    _Kind(
        "sh huss qv hurs rh 2r 2sh clwc ciwc swvl1 swvl2 swvl3 swvl4 r2 q2",
        r"(specific|relative)_humidity|.*_mixing_ratio|(mass|mole|volume)_fraction_of_.*",
        _NOT_NEGATIVE,
        {"1": (-0.5, 1e6)},
    ),
    _Kind(
        "tcwv tcw pwat prw tqv total_column_water_vapour sd sde snod weasd swh blh hpbl pblh vis",
        r"atmosphere_mass_content_of_.*|surface_snow_(amount|thickness)|lwe_thickness_of_surface_snow_amount"
        r"|sea_ice_thickness|.*_significant_height|atmosphere_boundary_layer_thickness|visibility_in_air",
        _NOT_NEGATIVE,
        {"kg m-2": (-50, 1e9), "m": (-50, 1e9)},
    ),
    _Kind(
        "cape ssrd rsds dswrf swgdn",
        r"atmosphere_convective_available_potential_energy.*|surface_downwelling_shortwave_flux.*",
        _NOT_NEGATIVE,
        {"J kg-1": (-500, 1e5), "W m-2": (-500, 1e9), "J m-2": (-1e4, 1e12)},
    ),
    _Kind(
        "sst tos analysed_sst sea_surface_temperature skt d2m 2d",
        r"sea_surface_(\w+_)?temperature|(surface|dew_point|sea_water|soil)_temperature",
        UNBOUNDED,
        {"K": (0, 400)},  # land is often filled with 0
    ),
]


def bounds(channel: Channel) -> Interval:
    """The least and the most that the channel can be by definition: no rain is negative, no cloud cover above 1."""
    if found := _kind_of(channel):
        kind, units = found
        return _converted(kind.bounds, units, channel)
    return UNBOUNDED


def is_precipitation(channel: Channel) -> bool:
    """Whether it is a total or a rate of rain, snow or both, and no anomaly of one."""
    found = _kind_of(channel)
    return found is not None and found[0] is _PRECIPITATION


@cache
def possible_values(channel: Channel) -> Interval:
    """The range outside which a value cannot be weather."""
    if quantity := quantity_of(channel):
        return quantity.limits_at(identify(channel.name)[1])
    if channel.units and (found := _kind_of(channel)):
        kind, units = found
        return _converted(kind.possible[units], units, channel)
    return UNBOUNDED


def _kind_of(channel: Channel) -> tuple[_Kind, str] | None:
    """The channel's family, and those of the family's units that its own convert to."""
    if _SIGNED.search(f"{channel.name} {channel.long_name} {channel.standard_name}".lower().replace("_", " ")):
        return None
    by_standard_name = [kind for kind in _KINDS if re.fullmatch(kind.standard_names, channel.standard_name or "")]
    by_name = [kind for kind in _KINDS if _is_named(channel, kind)]
    for kind in by_standard_name + by_name:
        for units in kind.possible:
            if conversion(units, channel.units or units):
                return kind, units
    return None


def _is_named(channel: Channel, kind: _Kind) -> bool:
    names = "|".join(kind.names.split())
    return bool(re.fullmatch(f"({names}){_LEVEL_SUFFIX}", channel.name.lower()))


def _converted(interval: Interval, units: str, channel: Channel) -> Interval:
    factor, offset = conversion(units, channel.units or units) or (1, 0)
    low, high = sorted(end * factor + offset for end in interval)
    return low, high
