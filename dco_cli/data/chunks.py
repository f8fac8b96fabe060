"""A channel's Zarr array, a whole chunk of times at once.

Zarr's own reading and writing take several times as long as the codec, mostly under the GIL. So it writes the
metadata, and the chunks are handled here.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numcodecs import Blosc

from dco_cli.data.store import DIMS
from dco_cli.storage.disk import reading
from dco_cli.variables import Channel

if TYPE_CHECKING:
    import zarr

_CODEC = Blosc("lz4", 5, Blosc.SHUFFLE)


def create_array(
    group: "zarr.Group", channel: Channel, shape: tuple[int, ...], chunks: tuple[int, ...]
) -> "zarr.Array":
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


def chunk_length(array: Path) -> int:
    with reading(str(array)):
        return json.loads((array / ".zarray").read_bytes())["chunks"][0]


def write_chunk(array: Path, index: int, length: int, fields: np.ndarray) -> None:
    """`fields` is float32 (times, rows, columns), with fewer than `length` times in the last chunk only."""
    if len(fields) < length:
        fields = np.pad(fields, ((0, length - len(fields)), (0, 0), (0, 0)), constant_values=np.nan)
    (array / f"{index}.0.0").write_bytes(_CODEC.encode(np.ascontiguousarray(fields, "<f4")))


def read_chunk(array: Path, index: int, out: np.ndarray) -> None:
    """Fill `out`, which is float32 and of the chunk's shape."""
    path = array / f"{index}.0.0"
    with reading(str(path)):
        packed = path.read_bytes()
        # Blosc trusts the sizes in its header, and would read past the end of a file that was cut short.
        if np.frombuffer(packed, "<u4", 4)[[1, 3]].tolist() != [out.nbytes, len(packed)]:
            raise ValueError("it is of the wrong size")
        _CODEC.decode(packed, out)
