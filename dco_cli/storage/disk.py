"""Room on the disk, and messages for when reading or writing fails."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dco_cli.errors import DcoError


class WriteError(DcoError):
    """The disk failed, not the data."""


def format_bytes(count: float) -> str:
    """Write a size in decimal MB or GB."""
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def free_bytes(path: Path) -> int:
    """The room on the disk that holds `path`, which need not exist yet."""
    path = path.absolute()
    nearest = next(place for place in (path, *path.parents) if place.exists())
    return shutil.disk_usage(nearest).free


def require_room(path: Path, needed_bytes: float, purpose: str) -> None:
    """Refuse `purpose`, which is the subject of the message, unless the disk of `path` has room for it."""
    if needed_bytes > (free := free_bytes(path)):
        raise DcoError(
            f"{purpose} needs {format_bytes(needed_bytes)} of disk, and {path} has {format_bytes(free)} free. "
            "Make room, ask for less, or work on another disk."
        )


def require_size(path: Path, most_bytes: float) -> None:
    """Refuse a file that is larger than `most_bytes`."""
    if (size := path.stat().st_size) > most_bytes:
        raise DcoError(f"{path} is {format_bytes(size)}, past the limit of {format_bytes(most_bytes)} for such a file.")


def unused_path(path: Path) -> Path:
    """`path`, or else the first of `name-2.ext`, `name-3.ext`... that is free."""
    others = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([path], others) if not candidate.exists())


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Turn any error in the block into a `DcoError` that names the file, since each decoder has errors of its own."""
    try:
        yield
    except (DcoError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0] or type(error).__name__
        raise DcoError(
            f"Cannot read {label}: {cause}. It may be cut short or damaged; fetch or write it again."
        ) from error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in the message when the disk is full or read-only."""
    try:
        yield
    except OSError as error:
        # The libraries do not all tell the two apart: NetCDF says "Permission denied" of a full disk.
        raise WriteError(
            f"Cannot write {path}: {error.strerror or error}. Check that the disk has room and that you may write "
            "there, or work in another folder."
        ) from error


@contextmanager
def netcdf_writing() -> Iterator[None]:
    """The NetCDF library reports a full disk as a RuntimeError. Make it the OSError that `writing` looks for."""
    try:
        yield
    except RuntimeError as error:
        if "NetCDF" in str(error):
            raise OSError(str(error)) from error
        raise
