"""Finding and opening the user's files: NetCDF, Zarr and GRIB, plain, zipped or compressed."""

import bz2
import glob
import gzip
import os
import re
import tempfile
import threading
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import netCDF4
import xarray as xr

from dco_cli.data.store import STORE
from dco_cli.data.zarr_stores import open_zarr
from dco_cli.errors import DcoError, listing
from dco_cli.extras import require_extra
from dco_cli.progress import log
from dco_cli.storage.disk import format_bytes, reading, require_room, writing
from dco_cli.storage.workspace import MANIFEST, Location, as_path

File = Location | xr.Dataset | xr.DataArray
Files = File | Iterable[File]

_SUFFIXES = {".nc", ".nc4", ".cdf", ".netcdf", ".grib", ".grb", ".grib1", ".grib2", ".grb2", ".zip"}
_NETCDF_MAGIC = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")
# A GRIB message may stand behind a WMO bulletin's header. Its eighth byte, the edition, tells it from text.
_GRIB_START = re.compile(rb"GRIB...[\x01\x02]|^GRIB.{0,3}\Z", re.DOTALL)
_HEAD_BYTES = 512  # past any bulletin's header, and short of the first member of a tar file
_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open}
_COMPRESSED_SUFFIXES = {".gz", ".bz2"}
_BLOCK_BYTES = 2**24  # decompressed at once
# Times are decoded later, where a calendar that xarray refuses can be handled.
_UNDECODED: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "cache": False}
_UNZIPPED = "zip-"  # starts the name of each folder that files are unpacked into
# Held to open, read, write or release a file: the NetCDF and GRIB libraries are not thread-safe.
DECODER_LOCK = threading.RLock()


class Opened(NamedTuple):
    """One file, or one member of a zip, as a lazy dataset."""

    label: str  # its name in messages
    dataset: xr.Dataset
    # Lets go of the file and its caches. Unlike `Dataset.close`, it works again after a read has reopened it.
    release: Callable[[], None] = lambda: None
    path: Path | None = None  # what the user named: a zip, for its members
    fault: str = ""  # why a part of the file is not in `dataset`


def open_files(files: Files, scratch: Path, label: str | None = None, with_grib: bool = True) -> Iterator[Opened]:
    """Open files, folders, globs and xarray objects, lazily and one by one.

    Zips and compressed files are unpacked under `scratch`. `label` stands for the files' own names in messages.
    Without `with_grib`, a plain GRIB file, which takes long to index, ends them.
    """
    items = [files] if isinstance(files, str | os.PathLike | xr.Dataset | xr.DataArray) else files
    for item in items:
        if isinstance(item, xr.Dataset | xr.DataArray):
            dataset = item if isinstance(item, xr.Dataset) else item.to_dataset(name=item.name or "field")
            yield Opened(label or str(item.encoding.get("source", "the dataset")), dataset)
        else:
            for path in expand(as_path(item)):
                with reading(str(path)):
                    if not with_grib and path.is_file() and _GRIB_START.search(_head(path)):
                        return
                yield from (opened._replace(path=path) for opened in _open(path, label or str(path), scratch))


def unzipped(scratch: Path) -> list[Path]:
    """The folders that `open_files` has unpacked zips and compressed files into."""
    return sorted(scratch.glob(f"{_UNZIPPED}*"))


def is_zarr(path: Path) -> bool:
    """Whether a folder is a Zarr store, of either version."""
    return any((path / name).is_file() for name in (".zgroup", ".zmetadata", "zarr.json"))


def expand(path: Path) -> list[Path]:
    """The files and Zarr stores that a path, a folder or a glob stands for."""
    with reading(str(path)):
        exists = path.exists()
    matches = [path] if exists else [Path(p) for p in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207
    if not matches:
        raise DcoError(f"There is no file or folder {path}.")
    found = [file for match in matches for file in (_walk(match) if match.is_dir() else [match])]
    if not found:
        raise DcoError(f"{path} holds no NetCDF, Zarr, GRIB or zip file.")
    return found


def _walk(path: Path) -> Iterator[Path]:
    """The weather files under `path`, known by suffix or by their first bytes. Work folders are passed over."""
    try:
        if not path.is_dir():
            if has_weather_suffix(path) or (path.is_file() and _has_weather_head(path)):
                yield path
        elif is_zarr(path):
            yield path
        else:
            for child in sorted(path.iterdir()):
                if not child.name.startswith(".") and not is_work_folder(child):
                    yield from _walk(child)
    except PermissionError:
        log.warning(f"Left out {path}: permission denied.")


def is_work_folder(path: Path) -> bool:
    """Whether a folder is one of dco's work folders, with a data set in it."""
    return any(path.glob(f"data/*/{MANIFEST}")) and any(path.glob(f"data/*/{STORE}"))


def has_weather_suffix(path: Path) -> bool:
    """Whether its name is that of a NetCDF, GRIB or zip file, perhaps compressed."""
    uncompressed = path.with_suffix("") if path.suffix.lower() in _COMPRESSED_SUFFIXES else path
    return uncompressed.suffix.lower() in _SUFFIXES


def _has_weather_head(path: Path) -> bool:
    head = _head(path)
    if decompressor := _decompressor(head):
        with reading(str(path)), decompressor(path) as file:
            head = file.read(_HEAD_BYTES)
    return _is_netcdf_or_grib(head)


def _is_netcdf_or_grib(head: bytes) -> bool:
    return head.startswith(_NETCDF_MAGIC) or (not head.startswith(b"PK") and bool(_GRIB_START.search(head)))


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _decompressor(head: bytes) -> Callable[[Path], Any] | None:
    return next((opener for magic, opener in _DECOMPRESSORS.items() if head.startswith(magic)), None)


def _open(path: Path, label: str, scratch: Path) -> Iterator[Opened]:
    with reading(label):
        if path.is_dir():
            yield Opened(label, open_zarr(path.absolute(), {"consolidated": _is_consolidated(path)}, **_UNDECODED))
            return
        # Suffixes mislead: the CDS saves zips as .nc, and NCEP's GRIB files have none.
        head = _head(path)
        if head.startswith(b"PK"):
            yield from _open_zip(path, label, scratch)
        elif decompressor := _decompressor(head):
            yield from _open(_decompress(path, decompressor, label, scratch), label, scratch)
        elif head.startswith((b"CDF", b"\x89HDF")):
            yield _open_netcdf(path, label, head[:4])
        elif _GRIB_START.search(head):
            yield from _open_grib(path, label)
        else:
            raise DcoError(
                f"{label} is {_other_kind(head)}. It should be NetCDF, Zarr or GRIB, perhaps as zip, gzip or bzip2."
            )


def _other_kind(head: bytes) -> str:
    if not head:
        return "empty"
    return "a web page" if head.lstrip().startswith(b"<") else "of another kind"


def _open_netcdf(path: Path, label: str, magic: bytes) -> Opened:
    if magic.startswith(b"CDF") and not _is_whole(path, magic):
        raise DcoError(f"{label} is cut short: it lacks data that its header lists. Fetch it again.")
    # An engine given by name, or not at all, makes xarray import every plug-in that is installed.
    store = xr.backends.NetCDF4DataStore.open(str(path.absolute()))
    dataset = xr.open_dataset(store, engine=xr.backends.StoreBackendEntrypoint, **_UNDECODED)
    if groups := [name for name, group in store.ds.groups.items() if _holds_maps(group)]:
        log.warning(f"Left out, as groups are not read: {listing(groups)} in {label}.")
    return Opened(label, dataset, store.close)


def _open_grib(path: Path, label: str) -> Iterator[Opened]:
    require_extra("grib", f"The GRIB file {label}")
    from dco_cli.data.grib.datasets import open_grib

    for outcome in open_grib(path.absolute(), label):
        if isinstance(outcome, DcoError):
            yield Opened(label, xr.Dataset(), fault=str(outcome))
        else:
            yield Opened(label, outcome)


def _holds_maps(group: netCDF4.Group) -> bool:
    has_own = any(variable.ndim > 1 for variable in group.variables.values())
    return has_own or any(map(_holds_maps, group.groups.values()))


def _is_consolidated(path: Path) -> bool:
    return not (path / ".zgroup").exists() and (path / ".zmetadata").exists()


def _is_whole(path: Path, magic: bytes) -> bool:
    """Whether a classic NetCDF file has all its data. The NetCDF library would read zeros past its end.

    SciPy's reader notices, but knows versions 1 and 2 only.
    """
    if magic == b"CDF\x05":
        with netCDF4.Dataset(path) as dataset:
            data_bytes = sum(variable.size * variable.dtype.itemsize for variable in dataset.variables.values())
        return data_bytes < path.stat().st_size
    from scipy.io import netcdf_file  # slow to import

    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        try:
            netcdf_file(file, mmap=True).close()
        except (ValueError, TypeError, IndexError):
            return False
    return True


def _open_zip(path: Path, label: str, scratch: Path) -> Iterator[Opened]:
    folder = Path(tempfile.mkdtemp(prefix=_UNZIPPED, dir=scratch))
    with zipfile.ZipFile(path) as archive:
        require_room(scratch, sum(member.file_size for member in archive.infolist()), f"Unpacking {label}")
        archive.extractall(folder)
    members = [member for member in _walk(folder) if member.suffix.lower() != ".zip"]
    if not members:
        raise DcoError(f"{label} holds no NetCDF, Zarr or GRIB file.")
    for member in members:
        yield from _open(member, f"{member.relative_to(folder)} in {label}", scratch)


def _decompress(path: Path, decompressor: Callable[[Path], Any], label: str, scratch: Path) -> Path:
    """Write the NetCDF or GRIB file within a compressed one under `scratch`, since neither can be read as a stream."""
    with decompressor(path) as packed:
        block = packed.read(_BLOCK_BYTES)
        if not _is_netcdf_or_grib(block[:_HEAD_BYTES]):
            raise DcoError(f"{label} is compressed, and is not one NetCDF or GRIB file. Unpack it first.")
        plain = Path(tempfile.mkdtemp(prefix=_UNZIPPED, dir=scratch), "unpacked")
        written = 0
        # Neither format states its full size, so the room is checked block by block.
        while block:
            require_room(scratch, len(block), f"After {format_bytes(written)}, unpacking more of {label} in TMPDIR")
            with writing(plain), plain.open("ab") as file:
                written += file.write(block)
            block = packed.read(_BLOCK_BYTES)
    return plain
