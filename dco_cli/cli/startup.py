"""Savings for a process that is the command's alone. The library leaves its caller's process as it is."""

import atexit
import gc
import sys
from collections.abc import Sequence

# Wherever these are installed, xarray imports them to ask whether a NumPy array is one of theirs.
_ARRAY_LIBRARIES = ("dask", "distributed", "pint")


def shorten_start_and_exit(arguments: Sequence[str]) -> None:
    if not any(argument.startswith("--cluster") for argument in arguments):
        for name in _ARRAY_LIBRARIES:
            sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    # A full collection walks every object of every library, for 0.1 s, several times in the imports and at exit.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
