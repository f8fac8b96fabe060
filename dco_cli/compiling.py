"""Loops that numba compiles."""

from collections.abc import Callable
from typing import Any

import numba

Kernel = Callable[..., Any]


def compiled(*fastmath: str) -> Callable[[Kernel], Kernel]:
    """Compile a function to run without the GIL, and keep the result on disk for the next process.

    `fastmath` are the liberties that LLVM may take with floats, by its own names.
    """
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": set(fastmath)}

    def compile_kernel(kernel: Kernel) -> Kernel:
        try:
            return numba.njit(kernel, cache=True, **options)
        except RuntimeError:  # in a read-only container numba has nowhere to keep it, and compiles it each time
            return numba.njit(kernel, **options)

    return compile_kernel
