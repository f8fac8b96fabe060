"""The libraries that only some users install."""

import shlex
from importlib.metadata import requires
from importlib.util import find_spec

from dco_cli.errors import DcoError

# Each extra of pyproject.toml that a feature needs, and the module that shows it to be there.
MODULES = {"cds": "cdsapi", "dask": "distributed", "fno": "neuralop", "grib": "eccodes", "tensorboard": "tensorboard"}


def has_extra(extra: str) -> bool:
    return find_spec(MODULES[extra]) is not None


def install_command(extra: str) -> str:
    """It names the libraries themselves, which works however dco was installed."""
    declared = (line.partition(";") for line in requires("dco-cli") or [])
    return shlex.join(["pip", "install", *(name for name, _, marker in declared if marker[:-1].endswith(extra))])


def require_extra(extra: str, purpose: str) -> None:
    if not has_extra(extra):
        raise DcoError(f"{purpose} needs the '{extra}' extra. Install it with: {install_command(extra)}")
