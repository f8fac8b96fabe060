"""What `dco prepare` does, as an xarray script: the peer of its rows.

python benchmarks/speed/xarray_prepare.py OUTPUT YEAR FILE...

It reads the files once, on all cores, and compresses with dco's codec. From a zip it takes the file of YEAR.
It checks nothing, and takes no fingerprint.
"""

import json
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import numpy as np
import xarray as xr
from numcodecs import Blosc

SPACING_DEG = 5.625
LEVELS_HPA = [50, 250, 500, 600, 700, 850, 925, 1000]

output, year, *files = sys.argv[1:]
dask.config.set({"array.chunk-size": "32MiB"})


def unzipped(path: str) -> str:
    if not path.endswith(".zip"):
        return path
    with zipfile.ZipFile(path) as file:
        return file.extract(next(name for name in file.namelist() if f"_{year}_" in name), scratch)


with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
    files = list(pool.map(unzipped, files))
    chunks = {"time": "auto", "level": -1, "lat": -1, "lon": -1, "latitude": -1, "longitude": -1}
    fields = xr.open_mfdataset(files, chunks=chunks, combine="nested", concat_dim=None, join="inner", compat="override")
    fields = fields.rename({name: name[:3] for name in ("latitude", "longitude") if name in fields.dims})
    if "level" in fields.dims:
        fields = fields.sel(level=LEVELS_HPA)
    lat, lon = np.arange(SPACING_DEG / 2 - 90, 90, SPACING_DEG), np.arange(0, 360, SPACING_DEG)
    if fields.sizes["lat"] != len(lat):
        fields = fields.interp(lat=lat, lon=lon)
    fields = fields.astype("f4").drop_encoding()

    training = fields.isel(time=slice(int(0.7 * fields.sizes["time"])))
    over = ["time", "lat", "lon"]
    statistics = [reduce(over, skipna=False, dtype="f8") for reduce in (training.mean, training.std)]
    encoding = {name: {"compressors": Blosc("lz4", 5, Blosc.SHUFFLE)} for name in fields}
    write = fields.to_zarr(output, zarr_format=2, encoding=encoding, compute=False, align_chunks=True)
    _, *statistics = dask.compute(write, *statistics)
    Path(output, "statistics.json").write_text(json.dumps([moment.to_dict() for moment in statistics], default=str))
