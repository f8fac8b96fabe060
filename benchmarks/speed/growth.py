"""Ten years beside one, through the library. The years are copies of one simulated year, in a file each."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed import simulated
from benchmarks.speed.timing import Folders, Row, Timing, process, python

YEARS = 10
# A small job comes first, untimed: the fixed cost of imports and of loading the kernel would flatter the ratio.
_SCRIPT = """
import importlib.resources, sys, tempfile, time
from dco_cli import features, prepare
workdir, *files = sys.argv[1:]
with tempfile.TemporaryDirectory() as other:
    sample = importlib.resources.files("dco_cli") / "assets/sample.nc"
    features(prepare(sample, inputs="z500", step="1d", workdir=other))
started = time.perf_counter()
prepare(files, workdir=workdir) if files else features(workdir=workdir)
print(time.perf_counter() - started)
"""


def rows(folders: Folders) -> Iterator[Row]:
    year = simulated.channels(folders.archive, simulated.SINGLE_LEVELS, folders.scratch)
    length = year.sizes["time"] * (year.time[1] - year.time[0]).values
    files = [folders.scratch / f"{index}.nc" for index in range(YEARS)]
    for index, file in enumerate(files):
        year.assign_coords(time=year.time.values + index * length).to_netcdf(file)

    (prepare_one, features_one), (prepare_all, features_all) = (
        _timings(folders.scratch / "work", some) for some in (files[:1], files)
    )
    for name, one, ten in (("prepare", prepare_one, prepare_all), ("features", features_one, features_all)):
        yield Row(f"`dco_cli.{name}`, {YEARS} simulated years of 2 channels", ten, "one year", one)


def _timings(workdir: Path, files: list[Path]) -> tuple[Timing, Timing]:
    prepare = process(python("-c", _SCRIPT, workdir, *files), 2, workdir)
    features = process(python("-c", _SCRIPT, workdir), 2, workdir / "data/data/features")
    return prepare._replace(seconds=float(prepare.printed)), features._replace(seconds=float(features.printed))
