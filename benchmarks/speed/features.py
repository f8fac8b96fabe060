"""The whole of `dco features`, beside its kernel alone on the same fields, already standardised and in memory."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import dco_cli
from benchmarks.speed import simulated
from benchmarks.speed.timing import Folders, Row, Timing, best_of, dco, process
from dco_cli.data.dataset import DataSet
from dco_cli.emd import SIFTS
from dco_cli.emd.sift import decompose_rows
from dco_cli.sizes import DEFAULT_IMFS
from dco_cli.workers import CORES


def rows(folders: Folders) -> Iterator[Row]:
    data = DataSet(dco_cli.prepare(url=str(folders.archive), years=str(simulated.YEAR), workdir=folders.scratch))
    kernel = _kernel(data)
    ours = process(dco("features", "--of", "inputs", "--workdir", folders.scratch), 2, data.path / "features")
    yield Row("`dco features --of inputs`, a simulated year of 54 channels", ours, "its kernel on all cores", kernel)


def _kernel(data: DataSet) -> Timing:
    seconds = 0.0
    modes = np.empty((len(data.times), DEFAULT_IMFS, data.grid.size), np.float32)
    with ThreadPoolExecutor(CORES) as pool:

        def sift(signals: np.ndarray) -> None:
            shares = np.array_split(signals, 16 * CORES), np.array_split(modes, 16 * CORES)
            list(pool.map(lambda share, out: decompose_rows(share, SIFTS, out), *shares))

        for name in data.manifest.changing_inputs:
            moments = data.manifest.moments[name]
            signals = (data.read([name]).reshape(len(modes), -1) - moments.mean) / moments.scale
            seconds += best_of(partial(sift, signals), 2).seconds
    return Timing(seconds)
