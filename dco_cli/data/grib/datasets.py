"""A GRIB file's variables as datasets, whose values stay in the file until they are read."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing  # as xarray's guide to writing a backend prescribes

from dco_cli.bounds import is_precipitation
from dco_cli.data.grib.geometry import MAPPING, OtherGrid, ReadableGrid, UnreadableGrid
from dco_cli.data.grib.local_section import read_attributes
from dco_cli.data.grib.messages import UNKNOWN, Address, Message, open_messages, read_headers, read_values
from dco_cli.data.grib.naming import Variable, grouped, variables
from dco_cli.data.grib.totals import step_totals
from dco_cli.data.store import FORECAST_MARK
from dco_cli.data.winds import ALONG_GRID
from dco_cli.errors import DcoError, listing
from dco_cli.times import format_duration
from dco_cli.variables import PERIOD, Channel

_LEVEL_UNITS = {
    "isobaricInhPa": "hPa",
    "isobaricInPa": "Pa",
    "heightAboveGround": "m",
    "depthBelowLand": "m",
    "depthBelowLandLayer": "m",
}
_NO_MESSAGE = -1


def open_grib(path: Path, label: str) -> Iterator[xr.Dataset | DcoError]:
    """A dataset for each variable, source and grid in the file, or why it cannot be read."""
    tables: list[_Table] = []
    unreadable: dict[UnreadableGrid, dict[str, None]] = {}
    for variable in variables(read_headers(path, label)):
        for message in variable.messages:
            if isinstance(message.geometry, UnreadableGrid):
                unreadable.setdefault(message.geometry, {})[variable.name] = None
        tables += _tables(variable)
    for grid, names in unreadable.items():
        yield DcoError(f"{label} has {listing(names, 4)} on {grid.description}. {grid.advice}")
    for table in _in_channel_order(tables):
        try:
            yield from [_dataset(table, grid, path, label) for grid in table.by_grid]
        except DcoError as fault:
            yield fault


@dataclass(frozen=True)
class _Table:
    """A variable's messages from one source, which share their axes of members and levels."""

    variable: Variable
    messages: list[Message]
    by_grid: dict[ReadableGrid, list[Message]]
    members: list[int | None]
    levels: list[float]


def _tables(variable: Variable) -> Iterator[_Table]:
    def key(message: Message) -> Hashable:
        shape = tuple(message.geometry.sizes.values()) if isinstance(message.geometry, ReadableGrid) else None
        return message.source, shape, message.initial_time is None

    for messages in grouped(variable.messages, key).values():
        grids = grouped(messages, lambda message: message.geometry)
        by_grid = {grid: own for grid, own in grids.items() if isinstance(grid, ReadableGrid)}
        is_on_pressures = messages[0].level_type.startswith("isobaricIn")
        levels = {message.level for message in messages}
        if len(levels) == 1 and not is_on_pressures:
            # A lone level is left out of a channel's name, which must not happen to one of several.
            levels = {message.level for message in variable.messages}
        members = sorted({message.member for message in messages}, key=lambda member: member or 0)
        if by_grid:
            yield _Table(variable, messages, by_grid, members, sorted(levels, reverse=is_on_pressures))


@dataclass
class _Hypercube:
    """Variables of different names on the same axes."""

    axes: Hashable
    members: list[int | None]
    tables: dict[str, _Table] = field(default_factory=dict)


def _in_channel_order(tables: list[_Table]) -> list[_Table]:
    """By type of level, then those on the same axes together, then by parameter, as `cfgrib.open_datasets` lists them.

    The order of the channels is part of a data set's fingerprint.
    """

    def rank(table: _Table) -> tuple[str, int, int]:
        first = table.messages[0]
        return first.level_type, first.parameter.id, first.position

    cubes: list[_Hypercube] = []
    for table in sorted(tables, key=rank):
        axes, name = _axes(table), table.messages[0].parameter.name
        for cube in cubes:
            members_fit = cube.members == table.members or [None] in (cube.members, table.members)
            if cube.axes == axes and members_fit and name not in cube.tables:
                break
        else:
            cubes.append(cube := _Hypercube(axes, table.members))
        cube.tables[name] = table
        if cube.members == [None]:
            cube.members = table.members
    return [table for cube in cubes for table in cube.tables.values()]


def _axes(table: _Table) -> Hashable:
    """What must be equal for two tables to share a hypercube: all their axes but the members, which one may lack."""
    first, grid = table.messages[0], next(iter(table.by_grid))
    return (
        first.level_type,
        tuple(table.levels),
        (first.source.edition, first.source.institution, first.source.sub_centre),
        grid if isinstance(grid, OtherGrid) else tuple(np.round(one, 9).tobytes() for _, one in grid.coords.values()),
        frozenset(message.initial_time for message in table.messages),
        frozenset(message.step for message in table.messages),
    )


def _dataset(table: _Table, grid: ReadableGrid, path: Path, label: str) -> xr.Dataset:
    """The table's messages on one grid, as (number, valid_time, level, ...), with NaN where there is none.

    A valid time comes once for each forecast step that leads to it, the shortest first.
    """
    messages, first = table.by_grid[grid], table.messages[0]
    attrs = _attrs(table, grid)
    earlier: dict[int, Message] = {}
    if first.statistic == "accum" and is_precipitation(
        Channel(table.variable.name, attrs["units"], attrs["long_name"])
    ):
        messages, earlier, period = step_totals(messages)
        attrs |= {PERIOD: format_duration(period)} if period else {}
    records = sorted({(message.valid_time or datetime.min, message.step) for message in messages})
    member_rows, record_rows, level_rows = (
        {value: row for row, value in enumerate(axis)} for axis in (table.members, records, table.levels)
    )

    def cell(message: Message) -> tuple[int, int, int]:
        record = (message.valid_time or datetime.min, message.step)
        return member_rows[message.member], record_rows[record], level_rows[message.level]

    addresses = np.full((len(table.members), len(records), len(table.levels), 2, len(Address._fields)), _NO_MESSAGE)
    for index, copies in grouped(messages, cell).items():
        _require_equal(copies, grid, table.variable.name, path, label)
        addresses[(*index, 0)] = copies[0].address
        if copies[0].position in earlier:
            addresses[(*index, 1)] = earlier[copies[0].position].address

    level_dim = "level" if first.level_type == UNKNOWN else first.level_type
    array = xr.Variable(
        ("number", "valid_time", level_dim, *grid.sizes),
        indexing.LazilyIndexedArray(_LazyValues(path, addresses, grid)),
        attrs,
        {"packing_step": max(message.packing_step for message in messages)},
    )
    coords: dict[str, Any] = {
        level_dim: (level_dim, table.levels, {"units": _LEVEL_UNITS.get(first.level_type, "1")}),
        **grid.coords,
    }
    if first.source.has_members:
        coords["number"] = table.members
    else:
        array = array.isel(number=0)
    if first.initial_time:
        coords["valid_time"] = np.array([time for time, _ in records], "datetime64[s]")
        coords["step"] = "valid_time", np.array([step for _, step in records], "timedelta64[s]")
    elif len(records) == 1:
        array = array.isel(valid_time=0)
    mark = {FORECAST_MARK: "", **read_attributes(path, first.address.offset)} if first.source.is_own else {}
    return xr.Dataset({table.variable.name: array}, coords, {"institution": first.source.institution} | mark)


def _attrs(table: _Table, grid: ReadableGrid) -> dict[str, Any]:
    parameter, level_type = table.messages[0].parameter, table.messages[0].level_type
    attrs: dict[str, Any] = {"long_name": parameter.long_name, "units": parameter.units}
    if isinstance(grid, OtherGrid):
        attrs[ALONG_GRID] = int(table.by_grid[grid][0].is_along_grid)
        attrs |= {"grid_mapping": MAPPING} if MAPPING in grid.coords else {}
    if table.variable.is_plain_quantity and parameter.standard_name != UNKNOWN:
        attrs["standard_name"] = parameter.standard_name
    if level_type != UNKNOWN:
        attrs["GRIB_typeOfLevel"] = level_type
    return attrs


def _require_equal(copies: list[Message], grid: ReadableGrid, name: str, path: Path, label: str) -> None:
    """Refuse messages that claim to be the same field and are not."""
    first, *others = copies
    for other in others:
        with open_messages(path) as file:
            fields = [read_values(file, message.address, grid) for message in (first, other)]
        if not np.array_equal(fields[0], fields[1], equal_nan=True):
            raise DcoError(
                f"{name} ({first.level_type}) in {label} has several messages for one time and level, with different "
                f"values: first, numbers {first.position} and {other.position}. Keep one of each such pair, for "
                f"example with `grib_copy -w 'count!={other.position}' IN OUT`."
            )


class _LazyValues(BackendArray):
    """Decodes only the messages that an index picks. It holds no open file, so it can be pickled."""

    def __init__(self, path: Path, addresses: np.ndarray, grid: ReadableGrid) -> None:
        self._path = path
        self._addresses = addresses  # the last two axes hold a field's `Address`, and that of any to be taken off it
        self._grid = grid
        self.shape = (*addresses.shape[:-2], *grid.sizes.values())
        self.dtype = np.dtype(np.float32)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        table_dims = self._addresses.ndim - 2
        addresses, within_field = _select(self._addresses, key[:table_dims]), key[table_dims:]
        field_shape = _select(np.broadcast_to(np.float32(0), self.shape[table_dims:]), within_field).shape
        values = np.empty((*addresses.shape[:-2], *field_shape), np.float32)
        with open_messages(self._path) as file:
            for index in np.ndindex(addresses.shape[:-2]):
                address, earlier = (Address(*numbers) for numbers in addresses[index].tolist())
                if address.offset == _NO_MESSAGE:
                    values[index] = np.nan
                else:
                    values[index] = _select(read_values(file, address, self._grid), within_field)
                if earlier.offset != _NO_MESSAGE:  # packing may round the earlier total above the later
                    before = _select(read_values(file, earlier, self._grid), within_field)
                    values[index] = np.maximum(values[index] - before, 0)
        return values


def _select(array: np.ndarray, key: tuple[Any, ...]) -> np.ndarray:
    """Index each leading axis on its own, where NumPy would pair up lists of indices."""
    for axis in reversed(range(len(key))):
        array = array[(*[slice(None)] * axis, key[axis])]
    return array
