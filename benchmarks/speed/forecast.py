"""The whole of `dco forecast` beside its libraries' imports, and its growth with the queries and the times."""

from collections.abc import Iterator

import dco_cli
from benchmarks.speed import simulated
from benchmarks.speed.start import IMPORTS
from benchmarks.speed.timing import Folders, Row, Timing, dco, process, python
from benchmarks.tasks import prepared

# A small forecast comes first, untimed: the fixed costs would flatter the ratio.
_SCRIPT = """
import sys, time
from dco_cli import forecast
run, files, when, grid, output = sys.argv[1:]
forecast(f"{run}/input.nc", run=run)
started = time.perf_counter()
forecast(files, run=run, time=when, grid=grid, output=output)
print(time.perf_counter() - started)
"""


def rows(folders: Folders) -> Iterator[Row]:
    """The weights do not change the time, so the runs have a step of training."""
    scratch, out = folders.scratch, folders.scratch / "out.nc"
    large = dco_cli.prepare(url=str(folders.archive), years=str(simulated.YEAR), step="1d", workdir=scratch)
    sets = {"2 GFS": prepared(folders.data, "upper", scratch), "54 simulated": large}
    runs = {label: dco_cli.train(data, steps=1, workdir=scratch) for label, data in sets.items()}
    imports = process(python("-c", IMPORTS), 5)
    for label, run in runs.items():
        for grid in ("1.40625", "0.25"):
            ours = process(dco("forecast", run / "input.nc", "--run", run, "--grid", grid, "-o", out))
            work = f"`dco forecast` to {grid} degrees, {label} channels"
            yield Row(work, ours, "the imports", imports)

    def library(when: str, grid: float) -> Timing:
        timing = process(python("-c", _SCRIPT, runs["2 GFS"], sets["2 GFS"] / "fields.zarr", when, grid, out), 2)
        return timing._replace(seconds=float(timing.printed))

    more, fewer = library("latest", 0.125), library("latest", 0.125 * 10**0.5)
    yield Row("`dco_cli.forecast`, 4 million points", more, "a tenth of them", fewer)
    more, fewer = library("all", 1), library("2021-04-26T18/2021-05-02", 1)
    yield Row("`dco_cli.forecast`, 220 times at 1 degree", more, "a tenth of them", fewer)
