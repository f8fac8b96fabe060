"""GRIB messages with their values in a chosen scanning order, laid out by the WMO's flag table 3.4."""

from dataclasses import dataclass
from pathlib import Path

import eccodes
import numpy as np

LAT = np.array([40.0, 42.5, 45.0])
LON = np.array([10.0, 12.5, 15.0, 17.5])
FIELD = 260 + np.arange(12.0).reshape(3, 4)
_MISSING = 9999.0


@dataclass(frozen=True)
class Scan:
    westward: bool = False
    northward: bool = False
    by_column: bool = False
    alternating: bool = False


PLAIN = Scan()


def message(field=FIELD, lat=LAT, lon=LON, *, edition=2, scan=PLAIN, gaussian=None, **keys):
    """`field` is (rows, columns) on `lat` and `lon`, which run north and east. By default it is t at 850 hPa.

    `gaussian` is the N of a Gaussian grid. `keys` are set last and in order, so they can also spoil the grid.
    """
    rows, columns = slice(None, None, 1 if scan.northward else -1), slice(None, None, -1 if scan.westward else 1)
    increments = {"iDirectionIncrementInDegrees": (lon[1] - lon[0]) % 360}
    increments |= {"N": gaussian} if gaussian else {"jDirectionIncrementInDegrees": lat[1] - lat[0]}
    lat, lon, lines = lat[rows], lon[columns], np.array(field, float)[rows, columns]
    lines = lines.T.copy() if scan.by_column else lines.copy()
    if scan.alternating:
        for index in range(1, len(lines), 2):
            lines[index] = lines[index, ::-1].copy()
    grid = {
        "Ni": len(lon),
        "Nj": len(lat),
        "scanningMode": 128 * scan.westward + 64 * scan.northward + 32 * scan.by_column + 16 * scan.alternating,
        "latitudeOfFirstGridPointInDegrees": lat[0],
        "latitudeOfLastGridPointInDegrees": lat[-1],
        "longitudeOfFirstGridPointInDegrees": lon[0],
        "longitudeOfLastGridPointInDegrees": lon[-1],
    }
    defaults = {"dataDate": 20200220, "dataTime": 0, "level": 850, "bitsPerValue": 24}
    if edition == 1:
        defaults["paramId"] = 130  # as the other sample has it
    if np.isnan(lines).any():
        defaults |= {"bitmapPresent": 1, "missingValue": _MISSING}
    sample = f"regular_{'gg' if gaussian else 'll'}_pl_grib{edition}"
    return from_sample(sample, np.nan_to_num(lines.ravel(), nan=_MISSING), grid | increments | defaults, keys)


def from_sample(sample, values=None, *key_sets):
    """One of ecCodes' samples, as bytes. A key of None is set to missing."""
    handle = eccodes.codes_grib_new_from_samples(sample)
    for keys in key_sets:
        for key, value in keys.items():
            if value is None:
                eccodes.codes_set_missing(handle, key)
            else:
                eccodes.codes_set(handle, key, value)
    if values is not None:
        eccodes.codes_set_values(handle, values)
    encoded = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return encoded


def as_one_message(*messages, reuse_bitmap=False):
    """Join GRIB 2 messages on one grid as NCEP does, by repeating sections 4 to 7."""

    def sections(encoded):
        at = 16
        while at < len(encoded) - 4:
            length = int.from_bytes(encoded[at : at + 4])
            yield encoded[at + 4], encoded[at : at + length]
            at += length

    earlier_bitmap = (6).to_bytes(4) + bytes([6, 254])
    body = messages[0][16:-4]
    for later in messages[1:]:
        for number, section in sections(later):
            if number >= 4:
                body += earlier_bitmap if number == 6 and reuse_bitmap else section
    return messages[0][:8] + (16 + len(body) + 4).to_bytes(8) + body + b"7777"


def surface(kind, value=0, scale=0, bottom=None):
    """The keys of a GRIB 2 level or, with `bottom`, of a layer. Its value is `value` / 10**`scale`."""
    keys = {"typeOfFirstFixedSurface": kind, "scaleFactorOfFirstFixedSurface": scale}
    keys |= {"scaledValueOfFirstFixedSurface": value}
    if bottom is not None:
        keys |= {"typeOfSecondFixedSurface": kind, "scaleFactorOfSecondFixedSurface": scale}
        keys |= {"scaledValueOfSecondFixedSurface": bottom}
    return keys


def ncep(category, number):
    return {"centre": 7, "parameterCategory": category, "parameterNumber": number}


def over_hours(statistic, start, end):
    """The keys of a statistic over a period: 0 is a mean, 1 a total and 2 a maximum."""
    keys = {"productDefinitionTemplateNumber": 8, "typeOfStatisticalProcessing": statistic}
    return keys | {"stepRange": f"{start}-{end}"}


def saved(*messages, name="in.grib"):
    Path(name).write_bytes(b"".join(messages))
    return name
