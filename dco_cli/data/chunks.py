"""The chunks of a channel's Zarr array: each is a file, with the whole grid at a run of times.

Zarr writes the metadata and does all reading. Only the chunks are written here: through Zarr that takes longer than
compressing them, whatever its settings, and costs `prepare` a quarter more processor time.
"""

import struct
from pathlib import Path

import numpy as np
import zarr
from numcodecs import Blosc

from dco_cli.data.store import DIMS
from dco_cli.errors import DcoError
from dco_cli.storage.disk import reading
from dco_cli.variables import Channel

_CODEC = Blosc("lz4", clevel=5, shuffle=Blosc.SHUFFLE)
_BLOSC_LENGTH = struct.Struct("<12xI")  # a chunk's header ends with the length of the whole chunk


def create_array(group: zarr.Group, channel: Channel, shape: tuple[int, ...], chunks: tuple[int, ...]) -> zarr.Array:
    """Add an empty float32 array for the channel, on the last dimensions of `DIMS`."""
    return group.create_array(
        channel.name,
        shape=shape,
        chunks=chunks,
        dtype="<f4",
        fill_value=np.nan,
        compressors=_CODEC,
        attributes={**channel.attrs(), "_ARRAY_DIMENSIONS": DIMS[-len(shape) :]},
        config={"write_empty_chunks": True},
    )


def write_chunk(array: Path, index: int, length: int, fields: np.ndarray) -> None:
    """Write chunk number `index` of an array whose chunks have `length` times.

    `fields` is (times, rows, columns), with fewer than `length` times in the last chunk only.
    """
    if len(fields) < length:
        fields = np.pad(fields, ((0, length - len(fields)), (0, 0), (0, 0)), constant_values=np.nan)
    _chunk_path(array, index).write_bytes(_CODEC.encode(np.ascontiguousarray(fields, "<f4")))


def require_whole_chunks(folder: Path, array: zarr.Array, positions: np.ndarray) -> None:
    """Refuse to read these times of an array if one of their chunks is lost or cut short, and name that file.

    Zarr takes a lost chunk for NaN. Blosc trusts a chunk's header, and reads past the end of one that was cut short.
    """
    is_static = array.ndim == 2
    indexes = [] if is_static else np.unique(positions // array.chunks[0]).tolist()
    for path in [folder / "0.0"] if is_static else [_chunk_path(folder, index) for index in indexes]:
        if not path.exists():
            raise DcoError(f"Cannot read {path}: the data set has lost some of its files. Prepare it again.")
        with reading(str(path)), path.open("rb") as file:
            (stated_bytes,) = _BLOSC_LENGTH.unpack(file.read(_BLOSC_LENGTH.size))
            if stated_bytes != path.stat().st_size:
                raise ValueError("it is of the wrong size")


def _chunk_path(array: Path, index: int) -> Path:
    return array / f"{index}.0.0"
