"""How the kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}


def compiled(kernel: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return numba.njit(kernel, cache=True, **_OPTIONS)
    except RuntimeError:  # in a read-only container numba has nowhere to keep it, and compiles it each time
        return numba.njit(kernel, **_OPTIONS)
