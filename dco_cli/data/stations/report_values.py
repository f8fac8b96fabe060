"""Which channels the columns of a table of reports hold, and their values in those channels' units."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dco_cli.bounds import is_precipitation, possible_values
from dco_cli.data.stations.points import is_blank
from dco_cli.errors import DcoError
from dco_cli.precipitation import conversion_to, period_in_name
from dco_cli.progress import log
from dco_cli.times import format_duration
from dco_cli.variables import DIRECTION, Channel, at_height, conversion, identify, parse_units

WIND_SPEED = Channel("ws10", "m s-1", "10 m wind speed", "wind_speed")
WIND_DIRECTION = Channel("wd10", "degree", "10 m wind direction", DIRECTION)
# What station networks call them, with the units that a name implies.
_STATION_NAMES = {
    **dict.fromkeys(["temp", "tair", "air_temp", "air_temperature", "t2", "temperature_2m"], ("t2m", "")),
    **dict.fromkeys(["sea_level_pressure", "qff", "pressure_msl"], ("msl", "")),
    **dict.fromkeys(["wind_speed", "windspeed", "wspd", "ws", "ff", "wind_speed_10m"], ("ws10", "")),
    **dict.fromkeys(["wind_direction", "wind_from_direction", "wind_dir", "wdir", "wd", "dd", "drct"], ("wd10", "")),
    "tmpc": ("t2m", "degC"),
    "tmpf": ("t2m", "degF"),
    "sknt": ("ws10", "knot"),
}
# Units as headers spell them, where UDUNITS reads something else or nothing.
_HEADER_UNITS = {"ms": "m s-1", "mps": "m s-1", "kmh": "km h-1", "kph": "km h-1", "mph": "mile h-1", "deg": "degree"}
_HEADER_UNITS |= {"kn": "knot", "kts": "knot", "k": "K", "pa": "Pa", "hpa": "hPa", "kpa": "kPa", "ºc": "degC"}
_HEADER_UNITS |= {"degc": "degC", "degf": "degF"}
_WITH_SUFFIX = re.compile(r"(.+?)(?:[_ ,]+|(?=°))([^_ ,]+)")
_SCREEN_HEIGHTS_M = {"t": 2, "u": 10, "v": 10}  # at which a station measures these
_SENTINELS = (-99, -99.9, -999, -999.9, -9999, -9999.9, -99999, 999, 999.9, 9999, 9999.9, 99999, 99999.9)
_SENTINEL_SPEEDS = (99, 99.9)  # in m s-1, as buoys write them
_AIR_TEMPERATURES_K = (150, 350)
_MOST_GROSS_ERRORS = 0.01  # as a share of a column: with more, it is the units that are wrong


@dataclass(frozen=True)
class Column:
    """A column of numbers, as its header describes it."""

    header: str
    channel: Channel  # that it holds
    units: str  # that it is in, or nothing if it does not say

    @classmethod
    def named(cls, header: str, renames: dict[str, str]) -> "Column":
        """From a header such as `t2m`, `Temperature (°C)` or `msl_hPa`."""
        name, units = header.strip(), ""
        if match := re.fullmatch(r"(.+?)\s*[(\[](.*)[)\]]", name):
            name, units = match[1], match[2].strip()
        elif not (name in renames or _is_known(name)) and (match := _WITH_SUFFIX.fullmatch(name)):
            suffix = _HEADER_UNITS.get(match[2].lower(), match[2])
            is_named = match[1] in renames or _is_known(match[1]) or suffix in ("mm", "degC", "K")
            if is_named and not suffix.isdigit() and parse_units(suffix):
                name, units = match[1], suffix
        name = renames.get(header.strip()) or renames.get(name, name)
        name, implied = _STATION_NAMES.get(_in_one_word(name), (name, ""))
        units = _HEADER_UNITS.get(units.lower(), units) or implied
        return cls(header, _channel(name, units), units)

    def values(self, cells: pd.Series, channel: Channel, label: str, has_decimal_commas: bool | None) -> np.ndarray:
        """The cells as float32 in the units of `channel`, with NaN where there is no report.

        `has_decimal_commas` is None where the file's other numbers do not show it.
        """
        stated = period_in_name(self.channel.name) if is_precipitation(channel) else None
        if stated and channel.period and stated != channel.period:
            raise DcoError(
                f"'{self.header}' in {label} is a total over {format_duration(stated)}, and {channel.name} is one over "
                f"{format_duration(channel.period)}. Add them up to the same period first."
            )
        numbers = _numbers(cells, label, has_decimal_commas)
        factor, offset = self._conversion(numbers, channel, label)
        values = numbers * factor + offset
        low, high = (0, 360) if channel == WIND_DIRECTION else possible_values(channel)
        is_impossible = (values < low) | (values > high) | np.isinf(values)
        is_sentinel = np.isin(numbers, _SENTINELS) & (is_impossible | (numbers < 0) | (low <= 0))
        if channel == WIND_SPEED:
            is_sentinel |= np.isin(values, _SENTINEL_SPEEDS)
        values[is_sentinel] = np.nan
        if (is_gross := is_impossible & ~is_sentinel).any():
            first = f"'{cells[is_gross].iloc[0]}' in row {cells.index[is_gross][0]}"
            found = f"{is_gross.sum():,} value(s) of '{self.header}' in {label}, such as {first}"
            possible = f"the possible {low:.6g} to {high:.6g} {channel.units}"
            if is_gross.sum() > _MOST_GROSS_ERRORS * np.isfinite(values).sum():
                raise DcoError(f"{found}, lie outside {possible}. Check them, and {_header_advice(channel)}")
            log.warning(f"Left out {found}, which lie outside {possible}.")
            values[is_gross] = np.nan
        return values.astype(np.float32)

    def _conversion(self, numbers: np.ndarray, channel: Channel, label: str) -> tuple[float, float]:
        units = self.units or self._unstated_units(numbers, channel, label)
        if found := conversion_to(channel, units):
            return found
        raise DcoError(
            f"'{self.header}' in {label} is in '{units}', which does not convert to '{channel.units}'. Correct the "
            "header or, if it is another variable, --rename it."
        )

    def _unstated_units(self, numbers: np.ndarray, channel: Channel, label: str) -> str:
        """The channel's own, unless the values leave room for doubt."""
        reported = numbers[np.isfinite(numbers) & ~np.isin(numbers, _SENTINELS)]
        if not len(reported):
            return channel.units
        typical, doubt = float(np.median(reported)), ""
        if conversion(channel.units, "K"):
            if _AIR_TEMPERATURES_K[0] <= typical <= _AIR_TEMPERATURES_K[1]:
                return "K"
            doubt = "are no kelvin, and may be Celsius or Fahrenheit"
        elif is_precipitation(channel) and channel.units:
            doubt = "may be millimetres, inches or metres"
        elif channel.units == "Pa" and possible_values(channel)[0] <= 100 * typical <= possible_values(channel)[1]:
            return "hPa"
        if doubt:
            raise DcoError(
                f"'{self.header}' in {label} has no units, and its values, of about {typical:.4g}, {doubt}. "
                f"Please {_header_advice(channel)}"
            )
        return channel.units


def _header_advice(channel: Channel) -> str:
    example = "degC" if conversion(channel.units, "K") else "mm" if is_precipitation(channel) else channel.units
    return f"give the units in the header, as in: {channel.name} ({example})"


def _in_one_word(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _is_known(name: str) -> bool:
    word = _in_one_word(name)
    return word in _STATION_NAMES or word in ("ws10", "wd10") or identify(word)[0] is not None


def _channel(name: str, units: str) -> Channel:
    quantity, level_hpa = identify(_in_one_word(name))
    if quantity and quantity.kind == "levels" and level_hpa is None:
        quantity = at_height(quantity, _SCREEN_HEIGHTS_M.get(quantity.name, 0))
    if quantity:
        return quantity.channel(level_hpa)
    winds = {wind.name: wind for wind in (WIND_SPEED, WIND_DIRECTION)}
    return winds.get(name.lower()) or Channel(name, units, name)


def _numbers(cells: pd.Series, label: str, has_decimal_commas: bool | None) -> np.ndarray:
    """Float64, with NaN for a blank. Separators of thousands are read where the decimal mark is known."""
    if cells.dtype.kind in "fiu":
        return cells.to_numpy(float, na_value=np.nan, copy=True)
    codes, distinct = pd.factorize(cells.astype("string").fillna(""))
    given = pd.Series(distinct)
    texts = given.str.replace("[\\s\u00a0\u202f'\u2019]", "", regex=True).str.replace("\u2212", "-")
    if has_decimal_commas is None and texts.str.contains(r",(?:\d{1,2}|\d{4,})$").any():
        has_decimal_commas = True
    is_grouped = texts.str.fullmatch(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
    if has_decimal_commas:
        is_grouped = texts.str.fullmatch(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")
        texts = texts.where(~is_grouped, texts.str.replace(".", "")).str.replace(",", ".")
    elif has_decimal_commas is not None:
        texts = texts.where(~is_grouped, texts.str.replace(",", "")).str.replace(",", ".")
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(float, na_value=np.nan)
    is_wrong = np.isnan(numbers) & ~is_blank(given) & (texts != "M").to_numpy()
    if is_wrong.any():
        row = int(np.argmax(is_wrong[codes]))
        raise DcoError(
            f"{label}, row {cells.index[row]}: '{cells.iloc[row]}' is not a number for '{cells.name}'. Write it with a "
            "decimal point and no separator of thousands, or leave it blank. Units go in the header."
        )
    return numbers[codes]
