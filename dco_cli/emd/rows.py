"""NumPy's .npy files, written and read a few rows at a time. A row is one index of the first axis."""

import math
import threading
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
from numpy.lib import format as npy

from dco_cli.errors import DcoError


@dataclass(frozen=True)
class RowWriter:
    """A file whose rows several workers write, each in its own place."""

    path: Path
    header_bytes: int
    row_bytes: int

    @classmethod
    def create(cls, path: Path, dtype: str, shape: tuple[int, ...]) -> Self:
        """Start the file, with its header and no rows."""
        with path.open("wb") as file:
            npy.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
            return cls(path, file.tell(), math.prod(shape[1:]) * np.dtype(dtype).itemsize)

    def open_at(self, row: int) -> BinaryIO:
        """Open the file to write from this row on."""
        file = self.path.open("r+b")
        file.seek(self.header_bytes + row * self.row_bytes)
        return file


class RowReader:
    """A file whose rows any thread may read. Unlike a memory map's pages, they do not count as our memory."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        try:
            # It stays open, so that a data set rebuilt meanwhile cannot change what a run reads.
            self._file = path.open("rb")
            weakref.finalize(self, self._file.close)
            npy.read_magic(self._file)
            shape, _, self._dtype = npy.read_array_header_1_0(self._file)
            self._row_shape = shape[1:]
            self._header_bytes = self._file.tell()
            if path.stat().st_size != self._header_bytes + math.prod(shape) * self._dtype.itemsize:
                raise ValueError("cut short")
        except (OSError, ValueError):
            raise DcoError(f"{path} is damaged. Delete {path.parent}, and it will be made again.") from None

    def read(self, positions: np.ndarray) -> np.ndarray:
        """Read the rows at `positions`, which may have any shape, as (*positions.shape, *row shape)."""
        rows = np.empty((positions.size, *self._row_shape), self._dtype)
        with self._lock:
            for position, row in zip(positions.ravel().tolist(), rows, strict=True):
                self._file.seek(self._header_bytes + position * row.nbytes)
                self._file.readinto(row.data)
        return rows.reshape(*positions.shape, *self._row_shape)
