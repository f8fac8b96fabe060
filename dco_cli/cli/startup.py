"""Savings for a process that is the command's alone. The library leaves its caller's process as it is."""

import atexit
import ctypes
import gc
import platform
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

# Wherever these are installed, xarray may import them to ask whether a NumPy array is one of theirs.
_ARRAY_LIBRARIES = ("dask", "distributed", "pint")
_MODEL_COMMANDS = ("train", "evaluate", "forecast", "reproduce", "demo")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 2**30
_OLD_MMAP_LIMIT_BYTES = 2**25  # glibc before 2.35 refuses a higher threshold


class _WithoutArrayLibraries(PathFinder):
    """As if they were not installed. None in `sys.modules` would pass for a library that is loaded."""

    @classmethod
    def find_spec(cls, fullname: str, *rest: Any, **named: Any) -> ModuleSpec | None:
        return None if fullname in _ARRAY_LIBRARIES else super().find_spec(fullname, *rest, **named)


def shorten_start_and_exit(arguments: Sequence[str]) -> None:
    if not any(argument.startswith("--cluster") for argument in arguments):
        sys.meta_path[:] = [_WithoutArrayLibraries if finder is PathFinder else finder for finder in sys.meta_path]
    # A full collection walks every object of every library, for 0.1 s, several times in the imports and at exit.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    if arguments and arguments[0] in _MODEL_COMMANDS:
        keep_freed_memory()


def keep_freed_memory() -> None:
    """glibc would hand each step's tensors back to the system and fault them in again, for a tenth of the time."""
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    # Setting either threshold stops glibc from adapting the other. So the second is set only once the first is.
    if any(mallopt(_M_MMAP_THRESHOLD, size) for size in (_KEPT_BYTES, _OLD_MMAP_LIMIT_BYTES)):
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
