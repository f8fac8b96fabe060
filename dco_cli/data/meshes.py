"""The mesh of a file that is not on latitudes and longitudes, from its coordinates or from its CF grid mapping."""

import re
import warnings
import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from dco_cli.errors import DcoError
from dco_cli.geometry.grid import TOLERANCE_DEG
from dco_cli.geometry.mesh import Mesh
from dco_cli.sizes import MAX_MESH_POINTS
from dco_cli.variables import conversion

KIND = "dco_grid_kind"  # an attribute of the latitudes, by which the GRIB reader names its grid
_ROTATED = "rotated_latitude_longitude"
_AXIS_NAMES = {"X": r"x|rlon|lon|longitude|xc", "Y": r"y|rlat|lat|latitude|yc"}
_AXIS_STANDARD_NAMES = {
    "X": ("grid_longitude", "projection_x_coordinate"),
    "Y": ("grid_latitude", "projection_y_coordinate"),
}
_LEAST_POINTS = 3
# Many files of one series share their mesh, which is kept once.
_SHARED: "weakref.WeakValueDictionary[int, Mesh]" = weakref.WeakValueDictionary()


class FileMesh(NamedTuple):
    """A mesh, as a file lays it out."""

    mesh: Mesh
    dims: tuple[Hashable, ...]  # of its rows and its columns, or of its points
    coords: dict[str, xr.Variable]  # the file's own along those, and its grid mapping
    mapping: str | None  # the name of that
    x_descends: bool  # whether the grid's x runs against its columns


def from_coordinates(dataset: xr.Dataset, lat: xr.DataArray, lon: xr.DataArray, label: str) -> FileMesh:
    """Of latitudes and longitudes that have the same one or two dimensions."""
    if set(lat.dims) != set(lon.dims) or lat.ndim > 2:
        raise DcoError(f"{label} has a '{lat.name}' and a '{lon.name}' that move, or that lie on different dimensions.")
    dims = lat.dims[::-1] if lat.ndim == 2 and _is_axis(dataset, lat.dims[0], "X") else lat.dims
    _require_size(lat.size, label)
    lat_deg, lon_deg = (_degrees(coordinate.transpose(*dims)) for coordinate in (lat, lon))
    kind = lat.attrs.get(KIND) or _kind(dataset) or ("curvilinear" if lat.ndim == 2 else "unstructured")
    return _file_mesh(dataset, lat_deg, lon_deg, dims, kind, label)


def from_mapping(dataset: xr.Dataset, label: str) -> FileMesh | None:
    """Of a rotated or a projected grid that has only its own axes. None if the file declares no such grid."""
    if (mapping := mapping_name(dataset)) is None:
        return None
    y, x = (next((dim for dim in dataset.dims if _is_axis(dataset, dim, axis)), None) for axis in "YX")
    if y is None or x is None:
        raise DcoError(f"{label} is on a {_kind(dataset)} grid, with no coordinates for its x and y. Add them.")
    _require_size(dataset.sizes[y] * dataset.sizes[x], label)
    attrs = dataset[mapping].attrs
    is_rotated = attrs.get("grid_mapping_name") == _ROTATED
    axes = [_in_units(dataset[dim], "degree" if is_rotated else "m", label) for dim in (y, x)]
    try:
        lat_deg, lon_deg = geographic(attrs, *axes)
    except (RuntimeError, KeyError, ValueError, TypeError) as error:  # pyproj's own errors are RuntimeErrors
        raise DcoError(
            f"{label} is on a {_kind(dataset)} grid whose mapping, '{mapping}', is not complete: {error}. "
            "Complete it, or add the latitudes and longitudes."
        ) from None
    return _file_mesh(dataset, lat_deg, lon_deg, (y, x), _kind(dataset), label)


def geographic(mapping: dict[Any, Any], y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The latitudes and longitudes, (y, x), of a grid with the attributes of a CF grid `mapping`."""
    import pyproj  # slow to import

    attrs = {
        key: value.tolist() if isinstance(value, np.ndarray | np.generic) else value for key, value in mapping.items()
    }
    # Its own datum is the one in which the grid's makers count latitude. Naming a shape spares pyproj a slow search.
    if not {"crs_wkt", "spatial_ref", "earth_radius", "semi_major_axis"} & set(attrs):
        attrs |= {"semi_major_axis": 6378137.0, "inverse_flattening": 298.257223563}
    with warnings.catch_warnings(action="ignore"):
        crs = pyproj.CRS.from_cf(attrs)
    base = crs.source_crs if crs.is_derived and crs.is_geographic else crs.geodetic_crs
    lon_deg, lat_deg = pyproj.Transformer.from_crs(crs, base, always_xy=True).transform(*np.meshgrid(x, y))
    return lat_deg, lon_deg


def mapping_name(dataset: xr.Dataset) -> str | None:
    """The variable with the rotation or projection that the fields refer to. Regridding may leave an unused one."""
    for variable in dataset.variables.values():
        name = str(variable.attrs.get("grid_mapping", variable.encoding.get("grid_mapping"))).partition(":")[0]
        if name in dataset.variables and dataset[name].attrs.get("grid_mapping_name") != "latitude_longitude":
            return name
    return None


def is_rotated(dataset: xr.Dataset) -> bool:
    """Whether the fields refer to a rotated pole."""
    mapping = mapping_name(dataset)
    return mapping is not None and dataset[mapping].attrs.get("grid_mapping_name") == _ROTATED


def _kind(dataset: xr.Dataset) -> str:
    if (mapping := mapping_name(dataset)) is None:
        return ""
    name = str(dataset[mapping].attrs.get("grid_mapping_name", "projected"))
    return "rotated-pole" if name == _ROTATED else name.replace("_", " ")


def _is_axis(dataset: xr.Dataset, dim: Hashable, axis: str) -> bool:
    if dim not in dataset.variables:
        return False
    attrs = dataset[dim].attrs
    says_so = attrs.get("axis") == axis or attrs.get("standard_name") in _AXIS_STANDARD_NAMES[axis]
    return says_so or bool(re.fullmatch(_AXIS_NAMES[axis], str(dim).lower()))


def _in_units(axis: xr.DataArray, units: str, label: str) -> np.ndarray:
    own = str(axis.attrs.get("units", units))
    if (found := conversion(own, units)) is None:
        raise DcoError(f"{label} has its '{axis.name}' in '{own}', which does not convert to '{units}'.")
    return axis.values.astype(float) * found[0]


def _degrees(coordinate: xr.DataArray) -> np.ndarray:
    """ICON's are radians."""
    is_in_radians = str(coordinate.attrs.get("units")).lower().startswith("rad")
    return np.rad2deg(coordinate.values) if is_in_radians else coordinate.values


def _require_size(points: int, label: str) -> None:
    if not _LEAST_POINTS <= points <= MAX_MESH_POINTS:
        raise DcoError(f"{label} has {points:,} points, and such a grid takes {_LEAST_POINTS} to {MAX_MESH_POINTS:,}.")


def _file_mesh(
    dataset: xr.Dataset, lat_deg: np.ndarray, lon_deg: np.ndarray, dims: tuple[Hashable, ...], kind: str, label: str
) -> FileMesh:
    if not (np.abs(lat_deg) <= 90 + TOLERANCE_DEG).all() or not (np.abs(lon_deg) <= 720).all():
        raise DcoError(f"{label} has latitudes or longitudes that are missing or not in degrees.")
    if lat_deg.ndim == 2 and min(lat_deg.shape) < 2:
        raise DcoError(f"{label} has a single row or column. A grid needs at least 2 of each.")
    mesh = Mesh(np.atleast_2d(lat_deg), np.atleast_2d(lon_deg), kind)
    shared = _SHARED.setdefault(hash(mesh), mesh)

    own = [dim for dim in dims if dim in dataset.variables and dataset[dim].dtype.kind in "fiu"]
    coords = {str(dim): xr.Variable(dim, dataset[dim].values, _without_bounds(dataset[dim].attrs)) for dim in own}
    if mapping := mapping_name(dataset):
        coords[mapping] = xr.Variable((), np.int32(0), dataset[mapping].attrs)
    x_descends = len(dims) == 2 and dims[1] in own and bool(dataset[dims[1]][1] < dataset[dims[1]][0])
    return FileMesh(shared if shared == mesh else mesh, dims, coords, mapping, x_descends)


def _without_bounds(attrs: dict[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in attrs.items() if key != "bounds"}
