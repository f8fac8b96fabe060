"""GRIB files, through cfgrib, with its tables of fields held against the messages that are really there."""

import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from dco_cli.errors import DcoError
from dco_cli.extras import require_extra
from dco_cli.variables import identify

PLAIN_LEVELS = ("isobaricInhPa", "isobaricInPa", "heightAboveGround", "surface")
_KIND = ("paramId", "typeOfLevel", "stepType")
_ODD_ORDERS = ("iScansNegatively", "jPointsAreConsecutive")  # cfgrib would mirror or scramble these


def open_grib(path: Path, label: str, scratch: Path, decoding: dict[str, Any]) -> Iterator[xr.Dataset | DcoError]:
    """The file's fields, or why some cannot be read."""
    require_extra("grib", f"The GRIB file {label}")
    import cfgrib

    # cfgrib's index is a pickle, so none that lies beside the file is ever read.
    index_path = str(Path(tempfile.mkdtemp(dir=scratch), "{short_hash}.idx"))
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        datasets = cfgrib.open_datasets(str(path), {"indexpath": index_path, "errors": "raise"}, **decoding)
    stream = cfgrib.FileStream(str(path), errors="raise")
    index = cfgrib.dataset.open_fileindex(stream, index_path, cfgrib.dataset.compute_index_keys())
    present, clashing = defaultdict(set), set()
    for values, offsets in index.iter_index():
        keys = dict(zip(index.index_keys, values, strict=True))
        present[kind := tuple(keys[key] for key in _KIND)].add((keys["time"], keys["step"]))
        if any(_differ(stream[offsets[0]], stream[other]) for other in offsets[1:]):
            clashing.add(kind)

    for dataset in datasets:
        for name, array in dataset.data_vars.items():
            kind = tuple(array.attrs[f"GRIB_{key}"] for key in _KIND)
            if kind in clashing:
                yield DcoError(
                    f"{name} ({kind[1]}) in {label} has several messages for one time and level, with different "
                    "values. Split them into files of their own, for example with `grib_copy`."
                )
            elif odd := [key for key in _ODD_ORDERS if array.attrs.get(f"GRIB_{key}")]:
                yield DcoError(f"{name} in {label} is stored with {odd[0]}. Convert it, with `cdo -f nc copy`.")
            else:
                has_namesake = sum(name in other.data_vars for other in datasets) > 1
                field = array.rename(_told_apart(str(name), array.attrs) if has_namesake else name)
                yield from (part.to_dataset().assign_attrs(dataset.attrs) for part in _unpadded(field, present[kind]))


def _differ(first: Any, second: Any) -> bool:
    return not np.array_equal(first["values"], second["values"])


def _told_apart(name: str, attrs: dict[Any, Any]) -> str:
    """A whole GFS file has a cape at the surface and in a layer, and a prate at the instant and on average."""
    layer, statistic = attrs["GRIB_typeOfLevel"], attrs["GRIB_stepType"]
    if identify(name)[0] and statistic == "instant":
        return name  # the level names a known quantity
    return "_".join([name, *[layer] * (layer not in PLAIN_LEVELS), *[statistic] * (statistic != "instant")])


def _unpadded(field: xr.DataArray, present: set[tuple[int, float]]) -> Iterator[xr.DataArray]:
    """cfgrib's table of times and steps has NaN where the file has no message. That is a gap, not a hole."""
    if not {"time", "step"} <= set(field.dims) or len(present) == field.sizes["time"] * field.sizes["step"]:
        yield field
        return
    for column, step in enumerate(field["step"].values.tolist()):
        rows = [row for row, time in enumerate(field["time"].values.tolist()) if (time, step) in present]
        yield field.isel(step=column, time=rows)
