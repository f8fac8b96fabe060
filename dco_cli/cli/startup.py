"""Settings for a process that is the command's alone. The library leaves its caller's process as it is."""

import atexit
import ctypes
import gc
import platform
from collections.abc import Sequence

_MODEL_COMMANDS = ("train", "evaluate", "forecast", "reproduce", "demo")
# Collections of the middle generation before a full one. Python's own 10 is reached several times in the imports.
_FULL_COLLECTION_THRESHOLD = 1000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # the options of `mallopt`, from malloc.h
_KEPT_BYTES = 2**30
_OLD_MMAP_LIMIT_BYTES = 2**25  # glibc before 2.35 refuses a higher threshold


def tune_process(arguments: Sequence[str]) -> None:
    """Tune the garbage collector and, if the command line `arguments` run a model, the allocator."""
    # A full collection walks every object of every library, for 0.1 s. So they are made rare, and spared at exit.
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _FULL_COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)
    if arguments and arguments[0] in _MODEL_COMMANDS:
        keep_freed_memory()


def keep_freed_memory() -> None:
    """Have glibc keep freed memory for reuse. With another C library it does nothing.

    Left alone, glibc hands each step's tensors back to the system and faults them in again, for a tenth of the time.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    # Setting either threshold stops glibc from adapting the other. So the second is set only once the first is.
    if any(mallopt(_M_MMAP_THRESHOLD, size) for size in (_KEPT_BYTES, _OLD_MMAP_LIMIT_BYTES)):
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
