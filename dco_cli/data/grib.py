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
        kind = tuple("unknown" if keys[key] == "undef" else keys[key] for key in _KIND)
        present[kind].add((keys["time"], keys["step"]))
        if any(_differ(stream[offsets[0]], stream[other]) for other in offsets[1:]):
            clashing.add(kind)

    fields = [(array, dataset.attrs) for dataset in datasets for array in dataset.data_vars.values()]
    for array, attrs in fields:
        if (kind := _kind(array)) in clashing:
            yield DcoError(
                f"{array.name} ({kind[1]}) in {label} has several messages for one time and level, with different "
                "values. Split them into files of their own, for example with `grib_copy`."
            )
        elif odd := [key for key in _ODD_ORDERS if array.attrs.get(f"GRIB_{key}")]:
            yield DcoError(f"{array.name} in {label} is stored with {odd[0]}. Rewrite it in rows, west to east.")
        else:
            field = array.rename(_told_apart(array, [other for other, _ in fields]))
            yield from (part.to_dataset().assign_attrs(attrs) for part in _unpadded(field, present[kind]))


def _kind(field: xr.DataArray) -> tuple[Any, ...]:
    """cfgrib leaves out an attribute that is unknown."""
    return tuple(field.attrs.get(f"GRIB_{key}", "unknown") for key in _KIND)


def _differ(first: Any, second: Any) -> bool:
    return not np.array_equal(first["values"], second["values"])


def _told_apart(field: xr.DataArray, all_fields: list[xr.DataArray]) -> str:
    """A whole GFS file has a pres at the tropopause and at the strongest wind, and a prate now and on average.

    Neither keeps the plain name, which in another file may be the other's.
    """
    name, (_, layer, statistic) = str(field.name), _kind(field)
    kinds = [_kind(other) for other in all_fields if other.name == name]
    has_statistics = len({kind[2] for kind in kinds if kind[1] == layer}) > 1
    if identify(name)[0]:  # then it has one meaning, and its level completes its name
        return f"{name}_{statistic}" if has_statistics and statistic != "instant" else name
    layers = {_kind(other)[1] for other in all_fields if other.name == name and not _is_on_levels(other)}
    has_layers = len(layers) > 1 and not _is_on_levels(field)
    return "_".join([name, *[layer] * has_layers, *[statistic] * has_statistics])


def _is_on_levels(field: xr.DataArray) -> bool:
    layer = _kind(field)[1]
    return layer.startswith("isobaric") or layer in field.dims


def _unpadded(field: xr.DataArray, present: set[tuple[int, float]]) -> Iterator[xr.DataArray]:
    """cfgrib's table of times and steps has NaN where the file has no message. That is a gap, not a hole."""
    if not {"time", "step"} <= set(field.dims) or len(present) == field.sizes["time"] * field.sizes["step"]:
        yield field
        return
    for column, step in enumerate(field["step"].values.tolist()):
        rows = [row for row, time in enumerate(field["time"].values.tolist()) if (time, step) in present]
        yield field.isel(step=column, time=rows)
