"""`dco prepare` to the small scale, beside an xarray script. Both are whole processes, on all cores."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import xarray as xr

from benchmarks.speed import simulated
from benchmarks.speed.timing import Folders, Row, dco, process, python
from dco_cli.geometry.grid import SCALES_DEG, Grid
from dco_cli.geometry.regrid import regrid

PEER = Path(__file__).with_name("xarray_prepare.py")


def rows(folders: Folders) -> Iterator[Row]:
    archive, scratch = folders.archive, folders.scratch

    def row(work: str, files: Sequence[Path], words: Sequence[object] = (), repeats: int = 3) -> Row:
        output = scratch / "output"
        ours = process(dco("prepare", *(words or files), "--scale", "small", "--workdir", output), repeats, output)
        peer = process(python(PEER, output, simulated.YEAR, *files), repeats, output)
        shutil.rmtree(output)
        return Row(f"`dco prepare`, {work}", ours, "xarray and Dask", peer)

    zips, constants = simulated.zips(archive), simulated.constants(archive)
    files = [simulated.unzip_year(path, scratch) for path in zips]
    yield row("a simulated year of 54 channels at 32x64, from NetCDF", [*files, constants])
    yield row("the same from the archive's zips", [*zips, constants], ["--url", archive, "--years", simulated.YEAR], 2)

    two = simulated.channels(archive, simulated.SINGLE_LEVELS, scratch)
    two.to_netcdf(scratch / "small.nc")
    yield row("a simulated year of 2 channels at 32x64", [scratch / "small.nc"])
    _refined(two).to_netcdf(scratch / "large.nc")
    yield row("the same from 128x256", [scratch / "large.nc"], repeats=2)


def _refined(fields: xr.Dataset) -> xr.Dataset:
    source, target = Grid.of(fields.lat, fields.lon), Grid.regular(SCALES_DEG["large"])
    refined = {name: (array.dims, regrid(array.values, source, target), array.attrs) for name, array in fields.items()}
    return xr.Dataset(refined, {"time": fields.time, "lat": target.lat, "lon": target.lon})
