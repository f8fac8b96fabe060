"""The messages of a GRIB file: all their headers in one pass, and their values when asked for.

A GRIB 2 message may hold several fields, as NCEP's do for u and v. Each counts as a message here.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from weakref import WeakValueDictionary

import eccodes
import numpy as np
import pandas as pd

from dco_cli.data.grib.geometry import Geometry, Handle, OtherGrid, ReadableGrid, read_geometry
from dco_cli.data.store import FORECAST_GRIB_MARK
from dco_cli.errors import DcoError

UNKNOWN = "unknown"  # ecCodes' word for what its tables lack

# Keys that tell apart fields of one parameter, level and statistic.
_VARIANT_KEYS = (
    "derivedForecast",
    "percentileValue",
    "probabilityType",
    "scaledValueOfLowerLimit",
    "scaledValueOfUpperLimit",
    "constituentType",
    "aerosolType",
    "directionNumber",
    "frequencyNumber",
)
_CODE_KEYS = {
    1: ("table2Version", "indicatorOfParameter"),
    2: ("discipline", "parameterCategory", "parameterNumber"),
}
_LEVEL_CODE_KEYS = {1: "indicatorOfTypeOfLevel", 2: "typeOfFirstFixedSurface"}
_ENSEMBLE_TYPES = ("cf", "pf", "cp")  # control and perturbed forecasts
_MONTH_UNIT = 3  # in the code table of time units
_ECCODES_MONTH = timedelta(days=30)
# The files of a series share their grid, whose points are placed once.
_OTHER_GRIDS: "WeakValueDictionary[object, OtherGrid]" = WeakValueDictionary()
_MISSING = float(np.finfo(np.float32).max)


class Parameter(NamedTuple):
    """What a message measures, by ecCodes' number and names for it."""

    id: int
    name: str
    long_name: str
    units: str
    standard_name: str


class Source(NamedTuple):
    """Who made a message, and how. Two sources may each have their own copy of a field."""

    edition: int
    institution: str
    sub_centre: int | None
    data_type: str | None  # analysis, forecast, ensemble...
    has_members: bool
    is_own: bool  # whether it is one of dco's forecasts


class Address(NamedTuple):
    """Where in its file a field lies."""

    offset: int  # in bytes
    field: int  # which of the fields at that offset
    field_count: int


@dataclass(slots=True)
class Message:
    """The header of one field: what it is, where and when, and where its values lie in the file."""

    position: int  # from 1, as ecCodes' tools count
    address: Address
    source: Source
    parameter: Parameter
    variant: dict[str, str]
    level_type: str
    level: float
    bounds: tuple[float, float]  # a layer's top and bottom
    statistic: str  # instant, avg, accum...
    member: int | None
    initial_time: datetime | None  # None where the date is not a real one, as for some constants
    start: timedelta  # of a statistic's period, after the initial time
    step: timedelta
    geometry: Geometry
    packing_step: float
    is_along_grid: bool  # whether a wind's components follow the grid's axes

    @property
    def valid_time(self) -> datetime | None:
        """The initial time plus the step, or None where there is no initial time."""
        return self.initial_time and self.initial_time + self.step


def read_headers(path: Path, label: str) -> list[Message]:
    """Read the header of every message in the file. Bytes between messages, such as a bulletin's, are passed over."""
    messages: list[Message] = []
    reader = _HeaderReader(label)
    with open_messages(path) as file, _multi_field_mode(file):
        while (handle := eccodes.codes_grib_new_from_file(file)) is not None:
            try:
                messages.append(reader.read(handle, len(messages) + 1))
            finally:
                eccodes.codes_release(handle)
    if not messages:
        raise DcoError(f"{label} is cut short: it holds no whole GRIB message. Fetch it again.")
    for message in messages:
        message.address = message.address._replace(field_count=reader.field_counts[message.address.offset])
    return messages


def open_messages(path: Path) -> BinaryIO:
    """Open a GRIB file for ecCodes. It is unbuffered, since ecCodes must see where Python has moved the descriptor."""
    return path.open("rb", buffering=0)


def read_values(file: BinaryIO, address: Address, grid: ReadableGrid) -> np.ndarray:
    """One field as float32 on its grid, with NaN where it has no value."""
    file.seek(address.offset)
    if address.field_count == 1:
        handles = [eccodes.codes_grib_new_from_file(file)]
    else:
        # ecCodes frees its copy of the message only once every field has been taken.
        with _multi_field_mode(file):
            handles = [eccodes.codes_grib_new_from_file(file) for _ in range(address.field_count)]
    if None in handles:
        raise EOFError("it has become shorter since it was opened")
    try:
        eccodes.codes_set(handles[address.field], "missingValue", _MISSING)
        values = eccodes.codes_get_values(handles[address.field]).astype(np.float32)
    finally:
        for handle in handles:
            eccodes.codes_release(handle)
    values[values == _MISSING] = np.nan
    return grid.arrange(values)


@contextmanager
def _multi_field_mode(file: BinaryIO) -> Iterator[None]:
    """Have ecCodes hand out each field of a message in turn. The switch is one for the whole process."""
    eccodes.codes_grib_multi_support_on()
    try:
        yield
    finally:
        eccodes.codes_grib_multi_support_reset_file(file)
        eccodes.codes_grib_multi_support_off()


class _HeaderReader:
    """Reads one file's headers, and looks up each of its grids and parameters only once."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._geometries: dict[object, Geometry] = {}
        self._parameters: dict[object, Parameter] = {}
        self.field_counts: Counter[int] = Counter()  # by offset

    def read(self, handle: Handle, position: int) -> Message:
        """Read the header of the next message, which is number `position` in the file."""
        offset = eccodes.codes_get(handle, "offset", int)
        self.field_counts[offset] += 1
        member = _get(handle, "number", int)
        source = _source(handle, has_members=member is not None)
        level_type = _get(handle, "typeOfLevel", str, UNKNOWN)
        statistic = _get(handle, "stepType", str, UNKNOWN)
        level = _level(handle, source.edition, level_type)
        parameter = self._parameter(handle, (source, level_type, statistic))
        initial_time = _initial_time(handle)
        start, step = self._period(handle, initial_time)
        return Message(
            position=position,
            address=Address(offset, self.field_counts[offset] - 1, field_count=1),
            source=source,
            parameter=parameter,
            variant=_variant(handle, source.edition, parameter, level_type),
            level_type=level_type,
            level=level,
            bounds=(_get(handle, "topLevel", float, level), _get(handle, "bottomLevel", float, level)),
            statistic=statistic,
            member=member,
            initial_time=initial_time,
            start=start,
            step=step,
            geometry=self._geometry(handle),
            packing_step=_packing_step(handle),
            is_along_grid=bool(_get(handle, "uvRelativeToGrid", int)),
        )

    def _geometry(self, handle: Handle) -> Geometry:
        # GRIB 1 may give the number of a catalogued grid in place of a grid section.
        key = _get(handle, "md5GridSection", str) or _get(handle, "gridDefinition", int)
        if key not in self._geometries:
            self._geometries[key] = _OTHER_GRIDS.get(key) or read_geometry(handle)
            if isinstance(geometry := self._geometries[key], OtherGrid):
                _OTHER_GRIDS[key] = geometry
        return self._geometries[key]

    def _parameter(self, handle: Handle, context: object) -> Parameter:
        """`context` is what else may decide its names."""
        parameter_id = _get(handle, "paramId", int, 0)
        key = (parameter_id, context)
        if key not in self._parameters:
            name = _get(handle, "cfVarName", str, UNKNOWN)
            self._parameters[key] = Parameter(
                id=parameter_id,
                name=_get(handle, "shortName", str, UNKNOWN) if name == UNKNOWN else name,
                long_name=_get(handle, "name", str, UNKNOWN),
                units=_get(handle, "units", str, "1"),
                standard_name=_get(handle, "cfName", str, UNKNOWN),
            )
        return self._parameters[key]

    def _period(self, handle: Handle, initial_time: datetime | None) -> tuple[timedelta, timedelta]:
        """The first and last step of the message's period.

        It rewrites the message's time unit, on which some parameters' names depend, so look those up first.
        """
        if not eccodes.codes_is_defined(handle, "stepUnits"):
            return timedelta(0), timedelta(0)
        is_in_months = _get(handle, "indicatorOfUnitOfTimeRange", int) == _MONTH_UNIT
        try:
            eccodes.codes_set(handle, "stepUnits", "s")
            start = timedelta(seconds=_get(handle, "startStep", int, 0))
            step = timedelta(seconds=_get(handle, "endStep", int, 0))
        except eccodes.CodesInternalError:
            raise DcoError(
                f"{self._label} counts a forecast step in years, or in an unknown unit. Give steps in hours or days."
            ) from None
        if is_in_months and initial_time:
            months, rest = divmod(step, _ECCODES_MONTH)
            step = (initial_time + pd.DateOffset(months=months)).to_pydatetime() + rest - initial_time
        return start, step


def _get(handle: Handle, key: str, kind: type, default: Any = None) -> Any:
    """Read a key that not every message has."""
    return eccodes.codes_get(handle, key, kind) if eccodes.codes_is_defined(handle, key) else default


def _source(handle: Handle, has_members: bool) -> Source:
    data_type = _get(handle, "dataType", str)
    return Source(
        edition=eccodes.codes_get(handle, "edition"),
        institution=_get(handle, "centreDescription", str, ""),
        sub_centre=_get(handle, "subCentre", int),
        data_type="ensemble" if data_type in _ENSEMBLE_TYPES else data_type,
        has_members=has_members,
        is_own=all(_get(handle, key, int) == value for key, value in FORECAST_GRIB_MARK.items()),
    )


def _level(handle: Handle, edition: int, level_type: str) -> float:
    if edition == 2 and level_type == "isobaricInhPa":  # `level` would cut 1.5 hPa to 1
        scaled_pa = eccodes.codes_get(handle, "scaledValueOfFirstFixedSurface")
        if not eccodes.codes_is_missing(handle, "scaleFactorOfFirstFixedSurface"):
            return round(scaled_pa / 10 ** eccodes.codes_get(handle, "scaleFactorOfFirstFixedSurface") / 100, 6)
    return _get(handle, "level", float, 0.0)


def _variant(handle: Handle, edition: int, parameter: Parameter, level_type: str) -> dict[str, str]:
    """What else identifies the field, such as its percentile, or its codes where ecCodes has no name for them."""
    variant = {}
    if parameter.id == 0:
        variant["code"] = ".".join(str(_get(handle, key, int)) for key in _CODE_KEYS[edition])
    if level_type == UNKNOWN:
        variant["levelType"] = str(_get(handle, _LEVEL_CODE_KEYS[edition], int))
    for key in _VARIANT_KEYS:
        if eccodes.codes_is_defined(handle, key) and not eccodes.codes_is_missing(handle, key):
            variant[key] = str(eccodes.codes_get(handle, key, int))
    return variant


def _initial_time(handle: Handle) -> datetime | None:
    date, time = eccodes.codes_get(handle, "dataDate", int), eccodes.codes_get(handle, "dataTime", int)
    try:
        return datetime(date // 10000, date // 100 % 100, date % 100, time // 100, time % 100)
    except ValueError:
        return None


def _packing_step(handle: Handle) -> float:
    """The distance between neighbouring values that the message can hold. 0 for floats, and for a constant field."""
    if "ieee" in eccodes.codes_get(handle, "packingType") or not _get(handle, "bitsPerValue", int):
        return 0.0
    return 2.0 ** _get(handle, "binaryScaleFactor", int, 0) * 10.0 ** -_get(handle, "decimalScaleFactor", int, 0)
