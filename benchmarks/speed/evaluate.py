"""`dco evaluate` of a file of a year of forecasts: 10 leads and 5 channels at 1.5 degrees, of generated values."""

import json
from collections.abc import Iterator
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.speed.timing import Folders, Row, dco, process, python

_CHANNELS = {"t2m": (280, 8), "u10": (0, 4), "v10": (0, 4), "t850": (275, 6), "z500": (55000, 800)}
_GRID = {"latitude": np.linspace(-90, 90, 121), "longitude": np.arange(240) * 1.5}
_LEADS = pd.timedelta_range("1D", periods=10)
_DAYS = 365
_PEER_CHUNKS = (30, 73)  # times; the quicker counts


def _write(path: Path, coords: dict[str, object], seed: int) -> Path:
    sizes = [len(values) for values in (coords | _GRID).values()]  # type: ignore[arg-type]
    random = da.random.default_rng(seed)
    fields = {
        name: (list(coords | _GRID), mean + size * (random.random(sizes, "f4", chunks=(20, *sizes[1:])) - 0.5))
        for name, (mean, size) in _CHANNELS.items()
    }
    xr.Dataset(fields, coords | _GRID).to_netcdf(path)
    return path


def _files(folder: Path, years: int) -> tuple[Path, Path]:
    """Daily forecasts, and a truth that begins a year before them, for the climatology."""
    times = pd.date_range("2010-01-01", periods=(years + 1) * _DAYS + len(_LEADS))
    starts = {"time": times[_DAYS : -len(_LEADS)], "prediction_timedelta": _LEADS}
    return _write(folder / "forecast.nc", starts, 0), _write(folder / "truth.nc", {"time": times}, 1)


def rows(folders: Folders) -> Iterator[Row]:
    """The peer's scores are checked against ours."""
    forecast, truth = _files(folders.scratch, 1)
    script = Path(__file__).with_name("xarray_scores.py")
    peer = min(process(python(script, forecast, truth, chunk), 1) for chunk in _PEER_CHUNKS)
    command = dco("evaluate", forecast, "--truth", truth, "--json")
    alone = process([*command, "--baselines", "none"])
    ours = [
        [row[key] for key in ("rmse", "bias", "acc")]
        for row in json.loads(alone.printed)["scores"]
        if row["channel"] == "z500"
    ]
    np.testing.assert_allclose(ours, np.loadtxt(peer.printed.splitlines()), rtol=1e-5, atol=1e-4)
    yield Row("`dco evaluate`, a year of forecasts in a file of 2.1 GB", alone, "xarray, Dask and `scores`", peer)
    usual = process(command)
    yield Row("The same with its baselines", usual, "the same peer, with none", peer)
    yield Row("The same in 13 regions too", process([*command, "--by", "region"], 1), "the same peer, with none", peer)
    _files(folders.scratch, 10)
    yield Row("Ten years, 21 GB, with the baselines", process(command, 1), "one year", usual)
