"""Writing so that a half-written result is never taken for a whole one."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dco_cli.errors import DcoError

_ASIDE = "~aside-"


class WriteError(DcoError):
    """The disk failed, not the data."""


def format_bytes(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def free_bytes(path: Path) -> int:
    """The room on the disk that holds `path`, which need not exist yet."""
    path = path.absolute()
    return shutil.disk_usage(next(place for place in (path, *path.parents) if place.exists())).free


def require_room(path: Path, needed_bytes: float, purpose: str) -> None:
    if needed_bytes > (free := free_bytes(path)):
        raise DcoError(
            f"{purpose} needs {format_bytes(needed_bytes)} of disk, and {path} has {format_bytes(free)} free. "
            "Make room, ask for less, or work on another disk."
        )


def unused_path(path: Path) -> Path:
    """`path`, or else the first of `name-2.ext`, `name-3.ext`... that is free."""
    others = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([path], others) if not candidate.exists())


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Name the file when a decoder gives up on it. Each has exceptions of its own."""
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
        raise WriteError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def netcdf_writing() -> Iterator[None]:
    """The NetCDF library reports a full disk as a RuntimeError. Make it the OSError that `writing` looks for."""
    try:
        yield
    except RuntimeError as error:
        if "NetCDF" in str(error):
            raise OSError(f"{error}. The disk may be full") from error
        raise


def _beside(path: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=f".{path.name}{_ASIDE}", dir=path.parent)


def sweep(folder: Path, name: str = "*") -> None:
    """Remove what a killed command left half written in `folder`. Only for the holder of its lock."""
    for leftover in folder.glob(f".{name}{_ASIDE}*"):
        shutil.rmtree(leftover, ignore_errors=True)


def move_into_place(staged: Path, path: Path) -> None:
    """Rename `staged` to `path`. A folder already there is removed only once the new one stands."""
    if not path.is_dir():
        staged.replace(path)
        return
    with _beside(path) as bin_folder:
        path.rename(Path(bin_folder, "replaced"))
        staged.rename(path)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A path beside `path` to write a file or a folder at. It becomes `path` if the block succeeds."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with _beside(path) as folder:
            aside = Path(folder, path.name)
            yield aside
            if aside.is_file():
                with aside.open("r+b") as file:
                    os.fsync(file.fileno())
            move_into_place(aside, path)
