"""Where a forecast is asked for: a grid, or a list of points."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from dco_cli.data.axes import with_horizontal_axes
from dco_cli.data.files import DECODER_LOCK, Files, open_files
from dco_cli.data.meshes import FileMesh
from dco_cli.data.stations.point_tables import Points
from dco_cli.data.stations.points import read_points
from dco_cli.data.store import grid_coords
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.grid import Grid, parse_spacing
from dco_cli.geometry.mesh import Mesh
from dco_cli.sizes import MAX_GRID_POINTS
from dco_cli.storage.disk import reading
from dco_cli.storage.manifests import RunManifest

Spacing = str | float | np.floating

_POINT_COLUMNS = {"name", "point", "lead_hours"}  # of the output, beside those that no channel may be called


@dataclass(frozen=True)
class Destination:
    """The places of a forecast, and how its Dataset lays them out. Two are equal if their places are."""

    places: Grid | Mesh | tuple[bytes, ...]  # the bytes of listed points' latitudes, longitudes and elevations
    lat_deg: np.ndarray = field(compare=False)  # of every point
    lon_deg: np.ndarray = field(compare=False)
    sizes: dict[str, int] = field(compare=False)  # of the Dataset's horizontal dimensions
    coords: dict[str, xr.Variable] = field(compare=False)
    elevation_m: np.ndarray | None = field(default=None, compare=False)
    mapping: str | None = field(default=None, compare=False)  # the coordinate that is a mesh's CF grid mapping

    @property
    def is_grid(self) -> bool:
        """Whether the places are a grid, and not a list of points."""
        return isinstance(self.places, Grid | Mesh)


def destination(run: RunManifest, grid: Spacing | None, like: Files | None, points: Points | None) -> Destination:
    """The places that one of these options asks for, or else the run's grid. Those outside its domain are refused."""
    domain = run.data.grid
    if sum(choice is not None for choice in (grid, like, points)) > 1:
        raise DcoError("Give only one of --grid, --like and --points.")
    if points is not None:
        if taken := _POINT_COLUMNS & set(run.data.targets):
            raise DcoError(f"The target {listing(taken)} has the name of a column of a points forecast. Use a grid.")
        return _at_points(domain, read_points(points, with_elevation=run.uses_elevations))
    if like is not None:
        chosen = _grid_of(like)
        if isinstance(chosen, FileMesh):
            return _on_mesh(domain, chosen)
        if not domain.covers(chosen):
            raise DcoError(f"The --like grid ({chosen}) reaches outside the model's domain ({domain}). Cut it to fit.")
        return _on_grid(chosen)
    return _on_grid(domain if grid is None else Grid.regular(parse_spacing(str(grid)), within=domain))


def _on_grid(grid: Grid) -> Destination:
    rows, columns = grid.shape
    return Destination(grid, *grid.points(), {"latitude": rows, "longitude": columns}, grid_coords(grid))


def _on_mesh(domain: Grid, file: FileMesh) -> Destination:
    """At its own points, in its own shape and with its own axes."""
    mesh, dims = file.mesh, tuple(map(str, file.dims))
    lat, lon = (degrees.astype(float) for degrees in mesh.points())
    if not domain.contains(lat, lon).all():
        raise DcoError(f"The --like grid ({mesh}) reaches outside the model's domain ({domain}). Cut it to fit.")
    shape = mesh.shape[-len(dims) :]
    coords = file.coords | {
        "latitude": xr.Variable(dims, lat.reshape(shape), {"standard_name": "latitude", "units": "degrees_north"}),
        "longitude": xr.Variable(dims, lon.reshape(shape), {"standard_name": "longitude", "units": "degrees_east"}),
    }
    return Destination(mesh, lat, lon, dict(zip(dims, shape, strict=True)), coords, mapping=file.mapping)


def _grid_of(files: Files) -> Grid | FileMesh:
    """The grid of the first of the files that can be read."""
    with tempfile.TemporaryDirectory(prefix="dco-") as scratch, DECODER_LOCK:
        faults = []
        for file in open_files(files, Path(scratch)):
            if not file.fault:
                break
            faults.append(file.fault)
        else:
            raise DcoError(faults[0] if faults else "--like names no file.")
        try:
            with reading(file.label):
                axes, mesh = with_horizontal_axes(file.dataset, file.label)
        finally:
            file.release()
    if mesh:
        return mesh
    lat, lon = axes["latitude"].values, axes["longitude"].values
    if len(lat) * len(lon) > MAX_GRID_POINTS:
        raise DcoError(f"The grid of {file.label} has more than the limit of {MAX_GRID_POINTS:,} points.")
    # The file's own longitudes are kept where they can be, so that the forecast lines up with it.
    if (np.diff(lon) > 0).all():
        return Grid.of(np.unique(lat), lon)
    grid, _rows, _columns = Grid.ordered(lat, lon)
    return grid


def _at_points(domain: Grid, table: pd.DataFrame) -> Destination:
    lat, lon, names = (table[column].to_numpy() for column in ("latitude", "longitude", "name"))
    if not (inside := domain.contains(lat, lon)).all():
        raise DcoError(f"These points lie outside the model's domain ({domain}): {listing(names[~inside], 6)}.")
    coords = {
        "name": xr.Variable("point", names.astype(object), {"long_name": "name of the point"}),
        "latitude": xr.Variable("point", lat, {"standard_name": "latitude", "units": "degrees_north"}),
        "longitude": xr.Variable("point", lon, {"standard_name": "longitude", "units": "degrees_east"}),
    }
    elevation_m = table["elevation"].to_numpy() if "elevation" in table else None
    if elevation_m is not None:
        coords["elevation"] = xr.Variable("point", elevation_m, {"standard_name": "surface_altitude", "units": "m"})
    places = tuple(column.to_numpy().tobytes() for _, column in table.drop(columns="name").items())
    return Destination(places, lat, lon, {"point": len(lat)}, coords, elevation_m)
