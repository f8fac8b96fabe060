"""The chunks of a channel's Zarr array: each is a file, with the whole grid at a run of times.

They are not compressed, so that training can read any one time without a second copy of the data. Zarr writes the
metadata. It reads only whole chunks, so those of this layout are written and read here. Format 1 has Blosc's chunks,
which Zarr reads.
"""

import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path

import numpy as np
import zarr

from dco_cli.data.store import DIMS
from dco_cli.errors import DcoError
from dco_cli.storage.disk import reading
from dco_cli.variables import Channel

_BLOSC_LENGTH = struct.Struct("<12xI")  # a chunk's header ends with the length of the whole chunk


def create_array(group: zarr.Group, channel: Channel, shape: tuple[int, ...], chunks: tuple[int, ...]) -> zarr.Array:
    """Add an empty float32 array for the channel, on the last dimensions of `DIMS`."""
    return group.create_array(
        channel.name,
        shape=shape,
        chunks=chunks,
        dtype="<f4",
        fill_value=np.nan,
        compressors=None,
        attributes={**channel.attrs(), "_ARRAY_DIMENSIONS": DIMS[-len(shape) :]},
        config={"write_empty_chunks": True},
    )


def write_chunk(array: Path, index: int, length: int, fields: np.ndarray) -> None:
    """Write chunk number `index` of an array whose chunks have `length` times.

    `fields` is (times, rows, columns), with fewer than `length` times in the last chunk only.
    """
    if len(fields) < length:
        fields = np.pad(fields, ((0, length - len(fields)), (0, 0), (0, 0)), constant_values=np.nan)
    _chunk_path(array, index).write_bytes(np.ascontiguousarray(fields, "<f4").data)


def read_times(folder: Path, array: zarr.Array, positions: np.ndarray, out: np.ndarray) -> None:
    """Read a changing channel at these positions into (position, row, column), whose maps are each contiguous."""
    if array.compressors:
        require_whole_chunks(folder, array, positions)
        out[:] = array.oindex[positions]
        return
    length, map_bytes = array.chunks[0], 4 * math.prod(array.chunks[1:])
    chunks, within = np.divmod(positions, length)
    for chunk in np.unique(chunks).tolist():
        with _opened(_chunk_path(folder, chunk), length * map_bytes) as file:
            for row in np.flatnonzero(chunks == chunk).tolist():
                file.seek(int(within[row]) * map_bytes)
                file.readinto(out[row].data)


def require_whole_chunks(folder: Path, array: zarr.Array, positions: np.ndarray) -> None:
    """Refuse to read these times of an array if one of their chunks is lost or cut short, and name that file.

    Zarr takes a lost chunk for NaN. Blosc trusts a chunk's header, and reads past the end of one that was cut short.
    """
    is_static = array.ndim == 2
    indexes = [] if is_static else np.unique(positions // array.chunks[0]).tolist()
    for path in [folder / "0.0"] if is_static else [_chunk_path(folder, index) for index in indexes]:
        with _opened(path, None if array.compressors else 4 * math.prod(array.chunks)):
            pass


@contextmanager
def _opened(path: Path, expected_bytes: int | None) -> Iterator[FileIO]:
    """A chunk that is whole. With no `expected_bytes`, its Blosc header states them."""
    if not path.exists():
        raise DcoError(f"Cannot read {path}: the data set has lost some of its files. Prepare it again.")
    with reading(str(path)), path.open("rb", buffering=0) as file:
        if expected_bytes is None:
            (expected_bytes,) = _BLOSC_LENGTH.unpack(file.read(_BLOSC_LENGTH.size))
        if expected_bytes != os.fstat(file.fileno()).st_size:
            raise ValueError("it is of the wrong size")
        yield file


def _chunk_path(array: Path, index: int) -> Path:
    return array / f"{index}.0.0"
