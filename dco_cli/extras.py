"""The libraries that only some users install."""

import shlex
from importlib.metadata import requires
from importlib.util import find_spec

from dco_cli.errors import DcoError

# Each extra of pyproject.toml that a feature needs, and the module that shows it to be there.
MODULES = {"cds": "cdsapi", "dask": "distributed", "fno": "neuralop", "grib": "eccodes", "tensorboard": "tensorboard"}


def has_extra(extra: str) -> bool:
    """Whether an extra is installed. It is not imported."""
    return find_spec(MODULES[extra]) is not None


def install_command(extra: str) -> str:
    """The pip command for an extra. It names the libraries themselves, which works however dco was installed."""
    libraries = []
    for requirement in requires("dco-cli") or []:
        library, _, marker = requirement.partition(";")  # as in: eccodes>=2.43; extra == 'grib'
        if marker.rstrip("'\"").endswith(extra):
            libraries.append(library)
    return shlex.join(["pip", "install", *libraries])


def require_extra(extra: str, purpose: str) -> None:
    """Refuse `purpose`, which is the subject of the message, unless the extra is installed."""
    if not has_extra(extra):
        raise DcoError(f"{purpose} needs the '{extra}' extra. Install it with: {install_command(extra)}")
