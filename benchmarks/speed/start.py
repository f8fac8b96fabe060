"""How soon the command answers."""

from collections.abc import Iterator

from benchmarks.speed.timing import Folders, Row, dco, process, python

IMPORTS = "import torch, xarray, netCDF4"


def rows(folders: Folders) -> Iterator[Row]:
    yield Row("`dco --help`", process(dco("--help"), 5), f"`{IMPORTS}`", process(python("-c", IMPORTS)))
